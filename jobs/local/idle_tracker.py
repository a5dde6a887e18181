"""Finds the keys of a live input that have stopped sending."""

from collections import deque
from collections.abc import Iterator, Sequence

from farpoint.engine.arrays import Key
from farpoint.engine.config.settings import MIN_IDLE_MS


class IdleTracker:
    """Its cost is proportional to the active keys. `timeouts` are ascending milliseconds."""

    def __init__(self, timeouts: Sequence[int]) -> None:
        self._timeouts = timeouts
        self._last_seen_ms: dict[Key, int] = {}
        self._queues: list[deque[tuple[int, Sequence[Key]]]] = [deque() for _ in timeouts]

    def add_keys(self, keys: Sequence[Key], now_ms: int) -> None:
        if self._queues:
            self._last_seen_ms.update(dict.fromkeys(keys, now_ms))
            self._queues[0].append((now_ms, keys))

    def pop_idle_keys(self, now_ms: int) -> Iterator[tuple[list[Key], int]]:
        """Yield the keys that have newly reached each timeout, with that timeout."""
        for index, (queue, timeout) in enumerate(zip(self._queues, self._timeouts, strict=True)):
            idle_keys: dict[Key, None] = {}
            while queue and queue[0][0] <= now_ms - max(timeout, MIN_IDLE_MS):
                seen_ms, keys = queue.popleft()
                keys = [key for key in keys if self._last_seen_ms[key] == seen_ms]
                idle_keys.update(dict.fromkeys(keys))
                if keys and index + 1 < len(self._queues):
                    self._queues[index + 1].append((seen_ms, keys))
            if idle_keys:
                yield list(idle_keys), timeout
