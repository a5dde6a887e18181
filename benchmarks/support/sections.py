"""The options that a benchmark section receives, and the tables that it returns."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import click
from tabulate import tabulate

type TableRow = dict[str, Any]


class BenchmarkOptions(NamedTuple):
    is_quick: bool
    case_pattern: str
    figure_directory: Path

    def select_cases[T](self, cases: Mapping[str, T]) -> Iterator[tuple[str, T]]:
        """Yield the cases that match `--only`, printing each name to standard error."""
        for name, case in cases.items():
            if re.search(self.case_pattern, name):
                click.echo(f"  {name}", err=True)
                yield name, case

    def scale_budget(self, seconds: float) -> float:
        """Return a time budget, reduced for a `--quick` run."""
        return seconds / 20 if self.is_quick else seconds


class BenchmarkTable(NamedTuple):
    title: str
    method: str
    rows: Iterable[TableRow]


def print_table(table: BenchmarkTable) -> None:
    rows = [{name: _format_cell(cell) for name, cell in row.items()} for row in table.rows]
    if rows:
        markdown = tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True)
        click.echo(f"## {table.title}\n\n{table.method}\n\n{markdown}\n")


def _format_cell(cell: object) -> str:
    match cell:
        case None:
            return "-"
        case int() | float() if abs(cell) >= 100:
            return f"{cell:,.0f}"
        case float():
            return f"{cell:.3g}"
        case _:
            return str(cell)
