"""Chart axes: the mapping from values to pixels, and tick placement."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from farpoint.engine.arrays import Floats

_MAX_MAGNITUDE = 1e300  # so that `high - low` cannot overflow


class AxisScale(NamedTuple):
    """A linear or logarithmic mapping from the values `[low, high]` to pixels."""

    low: float
    high: float
    low_pixel: float
    high_pixel: float
    is_log: bool = False

    @classmethod
    def from_values(
        cls, values: ArrayLike, low_pixel: float, high_pixel: float, is_log: bool = False
    ) -> Self:
        """Create a scale that covers all of `values` but NaN, with a margin."""
        bounds = [np.nanmin(np.asarray(values)), np.nanmax(np.asarray(values))]
        low, high = np.clip(bounds, -_MAX_MAGNITUDE, _MAX_MAGNITUDE).tolist()
        if is_log:
            factor = min(10 ** max(0.05 * (math.log10(high) - math.log10(low)), 0.02), 10)
            return cls(low / factor, high * factor, low_pixel, high_pixel, is_log)
        margin = max(0.07 * (high - low), 1e-9 * abs(high), 1e-300) if high > low else 1 + abs(high)
        return cls(low - margin, high + margin, low_pixel, high_pixel)

    def to_pixels(self, values: ArrayLike) -> Floats:
        """Map `values` to pixels. Values outside `[low, high]` are clipped."""
        clipped, bounds = np.clip(values, self.low, self.high), np.array([self.low, self.high])
        if self.is_log:
            clipped, bounds = np.log(clipped), np.log(bounds)
        fractions: Floats = (clipped - bounds[0]) / (bounds[1] - bounds[0])
        return self.low_pixel + fractions * (self.high_pixel - self.low_pixel)

    def choose_tick_values(self, max_count: int) -> list[float]:
        """Return from 2 to about `max_count` round values within the scale."""
        if self.is_log and self.high > 8 * self.low:
            exponents = range(
                math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1
            )
            for digits in ((1, 2, 5), (1, 3), (1,)):
                candidates = (digit * 10.0**exponent for exponent in exponents for digit in digits)
                values = [value for value in candidates if self.low <= value <= self.high]
                if len(values) <= max_count:
                    break
            return values[:: math.ceil(len(values) / max_count)]
        min_step = (self.high - self.low) / max_count
        power = 10.0 ** math.floor(math.log10(min_step))
        step = next(digit * power for digit in (1, 2, 5, 10) if digit * power >= min_step)
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [multiple * step for multiple in multiples]


class AxisTick(NamedTuple):
    pixel: float
    label: str
    sublabel: str = ""


def format_tick(value: float) -> str:
    return f"{value:,.10g}" if abs(value) < 1e9 else f"{value:.6g}"


def make_ticks(
    scale: AxisScale, values: Sequence[float], format_label: Callable[[float], str] = format_tick
) -> list[AxisTick]:
    return [
        AxisTick(round(float(scale.to_pixels(value)), 1), format_label(value)) for value in values
    ]
