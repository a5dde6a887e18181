"""Classifies records for many named queries on one shared window.

A record with the largest k neighbors within the smallest radius, inside the shortest window, is an
inlier of every query. Minimal probing shows that once for all queries. The few records that fail
this test are *outlier candidates*, for candidate_verification.py. A pass appends all its records
before it classifies any, so a record is examined once for all windows that end in the pass.
"""

import numpy as np

from farpoint.engine.jit.allocation import allocate, extend_buffer, free, get_scratch_array
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import FloatPointer, is_null
from farpoint.engine.jit.simd import LANES
from farpoint.engine.mcmp.expiry_queue import dequeue_inlier, enqueue_inlier, pop_expired
from farpoint.engine.mcmp.minimal_probing import get_record_state, index_records
from farpoint.engine.spatial.box_tree import MIN_POSITION, get_point, get_ring_slot
from farpoint.engine.spatial.distance import find_max_rdist
from farpoint.engine.spatial.neighbor_search import count_backward, count_forward
from farpoint.engine.spatial.spatial_sort import reorder_if_needed
from farpoint.engine.state.context import (
    WINDOW_ROW_WIDTH,
    DetectorContext,
    get_coordinate,
    get_query,
    get_radius,
    is_owned_by_shard,
)
from farpoint.engine.state.key_state import KeyState, get_total_count, resize_ring
from farpoint.engine.windows.candidate_verification import (
    ClassificationPass,
    NeighborList,
    get_first_window_end,
    get_last_window_end,
    verify_candidate,
)
from farpoint.engine.windows.count_windows import (
    append_records,
    prepare_partial_window,
    recalibrate_if_needed,
)
from farpoint.engine.windows.indexing import build_index
from farpoint.engine.windows.result_buffer import (
    OUTLIER_COUNT,
    convert_to_arrival_positions,
    write_window,
)
from farpoint.engine.windows.window_bounds import (
    find_first_position,
    find_lag_end,
    needs_window_classification,
    schedule_warmups,
)

# The fields of a record's state, with named queries.
_IS_CANDIDATE = 0
_OLDEST_NEIGHBOR_OFFSET = 1  # 0 until the record is probed


@inline
def _update_shared_index(context: DetectorContext, state: KeyState, first_new: int) -> None:
    if is_null(state.tree):
        build_index(context, state, first_new)
        state.query_limits = allocate(np.float64, context.query_count)
        for query_index in range(context.query_count):
            radius = get_radius(context, state, get_query(context, query_index))
            state.query_limits[query_index] = find_max_rdist(context.space, radius)
        for position in range(first_new):
            enqueue_inlier(state.neighbors.queue, position, MIN_POSITION)
    if first_new < state.slot_count:
        index_records(state.neighbors, first_new, state.slot_count)


@inline
def _create_neighbor_list(memory: FloatPointer, list_index: int, capacity: int) -> NeighborList:
    matches: NeighborList = allocate(NeighborList, 1)
    matches.rdists = memory + 2 * list_index * capacity
    matches.scratch = memory + (2 * list_index + 1) * capacity
    return matches


@inline
def _is_inlier_of_all(
    context: DetectorContext, state: KeyState, position: int, current_pass: ClassificationPass
) -> bool:
    """Return whether the record is an inlier of the strictest query. A trivial one is queued."""
    neighbors, search, query = state.neighbors, context.search, context.strictest_query
    record, slot = get_record_state(neighbors, position), get_ring_slot(position, state.capacity)
    if record[_IS_CANDIDATE]:
        return False
    search.point = get_point(state.tree, position)
    if not record[_OLDEST_NEIGHBOR_OFFSET]:
        coordinate = get_coordinate(context, state, position)
        start = find_first_position(context, state, coordinate + 1 - query.window)
        end = find_lag_end(context, state, position, query.lag)
        if count_backward(state.tree, search, neighbors.bounds, start, end, query.k) < query.k:
            return False
        record[_OLDEST_NEIGHBOR_OFFSET] = search.oldest_position - position
    oldest_neighbor = position + record[_OLDEST_NEIGHBOR_OFFSET]
    if not current_pass.has_windows:
        return True
    if oldest_neighbor >= current_pass.expiry_end:
        enqueue_inlier(neighbors.queue, slot, oldest_neighbor)
        return True
    # A window that starts after the oldest neighbor extends at least a shortest window past it.
    coordinate = get_coordinate(context, state, oldest_neighbor)
    end = find_first_position(context, state, coordinate + query.window + 1)
    later_count = count_forward(state.tree, search, neighbors.bounds, position + 1, end, query.k)
    return later_count >= query.k


@inline
def _write_window_rows(
    context: DetectorContext, state: KeyState, current_pass: ClassificationPass
) -> None:
    """Write a row for each window of this pass. One with k records or fewer has -1 outliers."""
    last_coordinate = get_coordinate(context, state, state.slot_count - 1)
    for query_index in range(context.query_count):
        query = get_query(context, query_index)
        current_pass.first_rows[query_index] = context.results.size
        first_end = get_first_window_end(
            context, state, current_pass, query_index, current_pass.closed_until
        )
        last_end = min(
            get_last_window_end(current_pass, query, last_coordinate), current_pass.until
        )
        for window_end in range(first_end, last_end + 1, query.slide):
            end = find_first_position(context, state, window_end)
            start = find_first_position(context, state, window_end - query.window)
            write_window(
                context, state, query_index, window_end, 0 if end - start > query.k else -1
            )


@inline
def _write_window_outliers(context: DetectorContext, state: KeyState, first_row: int) -> None:
    """Counting-sort `context.outlier_pairs` by window into `context.outliers`."""
    rows, pairs = context.results.data, context.outlier_pairs
    cursors = allocate(np.int64, (context.results.size - first_row) // WINDOW_ROW_WIDTH)
    for index in range(0, pairs.size, 2):
        rows[pairs.data[index] + OUTLIER_COUNT] += 1
    outlier_count = 0
    for row in range(first_row, context.results.size, WINDOW_ROW_WIDTH):
        cursors[(row - first_row) // WINDOW_ROW_WIDTH] = outlier_count
        outlier_count += max(rows[row + OUTLIER_COUNT], 0)
    outliers = extend_buffer(context.outliers, outlier_count)
    for index in range(0, pairs.size, 2):
        window_index = (pairs.data[index] - first_row) // WINDOW_ROW_WIDTH
        outliers[cursors[window_index]] = pairs.data[index + 1]
        cursors[window_index] += 1
    for row in range(first_row, context.results.size if context.is_timed else 0, WINDOW_ROW_WIDTH):
        convert_to_arrival_positions(context, state, outliers, rows[row + OUTLIER_COUNT])
        outliers = outliers + max(rows[row + OUTLIER_COUNT], 0)
    pairs.size = 0
    free(cursors)


@kernel
def _run_pass(
    context: DetectorContext,
    state: KeyState,
    first_new: int,
    closed_until: int,
    until: int,
    is_partial: bool,
) -> None:
    _update_shared_index(context, state, first_new)
    if not context.query_count:  # `state.query_limits` is empty
        return
    current_pass = allocate(ClassificationPass, 1)
    queue, first_row = state.neighbors.queue, context.results.size
    current_pass.first_new, current_pass.closed_until = first_new, closed_until
    current_pass.until, current_pass.is_partial = until, is_partial
    current_pass.has_windows = is_partial or needs_window_classification(
        context, state, closed_until
    )
    current_pass.expiry_end = find_first_position(
        context, state, until - context.strictest_query.window
    )
    current_pass.first_rows = allocate(np.int64, context.query_count)
    capacity = state.capacity + 3 * LANES
    memory = get_scratch_array(context.scratch, np.float64, 10 * capacity)
    current_pass.cached = _create_neighbor_list(memory, 0, capacity)
    current_pass.in_radius = _create_neighbor_list(memory, 1, capacity)
    current_pass.preceding = _create_neighbor_list(memory, 2, capacity)
    current_pass.succeeding = _create_neighbor_list(memory, 3, capacity)
    current_pass.selected = _create_neighbor_list(memory, 4, capacity)
    if not context.is_reporting:
        _write_window_rows(context, state, current_pass)
    oldest, expired_count = state.start - state.origin, 0
    positions = get_scratch_array(context.candidates, np.int32, state.slot_count - oldest)
    if current_pass.has_windows:
        expiry_end = max(current_pass.expiry_end, oldest + 1)
        expired_count = pop_expired(queue, expiry_end, oldest, first_new, positions)
    for position in range(first_new, state.slot_count):
        dequeue_inlier(queue, position)
        positions[expired_count + position - first_new] = position
    for index in range(expired_count + state.slot_count - first_new):
        position = positions[index]
        reorder_if_needed(state.tree, state.neighbors.bounds, state.slot_count, 0)
        if is_owned_by_shard(context, state, position) and not _is_inlier_of_all(
            context, state, position, current_pass
        ):
            get_record_state(state.neighbors, position)[_IS_CANDIDATE] = 1
            verify_candidate(context, state, position, current_pass)
    if not context.is_reporting:
        _write_window_outliers(context, state, first_row)
    for matches in (
        current_pass.cached,
        current_pass.in_radius,
        current_pass.preceding,
        current_pass.succeeding,
        current_pass.selected,
    ):
        free(matches)
    free(current_pass.first_rows)
    free(current_pass)


@inline
def classify_named_queries(
    context: DetectorContext, state: KeyState, first_new: int, closed_until: int, until: int
) -> None:
    """Classify the records from `first_new` on, and windows that end in `(closed_until, until]`."""
    _run_pass(context, state, first_new, closed_until, until, False)


@kernel
def classify_partial_windows(context: DetectorContext, state: KeyState, closed_until: int) -> None:
    """Classify each query's partial window.

    The expiry queue is valid only for regular window ends, so it is dropped before and after.
    """
    retained_count = get_total_count(state) - state.start
    resize_ring(state, retained_count, state.capacity)
    window_end = get_coordinate(context, state, retained_count - 1) + 1
    _run_pass(context, state, retained_count, closed_until, window_end, True)
    resize_ring(state, retained_count, state.capacity)
    state.classified_end = state.origin + retained_count


@kernel
def process_named_queries(context: DetectorContext, state: KeyState) -> None:
    """Append and classify the key's input, with count windows."""
    processed_count = 0
    while processed_count < context.input.row_count:
        count = append_records(context, state, processed_count)
        total_count = get_total_count(state)
        if total_count >= context.warmup:
            closed_until = max(total_count - count, context.warmup - 1)
            schedule_warmups(context, state, closed_until)
            classify_named_queries(
                context, state, state.slot_count - count, closed_until, total_count
            )
            state.start = max(state.start, total_count - context.window)
            recalibrate_if_needed(context, state)
        processed_count += count


@inline
def flush_named_queries(context: DetectorContext, state: KeyState) -> None:
    """Classify the key's partial windows, with count windows."""
    if prepare_partial_window(context, state):
        classify_partial_windows(context, state, get_total_count(state))
