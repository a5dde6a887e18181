"""The search space of each metric, and validation of records against a metric.

Cosine distance is |u - v|^2 / 2 between unit vectors. Haversine distance is
2 r asin(|u - v| / 2) between points on the unit sphere, with r the Earth's mean radius.
"""

import math

import numpy as np

from farpoint.engine.arrays import Floats
from farpoint.engine.config.settings import Metric, validate_columns
from farpoint.engine.errors import FarpointError
from farpoint.engine.jit.decorators import InputRows, entry, kernel
from farpoint.engine.jit.pointers import get_data_pointer
from farpoint.engine.jit.simd import LANES
from farpoint.engine.spatial.distance import (
    IDENTITY,
    L1,
    L2,
    L_INFINITY,
    UNIT_SPHERE,
    UNIT_VECTOR,
    MetricSpace,
)
from farpoint.engine.spatial.normalization import COLUMN_STATS_WIDTH

_EMBEDDING_AND_NORM: dict[Metric, tuple[int, int]] = {
    "euclidean": (IDENTITY, L2),
    "manhattan": (IDENTITY, L1),
    "chebyshev": (IDENTITY, L_INFINITY),
    "cosine": (UNIT_VECTOR, L2),
    "haversine": (UNIT_SPHERE, L2),
}
_NOT_FINITE, _ZERO_VECTOR, _OUT_OF_RANGE = range(3)  # error codes
_ERROR_REASONS = (
    "a value is NaN or infinite",
    "all values are zero, so it has no direction for cosine distance",
    "latitude must lie in -90..90 and longitude in -360..360",
)
_ROWS_PER_BLOCK = 64


def create_metric_space(
    metric: Metric,
    column_count: int,
    text_column_count: int = 0,
    shingle: int = 1,
    is_calibrated: bool = False,
) -> MetricSpace:
    """Create the space of `metric`. Raise `FarpointError` if it does not support the columns."""
    validate_columns(metric, column_count, text_column_count)
    embedding, norm = _EMBEDDING_AND_NORM[metric]
    dim_count = 3 if embedding == UNIT_SPHERE else column_count * shingle
    normalization_width = 1 + (COLUMN_STATS_WIDTH + shingle - 1) * column_count
    return MetricSpace(
        column_count=column_count,
        dim_count=dim_count,
        embedding=embedding,
        norm=norm,
        text_offset=LANES * (dim_count - text_column_count),
        shingle=shingle,
        normalization_width=normalization_width if is_calibrated or shingle > 1 else 0,
    )


@kernel
def find_next_invalid_row(points: InputRows, embedding: int, start: int) -> tuple[int, int]:
    """Return the first invalid row from `start` on, or -1, and its error code."""
    row_count, column_count = points.shape
    if embedding == IDENTITY:
        # Rows are usually valid, and a loop without an early exit is vectorized.
        all_values = get_data_pointer(np.float64, points)
        for block_start in range(start, row_count, _ROWS_PER_BLOCK):
            values, has_invalid_value = all_values + block_start * column_count, False
            for cell in range(min(_ROWS_PER_BLOCK, row_count - block_start) * column_count):
                has_invalid_value |= not math.isfinite(values[cell])
            if has_invalid_value:
                break
            start = block_start + _ROWS_PER_BLOCK
    for row in range(start, row_count):
        is_finite, is_zero = True, True
        for column in range(column_count):
            is_finite &= math.isfinite(points[row, column])
            is_zero &= points[row, column] == 0
        if not is_finite:
            return row, _NOT_FINITE
        if embedding == UNIT_VECTOR and is_zero:
            return row, _ZERO_VECTOR
        if embedding == UNIT_SPHERE and (abs(points[row, 0]) > 90 or abs(points[row, 1]) > 360):
            return row, _OUT_OF_RANGE
    return -1, 0


@entry
def _find_next_invalid_row(points: InputRows, embedding: int, start: int) -> tuple[int, int]:
    return find_next_invalid_row(points, embedding, start)


def find_invalid_rows(
    points: Floats, metric: Metric, *, allows_missing: bool = False
) -> dict[int, str]:
    """Return the rows that are invalid for `metric`, each with the reason.

    With `allows_missing`, NaN is valid, unless the metric needs every column.
    """
    if allows_missing and _EMBEDDING_AND_NORM[metric][0] == IDENTITY:
        rows = np.flatnonzero(np.isinf(points)) // points.shape[1]
        return dict.fromkeys(rows.tolist(), _ERROR_REASONS[_NOT_FINITE])
    validate_columns(metric, points.shape[1])
    points = np.ascontiguousarray(points, np.float64)
    reasons: dict[int, str] = {}
    row = -1
    while True:
        row, error_code = _find_next_invalid_row(points, _EMBEDDING_AND_NORM[metric][0], row + 1)
        if row < 0:
            return reasons
        reasons[row] = _ERROR_REASONS[error_code]


def validate_rows(points: Floats, metric: Metric) -> None:
    """Raise `FarpointError` for the first row that is invalid for `metric`."""
    row, error_code = _find_next_invalid_row(points, _EMBEDDING_AND_NORM[metric][0], 0)
    if row >= 0:
        raise make_invalid_row_error(row, error_code)


def make_invalid_row_error(row: int, error_code: int) -> FarpointError:
    return FarpointError(f"Row {row} is invalid: {_ERROR_REASONS[error_code]}. Fix or remove it.")
