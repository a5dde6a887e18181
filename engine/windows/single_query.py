"""Classifies the arrivals and windows of one query, with micro-clusters and minimal probing."""

import numpy as np

from farpoint.engine.jit.allocation import get_scratch_array
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import Int32Pointer, cast_address
from farpoint.engine.mcmp.blocked_probing import (
    get_stripe_size,
    probe_earlier_blocked,
    probe_later_blocked,
)
from farpoint.engine.mcmp.expiry_queue import dequeue_inlier, enqueue_inlier, pop_expired
from farpoint.engine.mcmp.minimal_probing import (
    insert_record,
    is_inlier,
    prefetch_record,
    probe_earlier,
)
from farpoint.engine.mcmp.outlier_cache import (
    MAX_CACHED_SLIDE,
    cache_outliers,
    merge_outliers,
    requeue_nearby_outliers,
)
from farpoint.engine.spatial.box_tree import MIN_POSITION, get_point, get_ring_slot
from farpoint.engine.spatial.neighbor_search import (
    count_backward,
    find_nearest,
    list_outside_radius,
)
from farpoint.engine.spatial.spatial_sort import reorder_if_needed
from farpoint.engine.state.context import (
    ARRIVAL,
    EXPIRY,
    WARMUP,
    DetectorContext,
    is_owned_by_shard,
)
from farpoint.engine.state.key_state import KeyState
from farpoint.engine.windows.incomplete_records import verify_incomplete
from farpoint.engine.windows.result_buffer import (
    convert_to_arrival_positions,
    get_arrival_trigger,
    get_window_trigger,
    write_report,
    write_window,
)
from farpoint.engine.windows.window_bounds import NO_CAUSE, find_arrival_end, find_arrival_start

_NOT_OWNED, _UNDECIDED, _CLUSTER_INLIER = range(-1, 2)  # results of `register_record`


@inline
def _is_verified(
    context: DetectorContext, state: KeyState, position: int, start: int, end: int
) -> bool:
    """Verify an outlier among missing values. If it is none, the next window checks it again."""
    limit = state.neighbors.bounds.limit
    if verify_incomplete(context, state, 0, position, start, end, limit, NO_CAUSE, 0):
        return True
    enqueue_inlier(state.neighbors.queue, get_ring_slot(position, state.capacity), MIN_POSITION)
    return False


@inline
def _write_scored_report(
    context: DetectorContext,
    state: KeyState,
    position: int,
    start: int,
    end: int,
    cause: int,
    trigger: int,
) -> None:
    search, k = context.search, context.strictest_query.k
    bounds, self_count = state.neighbors.bounds, int(position < end)
    search.point = get_point(state.tree, position)
    estimate = 1.25 * max(min(state.last_kth_rdist, 4 * bounds.limit), bounds.limit)
    kth_rdist = find_nearest(state.tree, search, bounds, estimate, start, end, k + self_count)
    state.last_kth_rdist = kth_rdist
    neighbor_count = -self_count
    for index in range(k + self_count):
        neighbor_count += search.rdists[index] <= bounds.limit
    if context.is_explaining:
        list_outside_radius(state.tree, search, kth_rdist, start, end, k)
    write_report(context, state, 0, position, cause, trigger, neighbor_count, kth_rdist)


@kernel
def _report_outlier(
    context: DetectorContext,
    state: KeyState,
    position: int,
    start: int,
    end: int,
    cause: int,
    trigger: int,
) -> None:
    """Report a record, with its score against positions `[start, end)`."""
    if context.mask_width:  # once: a record that this clears is not checked again
        limit = state.neighbors.bounds.limit
        verify_incomplete(context, state, 0, position, start, end, limit, cause, trigger)
    else:
        _write_scored_report(context, state, position, start, end, cause, trigger)
    slot = get_ring_slot(position, state.capacity)
    state.reported_flags[slot] = 1
    dequeue_inlier(state.neighbors.queue, slot)


@kernel
def classify_window(
    context: DetectorContext, state: KeyState, start: int, end: int, window_end: int, cause: int
) -> None:
    """Classify positions `[start, end)`, the window that ends at the coordinate `window_end`."""
    neighbors, origin = state.neighbors, state.origin
    first_new = max(state.classified_end - origin, start)
    if state.outlier_cache.positions.size:
        for position in range(first_new, end):
            requeue_nearby_outliers(
                state.outlier_cache, neighbors, context.search, origin, position, start
            )
    state.classified_end = origin + end
    candidates = get_scratch_array(context.candidates, np.int32, end - start)
    count, outlier_count = pop_expired(neighbors.queue, start, start, end, candidates), 0
    if count and get_stripe_size(neighbors):
        probe_later_blocked(neighbors, context.search, candidates, count, end)
        probe_earlier_blocked(
            neighbors, context.search, candidates, count, start, cast_address(np.int32, 0)
        )
    for index in range(count):
        position = candidates[index]
        prefetch_record(neighbors, candidates[min(index + 4, count - 1)])
        reorder_if_needed(state.tree, neighbors.bounds, end, get_stripe_size(neighbors))
        if is_inlier(neighbors, context.search, position, start, end):
            continue
        if context.is_reporting:
            trigger = get_window_trigger(context, state, window_end)
            _report_outlier(context, state, position, start, end, cause, trigger)
        elif not context.mask_width or _is_verified(context, state, position, start, end):
            candidates[outlier_count] = position
            outlier_count += 1
    if not context.is_reporting:
        is_short_slide = end - first_new <= MAX_CACHED_SLIDE and not context.mask_width
        outlier_count = _write_outliers(
            context, state, start, candidates, outlier_count, is_short_slide
        )
        write_window(context, state, 0, window_end, outlier_count)


@inline
def _write_outliers(
    context: DetectorContext,
    state: KeyState,
    start: int,
    new_outliers: Int32Pointer,
    new_count: int,
    is_short_slide: bool,
) -> int:
    """Write a window's outliers, cache or queue them for the next, and return their count."""
    outliers, neighbors = context.outliers, state.neighbors
    first = outliers.size
    merge_outliers(state.outlier_cache, state.origin, start, new_outliers, new_count, outliers)
    if is_short_slide:
        cache_outliers(state.outlier_cache, neighbors, state.origin, outliers, first)
    else:
        state.outlier_cache.positions.size = 0
        for index in range(first, outliers.size):
            position = outliers.data[index] - state.origin
            enqueue_inlier(neighbors.queue, get_ring_slot(position, state.capacity), MIN_POSITION)
    if context.is_timed:
        convert_to_arrival_positions(context, state, outliers.data + first, outliers.size - first)
    return outliers.size - first


@inline
def register_record(
    context: DetectorContext, state: KeyState, position: int, start: int, has_windows: bool
) -> int:
    """Insert the next record. Return _NOT_OWNED, _UNDECIDED or _CLUSTER_INLIER."""
    is_cluster_inlier = has_windows and insert_record(state.neighbors, position, start)
    if is_owned_by_shard(context, state, position):
        return _CLUSTER_INLIER if is_cluster_inlier else _UNDECIDED
    dequeue_inlier(state.neighbors.queue, position)
    return _NOT_OWNED


@kernel
def _classify_by_search(
    context: DetectorContext, state: KeyState, position: int, start: int
) -> None:
    """Classify an arrival without the micro-clusters or the record states."""
    tree, bounds, k = state.tree, state.neighbors.bounds, context.strictest_query.k
    end = find_arrival_end(context, state, context.strictest_query, position, start)
    reorder_if_needed(tree, bounds, position, 0)
    context.search.point = get_point(tree, position)
    if count_backward(tree, context.search, bounds, start, end, k) < k:
        trigger = get_arrival_trigger(context, state, position)
        _report_outlier(context, state, position, start, end, ARRIVAL, trigger)


@inline
def process_arrival(
    context: DetectorContext,
    state: KeyState,
    position: int,
    start: int,
    has_windows: bool,
    is_ready: bool,
) -> None:
    """Insert the next record and, if `is_ready`, classify it against the records from `start`."""
    neighbors = state.neighbors
    status = register_record(context, state, position, start, has_windows)
    if not is_ready or status == _NOT_OWNED:
        return
    # Micro-clusters and record states ignore the lag, and are maintained only for windows.
    if context.strictest_query.lag or not has_windows:
        _classify_by_search(context, state, position, start)
    elif status == _UNDECIDED:
        reorder_if_needed(state.tree, neighbors.bounds, position, get_stripe_size(neighbors))
        if not probe_earlier(neighbors, context.search, position, start):
            trigger = get_arrival_trigger(context, state, position)
            _report_outlier(context, state, position, start, position, ARRIVAL, trigger)


@kernel
def probe_arrivals_blocked(context: DetectorContext, state: KeyState, first: int) -> None:
    """With many columns, probe the earlier neighbors of the records from `first` on together."""
    if (
        not (context.is_reporting and get_stripe_size(state.neighbors))
        or context.strictest_query.lag
    ):
        return
    positions, count = get_scratch_array(context.candidates, np.int32, 2 * state.slot_count), 0
    starts = positions + state.slot_count
    for position in range(first, state.slot_count):
        if is_owned_by_shard(context, state, position):
            positions[count] = position
            starts[count] = find_arrival_start(context, state, 0, position)
            count += 1
    if count:
        probe_earlier_blocked(state.neighbors, context.search, positions, count, starts[0], starts)


@inline
def needs_count_windows(context: DetectorContext, state: KeyState) -> bool:
    """Return whether later windows can have results. Without expiry, only the first window can."""
    return (
        context.strictest_query.has_expiry != 0
        or not context.is_reporting
        or state.classified_end < context.warmup
    )


@inline
def classify_count_window(context: DetectorContext, state: KeyState, end: int) -> None:
    if needs_count_windows(context, state):
        cause = WARMUP if state.classified_end < context.warmup else EXPIRY
        start = max(end - context.window, -state.origin)
        classify_window(context, state, start, end, state.origin + end, cause)


@kernel
def slide_by_count(context: DetectorContext, state: KeyState, first_new: int) -> None:
    """Classify the records from `first_new` on, and the count windows that they close."""
    window, slide, origin = context.window, context.strictest_query.slide, state.origin
    count_after_warmup = origin + first_new - context.warmup
    slide_count = count_after_warmup // slide + 1 if count_after_warmup >= 0 else 0
    next_end = context.warmup + slide_count * slide - origin
    first_ready = context.warmup - origin if context.is_reporting else state.slot_count
    has_windows = needs_count_windows(context, state)
    if has_windows:
        probe_arrivals_blocked(context, state, max(first_new, first_ready))
    for position in range(first_new, state.slot_count):
        start = max(position + 1 - window, -origin)
        process_arrival(context, state, position, start, has_windows, position >= first_ready)
        if position + 1 == next_end:
            classify_count_window(context, state, next_end)
            next_end += slide
