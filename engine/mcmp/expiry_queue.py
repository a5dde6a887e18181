"""The queue of trivial inliers, which must be classified again when a neighbor expires.

Each entry stores the *oldest neighbor* that the inlier relies on, and expires when a window starts
after that position. The minimum of each group is stored too, so most groups are skipped.
"""

import numpy as np

from farpoint.engine.jit.allocation import allocate, free
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import Int32Pointer, Struct, fill_items, struct
from farpoint.engine.jit.simd import (
    LANES,
    find_first_lane,
    less_than_int,
    load_int,
    mask_lane_range,
    masked_minimum_int,
    reduce_min_int,
    splat_int,
)
from farpoint.engine.spatial.box_tree import GROUP_SIZE, MAX_POSITION, rebase_positions, round_up


@struct
class ExpiryQueue(Struct):
    capacity: int
    group_count: int
    oldest_neighbors: Int32Pointer  # by ring slot; MAX_POSITION for a record that is not queued
    group_minimums: Int32Pointer  # by group: a lower bound on its `oldest_neighbors`


@kernel
def create_queue(capacity: int) -> ExpiryQueue:
    queue: ExpiryQueue = allocate(ExpiryQueue, 1)
    queue.capacity, queue.group_count = capacity, round_up(capacity // GROUP_SIZE + 1, LANES)
    queue.oldest_neighbors = allocate(np.int32, capacity + queue.group_count)
    queue.group_minimums = queue.oldest_neighbors + capacity
    fill_items(queue.oldest_neighbors, capacity + queue.group_count, MAX_POSITION)
    return queue


@inline
def free_queue(queue: ExpiryQueue) -> None:
    free(queue.oldest_neighbors)
    free(queue)


@inline
def rebase_queue(queue: ExpiryQueue) -> None:
    rebase_positions(queue.oldest_neighbors, queue.capacity + queue.group_count, queue.capacity)


@inline
def enqueue_inlier(queue: ExpiryQueue, slot: int, oldest_neighbor: int) -> None:
    """Queue the record in `slot`. With MIN_POSITION, it expires at the next window."""
    queue.oldest_neighbors[slot] = oldest_neighbor
    queue.group_minimums[slot >> 8] = min(queue.group_minimums[slot >> 8], oldest_neighbor)


@inline
def dequeue_inlier(queue: ExpiryQueue, slot: int) -> None:
    queue.oldest_neighbors[slot] = MAX_POSITION


@inline
def _pop_expired_in_cycle(
    queue: ExpiryQueue,
    cycle_start: int,
    expiry_end: int,
    start: int,
    end: int,
    expired: Int32Pointer,
) -> int:
    """Pop the expired records of the cycle whose slot 0 is position `cycle_start`."""
    oldest_neighbors, count = queue.oldest_neighbors, 0
    low, high = max(start - cycle_start, 0), min(end - cycle_start, queue.capacity)
    for first_group in range(
        low // GROUP_SIZE & -LANES, round_up(high, GROUP_SIZE) // GROUP_SIZE, LANES
    ):
        group_mask = less_than_int(load_int(queue.group_minimums + first_group), expiry_end)
        group_mask &= mask_lane_range(
            low // GROUP_SIZE - first_group, (high - 1) // GROUP_SIZE + 1 - first_group
        )
        while group_mask:
            group = first_group + find_first_lane(group_mask)
            group_mask &= group_mask - 1
            minimums = splat_int(MAX_POSITION)
            group_end = min((group + 1) * GROUP_SIZE, queue.capacity)
            for tile_start in range(group * GROUP_SIZE, group_end, LANES):
                tile_neighbors = load_int(oldest_neighbors + tile_start)
                expired_mask = less_than_int(tile_neighbors, expiry_end)
                if expired_mask:
                    expired_mask &= mask_lane_range(low - tile_start, high - tile_start)
                minimums = masked_minimum_int(minimums, tile_neighbors, ~expired_mask)
                while expired_mask:
                    slot = tile_start + find_first_lane(expired_mask)
                    expired_mask &= expired_mask - 1
                    oldest_neighbors[slot], expired[count] = MAX_POSITION, cycle_start + slot
                    count += 1
            queue.group_minimums[group] = reduce_min_int(minimums)
    return count


@kernel
def pop_expired(
    queue: ExpiryQueue, expiry_end: int, start: int, end: int, expired: Int32Pointer
) -> int:
    """Remove the records in `[start, end)` whose oldest neighbor is before `expiry_end`.

    Write their positions to `expired` in ascending order, and return their count.
    """
    count = 0
    for cycle_start in range(-queue.capacity if start < 0 else 0, 1, queue.capacity):
        count += _pop_expired_in_cycle(queue, cycle_start, expiry_end, start, end, expired + count)
    return count
