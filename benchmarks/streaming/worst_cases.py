"""Inputs that the engine was not tuned to, compared with recomputing each window."""

from collections.abc import Iterator
from functools import partial

import click
import numpy as np

from benchmarks.streaming import baselines
from benchmarks.streaming.slide_runner import (
    DETECTOR_CLASSES,
    MEGABYTE,
    measure_peak_bytes,
    time_slides,
)
from benchmarks.streaming.worst_case_inputs import BASE_CASE_DESCRIPTION, CASES, StreamCase
from benchmarks.support.sections import BenchmarkOptions, BenchmarkTable, TableRow
from benchmarks.support.timing import run_interleaved
from farpoint.engine.arrays import Floats, Ints
from farpoint.engine.config.settings import Settings

TRIAL_SECONDS, BASELINE_SECONDS = 0.4, 0.1
LONG_CASES = {f"long {name}": CASES[name] for name in ("plain", "drift", "shifts")}
_VERIFIED_RECORD_COUNT = 200
_QUICK_WINDOW = 1_000


def build_tables(options: BenchmarkOptions) -> Iterator[BenchmarkTable]:
    quick_run_text = (
        f" This quick run caps W and S at {_QUICK_WINDOW:,}." if options.is_quick else ""
    )
    yield BenchmarkTable(
        "Untuned inputs: CPU milliseconds per window",
        f"The plain case has {BASE_CASE_DESCRIPTION}.{quick_run_text} Farpoint gets one "
        "`update` per slide, for up to "
        f"{options.scale_budget(TRIAL_SECONDS)} seconds after the first window, whose results are "
        f"checked on a sample. {baselines.METHOD_DESCRIPTION} A speedup is the faster "
        "baseline's time over Farpoint's, so below 1 is a loss. The baselines give no scores.",
        (
            {"case": name} | _compare_with_baselines(case, options)
            for name, case in options.select_cases(CASES)
        ),
    )
    yield BenchmarkTable(
        "Ten times the stream",
        "CPU nanoseconds per record, and memory in MB, on a stream and on one ten times as long.",
        (
            row
            for name, case in options.select_cases(LONG_CASES)
            for row in _measure_growth(name, case, options)
        ),
    )


def _compare_with_baselines(case: StreamCase, options: BenchmarkOptions) -> TableRow:
    if options.is_quick:
        window = min(case.window, _QUICK_WINDOW)
        case = case._replace(window=window, slide=case.slide and min(case.slide, window))
    # Long enough for records to expire, and for a small window's time to be measurable.
    points, settings = case.generate(
        window_count=max(2.5, 120_000 / case.window / case.column_count**0.5)
    )
    budget_seconds = options.scale_budget(TRIAL_SECONDS)
    farpoint_trials = {
        name: partial(time_slides, detector_class, points, settings, budget_seconds)
        for name, detector_class in DETECTOR_CLASSES.items()
    }
    baseline_trials = baselines.make_baseline_trials(
        points, settings, options.scale_budget(BASELINE_SECONDS)
    )
    best = run_interleaved(farpoint_trials | baseline_trials, budget_seconds / 2)
    windows, reports = best["windows"], best["reports"]
    _verify_outliers(points[: settings.window], settings, windows.first_window_results[0].outliers)
    baseline_seconds = min(best[name] for name in baseline_trials)
    return {
        "outliers": f"{windows.result_count / (windows.slide_count * settings.window):.1%}",
        "windows": 1e3 * windows.seconds_per_slide,
        "reports": 1e3 * reports.seconds_per_slide,
        "cKDTree": 1e3 * best["cKDTree"],
        "BLAS": 1e3 * best["BLAS"] if "BLAS" in best else None,
        "speedup, windows": baseline_seconds / windows.seconds_per_slide,
        "speedup, reports": baseline_seconds / reports.seconds_per_slide,
        "speedup, first window": baseline_seconds / windows.first_window_seconds,
    }


def _verify_outliers(window: Floats, settings: Settings, outliers: Ints) -> None:
    """Compare a sample with a baseline, except at the radius, where its rounding may differ."""
    rows = np.union1d(
        outliers[:_VERIFIED_RECORD_COUNT], np.arange(min(_VERIFIED_RECORD_COUNT, len(window)))
    )
    scores = baselines.compute_kth_distances(window, settings, rows) / settings.radius
    mismatches = rows[(np.isin(rows, outliers) != (scores > 1)) & ~np.isclose(scores, 1, rtol=1e-9)]
    if len(mismatches):
        raise click.ClickException(f"Farpoint and the baseline differ on positions {mismatches}.")


def _measure_growth(name: str, case: StreamCase, options: BenchmarkOptions) -> Iterator[TableRow]:
    points, settings = case.generate(window_count=12 if options.is_quick else 100)
    streams_by_length = {"short": points[: len(points) // 10], "long": points}
    for emit, detector_class in DETECTOR_CLASSES.items():
        trials = {
            length: partial(time_slides, detector_class, stream, settings)
            for length, stream in streams_by_length.items()
        }
        best = run_interleaved(trials, options.scale_budget(2 * TRIAL_SECONDS))
        yield {
            "case": f"{name}, {emit}",
            **{
                f"ns, {length}": 1e9 * timing.seconds_per_slide / settings.slide
                for length, timing in best.items()
            },
            **{
                f"MB, {length}": measure_peak_bytes(detector_class, stream, settings) / MEGABYTE
                for length, stream in streams_by_length.items()
            },
        }
