"""Converts a table to tiles, with optional min-max scaling."""

import numpy as np

from farpoint.engine.arrays import Floats
from farpoint.engine.jit.allocation import allocate, free
from farpoint.engine.jit.decorators import InputRows, OutputFloats, entry, inline
from farpoint.engine.jit.pointers import FloatPointer, cast_address, get_data_pointer
from farpoint.engine.jit.simd import (
    LANES,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    splat,
    store,
)
from farpoint.engine.spatial.box_tree import get_slot_offset, round_up, write_points
from farpoint.engine.spatial.distance import MetricSpace, embed_record


@inline
def _scale_tiles(space: MetricSpace, tiles: FloatPointer, slot_count: int) -> None:
    """Apply (x - min) / (max - min) to each numeric column. A constant column becomes zero."""
    tile_size, numeric_end = LANES * space.dim_count, space.text_offset
    lows, highs = allocate(np.float64, tile_size), allocate(np.float64, tile_size)
    for offset in range(0, numeric_end, LANES):
        store(lows + offset, splat(np.inf))
        store(highs + offset, splat(-np.inf))
    for tile_offset in range(0, slot_count * space.dim_count, tile_size):
        for offset in range(0, numeric_end, LANES):
            values = load(tiles + (tile_offset + offset))
            store(lows + offset, minimum(load(lows + offset), values))
            store(highs + offset, maximum(load(highs + offset), values))
    for offset in range(0, numeric_end, LANES):
        low, high = reduce_min(load(lows + offset)), reduce_max(load(highs + offset))
        # Halving all terms is exact, and keeps the widest ranges from overflowing.
        factor = 1.0 if high - low < np.inf else 0.5
        lows[offset], lows[offset + 1] = low * factor, factor
        highs[offset] = high * factor - low * factor if high > low else 1.0
    for tile_offset in range(0, slot_count * space.dim_count, tile_size):
        for offset in range(0, numeric_end, LANES):
            column, low, factor = tiles + (tile_offset + offset), lows[offset], lows[offset + 1]
            column_range = highs[offset]
            for lane in range(LANES):
                column[lane] = (column[lane] * factor - low) / column_range
    free(lows)
    free(highs)


@entry
def _write_tiles(
    space_address: int, points: InputRows, output: OutputFloats, is_scaled: int
) -> None:
    space, count = cast_address(MetricSpace, space_address), len(points)
    values, tiles = get_data_pointer(np.float64, points), get_data_pointer(np.float64, output)
    write_points(space, tiles, 0, values, count)
    # Pad the last tile with copies of the last record, which change no column's range.
    for slot in range(count, round_up(count, LANES)):
        last_record = values + (count - 1) * space.column_count
        embed_record(space, last_record, tiles + get_slot_offset(space.dim_count, slot), LANES)
    if is_scaled:
        _scale_tiles(space, tiles, round_up(count, LANES))


def convert_to_tiles(space: MetricSpace, points: Floats, is_scaled: bool) -> Floats:
    """Return the embedded points as (tiles, dimensions, lanes), aligned to a cache line."""
    size = -(-len(points) // LANES) * LANES * space.dim_count
    memory = np.empty(size + 8)
    tiles = memory[-memory.ctypes.data % 64 // 8 :][:size]
    _write_tiles(space.address, points, tiles, is_scaled)
    return tiles.reshape(-1, space.dim_count, LANES)
