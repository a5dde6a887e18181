"""Records with missing values. A record's metadata starts with a bit for each missing column.

A missing value is stored as the key's previous value in that column, so that the usual searches
work. A record that they find to be an outlier is verified by incomplete_records.py.
"""

import math

import numpy as np

from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import FloatPointer, Int64Pointer, cast_pointer, is_null
from farpoint.engine.state.key_state import (
    KeyState,
    get_record_metadata,
    get_total_count,
    get_values,
)

PLACEHOLDER = -0.0  # stands in until the column has had a value
MIN_PRESENT_COUNT = 10  # a mostly missing column needs this many values before it is used


@inline
def _is_set(mask: Int64Pointer, column: int) -> bool:
    return mask[column >> 6] >> (column & 63) & 1 != 0


@inline
def is_missing(state: KeyState, position: int, column: int) -> bool:
    return _is_set(get_record_metadata(state, position), column)


@inline
def has_enough_values(present_count: int, record_count: int) -> bool:
    return present_count >= MIN_PRESENT_COUNT or 2 * present_count > record_count


@kernel
def fill_missing(
    state: KeyState,
    values: FloatPointer,
    metadata: FloatPointer,
    metadata_width: int,
    rows: Int64Pointer,
    count: int,
) -> None:
    """Overwrite the missing `values` of `count` records that are about to be stored.

    They are at `rows`, or contiguous if that is null. The stored records must be indexed.
    """
    column_count, has_previous = state.space.column_count, state.start < get_total_count(state)
    previous, stride = get_values(state, state.slot_count - 1) if has_previous else (values, 1)
    for index in range(count):
        row = index if is_null(rows) else rows[index]
        record = values + row * column_count
        mask = cast_pointer(np.int64, metadata + row * metadata_width)
        for column in range(column_count if has_previous else 0):
            if _is_set(mask, column):
                record[column] = previous[column * stride]
        previous, stride, has_previous = record, 1, True


@kernel
def copy_present_values(
    state: KeyState, column: int, start: int, end: int, target: FloatPointer
) -> int:
    """Copy the column's values that are not missing at `[start, end)`, and return their count."""
    count = 0
    for position in range(start, end):
        values, stride = get_values(state, position)
        target[count] = values[column * stride]
        count += not is_missing(state, position, column)
    return count


@kernel
def replace_placeholders(state: KeyState, column: int, start: int, value: float) -> None:
    """Store `value` for each placeholder of the column, from position `start` on."""
    for position in range(start, state.slot_count):
        values, stride = get_values(state, position)
        for step in range(state.space.shingle if is_missing(state, position, column) else 0):
            stored = values[column * stride - step]
            if stored == 0 and math.copysign(1.0, stored) < 0:
                values[column * stride - step] = value
