"""A key's *normalization*: the state that turns records into scaled or shingled points.

It is an array of floats: the calibrated radius, or 0; four statistics for each column; and each
column's *history*, its last `shingle - 1` values. A record's *shingle* is the history followed by
the record's value, column by column.
"""

import sys

import numpy as np

from farpoint.engine.jit.allocation import allocate
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import FloatPointer
from farpoint.engine.jit.simd import LANES
from farpoint.engine.spatial.distance import MetricSpace

RADIUS = 0
CENTER, SCALE, SMOOTHED_SPREAD, IS_CONSTANT, COLUMN_STATS_WIDTH = range(5)

_MAX_FLOAT = sys.float_info.max


@inline
def get_column_stats(normalization: FloatPointer, column: int) -> FloatPointer:
    return normalization + (1 + COLUMN_STATS_WIDTH * column)


@inline
def get_history(space: MetricSpace, normalization: FloatPointer, column: int) -> FloatPointer:
    return get_column_stats(normalization, space.column_count) + (space.shingle - 1) * column


@inline
def create_normalization(space: MetricSpace) -> FloatPointer:
    normalization: FloatPointer = allocate(np.float64, space.normalization_width)
    for column in range(space.column_count):
        get_column_stats(normalization, column)[SCALE] = 1.0
    return normalization


@inline
def write_shingle(
    space: MetricSpace,
    normalization: FloatPointer,
    values: FloatPointer,
    is_first: bool,
    shingle: FloatPointer,
) -> None:
    """Write the next record's shingle and update the history. The first record pads its history."""
    history_length = space.shingle - 1
    for column in range(space.column_count):
        history = get_history(space, normalization, column)
        target = shingle + space.shingle * column
        target[history_length] = values[column]
        for index in range(history_length):
            target[index] = values[column] if is_first else history[index]
        for index in range(history_length):
            history[index] = target[index + 1]


@kernel
def embed_shingles(
    space: MetricSpace,
    normalization: FloatPointer,
    shingles: FloatPointer,
    stride: int,
    count: int,
    tile: FloatPointer,
) -> None:
    """Scale `count` shingles, which are `stride` items apart, into adjacent lanes of `tile`."""
    for column in range(space.column_count):
        stats = get_column_stats(normalization, column)
        center, factor = stats[CENTER], 1 / stats[SCALE]
        for dim in range(space.shingle * column, space.shingle * (column + 1)):
            for lane in range(count):
                scaled = (shingles[stride * lane + dim] - center) * factor
                tile[LANES * dim + lane] = min(max(scaled, -_MAX_FLOAT), _MAX_FLOAT)
