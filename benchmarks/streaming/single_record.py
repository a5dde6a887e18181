"""One record per call, compared with river's HalfSpaceTrees."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from river.anomaly import HalfSpaceTrees

from benchmarks.streaming.datasets import STREAMS, load_stream
from benchmarks.streaming.slide_runner import DETECTOR_CLASSES, DetectorClass
from benchmarks.support.sections import BenchmarkOptions, BenchmarkTable, TableRow
from benchmarks.support.timing import measure_cpu_seconds, run_interleaved
from farpoint.engine.arrays import Floats
from farpoint.engine.config.settings import Settings

CALL_COUNT, TRIAL_SECONDS = 20_000, 1.5


def build_tables(options: BenchmarkOptions) -> Iterator[BenchmarkTable]:
    cases = options.select_cases({name: STREAMS[name].settings for name in ("tao", "gauss")})
    yield BenchmarkTable(
        "One record per call: CPU microseconds",
        "The stream's default settings with S = 1, after the first window. HalfSpaceTrees has "
        "its defaults, and scores and learns each record. The target is five times its speed.",
        (
            row
            for name, default_settings in cases
            for row in _measure_calls(name, replace(default_settings, slide=1), options)
        ),
    )


def _measure_calls(name: str, settings: Settings, options: BenchmarkOptions) -> Iterator[TableRow]:
    points = load_stream(name)[
        : settings.window + (CALL_COUNT // 20 if options.is_quick else CALL_COUNT)
    ]
    first_window, remaining_points = np.split(points, [settings.window])
    records_by_format = {
        "an array": list(remaining_points[:, None]),
        "a list": remaining_points[:, None].tolist(),
    }
    farpoint_trials = {
        f"{detector_class.__name__}, given {input_format}": partial(
            _time_farpoint, detector_class, settings, first_window, records
        )
        for detector_class in DETECTOR_CLASSES.values()
        for input_format, records in records_by_format.items()
    }
    river_trials = {"river": partial(_time_river, first_window, remaining_points)}
    best = run_interleaved(
        farpoint_trials | river_trials, options.scale_budget(TRIAL_SECONDS), round_count=5
    )
    for trial_name in farpoint_trials:
        yield {
            "stream": name,
            "call": trial_name,
            "Farpoint": 1e6 * best[trial_name],
            "HalfSpaceTrees": 1e6 * best["river"],
            "ratio": best["river"] / best[trial_name],
        }


def _time_farpoint(
    detector_class: DetectorClass, settings: Settings, first_window: Floats, records: Sequence[Any]
) -> float:
    detector = detector_class(**asdict(settings))
    detector.update(first_window)

    def process_records() -> None:
        for record in records:
            detector.update(record)

    return measure_cpu_seconds(process_records) / len(records)


def _time_river(first_window: Floats, remaining_points: Floats) -> float:
    limits = dict(
        enumerate(
            zip(first_window.min(axis=0).tolist(), first_window.max(axis=0).tolist(), strict=True)
        )
    )
    trees = HalfSpaceTrees(limits=limits, seed=0)
    for values in first_window[-trees.window_size :].tolist():
        trees.learn_one(dict(enumerate(values)))
    records = [dict(enumerate(values)) for values in remaining_points.tolist()]

    def process_records() -> None:
        for record in records:
            trees.score_one(record)
            trees.learn_one(record)

    return measure_cpu_seconds(process_records) / len(records)
