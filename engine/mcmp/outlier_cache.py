"""A cache of the previous window's outliers, for short slides.

An outlier stays one until a new record arrives within its radius. When a slide adds few records,
comparing each of them with all cached outliers is cheaper than probing every outlier.
"""

import numpy as np

from farpoint.engine.jit.allocation import (
    Buffer,
    allocate,
    extend_buffer,
    free,
    free_buffer,
    get_scratch_array,
)
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import FloatPointer, Int32Pointer, Struct, copy_items, struct
from farpoint.engine.jit.simd import LANES, find_first_lane, less_equal, mask_first_lanes
from farpoint.engine.mcmp.expiry_queue import enqueue_inlier
from farpoint.engine.mcmp.minimal_probing import NeighborState
from farpoint.engine.spatial.box_tree import (
    MIN_POSITION,
    get_point,
    get_ring_slot,
    get_slot_offset,
    round_up,
)
from farpoint.engine.spatial.distance import compute_rdists
from farpoint.engine.spatial.neighbor_search import SearchState

MAX_CACHED_SLIDE = 64


@struct
class OutlierCache(Struct):
    positions: Buffer  # absolute and ascending; ~position for an outlier that was queued again
    tile_buffer: Buffer
    tiles: FloatPointer  # the outliers' points, in `tile_buffer`


@inline
def create_outlier_cache() -> OutlierCache:
    cache: OutlierCache = allocate(OutlierCache, 1)
    cache.positions, cache.tile_buffer = allocate(Buffer, 1), allocate(Buffer, 1)
    return cache


@inline
def free_outlier_cache(cache: OutlierCache) -> None:
    free_buffer(cache.positions)
    free_buffer(cache.tile_buffer)
    free(cache)


@kernel
def requeue_nearby_outliers(
    cache: OutlierCache,
    neighbors: NeighborState,
    search: SearchState,
    origin: int,
    position: int,
    start: int,
) -> None:
    """Queue the cached outliers from `start` on that may be neighbors of `position`."""
    tree, bounds, cached = neighbors.tree, neighbors.bounds, cache.positions
    space, point = tree.space, get_point(tree, position)
    for first in range(0, cached.size, LANES):
        tile, offsets = cache.tiles + first * space.dim_count, bounds.major_offsets
        rdists = compute_rdists(
            space, space.norm, point, tile, False, offsets, bounds.major_column_count, bounds.limit
        )
        match_mask = less_equal(rdists, bounds.limit) & mask_first_lanes(cached.size - first)
        while match_mask:
            index = first + find_first_lane(match_mask)
            match_mask &= match_mask - 1
            outlier = cached.data[index]
            if outlier >= origin + start:
                slot = get_ring_slot(outlier - origin, tree.capacity)
                enqueue_inlier(neighbors.queue, slot, MIN_POSITION)
                cached.data[index] = ~outlier
    search.distance_count += cached.size


@kernel
def merge_outliers(
    cache: OutlierCache,
    origin: int,
    start: int,
    new_outliers: Int32Pointer,
    new_count: int,
    output: Buffer,
) -> None:
    """Append to `output` the cached outliers that remain valid, merged with `new_outliers`."""
    cached, cached_count = cache.positions.data, cache.positions.size
    target, written_count, cached_index = extend_buffer(output, cached_count + new_count), 0, 0
    for new_index in range(new_count + 1):
        next_new = origin + new_outliers[new_index] if new_index < new_count else 2**62
        while cached_index < cached_count and cached[cached_index] < next_new:
            target[written_count] = cached[cached_index]
            written_count += cached[cached_index] >= origin + start
            cached_index += 1
        if new_index < new_count:
            target[written_count] = next_new
            written_count += 1
    output.size -= cached_count + new_count - written_count


@kernel
def cache_outliers(
    cache: OutlierCache, neighbors: NeighborState, origin: int, output: Buffer, first: int
) -> None:
    """Replace the cache with the outliers in `output` from index `first` on."""
    outliers, count, cached = output.data + first, output.size - first, cache.positions
    is_unchanged = count == cached.size
    for index in range(count if is_unchanged else 0):
        is_unchanged &= max(cached.data[index], ~cached.data[index]) == outliers[index]
    cached.size = 0
    copy_items(extend_buffer(cached, count), outliers, count)
    if is_unchanged:
        return
    dim_count = neighbors.tree.space.dim_count
    cache.tiles = get_scratch_array(
        cache.tile_buffer, np.float64, round_up(count, LANES) * dim_count
    )
    for index in range(count):
        point = get_point(neighbors.tree, outliers[index] - origin)
        target = cache.tiles + get_slot_offset(dim_count, index)
        for offset in range(0, LANES * dim_count, LANES):
            target[offset] = point[offset]
