"""The top-n job's keyed step, which buffers each bucket's records and ranks them at the end."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
from pyflink.common import Row, Types
from pyflink.datastream import KeyedProcessFunction, RuntimeContext

from farpoint.connectors.messages.result_encoder import ResultEncoder
from farpoint.operators.flink.row_types import BYTES_TYPE
from farpoint.operators.flink.worker_setup import guard_engine_imports
from farpoint.operators.model.events import Chunk, decode_event
from farpoint.operators.model.job_metrics import TopNMetrics
from farpoint.operators.model.ordered_records import SOURCE_ID_NAMES, OrderedRecords
from farpoint.operators.model.top_n_config import TopNJobConfig
from farpoint.operators.top_n.record_buffer import RecordBuffer, validate_memory_estimate

# A row has either a `key` and `value` for the output topic, or a `ResultBatch` for the client.
TOP_N_ROW_TYPE = Types.ROW_NAMED(
    ["key", "value", "result_batch"], [Types.STRING(), BYTES_TYPE, BYTES_TYPE]
)
_END_OF_INPUT = (1 << 63) - 2  # only the final watermark is later
_RESULT_BATCH_BYTES = 1 << 20


class ResultBatch(msgspec.Struct, array_like=True):
    """Many results in one row, because each row costs the client a round trip to the JVM."""

    results: list[tuple[str | None, bytes]]
    metrics: TopNMetrics
    added_columns: list[str] = []  # those that the first records did not have


class TopNFunction(KeyedProcessFunction):
    """Ranks the keys of each bucket. It uses no Flink state: a failed job rereads its input."""

    def __init__(self, job_config: TopNJobConfig, *, has_output_topic: bool) -> None:
        self._job_config = job_config
        self._has_output_topic = has_output_topic

    def open(self, runtime_context: RuntimeContext) -> None:
        schema = self._job_config.schema
        create_buffer = partial(
            RecordBuffer,
            columns=schema.columns,
            text_column_count=schema.text_column_count,
            source_id_width=len(SOURCE_ID_NAMES),
            memory_limit_bytes=self._job_config.memory_limit_bytes,
        )
        self._buffers = defaultdict[int, RecordBuffer](create_buffer)
        self._bucket_metrics = defaultdict[int, TopNMetrics](TopNMetrics)
        source = {"topic": self._job_config.source.name}
        self._encoder = ResultEncoder(
            schema.columns, SOURCE_ID_NAMES, source, schema.text_column_count
        )

    def process_element(self, value: bytes, ctx: Any) -> None:
        flink_key = ctx.get_current_key()
        chunk: Chunk = decode_event(value)
        if flink_key not in self._bucket_metrics:
            ctx.timer_service().register_event_time_timer(_END_OF_INPUT)
        metrics: TopNMetrics = self._bucket_metrics[flink_key]
        metrics.rejected_count += chunk.rejected_count
        metrics.filtered_count += chunk.filtered_count
        if chunk.records is not None:
            self._buffers[flink_key].add_batch(OrderedRecords.from_stored(chunk.records).to_batch())
            estimated_bytes = sum(buffer.estimated_bytes for buffer in self._buffers.values())
            validate_memory_estimate(estimated_bytes, self._job_config.memory_limit_bytes)

    def on_timer(self, timestamp: int, ctx: Any) -> Iterator[Row]:
        with guard_engine_imports():
            from farpoint.operators.top_n.group_ranking import rank_groups

        flink_key = ctx.get_current_key()
        buffer, metrics = self._buffers[flink_key], self._bucket_metrics.pop(flink_key)
        results: list[tuple[str | None, bytes]] = []
        size_bytes = 0
        for key, messages in rank_groups(buffer, self._job_config.settings, self._encoder, metrics):
            if self._has_output_topic:
                yield from (Row(key, message, None) for message in messages)
                continue
            for message in messages:
                results.append((key, message))
                size_bytes += len(message)
                if size_bytes > _RESULT_BATCH_BYTES:
                    yield _make_client_row(ResultBatch(results, TopNMetrics()))
                    results, size_bytes = [], 0
        del self._buffers[flink_key]
        yield _make_client_row(ResultBatch(results, metrics, buffer.column_sets.added_columns))


def _make_client_row(batch: ResultBatch) -> Row:
    return Row(None, None, msgspec.msgpack.encode(batch))
