"""Parse `--offsets`, `--since` and `--until`, and resolve them to a topic's offset ranges."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from kafka import TopicPartition

from farpoint.connectors.kafka.consumer import PartitionRanges, get_offset_ranges, open_consumer
from farpoint.connectors.kafka.topic import Topic
from farpoint.connectors.parsing.datetime_parser import parse_time
from farpoint.engine.errors import FarpointError

_RANGE_PATTERN = re.compile(r"(?:(\d{1,9}):)?(\d{0,18})-(\d{0,18})", re.ASCII)


class OffsetRange(NamedTuple):
    """A half-open range of offsets. None stands for the partition's start or end."""

    start: int | None = None
    stop: int | None = None


class TopicRange(NamedTuple):
    """Part of a topic, selected by offsets or by times. The default is the whole topic."""

    offsets: Mapping[int | None, OffsetRange] | None = None  # by partition; None is the default
    since_ms: int | None = None
    until_ms: int | None = None


def parse_topic_range(
    offsets: str | None, since: str | None, until: str | None, timezone: str | None = None
) -> TopicRange:
    """Parse the options that select part of a topic. A time without a zone is in `timezone`."""
    if offsets is not None:
        if since is not None or until is not None:
            raise FarpointError(
                "--offsets cannot be combined with --since or --until. "
                "Pass either offsets or times."
            )
        return TopicRange(_parse_offsets(offsets))
    since_ms = _parse_time_option("since", since, timezone)
    until_ms = _parse_time_option("until", until, timezone)
    if since_ms is not None and until_ms is not None and since_ms >= until_ms:
        raise FarpointError(f"since={since!r} is not before until={until!r}. Swap or widen them.")
    return TopicRange(None, since_ms, until_ms)


def _parse_offsets(text: str) -> dict[int | None, OffsetRange]:
    ranges: dict[int | None, OffsetRange] = {}
    for item in "".join(text.split()).split(","):
        if not (match := _RANGE_PATTERN.fullmatch(item)):
            raise FarpointError(
                f"offsets={item!r} is not a range. Write [PARTITION:]START-END, "
                "as in 0:100-200,1:50-."
            )
        partition, start, stop = (int(group) if group else None for group in match.groups())
        if partition in ranges:
            raise FarpointError(f"offsets={text!r} has two ranges for one partition. Remove one.")
        if start is not None and stop is not None and start > stop:
            raise FarpointError(f"offsets={item!r} ends before it starts. Write START-END.")
        ranges[partition] = OffsetRange(start, stop)
    return ranges


def _parse_time_option(name: str, text: str | None, timezone: str | None) -> int | None:
    if text is None:
        return None
    try:
        return parse_time(text.strip(), None, timezone=timezone)
    except ValueError:
        raise FarpointError(
            f"{name}={text!r} is not a time. Write it as 2026-03-01, or as 2026-03-01T08:00Z."
        ) from None


def format_offsets(ranges: Mapping[int, range]) -> str:
    """Format the non-empty `ranges` as a value of `--offsets`.

    >>> format_offsets({0: range(5, 9), 1: range(0), 2: range(3)})
    '0:5-9,2:0-3'
    """
    return ",".join(
        f"{partition}:{offsets.start}-{offsets.stop}"
        for partition, offsets in sorted(ranges.items())
        if offsets
    )


def resolve_topic_range(topic: Topic, topic_range: TopicRange) -> PartitionRanges:
    """Return the offsets to read from every partition, limited to those committed by now."""
    available_ranges = get_offset_ranges(topic)
    if topic_range.offsets is not None:
        return _resolve_offsets(topic, available_ranges, topic_range.offsets)
    starts, stops = (
        {} if time_ms is None else _find_offsets_for_time(topic, available_ranges, time_ms)
        for time_ms in (topic_range.since_ms, topic_range.until_ms)
    )
    return {
        partition: range(starts.get(partition, offsets.start), stops.get(partition, offsets.stop))
        for partition, offsets in available_ranges.items()
    }


def _resolve_offsets(
    topic: Topic,
    available_ranges: PartitionRanges,
    requested_ranges: Mapping[int | None, OffsetRange],
) -> PartitionRanges:
    if unknown_partitions := requested_ranges.keys() - {None, *available_ranges}:
        raise FarpointError(
            f"{topic.name} has no partition {unknown_partitions.pop()}. "
            f"Pass --offsets for partitions 0 to {len(available_ranges) - 1}."
        )
    ranges = {}
    for partition, available in available_ranges.items():
        default_range = requested_ranges.get(None, OffsetRange(available.stop))
        requested = requested_ranges.get(partition, default_range)
        start = available.start if requested.start is None else requested.start
        stop = available.stop if requested.stop is None else requested.stop
        is_available = start == stop or available.start <= start < stop <= available.stop
        if partition in requested_ranges and not is_available:
            raise FarpointError(
                f"Partition {partition} of {topic.name} has offsets "
                f"{available.start}-{available.stop}, but --offsets requests {start}-{stop}. "
                "Pass a range within the available offsets."
            )
        ranges[partition] = range(_clamp_offset(start, available), _clamp_offset(stop, available))
    return ranges


def _find_offsets_for_time(
    topic: Topic, available_ranges: PartitionRanges, time_ms: int
) -> dict[int, int]:
    """Return each partition's first offset with a timestamp of at least `time_ms`, or its end."""
    partitions = [TopicPartition(topic.name, partition) for partition in available_ranges]
    with open_consumer(topic) as consumer:
        # The broker interprets negative timestamps as special codes.
        matches = consumer.offsets_for_times(dict.fromkeys(partitions, max(0, time_ms)))
    offsets = {partition.partition: match.offset for partition, match in matches.items() if match}
    return {
        partition: _clamp_offset(offsets.get(partition, available.stop), available)
        for partition, available in available_ranges.items()
    }


def _clamp_offset(offset: int, bounds: range) -> int:
    return min(max(offset, bounds.start), bounds.stop)


def find_deleted_ranges(topic: Topic, ranges: PartitionRanges) -> PartitionRanges:
    """Return the parts of `ranges` that the topic no longer retains."""
    available_ranges = get_offset_ranges(topic)
    deleted_ranges = {
        partition: range(offsets.start, min(offsets.stop, available_ranges[partition].start))
        for partition, offsets in ranges.items()
    }
    return {partition: offsets for partition, offsets in deleted_ranges.items() if offsets}
