"""Read messages from a topic."""

import math
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager

from kafka import KafkaConsumer, TopicPartition
from kafka.consumer.fetcher import ConsumerRecord

from farpoint.connectors.kafka.admin import describe_topic
from farpoint.connectors.kafka.clients import CONNECT_TIMEOUT_MS, open_client
from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.errors import FarpointError

READ_TIMEOUT_SECONDS = 60
TOPIC_CHECK_INTERVAL_SECONDS = 10.0
FOLLOW_POLL_TIMEOUT_MS = 250
# Short, because a poll that fetches only transaction markers blocks until its timeout.
_BOUNDED_POLL_TIMEOUT_MS = 20

type KafkaMessage = ConsumerRecord
type PartitionRanges = dict[int, range]
"""Offset ranges by partition."""


def open_consumer(topic: Topic, **overrides: object) -> AbstractContextManager[KafkaConsumer]:
    """Open a consumer of committed messages, with no group and no assigned partitions."""
    config = {
        "isolation_level": "read_committed",
        "enable_auto_commit": False,
        "auto_offset_reset": "none",  # raise instead of skipping messages that retention deleted
        "max_poll_records": 10_000,
        "metrics_enabled": False,
    }
    return open_client(KafkaConsumer, topic, **config | overrides)


def list_partitions(topic: Topic) -> list[TopicPartition]:
    return [TopicPartition(topic.name, partition) for partition in describe_topic(topic).partitions]


def get_offset_ranges(topic: Topic) -> PartitionRanges:
    """Return each partition's range from its first retained offset to its last stable offset."""
    partitions = list_partitions(topic)
    with open_consumer(topic) as consumer:
        starts, ends = consumer.beginning_offsets(partitions), consumer.end_offsets(partitions)
    return {
        partition.partition: range(starts[partition], ends[partition]) for partition in partitions
    }


def read_ranges(
    consumer: KafkaConsumer,
    topic: Topic,
    ranges: Mapping[int, range],
    *,
    timeout_seconds: float = READ_TIMEOUT_SECONDS,
    poll_timeout_ms: int = _BOUNDED_POLL_TIMEOUT_MS,
    max_batch_size: int | None = None,
) -> Iterator[list[KafkaMessage]]:
    """Assign `ranges` to `consumer`, and yield their messages in one batch per poll.

    A batch may be empty. Raises `FarpointError` after `timeout_seconds` of polling without
    progress, or earlier if the broker is unreachable or the topic was deleted. The caller's time
    between batches does not count.
    """
    unread = [TopicPartition(topic.name, index) for index, offsets in ranges.items() if offsets]
    if not unread:
        return
    consumer.assign(unread)
    for partition in unread:
        consumer.seek(partition, ranges[partition.partition].start)
    last_progress, idle_seconds, next_check_seconds = None, 0.0, TOPIC_CHECK_INTERVAL_SECONDS
    while unread:
        poll_start_time = time.monotonic()
        fetched = consumer.poll(timeout_ms=poll_timeout_ms, max_records=max_batch_size)
        batch = [
            message
            for partition, messages in fetched.items()
            for message in messages
            if message.offset in ranges[partition.partition]
        ]
        progress = _remove_finished_partitions(consumer, unread, ranges)
        idle_seconds += time.monotonic() - poll_start_time
        if batch or progress != last_progress:
            last_progress, idle_seconds = progress, 0.0
            next_check_seconds = TOPIC_CHECK_INTERVAL_SECONDS
        elif idle_seconds > timeout_seconds:
            raise FarpointError(
                f"Reading partition {unread[-1].partition} of {topic} made no progress in "
                f"{timeout_seconds:g} s. Check that the partition's leader is reachable."
            )
        elif idle_seconds > next_check_seconds:
            describe_topic(topic)  # the consumer reports neither a lost broker nor a deleted topic
            next_check_seconds = idle_seconds + TOPIC_CHECK_INTERVAL_SECONDS
        yield batch


def _remove_finished_partitions(
    consumer: KafkaConsumer, unread: list[TopicPartition], ranges: Mapping[int, range]
) -> tuple[TopicPartition, int] | None:
    """Pop finished partitions off `unread`. Return the next one and its position, if any."""
    while unread:
        partition = unread[-1]
        # Unlike message offsets, the position also passes transaction markers and aborted messages.
        position = consumer.position(partition, CONNECT_TIMEOUT_MS) or 0
        if position < ranges[partition.partition].stop:
            return partition, position
        unread.pop()
    return None


def read_batches(
    topic: Topic, *, follow: bool = False, last_count: int | None = None
) -> Iterator[list[KafkaMessage]]:
    """Yield committed messages, from the beginning or from each partition's `last_count` offsets.

    Stops at the end offsets seen at the start. With `follow` it never stops, and yields an empty
    batch about every `FOLLOW_POLL_TIMEOUT_MS` while the topic is idle.
    """
    ranges = {}
    for partition, offsets in get_offset_ranges(topic).items():
        skipped_count = 0 if last_count is None else max(0, len(offsets) - last_count)
        stop = sys.maxsize if follow else offsets.stop
        ranges[partition] = range(offsets.start + skipped_count, stop)
    with open_consumer(topic) as consumer:
        yield from read_ranges(
            consumer,
            topic,
            ranges,
            timeout_seconds=math.inf if follow else READ_TIMEOUT_SECONDS,
            poll_timeout_ms=FOLLOW_POLL_TIMEOUT_MS if follow else _BOUNDED_POLL_TIMEOUT_MS,
        )


def read_records(topic: Topic) -> list[KafkaMessage]:
    """Return every committed message that the topic currently retains."""
    return [message for batch in read_batches(topic) for message in batch]
