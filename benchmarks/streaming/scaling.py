"""The relative cost of time windows, of multiple queries, and of shards."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np

from benchmarks.streaming.datasets import STREAMS, load_stream
from benchmarks.streaming.detect_files import run_detect
from benchmarks.streaming.slide_runner import DETECTOR_CLASSES, DetectorClass
from benchmarks.support.sections import BenchmarkOptions, BenchmarkTable, TableRow
from benchmarks.support.timing import measure_cpu_seconds, run_interleaved
from benchmarks.top_n.datasets import generate_embeddings
from farpoint import Reporter
from farpoint.engine.arrays import Floats
from farpoint.engine.config.settings import Settings
from farpoint.engine.streaming.keyed_detector import KeyedDetector

BATCH_SIZE, QUERY_COUNT, SHARD_COUNT = 10_000, 100, 4


def build_tables(options: BenchmarkOptions) -> Iterator[BenchmarkTable]:
    streams = {}
    for name, stream in options.select_cases(STREAMS):
        window = stream.settings.window
        streams[name] = load_stream(name)[
            : 2 * window if options.is_quick else 100_000 + 2 * window
        ]
    yield BenchmarkTable(
        "Time windows: CPU nanoseconds per record",
        f"Records are a second apart, in batches of {BATCH_SIZE:,}. The target is at most 1.5.",
        (
            _compare_window_types(name, points, detector_class)
            for name, points in streams.items()
            for detector_class in DETECTOR_CLASSES.values()
        ),
    )
    yield BenchmarkTable(
        f"{QUERY_COUNT} queries: CPU nanoseconds per record",
        "Reporter. Each query draws R from 1 to 2 times the stream's default, k from 0.2 to 1 "
        "times, W from 0.5 to 1 times, and S from 2% to 20% of its W. The target saving is 10.",
        (_compare_queries(name, points) for name, points in streams.items()),
    )
    yield BenchmarkTable(
        f"{QUERY_COUNT} queries through `farpoint detect`: CPU nanoseconds per record",
        "The same queries and records, from a CSV file to JSON Lines, without start-up.",
        (_compare_queries_on_file(name, points) for name, points in streams.items()),
    )
    yield BenchmarkTable(
        f"{SHARD_COUNT} shards: CPU microseconds per record",
        "Reports on generated embeddings of 384 columns, by cosine, with W = 10,000, S = 500 and "
        "k = 50. The target for the busiest shard is 35% of one.",
        (
            _compare_shards(record_count)
            for _, record_count in options.select_cases(
                {"embeddings": 11_000 if options.is_quick else 25_000}
            )
        ),
    )


def _update_in_batches(detector: Any, points: Floats, times: Any = None) -> list[Any]:
    results = []
    for rows in (slice(start, start + BATCH_SIZE) for start in range(0, len(points), BATCH_SIZE)):
        results += detector.update(points[rows], None if times is None else times[rows])
    return results


def _compare_window_types(name: str, points: Floats, detector_class: DetectorClass) -> TableRow:
    default_settings = asdict(STREAMS[name].settings)
    timed_settings = default_settings | {
        length: f"{default_settings[length]}s" for length in ("window", "slide")
    }
    times = np.arange(len(points)).astype("datetime64[s]").astype("datetime64[ms]")
    seconds = run_interleaved(
        {
            "count": partial(
                measure_cpu_seconds,
                lambda: _update_in_batches(detector_class(**default_settings), points),
            ),
            "time": partial(
                measure_cpu_seconds,
                lambda: _update_in_batches(detector_class(**timed_settings), points, times),
            ),
        },
        budget_seconds=3,
        round_count=7,
    )
    costs = {name: 1e9 * elapsed / len(points) for name, elapsed in seconds.items()}
    return {
        "stream": name,
        "class": detector_class.__name__,
        **costs,
        "ratio": costs["time"] / costs["count"],
    }


def generate_queries(default_settings: Settings) -> dict[str, dict[str, Any]]:
    rng, queries = np.random.default_rng(0), {}
    for index in range(QUERY_COUNT):
        window = int(default_settings.window * rng.uniform(0.5, 1))
        queries[f"q{index}"] = {
            "radius": default_settings.radius * rng.uniform(1, 2),
            "k": int(default_settings.k * rng.uniform(0.2, 1)),
            "window": window,
            "slide": int(window * rng.uniform(0.02, 0.2)),
        }
    return queries


def _compare_queries(name: str, points: Floats) -> TableRow:
    queries, combined, separate_cost = generate_queries(STREAMS[name].settings), [], 0.0
    combined_seconds = measure_cpu_seconds(
        lambda: combined.extend(_update_in_batches(Reporter(queries=queries), points))
    )
    for query, overrides in queries.items():
        results: list[Any] = []
        separate_cost += measure_cpu_seconds(
            lambda overrides=overrides, results=results: results.extend(
                _update_in_batches(Reporter(**overrides), points)
            )
        )
        if results != [report._replace(query=None) for report in combined if report.query == query]:
            raise AssertionError(f"{name}: {query} differs from its single-query run")
    return {
        "stream": name,
        "reported by a query": f"{len(combined) / QUERY_COUNT / len(points):.2%}",
        "separately": 1e9 * separate_cost / len(points),
        "together": 1e9 * combined_seconds / len(points),
        "saving": separate_cost / combined_seconds,
    }


def _compare_queries_on_file(name: str, points: Floats) -> TableRow:
    queries = generate_queries(STREAMS[name].settings)
    with TemporaryDirectory() as directory:
        csv_path, job_path = Path(directory, "records.csv"), Path(directory, "job.toml")
        np.savetxt(csv_path, points, "%.10g", ",")

        def measure_cost(document: dict[str, Any]) -> float:
            job_path.write_bytes(msgspec.toml.encode(document))
            detect = partial(run_detect, [str(csv_path), "--settings", str(job_path)])
            return 1e9 * measure_cpu_seconds(detect) / len(points)

        separate_cost, combined = (
            sum(map(measure_cost, queries.values())),
            measure_cost({"queries": queries}),
        )
    return {
        "stream": name,
        "separately": separate_cost,
        "together": combined,
        "saving": separate_cost / combined,
    }


def _compare_shards(record_count: int) -> TableRow:
    points, positions = generate_embeddings(record_count, 384), {}
    settings = Settings(radius=0.65, k=50, window=10_000, slide=500, metric="cosine")

    def run_shard(shard: tuple[int, int]) -> None:
        detector = KeyedDetector(
            settings, column_count=384, source_id_count=1, emit="outliers", shard=shard
        )
        positions[shard] = []
        for rows in np.array_split(np.arange(record_count), record_count // 1_000):
            results = detector.update([None], 0 * rows, points[rows], rows[:, None])
            positions[shard] += results.positions.tolist()

    shards = [(0, 1), *((shard, SHARD_COUNT) for shard in range(SHARD_COUNT))]
    unsharded_cost, *shard_costs = (
        1e6 * measure_cpu_seconds(partial(run_shard, shard)) / record_count for shard in shards
    )
    if sorted(positions[0, 1]) != sorted(
        position for shard in shards[1:] for position in positions[shard]
    ):
        raise AssertionError("the shards' reports differ from one detector's")
    return {
        "reported": f"{len(positions[0, 1]) / record_count:.1%}",
        "one": unsharded_cost,
        "busiest": max(shard_costs),
        "share": f"{max(shard_costs) / unsharded_cost:.0%}",
    }
