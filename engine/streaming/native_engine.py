"""The Python wrapper of the compiled streaming engine: it owns its memory, and calls it."""

import threading
import weakref
from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np

from farpoint.engine.arrays import Floats, Ints, Key
from farpoint.engine.jit.pointers import get_array_address, read_floats
from farpoint.engine.spatial.distance import MetricSpace
from farpoint.engine.spatial.metric_spaces import make_invalid_row_error
from farpoint.engine.spatial.neighbor_search import SearchState
from farpoint.engine.state.context import DetectorContext
from farpoint.engine.state.key_state import KeyState
from farpoint.engine.windows import entry_points
from farpoint.engine.windows.batch_dispatch import OUTPUT_CAPACITY, BatchDescriptor

_EMPTY_POINTS = np.empty((0, 0))
EMPTY_INTS = np.empty(0, np.int64)
_MAX_MARKED_RECORDS = 1_000


class NativeEngine:
    """Processing returns `(output, rows_end)`: result rows up to `rows_end`, then window outliers.

    See windows/result_buffer.py for their layout, and for that of `marked_records`.
    """

    def __init__(self, context: DetectorContext, space: MetricSpace) -> None:
        self.context, self._space = context, space
        self.state_addresses: dict[Key, int] = {}
        self.marked_count = 0  # late and future-dated records so far
        self.marked_records = np.empty((0, 1 + space.column_count), np.int64)  # the newest ones
        self._general_entry_point = None
        if context.is_timed or context.has_named_queries:
            from farpoint.engine.windows.general_entry_points import process_batch

            self._general_entry_point = process_batch
        self._context_address = context.address
        self._output = np.empty(OUTPUT_CAPACITY, np.int64)
        self._output_address = get_array_address(self._output)
        self._unkeyed_addresses = np.zeros(1, np.int64)
        self._unkeyed_batch = self._describe_batch(self._unkeyed_addresses)
        self._lock = threading.Lock()  # kernels run without the GIL, and may free memory
        entry_points.open_context(self._context_address)
        weakref.finalize(self, _free_memory, context, self.state_addresses).atexit = False

    @property
    def distance_count(self) -> int:
        return SearchState.view(self.context.search).distance_count

    def count_warming_keys(self) -> int:
        with self._lock:
            addresses = _to_array(self.state_addresses.values())
            return entry_points.count_warming_keys(self._context_address, addresses)

    def read_normalization(self, key: Key) -> list[float]:
        """Return a copy of the key's normalization, which is empty if it has none."""
        with self._lock:
            if key not in self.state_addresses:
                return []
            state = KeyState.view(self.state_addresses[key])
            return read_floats(state.normalization, self._space.normalization_width)

    def process_batch(
        self, keys: Sequence[Key], points: Floats, times: Ints, **arrays: Ints
    ) -> tuple[Ints, int]:
        """Process records. `arrays` are fields of the `BatchDescriptor`."""
        with self._lock:
            addresses = _to_array(map(self.state_addresses.get, keys, repeat(0)))
            new_indices = np.flatnonzero(addresses == 0)
            try:
                return self._run_batch(self._describe_batch(addresses, **arrays), points, times)
            finally:
                created = new_indices[addresses[new_indices] != 0]
                new_keys = map(keys.__getitem__, created.tolist())
                self.state_addresses.update(zip(new_keys, addresses[created].tolist(), strict=True))

    def process_unkeyed(self, points: Floats, times: Ints = EMPTY_INTS) -> tuple[Ints, int]:
        """Process records of the key None without source ids, with minimal overhead per call."""
        with self._lock:
            self._unkeyed_addresses[0] = old_address = self.state_addresses.get(None, 0)
            try:
                return self._run_batch(self._unkeyed_batch, points, times)
            finally:
                if not old_address and self._unkeyed_addresses[0]:
                    self.state_addresses[None] = int(self._unkeyed_addresses[0])

    def flush(self, keys: Sequence[Key], mode: int) -> tuple[Ints, int, int]:
        """Flush `keys`, and also return their number of unclassified records.

        `mode` is one of those in state/context.py. A result's trigger is its index in `keys`.
        """
        with self._lock:
            addresses = _to_array(map(self.state_addresses.__getitem__, keys))
            batch, self.context.flush_mode = self._describe_batch(addresses), mode
            try:
                return *self._run_batch(batch, _EMPTY_POINTS, EMPTY_INTS), batch.unclassified_count
            finally:
                self.context.flush_mode = 0

    def export_keys(self, keys: Iterable[Key]) -> Ints:
        """Return the serialized states of `keys`."""
        with self._lock:
            addresses = _to_array(map(self.state_addresses.__getitem__, keys))
            return self._read_results(entry_points.export_keys(self._context_address, addresses))

    def import_keys(self, keys: Sequence[Key], data: Ints) -> None:
        """Add the output of `export_keys`, replacing any keys of the same name."""
        self.remove_keys(keys)
        with self._lock:
            addresses = np.zeros(len(keys), np.int64)
            entry_points.import_keys(self._context_address, data, addresses)
            self.state_addresses.update(zip(keys, addresses.tolist(), strict=True))

    def remove_keys(self, keys: Iterable[Key]) -> None:
        with self._lock:
            removed = (self.state_addresses.pop(key) for key in keys if key in self.state_addresses)
            entry_points.close_keys(_to_array(removed))

    def _describe_batch(self, state_addresses: Ints, **arrays: Ints) -> BatchDescriptor:
        """Create a descriptor that points to these arrays. The caller must keep them alive."""
        return BatchDescriptor(
            context=self._context_address,
            key_count=len(state_addresses),
            state_addresses=get_array_address(state_addresses),
            output=self._output_address,
            **{name: get_array_address(array) for name, array in arrays.items()},
        )

    def _run_batch(self, batch: BatchDescriptor, points: Floats, times: Ints) -> tuple[Ints, int]:
        if self._general_entry_point is None:
            size, rows_end = entry_points.process_batch(batch.address, points)
        else:
            size, rows_end = self._general_entry_point(batch.address, points, times)
        if size < 0:
            raise make_invalid_row_error(row=~size, error_code=rows_end)
        output = self._output[:size].copy() if size <= OUTPUT_CAPACITY else self._read_results(size)
        if self._general_entry_point and batch.marked_size:
            rows = output[-batch.marked_size :].reshape(-1, self.marked_records.shape[1])
            self.marked_count += len(rows)
            rows = np.concatenate([self.marked_records, rows[-_MAX_MARKED_RECORDS:]])
            self.marked_records, output = rows[-_MAX_MARKED_RECORDS:], output[: -batch.marked_size]
        return output, rows_end

    def _read_results(self, size: int) -> Ints:
        output = np.empty(size, np.int64)
        entry_points.read_results(self._context_address, output)
        return output


def _to_array(addresses: Iterable[int]) -> Ints:
    return np.fromiter(addresses, np.int64)


def _free_memory(context: DetectorContext, state_addresses: dict[Key, int]) -> None:
    entry_points.close_keys(_to_array(state_addresses.values()))
    entry_points.close_context(context.address)
