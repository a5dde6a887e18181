"""Minimal probing: decide whether a record has k neighbors, with as little search as possible.

After Bah et al., "An Effective Minimal Probing Approach With Micro-Cluster for Distance-Based
Outlier Detection in Data Streams" (2019). A record's later neighbors expire after it, so they are
counted first, and only once. With k of those it is a *strong inlier*, and is never examined again.
Otherwise the newest earlier neighbors complete the count; it is then a *trivial inlier*, and stays
in the expiry queue until one of them expires. The paper's method can miss outliers. Here no record
is classified as an inlier without k neighbors that are known to be in the window.
"""

import numpy as np

from farpoint.engine.jit.allocation import allocate, free
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import Int32Pointer, Struct, fill_items, prefetch, struct
from farpoint.engine.jit.simd import LANES
from farpoint.engine.mcmp.expiry_queue import (
    ExpiryQueue,
    create_queue,
    dequeue_inlier,
    enqueue_inlier,
    free_queue,
    rebase_queue,
)
from farpoint.engine.mcmp.micro_clusters import (
    MicroClusters,
    create_clusters,
    free_clusters,
    get_oldest_cluster_neighbor,
    join_cluster,
    locate_cells,
    rebase_clusters,
)
from farpoint.engine.spatial.box_tree import BoxTree, extend_tree, get_point, get_ring_slot
from farpoint.engine.spatial.column_pruning import (
    RadiusBounds,
    create_bounds,
    fit_bounds,
    free_bounds,
)
from farpoint.engine.spatial.neighbor_search import SearchState, count_backward, count_forward

_MAX_BACKOFF_CYCLES = 64

# The fields of a record's state. They are adjacent, so that they share a cache line.
LATER_COUNT = 0  # later neighbors found so far
PROBED_COUNT = 1  # later records searched so far
# A lower bound on k minus the earlier neighbors; if negative, the oldest neighbor's offset.
MISSING_COUNT = 2
_CLUSTER = 3
_RECORD_STATE_WIDTH = 4


@struct
class NeighborState(Struct):
    """What is known about the neighbors of each retained record."""

    tree: BoxTree
    bounds: RadiusBounds
    k: int
    record_states: Int32Pointer  # [ring slot][field]
    clusters: MicroClusters
    queue: ExpiryQueue
    saved_probe_count: int  # probes that clusters made unnecessary in this cycle
    backoff_cycles: int  # remaining cycles without clustering
    next_backoff_cycles: int


@kernel
def create_neighbor_state(tree: BoxTree, limit: float, k: int) -> NeighborState:
    neighbors: NeighborState = allocate(NeighborState, 1)
    bounds = create_bounds(tree.space.dim_count, limit)
    neighbors.tree, neighbors.bounds, neighbors.k = tree, bounds, k
    neighbors.record_states = allocate(np.int32, _RECORD_STATE_WIDTH * tree.capacity)
    neighbors.clusters = create_clusters(tree.space, limit, k, tree.capacity)
    neighbors.queue = create_queue(tree.capacity)
    return neighbors


@kernel
def free_neighbor_state(neighbors: NeighborState) -> None:
    free(neighbors.record_states)
    free_bounds(neighbors.bounds)
    free_clusters(neighbors.clusters)
    free_queue(neighbors.queue)
    free(neighbors)


@kernel
def rebase_neighbor_state(neighbors: NeighborState) -> None:
    """Start the ring buffer's next cycle."""
    capacity = neighbors.tree.capacity
    rebase_clusters(neighbors.clusters, capacity)
    rebase_queue(neighbors.queue)
    # Clusters rarely form in many dimensions. If they save too little, back off exponentially.
    if neighbors.backoff_cycles:
        neighbors.backoff_cycles -= 1
    elif neighbors.saved_probe_count < capacity // 8:
        neighbors.backoff_cycles = neighbors.next_backoff_cycles
        neighbors.next_backoff_cycles = min(4 * neighbors.backoff_cycles + 4, _MAX_BACKOFF_CYCLES)
    else:
        neighbors.next_backoff_cycles = 0
    neighbors.saved_probe_count = 0


@kernel
def index_records(neighbors: NeighborState, start: int, end: int) -> None:
    """Index the records in slots `[start, end)`, before `insert_record` is called for each."""
    tree = neighbors.tree
    extend_tree(tree, end)
    fit_bounds(neighbors.bounds, tree)
    first_state = neighbors.record_states + _RECORD_STATE_WIDTH * start
    fill_items(first_state, _RECORD_STATE_WIDTH * (end - start), 0)
    _locate_tile(neighbors, start)


@inline
def _locate_tile(neighbors: NeighborState, position: int) -> None:
    if neighbors.backoff_cycles:
        neighbors.clusters.on_grid_mask = 0
    else:
        tile = neighbors.tree.tiles + (position & -LANES) * neighbors.tree.space.dim_count
        locate_cells(neighbors.clusters, tile)


@inline
def insert_record(neighbors: NeighborState, position: int, start: int) -> bool:
    """Insert the next record. Return True if its cluster has k neighbors from `start` on."""
    if position % LANES == 0:
        _locate_tile(neighbors, position)
    cluster = join_cluster(neighbors.clusters, position)
    neighbors.record_states[_RECORD_STATE_WIDTH * position + _CLUSTER] = cluster
    oldest_neighbor = get_oldest_cluster_neighbor(neighbors.clusters, cluster, position)
    enqueue_inlier(neighbors.queue, position, oldest_neighbor)
    if oldest_neighbor < start:
        return False
    # The oldest neighbor now has k later neighbors: it is a strong inlier.
    dequeue_inlier(neighbors.queue, get_ring_slot(oldest_neighbor, neighbors.tree.capacity))
    neighbors.saved_probe_count += 1
    return True


@inline
def get_record_state(neighbors: NeighborState, position: int) -> Int32Pointer:
    return neighbors.record_states + _RECORD_STATE_WIDTH * get_ring_slot(
        position, neighbors.tree.capacity
    )


@inline
def probe_later(neighbors: NeighborState, search: SearchState, position: int, end: int) -> None:
    """Resume counting the record's later neighbors, up to `end` or until there are k."""
    record = get_record_state(neighbors, position)
    needed_count = neighbors.k - record[LATER_COUNT]
    first_unprobed = position + 1 + record[PROBED_COUNT]
    if needed_count > 0 and first_unprobed < end:
        search.point = get_point(neighbors.tree, position)
        record[LATER_COUNT] += count_forward(
            neighbors.tree, search, neighbors.bounds, first_unprobed, end, needed_count
        )
        record[PROBED_COUNT] = end - position - 1


@inline
def probe_earlier(neighbors: NeighborState, search: SearchState, position: int, start: int) -> bool:
    """Probe `[start, position)`, newest first. If the record is an inlier, queue it.

    Return True if it is an inlier.
    """
    tree, record = neighbors.tree, get_record_state(neighbors, position)
    # Earlier neighbors can only expire, so a count of them that was too low stays too low.
    if record[LATER_COUNT] < record[MISSING_COUNT]:
        return False
    oldest_neighbor = position + record[MISSING_COUNT]
    if not start <= oldest_neighbor < position:
        search.point, needed_count = get_point(tree, position), neighbors.k - record[LATER_COUNT]
        earlier_count = count_backward(
            tree, search, neighbors.bounds, start, position, needed_count
        )
        if earlier_count < needed_count:
            record[MISSING_COUNT] = neighbors.k - earlier_count
            return False
        oldest_neighbor = search.oldest_position
    enqueue_inlier(neighbors.queue, get_ring_slot(position, tree.capacity), oldest_neighbor)
    return True


@inline
def prefetch_record(neighbors: NeighborState, position: int) -> None:
    slot = get_ring_slot(position, neighbors.tree.capacity)
    prefetch(neighbors.record_states + _RECORD_STATE_WIDTH * slot)
    prefetch(neighbors.tree.slots + slot)


@inline
def is_inlier(
    neighbors: NeighborState, search: SearchState, position: int, start: int, end: int
) -> bool:
    """Classify an expired record in window `[start, end)`. A trivial inlier is queued again."""
    record = get_record_state(neighbors, position)
    oldest_neighbor = get_oldest_cluster_neighbor(neighbors.clusters, record[_CLUSTER], position)
    if oldest_neighbor >= start:
        slot = get_ring_slot(position, neighbors.tree.capacity)
        enqueue_inlier(neighbors.queue, slot, oldest_neighbor)
        return True
    probe_later(neighbors, search, position, end)
    return record[LATER_COUNT] >= neighbors.k or probe_earlier(neighbors, search, position, start)
