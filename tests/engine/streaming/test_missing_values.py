"""With missing values, a record is an outlier only if no filled value is the cause."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from farpoint.engine.config.settings import Settings
from farpoint.engine.streaming.keyed_detector import KeyedDetector
from support.reference.count_windows import compute_windows


def fill_forward(points):
    filled = np.vstack([np.zeros(points.shape[1]), points])
    for previous, row in pairwise(filled):
        row[np.isnan(row)] = previous[np.isnan(row)]
    return filled[1:]


def count_neighbors(window, index, radius):
    """Count in the columns that the record has, with medians for the others' missing values."""
    counts = (~np.isnan(window)).sum(axis=0)
    is_used = ~np.isnan(window[index]) & ((counts >= 10) | (2 * counts > len(window)))
    columns = window[:, is_used]
    medians = np.sort(columns, axis=0)[(counts[is_used] - 1) // 2, np.arange(is_used.sum())]
    differences = np.where(np.isnan(columns), medians, columns) - columns[index]
    return (np.sqrt((differences**2).sum(axis=1)) <= radius).sum() - 1


def run_detector(points, settings, cuts=(), **options):
    """Yield the results of each batch. The detector is restored from a snapshot between them."""
    snapshot = None
    for rows in np.split(np.arange(len(points)), cuts):
        detector = KeyedDetector(
            settings, column_count=points.shape[1], source_id_count=1, **options
        )
        if snapshot:
            detector.restore(snapshot)
        times = 1000 * rows if settings.timed else None
        yield detector.update(["a"], 0 * rows, points[rows], rows[:, None], (), times)
        snapshot = detector.snapshot()
    yield detector.flush()


@given(seed=st.integers(0, 10**6), has_queries=st.booleans())
def test_windows_match_reference(seed, has_queries):
    rng = np.random.default_rng(seed)
    window, column_count = int(rng.integers(5, 60)), int(rng.choice([1, 2, 3, 70]))
    k, slide = int(rng.integers(1, 5)), int(rng.integers(1, window + 1))
    radius = 1.25 * column_count**0.5
    points = rng.normal(3, 1.5, (int(rng.integers(1, 200)), column_count)).round()
    points[rng.random(points.shape) < rng.choice([0, 0.1, 0.8], column_count)] = np.nan
    settings = Settings(radius=radius, k=k, window=window, slide=slide)
    expected = [
        [row for row in outliers if count_neighbors(points[start:end], row - start, radius) < k]
        for start, end, outliers, _ in compute_windows(
            fill_forward(points), radius, k, window, slide
        )
    ]
    cuts = np.sort(rng.integers(0, len(points), 3))
    queries = {"only": settings} if has_queries else None
    actual = [
        results.outliers[start:end].tolist()
        for results in run_detector(
            points, settings, cuts, emit="windows", allows_missing=True, queries=queries
        )
        for start, end in pairwise(results.bounds)
    ]
    assert actual == expected


@pytest.mark.parametrize(
    "settings",
    [
        Settings(window=200),
        Settings(radius=1.0, k=4, window=100, slide=10),
        Settings(radius=1.0, k=4, window=100_000, slide=10_000, timed=True),
    ],
)
@pytest.mark.parametrize("column_count", [1, 3])
def test_complete_records_give_same_reports(settings, column_count):
    points = np.random.default_rng(0).standard_t(3, (900, column_count))
    plain, masked = (
        list(run_detector(points, settings, emit="outliers", allows_missing=flag))
        for flag in (False, True)
    )
    assert len(plain[0].positions) > 0
    for expected, actual in zip(plain, masked, strict=True):
        for name in ("positions", "causes", "neighbor_counts", "values", "source_ids"):
            assert np.array_equal(getattr(actual, name), getattr(expected, name))
        for name in ("scores", "shares", "usual_values"):
            assert np.allclose(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize("radius", [None, 3.0])
@pytest.mark.parametrize("is_timed", [False, True])
def test_spike_is_reported_once_although_its_value_is_filled_forward(radius, is_timed):
    points = np.random.default_rng(1).uniform([20, 500], [21, 501], (2000, 2))
    points[1200, 1], points[1201:1204, 1], points[1500] = 900, np.nan, (80, np.nan)
    points[:700:2, 1] = np.nan
    window = 500 * (1000 if is_timed else 1)
    settings = Settings(radius=radius, window=window, timed=is_timed)
    results = list(run_detector(points, settings, [1202], emit="outliers", allows_missing=True))
    assert np.concatenate([reports.positions for reports in results]).tolist() == [1200, 1500]
