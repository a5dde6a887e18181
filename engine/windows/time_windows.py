"""Time windows: classifies a key's buffered records in order of their window times."""

import numpy as np

from farpoint.engine.config.settings import MAX_WINDOW, MAX_WINDOW_VALUES
from farpoint.engine.errors import FarpointError
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import cast_address, cast_pointer, is_null
from farpoint.engine.jit.simd import LANES
from farpoint.engine.spatial.box_tree import round_up
from farpoint.engine.state.context import (
    PROVISIONAL_FLUSH,
    DetectorContext,
    get_coordinate,
)
from farpoint.engine.state.key_metadata import MAX_TIMESTAMP, get_schedule
from farpoint.engine.state.key_state import (
    KeyState,
    compute_capacity,
    count_free_slots,
    get_block_size,
    get_total_count,
    resize_ring,
    store_records,
    wrap_ring,
)
from farpoint.engine.state.reorder_buffer import (
    get_row_time,
)
from farpoint.engine.windows.event_time import get_decided_end
from farpoint.engine.windows.gaps import get_max_gap, restart_warmups, start_refill
from farpoint.engine.windows.indexing import calibrate_key, update_index
from farpoint.engine.windows.missing_values import fill_missing
from farpoint.engine.windows.multi_query import classify_named_queries, classify_partial_windows
from farpoint.engine.windows.single_query import (
    classify_window,
    probe_arrivals_blocked,
    process_arrival,
)
from farpoint.engine.windows.window_bounds import (
    NO_CAUSE,
    extend_for_refill,
    find_first_position,
    find_oldest_neighbor,
    get_next_window_end,
    get_window_cause,
    has_unclassified_records,
    needs_window_classification,
    schedule_warmups,
)


@kernel
def _classify_time_window(
    context: DetectorContext, state: KeyState, start: int, end: int, window_end: int
) -> None:
    state.key_metadata.unclassified_count += max(state.origin + start - state.classified_end, 0)
    cause = get_window_cause(context, state, 0, window_end)
    if cause == NO_CAUSE:
        state.classified_end = state.origin + end
    else:
        classify_window(context, state, start, end, window_end, cause)


@inline
def _needs_index(context: DetectorContext, state: KeyState, slot_count: int) -> bool:
    """Return False for a key that is too small to classify, which keeps many such keys cheap."""
    return not is_null(state.tree) or slot_count > context.k or context.has_named_queries != 0


@inline
def _slide_by_time(
    context: DetectorContext, state: KeyState, first_new: int, closed_until: int, until: int
) -> None:
    query, warmup_end = context.strictest_query, get_schedule(state.key_metadata, 0).warmup_end
    has_windows = needs_window_classification(context, state, closed_until)
    window, k = query.window, query.k
    needs_index = _needs_index(context, state, state.slot_count)
    if needs_index:
        update_index(context, state, first_new, has_windows)
    if needs_index and has_windows:
        first_ready = max(first_new, find_first_position(context, state, warmup_end))
        probe_arrivals_blocked(context, state, first_ready)
    start = find_first_position(context, state, closed_until - window)
    arrival_start = state.start - state.origin
    window_end = max(get_next_window_end(query, closed_until), warmup_end)
    ready_time = warmup_end if context.is_reporting else MAX_TIMESTAMP
    for position in range(first_new, state.slot_count + 1):
        time = get_coordinate(context, state, position) if position < state.slot_count else until
        while window_end <= time:
            while start < position and get_coordinate(context, state, start) < window_end - window:
                start += 1
            # Skip windows without results: those with k records or fewer, or with the same records.
            skip_until = time
            if position - start > k:
                _classify_time_window(context, state, start, position, window_end)
                oldest_time = get_coordinate(context, state, start)
                skip_until = min(time, oldest_time + window) if context.is_reporting else window_end
            window_end = get_next_window_end(query, max(window_end, skip_until))
        if position < state.slot_count:
            while get_coordinate(context, state, start) <= time - window:
                start += 1
            arrival_start = extend_for_refill(context, state, 0, position, start)
            is_ready = time >= ready_time and position - arrival_start >= k
            if needs_index:
                process_arrival(context, state, position, arrival_start, has_windows, is_ready)
    state.start = state.origin + arrival_start


@kernel
def _classify_until(context: DetectorContext, state: KeyState, first_new: int, until: int) -> None:
    """Classify the records from `first_new` on, and the windows that end by `until`."""
    metadata, closed_until = state.key_metadata, state.key_metadata.closed_until
    metadata.closed_until = max(closed_until, until)
    if not metadata.is_active or state.start == get_total_count(state):
        return
    schedule_warmups(context, state, closed_until)
    if context.has_named_queries:
        classify_named_queries(context, state, first_new, closed_until, until)
        # Keep 1 ms more than a window: a record there can be a queued inlier's oldest neighbor.
        oldest_time, last = metadata.last_time - context.window, state.slot_count - 1
        state.start = state.origin + find_oldest_neighbor(context, state, last, oldest_time)
    else:
        _slide_by_time(context, state, first_new, closed_until, until)


@inline
def _reserve_slots(context: DetectorContext, state: KeyState, requested_count: int) -> int:
    """Resize or wrap the ring buffer. Return the free slot count, at most `requested_count`."""
    retained_count, capacity = get_total_count(state) - state.start, state.capacity
    if not _needs_index(context, state, state.slot_count + requested_count):
        if state.slot_count + requested_count > capacity:
            resize_ring(
                state, retained_count, round_up(2 * retained_count + requested_count, LANES)
            )
        return requested_count
    is_full = state.slot_count == capacity
    if (
        retained_count + 2 * get_block_size(capacity) > capacity
        or capacity % get_block_size(capacity)
        or capacity > 8 * retained_count + 4_096
        or (is_full and is_null(state.tree))
    ):
        if retained_count > min(MAX_WINDOW, MAX_WINDOW_VALUES // context.space.dim_count):
            raise FarpointError("A key's time window exceeds the limit of 8 GB. Reduce `window`.")
        headroom = max(retained_count // 2, min(requested_count, 1_024), 1)
        resize_ring(state, retained_count, compute_capacity(retained_count + headroom))
    elif is_full:
        wrap_ring(state)
    return min(requested_count, count_free_slots(state, state.start - state.origin))


@inline
def _process_segment(
    context: DetectorContext, state: KeyState, end_time: int, max_gap: int
) -> None:
    """Append and classify buffered records, up to `end_time` or the next gap."""
    buffer = state.reorder_buffer
    first, last_time = buffer.first, get_row_time(buffer, buffer.first)
    end = first + 1
    max_end = first + _reserve_slots(context, state, get_decided_end(state) - first)
    while end < max_end and get_row_time(buffer, end) < min(end_time, last_time + max_gap + 1):
        last_time = get_row_time(buffer, end)
        end += 1
    values = cast_pointer(np.float64, buffer.values + first * buffer.column_count)
    metadata = cast_pointer(np.float64, buffer.metadata + first * buffer.metadata_width)
    if context.mask_width:
        rows = cast_address(np.int64, 0)
        fill_missing(state, values, metadata, context.metadata_width, rows, end - first)
    store_records(state, values, metadata, context.metadata_width, end - first)
    buffer.first, state.key_metadata.last_time = end, last_time
    _classify_until(context, state, state.slot_count - (end - first), last_time)


@inline
def _count_calibration_records(context: DetectorContext, state: KeyState, time: int) -> int:
    """Return the number of records in the shared window that ends at `time`."""
    start = find_first_position(context, state, time - context.window)
    if state.key_metadata.is_active and state.start < get_total_count(state):
        last = state.slot_count - 1
        start = extend_for_refill(context, state, context.query_count, last, start)
    return state.slot_count - start


@kernel
def _calibrate_until(context: DetectorContext, state: KeyState, time: int) -> None:
    """Run the calibrations up to `time`. One with k records or fewer is postponed past it."""
    metadata = state.key_metadata
    is_gap = time - metadata.last_time > get_max_gap(context.shared_query)
    while metadata.next_calibration_at <= time:
        if is_gap and metadata.is_active and context.is_reporting:  # no record is new
            metadata.next_calibration_at = time + context.recalibration_interval
            return
        deadline = metadata.next_calibration_at
        _classify_until(context, state, state.slot_count, deadline - 1)
        record_count = _count_calibration_records(context, state, deadline)
        if record_count > context.k:
            calibrate_key(context, state, record_count, not metadata.is_active)
            metadata.is_active = 1
            interval = context.recalibration_interval
            metadata.next_calibration_at = deadline + interval if interval else MAX_TIMESTAMP
            continue
        delay = context.warmup - 1 if is_gap else 0
        metadata.next_calibration_at = get_next_window_end(context.shared_query, time + delay)
        if not metadata.is_active:
            oldest = find_first_position(context, state, metadata.last_time + 1 - context.window)
            state.start = state.origin + oldest


@kernel
def close_windows(context: DetectorContext, state: KeyState, time: int) -> None:
    """Classify the windows that end by `time`."""
    _calibrate_until(context, state, time)
    _classify_until(context, state, state.slot_count, time)


@kernel
def release_records(context: DetectorContext, state: KeyState, watermark: int) -> None:
    """Classify the buffered records before `watermark`, and the windows that precede them."""
    buffer, metadata = state.reorder_buffer, state.key_metadata
    max_gap = min(get_max_gap(context.strictest_query), get_max_gap(context.shared_query))
    while buffer.first < get_decided_end(state) and get_row_time(buffer, buffer.first) < watermark:
        time = get_row_time(buffer, buffer.first)
        if get_total_count(state) == 0:
            metadata.is_active = context.radius != 0
            if not context.radius:
                last_time = time + context.warmup - 1
                metadata.next_calibration_at = get_next_window_end(context.shared_query, last_time)
        elif time - metadata.last_time > max_gap:
            start_refill(context, state, time)
            close_windows(context, state, time)
            restart_warmups(context, state, time)
        _calibrate_until(context, state, time)
        _process_segment(context, state, min(metadata.next_calibration_at, watermark), max_gap)


@kernel
def classify_partial_window(context: DetectorContext, state: KeyState) -> None:
    """Classify the window that ends with the newest record, if no other has contained that."""
    metadata, classified_end = state.key_metadata, state.classified_end
    window_end = metadata.last_time + 1
    start = find_first_position(context, state, window_end - context.window)
    record_count = state.slot_count - start
    if record_count <= context.k or get_total_count(state) <= classified_end:
        return
    if not metadata.is_active:
        calibrate_key(context, state, record_count, True)
    context.flush_trigger = 2 * window_end
    if context.has_named_queries:
        classify_partial_windows(context, state, metadata.closed_until)
    elif has_unclassified_records(context, state, 0, metadata.closed_until):
        update_index(context, state, state.slot_count, True)
        start = state.slot_count - record_count
        _classify_time_window(context, state, start, state.slot_count, window_end)
    if not metadata.is_active:
        resize_ring(state, record_count, state.capacity)
    if context.flush_mode == PROVISIONAL_FLUSH and context.is_reporting and classified_end:
        state.classified_end = classified_end  # a final flush must still look for expiry reports
