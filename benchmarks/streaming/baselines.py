"""Baselines that classify each window from scratch, with scipy's k-d tree or with BLAS."""

from collections.abc import Callable
from functools import partial
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from benchmarks.support.timing import get_cpu_seconds
from farpoint.engine.arrays import Floats, Ints
from farpoint.engine.config.settings import Metric, Settings
from farpoint.engine.spatial.distance import EARTH_RADIUS_KM

METHOD_DESCRIPTION = (
    "The tree is rebuilt for each window, and queried for the (k+1)-th nearest record within R, in "
    "its own order. BLAS multiplies all pairs in float64, in tiles that fit the cache; it cannot "
    "do Manhattan or Chebyshev. Both are timed on three windows, and on a random sample of each "
    "one's queries, scaled to the whole window."
)
_MINKOWSKI_ORDERS = {"manhattan": 1, "chebyshev": np.inf}
_QUERY_BATCH_SIZE, _TILE_SIZE = 128, 1024


class KdTreeBaseline:
    def __init__(self, window: Floats, settings: Settings) -> None:
        self._points, self._settings = _embed_points(window, settings.metric), settings
        self._tree = cKDTree(self._points, leafsize=32, balanced_tree=False, compact_nodes=False)
        self.query_order = self._tree.indices

    def compute_kth_distances(self, rows: Ints, bound: float = np.inf) -> Floats:
        order = _MINKOWSKI_ORDERS.get(self._settings.metric, 2)
        ranks = [self._settings.k + 1]  # each record is its own nearest match
        distances, _ = self._tree.query(
            self._points[rows], ranks, p=order, distance_upper_bound=bound
        )
        return distances[:, 0]

    def classify_rows(self, rows: Ints) -> NDArray[np.bool_]:
        radius = _embed_radius(self._settings)
        return (
            self.compute_kth_distances(rows, radius * (1 + 1e-9)) > radius
        )  # the bound is exclusive


class BruteForceBaseline:
    """A BLAS scan: |x - y|^2 is the product of (x, |x|^2, 1) and (-2y, 1, |y|^2), to rounding."""

    def __init__(self, window: Floats, settings: Settings) -> None:
        points, self._settings = _embed_points(window, settings.metric), settings
        squared_norms, ones = np.einsum("ij,ij->i", points, points), np.ones(len(points))
        self._left = np.column_stack((points, squared_norms, ones))
        self._right = np.column_stack((-2 * points, ones, squared_norms))
        self.query_order = np.arange(len(points))

    def compute_kth_distances(self, rows: Ints) -> Floats:
        k = self._settings.k
        return np.sqrt(np.partition(self._left[rows] @ self._right.T, k)[:, k].clip(0))

    def classify_rows(self, rows: Ints) -> NDArray[np.bool_]:
        queries, squared_radius = self._left[rows].T, _embed_radius(self._settings) ** 2
        neighbor_counts = np.zeros(len(rows), np.int64)
        for start in range(0, len(self._right), _TILE_SIZE):
            is_neighbor = self._right[start : start + _TILE_SIZE] @ queries <= squared_radius
            neighbor_counts += is_neighbor.view(np.uint8).sum(axis=0, dtype=np.uint16)
        return neighbor_counts <= self._settings.k


def make_baseline_trials(
    points: Floats, settings: Settings, budget_seconds: float
) -> dict[str, Callable[[], float]]:
    """Return a trial, which measures seconds per window, for each baseline of the metric."""
    baseline_classes = {"cKDTree": KdTreeBaseline} | (
        {} if settings.metric in _MINKOWSKI_ORDERS else {"BLAS": BruteForceBaseline}
    )
    starts = np.linspace(0, len(points) - settings.window, 3, dtype=int)
    windows = [points[start : start + settings.window] for start in starts]

    def time_windows(baseline_class: type[KdTreeBaseline | BruteForceBaseline]) -> float:
        return fmean(
            _time_window(baseline_class, window, settings, budget_seconds / len(windows))
            for window in windows
        )

    return {
        name: partial(time_windows, baseline_class)
        for name, baseline_class in baseline_classes.items()
    }


def create_reference(window: Floats, settings: Settings) -> KdTreeBaseline | BruteForceBaseline:
    """Create the baseline that is faster for the shape of `window`."""
    is_high_dimensional = window.shape[1] > 16 and settings.metric not in _MINKOWSKI_ORDERS
    return (BruteForceBaseline if is_high_dimensional else KdTreeBaseline)(window, settings)


def compute_kth_distances(window: Floats, settings: Settings, rows: Ints) -> Floats:
    """Return the distance from each of `rows` to its k-th neighbor, in the metric's units."""
    chords = create_reference(window, settings).compute_kth_distances(rows)
    match settings.metric:
        case "cosine":
            return chords**2 / 2
        case "haversine":
            return 2 * EARTH_RADIUS_KM * np.arcsin(chords / 2)
        case _:
            return chords


def _time_window(
    baseline_class: type[KdTreeBaseline | BruteForceBaseline],
    window: Floats,
    settings: Settings,
    budget_seconds: float,
) -> float:
    starts = np.random.default_rng(0).permutation(range(0, len(window), _QUERY_BATCH_SIZE)).tolist()
    start_seconds = get_cpu_seconds()
    baseline = baseline_class(window, settings)
    query_start_seconds, query_count = get_cpu_seconds(), 0
    for start in starts:
        query_count += len(
            baseline.classify_rows(baseline.query_order[start : start + _QUERY_BATCH_SIZE])
        )
        if (query_seconds := get_cpu_seconds() - query_start_seconds) > budget_seconds:
            break
    return query_start_seconds - start_seconds + query_seconds * len(window) / query_count


def _embed_points(points: Floats, metric: Metric) -> Floats:
    """Map points to unit vectors for cosine and haversine, which are monotonic in the chord."""
    match metric:
        case "cosine":
            return points / np.linalg.norm(points, axis=1, keepdims=True)
        case "haversine":
            latitudes, longitudes = np.radians(points).T
            cos_latitudes = np.cos(latitudes)
            axes = (
                cos_latitudes * np.cos(longitudes),
                cos_latitudes * np.sin(longitudes),
                np.sin(latitudes),
            )
            return np.column_stack(axes)
        case _:
            return points


def _embed_radius(settings: Settings) -> float:
    match settings.metric:
        case "cosine":
            return (2 * settings.radius) ** 0.5
        case "haversine":
            return 2 * np.sin(settings.radius / EARTH_RADIUS_KM / 2)
        case _:
            return settings.radius
