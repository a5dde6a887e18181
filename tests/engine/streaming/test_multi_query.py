"""Named queries match separate detectors, and the union of shards matches one detector."""

from collections import defaultdict
from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings

from farpoint import FarpointError, Reporter
from farpoint.engine.config.queries import merge_query_settings
from farpoint.engine.results import Windows
from farpoint.engine.streaming.keyed_detector import KeyedDetector
from support import strategies


class QueryHarness:
    """Runs a detector on rows of `points`, and collects its results as tuples by query name."""

    def __init__(self, points, times, emit):
        self.points, self.times, self.emit = points, times, emit
        self.results, self.detector = defaultdict(list), None

    def configure(self, shared_data_directory, queries=None, **options):
        """Create the detector, and restore the state of any previous one into it."""
        snapshot = self.detector and self.detector.snapshot()
        self.detector = KeyedDetector(
            shared_data_directory,
            queries=queries,
            column_count=self.points.shape[1],
            source_id_count=1,
            emit=self.emit,
            **options,
        )
        if snapshot:
            self.detector.restore(snapshot)
        return self

    def update(self, rows):
        times = None if self.times is None else self.times[rows]
        self._collect_results(
            self.detector.update(["k"], 0 * rows, self.points[rows], rows[:, None], (), times)
        )
        return self

    def flush(self):
        self._collect_results(self.detector.flush())
        return self.results

    def _collect_results(self, results):
        for index, name in enumerate(results.queries or [None] * len(results.keys)):
            if isinstance(results, Windows):
                outliers = results.outliers[
                    results.bounds[index] : results.bounds[index + 1]
                ].tolist()
                row = (
                    results.starts[index],
                    results.ends[index],
                    outliers,
                    results.is_partial[index],
                )
            else:
                row = tuple(column[index].tolist() for column in results[1:9])
            self.results[name].append(row)


def run_single_query(points, times, emit, query):
    harness = QueryHarness(points, times, emit).configure(query)
    return harness.update(np.arange(len(points))).flush()[None]


def generate_queries(stream, query_count):
    """Return (points, times or None, shared settings, queries, rng)."""
    points, options, rng = stream
    times, step = (
        strategies.generate_irregular_times(rng, len(points)) if rng.random() < 0.4 else (None, 1)
    )
    shared = {"metric": options["metric"]}
    if times is not None:
        shared |= {"timed": True, "lateness": 10 * step, "window": options["window"] * step}
    queries = {}
    for index in range(query_count):
        window = max(2, int(options["window"] * rng.choice([1, rng.uniform(0.3, 1)])))
        k = int(np.clip(options["k"] * rng.uniform(0.3, 1.5), 1, window - 1))
        slide = int(rng.choice([window, rng.integers(window) + 1, window // 10 + 1]))
        query = {"radius": options["radius"] * rng.choice([1, rng.uniform(0.5, 3)]), "k": k}
        query |= {"window": window * step, "slide": slide * step}
        if rng.random() < 0.1:
            query |= {"lag": int(rng.integers(window - k)) * step, "expiry": bool(rng.integers(2))}
            query["warmup"] = (int(rng.integers(k, window)) + 1) * step
        queries[f"q{index}"] = query
    if times is not None:  # so that the future-dated records do not depend on the window
        median = np.median(times)
        times = np.where(np.abs(times - median) > 10**9, median, times).astype(int)
        times[-8:] = times.max()
    return points, times, *merge_query_settings(shared, queries), rng


def assert_matches_single_queries(stream, query_count):
    points, times, shared, queries, rng = generate_queries(stream, query_count)
    for emit in ("outliers", "windows"):
        harness = QueryHarness(points, times, emit).configure(shared, queries)
        batches = strategies.split_randomly(np.arange(len(points)), rng)
        restore_indices = rng.integers(len(batches), size=rng.choice([0, 3])).tolist()
        for index, rows in enumerate(batches):
            harness.update(rows)
            if index in restore_indices:
                harness.configure(shared, queries)
        results = harness.flush()
        for name, query in queries.items():
            assert results[name] == run_single_query(points, times, emit, query)


@settings(max_examples=200)
@given(strategies.streams(window_range=(2, 90), max_window_count=6))
def test_few_queries_match_single_queries(stream):
    assert_matches_single_queries(stream, int(stream[2].integers(1, 7)))


@settings(max_examples=8)
@given(strategies.streams(window_range=(40, 200), max_window_count=4))
def test_hundred_queries_match_single_queries(stream):
    assert_matches_single_queries(stream, 100)


@settings(max_examples=8)
@given(strategies.streams(window_range=(1000, 2200), max_window_count=4))
def test_spatially_sorted_windows_match_single_queries(stream):
    assert_matches_single_queries(stream, 3)


@pytest.mark.parametrize("window", [800, "800s"])
def test_severity_levels_share_one_calibration(window):
    rng = np.random.default_rng(0)
    points, rows = rng.standard_t(4, size=(6_000, 3)), np.arange(6_000)
    times = 1_000 * rows if window == "800s" else None
    levels = {"warning": {"radius_factor": 0.6}, "critical": {"radius_factor": 1.2}}
    shared, queries = merge_query_settings({"window": window}, levels)
    harness = QueryHarness(points, times, "outliers").configure(shared, queries)
    for batch in strategies.split_randomly(rows, rng):
        harness.update(batch)
    results = harness.flush()
    assert 0 < len(results["critical"]) < len(results["warning"])
    for name, query in queries.items():
        assert results[name] == run_single_query(points, times, "outliers", query)


@pytest.mark.parametrize("unit", [1, 1_000])
def test_queries_can_be_added_and_removed_on_retained_records(unit):
    points, rows = np.random.default_rng(3).normal(size=(3_000, 2)), np.arange(3_000)
    times = None if unit == 1 else unit * rows
    shared = {"k": 8, "slide": 50 * unit, "window": 400 * unit, "radius": 0.5, "timed": unit > 1}
    kept, added = {"radius": 0.45}, {"radius": 0.55, "window": 300 * unit}
    old_config = merge_query_settings(shared, {"gone": {"radius": 0.6}, "kept": kept})
    new_shared, new_queries = merge_query_settings(
        shared, {"kept": kept, "new": added, "long": {"window": 900 * unit}}
    )
    results = {}
    for emit in ("outliers", "windows"):
        harness = QueryHarness(points, times, emit).configure(*old_config).update(rows[:1_520])
        harness.configure(new_shared, new_queries)
        count_before_removal = len(harness.results["gone"])
        results[emit] = harness.update(rows[1_520:]).flush()
        assert len(results[emit]["gone"]) == count_before_removal > 0
        assert results[emit]["kept"] == run_single_query(points, times, emit, new_queries["kept"])
    # "new" starts immediately, and "long" when the retained records cover its window.
    for name, first_end in (
        ("new", 1_550 if unit == 1 else 1_500),
        ("long", 2_050 if unit == 1 else 2_000),
    ):
        all_windows = run_single_query(points, times, "windows", new_queries[name])
        expected = [window for window in all_windows if window[1] >= first_end * unit]
        assert results["windows"][name] == expected
        outliers = {position for window in results["windows"][name] for position in window[2]}
        assert outliers <= {report[0] for report in results["outliers"][name]}


@settings(max_examples=80)
@given(strategies.streams(window_range=(2, 90), max_window_count=6))
def test_union_of_shards_matches_one_detector(stream):
    points, times, shared, queries, rng = generate_queries(stream, 3)
    config = (shared, queries) if rng.random() < 0.3 else (queries["q0"],)
    rows, shard_count = np.arange(len(points)), int(rng.integers(2, 5))
    for emit in ("outliers", "windows"):
        unsharded = QueryHarness(points, times, emit).configure(*config).update(rows).flush()
        shard_results = []
        for shard in ((index, shard_count) for index in range(shard_count)):
            harness = QueryHarness(points, times, emit).configure(*config, shard=shard)
            harness.update(rows[:40]).configure(*config, shard=shard)
            shard_results.append(harness.update(rows[40:]).flush())
        for name, expected in unsharded.items():
            if emit == "outliers":
                assert sorted(row for results in shard_results for row in results[name]) == sorted(
                    expected
                )
            else:
                outliers_by_shard = ([row[2] for row in results[name]] for results in shard_results)
                merged = [sorted(chain(*parts)) for parts in zip(*outliers_by_shard, strict=True)]
                assert merged == [row[2] for row in expected]


def test_detector_without_queries_retains_records_for_later_queries():
    points, rows = np.random.default_rng(0).normal(size=(900, 2)), np.arange(900)
    shared, queries = merge_query_settings(
        {"radius": 0.5, "k": 5, "window": 100, "slide": 50}, {"late": {}}
    )
    harness = QueryHarness(points, None, "windows").configure(shared, {}).update(rows[:520])
    assert not harness.results
    actual = harness.configure(shared, queries).update(rows[520:]).flush()["late"]
    all_windows = run_single_query(points, None, "windows", queries["late"])
    assert actual == [window for window in all_windows if window[1] > 520]


def test_reports_have_query_names():
    levels = {"warning": {"radius": 1}, "critical": {"radius": 5}}
    reporter = Reporter(k=1, window=4, slide=2, queries=levels)
    reporter = Reporter.restore(reporter.snapshot())
    reports = reporter.update([[0.0], [0.5], [3.0], [0.2], [0.1], [20.0]])
    assert [(report.query, report.position) for report in reports] == [
        ("warning", 2),
        ("critical", 5),
        ("warning", 5),
    ]


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ({"a": {"radius": -1}}, "Query 'a': radius=-1 is invalid"),
        ({"a": {"metric": "cosine"}}, "Query 'a': Setting 'metric' cannot be set"),
        ({"a": {"radius": 1}, "b": {}}, "Query 'b' cannot mix a fixed radius"),
        ({"a": {}, "b": {"window": "5m"}}, "Query 'b' cannot mix time windows"),
        ({"a": {"window": 5_000}}, "Query 'a' has a longer window than the 2000"),
        ({'"': {}}, "cannot name a query"),
    ],
)
def test_incompatible_queries_are_rejected(queries, message):
    with pytest.raises(FarpointError, match=message):
        Reporter(queries=queries)
