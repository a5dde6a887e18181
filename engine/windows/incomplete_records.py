"""Verifies an outlier among records with missing values, so that no filled value causes a report.

The distance leaves out the columns that the record lacks, and those with too few values. Where
another record lacks a column, the column's median stands in.
"""

import numpy as np

from farpoint.engine.jit.allocation import allocate, free
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import FloatPointer, Int64Pointer, cast_pointer, fill_items
from farpoint.engine.jit.simd import LANES
from farpoint.engine.spatial.box_tree import MAX_POSITION, get_point
from farpoint.engine.spatial.distance import accumulate_rdist, clamp_text_difference
from farpoint.engine.spatial.quickselect import find_kth_smallest
from farpoint.engine.state.context import DetectorContext, get_query
from farpoint.engine.state.key_state import KeyState, get_values
from farpoint.engine.windows.attribution import add_column_term, normalize_shares
from farpoint.engine.windows.missing_values import (
    copy_present_values,
    has_enough_values,
    is_missing,
)
from farpoint.engine.windows.result_buffer import write_report

_EXCLUDED = MAX_POSITION


@inline
def _find_median_record(
    state: KeyState, column: int, start: int, end: int, values: FloatPointer, scratch: FloatPointer
) -> int:
    """Return a position with the column's median, or _EXCLUDED if it has too few values."""
    count = copy_present_values(state, column, start, end, values)
    if count == end - start:
        return start  # no record needs it
    if not has_enough_values(count, end - start):
        return _EXCLUDED
    median, position = find_kth_smallest(values, count, (count + 1) // 2, scratch), start
    while True:
        record, stride = get_values(state, position)
        if record[column * stride] == median and not is_missing(state, position, column):
            return position
        position += 1


@inline
def _get_donor(state: KeyState, other: int, column: int, medians: Int64Pointer) -> int:
    return medians[column] if is_missing(state, other, column) else other


@kernel
def _compute_rdist(state: KeyState, position: int, other: int, medians: Int64Pointer) -> float:
    space, point, rdist = state.space, get_point(state.tree, position), 0.0
    for column in range(space.column_count):
        if medians[column] != _EXCLUDED:
            other_point = get_point(state.tree, _get_donor(state, other, column, medians))
            for dim in range(column * space.shingle, (column + 1) * space.shingle):
                difference = abs(point[LANES * dim] - other_point[LANES * dim])
                difference = clamp_text_difference(space, dim, difference)
                rdist = accumulate_rdist(space.norm, rdist, difference)
    return rdist


@inline
def _explain_report(
    context: DetectorContext,
    state: KeyState,
    position: int,
    others: Int64Pointer,
    count: int,
    medians: Int64Pointer,
) -> None:
    """Replace the explanation of the last report with one by the records at `others`."""
    space, column_count = state.space, state.space.column_count
    usual_values = cast_pointer(np.float64, context.results.data)
    usual_values = usual_values + (context.results.size - column_count)
    shares = usual_values + -column_count
    fill_items(shares, 2 * column_count, 0.0)
    for column in range(column_count):
        for index in range(count - 1, -1 if medians[column] != _EXCLUDED else count - 1, -1):
            donor = _get_donor(state, others[index], column, medians)
            add_column_term(state, position, donor, column, shares)
            values, stride = get_values(state, donor)
            value, is_text = values[column * stride], LANES * column >= space.text_offset
            usual_values[column] = value if is_text else usual_values[column] + value / count
        if medians[column] == _EXCLUDED:
            values, stride = get_values(state, position)
            usual_values[column] = values[column * stride]
    normalize_shares(shares, column_count)


@kernel
def verify_incomplete(
    context: DetectorContext,
    state: KeyState,
    query_index: int,
    position: int,
    start: int,
    end: int,
    limit: float,
    cause: int,
    trigger: int,
) -> bool:
    """Return whether the record is an outlier against `[start, end)`. If reporting, report it."""
    k, self_count = get_query(context, query_index).k, int(position < end)
    column_count, stats_end = state.space.column_count, max(end, position + 1)
    capacity = stats_end - start + 2 * LANES
    rdists, medians = allocate(np.float64, 2 * capacity), allocate(np.int64, column_count + k)
    for column in range(column_count):
        medians[column] = _EXCLUDED
        if not is_missing(state, position, column):
            scratch = rdists + capacity
            medians[column] = _find_median_record(state, column, start, stats_end, rdists, scratch)
    neighbor_count = -self_count
    for other in range(end - 1, start - 1, -1):
        rdists[other - start] = _compute_rdist(state, position, other, medians)
        neighbor_count += rdists[other - start] <= limit
        if neighbor_count >= k:
            break
    if neighbor_count < k and context.is_reporting:
        kth_rdist = find_kth_smallest(rdists, end - start, k + self_count, rdists + capacity)
        context.search.listed_count = 0
        write_report(
            context, state, query_index, position, cause, trigger, neighbor_count, kth_rdist
        )
        others, count = medians + column_count, 0
        for other in range(end - 1, start - 1, -1):
            if count < k and limit < rdists[other - start] <= kth_rdist:
                others[count] = other
                count += 1
        if context.is_explaining:
            _explain_report(context, state, position, others, count, medians)
    free(rdists)
    free(medians)
    return neighbor_count < k
