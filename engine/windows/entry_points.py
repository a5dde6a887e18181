"""The streaming engine's compiled entry points. Python passes structs by address."""

import numpy as np

from farpoint.engine.jit.allocation import Buffer, allocate, free, free_buffer
from farpoint.engine.jit.decorators import InputInts, InputRows, OutputInts, entry
from farpoint.engine.jit.pointers import cast_address, get_address, get_data_pointer
from farpoint.engine.spatial.neighbor_search import create_search, free_search
from farpoint.engine.state.context import DetectorContext, InputSlice
from farpoint.engine.state.key_metadata import get_schedule
from farpoint.engine.state.key_state import (
    KeyState,
    compute_capacity,
    free_key_state,
    get_total_count,
)
from farpoint.engine.state.state_serialization import deserialize_key, serialize_key
from farpoint.engine.windows.batch_dispatch import (
    BatchDescriptor,
    copy_results,
    finish_batch,
    open_key,
    select_key,
    start_batch,
)
from farpoint.engine.windows.count_windows import flush_count_windows, process_count_windows
from farpoint.engine.windows.indexing import count_unclassified


@entry
def open_context(context_address: int) -> None:
    """Allocate the context's working memory."""
    context = cast_address(DetectorContext, context_address)
    context.search = create_search(context.strictest_query.k + 1)
    context.input = allocate(InputSlice, 1)
    context.candidates, context.scratch = allocate(Buffer, 1), allocate(Buffer, 1)
    context.results, context.outliers = allocate(Buffer, 1), allocate(Buffer, 1)
    context.outlier_pairs, context.marked_records = allocate(Buffer, 1), allocate(Buffer, 1)
    context.release_times = allocate(Buffer, 1)
    # Named queries are faster with many records per pass, which need slots beyond the window.
    record_count = context.window * (1 + context.has_named_queries)
    context.full_capacity = 0 if context.is_timed else compute_capacity(record_count)


@entry
def close_context(context_address: int) -> None:
    context = cast_address(DetectorContext, context_address)
    free_search(context.search)
    free(context.input)
    for buffer in (
        context.candidates,
        context.scratch,
        context.release_times,
        context.results,
        context.outliers,
        context.outlier_pairs,
        context.marked_records,
    ):
        free_buffer(buffer)


@entry
def close_keys(state_addresses: InputInts) -> None:
    for key_index in range(len(state_addresses)):
        free_key_state(cast_address(KeyState, state_addresses[key_index]))


@entry
def process_batch(batch_address: int, points: InputRows) -> tuple[int, int]:
    """Process a batch for a single query with count windows, and return `finish_batch`'s sizes.

    If a row is invalid, process nothing, and return `~row` and the error code.
    """
    batch = cast_address(BatchDescriptor, batch_address)
    context = batch.context
    row, error_code = start_batch(batch, points)
    if row >= 0:
        return ~row, error_code
    for key_index in range(batch.key_count):
        state = select_key(batch, key_index, len(points))
        if context.flush_mode:
            flush_count_windows(context, state)
            batch.unclassified_count += count_unclassified(context, state)
        elif context.input.row_count:
            process_count_windows(context, state)
    return finish_batch(batch)


@entry
def read_results(context_address: int, output: OutputInts) -> None:
    """Copy the output of the last `process_batch` or `export_keys` call."""
    copy_results(cast_address(DetectorContext, context_address), get_data_pointer(np.int64, output))


@entry
def count_warming_keys(context_address: int, state_addresses: InputInts) -> int:
    context, count = cast_address(DetectorContext, context_address), 0
    for key_index in range(len(state_addresses)):
        state = cast_address(KeyState, state_addresses[key_index])
        if context.is_timed:
            metadata = state.key_metadata
            count += (
                not context.query_count
                or get_schedule(metadata, 0).warmup_end > metadata.closed_until
            )
        else:
            count += get_total_count(state) < context.warmup
    return count


@entry
def export_keys(context_address: int, state_addresses: InputInts) -> int:
    """Serialize the keys for `read_results`, and return the size in int64 items."""
    context = cast_address(DetectorContext, context_address)
    context.results.size = context.outliers.size = context.marked_records.size = 0
    for key_index in range(len(state_addresses)):
        serialize_key(context, cast_address(KeyState, state_addresses[key_index]))
    return int(context.results.size)


@entry
def import_keys(context_address: int, data: InputInts, state_addresses: OutputInts) -> None:
    """Create key states from the output of `export_keys`, and store their addresses."""
    context = cast_address(DetectorContext, context_address)
    source = get_data_pointer(np.int64, data)
    for key_index in range(len(state_addresses)):
        state = open_key(context)
        state_addresses[key_index] = get_address(state)
        source = deserialize_key(context, state, source)
