"""Dictionary encoding of text columns. Kernels compare codes: equal strings have equal codes."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farpoint.engine.arrays import Floats, Ints


class StringTable:
    """Maps strings to codes. Methods modify the last `text_column_count` columns of `tables`."""

    def __init__(self, text_column_count: int) -> None:
        self.texts: dict[int, str] = {}
        self._text_column_count = text_column_count
        self._codes: dict[str, int] = {}
        self._unused_codes = count()

    def encode(self, tables: Sequence[Floats], texts: Sequence[str]) -> None:
        """Replace indices into `texts` with codes."""
        for text in texts:
            if text not in self._codes:
                code = self._codes[text] = next(self._unused_codes)
                self.texts[code] = text
        codes = np.fromiter(map(self._codes.__getitem__, texts), np.float64, len(texts))
        for cells in self._get_text_cells(tables):
            cells[:] = codes[cells.astype(np.int64)]

    def decode(self, tables: Sequence[Floats]) -> list[str]:
        """Replace codes with indices into the returned list. The inverse of `encode`."""
        if not self._text_column_count:
            return []
        used_codes = self._find_used_codes(tables)
        for cells in self._get_text_cells(tables):
            cells[:] = np.searchsorted(used_codes, cells)
        return [self.texts[code] for code in used_codes.tolist()]

    def remove_unused(self, tables: Sequence[Floats]) -> int:
        """Remove the strings that `tables` do not use. Return their number of text cells."""
        self.texts = {code: self.texts[code] for code in self._find_used_codes(tables).tolist()}
        self._codes = {text: code for code, text in self.texts.items()}
        return self._text_column_count * sum(map(len, tables))

    def _get_text_cells(self, tables: Sequence[Floats]) -> list[Floats]:
        return [table[:, table.shape[1] - self._text_column_count :] for table in tables]

    def _find_used_codes(self, tables: Sequence[Floats]) -> Ints:
        no_cells = np.empty((0, self._text_column_count))
        return np.unique(np.concatenate([no_cells, *self._get_text_cells(tables)]).astype(np.int64))


def decode_text_columns(
    points: Floats, texts: Sequence[str], text_column_count: int
) -> NDArray[Any]:
    """Return `points` with the indices in its last `text_column_count` columns as `texts`."""
    if not text_column_count:
        return points
    rows = points.astype(object)
    indices = points[:, -text_column_count:].astype(np.int64)
    strings = np.array(list(map(texts.__getitem__, indices.ravel().tolist())), object)
    rows[:, -text_column_count:] = strings.reshape(indices.shape)
    return rows
