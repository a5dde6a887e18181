"""Determine whether a message that was written in a transaction was committed or aborted."""

import time
from collections.abc import Iterator
from itertools import chain
from zlib import crc32

from farpoint.connectors.kafka.consumer import (
    KafkaMessage,
    list_partitions,
    open_consumer,
    read_ranges,
)
from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.errors import FarpointError

_MAX_CLOCK_SKEW_MS = 15_000  # the broker may assign timestamps from its own clock
_TIMEOUT_SECONDS = 60
_RETRY_INTERVAL_SECONDS = 0.25


def is_message_aborted(topic: Topic, checksum: int, write_time_ms: int) -> bool:
    """Return whether a value with this CRC-32 was written, but only in aborted transactions.

    The search starts shortly before `write_time_ms`. A message that retention has deleted does
    not count as aborted. Raises `FarpointError` if the message's transaction stays open.
    """
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        stable_offsets: dict[int, int] = {}
        if any(_find_copies(topic, checksum, write_time_ms, "read_committed", stable_offsets)):
            return False
        copies = list(_find_copies(topic, checksum, write_time_ms, "read_uncommitted", {}))
        if all(copy.offset < stable_offsets.get(copy.partition, 0) for copy in copies):
            return bool(copies)
        if time.monotonic() > deadline:
            raise FarpointError(
                f"A transaction on {topic} is still open after {_TIMEOUT_SECONDS} s. "
                "Wait for it to end, or abort it."
            )
        time.sleep(_RETRY_INTERVAL_SECONDS)


def _find_copies(
    topic: Topic,
    checksum: int,
    write_time_ms: int,
    isolation_level: str,
    end_offsets: dict[int, int],
) -> Iterator[KafkaMessage]:
    """Yield the messages that match `checksum` and are visible at `isolation_level`.

    Stores the end of the searched range of each partition in `end_offsets`.
    """
    partitions = list_partitions(topic)
    start_time_ms = write_time_ms - _MAX_CLOCK_SKEW_MS
    with open_consumer(
        topic, isolation_level=isolation_level, auto_offset_reset="earliest"
    ) as consumer:
        for partition, end_offset in consumer.end_offsets(partitions).items():
            end_offsets[partition.partition] = end_offset
        starts = consumer.offsets_for_times(dict.fromkeys(partitions, start_time_ms))
        ranges = {
            partition.partition: range(start.offset, end_offsets[partition.partition])
            for partition, start in starts.items()
            if start is not None
        }
        messages = chain.from_iterable(read_ranges(consumer, topic, ranges))
        yield from (message for message in messages if crc32(message.value or b"") == checksum)
