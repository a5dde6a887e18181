"""Classifies one outlier candidate for every query, from one list of the records around it."""

import numpy as np

from farpoint.engine.jit.allocation import extend_buffer
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import Int64Pointer, Struct, copy_items, struct
from farpoint.engine.jit.simd import (
    LANES,
    compress_store,
    count_lanes,
    find_first_lane,
    greater_equal,
    less_equal,
    load,
    mask_first_lanes,
)
from farpoint.engine.mcmp.expiry_queue import enqueue_inlier
from farpoint.engine.spatial.box_tree import MIN_POSITION, get_point, get_ring_slot
from farpoint.engine.spatial.neighbor_search import (
    SearchState,
    collect_matches,
    find_nearest,
    find_nearest_within,
    insert_position,
)
from farpoint.engine.spatial.quickselect import find_kth_smallest
from farpoint.engine.state.context import (
    ARRIVAL,
    WINDOW_ROW_WIDTH,
    DetectorContext,
    QueryParameters,
    get_coordinate,
    get_query,
)
from farpoint.engine.state.key_metadata import MAX_TIMESTAMP, get_schedule
from farpoint.engine.state.key_state import KeyState, get_record_metadata
from farpoint.engine.windows.incomplete_records import verify_incomplete
from farpoint.engine.windows.result_buffer import (
    get_arrival_trigger,
    get_window_trigger,
    write_report,
)
from farpoint.engine.windows.window_bounds import (
    NO_CAUSE,
    find_arrival_end,
    find_arrival_start,
    find_first_position,
    find_lag_end,
    find_oldest_neighbor,
    get_next_window_end,
    get_window_cause,
    has_unclassified_records,
)

# `match_count` rdists from the candidate, with their positions as floats in `scratch`.
NeighborList = SearchState


@struct
class ClassificationPass(Struct):
    """One pass over the new records, and the windows that end in `(closed_until, until]`."""

    first_new: int  # the position of the first new record
    closed_until: int
    until: int
    is_partial: int  # classify only a partial window that ends at `until`
    has_windows: int  # windows need classification, not only arrivals
    expiry_end: int  # records before this position have left the shortest window
    first_rows: Int64Pointer  # by query: the offset of its first window row in the results
    in_radius: NeighborList  # within the radius of the remaining queries
    cached: NeighborList  # for scores: the nearest at positions [cached_start, cached_end)
    cached_start: int
    cached_end: int
    selected: NeighborList  # the part of `cached` that a report is computed from
    preceding: NeighborList  # the nearest in a range before the candidate, without positions
    succeeding: NeighborList  # the same, after it


@inline
def get_first_window_end(
    context: DetectorContext,
    state: KeyState,
    current_pass: ClassificationPass,
    query_index: int,
    coordinate: int,
) -> int:
    """Return the end of the query's first unclassified window that ends after `coordinate`."""
    if current_pass.is_partial:
        is_needed = has_unclassified_records(context, state, query_index, current_pass.closed_until)
        return current_pass.until if is_needed else MAX_TIMESTAMP
    query = get_query(context, query_index)
    next_end = get_next_window_end(query, max(coordinate, current_pass.closed_until))
    return max(next_end, get_schedule(state.key_metadata, query_index).warmup_end)


@inline
def get_last_window_end(
    current_pass: ClassificationPass, query: QueryParameters, coordinate: int
) -> int:
    """Return an upper bound on the end of the windows that contain `coordinate`."""
    last_end = coordinate + query.window
    return min(last_end, current_pass.until) if current_pass.is_partial else last_end


@inline
def _get_match_mask(matches: NeighborList, index: int, limit: float, start: int, end: int) -> int:
    """Return which of 16 entries from `index` are within `limit` at positions `[start, end)`."""
    positions = load(matches.scratch + index)
    mask = less_equal(load(matches.rdists + index), limit) & mask_first_lanes(
        matches.match_count - index
    )
    return mask & greater_equal(positions, float(start)) & less_equal(positions, end - 1.0)


@kernel
def _count_matches(matches: NeighborList, limit: float, start: int, end: int) -> int:
    count = 0
    for index in range(0, matches.match_count, LANES):
        count += count_lanes(_get_match_mask(matches, index, limit, start, end))
    return count


@kernel
def _filter_matches(
    source: NeighborList, limit: float, start: int, end: int, target: NeighborList
) -> int:
    """Copy the entries within `limit` at positions `[start, end)`. `target` may be `source`."""
    count = 0
    for index in range(0, source.match_count, LANES):
        mask = _get_match_mask(source, index, limit, start, end)
        rdists, positions = load(source.rdists + index), load(source.scratch + index)
        compress_store(target.rdists + count, rdists, mask)
        count += compress_store(target.scratch + count, positions, mask)
    target.match_count = count
    return count


@kernel
def _fill_neighbor_list(
    context: DetectorContext,
    state: KeyState,
    position: int,
    limit: float,
    start: int,
    end: int,
    target: NeighborList,
) -> None:
    target.point, target.distance_count = get_point(state.tree, position), 0
    collect_matches(state.tree, target, state.neighbors.bounds, limit, start, end)
    context.search.distance_count += target.distance_count


@inline
def _select_nearest(
    context: DetectorContext,
    state: KeyState,
    position: int,
    start: int,
    end: int,
    count: int,
    current_pass: ClassificationPass,
) -> None:
    """Fill `current_pass.selected` with at least the `count` nearest records in `[start, end)`."""
    cached, search = current_pass.cached, context.search
    is_cached = current_pass.cached_start <= start and end <= current_pass.cached_end
    if is_cached and _filter_matches(cached, np.inf, start, end, current_pass.selected) >= count:
        return
    # Cache enough for the other queries' reports too, whose windows start or end close to this.
    max_count, estimate = min(context.strictest_query.k + 1, end - start), state.query_limits[0]
    search.point = get_point(state.tree, position)
    kth_rdist = find_nearest(
        state.tree, search, state.neighbors.bounds, estimate, start, end, max_count
    )
    coordinate = get_coordinate(context, state, position)
    low = min(find_first_position(context, state, coordinate + 1 - context.window), start)
    high = position
    if end > position:
        low = max(low, start - max(position - start, (end - start) // 8))
        high = max(end, find_first_position(context, state, coordinate + context.window))
    current_pass.cached_start, current_pass.cached_end = low, high
    _fill_neighbor_list(context, state, position, 1.2 * kth_rdist, low, high, cached)
    _filter_matches(cached, np.inf, start, end, current_pass.selected)


@kernel
def _report_outlier(
    context: DetectorContext,
    state: KeyState,
    query_index: int,
    position: int,
    start: int,
    end: int,
    cause: int,
    trigger: int,
    current_pass: ClassificationPass,
) -> None:
    """Report the candidate, unless filled values make it an outlier. It is not checked again."""
    _get_reported_bits(context, state, position)[query_index // 64] |= 1 << query_index % 64
    if context.mask_width:
        limit = state.query_limits[query_index]
        verify_incomplete(context, state, query_index, position, start, end, limit, cause, trigger)
        return
    selected, search, k = current_pass.selected, context.search, get_query(context, query_index).k
    limit, self_count = state.query_limits[query_index], int(position < end)
    _select_nearest(context, state, position, start, end, k + self_count, current_pass)
    kth_rdist = find_kth_smallest(
        selected.rdists, selected.match_count, k + self_count, current_pass.preceding.scratch
    )
    search.listed_count = 0
    for index in range(0, selected.match_count if context.is_explaining else 0, LANES):
        mask = _get_match_mask(selected, index, kth_rdist, start, end)
        mask &= ~less_equal(load(selected.rdists + index), limit)
        while mask:
            insert_position(search, selected.scratch[index + find_first_lane(mask)], k)
            mask &= mask - 1
    neighbor_count = _count_matches(selected, limit, start, end) - self_count
    write_report(context, state, query_index, position, cause, trigger, neighbor_count, kth_rdist)


@inline
def _get_reported_bits(context: DetectorContext, state: KeyState, position: int) -> Int64Pointer:
    """Return the record's bit set of the queries that reported it, which follows its source ids."""
    return get_record_metadata(state, position) + context.source_id_count


@inline
def _is_reported(
    context: DetectorContext, state: KeyState, position: int, query_index: int
) -> bool:
    return (
        _get_reported_bits(context, state, position)[query_index // 64] >> query_index % 64 & 1 != 0
    )


@inline
def _classify_arrival(
    context: DetectorContext,
    state: KeyState,
    query_index: int,
    position: int,
    current_pass: ClassificationPass,
) -> bool:
    """Report the candidate if it is an outlier on arrival. Return True if it was reported."""
    query, coordinate = get_query(context, query_index), get_coordinate(context, state, position)
    if (
        position < current_pass.first_new
        or not context.is_reporting
        or coordinate < get_schedule(state.key_metadata, query_index).warmup_end
    ):
        return False
    start = find_arrival_start(context, state, query_index, position)
    if position - start < query.k:
        return False
    end = find_arrival_end(context, state, query, position, start)
    if (
        _count_matches(current_pass.in_radius, state.query_limits[query_index], start, end)
        >= query.k
    ):
        return False
    trigger = get_arrival_trigger(context, state, position)
    _report_outlier(
        context, state, query_index, position, start, end, ARRIVAL, trigger, current_pass
    )
    return True


@kernel
def _classify_in_windows(
    context: DetectorContext,
    state: KeyState,
    query_index: int,
    position: int,
    current_pass: ClassificationPass,
) -> int:
    """Classify the candidate in the query's windows of this pass.

    Return the end of the first later window in which it may be an outlier, or MAX_TIMESTAMP.
    """
    query, coordinate = get_query(context, query_index), get_coordinate(context, state, position)
    window_end = get_first_window_end(context, state, current_pass, query_index, coordinate)
    last_end = get_last_window_end(current_pass, query, coordinate)
    if context.is_reporting and not query.has_expiry:
        last_end = min(last_end, get_schedule(state.key_metadata, query_index).warmup_end)
    extra_count = query.window // query.slide // 2  # windows tested together with the first
    while window_end <= last_end:
        # k neighbors in the intersection of several windows decide them all. If not, test fewer.
        extra_count = min(extra_count, (last_end - window_end) // query.slide)
        start = find_first_position(
            context, state, window_end + extra_count * query.slide - query.window
        )
        end = find_first_position(context, state, window_end)
        if (
            _count_matches(current_pass.in_radius, state.query_limits[query_index], start, end)
            > query.k
        ):
            window_end += (extra_count + 1) * query.slide
            extra_count = 2 * extra_count + 1
        elif extra_count:
            extra_count //= 4
        elif window_end > current_pass.until:
            return window_end
        else:
            if end - start > query.k and _emit_window_outlier(
                context, state, query_index, position, start, end, window_end, current_pass
            ):
                break
            window_end += query.slide
    return MAX_TIMESTAMP


@inline
def _emit_window_outlier(
    context: DetectorContext,
    state: KeyState,
    query_index: int,
    position: int,
    start: int,
    end: int,
    window_end: int,
    current_pass: ClassificationPass,
) -> bool:
    """List or report an outlier of a window. Return True if later windows can skip it."""
    if not context.is_reporting:
        limit = state.query_limits[query_index]
        if context.mask_width and not verify_incomplete(
            context, state, query_index, position, start, end, limit, NO_CAUSE, 0
        ):
            return False
        first_end = get_first_window_end(
            context, state, current_pass, query_index, current_pass.closed_until
        )
        window_index = (window_end - first_end) // get_query(context, query_index).slide
        row = current_pass.first_rows[query_index] + window_index * WINDOW_ROW_WIDTH
        pair = extend_buffer(context.outlier_pairs, 2)
        pair[0], pair[1] = row, state.origin + position
        return False
    cause = get_window_cause(context, state, query_index, window_end)
    if cause != NO_CAUSE:
        trigger = get_window_trigger(context, state, window_end)
        _report_outlier(
            context, state, query_index, position, start, end, cause, trigger, current_pass
        )
    return cause != NO_CAUSE


@kernel
def _store_nearest_rdists(
    context: DetectorContext, state: KeyState, start: int, end: int, target: NeighborList
) -> None:
    """Store the smallest rdists to `[start, end)`: up to the largest k, in the largest radius."""
    search, k = context.search, context.strictest_query.k
    find_nearest_within(
        state.tree, search, state.neighbors.bounds, state.query_limits[0], start, end, k
    )
    target.match_count = min(search.match_count, k)
    copy_items(target.rdists, search.rdists, target.match_count)


@inline
def _has_k_neighbors(matches: NeighborList, limit: float, k: int) -> bool:
    for index in range(0, matches.match_count, LANES):
        valid_mask = mask_first_lanes(matches.match_count - index)
        k -= count_lanes(less_equal(load(matches.rdists + index), limit) & valid_mask)
    return k <= 0


@kernel
def verify_candidate(
    context: DetectorContext, state: KeyState, position: int, current_pass: ClassificationPass
) -> None:
    """Classify the record for every query, and queue it if a later window must check it again."""
    # A window that contains the record contains the range just before it, or the one just after.
    strictest, coordinate = context.strictest_query, get_coordinate(context, state, position)
    preceding_length = (strictest.window + strictest.lag) // 2
    succeeding_end = coordinate + strictest.window - preceding_length + 1
    needs_preceding = (
        current_pass.closed_until < succeeding_end
        or position >= current_pass.first_new
        or current_pass.is_partial != 0
    )
    needs_succeeding = current_pass.until >= succeeding_end and current_pass.has_windows != 0
    context.search.point = get_point(state.tree, position)
    if needs_preceding:
        start = find_first_position(context, state, coordinate + 1 - preceding_length)
        end = find_lag_end(context, state, position, strictest.lag)
        _store_nearest_rdists(context, state, start, end, current_pass.preceding)
    if needs_succeeding:
        end = find_first_position(context, state, succeeding_end)
        _store_nearest_rdists(context, state, position + 1, end, current_pass.succeeding)
    verified_count, recheck_at = 0, MAX_TIMESTAMP
    low = find_oldest_neighbor(context, state, position, coordinate + 1 - context.window)
    high = find_first_position(context, state, coordinate + context.window)
    current_pass.cached_end = MIN_POSITION
    for query_index in range(context.query_count):
        limit, k = state.query_limits[query_index], get_query(context, query_index).k
        if _is_reported(context, state, position, query_index):
            continue
        if (not needs_preceding or _has_k_neighbors(current_pass.preceding, limit, k)) and (
            not needs_succeeding or _has_k_neighbors(current_pass.succeeding, limit, k)
        ):
            recheck_at = recheck_at if needs_succeeding else min(recheck_at, succeeding_end)
            continue
        if not verified_count:
            _fill_neighbor_list(context, state, position, limit, low, high, current_pass.in_radius)
        elif verified_count % 4 == 0:
            _filter_matches(current_pass.in_radius, limit, low, high, current_pass.in_radius)
        verified_count += 1
        is_reported = _classify_arrival(context, state, query_index, position, current_pass)
        if not is_reported and current_pass.has_windows:
            window_end = _classify_in_windows(context, state, query_index, position, current_pass)
            recheck_at = min(recheck_at, window_end)
    if current_pass.has_windows and recheck_at < MAX_TIMESTAMP:
        start = find_first_position(context, state, recheck_at - context.strictest_query.window)
        enqueue_inlier(state.neighbors.queue, get_ring_slot(position, state.capacity), start - 1)
