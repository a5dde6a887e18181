"""Convert numeric timestamps: epoch times, spreadsheet dates and compact dates (2024042318)."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from farpoint.connectors.parsing.number_parser import parse_number
from farpoint.connectors.parsing.time_zones import DAY_MS
from farpoint.engine.arrays import Floats, Ints

type _Mask = NDArray[np.bool_]

SPREADSHEET_EPOCH = 25_569  # 1970-01-01 as a spreadsheet serial date
_UNIT_LIMITS = (1e11, 1e14, 1e17)  # the year 5138 in seconds, milliseconds and microseconds
_UNIT_MS = np.array([1e3, 1, 1e-3, 1e-6])
_MAX_TIME_MS = 1e14
# By the number of these limits that it reaches, the factor that pads a number to YYYYMMDDHHMMSS.
_COMPACT_LIMITS = (1e8, 1e10, 1e12)
_COMPACT_FACTORS = np.array([1e6, 1e4, 1e2, 1])
_HOUR_FACTOR = 1e4


def infer_compact_dates(sample: Sequence[str]) -> bool | None:
    """Return whether most numbers in `sample` are compact dates, or None if it has no numbers."""
    numbers = []
    for text in sample:
        with suppress(ValueError):
            numbers.append(parse_number(text))
    if not numbers:
        return None
    rows, _, is_valid = _parse_compact_dates(np.array(numbers), None)
    return 2 * len(rows[is_valid]) > len(numbers)


def convert_numbers(
    numbers: Floats, unit: float | None, is_compact: bool | None
) -> tuple[Ints, _Mask, _Mask]:
    """Return milliseconds since 1970, a mask of the local times, and a mask of the valid rows.

    Without `unit`, a valid compact date is read as one, except that 10 digits are epoch seconds if
    `is_compact` is False. If it is True, an impossible date is invalid, and not an epoch time.
    """
    units = unit or _UNIT_MS[np.searchsorted(_UNIT_LIMITS, np.abs(numbers), "right")]
    with np.errstate(over="ignore"):
        scaled = (numbers - SPREADSHEET_EPOCH if unit == DAY_MS else numbers) * units
    is_valid = np.abs(scaled) < _MAX_TIME_MS
    times = np.rint(np.where(is_valid, scaled, 0)).astype(np.int64)
    is_local = np.full(len(numbers), unit == DAY_MS)
    if unit is None:
        rows, local_times, is_date = _parse_compact_dates(numbers, is_compact)
        times[rows[is_date]] = local_times[is_date]
        is_local[rows[is_date]] = True
        if is_compact:
            is_valid[rows] = is_date
    return times, is_local, is_valid


def _parse_compact_dates(numbers: Floats, is_compact: bool | None) -> tuple[Ints, Ints, _Mask]:
    """Return the rows that start with a plausible year, their local times, and which are valid."""
    factors = _COMPACT_FACTORS[np.searchsorted(_COMPACT_LIMITS, numbers, "right")]
    padded = np.clip(numbers, 0, 1e14) * factors
    min_year = 1800 if is_compact else 1900  # 1800000000 is January 2027 in epoch seconds
    is_candidate = (padded >= min_year * 1e10) & (padded < 2100e10) & (numbers == np.floor(numbers))
    if is_compact is False:
        is_candidate &= factors != _HOUR_FACTOR
    rows = np.flatnonzero(is_candidate)
    day_digits, clock = np.divmod(padded[rows].astype(np.int64), 1_000_000)
    distinct_digits, day_index = np.unique(day_digits, return_inverse=True)
    year, month, day = (
        distinct_digits // 10_000,
        distinct_digits // 100 % 100,
        distinct_digits % 100,
    )
    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    is_valid_day = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    hour, minute, second = clock // 10_000, clock // 100 % 100, clock % 100
    is_valid = is_valid_day[day_index] & (clock <= 240_000) & (minute < 60) & (second < 60)
    seconds = (60 * hour + minute) * 60 + second
    return rows, days.astype(np.int64)[day_index] * DAY_MS + 1000 * seconds, is_valid
