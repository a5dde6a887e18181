"""With count windows, windows and reports match the brute-force reference."""

import numpy as np
import pytest
from hypothesis import given, settings

from farpoint import Detector, Reporter
from farpoint.engine.config.settings import Settings
from farpoint.engine.results import CAUSES
from farpoint.engine.streaming.keyed_detector import KeyedDetector
from support import strategies
from support.reference import count_windows as reference


def assert_batches_match_reference(points, options, batches, restore_indices):
    windows = strategies.run_detector(Detector(**options), batches, restore_indices)
    assert windows == reference.compute_windows(points, **options)
    reports = strategies.run_detector(Reporter(**options), batches, restore_indices)
    assert reports == reference.compute_reports(points, **options)


def assert_matches_reference(points, options, rng, restore_count):
    batches = strategies.split_randomly(points, rng)
    restore_indices = set(rng.integers(len(batches), size=restore_count).tolist())
    assert_batches_match_reference(points, options, batches, restore_indices)


@settings(max_examples=600)
@given(strategies.streams())
def test_results_match_reference_for_any_batches(stream):
    assert_matches_reference(*stream, restore_count=0)


@settings(max_examples=200)
@given(strategies.streams())
def test_results_match_reference_across_restores(stream):
    assert_matches_reference(*stream, restore_count=3)


@settings(max_examples=25)
@given(strategies.streams(window_range=(1536, 2200), max_window_count=2))
def test_spatially_sorted_windows_match_reference(stream):
    assert_matches_reference(*stream, restore_count=1)


@pytest.mark.parametrize("generator", strategies.GENERATORS)
def test_deep_tree_matches_binary_search(generator):
    """With one column, sorting gives the expected result of a window too long for brute force."""
    window_size, slide, k, radius = 70_000, 31_000, 7, 2.0
    points = np.round(generator(np.random.default_rng(5), 240_000, 1).clip(-1e9, 1e9) * 2_000)
    for window in Detector(radius, k, window_size, slide).update(points):
        values = points[window.start : window.end, 0]
        sorted_values = np.sort(values)
        range_ends = sorted_values.searchsorted(values + radius, "right")
        neighbor_counts = range_ends - sorted_values.searchsorted(values - radius) - 1
        assert np.array_equal(window.outliers, window.start + np.flatnonzero(neighbor_counts < k))
    assert window.end == 225_000


@pytest.mark.parametrize("split_index", range(61))
def test_restore_at_every_position_matches_reference(split_index):
    points = np.random.default_rng(7).normal(size=(60, 2))
    options = {"radius": 0.8, "k": 3, "window": 20, "slide": 6}
    assert_batches_match_reference(points, options, np.split(points, [split_index]), {0})


@settings(max_examples=60)
@given(strategies.streams(window_range=(2, 30), max_window_count=20))
def test_keys_are_independent_and_results_are_in_trigger_order(stream):
    points, options, rng = stream
    keys, key_indices = ["a", None, "unused", "c"], rng.choice([0, 0, 1, 3], len(points))
    rows = np.arange(len(points))
    detector, reporter = (
        KeyedDetector(
            Settings(**options), emit=emit, column_count=points.shape[1], source_id_count=1
        )
        for emit in ("windows", "outliers")
    )
    windows_by_key, reports_by_key, closing_rows = {}, {}, []
    for batch in [*strategies.split_randomly(rows, rng), None]:
        arguments = (keys, key_indices[batch], points[batch], rows[batch].reshape(-1, 1))
        windows = detector.flush() if batch is None else detector.update(*arguments)
        for index, key in enumerate(windows.keys):
            outliers = windows.outliers[windows.bounds[index] : windows.bounds[index + 1]].tolist()
            window = (
                windows.starts[index],
                windows.ends[index],
                outliers,
                windows.is_partial[index],
            )
            windows_by_key.setdefault(key, []).append(window)
            if not windows.is_partial[index]:
                closing_rows.append(rows[key_indices == keys.index(key)][windows.ends[index] - 1])
        reports = reporter.flush() if batch is None else reporter.update(*arguments)
        assert np.array_equal(reports.values, points[reports.source_ids[:, 0]])
        for key, position, cause, *other_fields in zip(*reports[:5], strict=True):
            reports_by_key.setdefault(key, []).append((position, CAUSES[cause], *other_fields))
    assert closing_rows == sorted(closing_rows)
    for key_index in set(key_indices):
        key, key_points = keys[key_index], points[key_indices == key_index]
        assert windows_by_key.get(key, []) == reference.compute_windows(key_points, **options)
        assert reports_by_key.get(key, []) == reference.compute_reports(key_points, **options)
    key_sizes = np.bincount(key_indices)
    assert reporter.unclassified_count == key_sizes[key_sizes <= options["k"]].sum()
