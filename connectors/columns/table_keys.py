"""Build the keys of a table's rows from one or more columns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from farpoint.connectors.columns.selection import resolve_key_columns
from farpoint.connectors.columns.table_source import EncodedTexts
from farpoint.connectors.composite_keys import format_composite_key
from farpoint.connectors.record_batch import make_single_key, merge_keys
from farpoint.engine.arrays import Key


class TableKey(NamedTuple):
    columns: Sequence[str]
    is_composite: bool

    @classmethod
    def resolve(cls, names: Sequence[str], key: Sequence[str]) -> Self:
        """Resolve the user's `key` against the table's column `names`."""
        columns = resolve_key_columns(names, key)
        is_struct = bool(columns) and columns[0].casefold().startswith(f"{key[0].casefold()}.")
        return cls(columns, len(columns) > 1 or is_struct)

    def format_key(self, cells: Sequence[Key]) -> Key:
        """Return the key of a row with `cells` in `columns`. Empty cells are omitted."""
        labels = {name: cell for name, cell in zip(self.columns, cells, strict=True) if cell}
        if not labels:
            return None
        return format_composite_key(labels) if self.is_composite else cells[0]

    def encode_keys(self, texts: Mapping[str, EncodedTexts], row_count: int) -> EncodedTexts:
        """Return the distinct keys and each row's index into them."""
        if not self.is_composite:
            return texts[self.columns[0]] if self.columns else make_single_key(row_count)
        columns = [texts[name] for name in self.columns]
        first_rows = key_index = np.zeros(row_count, np.int64)
        for values, codes in columns:
            _, first_rows, key_index = np.unique(
                key_index * len(values) + codes, return_index=True, return_inverse=True
            )
        cells = (map(values.__getitem__, codes[first_rows].tolist()) for values, codes in columns)
        return merge_keys(list(map(self.format_key, zip(*cells, strict=True))), key_index)
