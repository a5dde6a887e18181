"""A memoizing dictionary for functions of message text."""

from collections.abc import Callable

_MAX_TOTAL_BYTES = 32 << 20
_ENTRY_OVERHEAD_BYTES = 128


class BoundedCache[K, V](dict[K, V]):
    """Computes missing values. It is emptied when the total size of its keys exceeds a limit.

    `functools.lru_cache` limits only the number of entries, and a key can take megabytes.
    """

    def __init__(self, compute: Callable[[K], V], get_size: Callable[[K], int]) -> None:
        self._compute, self._get_size = compute, get_size
        self._total_bytes = 0

    def __missing__(self, key: K) -> V:
        size = self._get_size(key) + _ENTRY_OVERHEAD_BYTES
        if self._total_bytes + size > _MAX_TOTAL_BYTES:
            self.clear()
            self._total_bytes = 0
        self._total_bytes += size
        self[key] = value = self._compute(key)
        return value
