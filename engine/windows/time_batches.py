"""Processes one key's part of a batch, or flushes the key, with time windows."""

from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import Int64Pointer
from farpoint.engine.state.context import (
    FINAL_FLUSH,
    MIGRATION_FLUSH,
    PROVISIONAL_FLUSH,
    DetectorContext,
    get_input_row,
)
from farpoint.engine.state.key_state import KeyState, get_total_count
from farpoint.engine.state.reorder_buffer import get_row_offset, get_row_time
from farpoint.engine.windows.event_time import (
    buffer_records,
    decide_buffered_records,
    get_decided_end,
)
from farpoint.engine.windows.indexing import count_unclassified
from farpoint.engine.windows.result_buffer import END, START, TRIGGER, TRIGGER_TIME, get_row_width
from farpoint.engine.windows.time_windows import (
    classify_partial_window,
    close_windows,
    release_records,
)


@inline
def _convert_to_release_times(
    context: DetectorContext, state: KeyState, watermarks: Int64Pointer
) -> None:
    """Replace the watermark after each input row with the time of the newest record before it."""
    buffer, time = state.reorder_buffer, state.key_metadata.last_time
    buffer_row, end = buffer.first, get_decided_end(state)
    for index in range(context.input.row_count):
        row = get_input_row(context, index)
        while buffer_row < end and get_row_time(buffer, buffer_row) < watermarks[row]:
            time = get_row_time(buffer, buffer_row)
            buffer_row += 1
        watermarks[row] = time


@inline
def _find_releasing_row(context: DetectorContext, release_times: Int64Pointer, time: int) -> int:
    low, high = 0, context.input.row_count - 1
    while low < high:
        middle = (low + high) >> 1
        if release_times[get_input_row(context, middle)] < time:
            low = middle + 1
        else:
            high = middle
    return get_input_row(context, low)


@inline
def _find_clock_offset(state: KeyState, first_released: int, time: int) -> int:
    """Return the clock offset of the first released record from `time` on, or the current one."""
    buffer = state.reorder_buffer
    low, high = first_released, buffer.first
    while low < high:
        middle = (low + high) >> 1
        if get_row_time(buffer, middle) < time:
            low = middle + 1
        else:
            high = middle
    current_offset = state.key_metadata.clock_offset
    return get_row_offset(buffer, low, current_offset) if low < buffer.first else current_offset


@kernel
def _complete_results(
    context: DetectorContext,
    state: KeyState,
    first_result: int,
    first_released: int,
    release_times: Int64Pointer,
) -> None:
    """Give the key's new results their batch rows, and windows their bounds as timestamps."""
    for start in range(first_result, context.results.size, get_row_width(context)):
        result = context.results.data + start
        result[TRIGGER_TIME], time = result[TRIGGER], result[TRIGGER] >> 1
        if context.flush_mode:
            result[TRIGGER] = context.key_index
        else:
            result[TRIGGER] = _find_releasing_row(context, release_times, time)
        if not context.is_reporting:
            offset = _find_clock_offset(state, first_released, time)
            result[START] -= offset
            result[END] -= offset


@inline
def _flush_key(context: DetectorContext, state: KeyState) -> None:
    clock = state.key_metadata
    if context.flush_mode == MIGRATION_FLUSH:
        close_windows(context, state, context.max_watermark)
        clock.watermark = max(clock.watermark, context.max_watermark)
        clock.clock_time = max(clock.clock_time, clock.watermark)
        return
    clock.watermark = clock.clock_time
    if context.flush_mode == FINAL_FLUSH:
        close_windows(context, state, clock.last_time + 1)
        clock.watermark = clock.clock_time = max(clock.clock_time, clock.closed_until)
    if context.flush_mode in (FINAL_FLUSH, PROVISIONAL_FLUSH):
        classify_partial_window(context, state)


@kernel
def process_key(
    context: DetectorContext, state: KeyState, timestamps: Int64Pointer, release_times: Int64Pointer
) -> None:
    """Process the key's input, or flush it.

    For each input row, write the time up to which the key's records are then classified.
    """
    if context.flush_mode:
        decide_buffered_records(context, state)
        watermark = state.key_metadata.clock_time + 1
    else:
        buffer_records(context, state, timestamps, release_times)
        _convert_to_release_times(context, state, release_times)
        watermark = state.key_metadata.watermark
    first_result, first_released = context.results.size, state.reorder_buffer.first
    if context.is_migrating and context.flush_mode != FINAL_FLUSH:
        watermark = context.max_watermark
    release_records(context, state, watermark)
    if context.flush_mode:
        _flush_key(context, state)
    _complete_results(context, state, first_result, first_released, release_times)


@inline
def count_unclassified_by_time(context: DetectorContext, state: KeyState) -> int:
    if context.has_named_queries:
        return count_unclassified(context, state)
    return state.key_metadata.unclassified_count + get_total_count(state) - state.classified_end
