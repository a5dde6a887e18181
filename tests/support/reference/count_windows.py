"""Brute-force results, written from the definitions. This module imports nothing from Farpoint."""

import math

import numba
import numpy as np
from scipy.spatial.distance import cdist

METRICS = ("euclidean", "manhattan", "chebyshev", "cosine", "haversine")


# Farpoint uses the C library's asin, from which numpy's can differ in the last bit.
arcsine = numba.vectorize(lambda sine: math.asin(sine))


def to_unit_vector(values):
    max_value = max(map(abs, values))
    scaled = [value / max_value for value in values]
    square_sum = 0.0
    for value in scaled:
        square_sum += value * value
    return [value / math.sqrt(square_sum) for value in scaled]


def to_unit_sphere(values):
    latitude, longitude = (value * (math.pi / 180) for value in values)
    cosine = math.cos(latitude)
    return [cosine * math.cos(longitude), cosine * math.sin(longitude), math.sin(latitude)]


def compute_distances_with_text(points, metric, text_column_count):
    differences = np.abs(points[:, None] - points[None])
    differences[..., -text_column_count:] = differences[..., -text_column_count:] != 0
    if metric == "chebyshev":
        return differences.max(axis=2)
    with np.errstate(over="ignore"):
        totals = (differences**2 if metric == "euclidean" else differences).cumsum(axis=2)[..., -1]
    return np.sqrt(totals) if metric == "euclidean" else totals


def compute_distances(points, metric="euclidean", text_column_count=0):
    """Return the distance matrix. The last `text_column_count` columns differ by 0 or 1."""
    points = np.asarray(points, float)
    if text_column_count:
        return compute_distances_with_text(points, metric, text_column_count)
    if metric == "cosine":
        vectors = [to_unit_vector(row) for row in points.tolist()]
        return cdist(vectors, vectors, "sqeuclidean") / 2
    if metric == "haversine":
        vectors = [to_unit_sphere(row) for row in points.tolist()]
        return 2 * 6371.0088 * arcsine(np.minimum(cdist(vectors, vectors) / 2, 1))
    return cdist(points, points, {"manhattan": "cityblock"}.get(metric, metric))


def list_window_ranges(record_count, k, window, slide):
    """Return (start, end, is partial) for each window of a stream of `record_count` records."""
    full = [(start, start + window, False) for start in range(0, record_count - window + 1, slide)]
    if record_count > k and (not full or full[-1][1] < record_count):
        return [*full, (max(0, record_count - window), record_count, True)]
    return full


def compute_windows(points, radius, k, window, slide, metric="euclidean", text_column_count=0):
    """Return (start, end, outliers, is partial) for each window."""
    is_neighbor = compute_distances(points, metric, text_column_count) <= radius
    prefix_counts = np.pad(is_neighbor.cumsum(axis=1, dtype=np.int32), ((0, 0), (1, 0)))
    windows = []
    for start, end, is_partial in list_window_ranges(len(points), k, window, slide):
        neighbor_counts = prefix_counts[start:end, end] - prefix_counts[start:end, start] - 1
        outliers = (start + np.flatnonzero(neighbor_counts < k)).tolist()
        windows.append((start, end, outliers, is_partial))
    return windows


def compute_reports(points, radius, k, window, slide, metric="euclidean", text_column_count=0):
    """Return (position, cause, score, neighbor count) for each report, in order."""
    distance_matrix = compute_distances(points, metric, text_column_count)
    windows = compute_windows(points, radius, k, window, slide, metric, text_column_count)
    windows_by_end = {end: (start, outliers) for start, end, outliers, _ in windows}
    reports_by_position = {}

    def classify_record(position, cause, start, end):
        distances = np.delete(distance_matrix[position, start:end], position - start)
        neighbor_count = int((distances <= radius).sum())
        if neighbor_count < k and position not in reports_by_position:
            score = float(np.sort(distances)[k - 1]) / radius
            reports_by_position[position] = (position, cause, score, neighbor_count)

    for position in range(len(points)):
        end = position + 1
        if position >= window:
            classify_record(position, "arrival", end - window, end)
        start, outliers = windows_by_end.get(end, (0, []))
        for outlier in outliers:
            if outlier not in reports_by_position:
                classify_record(outlier, "expiry" if start else "warmup", start, end)
    return list(reports_by_position.values())


def scale_min_max(points):
    low, column_ranges = points.min(axis=0), np.ptp(points, axis=0)
    return (points - low) / np.where(column_ranges > 0, column_ranges, 1)


def compute_top_n(distances, n, k, score="kth", radius=None):
    """Return (indices, scores) of the ranking, from a distance matrix."""
    nearest = np.sort(distances, axis=1)[:, 1 : k + 1]
    scores = nearest[:, -1] if score == "kth" else nearest.cumsum(axis=1)[:, -1]
    order = np.argsort(-scores, kind="stable")
    if radius is not None:
        order = order[((distances <= radius).sum(axis=1) - 1 < k)[order]]
    return order[:n].tolist(), scores[order[:n]].tolist()
