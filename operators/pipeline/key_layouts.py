"""Assigns each key its columns: the union of those of its records so far, oldest first."""

from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from farpoint.connectors.record_batch import RecordBatch
from farpoint.engine.arrays import Floats, Ints, Key

MAX_ADDED_COLUMNS = 1_000  # a key gains no column beyond this count after its first record
_MAX_ROUND_VALUES = 1 << 22
EMPTY_LAYOUT, DEFAULT_LAYOUT = range(2)  # the codes for no columns, and for the source's columns


class Layout(NamedTuple):
    """The columns of a key, and whether any of its records has lacked one."""

    columns: tuple[str, ...]
    has_missing: bool = False

    @property
    def shape(self) -> tuple[int, bool]:
        """What a detector depends on. Layouts of one shape share a detector."""
        return len(self.columns), self.has_missing


class LayoutRows(NamedTuple):
    """Rows of a batch whose keys have layouts of one shape."""

    shape: tuple[int, bool]
    rows: Ints | slice
    points: Floats  # in the order of each key's columns


class LayoutChange(NamedTuple):
    keys: list[Key]
    old: Layout
    new: Layout


class KeyLayoutTable:
    """Tracks each key's layout. A layout changes at the exact record that requires it.

    `codes` may lack keys with the default layout. `has_default_layout` identifies those.
    """

    def __init__(
        self, columns: Sequence[str], max_width: int, has_default_layout: Callable[[Key], bool]
    ) -> None:
        self.layouts = [Layout(()), Layout(tuple(columns))]
        self.codes: dict[Key, int] = {}
        self.is_truncated = False  # whether a limit has excluded a column
        self._code_by_layout = {layout: code for code, layout in enumerate(self.layouts)}
        self._widest_count = max(len(columns), 1)
        self._max_width, self._has_default_layout = max_width, has_default_layout

    @property
    def is_uniform(self) -> bool:
        """Whether no key has ever had another layout than the default one."""
        return len(self.layouts) == DEFAULT_LAYOUT + 1

    def get_layout(self, key: Key) -> Layout:
        """Return the layout of a key that has records."""
        return self.layouts[self.codes.get(key, DEFAULT_LAYOUT)]

    def set_layout(self, keys: Sequence[Key], layout: Layout) -> None:
        self.codes.update(dict.fromkeys(keys, self._get_code(layout)))

    def split_batch(self, batch: RecordBatch) -> Iterator[LayoutRows | LayoutChange]:
        """Yield the rows by shape. Between a key's rows, yield each change of its layout."""
        default = self.layouts[DEFAULT_LAYOUT]
        column_sets = batch.column_sets if batch.column_set_index is not None else [default.columns]
        has_nan = np.isnan(batch.points.min())
        if self.is_uniform and not has_nan and list(column_sets) == [default.columns]:
            yield LayoutRows(default.shape, slice(None), batch.points)
            return
        variants = [Layout(columns, flag) for columns in column_sets for flag in (False, True)]
        row_variants = _find_variants(batch, column_sets)
        key_codes, pending_rows = self._get_key_codes(batch.keys), np.arange(len(batch.points))
        row_limit = len(pending_rows)
        while len(pending_rows):
            row_limit = min(row_limit, _MAX_ROUND_VALUES // self._widest_count + 1)
            rows, pending_rows = np.split(pending_rows, [row_limit])
            key_index = batch.key_index[rows]
            pair_ids, pair_index = _factorize_ints(
                key_codes[key_index] * len(variants) + row_variants[rows]
            )
            pairs = [
                (self.layouts[code], variants[variant])
                for code, variant in map(divmod, pair_ids, repeat(len(variants)))
            ]
            merged = [self._merge_layouts(*pair) for pair in pairs]
            is_changing = np.array(
                [new != old for new, (old, _) in zip(merged, pairs, strict=True)]
            )
            # With repeated indices, numpy keeps the last assignment.
            changing = np.flatnonzero(is_changing[pair_index])[::-1]
            first_changes = np.full(len(batch.keys), len(rows))
            first_changes[key_index[changing]] = changing
            is_ready = np.arange(len(rows)) < first_changes[key_index]
            yield from _group_by_shape(batch.points, rows[is_ready], pair_index[is_ready], pairs)
            changed = np.flatnonzero(first_changes < len(rows))
            for pair, members in _group_indices(pair_index[first_changes[changed]]):
                keys = list(map(batch.keys.__getitem__, changed[members].tolist()))
                self.set_layout(keys, merged[pair])
                key_codes[changed[members]] = self._get_code(merged[pair])
                yield LayoutChange(keys, pairs[pair][0], merged[pair])
            pending_rows = np.concatenate([rows[~is_ready], pending_rows])
            # Rows after a change are examined again, so their count follows the progress.
            row_limit = 8 * (int(is_ready.sum()) + len(changed))

    def _get_code(self, layout: Layout) -> int:
        code = self._code_by_layout.setdefault(layout, len(self.layouts))
        if code == len(self.layouts):
            self.layouts.append(layout)
            self._widest_count = max(self._widest_count, len(layout.columns))
        return code

    def _get_key_codes(self, keys: list[Key]) -> Ints:
        codes = np.fromiter(map(self.codes.get, keys, repeat(EMPTY_LAYOUT)), np.int64, len(keys))
        for index in np.flatnonzero(codes == EMPTY_LAYOUT).tolist():
            if self._has_default_layout(keys[index]):
                codes[index] = self.codes[keys[index]] = DEFAULT_LAYOUT
        return codes

    def _merge_layouts(self, layout: Layout, record: Layout) -> Layout:
        """Return the layout that a key has after a record."""
        if layout.columns == record.columns:
            return Layout(layout.columns, layout.has_missing or record.has_missing)
        columns = tuple(dict.fromkeys(layout.columns + record.columns))
        max_width = self._max_width
        if layout.columns:
            max_width = max(min(max_width, MAX_ADDED_COLUMNS), len(layout.columns))
        self.is_truncated |= len(columns) > max_width
        columns = columns[:max_width]
        is_incomplete = len(set(columns).intersection(record.columns)) < len(columns)
        has_grown = 0 < len(layout.columns) < len(columns)
        return Layout(
            columns, layout.has_missing or record.has_missing or is_incomplete or has_grown
        )


def _find_variants(batch: RecordBatch, column_sets: Sequence[tuple[str, ...]]) -> Ints:
    """Return twice the index of each row's column set, plus 1 if one of its values is missing."""
    set_index = batch.column_set_index
    if set_index is None:
        set_index = np.zeros(len(batch.points), np.int64)
    padding_counts = batch.points.shape[1] - np.array(list(map(len, column_sets)))
    nan_counts = np.einsum("ij->i", np.isnan(batch.points), dtype=np.int64)
    return np.asarray(2 * set_index + (nan_counts > padding_counts[set_index]))


def _factorize_ints(values: Ints) -> tuple[list[int], Ints]:
    """Return the distinct non-negative `values`, and each value's index into them."""
    if values.max() > 4 * len(values):
        distinct_values, indices = np.unique(values, return_inverse=True)
        return distinct_values.tolist(), indices
    is_present = np.bincount(values) > 0
    return np.flatnonzero(is_present).tolist(), (np.cumsum(is_present) - 1)[values]


def _group_indices(codes: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct code with the ascending indices at which it occurs."""
    if len(codes):
        distinct_codes, indices = _factorize_ints(codes)
        # numpy uses a radix sort for small integer types.
        order = np.argsort(indices.astype(np.min_scalar_type(len(distinct_codes))), kind="stable")
        groups = np.split(order, np.bincount(indices).cumsum()[:-1])
        yield from zip(distinct_codes, groups, strict=True)


def _group_by_shape(
    points: Floats, rows: Ints, pair_index: Ints, pairs: list[tuple[Layout, Layout]]
) -> Iterator[LayoutRows]:
    """Row `rows[i]` has the key layout and the record layout in `pairs[pair_index[i]]`."""
    shape_ids = np.array([2 * len(layout.columns) + layout.has_missing for layout, _ in pairs])
    for shape_id, members in _group_indices(shape_ids[pair_index]):
        used_pairs, index = _factorize_ints(pair_index[members])
        sources = np.array([_map_columns(*pairs[pair]) for pair in used_pairs])
        width, shape_rows = shape_id // 2, rows[members]
        if (sources == np.arange(width)).all():
            shape_points = points.take(shape_rows, axis=0)[:, :width]
        else:
            shape_points = points[shape_rows[:, None], sources[index]]
            shape_points[(sources < 0)[index]] = np.nan
        yield LayoutRows((width, bool(shape_id % 2)), shape_rows, shape_points)


def _map_columns(layout: Layout, record: Layout) -> list[int]:
    """Return the index in `record` of each column of `layout`, or -1."""
    index_by_name = dict(zip(record.columns, range(len(record.columns)), strict=True))
    return list(map(index_by_name.get, layout.columns, repeat(-1)))
