"""The fastest method to rank points: iORCA's ideas, on the streaming engine's box tree.

Where iORCA sorts by the distance to one pivot and spirals outward, this sorts like a k-d tree and
searches outward from a candidate's tile. Candidates are taken widest tile first, and the stopping
rule is that a tile narrower than the cutoff contains no outlier. In many dimensions boxes prune
little, so the mean is also used as a pivot: the records farthest from it are the first block, and
those nearest to it, the *hubs*, are tried first as neighbors.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farpoint.engine.arrays import Floats, Ints
from farpoint.engine.config.top_n import TopSettings
from farpoint.engine.jit.pointers import get_array_address
from farpoint.engine.jit.simd import LANES
from farpoint.engine.results import RankingProgressCallback, Top
from farpoint.engine.spatial.box_tree import BoxTree
from farpoint.engine.spatial.distance import MetricSpace
from farpoint.engine.top_n import tree_kernels as kernels
from farpoint.engine.top_n.heap import TopNCollector
from farpoint.engine.top_n.min_max import convert_to_tiles

_CACHED_SLOT_COUNT = 32_768  # a range of about this size is sorted within the processor's cache
_SLOTS_PER_ROUND = 8_192  # for each thread, between exchanges of cutoffs
_MIN_DIMS_FOR_HUBS = 16
_HUB_COUNT = 128

type _MapFunction = Callable[..., Iterable[Any]]


def rank_by_tree(
    space: MetricSpace,
    points: Floats,
    settings: TopSettings,
    thread_count: int,
    progress: RankingProgressCallback,
) -> Top:
    """Rank validated, contiguous `points`."""
    record_count, tiles = len(points), convert_to_tiles(space, points, settings.is_scaled)
    rows, visited_flags = np.empty(record_count, np.int32), np.zeros(record_count, np.uint8)
    with ExitStack() as cleanup:
        tree_address = _open_tree(cleanup, space, tiles, record_count)
        pool = cleanup.enter_context(ThreadPoolExecutor(thread_count))
        parallel_map: _MapFunction = pool.map if thread_count > 1 else map
        _sort_tree(tree_address, record_count, parallel_map)
        kernels.finalize_tree(tree_address, get_array_address(rows))
        first_block, hub_tree_address = np.empty(0, np.int64), 0
        if space.dim_count >= _MIN_DIMS_FOR_HUBS and record_count > 4 * _HUB_COUNT:
            slots = _sort_by_distance_from_mean(tree_address, tiles, record_count)
            first_block = slots[::-1][
                : 4 * min(settings.get_max_result_count(record_count), _HUB_COUNT)
            ].copy()
            hub_tiles = _copy_slots(tiles, slots[:_HUB_COUNT])
            hub_tree_address = _open_tree(cleanup, space, hub_tiles, _HUB_COUNT)
        collectors = [TopNCollector(space, settings, record_count) for _ in range(thread_count)]
        workers = [
            _TreeWorker(collector, tree_address, hub_tree_address, rows, visited_flags)
            for collector in collectors
        ]
        try:
            workers[0].process_segments(first_block, 1, np.full(len(first_block), np.inf))
            for processed_count in _process_all_segments(
                workers, tree_address, record_count, settings.k, parallel_map
            ):
                progress(processed_count, record_count)
        finally:
            pool.shutdown()  # no thread may outlive the memory that it uses
            distance_count = sum(worker.close() for worker in workers)
    pivot_distance_count = record_count if hub_tree_address else 0
    return TopNCollector.merge_results(collectors, distance_count + pivot_distance_count)


class _TreeWorker:
    """Owns the memory of a `TreeWorkerState`."""

    def __init__(
        self,
        collector: TopNCollector,
        tree_address: int,
        hub_tree_address: int,
        rows: NDArray[np.int32],
        visited_flags: NDArray[np.uint8],
    ) -> None:
        self.collector = collector
        self._tree = BoxTree.from_buffer_copy(BoxTree.view(tree_address))
        self._state = kernels.TreeWorkerState(
            heap=collector.heap.address,
            tree=self._tree.address,
            hub_tree=hub_tree_address,
            rows=get_array_address(rows),
            visited_flags=get_array_address(visited_flags),
        )
        kernels.open_worker(self._state.address)

    def process_segments(self, starts: Ints, span: int, diameters: Floats) -> bool:
        """Return True if the stopping rule prunes all narrower segments."""
        starts, diameters = np.ascontiguousarray(starts), np.ascontiguousarray(diameters)
        return bool(kernels.process_segments(self._state.address, starts, span, diameters))

    def close(self) -> int:
        """Free the memory, and return the number of distances computed."""
        return kernels.close_worker(self._state.address)


def _open_tree(cleanup: ExitStack, space: MetricSpace, tiles: Floats, record_count: int) -> int:
    tree_address = kernels.open_tree(space.address, get_array_address(tiles), record_count)
    cleanup.callback(kernels.close_tree, tree_address)
    return tree_address


def _sort_tree(tree_address: int, record_count: int, parallel_map: _MapFunction) -> None:
    """Partition into ever smaller ranges, in stages whose ranges can be sorted in parallel."""
    span = 1 << (record_count - 1).bit_length()
    while span > LANES:
        leaf_size = (
            LANES if span <= _CACHED_SLOT_COUNT else max(span // 16, _CACHED_SLOT_COUNT // 2)
        )
        tasks = [
            (start, min(span, record_count - start), leaf_size)
            for start in range(0, record_count, span)
        ]
        list(parallel_map(lambda task: kernels.sort_range(tree_address, *task), tasks))
        span = leaf_size


def _sort_by_distance_from_mean(tree_address: int, tiles: Floats, record_count: int) -> Ints:
    """Return the slots, nearest to a sample's mean first."""
    with np.errstate(all="ignore"):
        sample = tiles[:: 1 + len(tiles) // 256]
        mean_tile = np.repeat(np.nan_to_num(sample.mean(axis=(0, 2))), LANES)
    rdists = np.empty(len(tiles) * LANES)
    kernels.compute_rdists_from(tree_address, mean_tile, rdists)
    return np.argsort(rdists[:record_count])


def _copy_slots(tiles: Floats, slots: Ints) -> Floats:
    points = tiles[slots // LANES, :, slots % LANES]
    return np.ascontiguousarray(points.reshape(-1, LANES, tiles.shape[1]).transpose(0, 2, 1))


def _process_all_segments(
    workers: list[_TreeWorker],
    tree_address: int,
    record_count: int,
    k: int,
    parallel_map: _MapFunction,
) -> Iterator[int]:
    """Process segments until the stopping rule applies. Yield the number of processed slots."""
    span, worker_count = max(LANES, 1 << k.bit_length()), len(workers)
    diameters = np.empty(-(-record_count // span))
    kernels.compute_diameters(tree_address, span, diameters)
    if record_count - (len(diameters) - 1) * span <= k:
        diameters[-1] = np.inf  # its records are too few to be each other's k neighbors
    order = np.argsort(-diameters)
    round_size = worker_count * max(1, _SLOTS_PER_ROUND // span)
    heaps = [worker.collector.heap for worker in workers]
    for first in range(0, len(order), round_size):
        cutoffs = [(heap.cutoff, heap.cutoff_row) for heap in heaps]
        for worker in workers:
            for cutoff in cutoffs:
                worker.collector.raise_cutoff(*cutoff)
        assignments = [
            order[first + index : first + round_size : worker_count]
            for index in range(worker_count)
        ]
        stop_flags = parallel_map(
            lambda worker, segments: worker.process_segments(
                segments * span, span, diameters[segments]
            ),
            workers,
            assignments,
        )
        if any(list(stop_flags)):
            break
        yield min((first + round_size) * span, record_count)
    yield record_count
