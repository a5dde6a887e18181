"""Quickselect matches sorting."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from farpoint.engine.jit.decorators import OutputFloats, entry
from farpoint.engine.jit.pointers import get_data_pointer
from farpoint.engine.jit.simd import LANES
from farpoint.engine.spatial.quickselect import find_kth_smallest, select_smallest
from support import strategies


@entry
def run_quickselect(
    array: OutputFloats, count: int, k: int, scratch_array: OutputFloats, should_reorder: int
) -> float:
    values, scratch = (
        get_data_pointer(np.float64, array),
        get_data_pointer(np.float64, scratch_array),
    )
    if should_reorder:
        return select_smallest(values, count, k, scratch)
    return find_kth_smallest(values, count, k, scratch)


@settings(max_examples=200)
@given(st.integers(0, 2**32), st.integers(1, 300), st.sampled_from(strategies.GENERATORS))
def test_selection_matches_sorting(seed, count, generator):
    rng = np.random.default_rng(seed)
    values = generator(rng, count, 1).ravel()
    values[rng.random(count) < 0.05] = np.inf
    expected = np.sort(values)
    for k in {1, count, int(rng.integers(count)) + 1}:
        padded = np.append(values, np.full(2 * LANES, -np.inf))  # the padding must be ignored
        scratch = np.full_like(padded, -np.inf)
        assert run_quickselect(padded, count, k, scratch, False) == expected[k - 1]
        assert np.array_equal(padded[:count], values)
        assert run_quickselect(padded, count, k, scratch, True) == expected[k - 1]
        assert np.array_equal(np.sort(padded[:k]), expected[:k])
