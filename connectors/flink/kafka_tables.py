"""Kafka topics as Flink tables. Descriptors pass every name as an option value, never as SQL."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyflink.table import DataTypes, Schema, TableDescriptor
from pyflink.util.java_utils import get_field_value

from farpoint.connectors.jvm.jars import resolve_jars
from farpoint.connectors.kafka.clients import TRANSACTION_TIMEOUT_MS, get_java_config
from farpoint.connectors.kafka.consumer import PartitionRanges
from farpoint.connectors.kafka.topic import Topic

CONNECTOR_ARTIFACT = "org.apache.flink:flink-sql-connector-kafka:5.1.0-2.3"
_HEADER_TYPE = DataTypes.ROW(
    [DataTypes.FIELD("key", DataTypes.STRING(False)), DataTypes.FIELD("value", DataTypes.BYTES())],
    False,
)
_PRODUCER_BATCH_BYTES = 256 << 10


def resolve_connector_jars() -> list[Path]:
    """Return the jar of Flink's Kafka connector, downloading it on first use."""
    return resolve_jars(CONNECTOR_ARTIFACT, transitive=False)


def build_source_table(topic: Topic, group_id: str) -> TableDescriptor:
    """Describe an unbounded table of all committed messages, with their metadata and headers."""
    schema = (
        Schema.new_builder()
        .column("key", DataTypes.BYTES())
        .column("value", DataTypes.BYTES())
        .column_by_metadata("partition", DataTypes.INT())
        .column_by_metadata("offset", DataTypes.BIGINT())
        .column_by_metadata("timestamp", DataTypes.TIMESTAMP_LTZ(3))
        .column_by_metadata("headers", DataTypes.ARRAY(_HEADER_TYPE, False), "header-list")
    )
    options = {
        "scan.startup.mode": "earliest-offset",
        "scan.topic-partition-discovery.interval": "10s",
    }
    properties = {
        "group.id": group_id,  # only so that monitoring tools can show the consumer lag
        "isolation.level": "read_committed",
        "allow.auto.create.topics": "false",
        "max.poll.records": "10000",
        "register.consumer.metrics": "false",
    }
    return _build_descriptor(topic, schema, options, properties)


def build_bounded_source_table(topic: Topic, ranges: PartitionRanges) -> TableDescriptor:
    """Describe the source table, limited to `ranges`.

    The reader stops by its position, so a range may end in a gap between offsets.
    """

    def format_bounds(attribute: str) -> str:
        return ";".join(
            f"partition:{partition},offset:{getattr(offsets, attribute)}"
            for partition, offsets in ranges.items()
        )

    unbounded_descriptor = build_source_table(topic, "farpoint-top")._j_table_descriptor
    return (
        TableDescriptor.Builder(unbounded_descriptor.toBuilder())
        .option("scan.startup.mode", "specific-offsets")
        .option("scan.startup.specific-offsets", format_bounds("start"))
        .option("scan.bounded.mode", "specific-offsets")
        .option("scan.bounded.specific-offsets", format_bounds("stop"))
        .build()
    )


def disable_offset_reset(java_source: Any) -> None:
    """Make a Java `KafkaSource` fail at a deleted offset. Its builder always enables skipping."""
    get_field_value(java_source, "props").setProperty("auto.offset.reset", "none")


def build_sink_table(
    topic: Topic,
    transaction_prefix: str,
    *,
    guarantee: str = "exactly-once",
    extra_topics: Sequence[str] = (),
    size_limits: Sequence[int] = (1 << 20,),
) -> TableDescriptor:
    """Describe a sink with a string `key` and a binary `value`, which commits at each checkpoint.

    `extra_topics` are further topics on the same brokers. If there are any, each row starts with
    a `topic` column. `size_limits` are the topics' maximum message sizes, in bytes.
    """
    schema = Schema.new_builder()
    if extra_topics:
        schema.column_by_metadata("topic", DataTypes.STRING())
    schema.column("key", DataTypes.STRING()).column("value", DataTypes.BYTES())
    options = {
        "topic": ";".join([topic.name, *extra_topics]),
        "sink.delivery-guarantee": guarantee,
        "sink.transactional-id-prefix": transaction_prefix,
    }
    if guarantee == "exactly-once":
        # With the default strategy, the broker retains one transactional id per checkpoint.
        options["sink.transaction-naming-strategy"] = "POOLING"
    properties = {
        "transaction.timeout.ms": str(TRANSACTION_TIMEOUT_MS),
        "batch.size": str(min(_PRODUCER_BATCH_BYTES, *size_limits)),
        "max.request.size": str(max(size_limits)),
        "register.producer.metrics": "false",
    }
    return _build_descriptor(topic, schema, options, properties)


def _build_descriptor(
    topic: Topic, schema: Schema.Builder, options: dict[str, str], properties: dict[str, str]
) -> TableDescriptor:
    default_options = {
        "topic": topic.name,
        "key.format": "raw",
        "key.fields": "key",
        "value.format": "raw",
        "value.fields-include": "EXCEPT_KEY",
    }
    builder = TableDescriptor.for_connector("kafka").schema(schema.build())
    for name, value in (default_options | options).items():
        builder.option(name, value)
    for name, value in (properties | get_java_config(topic)).items():
        builder.option(f"properties.{name}", value)
    return builder.build()
