"""Seeded streams that exercise a detector's edge cases, and helpers that run a detector on them."""

import numpy as np
from hypothesis import strategies as st

from farpoint import Reporter
from support.reference.count_windows import METRICS, compute_distances


def generate_grid(rng, row_count, column_count):
    """Return many duplicates, and many pairs at exactly the same distance."""
    return rng.integers(1, 6, (row_count, column_count)) * 0.1


def generate_gaussian(rng, row_count, column_count):
    return rng.normal(size=(row_count, column_count))


def generate_random_walk(rng, row_count, column_count):
    return rng.normal(size=(row_count, column_count)).cumsum(axis=0).round(1) + 0.05


def generate_level_shifts(rng, row_count, column_count):
    centers = rng.normal(size=(4, column_count)) * 10
    regimes = (rng.random(row_count) < 8 / row_count).cumsum() % 4
    return centers[regimes] + rng.normal(size=(row_count, column_count)) * 0.3


def generate_heavy_tails(rng, row_count, column_count):
    return rng.standard_cauchy((row_count, column_count))


def generate_large_offset(rng, row_count, column_count):
    return 1e15 + rng.integers(0, 40, (row_count, column_count)) * 0.125


def generate_wide_range(rng, row_count, column_count):
    return rng.normal(size=(row_count, column_count)) * 10.0 ** rng.choice(
        [-300, 0, 0, 300], (row_count, 1)
    )


def generate_near_constant(rng, row_count, column_count):
    return np.where(
        rng.random((row_count, 1)) < 0.02, rng.normal(size=(row_count, column_count)), 1.0
    )


GENERATORS = (
    generate_grid,
    generate_gaussian,
    generate_random_walk,
    generate_level_shifts,
    generate_heavy_tails,
    generate_large_offset,
    generate_wide_range,
    generate_near_constant,
)


def generate_points(metric, generator, rng, row_count, column_count):
    """Return points of `generator` that are valid for `metric`."""
    if metric == "haversine":
        return np.fmod(generator(rng, row_count, 2), [90, 180])
    return generator(rng, row_count, column_count)


def choose_exact_radius(points, metric, rng, fraction):
    """Return a distance that occurs in `points`, with about `fraction` of the pairs within it."""
    distances = compute_distances(points[rng.integers(len(points), size=60)], metric)
    radii = np.sort(distances[(distances > 0) & np.isfinite(distances)])
    return float(radii[int(fraction * (len(radii) - 1))]) if len(radii) else 1.0


def split_randomly(points, rng):
    split_count = rng.choice([0, 3, len(points) // 8, 2 * len(points)])
    return np.split(points, np.sort(rng.integers(0, len(points) + 1, split_count)))


def run_detector(detector, batches, restore_indices=()):
    """Return all results as tuples. The detector is restored after batches at `restore_indices`."""
    results = []
    for index, batch in enumerate(batches):
        results += detector.update(batch)
        if index in restore_indices:
            detector = type(detector).restore(detector.snapshot())
    results += detector.flush()
    if isinstance(detector, Reporter):
        return [report[:4] for report in results]
    return [
        (window.start, window.end, window.outliers.tolist(), window.partial) for window in results
    ]


@st.composite
def streams(draw, window_range=(2, 120), max_window_count=5):
    """Draw (points, options, rng), with up to `max_window_count` windows' worth of points."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    metric = draw(st.sampled_from(METRICS))
    window = int(rng.integers(*window_range))
    k = int(min(rng.choice([1, 2, 5, 20, window]), window - 1))
    slide = int(rng.choice([1, window, *rng.integers(1, window + 1, 2), window // 20 + 1]))
    row_count = rng.integers(1, max_window_count * window + 2)
    column_count = rng.choice([1, 1, 2, 2, 3, 7, 19, 70, 300])
    column_count = min(column_count, rng.choice([7, 7, 70])) if window > 500 else column_count
    points = generate_points(
        metric, draw(st.sampled_from(GENERATORS)), rng, row_count, column_count
    )
    fraction = min(1.0, k / window * rng.choice([0.3, 1, 3, 10, 30]))
    radius = choose_exact_radius(points, metric, rng, fraction)
    options = {"radius": radius, "k": k, "window": window, "slide": slide, "metric": metric}
    return points, options, rng


def generate_irregular_times(rng, count):
    """Return (times, typical step) in ms, with ties, bursts, gaps, disorder and incorrect times."""
    step = int(rng.choice([1, 3, 1_000]))
    steps = rng.choice(
        [step, 0, 7 * step, 150 * step, 10**11], count, p=[0.64, 0.3, 0.05, 0.008, 0.002]
    )
    times = (
        rng.choice([-500, 1_700_000_000_123])
        + (steps if rng.random() < 0.8 else step + 0 * steps).cumsum()
    )
    times -= rng.integers(0, rng.choice([1, 5 * step, 60 * step]), count)
    is_incorrect = rng.random(count) < rng.choice([0, 0.02])
    return np.where(is_incorrect, rng.choice([-(10**12), 4 * 10**12], count), times), step


def to_time_options(options, step, rng):
    """Convert count-window `options` to time windows, with `step` ms per record."""
    lengths = {name: options[name] * step for name in ("window", "slide")}
    return options | lengths | {"timed": True, "lateness": int(rng.choice([0, 5, 50]) * step)}
