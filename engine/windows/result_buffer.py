"""The layout of the int64 rows in which kernels return results, and the functions that write them.

A result row starts with its *trigger*, by which results are sorted: the batch row that caused it,
or in a flush its key's index. With time windows, the kernels first write twice a time there, plus
1 for an arrival, which time_batches.py then moves to TRIGGER_TIME.
"""

import numpy as np

from farpoint.engine.jit.allocation import extend_buffer
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import Int64Pointer, cast_pointer, copy_items
from farpoint.engine.spatial.distance import rdist_to_distance
from farpoint.engine.state.context import (
    NO_TRIGGER,
    WINDOW_ROW_WIDTH,
    DetectorContext,
    get_arrival_position,
    get_coordinate,
    get_input_row,
    get_query,
    get_radius,
)
from farpoint.engine.state.key_state import KeyState, read_record
from farpoint.engine.state.reorder_buffer import sort_pairs
from farpoint.engine.windows.attribution import explain_outlier

TRIGGER, TRIGGER_TIME, KEY_INDEX, QUERY_INDEX = range(4)
START, END, IS_PARTIAL, OUTLIER_COUNT = range(4, WINDOW_ROW_WIDTH)
# A report's header is followed by the record's values and metadata, and the explanation.
POSITION, CAUSE, NEIGHBOR_COUNT, SCORE, REPORT_HEADER_WIDTH = range(4, 9)


@kernel
def convert_to_arrival_positions(
    context: DetectorContext, state: KeyState, outliers: Int64Pointer, count: int
) -> None:
    """Replace a time window's `outliers` with their arrival positions, in ascending order."""
    is_sorted = True
    for index in range(count):
        outliers[index] = get_arrival_position(context, state, outliers[index] - state.origin)
        is_sorted &= index == 0 or outliers[index] > outliers[index - 1]
    if not is_sorted:
        sort_pairs(outliers, outliers, count)


@inline
def _get_batch_row(context: DetectorContext, position: int) -> int:
    return get_input_row(context, position + context.input.index_offset)


@inline
def get_row_width(context: DetectorContext) -> int:
    if not context.is_reporting:
        return OUTLIER_COUNT + 1
    column_count = context.space.column_count * (1 + 2 * context.is_explaining)
    return REPORT_HEADER_WIDTH + context.metadata_width + column_count


@inline
def get_arrival_trigger(context: DetectorContext, state: KeyState, position: int) -> int:
    if context.is_timed:
        return 2 * get_coordinate(context, state, position) + 1
    return _get_batch_row(context, position)


@inline
def get_window_trigger(context: DetectorContext, state: KeyState, window_end: int) -> int:
    """Return the trigger of the window that ends at the coordinate `window_end`."""
    if context.flush_trigger != NO_TRIGGER:
        return context.flush_trigger
    return (
        2 * window_end
        if context.is_timed
        else _get_batch_row(context, window_end - 1 - state.origin)
    )


@inline
def _append_row(
    context: DetectorContext, width: int, trigger: int, query_index: int
) -> Int64Pointer:
    row = extend_buffer(context.results, width)
    row[TRIGGER], row[KEY_INDEX], row[QUERY_INDEX] = trigger, context.key_index, query_index
    return row


@inline
def write_window(
    context: DetectorContext, state: KeyState, query_index: int, window_end: int, outlier_count: int
) -> None:
    """Append a window's row. Its outliers are stored separately, in `context.outliers`."""
    trigger = get_window_trigger(context, state, window_end)
    row = _append_row(context, WINDOW_ROW_WIDTH, trigger, query_index)
    start = window_end - get_query(context, query_index).window
    row[START], row[END] = start if context.is_timed else max(start, state.start), window_end
    row[IS_PARTIAL], row[OUTLIER_COUNT] = context.flush_trigger != NO_TRIGGER, outlier_count


@kernel
def write_report(
    context: DetectorContext,
    state: KeyState,
    query_index: int,
    position: int,
    cause: int,
    trigger: int,
    neighbor_count: int,
    kth_rdist: float,
) -> None:
    """Append a report's row. To explain it, `context.search` lists the records to compare with."""
    column_count = context.space.column_count
    record_end = REPORT_HEADER_WIDTH + column_count + context.metadata_width
    row = _append_row(context, get_row_width(context), trigger, query_index)
    row[POSITION] = get_arrival_position(context, state, position)
    row[CAUSE], row[NEIGHBOR_COUNT] = cause, neighbor_count
    floats = cast_pointer(np.float64, row)
    radius = get_radius(context, state, get_query(context, query_index))
    floats[SCORE] = rdist_to_distance(context.space, kth_rdist) / radius
    read_record(state, position, floats + REPORT_HEADER_WIDTH)
    if context.is_explaining:
        shares = floats + record_end
        explain_outlier(state, context.search, position, shares, shares + column_count)


@kernel
def write_marked_record(
    context: DetectorContext, marked_timestamp: int, values: Int64Pointer
) -> None:
    """Append a late or future-dated record: its TIMESTAMP_FIELD, then its values."""
    row = extend_buffer(context.marked_records, 1 + context.space.column_count)
    row[0] = marked_timestamp
    copy_items(row + 1, values, context.space.column_count)
