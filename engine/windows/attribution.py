"""Explains an outlier: each column's share of its distance, and the usual value of each column.

The record is compared with those of its k nearest records that lie outside the radius. The nearer
ones are excluded because, in a burst of anomalies, they are anomalies too.
"""

import math

from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import FloatPointer, fill_items
from farpoint.engine.jit.simd import LANES
from farpoint.engine.spatial.box_tree import get_point
from farpoint.engine.spatial.distance import UNIT_SPHERE, accumulate_rdist, clamp_text_difference
from farpoint.engine.spatial.neighbor_search import SearchState
from farpoint.engine.state.key_state import KeyState, get_values

_MAX_TERM = 1e290  # so that the sum of the terms cannot overflow


@inline
def add_column_term(
    state: KeyState, position: int, other: int, column: int, shares: FloatPointer
) -> None:
    space = state.space
    point, other_point = get_point(state.tree, position), get_point(state.tree, other)
    for dim in range(column * space.shingle, (column + 1) * space.shingle):
        difference = abs(point[LANES * dim] - other_point[LANES * dim])
        term = accumulate_rdist(space.norm, 0.0, clamp_text_difference(space, dim, difference))
        shares[column] += min(term, _MAX_TERM)


@inline
def _add_terms(state: KeyState, position: int, other: int, shares: FloatPointer) -> None:
    """Add to `shares` each column's term in the rdist between two records."""
    space = state.space
    if space.embedding == UNIT_SPHERE:
        values, other_values = get_values(state, position)[0], get_values(state, other)[0]
        longitude_difference = abs(values[1] - other_values[1]) % 360
        shares[0] += (values[0] - other_values[0]) ** 2
        shorter_arc = min(longitude_difference, 360 - longitude_difference)
        shares[1] += (shorter_arc * math.cos(math.radians(values[0]))) ** 2
        return
    for column in range(space.column_count):
        add_column_term(state, position, other, column, shares)


@inline
def normalize_shares(shares: FloatPointer, column_count: int) -> None:
    total = 0.0
    for column in range(column_count):
        total += shares[column]
    for column in range(column_count):
        shares[column] = shares[column] / total if total > 0 else 1 / column_count


@kernel
def explain_outlier(
    state: KeyState,
    search: SearchState,
    position: int,
    shares: FloatPointer,
    usual_values: FloatPointer,
) -> None:
    """Fill `shares` and `usual_values` by comparing with the records that `search` lists.

    A column's usual value is their mean; for text, the newest record's value.
    """
    space, count = state.space, search.listed_count
    fill_items(shares, space.column_count, 0.0)
    fill_items(usual_values, space.column_count, 0.0)
    for index in range(count - 1, -1, -1):
        other = int(search.scratch[index])
        _add_terms(state, position, other, shares)
        values, stride = get_values(state, other)
        for column in range(space.column_count):
            value = values[column * stride]
            is_text = LANES * column >= space.text_offset
            usual_values[column] = value if is_text else usual_values[column] + value / count
    normalize_shares(shares, space.column_count)
