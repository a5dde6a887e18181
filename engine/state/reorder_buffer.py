"""A key's records that are buffered until the watermark, sorted by time and then by arrival."""

import numpy as np

from farpoint.engine.jit.allocation import allocate, free
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import Int64Pointer, Struct, copy_items, is_null, struct

# With time windows, these are the last fields of a record's metadata, as offsets from its end.
TIMESTAMP_FIELD, TIME_FIELD, POSITION_FIELD = -3, -2, -1
MARK_BITS = 2  # TIMESTAMP_FIELD has the original timestamp, shifted, and LATE or FUTURE below it
MARK_MASK = (1 << MARK_BITS) - 1


@struct
class ReorderBuffer(Struct):
    """Rows `[first, end)` are in use. Values are only copied here, so they are typed as int64."""

    column_count: int
    metadata_width: int
    capacity: int
    first: int
    end: int
    values: Int64Pointer
    metadata: Int64Pointer


@inline
def create_reorder_buffer(column_count: int, metadata_width: int) -> ReorderBuffer:
    buffer: ReorderBuffer = allocate(ReorderBuffer, 1)
    buffer.column_count, buffer.metadata_width = column_count, metadata_width
    return buffer


@inline
def free_reorder_buffer(buffer: ReorderBuffer) -> None:
    if not is_null(buffer):
        free(buffer.values)
        free(buffer)


@inline
def get_row_time(buffer: ReorderBuffer, row: int) -> int:
    return buffer.metadata[(row + 1) * buffer.metadata_width + TIME_FIELD]


@inline
def get_row_timestamp(buffer: ReorderBuffer, row: int) -> int:
    return buffer.metadata[(row + 1) * buffer.metadata_width + TIMESTAMP_FIELD] >> MARK_BITS


@inline
def get_row_offset(buffer: ReorderBuffer, row: int, default: int) -> int:
    """Return the clock offset of a row's window time, or `default` if the row is marked."""
    if buffer.metadata[(row + 1) * buffer.metadata_width + TIMESTAMP_FIELD] & MARK_MASK:
        return default
    return get_row_time(buffer, row) - get_row_timestamp(buffer, row)


@kernel
def reserve_rows(buffer: ReorderBuffer, count: int) -> None:
    """Ensure capacity for `count` rows after the last. It also shrinks a mostly empty buffer."""
    first, size, old_values = buffer.first, buffer.end - buffer.first, buffer.values
    max_capacity = 8 * (size + count) + 64
    if buffer.end + count <= buffer.capacity <= max_capacity:
        return
    column_count, width, capacity = buffer.column_count, buffer.metadata_width, buffer.capacity
    needs_reallocation = not (size <= first and 2 * size + count <= capacity <= max_capacity)
    if needs_reallocation:
        capacity = 4 * size + count + count // 4
        buffer.values = allocate(np.int64, capacity * (column_count + width))
    metadata = buffer.values + capacity * column_count
    copy_items(buffer.values, old_values + first * column_count, size * column_count)
    copy_items(metadata, buffer.metadata + first * width, size * width)
    if needs_reallocation:
        free(old_values)
    buffer.metadata, buffer.capacity, buffer.first, buffer.end = metadata, capacity, 0, size


@kernel
def sort_pairs(keys: Int64Pointer, items: Int64Pointer, count: int) -> None:
    """Sort by key and then by item. Shellsort is fast on nearly sorted input, as here."""
    gap = count
    while gap > 1:
        gap = max(gap * 4 // 9, 1)
        for index in range(gap, count):
            key, item, hole = keys[index], items[index], index
            while hole >= gap and (keys[hole - gap], items[hole - gap]) > (key, item):
                keys[hole], items[hole] = keys[hole - gap], items[hole - gap]
                hole -= gap
            keys[hole], items[hole] = key, item


@kernel
def _permute_rows(rows: Int64Pointer, width: int, order: Int64Pointer, count: int) -> None:
    original = allocate(np.int64, count * width)
    copy_items(original, rows, count * width)
    for row in range(count):
        copy_items(rows + row * width, original + order[row] * width, width)
    free(original)


@kernel
def restore_order(buffer: ReorderBuffer, first_new: int, end: int, min_time: int) -> None:
    """Sort the rows up to `end`. Those from `first_new` are in order before `min_time`."""
    start = first_new
    while start > buffer.first and get_row_time(buffer, start - 1) > min_time:
        start -= 1
    count = end - start
    times = allocate(np.int64, 2 * count)
    order = times + count
    for row in range(count):
        times[row], order[row] = get_row_time(buffer, start + row), row
    sort_pairs(times, order, count)
    _permute_rows(buffer.values + start * buffer.column_count, buffer.column_count, order, count)
    _permute_rows(
        buffer.metadata + start * buffer.metadata_width, buffer.metadata_width, order, count
    )
    free(times)
