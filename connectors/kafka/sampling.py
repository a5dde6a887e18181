"""Sample a topic's first messages and infer their schema, before Flink starts."""

import time
from collections.abc import Callable, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from farpoint.connectors.columns.key_cardinality import KEY_SAMPLE_SIZE, validate_key_cardinality
from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.connectors.kafka.consumer import (
    KafkaMessage,
    PartitionRanges,
    get_offset_ranges,
    open_consumer,
    read_ranges,
)
from farpoint.connectors.kafka.merge_order import compute_sort_keys
from farpoint.connectors.kafka.schema_registry import SchemaRegistryClient
from farpoint.connectors.kafka.topic import Topic
from farpoint.connectors.messages.avro_transcoder import transcode_to_json
from farpoint.connectors.messages.message_schema import MessageSchema
from farpoint.connectors.schemas.wire_format import MessageHeaders

_RETRY_INTERVAL_SECONDS = 0.5


class TopicSample(NamedTuple):
    messages: list[KafkaMessage]  # in merge order
    schema: MessageSchema


def sample_topic(
    topic: Topic,
    options: ColumnOptions,
    *,
    is_bounded: bool,
    ranges: PartitionRanges | None = None,
    min_read_count: int = 0,
    skip_empty_values: bool = False,
) -> TopicSample:
    """Read the first messages of the topic or of `ranges`, infer their schema, and validate it.

    The schema is inferred from the first `options.sample_size` values. `skip_empty_values`
    excludes tombstones and empty values from that count. Up to `min_read_count` messages are read
    even if inference needs fewer. `is_bounded` means that no further messages will be processed.

    Raises `FarpointError` if the selected fields cannot be decoded, or if no key is specified and
    almost every message has a different Kafka key.
    """
    # Imported here, since it loads compiled code, which the other functions do not need.
    from farpoint.connectors.messages.schema_inference import infer_topic_schema

    key_sample_size = KEY_SAMPLE_SIZE if not options.key else 0
    read_count = max(min_read_count, options.sample_size, key_sample_size)
    messages = read_first_messages(topic, read_count, ranges)
    eligible = [message for message in messages if message.value or not skip_empty_values]
    sampled = eligible[: options.sample_size]
    values, headers = (
        [message.value for message in sampled],
        [message.headers for message in sampled],
    )
    sample = transcode_sample(values, topic.registry, headers)
    schema = infer_topic_schema(sample, options, [message.key for message in sampled])
    if not options.key and not schema.is_sample_keyed_by_series:
        key_count = len({message.key for message in messages})
        validate_key_cardinality(key_count, len(messages), is_bounded=is_bounded)
    return TopicSample(messages, schema)


def read_first_messages(
    topic: Topic, count: int, ranges: PartitionRanges | None = None
) -> list[KafkaMessage]:
    """Return up to `count` messages from the start of the topic or of `ranges`, in merge order."""
    messages: list[KafkaMessage] = []
    ranges = ranges or get_offset_ranges(topic)
    with open_consumer(topic) as consumer:
        for partition, offsets in ranges.items():
            batches = read_ranges(consumer, topic, {partition: offsets}, max_batch_size=count)
            messages += islice(chain.from_iterable(batches), count)
            messages = _sort_messages(messages)[:count]
    return messages


def _sort_messages(messages: list[KafkaMessage]) -> list[KafkaMessage]:
    partitions = np.array([message.partition for message in messages], np.int64)
    timestamps = np.array([message.timestamp for message in messages], np.int64)
    order = np.argsort(compute_sort_keys(partitions, timestamps), kind="stable")
    return [messages[index] for index in order]


def wait_for_messages(topic: Topic, count: int, log: Callable[[str], None]) -> None:
    """Block until the topic has `count` committed messages."""
    if len(read_first_messages(topic, count)) < count:
        log(f"Waiting for the first {count} messages of {topic.name}, to infer their fields.")
        while len(read_first_messages(topic, count)) < count:
            time.sleep(_RETRY_INTERVAL_SECONDS)


def transcode_sample(
    values: Sequence[bytes | None],
    registry: SchemaRegistryClient | None,
    headers: MessageHeaders | None = None,
) -> list[bytes | None]:
    """Convert the Avro and Protobuf messages among `values` to JSON, for schema inference."""
    return transcode_to_json(values, registry and registry.with_short_timeout(), headers)
