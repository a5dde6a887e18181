"""Status lines and progress bars. They go to standard error, since results use standard output."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TYPE_CHECKING

from farpoint.connectors.text import format_names
from farpoint.formatting import escape_control_characters, format_count

if TYPE_CHECKING:
    from rich.console import Console

    from farpoint.connectors.columns.rejection_reasons import RejectionReasons
    from farpoint.connectors.record_batch import RejectedRecord

_MAX_REJECTS_ON_TERMINAL = 20


def print_status(text: str) -> None:
    """Print one line to standard error, with control characters escaped."""
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def print_column_selection(
    columns: Sequence[str], text_column_count: int, notices: Sequence[str]
) -> None:
    """Print the feature columns, whose last `text_column_count` are text, and then `notices`."""
    numeric_count = len(columns) - text_column_count
    parts = [format_names(columns[:numeric_count])] if numeric_count else []
    parts += [f"as text, {format_names(columns[numeric_count:])}"] if text_column_count else []
    print_status(f"Using {format_count(len(columns), 'feature column')}: {'; '.join(parts)}.")
    for notice in notices:
        print_status(notice)


class RejectPrinter:
    """Prints why records are skipped: only the first few on a terminal, otherwise all.

    Every reason is also added to `reasons`.
    """

    def __init__(
        self, format_location: Callable[[tuple[int, ...]], str], reasons: "RejectionReasons"
    ) -> None:
        self._format_location, self._reasons = format_location, reasons
        self._remaining_count = _MAX_REJECTS_ON_TERMINAL if sys.stderr.isatty() else sys.maxsize

    def write(self, rejects: "Sequence[RejectedRecord]") -> None:
        self._reasons.add_reasons(reject.reason for reject in rejects)
        for reject in rejects[: max(self._remaining_count, 0)]:
            print_status(f"Skipped {self._format_location(reject.source_id)}: {reject.reason}")
        if 0 <= self._remaining_count < len(rejects):
            print_status("More lines were skipped. Redirect standard error to a file to list all.")
        self._remaining_count -= len(rejects)


@cache
def _get_console() -> "Console":
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def show_progress(label: str, total: int | None = None) -> Iterator[Callable[[int, str], None]]:
    """Show a progress bar on a terminal, and yield `update_progress(completed, detail)`.

    Without `total`, the bar is indeterminate.
    """
    if not sys.stderr.isatty():
        yield lambda completed, detail: None
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
        TimeElapsedColumn(),
        console=_get_console(),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # keeps the result table above the bar
    ) as bar:
        task = bar.add_task(escape_control_characters(label), total=total, detail="")
        yield lambda completed, detail: bar.update(task, completed=completed, detail=detail)


def show_engine_loading() -> AbstractContextManager[object]:
    """Show a progress bar around an import of the compiled engine."""
    return show_progress("Loading the engine, which is compiled on first use")
