"""The experiments of the MCMP paper (Bah et al., IEEE Access, 2019), run on Farpoint."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from statistics import fmean

import numpy as np

from benchmarks.streaming.baselines import make_baseline_trials
from benchmarks.streaming.datasets import STREAMS, load_stream
from benchmarks.streaming.slide_runner import (
    DETECTOR_CLASSES,
    MEGABYTE,
    get_memory_target,
    measure_peak_bytes,
    time_slides,
)
from benchmarks.support.figures import draw_sweep
from benchmarks.support.sections import BenchmarkOptions, BenchmarkTable, TableRow
from benchmarks.support.timing import run_interleaved
from farpoint import Detector
from farpoint.engine.arrays import Floats
from farpoint.engine.config.settings import Settings
from farpoint.engine.streaming.keyed_detector import KeyedDetector

PAPER_DEFAULTS = {
    "fc": Settings(radius=500, k=50, window=10_000, slide=300),
    "tao": Settings(radius=1.5, k=50, window=10_000, slide=300),
    "gauss": Settings(radius=0.025, k=50, window=100_000, slide=3_000),
}
# The paper's Table 2: R as a percentage of the default, and the percentage of outliers.
TABLE_2 = {
    1: {"fc": 100.0, "tao": 99.3, "gauss": 98.9},
    5: {"fc": 100.0, "tao": 79.7, "gauss": 61.2},
    10: {"fc": 99.8, "tao": 49.5, "gauss": 32.3},
    50: {"fc": 9.9, "tao": 3.1, "gauss": 3.0},
    70: {"fc": 7.8, "tao": 1.1, "gauss": 1.6},
    100: {"fc": 1.0, "tao": 0.8, "gauss": 0.7},
    300: {"fc": 0.06, "tao": 0.4, "gauss": 0.5},
    500: {"fc": 0.0, "tao": 0.1, "gauss": 0.2},
    700: {"fc": 0.0, "tao": 0.1, "gauss": 0.2},
    1000: {"fc": 0.0, "tao": 0.1, "gauss": 0.2},
}
# Per swept setting: its symbol, multiples of its default, and the time and memory figure numbers.
SWEEPS = {
    "window": ("W", (0.1, 0.5, 1, 1.5, 2), (6, 7)),
    "k": ("k", (0.1, 0.2, 0.6, 1, 1.4, 2), (8, 9)),
    "radius": ("R", (0.01, 0.1, 0.5, 1, 3, 10), (10, 11)),
}
TRIAL_SECONDS, BASELINE_SECONDS = 0.15, 0.03
SAMPLED_RECORD_COUNT = 400_000


def build_tables(options: BenchmarkOptions) -> Iterator[BenchmarkTable]:
    streams = {name: load_stream(name) for name, _ in options.select_cases(STREAMS)}
    paper_streams = {name: streams[name] for name in PAPER_DEFAULTS if name in streams}
    if paper_streams:
        yield from (_run_sweep(setting, paper_streams, options) for setting in SWEEPS)
        yield BenchmarkTable(
            "The paper's Table 2: percentage of outliers against R",
            f"Ours is the mean over windows that are spread evenly through the stream, and hold "
            f"{SAMPLED_RECORD_COUNT:,} records in all.",
            (_measure_outlier_rates(percent, paper_streams, options) for percent in TABLE_2),
        )
    yield BenchmarkTable(
        "Distance computations per record",
        "A full probe measures each record against the rest of its window, so it is W - 1. The "
        "others are counted over the whole stream, with its default settings, and both use the "
        "engine's index. A distance that is terminated early counts as one.",
        (_count_distances(name, points, options) for name, points in streams.items()),
    )


def _run_sweep(
    setting: str, streams: dict[str, Floats], options: BenchmarkOptions
) -> BenchmarkTable:
    symbol, multiples, (time_figure, memory_figure) = SWEEPS[setting]
    rows = []
    for name, points in streams.items():
        default = getattr(PAPER_DEFAULTS[name], setting)
        for multiple in (multiples[0], 1) if options.is_quick else multiples:
            value = default * multiple if setting == "radius" else round(default * multiple)
            settings = replace(PAPER_DEFAULTS[name], **{setting: value})
            rows.append({"stream": name, symbol: value} | _measure_costs(points, settings, options))
    for figure_number, unit, quantity in (
        (time_figure, "ms", "CPU time per slide"),
        (memory_figure, "MB", "Memory"),
    ):
        path = options.figure_directory / f"figure-{figure_number:02}.png"
        draw_sweep(rows, symbol, unit, f"{quantity} against {symbol}", path)
    return BenchmarkTable(
        f"The paper's Figures {time_figure} and {memory_figure}: varying {symbol}",
        "The paper's defaults, from the middle of each stream. Time is a slide's, over up to two "
        "more windows; the tree's is scaled from a sample of queries.",
        rows,
    )


def _measure_costs(stream: Floats, settings: Settings, options: BenchmarkOptions) -> TableRow:
    length = settings.window + (settings.slide if options.is_quick else 2 * settings.window)
    points = stream[(len(stream) - length) // 2 :][:length]
    budget_seconds = options.scale_budget(TRIAL_SECONDS)
    farpoint_trials = {
        name: partial(time_slides, detector_class, points, settings, budget_seconds)
        for name, detector_class in DETECTOR_CLASSES.items()
    }
    tree_trial = make_baseline_trials(points, settings, options.scale_budget(BASELINE_SECONDS))[
        "cKDTree"
    ]
    best = run_interleaved(farpoint_trials | {"cKDTree": tree_trial}, budget_seconds / 2)
    return {
        **{
            f"{detector_class.__name__}, ms": 1e3 * best[name].seconds_per_slide
            for name, detector_class in DETECTOR_CLASSES.items()
        },
        "cKDTree, ms": 1e3 * best["cKDTree"],
        "Detector, MB": measure_peak_bytes(Detector, points[: 2 * settings.window], settings)
        / MEGABYTE,
        "raw window, MB": points[: settings.window].nbytes / MEGABYTE,
        "target, MB": get_memory_target(points, settings) / MEGABYTE,
    }


def _measure_outlier_rates(
    percent: int, streams: dict[str, Floats], options: BenchmarkOptions
) -> TableRow:
    row: TableRow = {"R, % of default": percent}
    for name, points in streams.items():
        settings = replace(PAPER_DEFAULTS[name], radius=PAPER_DEFAULTS[name].radius * percent / 100)
        window_count = 1 if options.is_quick else SAMPLED_RECORD_COUNT // settings.window
        starts = (
            (np.arange(window_count) + 0.5) / window_count * (len(points) - settings.window)
        ).astype(int)
        windows = (points[start : start + settings.window] for start in starts)
        results = (Detector(**asdict(settings)).update(window)[0] for window in windows)
        row[f"{name}, paper"] = TABLE_2[percent][name]
        row[f"{name}, ours"] = (
            100 * fmean(len(result.outliers) for result in results) / settings.window
        )
    return row


def _count_distances(name: str, stream: Floats, options: BenchmarkOptions) -> TableRow:
    settings = STREAMS[name].settings
    points = stream[: settings.window if options.is_quick else None]
    row: TableRow = {"stream": name, "full probe": settings.window - 1}
    for method, is_clustering_disabled in (
        ("minimal probing", True),
        ("with micro-clusters", False),
    ):
        detector = KeyedDetector(
            settings, column_count=points.shape[1], source_id_count=0, emit="windows"
        )
        # `|=` fails if the field is renamed, whereas `=` would silently add an attribute.
        detector.native.context.is_clustering_disabled |= is_clustering_disabled
        detector.native.process_unkeyed(points)
        row[method] = detector.distance_count / len(points)
    return row
