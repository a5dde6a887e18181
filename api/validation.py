"""Validation of user input, and its conversion to the arrays that the engine takes."""

from datetime import datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from farpoint.engine.arrays import Floats, Ints
from farpoint.engine.errors import FarpointError

_FLOAT64 = np.dtype(np.float64)
_DATETIME64_MS = np.dtype("datetime64[ms]")
_YEAR_10000_MS = 253_402_300_800_000


def validate_points(points: ArrayLike) -> Floats:
    """Return `points` as a C-contiguous, 2-D float64 array. Masked values become NaN."""
    try:
        array = np.asarray(points, order="C")
        rows = array if array.dtype is _FLOAT64 else _cast_to_float64(array)
    except (TypeError, ValueError, OverflowError) as error:
        raise FarpointError(f"points must be rows of numbers of equal length: {error}") from None
    if array is not points and isinstance(points, np.ma.MaskedArray):
        rows = np.ascontiguousarray(np.where(np.ma.getmaskarray(points), np.nan, rows))
    if rows.ndim == 2:
        return rows
    if rows.size == 0:
        return np.empty((0, 0))
    raise FarpointError(
        f"points has shape {rows.shape}, not (records, columns). "
        "Pass [record] for one record, or values.reshape(-1, 1) for one column."
    )


def _cast_to_float64(array: np.ndarray) -> Floats:
    if array.dtype.kind == "c":
        raise TypeError("complex numbers are not supported")
    return array.astype(np.float64)


def validate_mixed_table(points: Any) -> tuple[Floats, int]:
    """Return `points` with its text columns last and dictionary-encoded, and their count."""
    if isinstance(points, np.ndarray) and points.dtype.kind not in "OU":
        return validate_points(points), 0
    cells = np.asarray(points) if hasattr(points, "__array__") else np.array(points, object)
    if cells.dtype.kind not in "OU" or cells.ndim != 2:
        return validate_points(cells), 0
    is_text = np.array([any(isinstance(cell, str) for cell in column) for column in cells.T], bool)
    code_columns = [
        np.unique(np.array(validate_strings(column), object), return_inverse=True)[1]
        for column in cells.T[is_text]
    ]
    return np.column_stack([validate_points(cells[:, ~is_text]), *code_columns]), len(code_columns)


def validate_strings(values: Any) -> list[str]:
    """Return `values` as a list. Raise `FarpointError` unless all of them are strings."""
    strings = list(values)
    for row, value in enumerate(strings):
        if not isinstance(value, str):
            raise FarpointError(
                f"Row {row} has the non-string value {value!r} in a text column. "
                "Convert it to a string, or remove the row."
            )
    return strings


def validate_times(times: Any, record_count: int) -> Ints:
    """Convert datetime64 values, datetimes or epoch seconds to epoch milliseconds.

    Naive datetimes are interpreted as UTC.
    """
    array = np.asarray(times)
    if array.shape != (record_count,):
        raise FarpointError(
            f"Time windows require `times`, with one timestamp for each of {record_count} records."
        )
    if array.dtype.kind == "O" and all(isinstance(time, datetime) for time in array):
        naive = [time.replace(tzinfo=None) - (time.utcoffset() or timedelta()) for time in array]
        array = np.array(naive, _DATETIME64_MS)
    if array.dtype.kind == "M":
        times_ms = np.ascontiguousarray(array, _DATETIME64_MS).view(np.int64)
    elif array.dtype.kind in "iuf":
        rounded = np.nan_to_num(np.rint(array * 1e3), nan=np.inf)
        times_ms = rounded.clip(-1e18, 1e18).astype(np.int64)
    else:
        raise FarpointError(
            f"`times` has dtype {array.dtype}. Pass datetime64, datetimes, or seconds since 1970."
        )
    if record_count and not -_YEAR_10000_MS < times_ms.min() <= times_ms.max() < _YEAR_10000_MS:
        row = np.flatnonzero((times_ms <= -_YEAR_10000_MS) | (times_ms >= _YEAR_10000_MS))[0]
        raise FarpointError(
            f"Row {row} has the time {array[row]}, which is missing or past the year 9999. "
            "Numeric times are seconds since 1970."
        )
    return times_ms
