"""Stores the `--include` fields of retained records, which the engine refers to by code."""

from collections.abc import Callable
from itertools import count

import numpy as np
from numpy.typing import NDArray

from farpoint.connectors.record_batch import factorize_values
from farpoint.engine.arrays import Ints

NO_FIELDS = -1
_MIN_SIZE_LIMIT = 4_096


class FieldsTable:
    def __init__(self, texts: dict[int, str]) -> None:
        self.texts = texts
        self._next_code = max(texts, default=NO_FIELDS) + 1
        self._size_limit = _MIN_SIZE_LIMIT + 2 * len(texts)

    def encode_fields(self, fields: NDArray[np.object_]) -> Ints:
        distinct_texts, codes = factorize_values(fields.tolist())
        self.texts.update(zip(count(self._next_code), distinct_texts))
        codes += self._next_code
        self._next_code += len(distinct_texts)
        return codes

    def decode_fields(self, codes: Ints) -> list[str | None]:
        return list(map(self.texts.get, codes.tolist()))

    def compact(self, read_used_codes: Callable[[], Ints]) -> None:
        """Remove unused texts, so seldom that the cost per record is constant."""
        if len(self.texts) > self._size_limit:
            codes = read_used_codes()
            used_codes = np.unique(codes[codes != NO_FIELDS]).tolist()
            self.texts = dict(zip(used_codes, map(self.texts.__getitem__, used_codes), strict=True))
            self._size_limit = _MIN_SIZE_LIMIT + len(used_codes) + len(codes)
