"""The stream time of each partition, by which partitions are merged for time windows.

Stream time advances to the 4th largest of the last 8 timestamps, or to a record's own timestamp
if that is at most `lateness` ms later. Up to 3 incorrect timestamps in 8 can neither advance it
nor delay it. It only orders records: windows/event_time.py decides which are late.
"""

import numpy as np

from farpoint.engine.arrays import Ints
from farpoint.engine.jit.decorators import InputInts, OutputInts, entry, inline
from farpoint.engine.state.key_metadata import MIN_TIMESTAMP

RECENT_TIME_COUNT, _QUORUM = 8, 4
# A clock is an int64 array, which savepoints store: the stream time, an unused item, and the
# recent times, oldest first.
STREAM_TIME, RECENT_TIMES = 0, 2
_CLOCK_WIDTH = RECENT_TIMES + RECENT_TIME_COUNT


@inline
def _find_quorum_time(times: InputInts, end: int) -> int:
    """Return the latest time that `_QUORUM` of the recent times before `end` have reached."""
    quorum_time = MIN_TIMESTAMP
    for index in range(end - RECENT_TIME_COUNT, end):
        reached_count = 0
        for other in range(end - RECENT_TIME_COUNT, end):
            reached_count += times[other] >= times[index]
        quorum_time = max(quorum_time, times[index]) if reached_count >= _QUORUM else quorum_time
    return quorum_time


@entry
def _compute_stream_times(
    stream_time: int, lateness: int, times: InputInts, stream_times: OutputInts
) -> None:
    """Write the stream time after each of `times`, which start with the earlier recent times."""
    sorted_count = 0
    for index in range(RECENT_TIME_COUNT, len(times)):
        time = times[index]
        sorted_count = sorted_count + 1 if time >= times[index - 1] else 0
        if time > stream_time:
            if sorted_count >= RECENT_TIME_COUNT:
                quorum_time = times[index + 1 - _QUORUM]
            else:
                quorum_time = _find_quorum_time(times, index + 1)
            confirmed_time = time if time <= quorum_time + lateness else quorum_time
            stream_time = max(stream_time, confirmed_time, quorum_time)
        stream_times[index - RECENT_TIME_COUNT] = stream_time


class PartitionClocks:
    """Tracks each partition's stream time. Its only state is `states`, a clock per partition."""

    def __init__(self, lateness: int) -> None:
        self.lateness = lateness
        self.states: dict[int, Ints] = {}

    def advance(self, partitions: Ints, times: Ints) -> Ints:
        """Advance the clocks, and return the stream time of each record's partition after it."""
        stream_times = np.empty(len(times), np.int64)
        for partition in np.unique(partitions).tolist():
            clock = self.states.setdefault(partition, np.full(_CLOCK_WIDTH, MIN_TIMESTAMP))
            rows = np.flatnonzero(partitions == partition)
            all_times = np.concatenate([clock[RECENT_TIMES:], times[rows]])
            output = np.empty(len(rows), np.int64)
            _compute_stream_times(clock[STREAM_TIME], self.lateness, all_times, output)
            clock[STREAM_TIME], clock[RECENT_TIMES:] = output[-1], all_times[-RECENT_TIME_COUNT:]
            stream_times[rows] = output
        return stream_times
