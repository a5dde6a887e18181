"""iORCA with a pre-cutoff value: ranking in any metric space, from distances alone.

After Bhaduri, Matthews and Giannella (2011) as Xu et al. describe it, and the latter's
pre-cutoff value (PCV). Records are sorted by their distance to a pivot. Candidates are taken from
the far end, in blocks. Each runs a spiral search for neighbors around its index in that order,
until its score falls below the cutoff. See iorca_kernels.py for the term *length*.
"""

import math
from collections.abc import Callable

import numpy as np

from farpoint.engine.arrays import Floats, Ints
from farpoint.engine.config.top_n import Iorca, TopSettings
from farpoint.engine.errors import FarpointError
from farpoint.engine.jit.callbacks import NativeCallback
from farpoint.engine.jit.pointers import get_array_address
from farpoint.engine.results import RankingProgressCallback, Top
from farpoint.engine.spatial.distance import MetricSpace
from farpoint.engine.top_n import iorca_kernels as kernels
from farpoint.engine.top_n.heap import MAX_ROW, TopNCollector

type DistanceFunction = Callable[[int, int], float]  # of two rows

_CLOSE_PAIR_FRACTION = 0.02  # the usual choice in density-peak clustering
_CANDIDATES_PER_STEP = 100


class IorcaSearch:
    """The constructor computes the distances to the pivots. `step` then scores candidates."""

    def __init__(
        self,
        space: MetricSpace,
        record_count: int,
        records: Floats | DistanceFunction,
        settings: TopSettings,
        method: Iorca,
    ) -> None:
        self._space, self._records, self._record_count = space, records, record_count
        self._collector = TopNCollector(space, settings, record_count)
        # This is the only exception that `_compute_distance` can fail to catch.
        self._callback_error: BaseException = KeyboardInterrupt()
        self._callback = NativeCallback(self._compute_distance)
        self.state = kernels.IorcaState(
            heap=self._collector.heap.address,
            record_count=record_count,
            callback_address=self._callback.address if callable(records) else 0,
            has_shortcuts=method.shortcuts,
            block_size=method.block,
        )
        self._set_order(np.arange(record_count))
        lengths = self._compute_pivot_lengths(method)
        if method.pre_cutoff:
            pre_cutoff = self._compute_pre_cutoff(
                lengths, settings.get_max_result_count(record_count)
            )
            self._collector.raise_cutoff(pre_cutoff, MAX_ROW)
        order = np.argsort(lengths[0], kind="stable")
        self._set_order(order)
        self._pivot_lengths = np.ascontiguousarray(lengths[:, order].T)
        # The triangle inequality bounds the lengths from a record to a pivot's k nearest.
        kth_lengths = np.partition(lengths, settings.k, axis=1)[:, settings.k]
        self._upper_bounds = (self._pivot_lengths + kth_lengths).min(axis=1)
        self._bind_arrays(pivot_lengths=self._pivot_lengths, upper_bounds=self._upper_bounds)
        self.state.pivot_count = len(lengths)

    def step(self, candidate_count: int) -> bool:
        """Process up to `candidate_count` more candidates. Return False when complete."""
        status = kernels.process_candidates(self.state.address, candidate_count)
        self._raise_if_failed(status)
        return status == kernels.CONTINUE

    def finish(self, progress: RankingProgressCallback) -> Top:
        """Process the remaining candidates, and return the ranking."""
        while self.step(_CANDIDATES_PER_STEP):
            progress(self.state.processed_count, self._record_count)
        progress(self._record_count, self._record_count)
        return TopNCollector.merge_results([self._collector], self.state.distance_count)

    def _bind_arrays(self, **arrays: Ints | Floats) -> None:
        """Point the state's fields of these names at the arrays, which must be kept alive."""
        for name, array in arrays.items():
            setattr(self.state, name, get_array_address(array))

    def _set_order(self, rows: Ints) -> None:
        self._rows = rows
        self._points = np.empty(0) if callable(self._records) else self._records[rows]
        self._bind_arrays(rows=self._rows, points=self._points)

    def _compute_distance(self, row: int, other_row: int) -> None:
        """Call the distance function for a kernel, and store its result or its exception."""
        assert callable(self._records)
        try:
            distance = float(self._records(row, other_row))
            if not distance >= 0:
                raise FarpointError(
                    f"The distance between records {row} and {other_row} is {distance}. "
                    "`metric` must return a non-negative number."
                )
            self.state.callback_result = distance
        except BaseException as error:  # noqa: BLE001 - it cannot propagate through compiled code
            self._callback_error = error

    def _raise_if_failed(self, status: int) -> None:
        if status == kernels.FAILED:
            raise self._callback_error

    def _compute_lengths(self, rows: Ints, other_rows: Ints) -> Floats:
        lengths = np.empty(len(rows))
        self._raise_if_failed(
            kernels.compute_lengths(self.state.address, rows, other_rows, lengths)
        )
        return lengths

    def _compute_pivot_lengths(self, method: Iorca) -> Floats:
        """Choose the pivots, each farthest from the earlier ones. Return (pivots, records)."""
        rng, record_count = np.random.default_rng(method.seed), self._record_count
        pivot = (
            self._find_density_peak(rng) if method.pivot == "peak" else rng.integers(record_count)
        )
        lengths: list[Floats] = []
        for _ in range(min(method.pivots, record_count)):
            lengths.append(self._compute_lengths(np.full(record_count, pivot), self._rows))
            pivot = np.min(lengths, axis=0).argmax()
        return np.array(lengths)

    def _find_density_peak(self, rng: np.random.Generator) -> np.int64:
        """Return the sampled record with the most others within a quantile of the distances.

        The sample's pairs cost about as many distances as one pivot.
        """
        sample_size = min(self._record_count, math.isqrt(2 * self._record_count) + 1)
        sample = rng.choice(self._record_count, sample_size, replace=False)
        first, second = np.triu_indices(sample_size, 1)
        lengths = self._compute_lengths(sample[first], sample[second])
        is_close = lengths <= np.quantile(lengths, _CLOSE_PAIR_FRACTION, method="higher")
        peak: np.int64 = sample[np.bincount(np.append(first[is_close], second[is_close])).argmax()]
        return peak

    def _compute_pre_cutoff(self, lengths: Floats, n: int) -> float:
        """Return the n-th highest pre-score: n records are known to score at least that."""
        max_scores, scores = np.zeros(self._record_count), np.empty(self._record_count)
        for pivot_lengths in lengths:
            order = np.argsort(pivot_lengths)
            kernels.compute_pre_scores(self.state.address, pivot_lengths[order], scores)
            max_scores[order] = np.maximum(max_scores[order], scores)
        return float(np.partition(max_scores, -n)[-n])
