"""Rankings match the brute-force reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from farpoint import FarpointError, Iorca, top_outliers
from support import strategies
from support.reference import count_windows as reference

rngs = st.integers(0, 2**32).map(np.random.default_rng)


def choose_iorca_method(rng):
    return Iorca(
        pivot=str(rng.choice(["random", "peak"])),
        pivots=int(rng.choice([1, 1, 3])),
        pre_cutoff=bool(rng.random() < 0.8),
        block=int(rng.choice([1, 10, 1000])),
        shortcuts=bool(rng.random() < 0.5),
        seed=int(rng.integers(100)),
    )


def choose_options(rng, distances):
    options = {"n": int(rng.choice([1, 5, 30, 5000])), "k": int(rng.choice([1, 5, 15, 16, 90]))}
    options["k"] = min(options["k"], len(distances) - 1)
    kth_distances = np.sort(distances, axis=1)[:, options["k"]]
    radii = kth_distances[(kth_distances > 0) & np.isfinite(kth_distances)]
    if rng.random() < 0.25 and len(radii):
        return options | {"radius": float(rng.choice(radii))}
    return options | {"score": str(rng.choice(["kth", "sum"]))}


def rank_records(records, **options):
    top = top_outliers(records, **options)
    return top.indices.tolist(), top.scores.tolist()


@settings(max_examples=500)
@given(rngs, st.sampled_from(reference.METRICS), st.sampled_from(strategies.GENERATORS))
def test_every_method_matches_reference_on_points(rng, metric, generator):
    row_count = rng.integers(2, rng.choice([40, 300, 900]))
    points = strategies.generate_points(
        metric, generator, rng, row_count, rng.choice([1, 2, 3, 7, 19])
    )
    scale = "minmax" if rng.random() < 0.5 else None
    is_scaled = scale and metric not in ("cosine", "haversine")
    distances = reference.compute_distances(
        reference.scale_min_max(points) if is_scaled else points, metric
    )
    options = choose_options(rng, distances)
    expected = reference.compute_top_n(distances, **options)
    for method_options in ({}, {"threads": 3}, {"method": choose_iorca_method(rng)}):
        assert (
            rank_records(points, metric=metric, scale=scale, **options, **method_options)
            == expected
        )


@pytest.mark.parametrize(
    "generator",
    [
        strategies.generate_gaussian,
        strategies.generate_level_shifts,
        strategies.generate_grid,
        strategies.generate_random_walk,
    ],
)
@pytest.mark.parametrize("score", ["kth", "sum"])
def test_multi_stage_sort_matches_kd_tree(generator, score):
    from scipy.spatial import cKDTree

    points = generator(np.random.default_rng(3), 70_001, 4)
    nearest = cKDTree(points).query(points, 6)[0][:, 1:]
    scores = nearest[:, -1] if score == "kth" else nearest.sum(axis=1)
    top = top_outliers(points, score=score, scale=None, threads=2)
    assert top.scores == pytest.approx(np.sort(scores)[::-1][:30], rel=1e-12)
    assert top.scores == pytest.approx(scores[top.indices], rel=1e-12)


@settings(max_examples=100)
@given(rngs, st.sampled_from(reference.METRICS[:3]), st.sampled_from(strategies.GENERATORS[:5]))
def test_text_columns_match_reference(rng, metric, generator):
    numbers = generator(rng, rng.integers(2, 300), rng.integers(0, 4))
    codes = rng.zipf(2, (len(numbers), 2))
    table = [
        [f"a{first}", *row, f"b{last}"]
        for row, (first, last) in zip(numbers.tolist(), codes, strict=True)
    ]
    points = np.hstack([reference.scale_min_max(numbers), codes])
    distances = reference.compute_distances(points, metric, 2)
    options = choose_options(rng, distances)
    for method in (None, choose_iorca_method(rng)):
        actual = rank_records(table, metric=metric, scale="minmax", method=method, **options)
        assert actual == reference.compute_top_n(distances, **options)


@settings(max_examples=100)
@given(rngs)
def test_levenshtein_and_custom_metrics_match_reference(rng):
    texts = ["".join(rng.choice(list("abé"), size)) for size in rng.poisson(5, rng.integers(2, 90))]
    distances = np.array(
        [[Levenshtein.distance(left, right) for left in texts] for right in texts], float
    )
    options, calls = choose_options(rng, distances), []
    expected = reference.compute_top_n(distances, **options)
    assert rank_records(texts, metric="levenshtein", **options) == expected

    def compute_inexact_distance(left, right):
        """Thirds are inexact in binary, so the triangle inequality holds only up to rounding."""
        calls.append((left, right))
        return Levenshtein.distance(left, right) / 3

    options = choose_options(rng, distances / 3)
    top = top_outliers(
        texts, metric=compute_inexact_distance, method=choose_iorca_method(rng), **options
    )
    expected = reference.compute_top_n(distances / 3, **options)
    assert (top.indices.tolist(), top.scores.tolist()) == expected
    assert top.distance_count == len(calls)


def test_pre_cutoff_reduces_distance_count():
    points = strategies.generate_heavy_tails(np.random.default_rng(0), 3_000, 2)
    with_pre_cutoff = top_outliers(points, method=Iorca(pre_cutoff=True))
    without_pre_cutoff = top_outliers(points, method=Iorca(pre_cutoff=False))
    assert with_pre_cutoff.distance_count < without_pre_cutoff.distance_count / 2


def test_scaling_handles_constant_columns_and_extreme_ranges():
    points = np.array([[-1e308, 7], [0, 7], [0.5e308, 7], [1e308, 7]])
    assert rank_records(points, n=2, k=1) == ([0, 1], [0.5, 0.25])


def test_radius_without_n_returns_all_outliers_unscaled():
    assert len(top_outliers(np.arange(100.0).reshape(-1, 1), k=1, radius=0.99).indices) == 100


def test_metric_exception_propagates():
    with pytest.raises(ZeroDivisionError):
        top_outliers(range(20), metric=lambda *_: 1 / 0)


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (np.zeros((5, 2)), {}, "k=5 needs at least 6 records, and there are 5"),
        ([], {}, "there are 0"),
        ([[1.0], [np.nan]], {"k": 1}, "Row 1 is invalid"),
        ([[1.0, "a"], [2.0, None]], {"k": 1}, "Row 1 has the non-string value None"),
        ([[1.0, "a"], [2.0, "b"]], {"k": 1, "metric": "cosine"}, "cannot compare text"),
        ([[1.0], [2.0, 3.0]], {"k": 1}, "of equal length"),
        (range(9), {"metric": lambda *_: -1}, "non-negative"),
        (range(9), {"metric": lambda *_: np.nan}, "is nan"),
        (np.zeros((9, 2)), {"n": 0}, "n=0 is invalid"),
        (np.zeros((9, 2)), {"scale": "z"}, "scale='z' is unknown"),
        (np.zeros((9, 2)), {"score": "sum", "radius": 1}, "is incompatible with a radius"),
    ],
)
def test_invalid_input_is_rejected(points, options, message):
    with pytest.raises(FarpointError, match=message):
        top_outliers(points, **options)


@pytest.mark.parametrize(
    ("name", "first_score", "last_score"),
    [
        ("mammography", 0.901611, 0.189032),
        ("shuttle", 0.952480, 0.2875),
        ("http", 0.404724, 0.086908),
    ],
)
def test_public_dataset_has_known_scores(shared_data_directory, name, first_score, last_score):
    top = top_outliers(
        np.loadtxt(shared_data_directory / f"batch/{name}.csv.gz", delimiter=","), n=30, k=5
    )
    assert top.scores[[0, -1]] == pytest.approx([first_score, last_score], abs=1e-6)
