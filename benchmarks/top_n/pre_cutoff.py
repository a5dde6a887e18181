"""The experiments of the pre-cutoff paper (Xu et al.), run on Farpoint's plain iORCA."""

from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks.support.figures import draw_sweep
from benchmarks.support.sections import BenchmarkOptions, BenchmarkTable, TableRow
from benchmarks.support.timing import get_cpu_seconds
from benchmarks.top_n.datasets import load_batch_dataset, scale_min_max
from farpoint.engine.arrays import Floats
from farpoint.engine.config.top_n import Iorca, TopSettings
from farpoint.engine.spatial.metric_spaces import create_metric_space
from farpoint.engine.top_n.iorca import IorcaSearch

PIVOT_BY_ALGORITHM = {"iORCA": "random", "ADPOD": "peak"}
# The paper's Table 4, with PCV; and the percentages of time and distances that PCV saved there.
PAPER_EXCLUDED_COUNTS = {
    "kdd_tcp": {"iORCA": 269.8, "ADPOD": 147.9},
    "shuttle": {"iORCA": 491.1, "ADPOD": 411.9},
    "http": {"iORCA": 607.6, "ADPOD": 591.9},
    "mammography": {"iORCA": 403.4, "ADPOD": 0.0},
}
PAPER_SAVINGS = {
    "iORCA": {"ms": 14.59, "distances": 15.73},
    "ADPOD": {"ms": 1.41, "distances": 0.45},
}
PAPER_FIRST_BLOCK_SAVING = 23.54
SIZE_FRACTIONS, SEED_COUNT = (0.25, 0.5, 1.0), 3
SWEEPS = {"k": ((5, 25, 50, 100), 4), "n": ((10, 30, 60, 100), 5)}


class SearchCost(NamedTuple):
    ms: float
    distances: float
    first_block_ms: float
    excluded_count: float


def build_tables(options: BenchmarkOptions) -> Iterator[BenchmarkTable]:
    datasets = {
        name: load_batch_dataset(name) for name, _ in options.select_cases(PAPER_EXCLUDED_COUNTS)
    }
    if not datasets:
        return
    scale = 0.02 if options.is_quick else 1.0
    costs = {
        (name, fraction): _compare_algorithms(
            *datasets[name], fraction * scale, TopSettings(), PIVOT_BY_ALGORITHM
        )
        for name in datasets
        for fraction in SIZE_FRACTIONS
    }
    method = f"The mean of {SEED_COUNT} seeds; n = 30, k = 5 and blocks of 1,000, as in the paper."
    for figure_number, unit in enumerate(("ms", "distances"), 1):
        rows = [
            {"data": name, "share": fraction} | _build_cells(cost, unit)
            for (name, fraction), cost in costs.items()
        ]
        yield _plot_table(
            rows, "share", unit, f"Figure {figure_number}: {unit} against size", method, options
        )
    yield BenchmarkTable(
        "What PCV saves, in percent", "The mean over data and sizes.", _build_saving_rows(costs)
    )
    full_size_costs = {name: costs[name, 1.0] for name in datasets}
    yield BenchmarkTable(
        "Figure 3 and Table 4: the first block", method, _build_first_block_rows(full_size_costs)
    )
    for parameter, (values, figure_number) in SWEEPS.items():
        rows = [
            {"data": name, parameter: value}
            | _build_cells(
                _compare_algorithms(
                    *datasets[name], scale, TopSettings(**{parameter: value}), ["iORCA"], 1
                ),
                "ms",
            )
            for name in ("kdd_tcp", "shuttle")
            for value in values
            if name in datasets
        ]
        if rows:
            title = f"Figure {figure_number}: ms against {parameter}"
            yield _plot_table(rows, parameter, "ms", title, "One seed.", options)


def _plot_table(
    rows: list[TableRow],
    parameter: str,
    unit: str,
    title: str,
    method: str,
    options: BenchmarkOptions,
) -> BenchmarkTable:
    draw_sweep(
        rows, parameter, unit, title, options.figure_directory / f"pcv-{unit}-{parameter}.png"
    )
    return BenchmarkTable(title, method, rows)


def _build_cells(costs: dict[str, SearchCost], unit: str) -> TableRow:
    return {f"{method}, {unit}": getattr(cost, unit) for method, cost in costs.items()}


def _compute_saving(costs: dict[str, SearchCost], algorithm: str, unit: str) -> float:
    return 100 * (1 - getattr(costs[f"{algorithm}-PCV"], unit) / getattr(costs[algorithm], unit))


def _build_saving_rows(costs: dict[object, dict[str, SearchCost]]) -> Iterator[TableRow]:
    for algorithm, paper_savings in PAPER_SAVINGS.items():
        for unit, paper_value in paper_savings.items():
            measured_saving = fmean(
                _compute_saving(cost, algorithm, unit) for cost in costs.values()
            )
            yield {"of": f"{algorithm}, {unit}", "ours": measured_saving, "paper": paper_value}
    first_block_savings = (
        _compute_saving(cost, algorithm, "first_block_ms")
        for cost in costs.values()
        for algorithm in PIVOT_BY_ALGORITHM
    )
    yield {
        "of": "the first block, ms",
        "ours": fmean(first_block_savings),
        "paper": PAPER_FIRST_BLOCK_SAVING,
    }


def _build_first_block_rows(costs: dict[str, dict[str, SearchCost]]) -> Iterator[TableRow]:
    for name, cost in costs.items():
        for algorithm, paper_value in PAPER_EXCLUDED_COUNTS[name].items():
            without_pcv, with_pcv = cost[algorithm], cost[f"{algorithm}-PCV"]
            yield {
                "data": name,
                "pivot": algorithm,
                "ms": without_pcv.first_block_ms,
                "ms with PCV": with_pcv.first_block_ms,
                "excluded": without_pcv.excluded_count,
                "excluded with PCV": with_pcv.excluded_count,
                "paper, with PCV": paper_value,
            }


def _compare_algorithms(
    table: Floats,
    text_column_count: int,
    fraction: float,
    settings: TopSettings,
    algorithms: Iterable[str],
    seed_count: int = SEED_COUNT,
) -> dict[str, SearchCost]:
    """Measure each algorithm without and with PCV, from the same pivots."""
    table = table[: int(fraction * len(table))]
    numeric_count = table.shape[1] - text_column_count
    points = np.hstack([scale_min_max(table[:, :numeric_count]), table[:, numeric_count:]])
    costs = {}
    for algorithm in algorithms:
        for suffix in ("", "-PCV"):
            methods = (
                Iorca(pivot=PIVOT_BY_ALGORITHM[algorithm], pre_cutoff=bool(suffix), seed=seed)
                for seed in range(seed_count)
            )
            runs = [
                _measure_search(points, text_column_count, settings, method) for method in methods
            ]
            costs[algorithm + suffix] = SearchCost(*map(fmean, zip(*runs, strict=True)))
    return costs


def _measure_search(
    points: Floats, text_column_count: int, settings: TopSettings, method: Iorca
) -> SearchCost:
    space, start_seconds = (
        create_metric_space("euclidean", points.shape[1], text_column_count),
        get_cpu_seconds(),
    )
    search = IorcaSearch(space, len(points), points, settings, method)
    search_start_seconds = get_cpu_seconds()
    search.step(method.block)
    first_block_seconds, excluded_count = (
        get_cpu_seconds() - search_start_seconds,
        search.state.pruned_count,
    )
    top = search.finish(lambda *_: None)
    return SearchCost(
        1e3 * (get_cpu_seconds() - start_seconds),
        top.distance_count,
        1e3 * first_block_seconds,
        excluded_count,
    )
