"""Arrays of byte strings that share one buffer."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from farpoint.connectors.tokenizer.span_kernels import assign_span_codes, copy_spans
from farpoint.engine.arrays import Ints
from farpoint.engine.jit.pointers import get_array_address

type Bytes = NDArray[np.uint8]

_INITIAL_TABLE_SIZE = 1 << 13


class Spans(NamedTuple):
    """String i is `data[starts[i] : starts[i] + lengths[i]]`."""

    data: Bytes
    starts: Ints
    lengths: Ints

    @classmethod
    def from_strings(cls, strings: pa.Array | Sequence[bytes | None]) -> Self:
        """Wrap an Arrow binary array, or concatenate a sequence. A null becomes empty."""
        if isinstance(strings, pa.BinaryArray) and len(strings):
            _, offsets, data = (strings.fill_null(b"") if strings.null_count else strings).buffers()
            first = 0 if strings.null_count else strings.offset
            bounds = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * first).astype(np.int64)
            return cls(np.frombuffer(data or b"", np.uint8), bounds[:-1], np.diff(bounds))
        values: Sequence[Any] = strings.to_pylist() if isinstance(strings, pa.Array) else strings
        if None in values:
            values = [value or b"" for value in values]
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        return cls(np.frombuffer(b"".join(values), np.uint8), lengths.cumsum() - lengths, lengths)

    def take(self, rows: Ints) -> Self:
        return self._replace(starts=self.starts[rows], lengths=self.lengths[rows])

    def replace_rows(self, rows: Ints, replacements: "Spans") -> "Spans":
        """Return a copy in which the strings at `rows` are `replacements`."""
        if len(rows) == len(self.starts):
            return replacements
        starts, lengths = self.starts.copy(), self.lengths.copy()
        starts[rows], lengths[rows] = replacements.starts + len(self.data), replacements.lengths
        return Spans(np.concatenate([self.data, replacements.data]), starts, lengths)

    def factorize(self) -> tuple[Ints, Ints]:
        """Return the first row of each distinct string, and each row's index into those."""
        codes, first_rows = np.empty((2, len(self.starts)), np.int64)
        address, count, table_size = get_array_address(self.data), -1, _INITIAL_TABLE_SIZE
        while count < 0:
            table = np.zeros(min(table_size, 4 << len(codes).bit_length()), np.int64)
            count = assign_span_codes(address, self.starts, self.lengths, table, codes, first_rows)
            table_size *= 16
        return first_rows[:count], codes

    def to_arrow(self) -> pa.Array:
        buffers = [None, *map(pa.py_buffer, self._concatenate())]
        return pa.Array.from_buffers(pa.large_binary(), len(self.starts), buffers)

    def to_list(self) -> list[bytes]:
        offsets, data = self._concatenate()
        bounds = offsets.tolist()
        return list(map(data.tobytes().__getitem__, map(slice, bounds, bounds[1:])))

    def _concatenate(self) -> tuple[Ints, Bytes]:
        """Return the strings' offsets, including the last one's end, and their bytes."""
        offsets = np.zeros(len(self.starts) + 1, np.int64)
        self.lengths.cumsum(out=offsets[1:])
        data = np.empty(offsets[-1], np.uint8)
        copy_spans(get_array_address(self.data), self.starts, self.lengths, get_array_address(data))
        return offsets, data


def factorize_rows(columns: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Return the first row of each distinct combination of values, and each row's code."""
    matrix = np.column_stack(columns)
    row_bytes = np.full(len(matrix), matrix.itemsize * len(columns))
    starts = np.arange(len(matrix)) * row_bytes
    return Spans(matrix.reshape(-1).view(np.uint8), starts, row_bytes).factorize()
