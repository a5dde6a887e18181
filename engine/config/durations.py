"""Parse and format durations such as `30s`."""

import re
from datetime import timedelta
from fractions import Fraction

from farpoint.engine.errors import FarpointError

UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}
MAX_DURATION = 100 * 366 * UNITS["d"]
_DURATION = re.compile(r"(\d{1,30}(?:\.\d{1,30})?) *(ms|s|m|h|d)(?:(?<=m)in)?")


def to_milliseconds(name: str, duration: str | timedelta) -> int:
    """Convert the value of the setting `name`. Raise if it is malformed."""
    if isinstance(duration, timedelta):
        return duration // timedelta(milliseconds=1)
    if match := _DURATION.fullmatch(duration.strip()):
        return round(Fraction(match[1]) * UNITS[match[2]])
    raise FarpointError(
        f"{name}={duration!r} is not a duration. Write it as 250ms, 30s, 5m, 12h or 14d."
    )


def format_duration(milliseconds: int) -> str:
    unit = next(unit for unit, size in UNITS.items() if milliseconds % size == 0)
    return f"{milliseconds // UNITS[unit]}{unit}"
