"""A plain numpy implementation of docs/calibration.md: calibration, shingles, lag and warm-up."""

import math
import sys

import numpy as np

from support.reference.count_windows import compute_distances


def build_shingles(points, shingle):
    padded = np.concatenate([points[:1].repeat(shingle - 1, axis=0), points])
    return np.lib.stride_tricks.sliding_window_view(padded, shingle, axis=0)


def normalize_shingles(shingles, scales, centers):
    with np.errstate(over="ignore"):
        values = (shingles - np.array(centers)[:, None]) * (1 / np.array(scales))[:, None]
    return values.clip(-sys.float_info.max, sys.float_info.max).reshape(len(shingles), -1)


def compute_results(points, settings, shingle, get_calibration):
    """Return windows and reports in the format of count_windows.py.

    `get_calibration(n)` returns the calibration that classifies record n - 1.
    """
    k, window, slide, record_count = settings.k, settings.window, settings.slide, len(points)
    shingles, windows, reports = build_shingles(points, shingle), [], {}
    first_end = min(range(window, settings.warmup - 1, -slide))

    def classify_records(positions, cause, start, end, neighbors_end, calibration):
        radius, scales, centers = calibration
        normalized = normalize_shingles(shingles[start:end], scales, centers)
        distance_matrix = compute_distances(normalized, settings.metric)
        outliers = []
        for position in positions:
            distances = [
                distance
                for other, distance in enumerate(distance_matrix[position - start], start)
                if position != other < neighbors_end
            ]
            neighbor_count = sum(bool(distance <= radius) for distance in distances)
            if neighbor_count < k and position >= shingle - 1:
                outliers.append(position)
                score = float(sorted(distances)[k - 1]) / radius
                if cause != "expiry" or settings.expiry:
                    reports.setdefault(position, (position, cause, score, neighbor_count))
        return outliers

    def classify_window(end, is_partial):
        start, calibration = max(0, end - window), get_calibration(end + is_partial)
        cause = "warmup" if end <= first_end else "expiry"
        outliers = classify_records(range(start, end), cause, start, end, end, calibration)
        windows.append((start, end, outliers, is_partial))

    for end in range(first_end, record_count + 1):
        if end > first_end:
            size = min(end, window)
            lag_end = max(end - 1 - settings.lag * size // window, end - size + k)
            classify_records([end - 1], "arrival", end - size, end, lag_end, get_calibration(end))
        if (end - first_end) % slide == 0:
            classify_window(end, False)
    if record_count > k and (not windows or windows[-1][1] < record_count):
        classify_window(record_count, True)
    return windows, list(reports.values())


def find_quantile(values, fraction):
    return np.sort(values)[int(fraction * (len(values) - 1) + 0.5)]


def compute_spread(values, tail):
    low, high = find_quantile(values, tail), find_quantile(values, 1 - tail)
    return (values.clip(low, high) - low).std()


def fit_column(values, smoothed=None, was_constant=False):
    """Return (scale, smoothed spread, is constant)."""
    noise, spread = 1e-6 * (abs(find_quantile(values, 0.5)) or 1), compute_spread(values, 0.05)
    is_constant = spread == 0 or (was_constant and spread <= noise)
    if is_constant:
        order = min(3, (len(values) + 1) // 2)
        spread = max((np.sort(values)[-order] - np.sort(values)[order - 1]) / 2, noise)
    wide_spread = max(spread, compute_spread(values, 0.01))
    if smoothed is None:
        smoothed = min(spread, 2 * compute_spread(values, 0.25))
    else:
        smoothed = np.clip(wide_spread, smoothed / 1.05, smoothed * 1.05)
    smoothed = max(smoothed, spread) if is_constant else min(smoothed, 4 * wide_spread) or spread
    return max(spread, smoothed), smoothed, is_constant


def compute_calibrations(points, settings, shingle):
    """Return {record count: (radius, scales)}, for Euclidean distance."""
    k, window, shingles = settings.k, settings.window, build_shingles(points, shingle)
    first_end = min(range(window, settings.warmup - 1, -settings.slide))
    calibrations, column_states, radius = {}, [()] * points.shape[1], None
    for end in range(first_end, len(points) + 1, settings.recalibrate):
        start, is_first = max(0, end - window), not calibrations
        size = end - start
        reference_count = size if is_first else max(size // 2, k + 1)
        recent_count = size if is_first else min(size, window // 4)
        columns = points[start : start + reference_count].T
        fits = [
            fit_column(values, *state) for values, state in zip(columns, column_states, strict=True)
        ]
        scales, column_states = [fit[0] for fit in fits], [fit[1:] for fit in fits]
        distances = compute_distances(
            normalize_shingles(shingles[start:end], scales, points[start])
        )
        sample_size = min(recent_count, 200 if is_first else 64)
        sample = size - 1 - np.arange(sample_size) * recent_count // sample_size
        kth_distances = np.sort(distances[sample, :reference_count], axis=1)[:, k]
        median, high = find_quantile(kth_distances, 0.5), find_quantile(kth_distances, 0.95)
        max_radius = max(math.hypot(median, 6), 1.5 * median)
        margin = 3 if is_first else 1.5
        target = np.clip(high + margin * (high - median), math.hypot(median, 4), max_radius)
        if not is_first:
            target = np.clip(radius + (target - radius) / 3, radius / 1.1, radius * 1.25)
        radius = target
        calibrations[end] = (radius, scales)
    return calibrations
