"""Which records a window or an arrival is classified against, and when windows end."""

from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.state.context import (
    EXPIRY,
    PROVISIONAL_FLUSH,
    WARMUP,
    DetectorContext,
    QueryParameters,
    get_coordinate,
    get_query,
)
from farpoint.engine.state.key_metadata import MAX_TIMESTAMP, get_schedule
from farpoint.engine.state.key_state import KeyState

NO_CAUSE = -1


@inline
def get_next_window_end(query: QueryParameters, coordinate: int) -> int:
    """Return the first window end after `coordinate`."""
    return coordinate + 1 + (query.window - coordinate - 1) % query.slide


@inline
def get_warmup_end(context: DetectorContext, query: QueryParameters, first_coordinate: int) -> int:
    """Return the end of the first window of a key that starts at `first_coordinate`."""
    length = query.warmup - 1
    if context.is_timed and context.is_reporting and not context.is_migrating:
        # End it up to a slide earlier, so that it still contains the first record.
        length = min(length, max(query.window - query.slide, query.window // 2))
    return get_next_window_end(query, first_coordinate + length)


@kernel
def _search_times(context: DetectorContext, state: KeyState, time: int) -> int:
    low, high = state.start - state.origin, state.slot_count
    while low < high:
        middle = (low + high) >> 1
        if get_coordinate(context, state, middle) < time:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def find_first_position(context: DetectorContext, state: KeyState, coordinate: int) -> int:
    """Return the first retained position at or after `coordinate`."""
    if context.is_timed:
        return _search_times(context, state, coordinate)
    return min(max(coordinate, state.start) - state.origin, state.slot_count)


@inline
def _count_refill(context: DetectorContext, state: KeyState, query_index: int, time: int) -> int:
    if not context.is_timed:
        return 0
    schedule = get_schedule(state.key_metadata, query_index)
    return schedule.refill_count if time < schedule.refill_end else 0


@inline
def extend_for_refill(
    context: DetectorContext, state: KeyState, query_index: int, position: int, start: int
) -> int:
    """Return `start`, or an earlier start if the record at `position` follows a gap."""
    count = _count_refill(context, state, query_index, get_coordinate(context, state, position))
    return max(min(start, position - count), state.start - state.origin) if count else start


@kernel
def find_arrival_start(
    context: DetectorContext, state: KeyState, query_index: int, position: int
) -> int:
    """Return the start of the range that a query classifies an arrival against."""
    oldest = get_coordinate(context, state, position) + 1 - get_query(context, query_index).window
    start = find_first_position(context, state, oldest)
    return extend_for_refill(context, state, query_index, position, start)


@kernel
def find_oldest_neighbor(
    context: DetectorContext, state: KeyState, position: int, coordinate: int
) -> int:
    """Return the first position from `coordinate` on, or an earlier one that a refill needs."""
    start = find_first_position(context, state, coordinate)
    for query_index in range(context.query_count + 1 if context.is_timed else 0):
        start = extend_for_refill(context, state, query_index, position, start)
    return start


@inline
def find_lag_end(context: DetectorContext, state: KeyState, position: int, lag: int) -> int:
    """Return the end of the records that precede the one at `position` by more than `lag`."""
    if not lag:
        return position
    return find_first_position(context, state, get_coordinate(context, state, position) - lag)


@inline
def find_arrival_end(
    context: DetectorContext, state: KeyState, query: QueryParameters, position: int, start: int
) -> int:
    """Return the end of the range from `start` that an arrival is classified against.

    While the window is filling, the lag grows in proportion.
    """
    if not query.lag:
        return position
    span = get_coordinate(context, state, position) + 1 - get_coordinate(context, state, start)
    lag = query.lag if span >= query.window else int(float(query.lag) * span / query.window)
    return max(find_lag_end(context, state, position, lag), start + query.k)


@kernel
def schedule_warmups(context: DetectorContext, state: KeyState, closed_until: int) -> None:
    """Start each query that is new to the key at the first window that the records cover."""
    for query_index in range(context.query_count):
        schedule = get_schedule(state.key_metadata, query_index)
        if schedule.warmup_end == MAX_TIMESTAMP:
            query = get_query(context, query_index)
            oldest = get_coordinate(context, state, state.start - state.origin)
            schedule.warmup_end = max(
                get_warmup_end(context, query, oldest), get_next_window_end(query, closed_until)
            )


@inline
def needs_window_classification(
    context: DetectorContext, state: KeyState, closed_until: int
) -> bool:
    """Return whether later windows can have results. Without expiry, only a warm-up window can."""
    is_needed = not context.is_reporting
    for query_index in range(context.query_count):
        has_expiry = get_query(context, query_index).has_expiry != 0
        is_warming = get_schedule(state.key_metadata, query_index).warmup_end > closed_until
        is_needed |= has_expiry or is_warming
    return is_needed


@inline
def get_window_cause(
    context: DetectorContext, state: KeyState, query_index: int, window_end: int
) -> int:
    """Return the cause of a window's reports, or NO_CAUSE if it must not report."""
    schedule = get_schedule(state.key_metadata, query_index)
    if window_end <= schedule.warmup_end:
        return WARMUP
    can_report = (
        get_query(context, query_index).has_expiry != 0
        and window_end > schedule.refill_end
        and context.flush_mode != PROVISIONAL_FLUSH
    )
    return EXPIRY if can_report or not context.is_reporting else NO_CAUSE


@inline
def has_unclassified_records(
    context: DetectorContext, state: KeyState, query_index: int, closed_until: int
) -> bool:
    """Return whether the newest record is in none of the query's closed windows."""
    last_coordinate = get_coordinate(context, state, state.slot_count - 1)
    next_end = get_next_window_end(get_query(context, query_index), last_coordinate)
    return max(next_end, get_schedule(state.key_metadata, query_index).warmup_end) > closed_until
