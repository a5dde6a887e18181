"""Detect numeric columns that are not features: IDs, counters, times, calendar parts and labels.

A sensor can also increase for a while, even in constant steps. So the values alone exclude a named
column only if they count records or are epoch times, and never if its name is a physical quantity.
"""

import re
from collections.abc import Hashable, Sequence
from statistics import median

from farpoint.connectors.parsing.number_parser import parse_candidates

COUNTER_ROLE = "IDs, counters or timestamps"
CALENDAR_ROLE = "calendar parts"
LABEL_ROLE = "labels"
_INSPECTED_VALUE_COUNT = 90  # below the sample size, since a title or header may shorten the sample
_MIN_STEP_COUNT = 40  # required to infer a role from the values alone

# Names are matched as lowercase words separated by single spaces.
_LABEL_NAME = re.compile(
    r"(.* )?labels?|(is )?(anomaly|anomalous|outlier|change ?point|attack|fraud)"
    r"|class|ground truth|y true"
)
_ID_NAME = re.compile(r"(.* )?(id|uid|seq|sequence)( (no|nr|num|number))?")
_COUNTER_NAME = re.compile(
    r"(.* )?(index|idx|no|nr|num|number|counter)|row|line|offset|record|sample|serial|tick|frame"
    r"|cycle|step|iteration|odometer"
)
_QUANTITY_NAME = re.compile(
    r".*\b(\w*temp(eratur\w*)?|heap|mem(ory)?|rss|vsz|swap|bytes|[kmg]i?b|size|used|usage|free"
    r"|pressure|speed|rpm|level|volt(age|s)?|current|power|humidity|flow|load|weight|latency)\d*\b.*"
)
_RANGE_BY_CALENDAR_NAME = {
    re.compile(r"year|yr|yyyy"): (0, 2200),
    re.compile(r"quarter"): (1, 4),
    re.compile(r"month( of year)?|mo|mon|mnth"): (0, 12),
    re.compile(r"week( ?of ?year)?"): (0, 53),
    re.compile(r"day( ?of ?(month|year))?|dd|dy|doy"): (0, 366),
    re.compile(r"week ?day|day ?of ?week|dow"): (0, 7),
    re.compile(r"hour( ?of ?day)?|hh"): (0, 24),
    re.compile(r"minute|second"): (0, 60),
}
_TIME_WORD = r"(time ?stamp|ts|time|epoch|date ?time|date|unix ?time|uptime|elapsed)"
_TIME_NAME = re.compile(
    rf"(event )?{_TIME_WORD}( ([mun]?s|sec|secs|seconds|millis|min|h))?|seconds|minutes|hours|days"
)
_TIME_LIKE_NAME = re.compile(rf".*\b({_TIME_WORD}|t|at|unix|millis|created|updated)\b.*")
_LONGITUDE_FIRST = re.compile(r".*\b(lon|lng|long|longitude)\b.*\|.*\b(lat|latitude)\b.*")
_UNNAMED = re.compile(r"c\d+|unnamed \d+|")


def infer_role(name: str, texts: Sequence[str], keys: Sequence[Hashable] = ()) -> str | None:
    """Return why a column that starts with `texts` is excluded by default, or None.

    `keys`, if given, has the key of each text, so that an index is also found within each key.
    """
    words, value_by_row = _normalize_name(name), _parse_values(texts)
    values = list(value_by_row.values())
    is_integer = bool(texts) and all(map(float.is_integer, values))
    is_target = words == "target" and set(values) <= {0, 1}
    if is_integer and (is_target or _LABEL_NAME.fullmatch(words)):
        return LABEL_ROLE
    if not values:
        return None
    if is_integer and _is_calendar_part(words, values):
        return CALENDAR_ROLE
    if is_integer and _ID_NAME.fullmatch(words):
        return COUNTER_ROLE
    is_counter = any(
        _is_counter(words, _compute_steps(value_by_row, grouping), is_integer=is_integer)
        for grouping in ([(), keys] if keys else [()])
    )
    return COUNTER_ROLE if is_counter or _has_times(name, value_by_row, keys) else None


def is_timestamp(name: str, texts: Sequence[str], keys: Sequence[Hashable] = ()) -> bool:
    """Return whether a column that starts with `texts` holds times. See `infer_role` for `keys`."""
    return _has_times(name, _parse_values(texts), keys)


def _has_times(name: str, value_by_row: dict[int, float], keys: Sequence[Hashable]) -> bool:
    words, values = _normalize_name(name), value_by_row.values()
    is_epoch = bool(values) and all(map(_is_epoch, values))
    if is_epoch and _TIME_LIKE_NAME.fullmatch(words):
        return True
    has_time_name = name == "t" or _TIME_NAME.fullmatch(words)  # T is a temperature
    is_size = _QUANTITY_NAME.fullmatch(words) or all(value % 4096 == 0 for value in values)
    if not has_time_name and (is_size or not is_epoch):
        return False
    return any(
        _is_increasing(steps)
        and (
            has_time_name
            or _UNNAMED.fullmatch(words)
            or (len(steps) >= _MIN_STEP_COUNT and min(steps) >= 0)
        )
        for steps in (_compute_steps(value_by_row, ()), _compute_steps(value_by_row, keys))
    )


def _is_calendar_part(words: str, values: list[float]) -> bool:
    return any(
        pattern.fullmatch(words) and low <= min(values) and max(values) <= high
        for pattern, (low, high) in _RANGE_BY_CALENDAR_NAME.items()
    )


def _is_counter(words: str, steps: list[float], *, is_integer: bool) -> bool:
    if is_integer and _COUNTER_NAME.fullmatch(words) and _is_increasing(steps):
        return True
    if len(steps) < _MIN_STEP_COUNT or min(steps) <= 0 or _QUANTITY_NAME.fullmatch(words):
        return False
    if _UNNAMED.fullmatch(words):
        return is_integer or max(steps) - min(steps) < 1e-6 * min(steps)
    return is_integer and median(steps) == 1


def _parse_values(texts: Sequence[str]) -> dict[int, float]:
    """Return the first numbers of a column, by row."""
    parsed = enumerate(map(parse_candidates, texts[:_INSPECTED_VALUE_COUNT]))
    return {row: next(iter(candidates.values())) for row, candidates in parsed if candidates}


def _compute_steps(value_by_row: dict[int, float], keys: Sequence[Hashable]) -> list[float]:
    """Return each value's difference from the previous value of its key."""
    previous_values: dict[Hashable, float] = {}
    steps = []
    for row, value in value_by_row.items():
        key = keys[row] if keys else None
        if key in previous_values:
            steps.append(value - previous_values[key])
        previous_values[key] = value
    return steps


def order_latitude_first(names: list[str]) -> list[str]:
    """Reorder a (longitude, latitude) pair for haversine. Other metrics ignore column order."""
    is_reversed = len(names) == 2 and _LONGITUDE_FIRST.fullmatch(
        "|".join(map(_normalize_name, names))
    )
    return names[::-1] if is_reversed else names


def _normalize_name(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _is_increasing(steps: list[float]) -> bool:
    """Return whether values trend upward, tolerating ties and a few out-of-order records."""
    positive_steps = [step for step in steps if step > 0]
    return len(positive_steps) >= max(2, len(steps) / 10) and sum(steps) >= sum(positive_steps) / 2


def _is_epoch(value: float) -> bool:
    """Return whether `value` is an epoch time from 2001 to 2096, in s, ms, µs or ns."""
    return any(1e9 <= value / unit < 4e9 for unit in (1, 1e3, 1e6, 1e9))
