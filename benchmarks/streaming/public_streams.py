"""Time and memory on the four public streams."""

from collections.abc import Iterator
from functools import partial

import click

from benchmarks.streaming import baselines
from benchmarks.streaming.datasets import STREAMS, PublicStream, load_stream
from benchmarks.streaming.slide_runner import (
    DETECTOR_CLASSES,
    MEGABYTE,
    get_memory_target,
    measure_peak_bytes,
    time_slides,
)
from benchmarks.support.sections import BenchmarkOptions, BenchmarkTable, TableRow
from benchmarks.support.timing import run_interleaved
from farpoint.engine.arrays import Floats
from farpoint.engine.config.settings import Settings

TRIAL_SECONDS, BASELINE_SECONDS = 3.0, 0.3


def build_tables(options: BenchmarkOptions) -> Iterator[BenchmarkTable]:
    time_rows, memory_rows = [], []
    for name, stream in options.select_cases(STREAMS):
        points = load_stream(name)[: 3 * stream.settings.window // 2 if options.is_quick else None]
        time_rows.append({"stream": name} | _measure_times(points, stream, options))
        memory_rows.append({"stream": name} | _measure_memory(points, stream.settings))
    yield BenchmarkTable(
        "Public streams: CPU milliseconds per slide",
        "One `update` per slide over the whole stream, after the first window. The number of "
        "outliers is checked against the known answer. Reports should take at most twice as long "
        f"as windows. {baselines.METHOD_DESCRIPTION}",
        time_rows,
    )
    yield BenchmarkTable(
        "Public streams: memory in MB",
        "The C heap's peak growth after any slide. The limit is three times the "
        "window's raw size, plus 64 bytes per record.",
        memory_rows,
    )


def _measure_times(points: Floats, stream: PublicStream, options: BenchmarkOptions) -> TableRow:
    settings = stream.settings
    farpoint_trials = {
        name: partial(time_slides, detector_class, points, settings)
        for name, detector_class in DETECTOR_CLASSES.items()
    }
    baseline_trials = baselines.make_baseline_trials(
        points, settings, options.scale_budget(BASELINE_SECONDS)
    )
    best = run_interleaved(
        farpoint_trials | baseline_trials, options.scale_budget(TRIAL_SECONDS), round_count=5
    )
    windows, reports = best["windows"], best["reports"]
    first_window_count = len(windows.first_window_results[0].outliers)
    _check_outlier_count(first_window_count, stream.first_window_outlier_count)
    if not options.is_quick:
        _check_outlier_count(first_window_count + windows.result_count, stream.total_outlier_count)
    return {
        "windows": 1e3 * windows.seconds_per_slide,
        "reports": 1e3 * reports.seconds_per_slide,
        "reports / windows": reports.seconds_per_slide / windows.seconds_per_slide,
        "records reported": f"{reports.result_count / (reports.slide_count * settings.slide):.1%}",
        "first window": 1e3 * windows.first_window_seconds,
        **{name: 1e3 * best[name] for name in baseline_trials},
        "faster baseline / windows": min(best[name] for name in baseline_trials)
        / windows.seconds_per_slide,
    }


def _check_outlier_count(actual_count: int, expected_count: int) -> None:
    if actual_count != expected_count:
        raise click.ClickException(
            f"Expected {expected_count} outliers, but Farpoint reported {actual_count}."
        )


def _measure_memory(points: Floats, settings: Settings) -> TableRow:
    peak_bytes = {
        name: measure_peak_bytes(detector_class, points, settings)
        for name, detector_class in DETECTOR_CLASSES.items()
    }
    sizes = peak_bytes | {
        "raw window": points[: settings.window].nbytes,
        "limit": get_memory_target(points, settings),
    }
    return {name: size / MEGABYTE for name, size in sizes.items()}
