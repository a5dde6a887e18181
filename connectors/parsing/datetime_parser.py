"""Parse dates and times of day in ISO 8601 and common regional formats."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Literal, get_args

import numpy as np

from farpoint.connectors.parsing.time_zones import DAY_MS as DAY_MS  # noqa: PLC0414
from farpoint.connectors.parsing.time_zones import (
    convert_local_times,
    load_zone,
    resolve_abbreviation,
)

DateOrder = Literal["dmy", "mdy", "ymd"]
DATE_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)
# A numeric date whose field order (day, month, year) is not implied by its format.
SHORT_DATE = re.compile(
    r"^(\d\d?)[/.-] ?(\d\d?)[/.-] ?(\d{4}|\d\d?)(?!\d)", re.ASCII | re.MULTILINE
)

# Milliseconds per unit. "days" are spreadsheet serial dates, counted from December 30, 1899.
_UNIT_MS = {"days": DAY_MS, "s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}
MAX_TEXT_LENGTH = 100
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR_FIRST = re.compile(r"(\d{4})[/. -]+(\d\d?)[/. -]+(\d\d?)|(\d{4})(\d\d)(\d\d)")
DATE_AND_TIME = re.compile(r"(.*?\d)(?:(?:[t_:, ]+| at )(\d\d?(?:[:.]\d\d| ?[ap]\.?m).*))?")
_TIME_OF_DAY = re.compile(
    r"(\d\d?)(?:[:.](\d\d)(?:[:.](\d\d)(?:[.,](\d+))?)?)? ?(?:([ap])\.?m\.?(?![a-z]))? ?"
    r"(?:(?:z|utc|gmt)? ?([+-])(\d\d?)(?::?(\d\d))?(?: [a-z]{2,5}| [+-]\d+| \([a-z ]+\))?"
    r"|(z)|\(?([a-z]{2,5})\)?)?"
)
_TRAILING_YEAR = re.compile(r"([a-z ]+ \d\d?) (\d\d?:\d\d.*) (\d{4})")  # as `date` prints it
_ZONE_NAME = re.compile(r"(.*?)(?: ?\[!?([\w/+:-]+)\](?:\[[\w=-]+\])*| ([A-Z]\w+/[A-Z][\w/+-]+))")


def split_unit(column: str) -> tuple[str, float | None]:
    """Split a time column such as `uptime:ms` into its name and its unit in ms, or None."""
    name, _, unit = column.rpartition(":")
    return (name, _UNIT_MS[unit]) if name and unit in _UNIT_MS else (column, None)


def parse_time(text: str, order: DateOrder | None, *, timezone: str | None = None) -> int:
    """Parse `text` to epoch milliseconds. Raise ValueError if it is invalid.

    A text without a zone is in `timezone`, or UTC. A repeated local time is its first occurrence.

    >>> parse_time("2/1/1970 12.00.01 AM", "dmy")
    86401000
    """
    milliseconds, zone = parse_local_time(text, order, timezone)
    if zone is None:
        return milliseconds
    return int(convert_local_times(np.array([milliseconds]), zone).first[0])


@lru_cache(maxsize=1 << 15)
def parse_local_time(
    text: str, order: DateOrder | None, timezone: str | None
) -> tuple[int, str | None]:
    """Return milliseconds since 1970-01-01T00:00, and the zone that they are in (None for UTC).

    Raise ValueError if `text` is invalid.
    """
    zone_match = _ZONE_NAME.fullmatch(text) if len(text) <= MAX_TEXT_LENGTH else None
    zone = (zone_match[2] or zone_match[3]) if zone_match else timezone
    milliseconds, has_offset = _parse_date_and_time(
        zone_match[1] if zone_match else text, order, zone
    )
    return milliseconds, None if has_offset or zone is None else load_zone(zone).key


def _parse_date_and_time(
    text: str, order: DateOrder | None, timezone: str | None
) -> tuple[int, bool]:
    """Return milliseconds since 1970, and whether `text` has an offset, which makes them UTC."""
    iso_text = re.sub(r"^(\d{8})(\d{6})(?!\d)", r"\1T\2", text)
    with suppress(ValueError):
        # `fromisoformat` accepts any character after a compact date, even a digit.
        if not iso_text[:9].isdigit() or len(iso_text) == 8:
            timestamp = datetime.fromisoformat(iso_text)
            elapsed = timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - EPOCH
            return elapsed // MILLISECOND, timestamp.tzinfo is not None
    normalized = " ".join(text.lower().split()).rstrip(".") if len(text) <= MAX_TEXT_LENGTH else ""
    if year_match := _TRAILING_YEAR.fullmatch(normalized):
        normalized = year_match.expand(r"\1 \3 \2")
    if parts := DATE_AND_TIME.fullmatch(normalized):
        day = _parse_date(parts[1], order)
        if day and (time_of_day := _parse_time_of_day(parts[2] or "0", day.year, timezone)):
            return (day - EPOCH.date()).days * DAY_MS + time_of_day[0], time_of_day[1]
    if not text:
        raise ValueError("no timestamp")
    if (
        order is None
        and (short_match := SHORT_DATE.match(text))
        and parse_short_date(*short_match.groups())
    ):
        raise ValueError(f"{text[:MAX_TEXT_LENGTH]!r} is an ambiguous date; pass --date-order")
    order_suffix = f" in {order} order" if order else ""
    raise ValueError(f"{text[:MAX_TEXT_LENGTH]!r} is not a timestamp{order_suffix}")


@lru_cache(maxsize=1 << 12)
def parse_short_date(first: str, second: str, third: str) -> dict[DateOrder, date]:
    """Return the date for each field order under which the three fields form a valid date."""
    dates_by_order = {}
    for order in DATE_ORDERS:
        parts = dict(zip(order, (first, second, third), strict=True))
        if day := _make_date(parts["y"], parts["m"], parts["d"]):
            dates_by_order[order] = day
    return dates_by_order


@lru_cache(maxsize=1 << 12)
def _parse_date(text: str, order: DateOrder | None) -> date | None:
    if short_match := SHORT_DATE.fullmatch(text):
        dates_by_order = parse_short_date(*short_match.groups())
        if order is not None:
            return dates_by_order.get(order)
        return (
            next(iter(dates_by_order.values())) if len(set(dates_by_order.values())) == 1 else None
        )
    if year_first_match := _YEAR_FIRST.fullmatch(text):
        return _make_date(*filter(None, year_first_match.groups()))
    months = [token[:3] for token in re.findall("[a-z]+", text) if token[:3] in _MONTHS]
    numbers = re.findall(r"\d+", text)
    if len(months) != 1 or len(numbers) != 2:
        return None
    is_year_first = len(numbers[0]) == 4 or (order == "ymd" and len(numbers[1]) < 4)
    year, day = numbers if is_year_first else reversed(numbers)
    return _make_date(year, str(_MONTHS.index(months[0]) + 1), day)


def _make_date(year: str, month: str, day: str) -> date | None:
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # as in POSIX
    try:
        return date(century + int(year), int(month), int(day))
    except ValueError:
        return None


@lru_cache(maxsize=1 << 12)
def _parse_time_of_day(text: str, year: int, timezone: str | None) -> tuple[int, bool] | None:
    """Return milliseconds since midnight and whether they are UTC, or None if `text` is invalid."""
    if not (match := _TIME_OF_DAY.fullmatch(text)):
        return None
    hour, minute, second, zone_hours, zone_minutes = (int(match[i] or 0) for i in (1, 2, 3, 7, 8))
    if (hour, minute, second) > (12, 59, 60) and match[5]:
        return None
    if (hour, minute, second) > (24, 0, 0) or minute > 59 or second > 60:
        return None
    if match[5]:
        hour = hour % 12 + 12 * (match[5] == "p")
    utc_offset_minutes = (60 * zone_hours + zone_minutes) * (-1 if match[6] == "-" else 1)
    milliseconds = int((match[4] or "").ljust(3, "0")[:3])
    if match[10]:
        milliseconds -= resolve_abbreviation(match[10].upper(), year, timezone)
    milliseconds += ((60 * hour + minute - utc_offset_minutes) * 60 + second) * 1000
    return milliseconds, any(match.group(6, 9, 10))
