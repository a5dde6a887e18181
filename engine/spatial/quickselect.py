"""Vectorized selection of the k smallest values, with few branches."""

from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import FloatPointer, fill_items
from farpoint.engine.jit.simd import (
    LANES,
    compress_store,
    count_lanes,
    greater_equal,
    less_equal,
    load,
    mask_first_lanes,
)


@inline
def _copy_partition(
    values: FloatPointer, count: int, pivot: float, is_upper: bool, target: FloatPointer
) -> int:
    """Copy the values strictly above or below `pivot` to `target`, and return their count."""
    size = 0
    for start in range(0, count, LANES):
        vector = load(values + start)
        excluded_mask = less_equal(vector, pivot) if is_upper else greater_equal(vector, pivot)
        size += compress_store(
            target + size, vector, mask_first_lanes(count - start) & ~excluded_mask
        )
    return size


@kernel
def find_kth_smallest(values: FloatPointer, count: int, k: int, scratch: FloatPointer) -> float:
    """Return the k-th smallest value, counting from 1. `values` is not modified.

    Both arrays need a capacity of `count + 2 * LANES`.
    """
    seed = count
    while True:
        seed = (seed * 1_103_515_245 + 12_345) & 0x7FFF_FFFF
        pivot = values[(seed * count) >> 31]
        less_equal_count = less_count = 0
        for start in range(0, count, LANES):
            vector, valid_mask = load(values + start), mask_first_lanes(count - start)
            less_equal_count += count_lanes(valid_mask & less_equal(vector, pivot))
            less_count += count_lanes(valid_mask & ~greater_equal(vector, pivot))
        if less_count < k <= less_equal_count:
            return pivot
        is_upper = k > less_equal_count
        count = _copy_partition(values, count, pivot, is_upper, scratch)
        values, k = scratch, k - (less_equal_count if is_upper else 0)


@kernel
def select_smallest(values: FloatPointer, count: int, k: int, scratch: FloatPointer) -> float:
    """Move the k smallest values to the front, and return the largest of them.

    Both arrays need a capacity of `count + 2 * LANES`.
    """
    kth = find_kth_smallest(values, count, k, scratch)
    less_count = _copy_partition(values, count, kth, False, values)
    fill_items(values + less_count, k - less_count, kth)
    return kth
