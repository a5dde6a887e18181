"""Merge the records of all partitions into an order that does not depend on their batches."""

from collections.abc import Iterator
from typing import Self

import msgspec
import numpy as np

from farpoint.engine.arrays import Ints
from farpoint.operators.model.events import Chunk, Deadline
from farpoint.operators.model.ordered_records import (
    OrderedRecords,
    StoredRecords,
    concatenate_records,
)
from farpoint.operators.ordering.spill_store import MapStateLike, SpillSegment, SpillStore

_NO_LIMIT = np.iinfo(np.int64).max
_MAX_IN_MEMORY_BYTES = 4 << 20  # of buffered records in a snapshot; above it, they are spilled


class StoredMerger(msgspec.Struct, array_like=True):
    progress: list[list[int]]
    stop_offsets: list[int] | None
    in_memory_records: list[StoredRecords]
    spilled_segments: list[SpillSegment]
    clocks: list[dict[int, list[int]]] = []  # only for `EventTimeMerger`


class PartitionMerger:
    """Buffers each record until no partition can deliver an earlier one.

    A partition has passed a sort key once it has delivered that sort key, or has been read to the
    offset of a `Deadline` for it. Only offsets decide this, so slow reading reorders nothing.
    """

    def __init__(self, spill_state: MapStateLike) -> None:
        self.stop_offsets: list[int] | None = None
        self._spill_store = SpillStore(spill_state)
        # (minimum sort key, records), in arrival order
        self._in_memory: list[tuple[int, OrderedRecords]] = []
        self._buffered_count = 0
        self._set_progress(np.empty((5, 0), np.int64))

    def _set_progress(self, progress: Ints) -> None:
        """Store `progress`, which has a column for each partition, and create views of its rows."""
        self._progress = progress
        (
            self._last_offsets,
            self._last_sort_keys,
            self._passed_sort_keys,  # of the latest deadline that the partition has reached
            self._deadline_offsets,
            self._deadline_sort_keys,
        ) = progress

    @property
    def has_buffered_records(self) -> bool:
        return bool(self._in_memory or self._spill_store.segments)

    @property
    def needs_deadline(self) -> bool:
        return self.has_buffered_records

    @property
    def is_spill_store_drained(self) -> bool:
        """Whether all spilled segments were consumed, and only need to be deleted."""
        return self._spill_store.is_drained

    @property
    def buffered_count(self) -> int:
        """The number of unreleased records, in memory or spilled."""
        return self._buffered_count

    @property
    def max_sort_key(self) -> int:
        return int(self._last_sort_keys.max())

    @property
    def last_offsets(self) -> list[int]:
        """The last offset read from each partition, or -1."""
        return list(self._last_offsets.tolist())

    @property
    def has_ended(self) -> bool:
        """Whether every partition has been read to its stop offset."""
        if self.stop_offsets is None or not len(self._last_offsets):
            return False
        return bool((self._last_offsets >= self._to_partition_array(self.stop_offsets)).all())

    def has_released(self, last_offsets: list[int]) -> bool:
        """Return whether every record up to `last_offsets` was received and released."""
        limits = self._to_partition_array(last_offsets)
        segments = self._spill_store.segments
        return bool(
            (self._last_offsets >= limits).all()
            and all(segment.offset > limits[segment.partition] for segment in segments)
            and all(
                (records.offsets > limits[records.partitions]).all()
                for _, records in self._in_memory
            )
        )

    def add_chunk(self, chunk: Chunk) -> None:
        if (new_partition_count := len(chunk.last_offsets) - len(self._last_offsets)) > 0:
            padding = (0, 0), (0, new_partition_count)
            self._set_progress(np.pad(self._progress, padding, constant_values=-1))
        records = None if chunk.records is None else OrderedRecords.from_stored(chunk.records)
        self._correct_sort_keys(chunk, records)
        if records is not None:
            self._buffer_records(records)
            self._buffered_count += len(records.sort_keys)
        offsets = self._to_partition_array(chunk.last_offsets)
        sort_keys = self._to_partition_array(chunk.last_sort_keys)
        np.maximum(self._last_offsets, offsets, out=self._last_offsets)
        np.maximum(self._last_sort_keys, sort_keys, out=self._last_sort_keys)

    def set_stop_offsets(self, stop_offsets: list[int] | None) -> None:
        self.stop_offsets = stop_offsets

    def set_deadline(self, deadline: Deadline) -> None:
        # A partition keeps a deadline until it reaches it, or a busy partition might never reach
        # any. The offset can still decrease, if the topic's tail has no committed record.
        offsets = self._to_partition_array(deadline.last_offsets)
        pending_offsets = np.minimum(self._deadline_offsets, offsets)
        is_reached = self._last_offsets >= pending_offsets
        self._apply_deadlines(is_reached)
        self._deadline_offsets[:] = np.where(is_reached, offsets, pending_offsets)
        self._deadline_sort_keys[is_reached] = deadline.sort_key

    def release_records(self) -> Iterator[OrderedRecords]:
        """Remove and yield the ready records in order. Spilled segments are read one at a time."""
        if not self.has_buffered_records:
            return
        frontier = self._advance_frontier()
        while (segment := self._find_ready_segment(frontier)) is not None:
            yield from self._release_up_to(segment.sort_key, segment.offset - 1)
            # The remaining in-memory records of the segment's partition come after the segment.
            records = self._spill_store.consume_segment(segment)
            self._in_memory.insert(0, (segment.sort_key, records))
        yield from self._release_up_to(frontier, _NO_LIMIT)

    def to_stored(self) -> StoredMerger:
        """Return the serializable state, after spilling if the memory limit is exceeded.

        This modifies the spill state, which invalidates every earlier result.
        """
        self._spill_store.delete_consumed_segments()
        size_bytes = sum(records.nbytes for _, records in self._in_memory)
        if size_bytes > _MAX_IN_MEMORY_BYTES:
            spilled = concatenate_records([records for _, records in self._in_memory])
            self._in_memory = []
            # One segment of each partition may be in memory at the same time.
            record_count, partition_count = len(spilled.sort_keys), len(self._last_offsets)
            segment_size = record_count * _MAX_IN_MEMORY_BYTES // (2 * partition_count * size_bytes)
            self._spill_store.write_records(spilled, max(segment_size, 1))
        return StoredMerger(
            self._progress.tolist(),
            self.stop_offsets,
            [records.to_stored() for _, records in self._in_memory],
            self._spill_store.segments,
        )

    @classmethod
    def from_stored(cls, stored: StoredMerger, spill_state: MapStateLike) -> Self:
        merger = cls(spill_state)
        merger.stop_offsets = stored.stop_offsets
        merger._set_progress(np.array(stored.progress, np.int64))
        merger._spill_store.segments = stored.spilled_segments
        merger._buffered_count = sum(segment.record_count for segment in stored.spilled_segments)
        for records in map(OrderedRecords.from_stored, stored.in_memory_records):
            merger._buffer_records(records)
            merger._buffered_count += len(records.sort_keys)
        return merger

    def _correct_sort_keys(self, chunk: Chunk, records: OrderedRecords | None) -> None:
        """Raise the sort keys to those of earlier batches, which the chunk builder did not see."""
        if records is not None:
            lower_bounds = self._last_sort_keys[records.partitions]
            np.maximum(records.sort_keys, lower_bounds, out=records.sort_keys)

    def _find_ready_segment(self, frontier: int) -> SpillSegment | None:
        for segment in self._spill_store.segments:
            if segment.sort_key > frontier:
                break
            if (
                self.stop_offsets is None
                or segment.offset <= self._to_partition_array(self.stop_offsets)[segment.partition]
            ):
                return segment
        return None

    def _release_up_to(self, sort_key: int, offset: int) -> Iterator[OrderedRecords]:
        """Remove and yield the in-memory records up to and including `(sort_key, offset)`."""
        buffered, self._in_memory = self._in_memory, []
        ready_parts = []
        for min_sort_key, records in buffered:
            if min_sort_key > sort_key:
                self._in_memory.append((min_sort_key, records))
            elif (is_ready := self._compute_ready_mask(records, sort_key, offset)).all():
                ready_parts.append(records)
            else:
                self._buffer_records(records.take_rows(np.flatnonzero(~is_ready)))
                if is_ready.any():
                    ready_parts.append(records.take_rows(np.flatnonzero(is_ready)))
        if ready_parts:
            released = concatenate_records(ready_parts)
            self._buffered_count -= len(released.sort_keys)
            yield _sort_records(released)

    def _buffer_records(self, records: OrderedRecords) -> None:
        self._in_memory.append((int(records.sort_keys.min()), records))

    def _apply_deadlines(self, is_reached: np.ndarray) -> None:
        """Move each partition that has reached its deadline's offset past that sort key."""
        passed = self._passed_sort_keys
        np.maximum(passed, self._deadline_sort_keys, out=passed, where=is_reached)

    def _advance_frontier(self) -> int:
        """Apply the reached deadlines. Return the highest sort key that all partitions passed."""
        self._apply_deadlines(self._last_offsets >= self._deadline_offsets)
        passed = np.maximum(self._last_sort_keys, self._passed_sort_keys)
        if self.stop_offsets is not None:
            passed[self._last_offsets >= self._to_partition_array(self.stop_offsets)] = _NO_LIMIT
        return int(passed.min())

    def _compute_ready_mask(
        self, records: OrderedRecords, sort_key: int, offset: int
    ) -> np.ndarray:
        is_ready = records.sort_keys < sort_key
        is_ready |= (records.sort_keys == sort_key) & (records.offsets <= offset)
        if self.stop_offsets is not None:  # later records stay buffered for the next run
            stop_offsets = self._to_partition_array(self.stop_offsets)
            is_ready &= records.offsets <= stop_offsets[records.partitions]
        return is_ready

    def _to_partition_array(self, values: list[int]) -> Ints:
        """Truncate `values`, or pad them with -1: the topic may have gained partitions."""
        partition_count = len(self._last_offsets)
        return np.array(values[:partition_count] + [-1] * (partition_count - len(values)), np.int64)


def _sort_records(records: OrderedRecords) -> OrderedRecords:
    sort_keys = records.sort_keys
    if (sort_keys[1:] >= sort_keys[:-1]).all():
        return records
    # Stable, because records with equal sort keys arrived in offset order.
    return records.take_rows(np.argsort(sort_keys, kind="stable"))
