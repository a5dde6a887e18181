"""Plots of parameter sweeps, with one panel per value of a table's first column."""

from itertools import groupby
from operator import itemgetter
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.support.sections import TableRow


def draw_sweep(rows: list[TableRow], x_column: str, unit: str, title: str, path: Path) -> None:
    """Plot each column whose name ends in `unit` against `x_column`."""
    group_column = next(iter(rows[0]))
    rows_by_group = {
        name: list(group_rows) for name, group_rows in groupby(rows, itemgetter(group_column))
    }
    y_columns = [column for column in rows[0] if column.endswith(f", {unit}")]
    figure = Figure(figsize=(4 * len(rows_by_group), 3.6), layout="constrained")
    panels = figure.subplots(1, len(rows_by_group), squeeze=False)[0]
    for panel, (name, group_rows) in zip(panels, rows_by_group.items(), strict=True):
        values = [row[x_column] for row in group_rows]
        for column in y_columns:
            label = column.removesuffix(f", {unit}")
            panel.plot(values, [row[column] for row in group_rows], marker="o", label=label)
        panel.set(title=name, xlabel=x_column, ylabel=unit)
        if max(values) > 50 * min(values):
            panel.set_xscale("log")
            panel.xaxis.set_minor_locator(NullLocator())
        panel.set_xticks(values, [f"{value:,g}" for value in values], rotation=45)
        if unit == "ms":
            panel.set_yscale("log")
        else:
            panel.set_ylim(bottom=0)
        panel.grid(alpha=0.3)
    figure.suptitle(title)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
