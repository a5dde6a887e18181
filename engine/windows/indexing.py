"""Indexes and calibrates a key, for count windows and time windows."""

from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import is_null
from farpoint.engine.mcmp.expiry_queue import dequeue_inlier
from farpoint.engine.mcmp.minimal_probing import create_neighbor_state, index_records
from farpoint.engine.mcmp.outlier_cache import create_outlier_cache
from farpoint.engine.spatial.box_tree import MAX_POSITION, create_tree
from farpoint.engine.spatial.distance import IDENTITY, find_max_rdist
from farpoint.engine.state.context import DetectorContext, get_radius
from farpoint.engine.state.key_state import KeyState, get_block_size, get_total_count, resize_ring
from farpoint.engine.windows.calibration import fit_radius, fit_scales
from farpoint.engine.windows.single_query import register_record


@kernel
def build_index(context: DetectorContext, state: KeyState, count: int) -> None:
    """Create the key's derived state, and index its first `count` records."""
    state.tree = create_tree(
        context.space, state.tiles, state.capacity, get_block_size(state.capacity)
    )
    limit = find_max_rdist(context.space, get_radius(context, state, context.strictest_query))
    state.neighbors = create_neighbor_state(state.tree, limit, context.strictest_query.k)
    state.outlier_cache = create_outlier_cache()
    skips_clusters = context.is_clustering_disabled or context.has_named_queries
    state.neighbors.backoff_cycles = MAX_POSITION if skips_clusters else 0
    if count:
        index_records(state.neighbors, 0, count)


@kernel
def update_index(
    context: DetectorContext, state: KeyState, first_new: int, has_windows: bool
) -> None:
    """Index the records from `first_new` on. After a rebuild, the next window probes all again."""
    if is_null(state.tree):
        build_index(context, state, first_new)
        for position in range(first_new if has_windows else 0):
            register_record(context, state, position, 0, True)
            if state.reported_flags[position]:
                dequeue_inlier(state.neighbors.queue, position)
    if first_new < state.slot_count:
        index_records(state.neighbors, first_new, state.slot_count)


@kernel
def calibrate_key(
    context: DetectorContext, state: KeyState, retained_count: int, is_first: bool
) -> None:
    """Fit the scales and the radius. The retained records move to the start of the ring buffer."""
    reference_count = retained_count if is_first else max(retained_count // 2, context.k + 1)
    start = state.slot_count - retained_count
    fit_scales(state, start, reference_count, is_first, context.mask_width > 0)
    resize_ring(state, retained_count, state.capacity)
    window_size = retained_count if context.is_timed else context.window
    recent_count = retained_count if is_first else min(retained_count, max(window_size // 4, 1))
    if is_first and context.space.embedding != IDENTITY:
        # An unscaled radius has no lower bound, and the first arrivals lag by half of the records.
        reference_count = max(retained_count // 2, context.k + 1)
    context.search.distance_count += fit_radius(
        state, reference_count, recent_count, context.k, is_first
    )


@inline
def count_unclassified(context: DetectorContext, state: KeyState) -> int:
    """Return the key's record count if it is too small to classify, and otherwise 0."""
    total_count = get_total_count(state)
    return total_count if total_count <= context.k else 0
