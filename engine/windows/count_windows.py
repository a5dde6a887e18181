"""Count windows: appends a key's records, calibrates on schedule, and classifies the records."""

from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import is_null
from farpoint.engine.jit.simd import LANES
from farpoint.engine.spatial.box_tree import MAX_POSITION, round_up
from farpoint.engine.spatial.normalization import RADIUS
from farpoint.engine.state.context import DetectorContext
from farpoint.engine.state.key_state import (
    KeyState,
    count_free_slots,
    get_total_count,
    resize_ring,
    store_records,
    wrap_ring,
)
from farpoint.engine.windows.indexing import calibrate_key, update_index
from farpoint.engine.windows.missing_values import fill_missing
from farpoint.engine.windows.single_query import (
    classify_count_window,
    needs_count_windows,
    slide_by_count,
)


@inline
def _calibrate_by_count(context: DetectorContext, state: KeyState, is_first: bool) -> None:
    calibrate_key(context, state, min(get_total_count(state), context.window), is_first)


@inline
def _is_uncalibrated(context: DetectorContext, state: KeyState) -> bool:
    return not context.radius and (
        not state.normalization[RADIUS] or get_total_count(state) < context.warmup
    )


@inline
def _count_until_calibration(context: DetectorContext, state: KeyState) -> int:
    """Return the number of records to append before the key's next calibration."""
    count_after_warmup = get_total_count(state) - context.warmup
    if _is_uncalibrated(context, state):
        return max(-count_after_warmup, 1)
    interval = context.recalibration_interval
    return interval - count_after_warmup % interval if interval else MAX_POSITION


@inline
def _reserve_slots(context: DetectorContext, state: KeyState, requested_count: int) -> int:
    """Grow or wrap the ring buffer. Return the free slot count, at most `requested_count`."""
    total_count = get_total_count(state) + requested_count
    if total_count < context.warmup:
        if total_count > state.capacity or not is_null(state.tree):
            capacity = max(total_count, min(2 * state.slot_count, context.warmup))
            resize_ring(state, state.slot_count, round_up(capacity, LANES))
        return requested_count
    if state.capacity != context.full_capacity or (
        is_null(state.tree) and state.slot_count > context.window
    ):
        resize_ring(state, min(state.slot_count, context.window), context.full_capacity)
    elif state.slot_count == state.capacity:
        wrap_ring(state)
    return min(requested_count, count_free_slots(state, state.slot_count - context.window))


@inline
def _store_input(context: DetectorContext, state: KeyState, first: int, count: int) -> None:
    records, id_count = context.input, context.source_id_count
    values, source_ids = records.values, records.source_ids
    column_count = context.space.column_count
    if is_null(records.rows):
        values, source_ids = values + first * column_count, source_ids + first * id_count
        if context.mask_width:
            fill_missing(state, values, source_ids, id_count, records.rows, count)
        store_records(state, values, source_ids, id_count, count)
        return
    if context.mask_width:
        fill_missing(state, values, source_ids, id_count, records.rows + first, count)
    for index in range(first, first + count):
        row = records.rows[index]
        store_records(state, values + row * column_count, source_ids + row * id_count, id_count, 1)


@kernel
def append_records(context: DetectorContext, state: KeyState, first: int) -> int:
    """Append the input from index `first` on, as far as one pass can classify. Return the count."""
    is_first, max_count = _is_uncalibrated(context, state), _count_until_calibration(context, state)
    count = _reserve_slots(context, state, min(context.input.row_count - first, max_count))
    _store_input(context, state, first, count)
    if is_first and count == max_count:
        _calibrate_by_count(context, state, True)
    context.input.index_offset = first + count - state.slot_count
    return count


@inline
def recalibrate_if_needed(context: DetectorContext, state: KeyState) -> None:
    count_after_warmup = get_total_count(state) - context.warmup
    interval = context.recalibration_interval
    if interval and count_after_warmup > 0 and count_after_warmup % interval == 0:
        _calibrate_by_count(context, state, False)


@inline
def prepare_partial_window(context: DetectorContext, state: KeyState) -> bool:
    """Return whether there are over k records, some of them unclassified. If so, calibrate."""
    if get_total_count(state) <= max(state.classified_end, context.k):
        return False
    if _is_uncalibrated(context, state):
        _calibrate_by_count(context, state, True)
    return True


@kernel
def process_count_windows(context: DetectorContext, state: KeyState) -> None:
    """Append and classify the key's input, for a single query."""
    processed_count = 0
    while processed_count < context.input.row_count:
        count = append_records(context, state, processed_count)
        if get_total_count(state) >= context.warmup:
            update_index(
                context, state, state.slot_count - count, needs_count_windows(context, state)
            )
            slide_by_count(context, state, state.slot_count - count)
            recalibrate_if_needed(context, state)
        processed_count += count


@kernel
def flush_count_windows(context: DetectorContext, state: KeyState) -> None:
    """Classify the key's partial window, for a single query."""
    if needs_count_windows(context, state) and prepare_partial_window(context, state):
        update_index(context, state, state.slot_count, True)
        classify_count_window(context, state, state.slot_count)
