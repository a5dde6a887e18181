"""The entry point for time windows and named queries. It is compiled only if it is used."""

import numpy as np

from farpoint.engine.jit.allocation import get_scratch_array
from farpoint.engine.jit.decorators import InputInts, InputRows, entry, inline
from farpoint.engine.jit.pointers import Int64Pointer, cast_address, get_data_pointer, is_null
from farpoint.engine.windows.batch_dispatch import (
    BatchDescriptor,
    finish_batch,
    select_key,
    start_batch,
)
from farpoint.engine.windows.indexing import count_unclassified
from farpoint.engine.windows.multi_query import flush_named_queries, process_named_queries
from farpoint.engine.windows.time_batches import count_unclassified_by_time, process_key


@inline
def _process_by_count(batch: BatchDescriptor, row_count: int) -> None:
    context = batch.context
    for key_index in range(batch.key_count):
        state = select_key(batch, key_index, row_count)
        if context.flush_mode:
            flush_named_queries(context, state)
            batch.unclassified_count += count_unclassified(context, state)
        elif context.input.row_count:
            process_named_queries(context, state)


@inline
def _process_by_time(batch: BatchDescriptor, timestamps: Int64Pointer, row_count: int) -> None:
    context, release_times = batch.context, batch.release_times
    if is_null(release_times):
        release_times = get_scratch_array(context.release_times, np.int64, row_count)
    for key_index in range(batch.key_count):
        state = select_key(batch, key_index, row_count)
        if context.flush_mode or context.input.row_count:
            process_key(context, state, timestamps, release_times)
        if context.flush_mode:
            batch.unclassified_count += count_unclassified_by_time(context, state)


@entry
def process_batch(batch_address: int, points: InputRows, times: InputInts) -> tuple[int, int]:
    """Process a batch, and return the same as `entry_points.process_batch`."""
    batch = cast_address(BatchDescriptor, batch_address)
    row, error_code = start_batch(batch, points)
    if row >= 0:
        return ~row, error_code
    if not batch.context.is_timed:
        _process_by_count(batch, len(points))
    else:
        _process_by_time(batch, get_data_pointer(np.int64, times), len(points))
    return finish_batch(batch)
