"""The kernels of tree_search.py. After `finalize_tree`, a position equals its slot."""

import numpy as np

from farpoint.engine.jit.decorators import (
    InputFloats,
    InputInts,
    OutputFloats,
    entry,
    inline,
    kernel,
)
from farpoint.engine.jit.pointers import (
    BytePointer,
    Int32Pointer,
    Struct,
    cast_address,
    copy_items,
    get_address,
    get_data_pointer,
    is_null,
    struct,
)
from farpoint.engine.jit.simd import LANES, floor_log2, store
from farpoint.engine.spatial.box_tree import (
    GROUP_SIZE,
    BoxTree,
    create_tree,
    extend_tree,
    fit_boxes,
    free_tree,
    get_node_boxes,
    get_point,
    round_up,
)
from farpoint.engine.spatial.column_pruning import (
    RadiusBounds,
    create_bounds,
    fit_bounds,
    free_bounds,
)
from farpoint.engine.spatial.distance import (
    MetricSpace,
    accumulate_rdist,
    clamp_text_difference,
    compute_rdists,
    find_max_rdist,
)
from farpoint.engine.spatial.neighbor_search import (
    SearchState,
    count_backward,
    count_forward,
    create_search,
    find_nearest,
    free_search,
)
from farpoint.engine.spatial.spatial_sort import sort_block_spatially
from farpoint.engine.top_n.heap import (
    ROUNDING_MARGIN,
    TopNHeap,
    compute_max_score,
    compute_score,
    insert_distance,
    is_below_cutoff,
    push_candidate,
    update_cutoff,
)


@struct
class TreeWorkerState(Struct):
    """The state of one thread of a ranking."""

    heap: TopNHeap
    tree: BoxTree  # a shallow copy for this thread, since searches write to the struct
    hub_tree: BoxTree  # or null
    rows: Int32Pointer  # by slot
    visited_flags: BytePointer  # by slot
    search: SearchState
    fitted_cutoff: float  # the cutoff that the bounds were computed for
    exclusive_bounds: RadiusBounds  # k neighbors within it imply a score below the cutoff
    inclusive_bounds: RadiusBounds  # k neighbors within it imply a score of at most the cutoff


@entry
def open_tree(space_address: int, tiles_address: int, record_count: int) -> int:
    """Create a tree over the tiles, and return its address."""
    capacity = round_up(record_count, LANES)
    space, tiles = cast_address(MetricSpace, space_address), cast_address(np.float64, tiles_address)
    tree = create_tree(space, tiles, capacity, capacity)
    extend_tree(tree, record_count)
    return get_address(tree)


@entry
def close_tree(tree_address: int) -> None:
    free_tree(cast_address(BoxTree, tree_address))


@entry
def sort_range(tree_address: int, start: int, count: int, leaf_size: int) -> None:
    sort_block_spatially(cast_address(BoxTree, tree_address), start, count, leaf_size)


@entry
def finalize_tree(tree_address: int, rows_address: int) -> None:
    """After sorting: write each slot's row, renumber the positions, and fit the boxes."""
    tree = cast_address(BoxTree, tree_address)
    copy_items(cast_address(np.int32, rows_address), tree.positions, tree.written_count)
    for slot in range(tree.written_count):
        tree.positions[slot] = tree.slots[slot] = slot
    fit_boxes(tree, 0, tree.written_count)


@entry
def compute_diameters(tree_address: int, span: int, diameters: OutputFloats) -> None:
    """For each segment of `span` slots, write an upper bound on the rdist between its points."""
    tree = cast_address(BoxTree, tree_address)
    space = tree.space
    for segment in range(len(diameters)):
        first_tile = segment * span // LANES
        end_tile = min((segment + 1) * span, tree.capacity) // LANES
        rdist = 0.0
        for dim in range(space.dim_count):
            low, high = np.inf, -np.inf
            for tile in range(first_tile, end_tile):
                box = get_node_boxes(tree, 0, tile // LANES) + (2 * LANES * dim + tile % LANES)
                low, high = min(low, box[0]), max(high, box[LANES])
            rdist = accumulate_rdist(
                space.norm, rdist, clamp_text_difference(space, dim, high - low)
            )
        diameters[segment] = rdist


@entry
def compute_rdists_from(tree_address: int, point_tile: InputFloats, rdists: OutputFloats) -> None:
    """Write the rdist from the first point of `point_tile` to each slot."""
    tree, point = cast_address(BoxTree, tree_address), get_data_pointer(np.float64, point_tile)
    space, target = tree.space, get_data_pointer(np.float64, rdists)
    bounds = create_bounds(space.dim_count, np.inf)
    for slot in range(0, tree.capacity, LANES):
        tile = tree.tiles + slot * space.dim_count
        tile_rdists = compute_rdists(
            space, space.norm, point, tile, False, bounds.all_offsets, space.dim_count, np.inf
        )
        store(target + slot, tile_rdists)
    free_bounds(bounds)


@entry
def open_worker(worker_address: int) -> None:
    worker = cast_address(TreeWorkerState, worker_address)
    dim_count = worker.tree.space.dim_count
    worker.search, worker.fitted_cutoff = create_search(worker.heap.k + 1), np.nan
    worker.exclusive_bounds = create_bounds(dim_count, -1.0)
    worker.inclusive_bounds = create_bounds(dim_count, -1.0)


@entry
def close_worker(worker_address: int) -> int:
    """Free the worker's memory, and return the number of distances that it computed."""
    worker = cast_address(TreeWorkerState, worker_address)
    distance_count: int = worker.search.distance_count
    free_search(worker.search)
    free_bounds(worker.exclusive_bounds)
    free_bounds(worker.inclusive_bounds)
    return distance_count


@kernel
def _fit_bounds_to_cutoff(worker: TreeWorkerState) -> None:
    heap = worker.heap
    radius = worker.fitted_cutoff = heap.cutoff
    if heap.is_sum_score:
        radius = (
            min(radius, 1e308) / heap.k * (1 - ROUNDING_MARGIN)
            if radius > 1e-290
            else min(radius, 0.0)
        )
    worker.inclusive_bounds.limit = find_max_rdist(heap.space, radius)
    worker.exclusive_bounds.limit = find_max_rdist(heap.space, np.nextafter(radius, -np.inf))
    fit_bounds(worker.inclusive_bounds, worker.tree)
    fit_bounds(worker.exclusive_bounds, worker.tree)


@inline
def _has_k_neighbors(worker: TreeWorkerState, bounds: RadiusBounds, slot: int, span: int) -> bool:
    """ORCA's pruning rule: look for k neighbors in the hubs, or `span` slots around `slot`."""
    tree, search, needed_count = worker.tree, worker.search, worker.heap.k + 1  # it matches itself
    if bounds.limit < 0:
        return False
    hub_tree = worker.hub_tree
    if (
        not is_null(hub_tree)
        and count_forward(hub_tree, search, bounds, 0, hub_tree.written_count, needed_count)
        >= needed_count
    ):
        return True
    start, end, next_span = slot & -LANES, slot & -LANES, GROUP_SIZE
    while needed_count > 0 and end - start < min(span, tree.written_count):
        low = slot & -next_span
        high = min(low + next_span, tree.written_count)
        needed_count -= count_forward(tree, search, bounds, end, high, needed_count)
        if needed_count > 0:
            needed_count -= count_backward(tree, search, bounds, low, start, needed_count)
        if next_span >= span:
            break
        start, end, next_span = low, high, LANES * next_span
    return needed_count <= 0


@kernel
def _process_candidate(worker: TreeWorkerState, slot: int) -> None:
    heap, tree, search, row = worker.heap, worker.tree, worker.search, worker.rows[slot]
    if heap.cutoff != worker.fitted_cutoff:
        _fit_bounds_to_cutoff(worker)
    bounds = worker.inclusive_bounds if row > heap.cutoff_row else worker.exclusive_bounds
    search.point = get_point(tree, slot)
    k, span = heap.k, max(GROUP_SIZE, 4 << floor_log2(heap.k))
    if _has_k_neighbors(worker, bounds, slot, span if heap.is_sum_score else tree.written_count):
        return
    # The nearest records in any segment give an upper bound on the score, so widen the segment
    # until that bound is below the cutoff or the segment is the whole tree.
    kth_rdist = np.inf
    while True:
        start = slot & -span
        end = min(start + span, tree.written_count)
        if end - start > k:
            kth_rdist = find_nearest(tree, search, bounds, kth_rdist, start, end, k + 1)
            heap.nearest_rdists[k - 1] = kth_rdist
            if heap.is_sum_score:
                _insert_neighbor_rdists(heap, search)
            score = compute_score(heap)
            if is_below_cutoff(heap, score, row):
                return
            if span >= tree.written_count:
                push_candidate(heap, score, row)
                update_cutoff(heap)
                return
        span *= 8


@inline
def _insert_neighbor_rdists(heap: TopNHeap, search: SearchState) -> None:
    """Sort the k + 1 rdists of `search` into the heap, except the candidate's 0 to itself."""
    neighbor_count, has_skipped_self = 0, False
    for index in range(heap.k + 1):
        if search.rdists[index] == 0 and not has_skipped_self:
            has_skipped_self = True
        else:
            insert_distance(heap, neighbor_count, search.rdists[index])
            neighbor_count += 1


@entry
def process_segments(
    worker_address: int, starts: InputInts, span: int, diameters: InputFloats
) -> int:
    """Process segments of slots, widest first. Return 1 if the remaining ones can be pruned."""
    worker = cast_address(TreeWorkerState, worker_address)
    for segment in range(len(starts)):
        max_score = compute_max_score(worker.heap, diameters[segment])
        if max_score < worker.heap.cutoff:
            return 1
        for slot in range(starts[segment], min(starts[segment] + span, worker.tree.written_count)):
            if not worker.visited_flags[slot] and not is_below_cutoff(
                worker.heap, max_score, worker.rows[slot]
            ):
                worker.visited_flags[slot] = 1
                _process_candidate(worker, slot)
    return 0
