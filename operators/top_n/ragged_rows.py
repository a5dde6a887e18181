"""Stores rows that have different columns without padding, and aligns the rows of one key."""

from collections.abc import Sequence
from itertools import chain, count

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from farpoint.connectors.record_batch import RecordBatch, drop_unused_values
from farpoint.engine.arrays import Floats, Ints


class ColumnSetTable:
    """Assigns codes to sets of numeric columns. Code 0 is that of the source's columns.

    A stored row has the values of its set, and then those of the text columns.
    """

    def __init__(self, columns: Sequence[str], text_column_count: int) -> None:
        self._numeric_count = len(columns) - text_column_count
        self._text_columns = tuple(columns[self._numeric_count :])
        self._column_sets = [tuple(columns[: self._numeric_count])]
        self._code_by_set = {self._column_sets[0]: 0}
        self.name_count = 0  # summed over the sets other than the source's

    @property
    def added_columns(self) -> list[str]:
        """The columns that the source does not have."""
        return list(dict.fromkeys(chain.from_iterable(self._column_sets)))[self._numeric_count :]

    def pack_rows(self, batch: RecordBatch) -> tuple[Floats, Ints | None]:
        """Return the values without padding, and each row's code, or None if all are 0."""
        points, set_index = batch.points, batch.column_set_index
        if set_index is None:
            return points, None
        column_sets, set_index = drop_unused_values(list(batch.column_sets), set_index)
        codes = np.array(list(map(self._get_code, column_sets)))
        widths = np.array(list(map(len, column_sets)))
        padded_width = points.shape[1] - len(self._text_columns)
        if (widths != padded_width).any():
            indices = np.arange(points.shape[1])
            points = points[((indices < widths[:, None]) | (indices >= padded_width))[set_index]]
        return points, codes[set_index] if codes.any() else None

    def find_row_starts(self, codes: Ints) -> Ints:
        """Return the index of each row's first value, if rows with `codes` are concatenated."""
        widths = (np.array(list(map(len, self._column_sets))) + len(self._text_columns))[codes]
        return np.asarray(np.cumsum(widths) - widths)

    def merge_columns(self, codes: Ints) -> tuple[str, ...]:
        """Return the union of the columns of rows with `codes`, oldest first, and text last."""
        distinct_codes, first_rows = np.unique(codes, return_index=True)
        column_sets = map(self._column_sets.__getitem__, distinct_codes[first_rows.argsort()])
        return (*dict.fromkeys(chain.from_iterable(column_sets)), *self._text_columns)

    def unpack_rows(
        self, values: Floats, starts: Ints, codes: Ints, columns: Sequence[str]
    ) -> Floats:
        """Return the rows at `starts` as a table of `columns`, with NaN for those a row lacks."""
        points = np.full((len(codes), len(columns)), np.nan)
        index_by_name, order = dict(zip(columns, count())), np.argsort(codes, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            names = self._column_sets[codes[rows[0]]] + self._text_columns
            indices = list(map(index_by_name.__getitem__, names))
            points[rows[:, None], indices] = sliding_window_view(values, len(names))[starts[rows]]
        return points

    def _get_code(self, column_set: tuple[str, ...]) -> int:
        code = self._code_by_set.setdefault(column_set, len(self._column_sets))
        if code == len(self._column_sets):
            self._column_sets.append(column_set)
            self.name_count += len(column_set)
        return code
