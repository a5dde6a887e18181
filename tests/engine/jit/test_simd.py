"""SIMD operations match numpy exactly."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from farpoint.engine.jit import simd
from farpoint.engine.jit.decorators import InputFloats, InputInts, OutputFloats, entry
from farpoint.engine.jit.pointers import get_data_pointer
from farpoint.engine.jit.simd import LANES

float_vectors = arrays(np.float64, LANES, elements=st.floats(-1e150, 1e150))
int_vectors = arrays(np.int32, LANES)
lane_indices = st.integers(0, LANES - 1)
masks = st.integers(0, 2**LANES - 1)


def to_mask(flags):
    return sum(1 << lane for lane in np.flatnonzero(flags).tolist())


def to_flags(mask):
    return mask >> np.arange(LANES) & 1 == 1


@entry
def apply_arithmetic(
    left_values: InputFloats, right_values: InputFloats, output: OutputFloats
) -> None:
    left = simd.load(get_data_pointer(np.float64, left_values))
    right = simd.load(get_data_pointer(np.float64, right_values))
    target = get_data_pointer(np.float64, output)
    simd.store(target, simd.add(simd.multiply(left, right), left))
    simd.store(target + LANES, simd.subtract(left, right))
    simd.store(target + 2 * LANES, simd.minimum(left, right))
    simd.store(target + 3 * LANES, simd.maximum(left, right))
    simd.store(target + 4 * LANES, simd.floor(simd.absolute(left)))
    simd.store(target + 5 * LANES, simd.indicate_nonzero(left))
    simd.store(target + 6 * LANES, simd.splat(left_values[3]))


@entry
def compare_and_reduce(values: InputFloats, bound: float) -> tuple[int, int, float, float]:
    vector = simd.load(get_data_pointer(np.float64, values))
    low_mask, high_mask = simd.less_equal(vector, bound), simd.greater_equal(vector, bound)
    return low_mask, high_mask, simd.reduce_min(vector), simd.reduce_max(vector)


@entry
def compress_values(values: InputFloats, mask: int, output: OutputFloats) -> int:
    vector = simd.load(get_data_pointer(np.float64, values))
    return simd.compress_store(get_data_pointer(np.float64, output), vector, mask)


@entry
def apply_int_operations(
    int32_pairs: InputInts, bound: int, mask: int, output: OutputFloats
) -> tuple[int, int]:
    vector = simd.load_int(get_data_pointer(np.int32, int32_pairs))
    minimums = simd.masked_minimum_int(vector, simd.splat_int(bound), mask)
    simd.store(get_data_pointer(np.float64, output), simd.convert_to_float(minimums))
    return simd.less_than_int(vector, bound), simd.reduce_min_int(vector)


@entry
def describe_mask(mask: int) -> tuple[int, int, int]:
    return simd.count_lanes(mask), simd.find_first_lane(mask), simd.find_last_lane(mask)


@entry
def build_range_mask(start: int, end: int) -> int:
    return simd.mask_lane_range(start, end)


@given(float_vectors, float_vectors)
def test_arithmetic_rounds_like_numpy(left, right):
    output = np.empty((7, LANES))
    apply_arithmetic(left, right, output.ravel())
    expected = [left * right + left, left - right, np.minimum(left, right), np.maximum(left, right)]
    expected += [np.floor(np.abs(left)), left != 0, np.full(LANES, left[3])]
    assert np.array_equal(output, expected)


def test_multiply_and_add_are_not_fused():
    left, right, output = np.full(LANES, 0.1), np.full(LANES, -1 + 2.0**-53), np.empty(7 * LANES)
    apply_arithmetic(left, right, output)
    assert output[0] == 0.1 * right[0] + 0.1 != 0.1 * 2.0**-53


@given(float_vectors, lane_indices)
def test_comparisons_are_inclusive_and_reductions_match_numpy(values, lane):
    bound = values[lane]
    expected = (to_mask(values <= bound), to_mask(values >= bound), values.min(), values.max())
    assert compare_and_reduce(values, bound) == expected


def test_nan_fails_comparisons():
    assert compare_and_reduce(np.full(LANES, np.nan), 0.0)[:2] == (0, 0)


@given(masks)
def test_compress_store_keeps_masked_lanes_in_order(mask):
    values, output = np.arange(1.0, LANES + 1), np.zeros(LANES)
    count = compress_values(values, mask, output)
    assert output[:count].tolist() == values[to_flags(mask)].tolist()


@given(int_vectors, lane_indices, masks)
def test_int_operations_match_numpy(values, lane, mask):
    bound, output = int(values[lane]), np.empty(LANES)
    actual = apply_int_operations(values.view(np.int64), bound, mask, output)
    assert actual == (to_mask(values < bound), values.min())
    assert np.array_equal(output, np.where(to_flags(mask), np.minimum(values, bound), values))


@given(masks.filter(bool))
def test_mask_queries_match_set_bits(mask):
    lanes = np.flatnonzero(to_flags(mask))
    assert describe_mask(mask) == (len(lanes), lanes[0], lanes[-1])


@given(st.integers(-70, 70), st.integers(-70, 70))
def test_lane_range_is_clamped(start, end):
    lanes = np.arange(LANES)
    assert build_range_mask(start, end) == to_mask((start <= lanes) & (lanes < end))
