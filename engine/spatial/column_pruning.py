"""A radius, and the columns that usually decide whether a point lies within it.

A column is *minor* while its whole range is tiny relative to the radius: a constant, a flag, a
fraction next to meters. Searches accumulate the other, *major* columns first. That partial rdist
can only be too small, by at most the rdist of the minor ranges, so only a result in that narrow
band needs the minor columns. Boxes are tested on still fewer columns: the *pruning* columns,
which have the widest ranges and do nearly all of the pruning.
"""

import numpy as np

from farpoint.engine.jit.allocation import allocate, free
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import FloatPointer, Int32Pointer, Struct, struct
from farpoint.engine.jit.simd import LANES
from farpoint.engine.spatial.box_tree import BoxTree, compute_column_range
from farpoint.engine.spatial.distance import L_INFINITY, accumulate_rdist, clamp_text_difference

_MINOR_FRACTION = 0.005  # of the limit, for all minor columns together
_ROUNDING_MARGIN = 1e-9  # far above the relative error of summing in another order


@struct
class RadiusBounds(Struct):
    """The offsets are those of columns in a tile."""

    limit: float  # the largest rdist of a neighbor
    accept_threshold: float  # the largest rdist over the major columns that guarantees a neighbor
    major_column_count: int
    major_offsets: Int32Pointer
    pruning_column_count: int
    pruning_offsets: Int32Pointer
    all_offsets: Int32Pointer
    column_ranges: FloatPointer


@kernel
def create_bounds(dim_count: int, limit: float) -> RadiusBounds:
    bounds: RadiusBounds = allocate(RadiusBounds, 1)
    bounds.limit = limit
    bounds.column_ranges = allocate(np.float64, dim_count)
    bounds.all_offsets = allocate(np.int32, 3 * dim_count)
    bounds.major_offsets = bounds.all_offsets + dim_count
    bounds.pruning_offsets = bounds.all_offsets + 2 * dim_count
    for dim in range(dim_count):
        bounds.all_offsets[dim] = LANES * dim
    return bounds


@inline
def free_bounds(bounds: RadiusBounds) -> None:
    free(bounds.all_offsets)
    free(bounds.column_ranges)
    free(bounds)


@kernel
def fit_bounds(bounds: RadiusBounds, tree: BoxTree) -> None:
    """Select the major and pruning columns. Call it whenever points were added to `tree`."""
    dim_count, norm, limit = tree.space.dim_count, tree.space.norm, bounds.limit
    max_range = 0.0
    for dim in range(dim_count):
        column_range = compute_column_range(tree, dim)
        bounds.column_ranges[dim] = clamp_text_difference(tree.space, dim, column_range)
        max_range = max(max_range, bounds.column_ranges[dim])
    minor_limit = limit if norm == L_INFINITY else _MINOR_FRACTION * limit / dim_count
    major_count, pruning_count, minor_rdist = 0, 0, 0.0
    for dim in range(dim_count):
        column_range = bounds.column_ranges[dim]
        column_rdist = accumulate_rdist(norm, 0.0, column_range)
        if column_rdist <= minor_limit and (major_count or dim < dim_count - 1):
            minor_rdist = accumulate_rdist(norm, minor_rdist, column_range)
        else:
            bounds.major_offsets[major_count] = LANES * dim
            major_count += 1
        if column_rdist > limit or (column_range >= max_range / 4 and (max_range > 0 or dim == 0)):
            bounds.pruning_offsets[pruning_count] = LANES * dim
            pruning_count += 1
    bounds.pruning_column_count = pruning_count
    is_exact = minor_rdist == 0 or norm == L_INFINITY
    bounds.major_column_count = major_count
    bounds.accept_threshold = limit if is_exact else (limit - minor_rdist) * (1 - _ROUNDING_MARGIN)
