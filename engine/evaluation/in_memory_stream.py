"""A whole stream in memory, sorted by key, with each key in its own columns."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from farpoint.engine.arrays import Floats, Ints, Key
from farpoint.engine.config.settings import Settings


def encode_shape(column_count: int, has_missing: bool) -> int:
    """Return the code of a key's column count, and of whether it has lacked a value so far.

    A key only gains columns and missing values, so the codes of its rows never decrease.
    """
    return 2 * column_count + has_missing


def decode_shape(shape_code: int) -> tuple[int, bool]:
    return shape_code // 2, bool(shape_code % 2)


class InMemoryStream(NamedTuple):
    """Records sorted by key, which changes no result.

    Key i has rows `[bounds[i], bounds[i + 1])`. Without `shape_codes`, every row has a value in
    every column. With them, a row has only its first columns, in which NaN is a missing value.
    """

    keys: Sequence[Key]
    bounds: Ints
    points: Floats
    texts: Sequence[str] = ()
    text_column_count: int = 0
    shape_codes: NDArray[np.int32] | None = None  # by row
    distinct_shape_codes: Sequence[int] = ()  # ascending; a slice keeps those of the whole stream

    @property
    def size(self) -> int:
        return len(self.points)

    def replace_shapes(self, shape_codes: NDArray[np.int32]) -> Self:
        """Return the stream with a result of `encode_shape` for each row."""
        distinct_codes = np.flatnonzero(np.bincount(shape_codes)).tolist()
        if distinct_codes == [encode_shape(self.points.shape[1], has_missing=False)]:
            return self._replace(shape_codes=None, distinct_shape_codes=())
        return self._replace(shape_codes=shape_codes, distinct_shape_codes=distinct_codes)

    def get_shingle(self, settings: Settings) -> int | None:
        """Return the shingle length, or None if its default differs between rows."""
        shingles = set(self._get_shape_shingles(settings))
        return shingles.pop() if len(shingles) == 1 else None

    def get_row_shingles(self, settings: Settings) -> int | Ints:
        """Return the shingle length of all rows, or of each."""
        shingles = self._get_shape_shingles(settings)
        if self.shape_codes is None or len(set(shingles)) == 1:
            return shingles[0]
        return np.take(shingles, np.searchsorted(self.distinct_shape_codes, self.shape_codes))

    def get_key_indices(self, rows: Ints) -> Ints:
        return np.searchsorted(self.bounds, rows, "right") - 1

    def slice_rows(self, start: int, stop: int) -> Self:
        first_key, last_key = self.get_key_indices(np.array([start, stop - 1])).tolist()
        return self._replace(
            keys=self.keys[first_key : last_key + 1],
            bounds=np.clip(self.bounds[first_key : last_key + 2], start, stop) - start,
            points=self.points[start:stop],
            shape_codes=None if self.shape_codes is None else self.shape_codes[start:stop],
        )

    def take_rows(self, rows: Ints, column_count: int) -> tuple[list[Key], Ints, Floats]:
        """Return the keys of the ascending `rows`, each row's index into them, and the points."""
        first_key, last_key = self.get_key_indices(rows[[0, -1]]).tolist()
        sizes = np.diff(np.searchsorted(rows, self.bounds[first_key : last_key + 2]))
        used_keys = np.flatnonzero(sizes)
        keys = list(map(self.keys.__getitem__, (first_key + used_keys).tolist()))
        is_contiguous = rows[-1] - rows[0] < len(rows)
        points = self.points[slice(rows[0], rows[-1] + 1) if is_contiguous else rows, :column_count]
        return keys, np.repeat(np.arange(len(keys)), sizes[used_keys]), points

    def group_by_shape(self) -> Iterator[tuple[int, Ints]]:
        """Yield each shape code with its rows. Both are ascending."""
        if self.shape_codes is None:
            yield encode_shape(self.points.shape[1], has_missing=False), np.arange(self.size)
        for shape_code in self.distinct_shape_codes:
            if len(rows := np.flatnonzero(self.shape_codes == shape_code)):
                yield shape_code, rows

    def find_next_shapes(self, rows: Ints) -> Iterator[tuple[int, list[Key]]]:
        """Yield each shape code that follows `rows`, all of one shape, with the keys it has."""
        if self.shape_codes is not None:
            last_rows = rows[np.diff(rows, append=-1) != 1]
            next_rows = np.setdiff1d(last_rows + 1, self.bounds, assume_unique=True)
            next_codes, key_indices = self.shape_codes[next_rows], self.get_key_indices(next_rows)
            for shape_code in np.unique(next_codes).tolist():
                indices = key_indices[next_codes == shape_code].tolist()
                yield shape_code, list(map(self.keys.__getitem__, indices))

    def _get_shape_shingles(self, settings: Settings) -> list[int]:
        column_counts = [decode_shape(code)[0] for code in self.distinct_shape_codes]
        return [
            settings.get_shingle(column_count, self.text_column_count)
            for column_count in column_counts or [self.points.shape[1]]
        ]
