"""Track the source and the arrival time of each key's latest record."""

from collections.abc import Sequence
from itertools import compress
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from farpoint.connectors.kafka.merge_order import extract_partitions
from farpoint.connectors.source_ids import pack_items
from farpoint.engine.arrays import Ints, Key
from farpoint.operators.model.key_encoder import KeyEncoder
from farpoint.operators.model.ordered_records import OrderedRecords

_MAX_SORT_KEY, _PARTITION, _OFFSET, _LAST_SEEN_MS = range(4)
_COLUMN_COUNT = 4
_SEEN_RECENTLY = np.iinfo(np.int64).max  # seen since the clock last advanced


class StoredKeyActivity(msgspec.Struct, array_like=True):
    keys: list[Key]
    rows: bytes  # little-endian int64
    clock_ms: int


class KeyActivityTable:
    """A row for each key of a bucket, used to detect late records and idle keys.

    Only `advance_clock` moves `clock_ms`, so it counts only the time that the job monitors the
    topic.
    """

    def __init__(self) -> None:
        self.clock_ms = 0
        self._key_encoder = KeyEncoder()  # a key's code is its index in `_rows`
        self._rows = np.empty((0, _COLUMN_COUNT), np.int64)  # with unused capacity at the end

    def track_records(self, records: OrderedRecords) -> NDArray[np.bool_]:
        """Update the keys of sorted `records`, and return a mask of the late records.

        A record is late if it sorts before a record of its key from an earlier call.
        """
        indices = self._get_or_add_rows(records.keys)
        previous_max_sort_keys = self._rows[indices, _MAX_SORT_KEY]
        last_records = np.empty(len(indices), np.int64)
        # With repeated indices, numpy keeps the last assignment.
        last_records[records.key_index] = np.arange(len(records.sort_keys))
        last_sort_keys = records.sort_keys[last_records]
        last_source_ids = np.column_stack(
            (extract_partitions(last_sort_keys), records.offsets[last_records])
        )
        last_items = None if records.items is None else records.items[last_records]
        self._rows[indices] = np.column_stack(
            (
                np.maximum(previous_max_sort_keys, last_sort_keys),
                pack_items(last_source_ids, last_items),
                np.full(len(indices), _SEEN_RECENTLY),
            )
        )
        is_late: NDArray[np.bool_] = records.sort_keys < previous_max_sort_keys[records.key_index]
        return is_late

    def get_last_source_ids(self, keys: Sequence[Key]) -> Ints:
        """Return the partition and offset of each key's latest record."""
        indices = list(map(self._key_encoder.codes.__getitem__, keys))
        return self._rows[indices][:, [_PARTITION, _OFFSET]]

    def advance_clock(self, elapsed_ms: int) -> None:
        """Advance `clock_ms`, and assign it to the keys seen since the previous call."""
        self.clock_ms += elapsed_ms
        last_seen_ms = self._used_rows[:, _LAST_SEEN_MS]
        np.minimum(last_seen_ms, self.clock_ms, out=last_seen_ms)

    def find_idle_keys(self, since_ms: int, after_ms: int = -1) -> list[Key]:
        """Return the keys last seen after `after_ms`, and at or before `since_ms`."""
        last_seen_ms = self._used_rows[:, _LAST_SEEN_MS]
        is_idle = (after_ms < last_seen_ms) & (last_seen_ms <= since_ms)
        if not is_idle.any():
            return []
        return list(compress(self._key_encoder.codes, is_idle.tolist()))

    def remove_keys(self, keys: Sequence[Key]) -> None:
        codes = self._key_encoder.codes
        for key in keys:
            del codes[key]
        self._rows = self._rows[list(codes.values())]
        self._key_encoder = KeyEncoder(codes)

    def to_stored(self) -> StoredKeyActivity:
        rows = self._used_rows.astype("<i8").tobytes()
        return StoredKeyActivity(list(self._key_encoder.codes), rows, self.clock_ms)

    @classmethod
    def from_stored(cls, stored: StoredKeyActivity) -> Self:
        table = cls()
        table.clock_ms = stored.clock_ms
        table._key_encoder = KeyEncoder(stored.keys)
        table._rows = np.frombuffer(stored.rows, "<i8").astype(np.int64).reshape(-1, _COLUMN_COUNT)
        return table

    @property
    def _used_rows(self) -> Ints:
        return self._rows[: len(self._key_encoder.codes)]

    def _get_or_add_rows(self, keys: list[Key]) -> Ints:
        indices = self._key_encoder.encode_keys(keys)
        if (key_count := len(self._key_encoder.codes)) > len(self._rows):
            self._rows = np.pad(self._rows, ((0, key_count), (0, 0)))
        return indices
