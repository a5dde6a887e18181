"""Result types of the streaming API. Pickles refer to this module by name."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Literal, NamedTuple

import numpy as np

from farpoint.engine.arrays import Ints
from farpoint.engine.results import CAUSES, FUTURE, LATE, Cause, MarkedRecords, Reports, Windows


@dataclass(slots=True, eq=False)
class Window:
    """A range `[start, end)` of positions or times, and its outliers' positions, ascending."""

    start: Any  # int, or datetime64 with time windows
    end: Any
    outliers: Ints
    partial: bool = False
    query: str | None = None

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Window)
            and (self.start, self.end) == (other.start, other.end)
            and (self.partial, self.query) == (other.partial, other.query)
            and np.array_equal(self.outliers, other.outliers)
        )


class Report(NamedTuple):
    """A record that was classified as an outlier for the first time."""

    position: int
    cause: Cause
    score: float  # the distance to its k-th nearest neighbor, divided by the radius
    neighbors: int
    values: tuple[float, ...]
    time: np.datetime64 | None = None
    query: str | None = None
    late: bool = False  # with time windows: the timestamp was behind the key's watermark
    future: bool = False  # the following records contradicted the timestamp


class Rejected(NamedTuple):
    """A late or future-dated ("stray") record of a time window."""

    reason: Literal["late", "stray"]
    time: np.datetime64
    values: tuple[float, ...]


def convert_windows(windows: Windows, is_timed: bool) -> list[Window]:
    """Convert the engine's columnar results to one object per window."""
    starts, ends = (
        _view_as_datetimes(column) if is_timed else column.tolist()
        for column in (windows.starts, windows.ends)
    )
    offsets = windows.bounds.tolist()
    outliers = map(windows.outliers.__getitem__, map(slice, offsets, offsets[1:]))
    queries = windows.queries or repeat(None)
    return list(map(Window, starts, ends, outliers, windows.is_partial.tolist(), queries))


def convert_reports(reports: Reports) -> list[Report]:
    """Convert the engine's columnar results to one object per report."""
    columns = (
        reports.positions.tolist(),
        map(CAUSES.__getitem__, reports.causes.tolist()),
        reports.scores.tolist(),
        reports.neighbor_counts.tolist(),
        _iter_value_tuples(reports),
        repeat(None) if reports.times is None else _view_as_datetimes(reports.times),
        reports.queries or repeat(None),
        repeat(False) if reports.marks is None else (reports.marks == LATE).tolist(),
        repeat(False) if reports.marks is None else (reports.marks == FUTURE).tolist(),
    )
    return list(map(tuple.__new__, repeat(Report), zip(*columns, strict=False)))


def _iter_value_tuples(reports: Reports) -> Iterator[tuple[float, ...]]:
    if reports.queries is None:
        return map(tuple, reports.values.tolist())
    # Queries that report the same record share one tuple.
    _, first_rows, indices = np.unique(reports.positions, return_index=True, return_inverse=True)
    unique_values = list(map(tuple, reports.values[first_rows].tolist()))
    return map(unique_values.__getitem__, indices.tolist())


def convert_marked_records(records: MarkedRecords) -> list[Rejected]:
    """Convert the engine's columnar results to one object per record."""
    columns = records.marks == LATE, _view_as_datetimes(records.times), records.values.tolist()
    return [
        Rejected("late" if is_late else "stray", time, tuple(values))
        for is_late, time, values in zip(*columns, strict=True)
    ]


def _view_as_datetimes(times_ms: Ints) -> Any:
    return times_ms.view("datetime64[ms]")
