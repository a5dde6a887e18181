"""Automatic mode on stationary noise: false reports, injected spikes, and their attribution."""

from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

from benchmarks.support.sections import BenchmarkOptions, BenchmarkTable, TableRow
from farpoint.engine.arrays import Floats, Ints
from farpoint.engine.config.settings import Settings
from farpoint.engine.evaluation.in_memory_stream import InMemoryStream
from farpoint.engine.evaluation.trials import run_trial
from farpoint.engine.results import Reports

COLUMN_COUNTS = (1, 2, 3, 5, 10, 20)
SPIKE_SIZE = 8  # standard deviations
SPIKE_INTERVAL = 250

type NoiseGenerator = Callable[[np.random.Generator, tuple[int, int]], Floats]

# Each has a mean of 0 and a standard deviation of 1.
NOISE_GENERATORS: dict[str, NoiseGenerator] = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.uniform(-(3**0.5), 3**0.5, shape),
    "correlated": lambda rng, shape: (
        0.9 * rng.normal(size=(shape[0], 1)) + 0.19**0.5 * rng.normal(size=shape)
    ),
    "autocorrelated": lambda rng, shape: lfilter([0.6], [1, -0.8], rng.normal(size=shape), 0),
    "laplace": lambda rng, shape: rng.laplace(0, 0.5**0.5, shape),
}


def build_table(options: BenchmarkOptions) -> BenchmarkTable:
    record_count = 10_000 if options.is_quick else 100_000
    cases = {f"clean, {name}": generate_noise for name, generate_noise in NOISE_GENERATORS.items()}
    return BenchmarkTable(
        "Automatic mode on stationary data",
        f"{record_count:,} records each. The first column is a million times smaller than the "
        f"others. After the warm-up, every {SPIKE_INTERVAL}th record gets a spike in one "
        f"column, half of them in the first: its value is set {SPIKE_SIZE} standard deviations "
        "from the mean, or has as much added. "
        "Targets: under 0.1% reported, and every spike detected.",
        [
            {"noise": name.removeprefix("clean, "), "columns": column_count}
            | _measure_spike_detection(generate_noise, record_count, column_count)
            for name, generate_noise in options.select_cases(cases)
            for column_count in COLUMN_COUNTS
        ],
    )


def _measure_spike_detection(
    generate_noise: NoiseGenerator, record_count: int, column_count: int
) -> TableRow:
    rng = np.random.default_rng(column_count)
    clean = generate_noise(rng, (record_count, column_count))
    rows = np.arange(
        Settings().resolve().warmup + SPIKE_INTERVAL // 2, record_count, SPIKE_INTERVAL
    )
    spike_columns = rng.integers(column_count, size=len(rows)) * rng.integers(2, size=len(rows))
    spikes = rng.choice([-SPIKE_SIZE, SPIKE_SIZE], len(rows))
    with_replaced_values, with_added_spikes = clean.copy(), clean.copy()
    with_replaced_values[rows, spike_columns] = spikes
    with_added_spikes[rows, spike_columns] += spikes
    attributed_columns = _get_attributed_columns(with_replaced_values)[rows]
    return {
        "reported, %": 100 * float(np.mean(_get_attributed_columns(clean) >= 0)),
        "spikes": len(rows),
        "set: detected": int(np.sum(attributed_columns >= 0)),
        "column named": int(np.sum(attributed_columns == spike_columns)),
        "added: detected": int(np.sum(_get_attributed_columns(with_added_spikes)[rows] >= 0)),
    }


def _get_attributed_columns(points: Floats) -> Ints:
    """Return each record's top attributed column, or -1 if the record is not reported."""
    column_scales = np.r_[1e-6, np.ones(points.shape[1] - 1)]
    stream = InMemoryStream([None], np.array([0, len(points)]), (points + 50) * column_scales)
    report_batches, attributed_columns = list[Reports](), np.full(len(points), -1)
    run_trial(stream, Settings(), report_batches)
    for reports in report_batches:
        attributed_columns[reports.positions] = reports.shares.argmax(axis=1)
    return attributed_columns
