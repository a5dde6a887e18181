"""The record order for time windows, from each partition's stream time."""

from collections.abc import Iterator
from typing import Self, override

import numpy as np

from farpoint.connectors.kafka.merge_order import compute_event_time_sort_keys, extract_stream_times
from farpoint.engine.arrays import Ints
from farpoint.engine.state.key_metadata import MIN_TIMESTAMP
from farpoint.engine.streaming.partition_clocks import (
    RECENT_TIME_COUNT,
    RECENT_TIMES,
    STREAM_TIME,
    PartitionClocks,
)
from farpoint.operators.model.events import Chunk, Deadline, PartitionTimeSummary
from farpoint.operators.model.ordered_records import OrderedRecords
from farpoint.operators.ordering.partition_merger import PartitionMerger, StoredMerger
from farpoint.operators.ordering.spill_store import MapStateLike

_HEAD_COUNT = RECENT_TIME_COUNT - 1  # records whose stream time uses timestamps of earlier batches


def summarize_partition_times(
    partitions: Ints, offsets: Ints, times: Ints, stream_times: Ints
) -> list[PartitionTimeSummary]:
    """Return a summary for each partition of a batch."""
    summaries = []
    for partition in np.unique(partitions).tolist():
        rows = np.flatnonzero(partitions == partition)
        head, tail = rows[:_HEAD_COUNT], rows[_HEAD_COUNT:][-RECENT_TIME_COUNT:]
        summaries.append(
            PartitionTimeSummary(
                partition=partition,
                first_offsets=offsets[head].tolist(),
                first_times=times[head].tolist(),
                last_times=times[tail].tolist(),
                stream_time=int(stream_times[rows[-1]]),
            )
        )
    return summaries


class EventTimeMerger(PartitionMerger):
    """Merges by stream time, with an exact clock for each partition.

    A chunk builder's clocks are reset in every run, so they can lag behind these.
    """

    def __init__(self, spill_state: MapStateLike) -> None:
        super().__init__(spill_state)
        self.clocks = PartitionClocks(lateness=0)

    @override
    def to_stored(self) -> StoredMerger:
        stored, states = super().to_stored(), self.clocks.states
        stored.clocks = [{partition: state.tolist() for partition, state in states.items()}]
        return stored

    @classmethod
    @override
    def from_stored(cls, stored: StoredMerger, spill_state: MapStateLike) -> Self:
        merger = super().from_stored(stored, spill_state)
        for partition, state in stored.clocks[0].items():
            merger.clocks.states[partition] = np.array(state, np.int64)
        return merger

    @override
    def release_records(self) -> Iterator[OrderedRecords]:
        yield from super().release_records()
        if self._last_offsets.size:
            self._clear_expired_deadlines()

    def _clear_expired_deadlines(self) -> None:
        """Clear the deadlines that have released their records.

        One key's fast clock can put a deadline hours ahead, which would end all merging until then.
        """
        frontier = self._advance_frontier()
        for sort_keys in (self._passed_sort_keys, self._deadline_sort_keys):
            sort_keys[sort_keys <= frontier] = -1

    @override
    def _correct_sort_keys(self, chunk: Chunk, records: OrderedRecords | None) -> None:
        for summary in chunk.time_summaries:
            partition, head_offsets = summary.partition, np.array(summary.first_offsets)
            partitions = np.full(len(head_offsets), partition)
            stream_times = self.clocks.advance(partitions, np.array(summary.first_times))
            lower_bounds = compute_event_time_sort_keys(partitions, stream_times)
            state = self.clocks.states[partition]
            state[STREAM_TIME] = max(state[STREAM_TIME], summary.stream_time)
            state[RECENT_TIMES:] = [*state[RECENT_TIMES:], *summary.last_times][-RECENT_TIME_COUNT:]
            last_sort_keys = compute_event_time_sort_keys(partitions, state[STREAM_TIME])
            self._last_sort_keys[partition] = last_sort_keys[0]
            if records is not None:
                is_in_partition = records.partitions == partition
                rows = np.flatnonzero(is_in_partition & (records.offsets >= head_offsets[0]))
                indices = np.searchsorted(head_offsets, records.offsets[rows], "right") - 1
                records.sort_keys[rows] = np.maximum(records.sort_keys[rows], lower_bounds[indices])


class Format1Merger(EventTimeMerger):
    """Replays a changelog of bucket format 1, in which all keys shared one watermark."""

    @property
    def watermark(self) -> int:
        """The minimum stream time of the partitions that were not idle, minus the lateness."""
        if not self.clocks.states:
            return MIN_TIMESTAMP
        max_time = max(int(state[STREAM_TIME]) for state in self.clocks.states.values())
        frontier_time = int(extract_stream_times(np.array(self._advance_frontier())))
        return min(frontier_time, max_time) - self.clocks.lateness

    @override
    def _clear_expired_deadlines(self) -> None:
        """Format 1 kept its deadlines."""

    @override
    def set_deadline(self, deadline: Deadline) -> None:
        """Advance only the idle partitions: those without a message since the previous deadline."""
        offsets = self._to_partition_array(deadline.last_offsets)
        is_idle = offsets <= np.minimum(self._last_offsets, self._deadline_offsets)
        passed = self._passed_sort_keys
        np.maximum(passed, deadline.sort_key, out=passed, where=is_idle)
        self._deadline_offsets[:] = offsets
