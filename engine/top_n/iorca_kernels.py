"""The kernels of iorca.py. An *index* here is in the order of distance from the first pivot.

Bounds come from the triangle inequality, so they are computed on *lengths*: the square root of an
L2 rdist, or else the rdist itself. Each bound is widened for rounding before it prunes anything.
"""

import numpy as np

from farpoint.engine.jit.callbacks import invoke_callback
from farpoint.engine.jit.decorators import InputFloats, InputInts, OutputFloats, entry, inline
from farpoint.engine.jit.pointers import (
    FloatPointer,
    Int64Pointer,
    Struct,
    cast_address,
    get_data_pointer,
    struct,
)
from farpoint.engine.spatial.distance import (
    L2,
    MetricSpace,
    accumulate_rdist,
    clamp_text_difference,
)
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

CONTINUE, STOPPED, FAILED = range(3)

_UNDERFLOW_MARGIN = 1e-150  # the square of a smaller difference may underflow


@struct
class IorcaState(Struct):
    heap: TopNHeap
    record_count: int
    rows: Int64Pointer  # by index
    points: FloatPointer  # [index][dim], unless there is a callback
    callback_address: int  # of a NativeCallback of two rows that sets `callback_result`, or 0
    callback_result: float
    pivot_count: int
    pivot_lengths: FloatPointer  # [index][pivot]
    upper_bounds: FloatPointer  # by index: the record has k neighbors within this length
    has_shortcuts: int
    block_size: int
    processed_count: int  # candidates, counted from the far end
    pruned_count: int  # processed candidates that were pruned before their search ended
    distance_count: int


@inline
def _compute_rdist(state: IorcaState, index: int, other: int) -> float:
    """Return the rdist between two records, or NaN if the callback failed."""
    state.distance_count += 1
    if state.callback_address:
        state.callback_result = np.nan
        invoke_callback(state.callback_address, state.rows[index], state.rows[other])
        return state.callback_result
    space, rdist = state.heap.space, 0.0
    point = state.points + index * space.dim_count
    other_point = state.points + other * space.dim_count
    for dim in range(space.dim_count):
        difference = clamp_text_difference(space, dim, abs(point[dim] - other_point[dim]))
        rdist = accumulate_rdist(space.norm, rdist, difference)
    return rdist


@inline
def _rdist_to_length(space: MetricSpace, rdist: float) -> float:
    return float(np.sqrt(rdist)) if space.norm == L2 else rdist


@inline
def _compute_max_rdist(space: MetricSpace, length: float) -> float:
    return accumulate_rdist(space.norm, 0.0, length * (1 + ROUNDING_MARGIN) + _UNDERFLOW_MARGIN)


@inline
def _compute_min_rdist(space: MetricSpace, length: float, other_length: float) -> float:
    """Return a lower bound on the rdist between records at these lengths from one pivot."""
    difference = (
        abs(length - other_length) - ROUNDING_MARGIN * (length + other_length) - _UNDERFLOW_MARGIN
    )
    return accumulate_rdist(space.norm, 0.0, difference) if difference > 0 else 0.0


@inline
def _get_next_spiral_index(
    lengths: FloatPointer, stride: int, count: int, index: int, low: int, high: int
) -> int:
    """Return `low - 1` or `high + 1`, whichever has a length nearer to that of `index`."""
    if low == 0 or high == count - 1:
        return high + 1 if low == 0 else low - 1
    length = lengths[index * stride]
    is_lower_nearer = length - lengths[(low - 1) * stride] < lengths[(high + 1) * stride] - length
    return low - 1 if is_lower_nearer else high + 1


@entry
def compute_lengths(
    state_address: int, indices: InputInts, others: InputInts, lengths: OutputFloats
) -> int:
    """Write the length between each pair of `indices` and `others`. Return a status."""
    state = cast_address(IorcaState, state_address)
    for pair in range(len(lengths)):
        index, other = indices[pair], others[pair]
        rdist = 0.0 if index == other else _compute_rdist(state, index, other)
        if np.isnan(rdist):
            return FAILED
        lengths[pair] = _rdist_to_length(state.heap.space, rdist)
    return CONTINUE


@entry
def compute_pre_scores(
    state_address: int, sorted_lengths: InputFloats, scores: OutputFloats
) -> None:
    """PCV: score each record by its k nearest among the lengths from one pivot.

    No difference of two lengths exceeds the true distance, so no pre-score exceeds the true
    score, whether that is the k-th distance or the sum.
    """
    heap = cast_address(IorcaState, state_address).heap
    lengths = get_data_pointer(np.float64, sorted_lengths)
    for index in range(len(sorted_lengths)):
        low = high = index
        for neighbor_count in range(heap.k):
            other = _get_next_spiral_index(lengths, 1, len(sorted_lengths), index, low, high)
            low, high = min(low, other), max(high, other)
            min_rdist = _compute_min_rdist(heap.space, lengths[index], lengths[other])
            insert_distance(heap, neighbor_count, min_rdist)
        scores[index] = compute_score(heap)


@inline
def _is_excluded_by_pivots(state: IorcaState, index: int, other: int) -> bool:
    """Return whether a pivot shows that `other` is no nearer than the current k-th neighbor."""
    heap = state.heap
    for pivot in range(state.pivot_count):
        length = state.pivot_lengths[index * state.pivot_count + pivot]
        other_length = state.pivot_lengths[other * state.pivot_count + pivot]
        if _compute_min_rdist(heap.space, length, other_length) >= heap.nearest_rdists[heap.k - 1]:
            return True
    return False


@inline
def _is_bound_below_cutoff(state: IorcaState, index: int) -> bool:
    heap = state.heap
    max_score = compute_max_score(heap, _compute_max_rdist(heap.space, state.upper_bounds[index]))
    return is_below_cutoff(heap, max_score, state.rows[index])


@inline
def _run_spiral_search(state: IorcaState, index: int) -> int:
    """Search outward from a candidate until it is pruned (STOPPED), or its score is known."""
    heap, upper_bounds, row = state.heap, state.upper_bounds, state.rows[index]
    low, high, neighbor_count, k = index, index, 0, heap.k
    if state.has_shortcuts and _is_bound_below_cutoff(state, index):
        return STOPPED
    for _ in range(state.record_count - 1):
        other = _get_next_spiral_index(
            state.pivot_lengths, state.pivot_count, state.record_count, index, low, high
        )
        low, high = min(low, other), max(high, other)
        if (
            state.has_shortcuts
            and neighbor_count >= k
            and _is_excluded_by_pivots(state, index, other)
        ):
            continue
        rdist = _compute_rdist(state, index, other)
        if np.isnan(rdist):
            return FAILED
        if state.has_shortcuts:
            # `other` and its k neighbors are all within this length of the candidate.
            bound = _rdist_to_length(heap.space, rdist) + upper_bounds[other]
            upper_bounds[index] = min(upper_bounds[index], bound)
            if _is_bound_below_cutoff(state, index):
                return STOPPED
        neighbor_count += 1
        if neighbor_count > k and rdist >= heap.nearest_rdists[k - 1]:
            continue
        insert_distance(heap, neighbor_count - 1, rdist)
        if neighbor_count >= k:
            kth_length = _rdist_to_length(heap.space, heap.nearest_rdists[k - 1])
            upper_bounds[index] = min(upper_bounds[index], kth_length)
            if is_below_cutoff(heap, compute_score(heap), row):
                return STOPPED
    push_candidate(heap, compute_score(heap), row)
    return CONTINUE


@inline
def _can_prune_remaining(state: IorcaState, index: int) -> bool:
    """The stopping rule: all records up to `index` are close to the first pivot's neighbors."""
    heap, lengths, pivot_count = state.heap, state.pivot_lengths, state.pivot_count
    for neighbor in range(heap.k):
        length_via_pivot = lengths[index * pivot_count] + lengths[(neighbor + 1) * pivot_count]
        heap.nearest_rdists[neighbor] = _compute_max_rdist(heap.space, length_via_pivot)
    return compute_score(heap) < heap.cutoff


@entry
def process_candidates(state_address: int, candidate_count: int) -> int:
    """Process more candidates, farthest from the first pivot first. Return a status."""
    state = cast_address(IorcaState, state_address)
    for _ in range(min(candidate_count, state.record_count - state.processed_count)):
        index = state.record_count - 1 - state.processed_count
        if state.processed_count % state.block_size == 0:
            update_cutoff(state.heap)
            if _can_prune_remaining(state, index):
                return STOPPED
        status = _run_spiral_search(state, index)
        if status == FAILED:
            return FAILED
        state.pruned_count += status == STOPPED
        state.processed_count += 1
    return CONTINUE if state.processed_count < state.record_count else STOPPED
