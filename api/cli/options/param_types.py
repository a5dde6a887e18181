"""Click parameter types for bounded numbers and durations."""

import math
from contextlib import suppress
from typing import Any, override

import click

from farpoint.engine.config.durations import to_milliseconds
from farpoint.engine.errors import FarpointError

MAX_RECORD_COUNT = 10**15
_MAX_DURATION = "10000000d"  # in milliseconds, it can be added to a timestamp without overflow


class FiniteFloatRange(click.FloatRange):
    """A `FloatRange` that also rejects NaN, which passes click's comparisons."""

    @override
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{number} is not a finite number.", param, ctx)
        return number


class DurationType(click.ParamType[Any]):
    """A duration. The value remains a string, so that `Settings` can tell it from a count."""

    name = "duration"
    _error_suffix = "is not a duration. Use a value such as 250ms, 30s, 5m, 12h or 14d."

    @override
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = str(value).strip()
        try:
            to_milliseconds(self.name, text)
        except (FarpointError, OverflowError):
            self.fail(f"{value!r} {self._error_suffix}")
        return text


class CountOrDurationType(DurationType):
    """A record count, converted to an integer, or a duration."""

    name = "length"
    _error_suffix = "is neither a count nor a duration. Use a value such as 1000, 30s, 5m or 12h."

    @override
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        with suppress(ValueError):
            return int(value)
        return super().convert(value, param, ctx)


class MillisecondsType(DurationType):
    """A positive duration, converted to milliseconds."""

    @override
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        milliseconds = to_milliseconds(self.name, super().convert(value, param, ctx))
        if not 1 <= milliseconds <= to_milliseconds(self.name, _MAX_DURATION):
            self.fail(f"{value!r} is not in the range 1ms to {_MAX_DURATION}.")
        return milliseconds
