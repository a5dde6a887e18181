"""The batch job's graph: bounded Kafka source, batching, keying by bucket, ranking, output."""

from collections.abc import Iterator
from uuid import uuid4

import msgspec
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.table import StreamTableEnvironment
from pyflink.table.expressions import col

from farpoint.connectors.flink.kafka_tables import build_bounded_source_table, build_sink_table
from farpoint.connectors.kafka.topic import Topic
from farpoint.jobs.flink.bucketed_source import read_chunks
from farpoint.jobs.flink.java_interop import collect_bytes, key_by_bucket
from farpoint.operators.flink.top_n_function import TOP_N_ROW_TYPE, ResultBatch, TopNFunction
from farpoint.operators.model.top_n_config import TopNJobConfig

FLINK_SETTINGS = {
    "execution.runtime-mode": "BATCH",
    # Flink derives parallelism from the data size, which understates the cost of ranking.
    "execution.batch.adaptive.auto-parallelism.enabled": "false",
    # The ranking operator sorts its own input, and a chunk may exceed Flink's sort buffer.
    "execution.sorted-inputs.enabled": "false",
    "execution.batch-state-backend.enabled": "false",
    "collect-sink.batch-size.max": "32mb",  # larger than any result
    "pipeline.object-reuse": "true",
    "python.fn-execution.bundle.size": "200000",
    "restart-strategy.type": "none",
}


def add_job(
    env: StreamExecutionEnvironment, config: TopNJobConfig, sink: Topic | None
) -> Iterator[ResultBatch]:
    """Add the batch job to `env`, and return the result batches that it sends to the client.

    The caller must consume them after submitting the job, or the job never finishes.
    """
    env.set_max_parallelism(config.bucket_count)
    table_env = StreamTableEnvironment.create(env)
    source_table = build_bounded_source_table(config.source, config.ranges)
    chunks = read_chunks(table_env, config, source_table)
    rankings = key_by_bucket(chunks).process(
        TopNFunction(config, has_output_topic=sink is not None), TOP_N_ROW_TYPE
    )
    output = table_env.from_data_stream(rankings.name("rank"))
    if sink is not None:
        results = output.where(col("value").is_not_null).select(col("key"), col("value"))
        statements = table_env.create_statement_set()
        statements.add_insert(build_sink_table(sink, f"farpoint-top-{uuid4().hex}"), results)
        statements.attach_as_datastream()
    batch_column = col("result_batch")
    batches = table_env.to_data_stream(output.where(batch_column.is_not_null).select(batch_column))
    return map(msgspec.msgpack.Decoder(ResultBatch).decode, collect_bytes(batches))
