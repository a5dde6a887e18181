"""Status lines for automatic mode: the resolved settings, and each key's calibration."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import median

from farpoint.cli.console.output import print_status
from farpoint.connectors.text import format_names
from farpoint.engine.arrays import Key
from farpoint.engine.config.settings import Metric, Settings
from farpoint.engine.results import NamedCalibration
from farpoint.formatting import format_count

_MAX_LISTED_KEYS = 5


def print_automatic_settings(settings: Settings, column_count: int, text_column_count: int) -> None:
    """Print the resolved settings of automatic mode. Print nothing if `radius` is set."""
    if settings.radius is not None:
        return
    resolved = settings.resolve()
    format_length = resolved.format_length if resolved.timed else "{:,}".format
    warmup, interval = resolved.warmup, resolved.recalibrate
    warmup_text = format_length(warmup) if resolved.timed else format_count(warmup, "record")
    interval_text = f", and again every {format_length(interval)}" if interval else ""
    shingle = settings.get_shingle(column_count, text_column_count)
    shingle_text = f", shingle {shingle}" if shingle > 1 else ""
    print_status(
        f"Calibrating after {warmup_text}{interval_text}; k {resolved.k:,}, "
        f"window {format_length(resolved.window)}, lag {format_length(resolved.lag)}{shingle_text}."
    )


def print_calibrations(
    calibrations: Mapping[Key, NamedCalibration], metric: Metric, prefix: str
) -> None:
    """Print one line per key, or a single summary line for many keys, starting with `prefix`."""

    def format_units(selection: Iterable[NamedCalibration]) -> str:
        scales_by_column = defaultdict[str, list[float]](list)
        for calibration in selection:
            for name, scale in zip(calibration.columns, calibration.scales, strict=False):
                scales_by_column[name].append(scale)
        if metric in ("cosine", "haversine") or not scales_by_column:
            return " km" if metric == "haversine" else ""
        units = [f"{name} {median(scales):.4g}" for name, scales in scales_by_column.items()]
        return f", in units of {format_names(units)}"

    if len(calibrations) <= _MAX_LISTED_KEYS:
        for key, calibration in calibrations.items():
            key_text = "" if key is None else f" for {key[:60]}"
            print_status(
                f"{prefix} calibration{key_text}: "
                f"radius {calibration.radius:.4g}{format_units([calibration])}."
            )
        return
    radii = [calibration.radius for calibration in calibrations.values()]
    print_status(
        f"{prefix} calibrations of {len(calibrations):,} keys: radii from {min(radii):.4g} to "
        f"{max(radii):.4g}. Medians: radius {median(radii):.4g}"
        f"{format_units(calibrations.values())}."
    )
