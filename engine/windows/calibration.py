"""Chooses a key's scales and radius from its retained records, as docs/calibration.md specifies.

Both come from the *reference*, the older half of those records, so that an ongoing anomaly is not
treated as normal.
"""

import math

import numpy as np

from farpoint.engine.jit.allocation import allocate, free
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import FloatPointer, Int32Pointer
from farpoint.engine.jit.simd import LANES, store
from farpoint.engine.spatial.box_tree import get_slot_offset
from farpoint.engine.spatial.distance import (
    IDENTITY,
    L1,
    L2,
    MetricSpace,
    compute_rdists,
    rdist_to_distance,
)
from farpoint.engine.spatial.normalization import (
    CENTER,
    IS_CONSTANT,
    RADIUS,
    SCALE,
    SMOOTHED_SPREAD,
    get_column_stats,
)
from farpoint.engine.spatial.quickselect import find_kth_smallest
from farpoint.engine.state.key_state import KeyState, get_values
from farpoint.engine.windows.missing_values import (
    copy_present_values,
    has_enough_values,
    replace_placeholders,
)

_ROUNDING_NOISE = 1e-6  # relative to a value's magnitude; on the unit sphere, a chord length
_MIN_SCALE, _MAX_SCALE = 1e-300, 1e300
_SPREADS_PER_MISMATCH = 7.0
_MAX_DISTANCE = 1e150
_FIRST_SAMPLE_SIZE, _LATER_SAMPLE_SIZE = 200, 64


@inline
def _clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@inline
def _find_quantile(
    values: FloatPointer, count: int, fraction: float, scratch: FloatPointer
) -> float:
    return find_kth_smallest(values, count, 1 + int(fraction * (count - 1) + 0.5), scratch)


@kernel
def _compute_spread(values: FloatPointer, count: int, tail: float, scratch: FloatPointer) -> float:
    """Return the standard deviation, winsorized at the quantiles `tail` and `1 - tail`."""
    low = _find_quantile(values, count, tail, scratch)
    high = _find_quantile(values, count, 1 - tail, scratch)
    # Work in units of the range, so that no square overflows or underflows.
    unit = high / 2 - low / 2
    if unit < _MIN_SCALE:
        return 0.0
    total, square_sum, factor = 0.0, 0.0, 1 / unit
    for index in range(count):
        value = (_clamp(values[index], low, high) / 2 - low / 2) * factor
        total += value
        square_sum += value * value
    deviation = math.sqrt(max(square_sum / count - (total / count) ** 2, 0.0))
    return min(2 * (unit * deviation), _MAX_SCALE)


@kernel
def _fit_column(
    stats: FloatPointer, values: FloatPointer, count: int, is_first: bool, scratch: FloatPointer
) -> float:
    """Update a column's `stats` from its reference `values`, and return its spread."""
    center = stats[CENTER] = _find_quantile(values, count, 0.5, scratch)
    noise = _clamp(_ROUNDING_NOISE * (abs(center) or 1.0), _MIN_SCALE, _MAX_SCALE)
    spread = _compute_spread(values, count, 0.05, scratch)
    is_constant = spread == 0 or (not is_first and stats[IS_CONSTANT] != 0 and spread <= noise)
    if is_constant:
        # A value that occurs three times, such as a flag's, is normal for the column.
        order = min(3, (count + 1) // 2)
        low = find_kth_smallest(values, count, order, scratch)
        high = find_kth_smallest(values, count, count + 1 - order, scratch)
        spread = _clamp(high / 2 - low / 2, noise, _MAX_SCALE)
    # The smoothed spread changes slowly, so that a period of low variance causes no false alarms.
    wide_spread = max(spread, _compute_spread(values, count, 0.01, scratch))
    if is_first:
        smoothed = min(spread, 2 * _compute_spread(values, count, 0.25, scratch))
    else:
        smoothed = _clamp(wide_spread, stats[SMOOTHED_SPREAD] / 1.05, stats[SMOOTHED_SPREAD] * 1.05)
    smoothed = max(smoothed, spread) if is_constant else min(smoothed, 4 * wide_spread) or spread
    stats[SMOOTHED_SPREAD], stats[IS_CONSTANT] = smoothed, is_constant
    return max(spread, smoothed)


@inline
def _get_spreads_per_unit(space: MetricSpace) -> float:
    """Return the extra divisor for numbers next to text, where a mismatch is a difference of 1."""
    return _SPREADS_PER_MISMATCH if space.text_offset < LANES * space.dim_count else 1.0


@kernel
def fit_scales(state: KeyState, start: int, count: int, is_first: bool, has_missing: bool) -> None:
    """Fit each numeric column's center and scale to the `count` records from position `start`.

    A column with too few values gets an infinite scale, which removes it from every distance.
    """
    space = state.space
    if space.embedding != IDENTITY:
        return
    capacity = state.slot_count - start + 2 * LANES
    values = allocate(np.float64, 2 * capacity)
    for column in range(space.text_offset // LANES // space.shingle):
        stats, value_count = get_column_stats(state.normalization, column), count
        if has_missing:
            value_count = copy_present_values(state, column, start, start + count, values)
            if not has_enough_values(value_count, count):  # a new column: use the newer records too
                value_count = copy_present_values(state, column, start, state.slot_count, values)
            if not has_enough_values(value_count, count):
                stats[SCALE] = np.inf if is_first else stats[SCALE]
                continue
        for index in range(0 if has_missing else count):
            record, stride = get_values(state, start + index)
            values[index] = record[stride * column]
        is_first_fit = is_first or stats[SCALE] == np.inf
        spread = _fit_column(stats, values, value_count, is_first_fit, values + capacity)
        stats[SCALE] = spread * _get_spreads_per_unit(space)
        if has_missing:
            replace_placeholders(state, column, start, stats[CENTER])
    free(values)


@inline
def _add_column_shift(space: MetricSpace, distance: float, shift_in_spreads: float) -> float:
    """Return the distance of a record at `distance` after one of its columns is shifted."""
    shift = shift_in_spreads / _get_spreads_per_unit(space)
    return distance + shift if space.norm == L1 else math.sqrt(distance**2 + shift**2)


@inline
def _choose_radius(
    space: MetricSpace, distances: FloatPointer, count: int, previous: float, scratch: FloatPointer
) -> float:
    """Return the radius for a sample of k-th nearest `distances`. `previous` is 0 at first."""
    median = _find_quantile(distances, count, 0.5, scratch)
    high = _find_quantile(distances, count, 0.95, scratch)
    if space.embedding == IDENTITY:
        # The first sample is part of the reference, so it lies closer than arrivals will.
        radius = high + (1.5 if previous else 3.0) * (high - median)
        # Where many records have rare texts, the radius may grow to include a mismatch.
        max_shift = max(6.0, _get_spreads_per_unit(space) + 1)
        max_radius = max(_add_column_shift(space, median, max_shift), 1.5 * median)
        radius = _clamp(radius, _add_column_shift(space, median, 4.0), max_radius)
        if not previous:
            return radius
        # Moving a third of the way at a time smooths the sampling noise.
        return _clamp(previous + (radius - previous) / 3, previous / 1.1, previous * 1.25)
    radius = high + 3 * (high - median)
    chord = max(min(radius, 10 * _find_quantile(distances, count, 0.75, scratch)), _ROUNDING_NOISE)
    radius = rdist_to_distance(space, chord * chord)
    return _clamp(radius, previous / 4, previous * 4) if previous else radius


@inline
def _compute_reference_rdists(
    state: KeyState,
    norm: int,
    point: FloatPointer,
    offsets: Int32Pointer,
    reference_count: int,
    rdists: FloatPointer,
) -> None:
    space = state.space
    for slot in range(0, reference_count, LANES):
        tile = state.tiles + slot * space.dim_count
        store(
            rdists + slot,
            compute_rdists(space, norm, point, tile, False, offsets, space.dim_count, np.inf),
        )


@kernel
def fit_radius(
    state: KeyState, reference_count: int, recent_count: int, k: int, is_first: bool
) -> int:
    """Fit the radius to the distances from the newest records to those in the first slots.

    Return the number of distances computed.
    """
    space = state.space
    sample_size = min(recent_count, _FIRST_SAMPLE_SIZE if is_first else _LATER_SAMPLE_SIZE)
    capacity = max(reference_count, sample_size) + 2 * LANES
    distances, offsets = allocate(np.float64, 3 * capacity), allocate(np.int32, space.dim_count)
    rdists, scratch = distances + capacity, distances + 2 * capacity
    for dim in range(space.dim_count):
        offsets[dim] = LANES * dim
    for index in range(sample_size):
        slot = state.slot_count - 1 - index * recent_count // sample_size
        point = state.tiles + get_slot_offset(space.dim_count, slot)
        if space.norm == L2:  # a specialized loop for the most common norm
            _compute_reference_rdists(state, L2, point, offsets, reference_count, rdists)
        else:
            _compute_reference_rdists(state, space.norm, point, offsets, reference_count, rdists)
        rdist = find_kth_smallest(rdists, reference_count, k + 1, scratch)
        distances[index] = min(math.sqrt(rdist) if space.norm == L2 else rdist, _MAX_DISTANCE)
    previous = 0.0 if is_first else state.normalization[RADIUS]
    state.normalization[RADIUS] = _choose_radius(space, distances, sample_size, previous, scratch)
    free(distances)
    free(offsets)
    return sample_size * reference_count
