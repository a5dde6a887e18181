"""Searches of a box tree match brute force, before and after spatial sorting."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from farpoint.engine.jit.allocation import allocate, free
from farpoint.engine.jit.decorators import InputRows, OutputFloats, entry
from farpoint.engine.jit.pointers import cast_address, fill_items, get_data_pointer
from farpoint.engine.jit.simd import LANES
from farpoint.engine.spatial.box_tree import (
    GROUP_SIZE,
    create_tree,
    extend_tree,
    fit_boxes,
    free_tree,
    get_point,
    round_up,
    write_points,
)
from farpoint.engine.spatial.column_pruning import create_bounds, fit_bounds, free_bounds
from farpoint.engine.spatial.distance import MetricSpace, find_max_rdist, rdist_to_distance
from farpoint.engine.spatial.metric_spaces import create_metric_space
from farpoint.engine.spatial.neighbor_search import (
    count_backward,
    count_forward,
    create_search,
    find_nearest,
    free_search,
)
from farpoint.engine.spatial.spatial_sort import sort_block_spatially
from support import strategies

SCIPY_METRICS = {"euclidean": "euclidean", "manhattan": "cityblock", "chebyshev": "chebyshev"}
LOG2_BLOCK_SIZE = 9
BLOCK_SIZE = 1 << LOG2_BLOCK_SIZE


@entry
def search_tree(
    space_address: int,
    points: InputRows,
    is_sorted: int,
    position: int,
    radius: float,
    start: int,
    end: int,
    k: int,
    nearest_distances: OutputFloats,
) -> tuple[int, int, int, int]:
    """Return the full count, the forward and backward counts up to k, and the oldest neighbor."""
    space, capacity = cast_address(MetricSpace, space_address), round_up(len(points), LANES)
    tiles = allocate(np.float64, capacity * space.dim_count)
    write_points(space, tiles, 0, get_data_pointer(np.float64, points), len(points))
    tree = create_tree(space, tiles, capacity, BLOCK_SIZE)
    extend_tree(tree, len(points))
    for block_start in range(0, len(points) - BLOCK_SIZE + 1 if is_sorted else 0, BLOCK_SIZE):
        sort_block_spatially(tree, block_start, BLOCK_SIZE, LANES)
        fit_boxes(tree, block_start, block_start + BLOCK_SIZE)
        log2_sizes = tree.sorted_log2_sizes + block_start // GROUP_SIZE
        fill_items(log2_sizes, BLOCK_SIZE // GROUP_SIZE, LOG2_BLOCK_SIZE)
    bounds, search = create_bounds(space.dim_count, find_max_rdist(space, radius)), create_search(k)
    fit_bounds(bounds, tree)
    search.point = get_point(tree, position)
    find_nearest(tree, search, bounds, bounds.limit, start, end, k)
    for index in range(k):
        nearest_distances[index] = rdist_to_distance(space, search.rdists[index])
    full_count = count_forward(tree, search, bounds, start, end, capacity + 1)
    forward_count = count_forward(tree, search, bounds, start, end, k)
    backward_count = count_backward(tree, search, bounds, start, end, k)
    oldest_position = search.oldest_position
    free_search(search)
    free_bounds(bounds)
    free_tree(tree)
    free(tiles)
    return full_count, forward_count, backward_count, oldest_position


@settings(max_examples=300)
@given(
    st.integers(0, 2**32),
    st.sampled_from(list(SCIPY_METRICS)),
    st.sampled_from(strategies.GENERATORS),
)
def test_counts_and_nearest_distances_match_brute_force(seed, metric, generator):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(1, rng.choice([40, 1_500, 9_000])))
    column_count = int(rng.choice([1, 2, 5, 19]))
    # Scaling some columns down makes them minor, for column pruning.
    points = generator(rng, row_count, column_count) * rng.choice([1, 1, 1e-3], column_count)
    position, start = rng.integers(row_count, size=2).tolist()
    end = int(rng.integers(start, row_count)) + 1
    k = min(int(rng.choice([1, 5, 200])), end - start)
    distances = cdist(points[[position]], points[start:end], SCIPY_METRICS[metric])[0]
    sorted_distances = np.sort(distances)
    radius = min(sorted_distances[int(rng.random() ** 3 * len(distances))], 1e300)  # on a record
    neighbors = start + np.flatnonzero(distances <= radius)
    space, nearest_distances = create_metric_space(metric, column_count), np.empty(k)
    for is_sorted in (False, True):
        full_count, forward_count, backward_count, oldest_position = search_tree(
            space.address, points, is_sorted, position, radius, start, end, k, nearest_distances
        )
        assert np.array_equal(np.sort(nearest_distances), sorted_distances[:k])
        assert full_count == len(neighbors)
        assert min(k, full_count) <= forward_count <= full_count
        assert min(k, full_count) <= backward_count <= (neighbors >= oldest_position).sum()
        assert oldest_position in neighbors or not len(neighbors)
