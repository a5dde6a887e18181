"""Brute-force ranking of records with missing values, as docs/top.md defines it."""

import numpy as np

from support.reference.count_windows import compute_distances, compute_top_n, scale_min_max


def compute_incomplete_distances(points, k, *, is_scaled, metric="euclidean", text_column_count=0):
    """Return a matrix whose row i has the distances in the columns of record i."""
    is_present, filled = ~np.isnan(points), points.copy()
    for column in range(points.shape[1]):
        values = sorted(points[is_present[:, column], column])
        if len(values) > k and (len(values) >= 10 or 2 * len(values) > len(points)):
            filled[~is_present[:, column], column] = values[(len(values) - 1) // 2]
        else:
            filled[:, column] = 0
    if is_scaled:
        numeric_count = points.shape[1] - text_column_count
        filled[:, :numeric_count] = scale_min_max(filled[:, :numeric_count])
    distances = np.empty((len(points), len(points)))
    for mask in np.unique(is_present, axis=0):
        rows = (is_present == mask).all(axis=1)
        distances[rows] = compute_distances(filled * mask, metric, text_column_count)[rows]
    return distances


def rank_incomplete_records(records, n, k, text_names=()):
    """Return (position, score, values) for the top n of one key's `records`, which are dicts."""
    names = [name for record in records for name in record if name not in text_names]
    points = np.array(
        [[each.get(name) for name in dict.fromkeys(names)] for each in records], float
    )
    codes = [
        np.unique([each[name] for each in records], return_inverse=True)[1] for name in text_names
    ]
    distances = compute_incomplete_distances(
        np.column_stack([points, *codes]), k, is_scaled=True, text_column_count=len(text_names)
    )
    return [
        (row, score, {name: value for name, value in records[row].items() if value is not None})
        for row, score in zip(*compute_top_n(distances, n, k), strict=True)
    ]
