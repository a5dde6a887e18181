"""The first stage of both Flink jobs: read messages, and batch them into chunks by bucket."""

from pyflink.common import Types
from pyflink.datastream import DataStream
from pyflink.table import StreamTableEnvironment, TableDescriptor
from pyflink.table.expressions import col
from pyflink.table.udf import udf

from farpoint.connectors.kafka.sampling import read_first_messages
from farpoint.connectors.kafka.topic import Topic
from farpoint.jobs.flink.java_interop import find_bucket_keys
from farpoint.operators.flink.batching_function import CHUNKS_TYPE, BatchingFunction
from farpoint.operators.flink.row_types import BYTES_TYPE
from farpoint.operators.model.streaming_config import BatchingConfig

_BATCH_SIZE_SETTING = "python.fn-execution.arrow.batch.size"
_TARGET_BATCH_BYTES = 16 << 20
_ROW_OVERHEAD_BYTES = 32  # in addition to the key and the value
_DEFAULT_MESSAGE_BYTES = 1 << 10
_SAMPLE_SIZE = 100


def read_chunks(
    table_env: StreamTableEnvironment,
    config: BatchingConfig,
    source: TableDescriptor,
    function_class: type[BatchingFunction] = BatchingFunction,
) -> DataStream:
    """Return a stream of `(bucket, chunk)` rows, which `function_class` builds from `source`."""
    table_config = table_env.get_config()
    batch_size = table_config.get(_BATCH_SIZE_SETTING, "")
    if not batch_size:
        batch_size = str(max(_estimate_batch_size(config.source) // config.shard_count, 1))
    table_config.set(_BATCH_SIZE_SETTING, batch_size)
    table_config.set("python.fn-execution.bundle.size", batch_size)
    function = function_class(config, find_bucket_keys(config.bucket_count))
    build_chunks = udf(function, result_type=CHUNKS_TYPE, func_type="arrow")
    messages = table_env.from_descriptor(source)
    chunk_arrays = messages.select(build_chunks(*map(col, function.columns)).alias("chunks"))
    table_env.create_temporary_view("packed", chunk_arrays)
    chunks = table_env.sql_query(
        "SELECT bucket, chunk FROM (SELECT chunks FROM packed WHERE chunks IS NOT NULL) "
        "CROSS JOIN UNNEST(chunks) AS share (bucket, chunk)"
    )
    return table_env.to_append_stream(chunks, Types.ROW([Types.INT(), BYTES_TYPE]))


def _estimate_batch_size(topic: Topic) -> int:
    """Return the number of messages that fit in `_TARGET_BATCH_BYTES`.

    Large batches are more efficient, but Flink limits them only by count, not by memory.
    """
    messages = read_first_messages(topic, _SAMPLE_SIZE)
    sizes = [len(message.key or b"") + len(message.value or b"") for message in messages]
    mean_size = sum(sizes) // len(sizes) if sizes else _DEFAULT_MESSAGE_BYTES
    return max(_TARGET_BATCH_BYTES // (mean_size + _ROW_OVERHEAD_BYTES), 1)
