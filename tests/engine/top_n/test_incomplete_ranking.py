"""The ranking of records with missing values."""

import numpy as np
import pytest

from farpoint.engine.config.top_n import Iorca, TopSettings
from farpoint.engine.errors import FarpointError
from farpoint.engine.top_n.incomplete_ranking import rank_incomplete_points
from support.reference.count_windows import compute_top_n
from support.reference.incomplete_ranking import compute_incomplete_distances


@pytest.mark.parametrize("seed", range(60))
def test_ranking_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    row_count, column_count = rng.choice([7, 18, 90, 400]), rng.integers(1, 5)
    points = 5 * rng.normal(size=(row_count, 1)) + rng.normal(size=(row_count, column_count))
    points = points.round(rng.choice([0, 6]))  # integers cause ties
    points[rng.random(points.shape) < rng.choice([0.03, 0.4, 0.9, 1], column_count)] = np.nan
    text_column_count = int(rng.integers(2))
    points = np.column_stack([points, rng.integers(3, size=(row_count, text_column_count))])
    options = [{"n": 1}, {"n": 9, "score": "sum"}, {"radius": 1.0}, {"n": 2, "radius": 0.5}]
    settings = TopSettings(
        k=int(rng.integers(1, 6)),
        metric=str(rng.choice(["euclidean", "manhattan", "chebyshev"])),
        method=Iorca() if seed % 5 == 0 else None,
        **options[seed % 4],
    )
    original = points.copy()
    top = rank_incomplete_points(points, settings, text_column_count=text_column_count)
    distances = compute_incomplete_distances(
        original,
        settings.k,
        is_scaled=settings.is_scaled,
        metric=settings.metric,
        text_column_count=text_column_count,
    )
    expected = compute_top_n(distances, settings.n, settings.k, settings.score, settings.radius)
    assert (top.indices.tolist(), top.scores.tolist()) == expected
    np.testing.assert_array_equal(points, original)


def test_median_off_a_correlation_does_not_outrank_a_real_outlier():
    x_values = np.linspace(0, 100, 5_000)
    points = np.column_stack([x_values, x_values])
    points[::50, 1] = np.nan  # once filled, these records are isolated, and exceed the first search
    points[2_501, 1] += 0.8
    assert rank_incomplete_points(points, TopSettings(n=1)).indices.tolist() == [2_501]


def test_rare_column_does_not_raise_the_scores_of_its_records():
    points = np.column_stack([np.arange(200.0), np.full(200, np.nan)])
    points[[40, 90, 120], 1], points[7, 0] = [1, 500, -80], 260
    top = rank_incomplete_points(points, TopSettings(n=3, k=2, scale=None))
    assert (top.indices.tolist(), top.scores.tolist()) == ([7, 0, 6], [62, 2, 2])


def test_cosine_metric_rejects_missing_values():
    with pytest.raises(FarpointError, match="--on-missing reject"):
        rank_incomplete_points(np.array([[1, np.nan]] * 9), TopSettings(metric="cosine"))
