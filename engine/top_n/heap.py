"""The n highest scores so far, and the cutoff that a candidate must exceed to enter them."""

import numpy as np

from farpoint.engine.config.top_n import TopSettings
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import (
    FloatPointer,
    Int64Pointer,
    Struct,
    get_array_address,
    struct,
)
from farpoint.engine.results import Top
from farpoint.engine.spatial.distance import MetricSpace, rdist_to_distance

MAX_ROW = 2**62  # as `cutoff_row`, it lets every tie pass
ROUNDING_MARGIN = 1e-6  # far above the relative error of a distance, even one computed in float32


@struct
class TopNHeap(Struct):
    space: MetricSpace
    k: int
    is_sum_score: int
    capacity: int
    size: int
    scores: FloatPointer  # a min-heap: the lowest-ranked record is first
    rows: Int64Pointer
    cutoff: float
    cutoff_row: int  # a score equal to the cutoff is pruned if its row is above this
    nearest_rdists: FloatPointer  # the candidate's k smallest so far, ascending


@inline
def _ranks_lower(score: float, row: int, other_score: float, other_row: int) -> bool:
    return score < other_score or (score == other_score and row > other_row)


@inline
def is_below_cutoff(heap: TopNHeap, score: float, row: int) -> bool:
    """Return whether a record with at most this score cannot be in the top n."""
    return _ranks_lower(score, row, heap.cutoff, heap.cutoff_row)


@inline
def insert_distance(heap: TopNHeap, previous_count: int, rdist: float) -> None:
    """Insert `rdist` into `nearest_rdists`, after `previous_count` earlier insertions."""
    index, nearest_rdists = min(previous_count, heap.k), heap.nearest_rdists
    while index and nearest_rdists[index - 1] > rdist:
        nearest_rdists[index] = nearest_rdists[index - 1]
        index -= 1
    nearest_rdists[index] = rdist


@inline
def compute_score(heap: TopNHeap) -> float:
    """Return the candidate's score from `nearest_rdists`."""
    if not heap.is_sum_score:
        return rdist_to_distance(heap.space, heap.nearest_rdists[heap.k - 1])
    score = 0.0
    for index in range(heap.k):
        score += rdist_to_distance(heap.space, heap.nearest_rdists[index])
    return score


@inline
def compute_max_score(heap: TopNHeap, rdist: float) -> float:
    """Return an upper bound on the score of a record that has k neighbors within `rdist`."""
    distance = rdist_to_distance(heap.space, rdist)
    return distance * heap.k * (1 + ROUNDING_MARGIN) if heap.is_sum_score else distance


@kernel
def push_candidate(heap: TopNHeap, score: float, row: int) -> None:
    """Add a record to the heap. If it is full, drop the lowest-ranked record."""
    scores, rows = heap.scores, heap.rows
    if heap.size < heap.capacity:
        index = heap.size
        heap.size += 1
        while index and _ranks_lower(score, row, scores[(index - 1) // 2], rows[(index - 1) // 2]):
            scores[index], rows[index] = scores[(index - 1) // 2], rows[(index - 1) // 2]
            index = (index - 1) // 2
    elif _ranks_lower(scores[0], rows[0], score, row):
        index = 0
        while 2 * index + 1 < heap.size:
            child = 2 * index + 1
            if child + 1 < heap.size:
                child += _ranks_lower(
                    scores[child + 1], rows[child + 1], scores[child], rows[child]
                )
            if _ranks_lower(score, row, scores[child], rows[child]):
                break
            scores[index], rows[index], index = scores[child], rows[child], child
    else:
        return
    scores[index], rows[index] = score, row


@inline
def update_cutoff(heap: TopNHeap) -> None:
    """Raise the cutoff to the lowest score of a full heap."""
    if heap.size == heap.capacity and not is_below_cutoff(heap, heap.scores[0], heap.rows[0]):
        heap.cutoff, heap.cutoff_row = heap.scores[0], heap.rows[0]


class TopNCollector:
    """Owns the memory of a `TopNHeap`."""

    def __init__(self, space: MetricSpace, settings: TopSettings, record_count: int) -> None:
        capacity = settings.get_max_result_count(record_count)
        self._scores, self._rows = np.empty(capacity), np.empty(capacity, np.int64)
        self._nearest_rdists = np.empty(settings.k + 2)
        self.heap = TopNHeap(
            space=space.address,
            k=settings.k,
            is_sum_score=settings.score == "sum",
            capacity=capacity,
            scores=get_array_address(self._scores),
            rows=get_array_address(self._rows),
            # A record whose k-th neighbor is exactly on the radius is an inlier.
            cutoff=settings.radius or -1.0,
            cutoff_row=-1,
            nearest_rdists=get_array_address(self._nearest_rdists),
        ).retain(space)

    def raise_cutoff(self, score: float, row: int) -> None:
        """Use a cutoff from another source, if it is higher than the current one."""
        if (score, -row) > (self.heap.cutoff, -self.heap.cutoff_row):
            self.heap.cutoff, self.heap.cutoff_row = score, row

    @staticmethod
    def merge_results(collectors: "list[TopNCollector]", distance_count: int) -> Top:
        scores = np.concatenate(
            [collector._scores[: collector.heap.size] for collector in collectors]
        )
        rows = np.concatenate([collector._rows[: collector.heap.size] for collector in collectors])
        order = np.lexsort((rows, -scores))[: collectors[0].heap.capacity]
        return Top(rows[order], scores[order], distance_count)
