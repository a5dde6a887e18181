"""The distance kernels, shared by every search.

Searches compare *reduced distances* (`rdist`): what the norm accumulates, column by column in
order, before any root is taken. Every step here is monotonic under rounding, so the rdist to a
box never exceeds the rdist to a point inside it, and a partial rdist never exceeds the complete
one. Pruning needs no safety margin.
"""

import math

import numpy as np

from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import FloatPointer, Int32Pointer, Struct, bits_to_float, struct
from farpoint.engine.jit.simd import (
    LANES,
    Float64x16,
    absolute,
    add,
    indicate_nonzero,
    less_equal,
    load,
    maximum,
    minimum,
    multiply,
    splat,
    subtract,
)

L2, L1, L_INFINITY = range(3)  # norms
IDENTITY, UNIT_VECTOR, UNIT_SPHERE = range(3)  # embeddings

EARTH_RADIUS_KM = 6371.0088

_COLUMNS_PER_CHECK = 8
_INFINITY_BITS = 0x7FF0_0000_0000_0000


@struct
class MetricSpace(Struct):
    """How records are embedded as points, and how points are compared."""

    column_count: int  # of a record
    dim_count: int  # of a point
    embedding: int
    norm: int
    text_offset: int  # of the first text code in a tile; different codes have a difference of 1
    shingle: int  # records per point
    normalization_width: int  # of a key's normalization array; 0 if keys have none


@inline
def embed_record(
    space: MetricSpace, values: FloatPointer, point: FloatPointer, stride: int
) -> None:
    """Write the point of a record's `values`, with coordinates `stride` items apart."""
    if space.embedding == IDENTITY:
        for column in range(space.column_count):
            point[column * stride] = values[column]
    elif space.embedding == UNIT_VECTOR:
        # Dividing by the largest value first keeps the squares from overflowing or underflowing.
        max_value = square_sum = 0.0
        for column in range(space.column_count):
            max_value = max(max_value, abs(values[column]))
        for column in range(space.column_count):
            scaled = values[column] / max_value
            square_sum += scaled * scaled
        length = math.sqrt(square_sum)
        for column in range(space.column_count):
            point[column * stride] = values[column] / max_value / length
    else:
        latitude, longitude = values[0] * (np.pi / 180), values[1] * (np.pi / 180)
        point[0] = math.cos(latitude) * math.cos(longitude)
        point[stride] = math.cos(latitude) * math.sin(longitude)
        point[2 * stride] = math.sin(latitude)


@inline
def rdist_to_distance(space: MetricSpace, rdist: float) -> float:
    if space.embedding == UNIT_VECTOR:
        return rdist / 2
    if space.embedding == UNIT_SPHERE:
        return 2 * EARTH_RADIUS_KM * math.asin(min(math.sqrt(rdist) / 2, 1.0))
    return math.sqrt(rdist) if space.norm == L2 else rdist


@kernel
def find_max_rdist(space: MetricSpace, distance: float) -> float:
    """Return the largest rdist whose distance is at most `distance`, or -1 if there is none.

    It uses bisection, because squaring `distance` can round to the wrong side.
    """
    low, high = -1, _INFINITY_BITS + 1  # non-negative floats are ordered like their bits
    while high - low > 1:
        middle = low + (high - low) // 2
        if rdist_to_distance(space, bits_to_float(middle)) <= distance:
            low = middle
        else:
            high = middle
    return bits_to_float(low) if low >= 0 else -1.0


@inline
def clamp_text_difference(space: MetricSpace, dim: int, difference: float) -> float:
    """Limit an absolute `difference` to 1 if `dim` is a text column."""
    return min(difference, 1.0) if LANES * dim >= space.text_offset else difference


@inline
def accumulate_rdist(norm: int, rdist: float, difference: float) -> float:
    """Return `rdist` with one more dimension, which has this absolute `difference`."""
    if norm == L2:
        return rdist + difference * difference
    return rdist + difference if norm == L1 else max(rdist, difference)


@inline
def _accumulate_rdists(norm: int, rdists: Float64x16, differences: Float64x16) -> Float64x16:
    if norm == L2:
        return add(rdists, multiply(differences, differences))
    return (
        add(rdists, absolute(differences)) if norm == L1 else maximum(rdists, absolute(differences))
    )


@inline
def _compute_differences(
    point: FloatPointer, targets: FloatPointer, is_node: bool, offset: int
) -> Float64x16:
    coordinate = splat(point[offset])
    if is_node:
        lows, highs = load(targets + 2 * offset), load(targets + (2 * offset + LANES))
        return subtract(minimum(maximum(coordinate, lows), highs), coordinate)
    return subtract(load(targets + offset), coordinate)


@inline
def compute_rdists(
    space: MetricSpace,
    norm: int,
    point: FloatPointer,
    targets: FloatPointer,
    is_node: bool,
    offsets: Int32Pointer,
    offset_count: int,
    limit: float,
) -> Float64x16:
    """Return the rdists from `point`, which is in a tile, to a tile's points or a node's boxes.

    Only the dimensions at `offsets` in a tile are included. A result above `limit` may be partial.
    """
    rdists, index = splat(0.0), 0
    while True:
        differences = _compute_differences(point, targets, is_node, offsets[index])
        if offsets[index] < space.text_offset:
            rdists = _accumulate_rdists(norm, rdists, differences)
        else:
            rdists = _accumulate_rdists(norm, rdists, indicate_nonzero(differences))
        index += 1
        if index == offset_count or (
            index % _COLUMNS_PER_CHECK == 0 and less_equal(rdists, limit) == 0
        ):
            return rdists
