"""Resolve time zone names and abbreviations, and convert local times to epoch milliseconds."""

from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from farpoint.engine.arrays import Ints
from farpoint.engine.errors import FarpointError

MINUTE_MS, HOUR_MS, DAY_MS = 60_000, 3_600_000, 86_400_000
REPEAT_MARGIN_MS = 3 * HOUR_MS  # see `Instants.is_near_repeat`

_LOCAL_EPOCH = datetime(1970, 1, 1)
_MIN_LOCAL_MS, _MAX_LOCAL_MS = -719_162 * DAY_MS, 2_932_896 * DAY_MS  # the years 1 and 9999
# UTC offsets in hours. An abbreviation has its offset here unless `timezone` selects another one.
_DEFAULT_OFFSETS = {
    name: hours
    for hours, names in {
        -10: "HST",
        -9: "AKST HDT",
        -8: "PST AKDT",
        -7: "MST PDT",
        -6: "MDT",
        -5: "EST CDT COT PET",
        -4: "EDT CLT",
        -3.5: "NST",
        -3: "ADT ART BRT CLST",
        -2.5: "NDT",
        -2: "BRST",
        0: "UT UTC GMT WET",
        1: "BST CET MET MEZ WAT WEST",
        2: "CAT CEST EET MEST MESZ SAST",
        3: "EAT EEST IDT MSK TRT",
        5: "PKT",
        5.75: "NPT",
        7: "ICT WIB",
        8: "AWST HKT MYT PHT SGT WITA",
        9: "JST KST WIT",
        9.5: "ACST",
        10: "AEST",
        10.5: "ACDT",
        11: "AEDT",
        12: "NZST",
        13: "NZDT",
    }.items()
    for name in names.split()
}
_CANDIDATE_OFFSETS = {
    "AMT": (-4, 4),
    "AST": (-4, 3),
    "BST": (1, 6),
    "CST": (-6, -5, 8),
    "GST": (-2, 4),
    "IST": (1, 2, 5.5),
    "SST": (-11, 8),
}


class AbbreviationError(ValueError):
    """A time zone abbreviation is unknown, or has several meanings."""


class Instants(NamedTuple):
    """Epoch milliseconds by row. The two differ only where the local time occurs twice."""

    first: Ints
    second: Ints
    is_near_repeat: NDArray[np.bool_]  # within `REPEAT_MARGIN_MS` of clocks being set back


def load_zone(name: str) -> ZoneInfo:
    """Return the IANA time zone `name`. Raise ValueError if there is none."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone name") from None


def validate_timezone(timezone: str | None) -> None:
    """Raise FarpointError unless `timezone` is None or the name of an IANA time zone."""
    if timezone is None:
        return
    try:
        load_zone(timezone)
    except ValueError as error:
        raise FarpointError(
            f"timezone={error}. Pass an IANA name, such as --timezone Europe/Berlin."
        ) from None


@lru_cache(maxsize=1 << 10)
def resolve_abbreviation(abbreviation: str, year: int, timezone: str | None) -> int:
    """Return the UTC offset, in milliseconds, of an uppercase abbreviation in `year`.

    Its meaning in `timezone` takes precedence. Raise AbbreviationError if it has no single meaning.
    """
    candidates = _CANDIDATE_OFFSETS.get(abbreviation, ())
    for month in (1, 7) if timezone else ():
        local_time = datetime(year, month, 1, tzinfo=load_zone(str(timezone)))
        offset_ms = _get_offset_ms(local_time)
        if str(local_time.tzname()).upper() == abbreviation or offset_ms / HOUR_MS in candidates:
            return offset_ms
    if abbreviation in _DEFAULT_OFFSETS:
        return int(_DEFAULT_OFFSETS[abbreviation] * HOUR_MS)
    meanings = " or ".join(f"UTC{hours:+g}" for hours in candidates)
    problem = f"is ambiguous ({meanings})" if candidates else "is unknown"
    raise AbbreviationError(
        f"the time zone {abbreviation!r} {problem}; pass --timezone with a zone that uses it"
    )


def convert_local_times(local_times: Ints, timezone: str) -> Instants:
    """Convert local times, in milliseconds since 1970-01-01T00:00, to epoch milliseconds.

    A local time that is skipped when clocks are set forward has the offset before the change.
    """
    days, day_index = np.unique(local_times // DAY_MS, return_inverse=True)
    day_offsets = np.array([_get_day_offsets(day, timezone) for day in days.tolist()], np.int64)
    start_offsets, end_offsets = day_offsets.reshape(-1, 2).T
    first = local_times - start_offsets[day_index]
    instants = Instants(first, first.copy(), np.zeros(len(first), np.bool_))
    if len(rows := np.flatnonzero((start_offsets != end_offsets)[day_index])):
        minutes, minute_index = np.unique(local_times[rows] // MINUTE_MS, return_inverse=True)
        offsets = np.array([_get_minute_offsets(minute, timezone) for minute in minutes.tolist()])
        first_offsets, second_offsets, earlier_offsets, later_offsets = offsets[minute_index].T
        instants.first[rows] = local_times[rows] - first_offsets
        instants.second[rows] = local_times[rows] - np.minimum(first_offsets, second_offsets)
        instants.is_near_repeat[rows] = earlier_offsets > later_offsets
    return instants


@lru_cache(maxsize=1 << 15)
def _get_day_offsets(day: int, timezone: str) -> tuple[int, int]:
    """Return the offsets `REPEAT_MARGIN_MS` before and after the local day."""
    return (
        _get_local_offset_ms(day * DAY_MS - REPEAT_MARGIN_MS, timezone, 0),
        _get_local_offset_ms((day + 1) * DAY_MS + REPEAT_MARGIN_MS, timezone, 1),
    )


@lru_cache(maxsize=1 << 13)
def _get_minute_offsets(minute: int, timezone: str) -> tuple[int, ...]:
    """Return the local minute's two offsets, and those `REPEAT_MARGIN_MS` before and after it."""
    return tuple(
        _get_local_offset_ms(minute * MINUTE_MS + shift, timezone, fold)
        for shift, fold in ((0, 0), (0, 1), (-REPEAT_MARGIN_MS, 0), (REPEAT_MARGIN_MS, 1))
    )


def _get_local_offset_ms(local_ms: int, timezone: str, fold: int) -> int:
    elapsed = timedelta(milliseconds=min(max(local_ms, _MIN_LOCAL_MS), _MAX_LOCAL_MS))
    return _get_offset_ms((_LOCAL_EPOCH + elapsed).replace(tzinfo=load_zone(timezone), fold=fold))


def _get_offset_ms(local_time: datetime) -> int:
    return (local_time.utcoffset() or timedelta()) // timedelta(milliseconds=1)
