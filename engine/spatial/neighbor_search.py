"""Neighbor search in a range of positions: count the neighbors of a point, or find its nearest."""

import numpy as np

from farpoint.engine.jit.allocation import allocate, free
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import FloatPointer, Struct, struct
from farpoint.engine.jit.simd import (
    LANES,
    compress_store,
    convert_to_float,
    count_lanes,
    find_first_lane,
    find_last_lane,
    less_equal,
    less_than_int,
    load_int,
    mask_lane_range,
    masked_minimum_int,
    reduce_min_int,
    splat_int,
)
from farpoint.engine.spatial.box_tree import (
    GROUP_SIZE,
    MAX_POSITION,
    BoxTree,
    add_wasted_scans,
    get_node_boxes,
)
from farpoint.engine.spatial.column_pruning import RadiusBounds
from farpoint.engine.spatial.distance import L1, L2, L_INFINITY, compute_rdists
from farpoint.engine.spatial.quickselect import select_smallest

FORWARD, BACKWARD = 1, -1
_SELECTING, _COLLECTING = -1, -2  # modes, stored in `SearchState.listed_count`


@struct
class SearchState(Struct):
    """The query point and the matches of a search. Each thread needs a separate one."""

    point: FloatPointer
    bounds: RadiusBounds
    limit: float  # `bounds.limit`; in a nearest-neighbor search, a bound that shrinks
    match_count: int
    oldest_position: int  # among the counted neighbors
    rdists: FloatPointer  # of the matches, in a nearest-neighbor search
    scratch: FloatPointer  # for quickselect, or listed or collected positions
    listed_count: int  # positions in `scratch`, newest first; a negative mode unless listing
    distance_count: int


@inline
def _get_max_match_count(k: int) -> int:
    return 2 * k + 128


@kernel
def create_search(k: int) -> SearchState:
    """Create the state for searches of up to `k` nearest neighbors."""
    search: SearchState = allocate(SearchState, 1)
    search.rdists = allocate(np.float64, _get_max_match_count(k) + 3 * LANES)
    search.scratch = allocate(np.float64, _get_max_match_count(k) + 3 * LANES)
    return search


@kernel
def free_search(search: SearchState) -> None:
    free(search.rdists)
    free(search.scratch)
    free(search)


@inline
def insert_position(search: SearchState, position: float, k: int) -> None:
    """Add to the list of the newest k positions. It is sorted, to be independent of slot order."""
    positions, index = search.scratch, search.listed_count
    while index and positions[index - 1] < position:
        positions[index] = positions[index - 1]
        index -= 1
    positions[index], search.listed_count = position, min(search.listed_count + 1, k)


@kernel
def _insert_tile_positions(
    search: SearchState, first_slot: int, mask: int, tree: BoxTree, k: int
) -> None:
    while mask:
        insert_position(search, float(tree.positions[first_slot + find_first_lane(mask)]), k)
        mask &= mask - 1


@inline
def _scan_group(
    tree: BoxTree,
    search: SearchState,
    norm: int,
    group: int,
    tile_mask: int,
    start: int,
    end: int,
    step: int,
    k: int,
    is_nearest: bool,
) -> bool:
    """Scan the tiles of `group` in `tile_mask`. Return True if the search is complete."""
    space, point, bounds = tree.space, search.point, search.bounds
    dim_count, limit, match_count = space.dim_count, search.limit, search.match_count
    first_tile = tree.tiles + group * GROUP_SIZE * dim_count
    oldest_positions, scan_count, wasted_count = splat_int(search.oldest_position), 0, 0
    if is_nearest:  # it needs complete rdists
        accept_threshold = -1.0 if bounds.major_column_count < dim_count else np.inf
    else:
        accept_threshold = bounds.accept_threshold
    while tile_mask and (is_nearest or match_count < k):
        tile_index = find_first_lane(tile_mask) if step == FORWARD else find_last_lane(tile_mask)
        tile_mask ^= 1 << tile_index
        tile = first_tile + tile_index * LANES * dim_count
        first_slot = group * GROUP_SIZE + tile_index * LANES
        rdists = compute_rdists(
            tree.space,
            norm,
            point,
            tile,
            False,
            bounds.major_offsets,
            bounds.major_column_count,
            limit,
        )
        positions = load_int(tree.positions + first_slot)
        match_mask = (
            less_equal(rdists, limit)
            & less_than_int(positions, end)
            & ~less_than_int(positions, start)
        )
        if accept_threshold < limit and match_mask & ~less_equal(rdists, accept_threshold):
            rdists = compute_rdists(
                tree.space, norm, point, tile, False, bounds.all_offsets, dim_count, limit
            )
            match_mask &= less_equal(rdists, limit)
        scan_count += 1
        wasted_count += count_lanes(match_mask) < 2
        if not is_nearest:
            match_count += count_lanes(match_mask)
            oldest_positions = masked_minimum_int(oldest_positions, positions, match_mask)
        elif search.listed_count >= 0:
            outside_mask = match_mask & ~less_equal(rdists, bounds.limit)
            _insert_tile_positions(search, first_slot, outside_mask, tree, k)
        elif search.listed_count == _COLLECTING:
            compress_store(search.scratch + match_count, convert_to_float(positions), match_mask)
            match_count += compress_store(search.rdists + match_count, rdists, match_mask)
        else:
            match_count += compress_store(search.rdists + match_count, rdists, match_mask)
            if match_count >= _get_max_match_count(k):
                # With k matches, only a record nearer than the k-th can change the result.
                kth_rdist = select_smallest(search.rdists, match_count, k, search.scratch)
                match_count, limit = k, np.nextafter(kth_rdist, -np.inf)
    search.match_count, search.limit = match_count, limit
    if step == BACKWARD and not is_nearest:
        search.oldest_position = reduce_min_int(oldest_positions)
    search.distance_count += LANES * scan_count
    # A few tiles without matches are normal. Many mean that their boxes are too large to prune.
    add_wasted_scans(tree, group, wasted_count * wasted_count // LANES)
    return match_count >= k and not is_nearest


@inline
def _traverse_tree(
    tree: BoxTree,
    search: SearchState,
    norm: int,
    cycle_start: int,
    start: int,
    end: int,
    step: int,
    k: int,
    is_nearest: bool,
) -> bool:
    """Scan the tiles that may have neighbors at positions `[start, end)`, all of one cycle.

    The traversal begins at the nearest positions, and ascends the tree only as it moves away from
    them. Return True if the search is complete.
    """
    low, high = start - cycle_start, end - 1 - cycle_start
    first_tile = (low & -(1 << tree.sorted_log2_sizes[low // GROUP_SIZE])) // LANES
    last_tile = (high | ((1 << tree.sorted_log2_sizes[high // GROUP_SIZE]) - 1)) // LANES
    level = top_level = sibling_count = 0
    child = first_tile if step == FORWARD else last_tile
    mask_stack = 0  # 16 bits for each level above: its unvisited children
    while True:
        node, shift = child >> 4, 4 * level
        base = node << 4
        min_child, max_child = (
            (child, last_tile >> shift) if step == FORWARD else (first_tile >> shift, child)
        )
        child_mask = mask_lane_range(min_child - base, max_child + 1 - base)
        if count_lanes(child_mask) > 2:
            boxes = get_node_boxes(tree, level, node)
            offsets, offset_count = (
                search.bounds.pruning_offsets,
                search.bounds.pruning_column_count,
            )
            rdists = compute_rdists(
                tree.space, norm, search.point, boxes, True, offsets, offset_count, search.limit
            )
            child_mask &= less_equal(rdists, search.limit)
        if level:
            sibling_count = count_lanes(child_mask)
        else:
            add_wasted_scans(tree, node, sibling_count * sibling_count >> 7)
        if level == 0:
            if child_mask and _scan_group(
                tree, search, norm, node, child_mask, start, end, step, k, is_nearest
            ):
                return True
            child_mask = 0
        while child_mask == 0 and level < top_level:
            level, node = level + 1, node >> 4
            child_mask, mask_stack = mask_stack & 0xFFFF, mask_stack >> LANES
        if child_mask:
            lane = find_first_lane(child_mask) if step == FORWARD else find_last_lane(child_mask)
            mask_stack = (mask_stack << LANES) | (child_mask ^ (1 << lane))
            level -= 1
            child = (((node << 4) + lane) << 4) + (0 if step == FORWARD else LANES - 1)
        elif node == (last_tile if step == FORWARD else first_tile) >> (4 * level + 4):
            return False
        elif level + 1 < tree.level_count:
            level = top_level = level + 1
            child = node + step
        else:
            child = ((node + step) << 4) + (0 if step == FORWARD else LANES - 1)


@inline
def _search_with_norm(
    tree: BoxTree,
    search: SearchState,
    norm: int,
    start: int,
    end: int,
    step: int,
    k: int,
    is_nearest: bool,
) -> None:
    while start < end:
        low, high = start, end
        if start < 0 < end:
            low, high = (start, 0) if step == FORWARD else (0, end)
        cycle_start = -tree.capacity if low < 0 else 0
        if _traverse_tree(tree, search, norm, cycle_start, low, high, step, k, is_nearest):
            return
        start, end = (high, end) if step == FORWARD else (start, low)


@inline
def _search_range(
    tree: BoxTree, search: SearchState, start: int, end: int, step: int, k: int, is_nearest: bool
) -> None:
    # Each branch is specialized for one norm, which keeps that condition out of the inner loops.
    if tree.space.norm == L2:
        _search_with_norm(tree, search, L2, start, end, step, k, is_nearest)
    elif tree.space.norm == L1:
        _search_with_norm(tree, search, L1, start, end, step, k, is_nearest)
    else:
        _search_with_norm(tree, search, L_INFINITY, start, end, step, k, is_nearest)


@kernel
def count_forward(
    tree: BoxTree, search: SearchState, bounds: RadiusBounds, start: int, end: int, k: int
) -> int:
    """Count the neighbors at positions `[start, end)`. The count is exact if it is below `k`."""
    search.bounds, search.limit, search.match_count = bounds, bounds.limit, 0
    _search_range(tree, search, start, end, FORWARD, k, False)
    return search.match_count


@kernel
def count_backward(
    tree: BoxTree, search: SearchState, bounds: RadiusBounds, start: int, end: int, k: int
) -> int:
    """Count like `count_forward`, but newest first, and set `search.oldest_position`."""
    search.bounds, search.limit, search.match_count = bounds, bounds.limit, 0
    search.oldest_position = MAX_POSITION
    _search_range(tree, search, start, end, BACKWARD, k, False)
    return search.match_count


@kernel
def _search_nearest(
    tree: BoxTree, search: SearchState, limit: float, start: int, end: int, k: int
) -> None:
    search.limit, search.match_count = limit, 0
    _search_range(tree, search, start, end, BACKWARD, k, True)


@inline
def list_outside_radius(
    tree: BoxTree, search: SearchState, kth_rdist: float, start: int, end: int, k: int
) -> None:
    """After `find_nearest`, list up to k records outside the radius but within `kth_rdist`."""
    search.listed_count = 0
    _search_nearest(tree, search, kth_rdist, start, end, k)


@inline
def collect_matches(
    tree: BoxTree, search: SearchState, bounds: RadiusBounds, limit: float, start: int, end: int
) -> int:
    """Store every rdist within `limit` in `search.rdists`, and its position in `search.scratch`.

    Both arrays need a capacity of `end - start + LANES`. Return the number of matches.
    """
    search.bounds, search.listed_count = bounds, _COLLECTING
    _search_nearest(tree, search, limit, start, end, 0)
    return search.match_count


@kernel
def find_nearest_within(
    tree: BoxTree,
    search: SearchState,
    bounds: RadiusBounds,
    limit: float,
    start: int,
    end: int,
    k: int,
) -> float:
    """Return the k-th smallest rdist to positions `[start, end)`, or -1 if it is above `limit`."""
    search.bounds, search.listed_count = bounds, _SELECTING
    _search_nearest(tree, search, limit, start, end, k)
    if search.match_count >= k:
        return select_smallest(search.rdists, search.match_count, k, search.scratch)
    return -1.0


@kernel
def find_nearest(
    tree: BoxTree,
    search: SearchState,
    bounds: RadiusBounds,
    estimate: float,
    start: int,
    end: int,
    k: int,
) -> float:
    """Return the k-th smallest rdist to `[start, end)`, and put the k smallest in `search.rdists`.

    The range must have at least k records. An `estimate` slightly above the result is fastest.
    """
    growth = 2.0
    while True:
        kth_rdist = find_nearest_within(tree, search, bounds, estimate, start, end, k)
        if kth_rdist >= 0:
            return kth_rdist
        estimate = estimate * growth if estimate > 0 else np.inf
        growth *= growth
