"""Chart geometry, which the HTML template renders as SVG. Its size is bounded for any input."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from farpoint.engine.arrays import Floats
from farpoint.engine.evaluation.accuracy import Flags
from farpoint.report.svg_axes import AxisScale, AxisTick

_DOT_CELL_PIXELS = 3  # dots in the same grid cell are drawn once


class ChartFrame(NamedTuple):
    """A chart's size, and the edges of its plot area, in pixels."""

    width: int
    height: int
    left: int
    right: int
    top: int
    bottom: int

    @classmethod
    def from_size(
        cls, width: int, plot_height: int, bottom_margin: int, left_margin: int = 64
    ) -> Self:
        return cls(width, plot_height + bottom_margin, left_margin, width - 14, 6, plot_height)


class SvgPath(NamedTuple):
    css_class: str
    data: str


class SvgText(NamedTuple):
    css_class: str
    x: float
    y: float
    text: str


@dataclass
class Chart:
    """The axes, paths and annotations of one chart. Its methods take data coordinates."""

    title: str
    frame: ChartFrame
    x_scale: AxisScale
    y_scale: AxisScale
    x_ticks: list[AxisTick]
    y_ticks: list[AxisTick]
    x_label: str = ""
    paths: list[SvgPath] = field(default_factory=list)
    annotations: list[SvgText] = field(default_factory=list)

    def add_line(self, css_class: str, x_values: ArrayLike, y_values: ArrayLike) -> None:
        points = _format_points(*self._to_pixels(x_values, y_values))
        self.paths.append(SvgPath(css_class, "M" + "L".join(points)))

    def add_series(self, first_position: int, values: Floats) -> None:
        """Draw the values but NaN. Long series show each pixel's range, so no spike is lost."""
        pixel_count = self.frame.right - self.frame.left
        css_class, positions = "series", np.arange(len(values))
        if len(values) > 2 * pixel_count:
            starts = np.arange(pixel_count) * len(values) // pixel_count
            minima, maxima = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
            css_class, positions = "series range", np.r_[starts, starts[::-1]]
            values = np.r_[maxima, minima[::-1]]
        is_present = ~np.isnan(values)
        self.add_line(css_class, first_position + positions[is_present], values[is_present])

    def add_dots(self, css_class: str, x_values: ArrayLike, y_values: ArrayLike) -> None:
        x_pixels, y_pixels = self._to_pixels(x_values, y_values)
        cells = x_pixels // _DOT_CELL_PIXELS * self.frame.height + y_pixels // _DOT_CELL_PIXELS
        indices = np.unique(cells, return_index=True)[1]
        points = _format_points(x_pixels[indices], y_pixels[indices])
        self.paths.append(SvgPath(f"dots {css_class}", "".join(f"M{point}h0" for point in points)))

    def add_bands(self, first_position: int, mask: Flags) -> None:
        """Shade the positions where `mask` is true, in bands at least 2 pixels wide."""
        bin_count = min(len(mask), self.frame.right - self.frame.left)
        starts = np.arange(bin_count + 1) * len(mask) // bin_count
        is_shaded = np.logical_or.reduceat(mask, starts[:-1])
        edges = starts[np.flatnonzero(np.diff(is_shaded, prepend=False, append=False))]
        edge_pixels = self.x_scale.to_pixels(first_position + edges - 0.5)
        top, bottom = self.frame.top, self.frame.bottom
        data = "".join(
            f"M{left:.1f} {top}h{max(right - left, 2):.1f}V{bottom}H{left:.1f}z"
            for left, right in edge_pixels.reshape(-1, 2).tolist()
        )
        self.paths.append(SvgPath("band", data))

    def add_horizontal_rule(self, css_class: str, value: float, text: str) -> None:
        self.add_line(f"rule {css_class}", [self.x_scale.low, self.x_scale.high], [value, value])
        y = max(float(self.y_scale.to_pixels(value)) - 5, self.frame.top + 12)
        # The current and the recommended radius are annotated at opposite ends, to avoid overlap.
        is_right = css_class == "current"
        x = self.frame.right - 5 if is_right else self.frame.left + 5
        self.annotations.append(SvgText(f"{css_class} {'end' * is_right}", x, y, text))

    def add_vertical_rule(self, css_class: str, value: float, text: str) -> None:
        self.add_line(f"rule {css_class}", [value, value], [self.y_scale.low, self.y_scale.high])
        x = float(self.x_scale.to_pixels(value))
        is_right = x > self.frame.width / 2
        y = self.frame.top + 12 + 14 * len(self.annotations)
        x += -5 if is_right else 5
        self.annotations.append(SvgText(f"{css_class} {'end' * is_right}", x, y, text))

    def _to_pixels(self, x_values: ArrayLike, y_values: ArrayLike) -> tuple[Floats, Floats]:
        return self.x_scale.to_pixels(x_values), self.y_scale.to_pixels(y_values)


def _format_points(x_pixels: Floats, y_pixels: Floats) -> list[str]:
    points = zip(x_pixels.round(1).tolist(), y_pixels.round(1).tolist(), strict=True)
    return [f"{x:g} {y:g}" for x, y in points]
