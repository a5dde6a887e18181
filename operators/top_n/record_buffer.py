"""Buffer a single copy of all records of a bounded input, and group them by key."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from farpoint.connectors.record_batch import NO_TIME, RecordBatch
from farpoint.connectors.source_ids import pack_items, unpack_items
from farpoint.engine.arrays import Floats, Ints, Key
from farpoint.engine.errors import FarpointError
from farpoint.engine.string_table import StringTable
from farpoint.operators.model.key_encoder import KeyEncoder
from farpoint.operators.top_n.ragged_rows import ColumnSetTable

_GIB = 1 << 30
_BYTES_PER_VALUE = 22  # 8 in the buffer, and the rest in the search
_BYTES_PER_COPY = 8  # of a value: to align it in its key's columns, or to fill missing values
_BYTES_PER_RECORD = 64
_BYTES_PER_TIME = 16  # before and after sorting
_BYTES_PER_FIELDS = 72  # a string and two references to it, excluding the characters
_BYTES_PER_SET_CODE = 32  # with the row's start and its index in the sorted order
_BYTES_PER_TEXT = 150  # a string and its entry in a dict, excluding the characters


class KeyRecords(NamedTuple):
    """One key's records, sorted by source ID and item."""

    key: Key
    points: Floats
    source_ids: Ints  # with the items packed in
    columns: Sequence[str]
    times: Ints | None
    fields: NDArray[np.object_] | None


def estimate_memory_bytes(record_count: int, column_count: int) -> int:
    """Estimate the memory needed to rank the records, excluding their keys and texts."""
    return record_count * (_BYTES_PER_VALUE * column_count + _BYTES_PER_RECORD)


def validate_memory_estimate(estimated_bytes: float, limit_bytes: float) -> None:
    """Raise `FarpointError` if `estimated_bytes` exceeds `limit_bytes`."""
    if estimated_bytes > limit_bytes:
        raise FarpointError(
            f"The input is too large: it needs about {estimated_bytes / _GIB:.3g} GiB of memory or "
            f"more, but the limit is {limit_bytes / _GIB:.3g} GiB (--memory). Rank fewer records "
            "or columns."
        )


class _OptionalColumn:
    """An integer for each record. It takes no memory while all records have the `default`."""

    def __init__(self, default: int) -> None:
        self.data, self._default = bytearray(), np.int64(default).tobytes()

    def write_rows(self, start_row: int, values: Ints | None) -> None:
        if values is not None:
            self._pad_rows(start_row)
            self.data += values.astype(np.int64, copy=False).tobytes()

    def drain_rows(self, row_count: int) -> Ints | None:
        if not self.data:
            return None
        self._pad_rows(row_count)
        values, self.data = np.frombuffer(self.data, np.int64), bytearray()
        return values

    def _pad_rows(self, row_count: int) -> None:
        self.data += self._default * (row_count - len(self.data) // len(self._default))


class RecordBuffer:
    """Accumulates batches in bytearrays, which the allocator extends without a second copy."""

    def __init__(
        self,
        *,
        columns: Sequence[str],
        text_column_count: int,
        source_id_width: int,
        memory_limit_bytes: float = math.inf,
    ) -> None:
        self.record_count = 0
        self.text_column_count = text_column_count
        self.column_sets = ColumnSetTable(columns, text_column_count)
        self._columns, self._source_id_width = columns, source_id_width
        self._memory_limit_bytes = memory_limit_bytes
        self._points, self._source_ids, self._key_codes = bytearray(), bytearray(), bytearray()
        self._times, self._set_codes = _OptionalColumn(NO_TIME), _OptionalColumn(0)
        self._fields: list[str | None] = []  # may end before the last record
        self._key_encoder = KeyEncoder()
        self._string_table = StringTable(text_column_count)
        self._string_bytes = 0  # of the distinct keys and texts, and of the fields
        self._value_count, self._has_missing = 0, False

    @property
    def texts(self) -> list[str]:
        """The distinct texts. The text columns of every group contain indices into this list."""
        return list(self._string_table.texts.values())

    @property
    def estimated_bytes(self) -> int:
        """The memory needed to rank the buffered records, if they all have the same key.

        It excludes the columns that a record lacks, which `drain_groups` adds for each key.
        """
        is_ragged = bool(self._set_codes.data)
        value_bytes = _BYTES_PER_VALUE + _BYTES_PER_COPY * (2 if is_ragged else self._has_missing)
        record_bytes = _BYTES_PER_RECORD + _BYTES_PER_SET_CODE * is_ragged
        record_bytes += _BYTES_PER_TIME * bool(self._times.data)
        string_bytes = self._string_bytes + _BYTES_PER_FIELDS * self.column_sets.name_count
        return self._value_count * value_bytes + self.record_count * record_bytes + string_bytes

    def add_batch(self, batch: RecordBatch) -> None:
        if not len(batch.points):
            return
        keys, texts = self._key_encoder.codes, self._string_table.texts
        previous_key_count, previous_text_count = len(keys), len(texts)
        if self.text_column_count:
            batch = batch._replace(points=batch.points.copy())
            self._string_table.encode([batch.points], batch.texts)
        values, set_codes = self.column_sets.pack_rows(batch)
        key_codes = self._key_encoder.encode_keys(batch.keys).astype(np.int32)
        self._points += values.tobytes()
        self._source_ids += pack_items(batch.source_ids, batch.items).tobytes()
        self._key_codes += key_codes[batch.key_index].tobytes()
        self._times.write_rows(self.record_count, batch.times)
        self._set_codes.write_rows(self.record_count, set_codes)
        if batch.fields is not None:
            fields = batch.fields.tolist()
            self._fields += [None] * (self.record_count - len(self._fields)) + fields
            self._string_bytes += _BYTES_PER_FIELDS * len(fields) + sum(
                map(len, filter(None, fields))
            )
        self.record_count += len(batch.points)
        self._value_count += values.size
        self._has_missing = self._has_missing or bool(np.isnan(values.min(initial=0)))
        new_strings = [
            *islice(reversed(keys), len(keys) - previous_key_count),
            *islice(reversed(texts.values()), len(texts) - previous_text_count),
        ]
        self._string_bytes += sum(_BYTES_PER_TEXT + len(string or "") for string in new_strings)

    def drain_groups(self) -> Iterator[KeyRecords]:
        """Remove the records from the buffer, and yield a group for each key, sorted by key.

        Raises `FarpointError` if a key's records exceed the memory limit in the key's columns.
        """
        keys = sorted(self._key_encoder.codes, key=get_key_order)
        index_by_code = np.argsort(self._key_encoder.encode_keys(keys)).astype(np.int32)
        key_index = index_by_code[np.frombuffer(self._key_codes, np.int32)]
        values = np.frombuffer(self._points, np.float64)
        source_ids = np.frombuffer(self._source_ids, np.int64).reshape(-1, self._source_id_width)
        self._points, self._source_ids, self._key_codes = bytearray(), bytearray(), bytearray()
        order = _find_sort_order(key_index, source_ids)
        sizes = np.bincount(key_index, minlength=len(keys))
        del key_index
        # Rebinding frees the unsorted arrays before the search.
        source_ids = source_ids[order]
        times = _take_optional(self._times.drain_rows(self.record_count), order)
        fields = _take_optional(self._drain_fields(), order)
        if (set_codes := self._set_codes.drain_rows(self.record_count)) is None:
            values = values.reshape(-1, len(self._columns))[order]
        else:
            starts, set_codes = self.column_sets.find_row_starts(set_codes)[order], set_codes[order]
        del order
        for key, size, end in zip(keys, sizes.tolist(), sizes.cumsum().tolist(), strict=True):
            if not size:
                continue
            rows = slice(end - size, end)
            if set_codes is None:
                columns, points = self._columns, values[rows]
            else:
                columns = self.column_sets.merge_columns(set_codes[rows])
                self._validate_group_size(size, len(columns))
                points = self.column_sets.unpack_rows(
                    values, starts[rows], set_codes[rows], columns
                )
            key_times, key_fields = _take_optional(times, rows), _take_optional(fields, rows)
            yield KeyRecords(key, points, source_ids[rows], columns, key_times, key_fields)

    def _drain_fields(self) -> NDArray[np.object_] | None:
        fields, self._fields = self._fields, []
        if not fields:
            return None
        fields += [None] * (self.record_count - len(fields))
        return np.array(fields, object)

    def _validate_group_size(self, record_count: int, column_count: int) -> None:
        value_bytes = _BYTES_PER_VALUE + _BYTES_PER_COPY
        group_bytes = record_count * column_count * value_bytes
        buffer_bytes = self.estimated_bytes - self._value_count * value_bytes
        validate_memory_estimate(buffer_bytes + group_bytes, self._memory_limit_bytes)


def get_key_order(key: Key) -> tuple[bool, str]:
    """Return a value by which to sort record keys: None first, then by text."""
    return key is not None, key or ""


def _find_sort_order(key_index: NDArray[np.int32], source_ids: Ints) -> Ints | slice:
    """Sort by key and message. The sort is stable, so a message's items keep their order."""
    message_ids = unpack_items(source_ids)[0].T
    if _are_all_sorted(key_index, *message_ids):
        return slice(None)
    return np.lexsort((*message_ids[::-1], key_index))


def _take_optional(array: NDArray[Any] | None, rows: Ints | slice) -> NDArray[Any] | None:
    return None if array is None else array[rows]


def _are_all_sorted(*columns: Ints | NDArray[np.int32]) -> bool:
    """Return whether every column is non-decreasing, a fast sufficient test of sorted rows."""
    return all((column[1:] >= column[:-1]).all() for column in columns)
