"""The spatial index: a ring buffer of tiles under a tree of bounding boxes.

A tile stores 16 points, column by column. A node stores the boxes of 16 tiles, or of 16 nodes of
the level below, in the same layout. So one vector operation handles a column of a tile or a node.

Positions here are relative to the start of the ring buffer's current cycle: those of the previous
cycle are negative. A point is written to its position's slot; spatial_sort.py may move it within
its block.
"""

import numpy as np

from farpoint.engine.jit.allocation import allocate, free
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import (
    BytePointer,
    FloatPointer,
    Int32Pointer,
    Int64Pointer,
    Struct,
    fill_items,
    struct,
)
from farpoint.engine.jit.simd import LANES, load, reduce_max, reduce_min
from farpoint.engine.spatial.distance import IDENTITY, MetricSpace, embed_record

GROUP_SIZE = LANES * LANES  # a group is the slots under one node of the lowest level
MAX_LEVEL_COUNT = 5
MIN_POSITION = -(2**30)
MAX_POSITION = 2**31 - 1


@struct
class BoxTree(Struct):
    space: MetricSpace
    capacity: int  # slots; a multiple of LANES
    block_size: int  # the maximum number of slots that are sorted together, and so reused together
    written_count: int  # slots filled in this cycle
    tiles: FloatPointer  # [tile][dim][lane]
    positions: Int32Pointer  # by slot
    slots: Int32Pointer  # by get_ring_slot(position)
    level_count: int
    first_nodes: Int64Pointer  # by level
    boxes: FloatPointer  # [node][dim][low, high][lane]
    sorted_log2_sizes: BytePointer  # by group: of the slot range that it was sorted in, or 0
    wasted_scan_counts: Int32Pointer  # by group: search work that sorting might have saved
    recent_wasted_scan_count: int  # in all groups, since sorting was last considered


@inline
def get_ring_slot(position: int, capacity: int) -> int:
    return position + (capacity & (position >> 63))


@inline
def round_up(value: int, multiple: int) -> int:
    return (value + multiple - 1) // multiple * multiple


@kernel
def rebase_positions(positions: Int32Pointer, count: int, capacity: int) -> None:
    """Make `positions` relative to the next cycle, so that 32 bits suffice for any stream."""
    for index in range(count):
        position = positions[index]
        positions[index] = (
            MAX_POSITION if position == MAX_POSITION else max(position - capacity, MIN_POSITION)
        )


@kernel
def create_tree(space: MetricSpace, tiles: FloatPointer, capacity: int, block_size: int) -> BoxTree:
    """Create an empty tree over `tiles`, which the caller fills and frees."""
    tree: BoxTree = allocate(BoxTree, 1)
    tree.space, tree.tiles, tree.capacity, tree.block_size = space, tiles, capacity, block_size
    tree.positions = allocate(np.int32, capacity)
    fill_items(tree.positions, capacity, MIN_POSITION)
    tree.slots = allocate(np.int32, capacity)
    tree.first_nodes = allocate(np.int64, MAX_LEVEL_COUNT + 1)
    node_count, level_width = 0, capacity // LANES
    while tree.level_count == 0 or (level_width > 1 and tree.level_count < MAX_LEVEL_COUNT):
        level_width = (level_width + LANES - 1) // LANES
        node_count += level_width
        tree.level_count += 1
        tree.first_nodes[tree.level_count] = node_count
    tree.boxes = allocate(np.float64, node_count * space.dim_count * 2 * LANES)
    for column in range(node_count * space.dim_count):
        fill_items(tree.boxes + 2 * LANES * column, LANES, np.inf)
        fill_items(tree.boxes + (2 * LANES * column + LANES), LANES, -np.inf)
    tree.sorted_log2_sizes = allocate(np.uint8, capacity // GROUP_SIZE + 1)
    tree.wasted_scan_counts = allocate(np.int32, capacity // GROUP_SIZE + 1)
    return tree


@kernel
def free_tree(tree: BoxTree) -> None:
    free(tree.positions)
    free(tree.slots)
    free(tree.first_nodes)
    free(tree.boxes)
    free(tree.sorted_log2_sizes)
    free(tree.wasted_scan_counts)
    free(tree)


@inline
def get_slot_offset(dim_count: int, slot: int) -> int:
    """Return the offset of a slot's first coordinate in the tiles. The stride is LANES."""
    return (slot & -LANES) * dim_count + (slot & (LANES - 1))


@inline
def get_node_boxes(tree: BoxTree, level: int, node: int) -> FloatPointer:
    return tree.boxes + (tree.first_nodes[level] + node) * tree.space.dim_count * 2 * LANES


@inline
def add_wasted_scans(tree: BoxTree, group: int, count: int) -> None:
    tree.wasted_scan_counts[group] += count
    tree.recent_wasted_scan_count += count


@inline
def compute_column_range(tree: BoxTree, dim: int) -> float:
    """Return an upper bound on the difference along `dim` between any two points in the tree."""
    low, high, top_level = np.inf, -np.inf, tree.level_count - 1
    for node in range(tree.first_nodes[top_level + 1] - tree.first_nodes[top_level]):
        box = get_node_boxes(tree, top_level, node) + 2 * LANES * dim
        low, high = min(low, reduce_min(load(box))), max(high, reduce_max(load(box + LANES)))
    return high - low


@inline
def get_point(tree: BoxTree, position: int) -> FloatPointer:
    """Return a pointer to a point in its tile. It is valid until the tree is next sorted."""
    slot = tree.slots[get_ring_slot(position, tree.capacity)]
    return tree.tiles + get_slot_offset(tree.space.dim_count, slot)


@kernel
def write_points(
    space: MetricSpace, tiles: FloatPointer, slot: int, values: FloatPointer, count: int
) -> None:
    """Embed `count` contiguous records into the slots from `slot` on."""
    column_count, index = space.column_count, 0
    while index < count:
        source = values + index * column_count
        target = tiles + get_slot_offset(space.dim_count, slot + index)
        if (slot + index) % LANES or count - index < LANES or space.embedding != IDENTITY:
            embed_record(space, source, target, LANES)
            index += 1
            continue
        for column in range(column_count):
            for lane in range(LANES):
                target[LANES * column + lane] = source[lane * column_count + column]
        index += LANES


@kernel
def fit_boxes(tree: BoxTree, start: int, end: int) -> None:
    """Recompute the boxes above slots `[start, end)`."""
    dim_count = tree.space.dim_count
    first, last = start // LANES, (end - 1) // LANES
    for level in range(tree.level_count):
        for child in range(first, last + 1):
            box = get_node_boxes(tree, level, child // LANES) + child % LANES
            if level == 0:
                lows, stride, highs_offset = tree.tiles + child * LANES * dim_count, LANES, 0
            else:
                lows, stride, highs_offset = (
                    get_node_boxes(tree, level - 1, child),
                    2 * LANES,
                    LANES,
                )
            for dim in range(dim_count):
                box[2 * LANES * dim] = reduce_min(load(lows + stride * dim))
                box[2 * LANES * dim + LANES] = reduce_max(
                    load(lows + (stride * dim + highs_offset))
                )
        first, last = first // LANES, last // LANES


@kernel
def extend_tree(tree: BoxTree, end: int) -> None:
    """Index the points that were written to the tiles since the last call, up to slot `end`."""
    start, positions, slots = tree.written_count, tree.positions, tree.slots
    for block_start in range(round_up(start, tree.block_size), end, tree.block_size):
        block_end = min(block_start + tree.block_size, tree.capacity)
        group_count = (block_end - block_start) // GROUP_SIZE
        fill_items(tree.sorted_log2_sizes + block_start // GROUP_SIZE, group_count, 0)
        fill_items(tree.wasted_scan_counts + block_start // GROUP_SIZE, group_count, 0)
    for slot in range(start, end):
        positions[slot] = slots[slot] = slot
    tree.written_count = end
    fit_boxes(tree, start, end)
