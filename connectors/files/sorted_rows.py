"""An external merge sort for rows of integers, whose memory does not grow with their number."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farpoint.engine.arrays import Ints

_RUN_ROWS = 1 << 17
_MIN_BUFFER_ROWS = 256  # per run, while merging
_SIGN_BIT = np.iinfo(np.int64).min


class SortedRows:
    """The rows of `blocks` in lexicographic order, stored in a temporary file as sorted runs."""

    def __init__(self, blocks: Iterable[Ints], width: int) -> None:
        self._width, self._row_type = width, np.dtype(f"S{8 * width}")
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._run_ends = [0]  # in rows
        pending: list[Ints] = []
        for block in blocks:
            pending.append(block)
            if sum(map(len, pending)) >= _RUN_ROWS:
                self._write_run(pending)
                pending = []
        if pending:
            self._write_run(pending)
        self._file.flush()

    def __len__(self) -> int:
        return self._run_ends[-1]

    def _write_run(self, blocks: list[Ints]) -> None:
        # With the sign bit flipped, big-endian integers compare like byte strings.
        rows = (np.concatenate(blocks) ^ _SIGN_BIT).astype(">i8", order="C").view(self._row_type)
        self._file.write(np.sort(rows.ravel(), kind="stable").tobytes())
        self._run_ends.append(len(self) + len(rows))

    def __iter__(self) -> Iterator[Ints]:
        """Yield nonempty blocks of rows."""
        positions, ends = self._run_ends[:-1], self._run_ends[1:]
        buffer_rows = max(_MIN_BUFFER_ROWS, _RUN_ROWS // max(1, len(ends)))
        buffers = [self._read_rows(0, 0)] * len(ends)
        while True:
            for run, buffer in enumerate(buffers):
                if not len(buffer):
                    buffers[run] = self._read_rows(
                        positions[run], min(buffer_rows, ends[run] - positions[run])
                    )
                    positions[run] += len(buffers[run])
            if not (last_rows := [buffer[-1:] for buffer in buffers if len(buffer)]):
                return
            limit = np.sort(np.concatenate(last_rows))[:1]  # no unread row is smaller
            parts = [np.split(buffer, buffer.searchsorted(limit, "right")) for buffer in buffers]
            buffers = [rest for _, rest in parts]
            rows = np.sort(np.concatenate([ready for ready, _ in parts]), kind="stable")
            yield rows.view(">i8").reshape(-1, self._width).astype(np.int64) ^ _SIGN_BIT

    def _read_rows(self, start: int, count: int) -> NDArray[Any]:
        size = self._row_type.itemsize
        return np.frombuffer(
            os.pread(self._file.fileno(), count * size, start * size), self._row_type
        )
