"""Buffered records that are spilled from memory to Flink's state."""

from bisect import insort
from typing import NamedTuple, Protocol

import msgspec
import numpy as np

from farpoint.connectors.kafka.merge_order import extract_partitions
from farpoint.operators.model.ordered_records import OrderedRecords, StoredRecords


class MapStateLike(Protocol):
    """The part of Flink's `MapState` that `SpillStore` uses."""

    def get(self, key: str, /) -> bytes: ...
    def put(self, key: str, value: bytes, /) -> None: ...
    def remove(self, key: str, /) -> None: ...


class SpillSegment(NamedTuple):
    """Consecutive records of one partition, identified by the sort key and offset of the first."""

    sort_key: int
    offset: int
    record_count: int

    @property
    def partition(self) -> int:
        return int(extract_partitions(np.array(self.sort_key)))

    @property
    def state_key(self) -> str:
        return f"{self.sort_key}:{self.offset}"


class SpillStore:
    """Stores segments in a map state.

    Write or delete segments only while taking a snapshot, so that a replay from that snapshot reads
    the same segments.
    """

    def __init__(self, state: MapStateLike) -> None:
        self.segments: list[SpillSegment] = []  # sorted
        self._state = state
        self._consumed_segments: list[SpillSegment] = []

    @property
    def is_drained(self) -> bool:
        """Whether the state is not empty, but has only consumed segments."""
        return bool(self._consumed_segments) and not self.segments

    def consume_segment(self, segment: SpillSegment) -> OrderedRecords:
        """Read `segment`, and mark it for deletion."""
        self.segments.remove(segment)
        self._consumed_segments.append(segment)
        stored = msgspec.msgpack.decode(self._state.get(segment.state_key), type=StoredRecords)
        return OrderedRecords.from_stored(stored)

    def delete_consumed_segments(self) -> None:
        while self._consumed_segments:
            self._state.remove(self._consumed_segments.pop().state_key)

    def write_records(self, records: OrderedRecords, max_segment_size: int) -> None:
        """Write segments of about `max_segment_size` records. Each partition must be sorted."""
        partitions = records.partitions
        segment_sort_keys, segment_offsets, _ = np.array(self.segments, np.int64).reshape(-1, 3).T
        segment_partitions = extract_partitions(segment_sort_keys)
        for partition in np.unique(partitions):
            rows = np.flatnonzero(partitions == partition)
            offsets = records.offsets[rows]
            # Splitting at the existing segments ensures that no new segment spans one of them.
            existing_offsets = segment_offsets[segment_partitions == partition]
            split_indices = np.union1d(
                np.searchsorted(offsets, existing_offsets),
                np.searchsorted(offsets, offsets[::max_segment_size]),  # at the starts of messages
            )
            for segment_rows in np.split(rows, split_indices):
                if len(segment_rows):
                    self._write_segment(records.take_rows(segment_rows))

    def _write_segment(self, records: OrderedRecords) -> None:
        sort_keys = records.sort_keys
        segment = SpillSegment(int(sort_keys[0]), int(records.offsets[0]), len(sort_keys))
        self._state.put(segment.state_key, msgspec.msgpack.encode(records.to_stored()))
        insort(self.segments, segment)
