"""Keeps reports valid across a gap in a key's records.

After a gap, a time window is nearly empty: by the definition, every normal record would be an
outlier, and a changed level would have no older records to differ from. So until the window has
refilled, an arrival is compared with as many records as the last one before the gap was.
"""

from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.state.context import DetectorContext, QueryParameters, get_query
from farpoint.engine.state.key_metadata import MIN_TIMESTAMP, get_schedule
from farpoint.engine.state.key_state import KeyState, get_total_count, resize_ring
from farpoint.engine.windows.window_bounds import (
    find_arrival_start,
    get_next_window_end,
    get_warmup_end,
)


@inline
def get_max_gap(query: QueryParameters) -> int:
    """Return the longest interval between two records that does not count as a gap."""
    return max(query.window // 2, query.slide)


@kernel
def start_refill(context: DetectorContext, state: KeyState, time: int) -> None:
    """Start the refill of each query for which the next record, at `time`, ends a gap."""
    metadata, last = state.key_metadata, state.slot_count - 1
    if not context.is_reporting or context.is_migrating or state.start == get_total_count(state):
        return
    for query_index in range(context.query_count + 1):
        query, schedule = get_query(context, query_index), get_schedule(metadata, query_index)
        if time - metadata.last_time > get_max_gap(query):
            schedule.refill_count = last - find_arrival_start(context, state, query_index, last)
            schedule.refill_end = time + query.window


@kernel
def restart_warmups(context: DetectorContext, state: KeyState, time: int) -> None:
    """Restart each query that has fewer than k records from before the gap that ends at `time`."""
    metadata, has_restarted = state.key_metadata, False
    for query_index in range(context.query_count if context.is_reporting else 0):
        query, schedule = get_query(context, query_index), get_schedule(metadata, query_index)
        if time - metadata.last_time <= get_max_gap(query) or schedule.warmup_end > time:
            continue
        if context.is_migrating:  # format 1 restarted after every gap
            first_time = time + max(query.warmup - query.slide, 0)
            schedule.warmup_end, has_restarted = get_next_window_end(query, first_time), True
        elif schedule.refill_count < query.k:
            schedule.warmup_end, has_restarted = get_warmup_end(context, query, time), True
            schedule.refill_end = MIN_TIMESTAMP
    if has_restarted:
        # Rebuild the neighbor state, which is not maintained while windows need no classification.
        resize_ring(state, get_total_count(state) - state.start, state.capacity)
