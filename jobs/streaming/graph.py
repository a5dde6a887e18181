"""The streaming job's graph: Kafka source, batching, keying by bucket, detection, Kafka sink."""

from pyflink.datastream import StreamExecutionEnvironment
from pyflink.table import StreamTableEnvironment

from farpoint.connectors.flink.kafka_tables import build_sink_table, build_source_table
from farpoint.connectors.kafka.topic import Topic
from farpoint.jobs.flink.bucketed_source import read_chunks
from farpoint.jobs.flink.java_interop import (
    configure_source,
    find_bucket_keys,
    key_by_bucket,
    set_sink_uid,
)
from farpoint.jobs.streaming.topics import MESSAGE_OVERHEAD_BYTES, prepare_output_topics
from farpoint.operators.flink.batching_function import DeadLetterBatchingFunction
from farpoint.operators.flink.detection_function import DetectionFunction
from farpoint.operators.flink.row_types import RESULT_ROW_TYPE
from farpoint.operators.model.streaming_config import StreamingJobConfig

# Savepoints identify state by these uids. The Table API's default uids depend on the query plan.
_SOURCE_UID = "source"
DETECTION_OPERATOR_ID = "detect"  # also the operator's name, which prefixes its metrics
_SINK_UID = "sink"
# Each batch costs every bucket one state access, so the batching operator buffers for longer than
# the other operators. Flink may take up to twice this time.
_BATCHING_BUNDLE_MS = 100
FLINK_SETTINGS = {
    "execution.checkpointing.interval": "1s",
    "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION",
    "execution.checkpointing.incremental": "true",
    "state.backend.type": "rocksdb",  # the heap backend writes every window at every checkpoint
    # Each checkpoint's file overlaps all others, so leveled compaction would rewrite them all.
    "state.backend.rocksdb.compaction.style": "UNIVERSAL",
    "state.backend.rocksdb.compression.per.level": "NO_COMPRESSION",
    "execution.buffer-timeout.interval": "10ms",
    "pipeline.object-reuse": "true",
    "python.fn-execution.bundle.size": "200000",
    "python.fn-execution.bundle.time": "50",
    # A spill segment is written once and read once, so PyFlink's caches would only use memory.
    "python.map-state.read-cache-size": "1",
    "python.map-state.write-cache-size": "8",
    "restart-strategy.type": "exponential-delay",
}


def add_job(
    env: StreamExecutionEnvironment, config: StreamingJobConfig, sink: Topic, job_id: str
) -> None:
    """Add the streaming job to `env`. `job_id` names its transactions, so it must be unique."""
    router = prepare_output_topics(config, sink)
    env.set_max_parallelism(config.bucket_count)
    table_env = StreamTableEnvironment.create(env)
    table_env.get_config().set("python.fn-execution.bundle.time", str(_BATCHING_BUNDLE_MS))
    name = f"farpoint-{job_id}"
    chunks = read_chunks(
        table_env, config, build_source_table(config.source, name), DeadLetterBatchingFunction
    )
    configure_source(chunks, _SOURCE_UID, accept_loss=config.accept_loss)
    detection_function = DetectionFunction(config, router, find_bucket_keys(config.bucket_count))
    results = key_by_bucket(chunks).process(detection_function, RESULT_ROW_TYPE)
    # One sink writes both topics, so that results and dead letters commit in the same transaction.
    payload_limits = (router.max_result_bytes, router.max_dead_letter_bytes)
    sink_table = build_sink_table(
        sink,
        name,
        guarantee=config.guarantee,
        extra_topics=[router.dead_letter_topic.name],
        size_limits=[limit + MESSAGE_OVERHEAD_BYTES for limit in payload_limits],
    )
    statements = table_env.create_statement_set()
    statements.add_insert(
        sink_table,
        table_env.from_data_stream(results.name(DETECTION_OPERATOR_ID).uid(DETECTION_OPERATOR_ID)),
    )
    statements.attach_as_datastream()
    set_sink_uid(env, _SINK_UID)
