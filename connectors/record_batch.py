"""Columnar batches of input records for the engine."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from farpoint.engine.arrays import Floats, Ints, Key

NO_VALUE_REASON = "no value"
NO_TIME = np.iinfo(np.int64).min  # in `RecordBatch.times`, for a record without a time
NO_ITEM = -1  # in `RecordBatch.items`, for a message that is one record


class RejectedRecord(NamedTuple):
    """An invalid record: its source ID and the reason for its rejection."""

    source_id: tuple[int, ...]
    reason: str


class RecordBatch(NamedTuple):
    """A batch of records. Row i has the key `keys[key_index[i]]` and the ID `source_ids[i]`."""

    keys: list[Key]  # distinct; may include a key that has no rows
    key_index: Ints
    points: Floats  # (rows, columns); NaN is a missing value
    source_ids: Ints  # (rows, ID width): a line number, or a partition and an offset
    rejects: list[RejectedRecord]  # sorted by source ID
    texts: Sequence[str] = ()  # text columns come last and store indices into this list
    times: Ints | None = None  # epoch milliseconds, if the input has times
    labels: NDArray[np.object_] | None = None  # unparsed label text, if requested
    # Without `column_set_index`, every row has the source's columns. With it, row i has the numeric
    # columns `column_sets[column_set_index[i]]`, and the rest of `points[i]` is NaN.
    column_sets: Sequence[tuple[str, ...]] = ()
    column_set_index: Ints | None = None
    items: Ints | None = None  # each record's index in its message, if messages have several
    fields: NDArray[np.object_] | None = None  # each record's `--include` fields, as JSON text
    filtered_count: int = 0  # records that `--where` excluded

    def fill_text_columns(self, columns: Sequence[tuple[Sequence[Key], Ints]]) -> Self:
        """Fill the last columns from (distinct values, row indices) pairs. None becomes ""."""
        texts, codes = factorize_values([text or "" for values, _ in columns for text in values])
        start = 0
        for column, (values, row_indices) in enumerate(columns, -len(columns)):
            self.points[:, column] = codes[start + row_indices]
            start += len(values)
        return self._replace(texts=texts)

    def find_blank_rows(self, text_column_count: int) -> dict[int, str]:
        """Return a rejection reason for each row whose columns are all empty text."""
        if text_column_count < self.points.shape[1] or "" not in self.texts:
            return {}
        is_blank = (self.points == self.texts.index("")).all(axis=1)
        return dict.fromkeys(np.flatnonzero(is_blank).tolist(), NO_VALUE_REASON)

    def reject_rows(self, reasons: Mapping[int, str]) -> Self:
        """Return a batch in which the rows in `reasons` are moved to `rejects`."""
        if not reasons:
            return self
        valid_batch = self.take_rows(get_remaining_rows(len(self.points), reasons))
        rejects = sorted(self.rejects + make_rejects(self.source_ids, reasons))
        return valid_batch._replace(rejects=rejects)

    def take_rows(self, rows: Ints | slice) -> Self:
        """Return a batch with only `rows`. Its rejects and `filtered_count` are unchanged."""
        arrays: dict[str, Any] = {
            name: value[rows]
            for name, value in self._asdict().items()
            if isinstance(value, np.ndarray)
        }
        return self._replace(**arrays)


def get_remaining_rows(row_count: int, excluded_rows: Iterable[int]) -> Ints:
    """Return the indices below `row_count` that are not in `excluded_rows`."""
    return np.delete(np.arange(row_count), list(excluded_rows))


def make_rejects(source_ids: Ints, reasons: Mapping[int, str]) -> list[RejectedRecord]:
    """Return a rejection for each row in `reasons`, sorted by source ID."""
    return sorted(
        map(RejectedRecord, map(tuple, source_ids[list(reasons)].tolist()), reasons.values())
    )


def make_single_key(row_count: int) -> tuple[list[Key], Ints]:
    """Return the keys and key index for records that form a single stream."""
    return [None], np.zeros(row_count, np.int64)


def factorize_values[T](values: Sequence[T]) -> tuple[list[T], Ints]:
    """Return the distinct values, in order of appearance, and each value's index into them."""
    distinct_values = list(dict.fromkeys(values))
    code_by_value = dict(zip(distinct_values, range(len(distinct_values)), strict=True))
    return distinct_values, np.fromiter(
        map(code_by_value.__getitem__, values), np.int64, len(values)
    )


def drop_unused_values[T](values: list[T], codes: Ints) -> tuple[list[T], Ints]:
    """Return the `values` that `codes` reference, and `codes` as indices into that list."""
    is_used = np.zeros(len(values), np.bool_)
    is_used[codes] = True
    used_codes = np.flatnonzero(is_used)
    if len(used_codes) == len(values):
        return values, codes
    new_codes = np.empty(len(values), np.int64)
    new_codes[used_codes] = np.arange(len(used_codes))
    return list(map(values.__getitem__, used_codes.tolist())), new_codes[codes]


def merge_keys(keys: Sequence[Key], key_index: Ints) -> tuple[list[Key], Ints]:
    """Deduplicate keys that became equal when converted to text, such as 7 and "7"."""
    distinct_values, codes = factorize_values(keys)
    return distinct_values, codes[key_index]
