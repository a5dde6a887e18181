"""Limit the rate at which a replay sends its records."""

import time
from collections.abc import Iterator

import numpy as np

from farpoint.engine.arrays import Ints

MAX_BATCH_SIZE = 10_000  # records between two progress updates
_BATCHES_PER_SECOND = 50


class RateLimiter:
    """Schedules `rate` records per second, or follows their timestamps at `speed` times real time.

    With neither `rate` nor `speed`, sending is unthrottled.
    """

    def __init__(self, rate: float | None, speed: float | None) -> None:
        self._rate, self._speed = rate, speed
        self._next_send_time = 0.0  # by time.monotonic
        self._max_timestamp_ms: int | None = None

    def schedule_batches(self, record_count: int, timestamps_ms: Ints | None) -> Iterator[slice]:
        """Split the next `record_count` records into slices, and yield each at its send time."""
        if self._speed and timestamps_ms is not None and record_count:
            return self._schedule_by_timestamp(timestamps_ms, self._speed)
        return self._schedule_by_rate(record_count)

    def _schedule_by_rate(self, record_count: int) -> Iterator[slice]:
        batch_size = MAX_BATCH_SIZE
        if self._rate:
            batch_size = int(max(1, min(self._rate / _BATCHES_PER_SECOND, MAX_BATCH_SIZE)))
        for start in range(0, record_count, batch_size):
            now = time.monotonic()
            time.sleep(max(0, self._next_send_time - now))
            duration = min(batch_size, record_count - start) / self._rate if self._rate else 0
            # After a stall, catch up by at most one batch, to avoid a burst.
            earliest_send_time = now - 1 / _BATCHES_PER_SECOND
            self._next_send_time = max(self._next_send_time, earliest_send_time) + duration
            yield slice(start, start + batch_size)

    def _schedule_by_timestamp(self, timestamps_ms: Ints, speed: float) -> Iterator[slice]:
        """Follow the running maximum of the timestamps, so out-of-order records have no delay."""
        if self._max_timestamp_ms is None:
            self._max_timestamp_ms, self._next_send_time = int(timestamps_ms[0]), time.monotonic()
        elapsed_ms = np.maximum.accumulate(np.maximum(timestamps_ms - self._max_timestamp_ms, 0))
        send_times = self._next_send_time + elapsed_ms / 1000 / speed
        self._max_timestamp_ms += int(elapsed_ms[-1])
        self._next_send_time = float(send_times[-1])
        start = 0
        while start < len(send_times):
            time.sleep(min(max(0, send_times[start] - time.monotonic()), 1))
            ready_count = int(np.searchsorted(send_times, time.monotonic(), "right"))
            stop = min(ready_count, start + MAX_BATCH_SIZE)
            if stop > start:
                yield slice(start, stop)
                start = stop
