"""A key's clock. This is the only module that decides whether a record is late or future-dated.

Each record gets a *window time*: its timestamp plus the key's clock offset, which is 0 until the
clock jumps back. The clock is the largest window time so far, and the watermark is `lateness` ms
behind it. A timestamp outside the clock's tolerance is *undecided* until the following records
show whether the clock has jumped. If it has not, the record is marked, and gets the clock's time.
"""

import numpy as np

from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import Int64Pointer, cast_pointer
from farpoint.engine.results import FUTURE, LATE, ON_TIME
from farpoint.engine.state.context import DetectorContext, get_input_row
from farpoint.engine.state.key_metadata import MAX_TIMESTAMP, MIN_TIMESTAMP
from farpoint.engine.state.key_state import KeyState
from farpoint.engine.state.reorder_buffer import (
    MARK_BITS,
    POSITION_FIELD,
    TIME_FIELD,
    TIMESTAMP_FIELD,
    get_row_timestamp,
    reserve_rows,
    restore_order,
)
from farpoint.engine.windows.result_buffer import write_marked_record

_UNDECIDED = -1
_QUORUM = 7  # following records that confirm a jump
_CONTRADICTION_COUNT = 2  # a single earlier record may itself be the incorrect one


@inline
def _check_backward_jump(state: KeyState, row: int, lateness: int, is_final: bool) -> int:
    """Decide on a record behind the watermark. A jump increases the clock offset."""
    buffer, clock = state.reorder_buffer, state.key_metadata
    time = get_row_timestamp(buffer, row) + clock.clock_offset
    for other in range(row + 1, row + 1 + _QUORUM):
        if other == buffer.end:
            return LATE if is_final else _UNDECIDED
        other_time = get_row_timestamp(buffer, other) + clock.clock_offset
        if not time - lateness <= other_time < clock.watermark:
            return LATE
    # The lateness is by default the slide, so a multiple of it keeps the windows aligned.
    unit = max(lateness, 1)
    clock.clock_offset -= (time - clock.clock_time) // unit * unit
    return ON_TIME


@inline
def _check_forward_jump(state: KeyState, row: int, lateness: int, is_final: bool) -> int:
    """Decide on a record that would move the watermark past the clock."""
    buffer, clock = state.reorder_buffer, state.key_metadata
    time = get_row_timestamp(buffer, row) + clock.clock_offset
    is_usual_step = time <= clock.clock_time + lateness + 2 * clock.clock_step
    missing_count, contradiction_count, first_time = 1 if is_usual_step else _QUORUM, 0, 0
    for other in range(row + 1, buffer.end):
        other_time = get_row_timestamp(buffer, other) + clock.clock_offset
        if clock.watermark <= other_time < time - lateness:
            first_time = first_time if contradiction_count else other_time
            contradiction_count += 1
        else:
            missing_count -= 1
        if contradiction_count == _CONTRADICTION_COUNT:
            if clock.clock_time == MIN_TIMESTAMP:
                clock.clock_time = first_time
            return FUTURE
        if not missing_count:
            break
    if missing_count and not is_final:
        return _UNDECIDED
    if clock.clock_offset and not is_usual_step:
        # It undoes an earlier backward jump, as when a backfill ends.
        unit = max(lateness, 1)
        clock.clock_offset -= min(clock.clock_offset, (time - clock.clock_time) // unit * unit)
    return ON_TIME


@kernel
def _check_jump(context: DetectorContext, state: KeyState, row: int, is_final: bool) -> int:
    clock = state.key_metadata
    if get_row_timestamp(state.reorder_buffer, row) + clock.clock_offset < clock.watermark:
        return _check_backward_jump(state, row, context.lateness, is_final)
    return _check_forward_jump(state, row, context.lateness, is_final)


@inline
def _assign_window_times(context: DetectorContext, state: KeyState, is_final: bool) -> int:
    """Decide as many rows as possible. Return the least time that was assigned out of order."""
    buffer, clock, min_unsorted_time = state.reorder_buffer, state.key_metadata, MAX_TIMESTAMP
    while clock.undecided_count:
        row, mark = buffer.end - clock.undecided_count, ON_TIME
        metadata_end = buffer.metadata + (row + 1) * buffer.metadata_width
        time = get_row_timestamp(buffer, row) + clock.clock_offset
        if not clock.watermark <= time <= clock.clock_time + context.lateness:
            mark = _check_jump(context, state, row, is_final)
            if mark == _UNDECIDED:
                break
            time = get_row_timestamp(buffer, row) + clock.clock_offset
            if mark != ON_TIME:
                time = clock.clock_time
                metadata_end[TIMESTAMP_FIELD] |= mark
                values = buffer.values + row * buffer.column_count
                write_marked_record(context, metadata_end[TIMESTAMP_FIELD], values)
        metadata_end[TIME_FIELD] = time
        clock.undecided_count -= 1
        if time < clock.clock_time:
            min_unsorted_time = min(min_unsorted_time, time)
        elif time > clock.clock_time:
            clock.clock_step = 0 if clock.clock_time == MIN_TIMESTAMP else time - clock.clock_time
            clock.clock_time = time
        clock.watermark = max(clock.watermark, clock.clock_time - context.lateness)
    return min_unsorted_time


@inline
def get_decided_end(state: KeyState) -> int:
    """Return the end of the reorder buffer's rows that have a window time."""
    return state.reorder_buffer.end - state.key_metadata.undecided_count


@kernel
def buffer_records(
    context: DetectorContext, state: KeyState, timestamps: Int64Pointer, watermarks: Int64Pointer
) -> None:
    """Add the key's input to its reorder buffer, and write the watermark after each record.

    `timestamps` and `watermarks` are indexed by batch row.
    """
    records, buffer, clock = context.input, state.reorder_buffer, state.key_metadata
    reserve_rows(buffer, records.row_count)
    column_count, width = buffer.column_count, buffer.metadata_width
    id_count = context.source_id_count
    all_values = cast_pointer(np.int64, records.values)
    all_source_ids = cast_pointer(np.int64, records.source_ids)
    first_new, min_unsorted_time = get_decided_end(state), MAX_TIMESTAMP
    for index in range(records.row_count):
        row, end = get_input_row(context, index), buffer.end
        for column in range(column_count):
            buffer.values[end * column_count + column] = all_values[row * column_count + column]
        metadata = buffer.metadata + end * width
        for field in range(width + TIMESTAMP_FIELD):
            metadata[field] = all_source_ids[row * id_count + field] if field < id_count else 0
        metadata[width + TIMESTAMP_FIELD] = timestamps[row] << MARK_BITS
        metadata[width + POSITION_FIELD] = clock.arrival_count + index
        buffer.end = end + 1
        clock.undecided_count += 1
        min_unsorted_time = min(min_unsorted_time, _assign_window_times(context, state, False))
        watermarks[row] = clock.watermark
    clock.arrival_count += records.row_count
    if min_unsorted_time < MAX_TIMESTAMP:
        restore_order(buffer, first_new, get_decided_end(state), min_unsorted_time)


@kernel
def decide_buffered_records(context: DetectorContext, state: KeyState) -> None:
    """Assign the remaining window times without waiting for more records."""
    first_new = get_decided_end(state)
    min_unsorted_time = _assign_window_times(context, state, True)
    if min_unsorted_time < MAX_TIMESTAMP:
        restore_order(state.reorder_buffer, first_new, state.reorder_buffer.end, min_unsorted_time)
