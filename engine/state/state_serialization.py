"""Converts a key's state to and from the layout that streaming/snapshot_format.py describes."""

import numpy as np

from farpoint.engine.jit.allocation import extend_buffer
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import Int64Pointer, cast_pointer, copy_items
from farpoint.engine.jit.simd import LANES
from farpoint.engine.spatial.box_tree import get_ring_slot, round_up
from farpoint.engine.spatial.normalization import get_history
from farpoint.engine.state.context import DetectorContext
from farpoint.engine.state.key_state import (
    KeyState,
    get_total_count,
    get_values,
    read_record,
    resize_ring,
    store_records,
)
from farpoint.engine.state.reorder_buffer import reserve_rows

TOTAL_COUNT, CLASSIFIED_END, COUNTS_WIDTH = range(3)  # the start of a serialized key


@inline
def _count_retained(context: DetectorContext, state: KeyState) -> int:
    retained_count = get_total_count(state) - state.start
    return retained_count if context.is_timed else min(retained_count, context.window)


@inline
def _get_serialized_size(context: DetectorContext, retained_count: int, buffered_count: int) -> int:
    header_size = COUNTS_WIDTH + context.key_metadata_width + context.space.normalization_width
    record_width = context.space.column_count + context.metadata_width
    flags_size = round_up(retained_count, 8) // 8
    return header_size + (retained_count + buffered_count) * record_width + flags_size


@kernel
def serialize_key(context: DetectorContext, state: KeyState) -> None:
    """Append the key's state to `context.results`."""
    space, buffer, metadata_width = context.space, state.reorder_buffer, context.metadata_width
    column_count, width = space.column_count, space.column_count + metadata_width
    retained_count = _count_retained(context, state)
    buffered_count = buffer.end - buffer.first if context.is_timed else 0
    size = _get_serialized_size(context, retained_count, buffered_count)
    target = extend_buffer(context.results, size)
    target[size - 1] = 0  # the padding of the flags
    target[TOTAL_COUNT], target[CLASSIFIED_END] = get_total_count(state), state.classified_end
    if context.key_metadata_width:
        state.key_metadata.retained_count = retained_count
        state.key_metadata.buffered_count = buffered_count
        copy_items(target + COUNTS_WIDTH, state.key_metadata, context.key_metadata_width)
    normalization = cast_pointer(np.float64, target + (COUNTS_WIDTH + context.key_metadata_width))
    copy_items(normalization, state.normalization, space.normalization_width)
    # Store the history of the oldest record, from which the later shingles can be recomputed.
    for column in range(column_count if retained_count else 0):
        oldest, stride = get_values(state, state.slot_count - retained_count)
        history_length = space.shingle - 1
        history = oldest + (stride * column - history_length)
        copy_items(get_history(space, normalization, column), history, history_length)
    records = normalization + space.normalization_width
    reported_flags = cast_pointer(np.uint8, records + (retained_count + buffered_count) * width)
    for index in range(retained_count):
        position = state.slot_count - retained_count + index
        read_record(state, position, records + index * width)
        reported_flags[index] = state.reported_flags[get_ring_slot(position, state.capacity)]
    for index in range(buffered_count):
        record, row = records + (retained_count + index) * width, buffer.first + index
        copy_items(record, buffer.values + row * column_count, column_count)
        copy_items(record + column_count, buffer.metadata + row * metadata_width, metadata_width)


@kernel
def deserialize_key(
    context: DetectorContext, state: KeyState, source: Int64Pointer
) -> Int64Pointer:
    """Fill a new `state` from `source`. Return the start of the next key's data."""
    column_count, metadata_width = context.space.column_count, context.metadata_width
    width = column_count + metadata_width
    retained_count, buffered_count = min(source[TOTAL_COUNT], context.window), 0
    if context.key_metadata_width:
        fields = cast_pointer(np.int64, state.key_metadata)
        copy_items(fields, source + COUNTS_WIDTH, context.key_metadata_width)
        retained_count = state.key_metadata.retained_count
        buffered_count = state.key_metadata.buffered_count
    resize_ring(state, 0, round_up(retained_count, LANES))
    state.origin = state.start = source[TOTAL_COUNT] - retained_count
    state.classified_end = source[CLASSIFIED_END]
    normalization = cast_pointer(np.float64, source + (COUNTS_WIDTH + context.key_metadata_width))
    copy_items(state.normalization, normalization, context.space.normalization_width)
    records = normalization + context.space.normalization_width
    for index in range(retained_count):
        record = records + index * width
        store_records(state, record, record + column_count, metadata_width, 1)
    reported_flags = records + (retained_count + buffered_count) * width
    copy_items(state.reported_flags, reported_flags, retained_count)
    if buffered_count:
        buffer = state.reorder_buffer
        reserve_rows(buffer, buffered_count)
        for row in range(buffered_count):
            record = records + (retained_count + row) * width
            copy_items(buffer.values + row * column_count, record, column_count)
            copy_items(
                buffer.metadata + row * metadata_width, record + column_count, metadata_width
            )
        buffer.end = buffered_count
    return source + _get_serialized_size(context, retained_count, buffered_count)
