"""Find the offset of the last committed message in each partition."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaError, StaleMetadata

from farpoint.connectors.kafka.clients import CONNECT_TIMEOUT_MS
from farpoint.connectors.kafka.consumer import get_offset_ranges, open_consumer, read_ranges
from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.errors import FarpointError

_MAX_TRANSACTION_WAIT_SECONDS = 60  # the default `transaction.timeout.ms`


def find_last_offsets(topic: Topic) -> list[int]:
    """Return the offset of each partition's last committed message, or -1 if it has none."""
    ranges = get_offset_ranges(topic)
    with open_consumer(topic) as consumer:
        return [
            _find_last_offset(consumer, topic, partition, offsets)
            for partition, offsets in sorted(ranges.items())
        ]


def _find_last_offset(consumer: KafkaConsumer, topic: Topic, partition: int, offsets: range) -> int:
    """Search backward in growing segments, past transaction markers and aborted messages."""
    segment_length = 2
    while offsets:
        offsets, segment = offsets[:-segment_length], offsets[-segment_length:]
        batches = read_ranges(
            consumer, topic, {partition: segment}, timeout_seconds=CONNECT_TIMEOUT_MS / 1000
        )
        last_offset: int = max((batch[-1].offset for batch in batches if batch), default=-1)
        if last_offset >= 0:
            return last_offset
        segment_length *= 8
    return -1


def _fetch_end_offsets(
    consumer: KafkaConsumer, partitions: list[TopicPartition]
) -> dict[TopicPartition, int]:
    try:
        return dict(consumer.end_offsets(partitions, CONNECT_TIMEOUT_MS))
    except KeyError as error:  # a new or leaderless partition; the client then refreshes metadata
        raise StaleMetadata(f"No leader is known for {error}.") from error


class EndOffsetTracker:
    """Tracks a topic's end offsets for a running job, which must tolerate broker outages.

    With `includes_open_transactions`, an end includes the messages of a transaction that has been
    open for less than `_MAX_TRANSACTION_WAIT_SECONDS`, so that its partition does not look idle.
    """

    def __init__(self, topic: Topic, *, includes_open_transactions: bool = False) -> None:
        self._topic, self._includes_open_transactions = topic, includes_open_transactions
        self._uncommitted_consumer: KafkaConsumer | None = None
        self._open_transactions: dict[tuple[TopicPartition, int], float] = {}  # when first seen
        self._resources = ExitStack()
        self._consumer: KafkaConsumer | None = None
        self._fetch_time = 0.0
        self._upper_bounds: list[int] | None = None
        self._end_offsets: dict[TopicPartition, int] = {}
        # By partition: an end offset, and the offset of the last committed message before it.
        self._last_offset_cache: dict[TopicPartition, tuple[int, int]] = {}

    def poll(self, consumed_offsets: Sequence[int], since_seconds: float) -> list[int] | None:
        """Return, by partition, an upper bound on the offsets committed at `since_seconds`.

        The bound is the last message's offset once the partition is idle. `consumed_offsets` are
        the last offsets that the caller has read, and `since_seconds` is a Unix time. Returns None
        if the broker is unreachable.
        """
        has_new_partitions = len(consumed_offsets) > len(self._upper_bounds or consumed_offsets)
        if self._fetch_time < since_seconds or has_new_partitions:
            self._fetch_time = time.time()
            try:
                self._upper_bounds = self._fetch_upper_bounds(consumed_offsets)
            except (KafkaError, FarpointError) as error:
                logging.getLogger(__name__).warning("Cannot fetch the end offsets: %s", error)
                self._fetch_time, self._upper_bounds = time.time(), None
        return self._upper_bounds

    def close(self) -> None:
        self._resources.close()

    def _fetch_upper_bounds(self, consumed_offsets: Sequence[int]) -> list[int]:
        if self._consumer is None:
            self._consumer = self._resources.enter_context(open_consumer(self._topic))
        partition_count = len(consumed_offsets)
        partitions = [TopicPartition(self._topic.name, index) for index in range(partition_count)]
        previous_end_offsets = self._end_offsets
        self._end_offsets = _fetch_end_offsets(self._consumer, partitions)
        upper_bounds = []
        for partition, consumed_offset in zip(partitions, consumed_offsets, strict=True):
            end_offset = self._end_offsets[partition]
            is_idle = end_offset == previous_end_offsets.get(partition)
            if is_idle and end_offset - 1 > consumed_offset:  # the rest may be markers or aborted
                upper_bounds.append(self._get_last_offset(self._consumer, partition, end_offset))
            else:
                upper_bounds.append(end_offset - 1)
        if self._includes_open_transactions:
            for partition, offset in self._fetch_uncommitted_offsets(partitions).items():
                upper_bounds[partition.partition] = offset
        return upper_bounds

    def _fetch_uncommitted_offsets(
        self, partitions: list[TopicPartition]
    ) -> dict[TopicPartition, int]:
        """Return the last offset of each partition that has a recently opened transaction."""
        if self._uncommitted_consumer is None:
            consumer = open_consumer(self._topic, isolation_level="read_uncommitted")
            self._uncommitted_consumer = self._resources.enter_context(consumer)
        high_watermarks = _fetch_end_offsets(self._uncommitted_consumer, partitions)
        now = time.monotonic()
        self._open_transactions = {
            (partition, end): self._open_transactions.get((partition, end), now)
            for partition, end in self._end_offsets.items()
            if end < high_watermarks[partition]
        }
        return {
            partition: high_watermarks[partition] - 1
            for (partition, _), first_seen in self._open_transactions.items()
            if now - first_seen < _MAX_TRANSACTION_WAIT_SECONDS
        }

    def _get_last_offset(
        self, consumer: KafkaConsumer, partition: TopicPartition, end_offset: int
    ) -> int:
        if self._last_offset_cache.get(partition, (None,))[0] != end_offset:
            start_offset = consumer.beginning_offsets([partition], CONNECT_TIMEOUT_MS)[partition]
            offsets = range(start_offset, end_offset)
            last_offset = _find_last_offset(consumer, self._topic, partition.partition, offsets)
            self._last_offset_cache[partition] = end_offset, last_offset
        return self._last_offset_cache[partition][1]
