"""Splits a batch by key for the compiled engine, and returns its results."""

import numpy as np

from farpoint.engine.jit.allocation import allocate, free
from farpoint.engine.jit.decorators import InputRows, inline, kernel
from farpoint.engine.jit.pointers import (
    FloatPointer,
    Int64Pointer,
    Struct,
    cast_address,
    copy_items,
    get_address,
    get_data_pointer,
    is_null,
    struct,
)
from farpoint.engine.spatial.metric_spaces import find_next_invalid_row
from farpoint.engine.state.context import NO_TRIGGER, DetectorContext
from farpoint.engine.state.key_metadata import create_key_metadata
from farpoint.engine.state.key_state import KeyState, create_key_state
from farpoint.engine.state.reorder_buffer import create_reorder_buffer

OUTPUT_CAPACITY = 2_048


@struct
class BatchDescriptor(Struct):
    """All arguments of a batch except its points and times."""

    context: DetectorContext
    key_count: int
    state_addresses: Int64Pointer  # by key: the address of its KeyState, or 0 until it has one
    key_indices: Int64Pointer  # by row; unused if there is one key
    source_ids: FloatPointer
    unclassified_count: int
    output: Int64Pointer  # results that fit are copied here, which saves a `read_results` call
    rows: Int64Pointer  # sorted by key; null if there is one key
    row_ends: Int64Pointer  # by key: the end of its range in `rows`
    # For time windows.
    release_times: Int64Pointer  # output by row, or null: see time_batches.process_key
    marked_size: int  # items at the end of the results that are late or future-dated records


@kernel
def open_key(context: DetectorContext) -> KeyState:
    """Create the state of a new key, with the optional parts that `context` needs."""
    state = create_key_state(context.space, context.metadata_width)
    if context.key_metadata_width:
        state.key_metadata = create_key_metadata(context.query_count)
    if context.is_timed:
        state.reorder_buffer = create_reorder_buffer(
            context.space.column_count, context.metadata_width
        )
    return state


@inline
def _sort_by_key(batch: BatchDescriptor, row_count: int) -> None:
    key_indices, key_count = batch.key_indices, batch.key_count
    for row in range(row_count):
        if not 0 <= key_indices[row] < key_count:
            raise IndexError("A key index is out of range for `keys`.")
    rows = batch.rows = allocate(np.int64, row_count)
    row_ends = batch.row_ends = allocate(np.int64, key_count + 1)
    for row in range(row_count):
        row_ends[key_indices[row] + 1] += 1
    for key_index in range(key_count):
        row_ends[key_index + 1] += row_ends[key_index]
    for row in range(row_count):
        rows[row_ends[key_indices[row]]] = row
        row_ends[key_indices[row]] += 1


@inline
def start_batch(batch: BatchDescriptor, points: InputRows) -> tuple[int, int]:
    """Validate and sort the batch. Return the first invalid row, or -1, and its error code."""
    context = batch.context
    row, error_code = find_next_invalid_row(points, context.space.embedding, 0)
    if row < 0:
        context.results.size = context.outliers.size = context.marked_records.size = 0
        context.input.values = get_data_pointer(np.float64, points)
        context.input.source_ids = batch.source_ids
        if batch.key_count > 1:
            _sort_by_key(batch, len(points))
    return row, error_code


@inline
def select_key(batch: BatchDescriptor, key_index: int, row_count: int) -> KeyState:
    """Point the context at a key's rows, and return its state: null if it never had records."""
    context, start = batch.context, 0
    if not is_null(batch.rows):
        start = batch.row_ends[key_index - 1] if key_index else 0
        row_count = batch.row_ends[key_index] - start
    context.key_index = key_index
    context.flush_trigger = key_index if context.flush_mode and not context.is_timed else NO_TRIGGER
    context.input.rows, context.input.row_count = batch.rows + start, row_count
    if row_count and batch.state_addresses[key_index] == 0:
        batch.state_addresses[key_index] = get_address(open_key(context))
    state: KeyState = cast_address(KeyState, batch.state_addresses[key_index])
    return state


@inline
def copy_results(context: DetectorContext, target: Int64Pointer) -> None:
    for buffer in (context.results, context.outliers, context.marked_records):
        copy_items(target, buffer.data, buffer.size)
        target = target + buffer.size


@inline
def finish_batch(batch: BatchDescriptor) -> tuple[int, int]:
    """Return the total size of the output, and the size of its first part, the result rows."""
    context = batch.context
    free(batch.rows)
    free(batch.row_ends)
    batch.marked_size = context.marked_records.size
    size = context.results.size + context.outliers.size + context.marked_records.size
    if size <= OUTPUT_CAPACITY:
        copy_results(context, batch.output)
    return size, context.results.size
