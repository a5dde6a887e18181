"""Sort nearby points into the same tiles, so that boxes are small and searches prune more.

In many streams, records that are close in time are close in space, and arrival order is as good
as any. So a block is sorted only after searches have wasted about as much on it as sorting costs.
The order of the slots affects only speed, never a result.
"""

import numpy as np

from farpoint.engine.jit.allocation import allocate, free
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import FloatPointer, Int32Pointer, copy_items, fill_items
from farpoint.engine.jit.simd import LANES, floor_log2
from farpoint.engine.spatial.box_tree import (
    GROUP_SIZE,
    BoxTree,
    fit_boxes,
    get_ring_slot,
    get_slot_offset,
)
from farpoint.engine.spatial.column_pruning import RadiusBounds

_MAX_BUCKET_COUNT = 1024
_SORT_COST_PER_GROUP = 64  # in tile scans


@inline
def _choose_split(tree: BoxTree, order: Int32Pointer, size: int) -> tuple[int, float, float, int]:
    """Return, from a sample: the widest dimension, the range of most points, and a part count."""
    dim_count, tiles = tree.space.dim_count, tree.tiles
    split_dim, low, high, max_width, second_width = order[0] % dim_count, -np.inf, np.inf, 0.0, 0.0
    for dim in range(dim_count):
        min_value, max_value = np.inf, -np.inf
        for sample in range(LANES):
            value = tiles[get_slot_offset(dim_count, order[sample * size // LANES]) + LANES * dim]
            min_value, max_value = min(min_value, value), max(max_value, value)
        width = max_value - min_value
        second_width = max(second_width, min(width, max_width))
        if width > max_width:
            split_dim, max_width = dim, width
            low, high = min_value - width / 2, max_value + width / 2
    part_count = 16 if max_width > 8 * second_width else 8 if max_width > 3 * second_width else 4
    return split_dim, low, high, part_count


@inline
def _sort_into_buckets(
    keys: FloatPointer,
    low: float,
    high: float,
    order: Int32Pointer,
    size: int,
    scratch: Int32Pointer,
    bucket_starts: Int32Pointer,
) -> None:
    """Counting-sort `order` into buckets that divide the range of `keys` evenly."""
    bucket_count = min(size, _MAX_BUCKET_COUNT)
    scale = bucket_count / (high - low)
    fill_items(bucket_starts, bucket_count + 1, 0)
    for index in range(size):
        scaled = (keys[index] - low) * scale
        keys[index] = min(scaled, bucket_count - 1.0) if scaled > 0 else 0.0  # NaN becomes 0 too
    for index in range(size):
        bucket_starts[int(keys[index]) + 1] += 1
    prefix_sum = 0
    for bucket in range(bucket_count):
        prefix_sum += bucket_starts[bucket]
        bucket_starts[bucket] = prefix_sum
    for index in range(size):
        bucket = int(keys[index])
        scratch[bucket_starts[bucket]] = order[index]
        bucket_starts[bucket] += 1
    copy_items(order, scratch, size)


@inline
def _partition_slots(
    tree: BoxTree,
    order: Int32Pointer,
    count: int,
    leaf_size: int,
    keys: FloatPointer,
    scratch: Int32Pointer,
) -> None:
    """Partition `order` like a k-d tree, at powers of two, until no part exceeds `leaf_size`."""
    dim_count, tiles = tree.space.dim_count, tree.tiles
    bucket_starts = allocate(np.int32, _MAX_BUCKET_COUNT + 1)
    spans = allocate(np.int32, count // LANES + 1)  # by tile: of the part that starts there
    spans[0] = 2 << floor_log2(max(count - 1, 1))
    start = 0
    while start < count:
        span = spans[start // LANES]
        size, part = min(span, count - start), order + start
        if size <= leaf_size:
            start += size
            continue
        dim, low, high, part_count = _choose_split(tree, part, size)
        min_key, max_key = np.inf, -np.inf
        for index in range(size):
            key = keys[index] = tiles[get_slot_offset(dim_count, part[index]) + LANES * dim]
            min_key, max_key = min(min_key, key), max(max_key, key)
        _sort_into_buckets(
            keys, max(low, min_key), min(high, max_key), part, size, scratch, bucket_starts
        )
        span = max(span // part_count, leaf_size)
        for part_start in range(start, start + size, span):
            spans[part_start // LANES] = span
    free(bucket_starts)
    free(spans)


@kernel
def sort_block_spatially(tree: BoxTree, start: int, count: int, leaf_size: int) -> None:
    """Reorder `count` slots from `start`, down to parts of `leaf_size`. Boxes become stale."""
    dim_count, tiles, positions = tree.space.dim_count, tree.tiles, tree.positions
    order, scratch = allocate(np.int32, count), allocate(np.int32, count)
    column = allocate(np.float64, count)
    for index in range(count):
        order[index] = start + index
    _partition_slots(tree, order, count, leaf_size, column, scratch)
    for dim in range(dim_count):
        for index in range(count):
            column[index] = tiles[get_slot_offset(dim_count, order[index]) + LANES * dim]
        for index in range(0, count, LANES):
            target = tiles + (get_slot_offset(dim_count, start + index) + LANES * dim)
            if index + LANES <= count:
                copy_items(target, column + index, LANES)
            else:
                copy_items(target, column + index, count - index)
    for index in range(count):
        scratch[index] = positions[order[index]]
    for index in range(count):
        positions[start + index] = scratch[index]
        tree.slots[get_ring_slot(scratch[index], tree.capacity)] = start + index
    free(order)
    free(scratch)
    free(column)


@kernel
def _sort_costly_ranges(tree: BoxTree, end: int, threshold: int, span: int) -> None:
    """Sort each slot range with at least `threshold` wasted scans per group, longest first."""
    while span >= GROUP_SIZE:
        group_count, log2_span = span // GROUP_SIZE, floor_log2(span)
        for start in range(0, tree.capacity - span + 1, span):
            first_group = start // GROUP_SIZE
            if tree.sorted_log2_sizes[first_group] >= log2_span or (
                start < tree.written_count and end < start + span
            ):
                continue
            wasted_scan_count = 0
            for group in range(first_group, first_group + group_count):
                wasted_scan_count += tree.wasted_scan_counts[group]
            if wasted_scan_count >= threshold * group_count:
                sort_block_spatially(tree, start, span, LANES)
                fit_boxes(tree, start, start + span)
                fill_items(tree.sorted_log2_sizes + first_group, group_count, log2_span)
                fill_items(tree.wasted_scan_counts + first_group, group_count, 0)
        span //= 4


@inline
def reorder_if_needed(tree: BoxTree, bounds: RadiusBounds, end: int, stripe_size: int) -> None:
    """Sort the ranges where that pays off. It is usually a no-op, so call it between searches.

    Slots from `end` to `tree.written_count` keep their order.
    """
    if tree.recent_wasted_scan_count > 2048 + tree.capacity // LANES:
        tree.recent_wasted_scan_count = 0
        # Searches read only the major columns, but sorting moves all columns.
        threshold = _SORT_COST_PER_GROUP * tree.space.dim_count // bounds.major_column_count
        span = min(stripe_size, tree.block_size) if stripe_size else tree.block_size
        _sort_costly_ranges(tree, end, threshold, span)
