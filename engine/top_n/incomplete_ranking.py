"""Ranks records that have missing values, so that no filled value raises a score.

A record's distances leave out the columns that it lacks, and those with too few values. Where
another record lacks a column, the column's median stands in. Leaving out a column never increases
a distance, so a ranking of the filled table gives upper bounds. Only its leaders are rescored.
"""

import math
from dataclasses import replace

import numpy as np

from farpoint.engine.arrays import Floats
from farpoint.engine.config.top_n import TopSettings
from farpoint.engine.errors import FarpointError
from farpoint.engine.jit.decorators import InputFloats, InputInts, InputRows, entry, inline
from farpoint.engine.jit.pointers import FloatPointer, cast_address, get_data_pointer
from farpoint.engine.jit.simd import LANES
from farpoint.engine.results import RankingProgressCallback, Top
from farpoint.engine.spatial.box_tree import get_slot_offset
from farpoint.engine.spatial.distance import MetricSpace, accumulate_rdist, clamp_text_difference
from farpoint.engine.spatial.metric_spaces import create_metric_space
from farpoint.engine.top_n.heap import (
    TopNCollector,
    TopNHeap,
    compute_score,
    insert_distance,
    is_below_cutoff,
    push_candidate,
    update_cutoff,
)
from farpoint.engine.top_n.min_max import convert_to_tiles
from farpoint.engine.top_n.ranking import rank_points

_MIN_PRESENT_COUNT = 10  # a mostly missing column needs this many values to be used
_CANDIDATE_GROWTH = 16  # the factor by which each search has more candidates than the last
_CANDIDATES_PER_CALL = 256  # a kernel cannot be interrupted


def rank_incomplete_points(
    points: Floats,
    settings: TopSettings,
    *,
    text_column_count: int = 0,
    progress: RankingProgressCallback | None = None,
) -> Top:
    """Like `rank_points`, but NaN in a numeric column is a missing value.

    Raises `FarpointError` unless the metric is euclidean, manhattan or chebyshev.
    """
    if settings.metric not in ("euclidean", "manhattan", "chebyshev"):
        raise FarpointError(
            f"metric={settings.metric!r} requires a value in every column. "
            "Pass --on-missing reject."
        )
    points = np.ascontiguousarray(points)
    filled, is_incomplete = _fill_medians(points, settings.k)
    space = create_metric_space(settings.metric, points.shape[1], text_column_count)
    collector = TopNCollector(space, settings, len(points))
    candidate_count, rescored_count, distance_count = collector.heap.capacity, 0, 0
    while True:
        candidate_count = min(_CANDIDATE_GROWTH * candidate_count, len(points))
        rows, upper_bounds, search_distance_count = rank_points(
            filled,
            replace(settings, n=candidate_count),
            text_column_count=text_column_count,
            progress=None if rescored_count else progress,
        )
        distance_count += search_distance_count
        tiles, has_stopped = convert_to_tiles(space, filled, settings.is_scaled).ravel(), False
        while rescored_count < len(rows) and not has_stopped:
            block = slice(rescored_count, rescored_count + _CANDIDATES_PER_CALL)
            flags = is_incomplete[rows[block]].astype(np.int64)
            has_stopped, scan_count = _rescore_candidates(
                collector.heap.address, points, tiles, rows[block], upper_bounds[block], flags
            )
            rescored_count += len(flags)
            distance_count += scan_count
        if has_stopped or len(rows) < candidate_count or len(rows) == len(points):
            return TopNCollector.merge_results([collector], distance_count)
        del tiles  # the next search has its own


def _fill_medians(points: Floats, k: int) -> tuple[Floats, np.typing.NDArray[np.bool_]]:
    """Return a copy of `points` without NaN, and a mask of the rows that have a median in it.

    A column with too few values becomes constant, so that it adds to no distance.
    """
    filled, is_incomplete = points.copy(), np.zeros(len(points), np.bool_)
    min_count = max(min(_MIN_PRESENT_COUNT, len(points) // 2 + 1), k + 1)
    for column in filled.T:
        is_missing = np.isnan(column)
        if not is_missing.any():
            continue
        values = column[~is_missing]
        if len(values) < min_count:
            column[:] = 0
        else:
            values.partition(middle := (len(values) - 1) // 2)
            column[is_missing] = values[middle]
            is_incomplete |= is_missing
    return filled, is_incomplete


@inline
def _compute_rdist(
    space: MetricSpace, values: FloatPointer, point: FloatPointer, other: FloatPointer
) -> float:
    """Return the rdist between two slots, in the columns where `values` is not NaN."""
    rdist = 0.0
    for dim in range(space.dim_count):
        if not math.isnan(values[dim]):
            difference = abs(point[LANES * dim] - other[LANES * dim])
            difference = clamp_text_difference(space, dim, difference)
            rdist = accumulate_rdist(space.norm, rdist, difference)
    return rdist


@inline
def _scan_neighbors(
    heap: TopNHeap, values: FloatPointer, tiles: FloatPointer, row_count: int, row: int
) -> int:
    """Fill `nearest_rdists`, until the score is below the cutoff. Return the distance count."""
    space, count = heap.space, 0
    point = tiles + get_slot_offset(space.dim_count, row)
    # Adjacent records of a series are similar, so the scan alternates outward from `row`.
    for step in range(2, row_count + 1):
        other = (row + (step // 2 if step % 2 else -(step // 2))) % row_count
        rdist = _compute_rdist(
            space, values, point, tiles + get_slot_offset(space.dim_count, other)
        )
        count += 1
        if count <= heap.k or rdist < heap.nearest_rdists[heap.k - 1]:
            insert_distance(heap, count - 1, rdist)
            if count >= heap.k and is_below_cutoff(heap, compute_score(heap), row):
                break
    return count


@entry
def _rescore_candidates(
    heap_address: int,
    points: InputRows,
    tiles: InputFloats,
    rows: InputInts,
    upper_bounds: InputFloats,
    incomplete_flags: InputInts,
) -> tuple[bool, int]:
    """Add `rows` to the heap. Return whether a bound was below the cutoff, and a distance count."""
    heap, distance_count = cast_address(TopNHeap, heap_address), 0
    row_count, column_count = points.shape
    for index in range(len(rows)):
        row, score = rows[index], upper_bounds[index]
        if is_below_cutoff(heap, score, row):
            return True, distance_count
        if incomplete_flags[index]:
            values = get_data_pointer(np.float64, points) + row * column_count
            distance_count += _scan_neighbors(
                heap, values, get_data_pointer(np.float64, tiles), row_count, row
            )
            score = compute_score(heap)
        if not is_below_cutoff(heap, score, row):
            push_candidate(heap, score, row)
            update_cutoff(heap)
    return False, distance_count
