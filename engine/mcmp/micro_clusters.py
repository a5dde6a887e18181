"""Micro-clusters: sets of records that are all neighbors of each other, and so need no search.

The paper's cluster is a ball of radius R/2. Here it is a grid cell whose diagonal is just under R,
which gives the same guarantee and is found by hashing, without computing a distance.

A cluster *forms* around one record, *grows* as others join, and *shrinks* as its members leave
the window. It stores its newest k + 1 members. While the oldest of those is in the window, every
member has k neighbors. After that the cluster has *dissolved*, and its members are probed.
"""

import numpy as np

from farpoint.engine.jit.allocation import allocate, free
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import FloatPointer, Int32Pointer, Struct, fill_items, struct
from farpoint.engine.jit.simd import (
    LANES,
    absolute,
    add,
    floor,
    less_equal,
    load,
    multiply,
    splat,
    store,
    subtract,
)
from farpoint.engine.spatial.box_tree import MIN_POSITION, rebase_positions
from farpoint.engine.spatial.distance import L1, L2, MetricSpace

NO_CLUSTER = -1

# Within this many cells of zero, rounding moves a cell's edge by far less than the margin.
_MAX_CELL_COORDINATE = 2.0**28
_ROUNDING_MARGIN = 1 + 1e-6
_INVERSE_GOLDEN_RATIO = 0.6180339887498949  # its multiples hash adjacent cells evenly
_MAX_HIT_COUNT = 16


@struct
class MicroClusters(Struct):
    """A hash table with one cluster per entry. A collision can evict a rarely used cluster."""

    dim_count: int
    cells_per_unit: float
    table_size: int
    member_capacity: int  # k + 1
    cells: FloatPointer  # [cluster][dim]
    members: Int32Pointer  # [cluster][member_capacity]: a ring buffer of positions
    cursors: Int32Pointer  # the oldest member's index in that ring buffer
    first_members: Int32Pointer  # the position of the record that formed the cluster
    oldest_members: Int32Pointer  # the oldest stored member, once there are k + 1
    hit_counts: Int32Pointer  # records that joined, minus colliding records of other cells
    tile_cells: FloatPointer  # [dim][lane], of the last located tile; then its table indices
    on_grid_mask: int  # the lanes of that tile that have a cell


@kernel
def create_clusters(space: MetricSpace, limit: float, k: int, capacity: int) -> MicroClusters:
    clusters: MicroClusters = allocate(MicroClusters, 1)
    dim_count, side = space.dim_count, limit
    if space.norm == L2:
        side = np.sqrt(limit / dim_count)
    elif space.norm == L1:
        side = limit / dim_count
    # Near the ends of float64's range, rounding is too coarse for the margin: disable the grid.
    clusters.cells_per_unit = _ROUNDING_MARGIN / side if 1e-290 < limit < 1e290 else np.nan
    # At most capacity / k clusters can be full. The rest of the table reduces collisions.
    max_size = capacity * (16 + dim_count) // (8 * dim_count + 4 * k + 20)
    size = max(1, min(4 * capacity // k, max_size))
    clusters.dim_count, clusters.table_size, clusters.member_capacity = dim_count, size, k + 1
    clusters.cells = allocate(np.float64, size * dim_count)
    clusters.members = allocate(np.int32, size * (k + 5))
    clusters.first_members = clusters.members + size * (k + 1)
    clusters.oldest_members = clusters.first_members + size
    clusters.cursors = clusters.oldest_members + size
    clusters.hit_counts = clusters.cursors + size
    fill_items(clusters.members, size * (k + 3), MIN_POSITION)
    clusters.tile_cells = allocate(np.float64, (dim_count + 1) * LANES)
    return clusters


@inline
def free_clusters(clusters: MicroClusters) -> None:
    free(clusters.cells)
    free(clusters.members)
    free(clusters.tile_cells)
    free(clusters)


@inline
def rebase_clusters(clusters: MicroClusters, capacity: int) -> None:
    position_count = clusters.table_size * (clusters.member_capacity + 2)
    rebase_positions(clusters.members, position_count, capacity)


@inline
def locate_cells(clusters: MicroClusters, tile: FloatPointer) -> None:
    """Compute the cells and table indices of a tile's points, for `join_cluster`."""
    hashes, on_grid_mask, weight = splat(0.0), -1, _INVERSE_GOLDEN_RATIO
    for dim in range(clusters.dim_count):
        # Zero, a common value, lies in the middle of a cell.
        scaled = multiply(load(tile + LANES * dim), splat(clusters.cells_per_unit))
        cells = floor(add(scaled, splat(0.5)))
        store(clusters.tile_cells + LANES * dim, cells)
        on_grid_mask &= less_equal(absolute(cells), _MAX_CELL_COORDINATE)
        hashes = add(hashes, multiply(cells, splat(weight)))
        weight = weight * 97.3 - np.floor(weight * 97.3)
    indices = multiply(subtract(hashes, floor(hashes)), splat(clusters.table_size - 0.01))
    store(clusters.tile_cells + LANES * clusters.dim_count, indices)
    clusters.on_grid_mask = on_grid_mask


@inline
def join_cluster(clusters: MicroClusters, position: int) -> int:
    """Add the newest record to its cell's cluster, and return the cluster's index or NO_CLUSTER.

    If the table entry belongs to another cell, a new cluster evicts it when its hits run out.
    """
    lane, dim_count = position & (LANES - 1), clusters.dim_count
    if not clusters.on_grid_mask >> lane & 1:
        return NO_CLUSTER
    record_cell = clusters.tile_cells + lane
    cluster = int(record_cell[LANES * dim_count])
    cell, hit_count, dim = clusters.cells + cluster * dim_count, clusters.hit_counts[cluster], 0
    while dim < dim_count and cell[dim] == record_cell[LANES * dim]:
        dim += 1
    if dim < dim_count:
        if hit_count > 1:
            clusters.hit_counts[cluster] = hit_count - 1
            return NO_CLUSTER
        while dim < dim_count:
            cell[dim] = record_cell[LANES * dim]
            dim += 1
        clusters.first_members[cluster], hit_count = position, 0
    clusters.hit_counts[cluster] = min(hit_count + 1, _MAX_HIT_COUNT)
    members = clusters.members + cluster * clusters.member_capacity
    cursor = clusters.cursors[cluster]
    members[cursor] = position
    cursor = clusters.cursors[cluster] = cursor + 1 if cursor + 1 < clusters.member_capacity else 0
    clusters.oldest_members[cluster] = members[cursor]
    return cluster


@inline
def get_oldest_cluster_neighbor(clusters: MicroClusters, cluster: int, member: int) -> int:
    """Return the position from which on `member` has k neighbors in `cluster`, or MIN_POSITION."""
    if cluster == NO_CLUSTER:
        return MIN_POSITION
    oldest = clusters.oldest_members[cluster]
    # Records before the first member belonged to another cell with the same table index.
    return oldest if min(oldest, member) >= clusters.first_members[cluster] else MIN_POSITION
