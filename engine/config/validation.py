"""Validate the value of one setting."""

import math
import sys
from numbers import Integral, Real

from farpoint.engine.errors import FarpointError

MAX_COUNT = 10**15  # sums of a few such values still fit an int64


def validate_count(name: str, value: object, minimum: int = 1, maximum: int = MAX_COUNT) -> None:
    """Raise unless `value` is an integer in `[minimum, maximum]`."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or not minimum <= value <= maximum:  # type: ignore[operator]
        raise FarpointError(
            f"{name}={_format_value(value)} is invalid. "
            f"Set it to an integer from {minimum} to {maximum:,}."
        )


def validate_positive(name: str, value: object) -> None:
    """Raise unless `value` is a positive number that is finite as a float."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    limit = sys.float_info.max if isinstance(value, int) else math.inf  # numpy would cast the limit
    if not is_number or not 0 < value < limit:  # type: ignore[operator]
        raise FarpointError(
            f"{name}={_format_value(value)} is invalid. Set it to a positive, finite number."
        )


def validate_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise FarpointError(
            f"{name}={value!r} is unknown. Choose from {', '.join(map(str, choices))}."
        )


def _format_value(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 128:
        return f"<an integer of {value.bit_length():,} bits>"
    return repr(value)
