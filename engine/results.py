"""The engine's results, in columnar form."""

from collections.abc import Callable, Sequence
from operator import add
from typing import Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import NDArray

from farpoint.engine.arrays import Floats, Ints, Key

Cause = Literal["warmup", "arrival", "expiry"]
CAUSES: tuple[Cause, ...] = get_args(Cause)
ON_TIME, LATE, FUTURE = range(3)  # with time windows, the mark of a record

type RankingProgressCallback = Callable[[int, int], None]  # processed count, total count


class Reports(NamedTuple):
    """One row per report, in the order of the records that triggered them."""

    keys: list[Key]
    positions: Ints
    causes: Ints  # indices into CAUSES
    scores: Floats
    neighbor_counts: Ints
    values: Floats  # (reports, columns), as in the input
    source_ids: Ints  # (reports, source ids), as in the input
    shares: Floats  # (reports, columns): each column's share of the distance; a row sums to 1
    usual_values: Floats  # (reports, columns): the values of the nearest records
    triggers: Ints  # the batch row that triggered the report; in a flush, the index of its key
    texts: Sequence[str] = ()  # a text column's values are indices into this list
    times: Ints | None = None  # the records' timestamps
    queries: list[str] | None = None  # query names, with named queries
    marks: Ints | None = None  # with time windows
    trigger_times: Ints | None = None  # with time windows: of the arrival, or the window's end
    fields: list[str | None] | None = None  # each record's `--include` fields, as JSON


class Windows(NamedTuple):
    """One row per classified window, in the order of the records that closed them."""

    keys: list[Key]
    starts: Ints  # positions, or times
    ends: Ints
    bounds: Ints  # window i's outliers are outliers[bounds[i] : bounds[i + 1]]
    outliers: Ints
    is_partial: NDArray[np.bool_]
    triggers: Ints  # as in Reports
    queries: list[str] | None = None
    trigger_times: Ints | None = None  # with time windows: `ends` plus the key's clock offset
    source_ids: Ints | None = None  # of each count window's last record, if the caller adds them


class MarkedRecords(NamedTuple):
    """Records whose timestamps were late or future-dated."""

    marks: Ints
    times: Ints
    values: Floats


class Calibration(NamedTuple):
    """A key's calibrated parameters. The radius applies to `(value - center) * (1 / scale)`."""

    radius: float
    scales: tuple[float, ...]
    centres: tuple[float, ...]


class NamedCalibration(NamedTuple):
    """A `Calibration`, limited to the numeric `columns` that its distances use."""

    radius: float
    scales: tuple[float, ...]
    centres: tuple[float, ...]
    columns: tuple[str, ...]


class Top(NamedTuple):
    """The ranked records, highest score first."""

    indices: Ints
    scores: Floats
    distance_count: int


SHARE_UNITS = 1_000_000  # the sum of one report's shares, in fixed point


class Incident(NamedTuple):
    """A summary of consecutive reports of one key. Snapshots store the fields in this order."""

    first_position: int  # the position of the first reported record, which identifies the incident
    source_ids: list[int]  # of that record
    start: int  # the reported records lie in [start, end): positions, or times
    end: int
    report_count: int
    share_sums: list[int]  # by column, in SHARE_UNITS
    peak_score: float
    peak_position: int
    peak_values: list[float | str]

    def merge(self, later: Self) -> Self:
        """Return this incident, extended by the reports of `later`."""
        peak = later if later.peak_score > self.peak_score else self
        return peak._replace(
            first_position=self.first_position,
            source_ids=self.source_ids,
            start=min(self.start, later.start),
            end=max(self.end, later.end),
            report_count=self.report_count + later.report_count,
            share_sums=list(map(add, self.share_sums, later.share_sums)),
        )


class Incidents(NamedTuple):
    """One row per opening or closing, in the order of the records that triggered them."""

    keys: list[Key]
    is_closed: list[bool]
    incidents: list[Incident]  # an opening summarizes only the first report
    source_ids: Ints  # (rows, source ids): of the first reported record, so equal in both rows
    triggers: Ints  # as in Reports
    queries: list[str] | None = None
    times: Ints | None = None  # this and `fields` are those of the first reported record
    fields: list[str | None] | None = None


type DetectionResults = Reports | Windows | Incidents
