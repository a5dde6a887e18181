"""The stateless step, which receives messages as Arrow batches and emits chunks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyflink.table import DataTypes, ScalarFunction

from farpoint.connectors.messages.dead_letters import encode_dead_letter
from farpoint.connectors.record_batch import RejectedRecord
from farpoint.engine.arrays import Ints
from farpoint.operators.flink.worker_setup import guard_engine_imports, retain_freed_memory
from farpoint.operators.model.events import DeadLetterBatch, encode_event
from farpoint.operators.model.streaming_config import BatchingConfig

CHUNKS_TYPE = DataTypes.ARRAY(
    DataTypes.ROW(
        [DataTypes.FIELD("bucket", DataTypes.INT()), DataTypes.FIELD("chunk", DataTypes.BYTES())]
    )
)
_DEAD_LETTER_BATCH_BYTES = 1 << 20


class BatchingFunction(ScalarFunction):
    """Converts a batch of messages to a chunk for each bucket, keyed by `flink_keys[bucket]`.

    A scalar function must return a row for each input row, so the first row contains all chunks
    and the other rows are null.
    """

    def __init__(self, job_config: BatchingConfig, flink_keys: Sequence[int]) -> None:
        self._job_config = job_config
        self._flink_keys = flink_keys

    @property
    def columns(self) -> list[str]:
        """The columns of the source table that `eval` receives, in order."""
        config = self._job_config
        has_registry = config.source.registry is not None  # schema IDs may be in headers
        key_columns = ["key"] * config.schema.uses_message_key
        return [
            "partition",
            "offset",
            "timestamp",
            "value",
            *key_columns,
            *["headers"] * has_registry,
        ]

    def is_deterministic(self) -> bool:
        return False  # the rows depend on the batch, so Flink's planner must not duplicate the call

    def open(self, function_context: Any) -> None:
        retain_freed_memory()
        with guard_engine_imports():
            from farpoint.operators.batching.event_time_chunk_builder import create_chunk_builder

        self._chunk_builder = create_chunk_builder(self._job_config)

    def eval(self, *columns: pa.Array) -> pa.Array:
        partitions, offsets, timestamps = map(_to_int_array, columns[:3])
        keys = columns[4] if self._job_config.schema.uses_message_key else ()
        headers = None if self._job_config.source.registry is None else columns[-1]
        chunks, rejects = self._chunk_builder.build_chunks(
            columns[3], keys, partitions, offsets, timestamps, headers
        )
        # Dead letters go first, so that they are emitted before the first bucket reaches its end.
        dead_letter_batches = list(self._batch_dead_letters(columns, rejects)) if rejects else []
        dead_letter_keys = [self._flink_keys[0]] * len(dead_letter_batches)
        flink_keys = pa.array([*dead_letter_keys, *self._flink_keys], pa.int32())
        events = pa.array(map(encode_event, [*dead_letter_batches, *chunks]), pa.binary())
        rows = pa.StructArray.from_arrays([flink_keys, events], names=["bucket", "chunk"])
        list_offsets = np.full(len(offsets) + 1, len(rows), np.int32)
        list_offsets[0] = 0
        return pa.ListArray.from_arrays(list_offsets, rows, mask=pa.array(list_offsets[:-1] > 0))

    def _batch_dead_letters(
        self, columns: Sequence[pa.Array], rejects: list[RejectedRecord]
    ) -> Iterator[DeadLetterBatch]:
        return iter(())


class DeadLetterBatchingFunction(BatchingFunction):
    """Also forwards each rejected message as a dead letter."""

    @property
    def columns(self) -> list[str]:
        return ["partition", "offset", "timestamp", "value", "key", "headers"]

    def _batch_dead_letters(
        self, columns: Sequence[pa.Array], rejects: list[RejectedRecord]
    ) -> Iterator[DeadLetterBatch]:
        rows = [reject.source_id[0] for reject in rejects]
        source_columns = (_to_int_array(column)[rows].tolist() for column in columns[:3])
        content_columns = (column.take(rows).to_pylist() for column in columns[3:])
        dead_letters: list[bytes] = []
        size_bytes = 0
        for reject, *source_values, value, key, headers in zip(
            rejects, *source_columns, *content_columns, strict=True
        ):
            source_fields = dict(zip(self.columns, source_values, strict=False))
            source = {"topic": self._job_config.source.name} | source_fields
            dead_letters.append(encode_dead_letter(reject.reason, source, key, value, headers))
            size_bytes += len(dead_letters[-1])
            if size_bytes > _DEAD_LETTER_BATCH_BYTES:
                yield DeadLetterBatch(dead_letters)
                dead_letters, size_bytes = [], 0
        if dead_letters:
            yield DeadLetterBatch(dead_letters)


def _to_int_array(column: pa.Array) -> Ints:
    return np.asarray(column.to_numpy(), np.int64)
