"""Cache-blocked probing for many columns, where loading the window from memory dominates.

Many records are probed together, one cache-sized stripe of the window at a time. The results are
stored in each record's state, so the classification that follows needs no search.
"""

import numpy as np

from farpoint.engine.jit.allocation import allocate, free
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import Int32Pointer, is_null
from farpoint.engine.jit.simd import LANES, floor_log2
from farpoint.engine.mcmp.minimal_probing import (
    LATER_COUNT,
    MISSING_COUNT,
    PROBED_COUNT,
    NeighborState,
    get_record_state,
    probe_later,
)
from farpoint.engine.spatial.box_tree import get_point
from farpoint.engine.spatial.neighbor_search import SearchState, count_backward

_MIN_COLUMN_COUNT = 64
_VALUES_PER_STRIPE = 32_768


@inline
def get_stripe_size(neighbors: NeighborState) -> int:
    """Return the number of records per stripe, or 0 if blocked probing would not be faster."""
    column_count = neighbors.bounds.major_column_count
    if column_count < _MIN_COLUMN_COUNT:
        return 0
    return max(LANES, 1 << floor_log2(_VALUES_PER_STRIPE // column_count))


@kernel
def probe_later_blocked(
    neighbors: NeighborState, search: SearchState, positions: Int32Pointer, count: int, end: int
) -> None:
    """Count later neighbors up to `end`, for `count` ascending `positions`."""
    stripe_size, first_unprobed = get_stripe_size(neighbors), end
    for index in range(count):
        probed_count = get_record_state(neighbors, positions[index])[PROBED_COUNT]
        first_unprobed = min(first_unprobed, positions[index] + 1 + probed_count)
    for high in range(
        (first_unprobed & -stripe_size) + stripe_size, end + stripe_size, stripe_size
    ):
        for index in range(count):
            if positions[index] >= high:
                break
            probe_later(neighbors, search, positions[index], min(high, end))


@kernel
def probe_earlier_blocked(
    neighbors: NeighborState,
    search: SearchState,
    positions: Int32Pointer,
    count: int,
    start: int,
    starts: Int32Pointer,
) -> None:
    """Search for the earlier neighbors that `count` ascending `positions` still need.

    Each search goes back to the record's entry in `starts`, or to `start` if `starts` is null.
    """
    tree, stripe_size = neighbors.tree, get_stripe_size(neighbors)
    needed_counts = allocate(np.int32, count)
    for index in range(count):
        record = get_record_state(neighbors, positions[index])
        may_be_inlier = record[LATER_COUNT] >= record[MISSING_COUNT]
        needed_counts[index] = neighbors.k - record[LATER_COUNT] if may_be_inlier else 0
    for low in range(positions[count - 1] & -stripe_size, start - stripe_size, -stripe_size):
        for index in range(count - 1, -1, -1):
            position = positions[index]
            if position < low:
                break
            if needed_counts[index] <= 0:
                continue
            search.point = get_point(tree, position)
            oldest = start if is_null(starts) else starts[index]
            high, record = min(low + stripe_size, position), get_record_state(neighbors, position)
            needed_counts[index] -= count_backward(
                tree, search, neighbors.bounds, max(low, oldest), high, needed_counts[index]
            )
            if needed_counts[index] <= 0:
                record[MISSING_COUNT] = search.oldest_position - position
            elif low <= oldest:
                record[MISSING_COUNT] = record[LATER_COUNT] + needed_counts[index]
                needed_counts[index] = 0
    free(needed_counts)
