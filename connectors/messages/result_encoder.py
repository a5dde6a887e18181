"""Encode detection results as JSON messages, for both standard output and the outlier topic."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, count, islice, repeat
from math import isnan
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType
from numpy.typing import NDArray

from farpoint.connectors.composite_keys import parse_labels
from farpoint.connectors.messages.result_ids import DEFAULT_QUERY_NAME, build_result_ids
from farpoint.connectors.record_batch import NO_ITEM, NO_TIME
from farpoint.connectors.source_ids import LATE_FLAG, unpack_items
from farpoint.engine.arrays import Floats, Ints, Key
from farpoint.engine.results import (
    CAUSES,
    FUTURE,
    LATE,
    SHARE_UNITS,
    DetectionResults,
    Incidents,
    Reports,
    Top,
    Windows,
)
from farpoint.engine.string_table import decode_text_columns

MIN_MAIN_COLUMN_SHARE = 0.1  # of a main column, except the largest
_MAX_EXPLAINED_COLUMNS = 20
_SHARE_DIGITS = 4


class ColumnContribution(msgspec.Struct, gc=False):
    """One column of a report's explanation."""

    column: str
    share: float
    usual: float | str


class _ResultMessage(msgspec.Struct, gc=False):
    id: str | UnsetType
    query: str | UnsetType
    key: Key
    labels: dict[str, str] | UnsetType


class _ReportMessage(_ResultMessage, gc=False):
    position: int
    time: int | UnsetType
    late: bool | UnsetType
    future: bool | UnsetType
    cause: str
    score: float
    neighbors: int
    values: dict[str, float | str]
    fields: msgspec.Raw | UnsetType
    source: dict[str, str | int]
    explanation: tuple[ColumnContribution, ...]


class _IncidentMessage(_ResultMessage, gc=False):
    incident: int
    status: str
    time: int | UnsetType
    late: bool | UnsetType
    start: int
    end: int
    count: int
    peak_score: float
    peak_position: int
    columns: dict[str, float]
    peak_values: dict[str, float | str]
    fields: msgspec.Raw | UnsetType
    source: dict[str, str | int]


class _RankedRecordMessage(msgspec.Struct, gc=False):
    rank: int
    position: int
    score: float
    key: Key
    labels: dict[str, str] | UnsetType
    time: int | UnsetType
    values: dict[str, float | str]
    fields: msgspec.Raw | UnsetType
    source: dict[str, str | int]


class _WindowMessage(_ResultMessage, gc=False):
    start: int
    end: int
    outliers: list[int]
    partial: bool


type _ColumnNames = NDArray[np.object_]  # (results, columns), or (1, columns) for all results


class ResultEncoder:
    """Encodes results as JSON. Missing values are omitted.

    A result's `source` has the constant entries of `origin`, then its source ID under
    `source_id_names`. With `adds_ids`, for the job, each result also has an `id` and a `query`.
    """

    def __init__(
        self,
        columns: Sequence[str],
        source_id_names: Sequence[str],
        origin: Mapping[str, str] | None = None,
        text_column_count: int = 0,
        *,
        adds_ids: bool = False,
    ) -> None:
        self._column_names = np.array([columns], object)
        self._text_column_count = text_column_count
        self._origin, self._adds_ids = origin or {}, adds_ids
        self._source_id_count = len(source_id_names)
        self._source_names = [*self._origin, *source_id_names]

    def encode(
        self, results: DetectionResults, column_names: _ColumnNames | None = None
    ) -> list[bytes]:
        """Return one message for each of `results.keys`. `column_names` replace the columns."""
        names = self._column_names if column_names is None else column_names
        rows: Iterator[msgspec.Struct]
        match results:
            case _ if not results.keys:
                return []
            case Reports():
                rows = self._build_reports(results, names)
            case Windows():
                rows = self._build_windows(results)
            case Incidents():
                rows = self._build_incidents(results, names)
        return list(map(msgspec.json.encode, rows))

    def encode_top(
        self,
        key: Key,
        top: Top,
        points: Floats,
        source_ids: Ints,
        texts: Sequence[str],
        *,
        columns: Sequence[str] | None = None,
        times: Ints | None = None,
        fields: NDArray[np.object_] | None = None,
    ) -> list[bytes]:
        """Return one message per ranked record. The arrays cover the whole key."""
        names = self._column_names if columns is None else np.array([columns], object)
        rows = map(
            _RankedRecordMessage,
            count(1),
            top.indices.tolist(),
            _clamp_to_finite(top.scores),
            repeat(key),
            repeat(parse_labels(key) or UNSET),
            _build_times(None if times is None else times[top.indices]),
            self._build_values(points[top.indices], texts, names),
            _build_fields(None if fields is None else fields[top.indices].tolist()),
            self._build_sources(source_ids[top.indices]),
        )
        return list(map(msgspec.json.encode, rows))

    def _build_common_fields(self, results: DetectionResults) -> tuple[Iterable[Any], ...]:
        """Return the values of each field of `_ResultMessage`."""
        ids = build_result_ids(self._origin["topic"], results) if self._adds_ids else repeat(UNSET)
        queries = results.queries or repeat(DEFAULT_QUERY_NAME if self._adds_ids else UNSET)
        labels = {key: parse_labels(key) or UNSET for key in set(results.keys)}
        return ids, queries, results.keys, map(labels.__getitem__, results.keys)

    def _build_reports(self, reports: Reports, names: _ColumnNames) -> Iterator[_ReportMessage]:
        marks = np.zeros(len(reports.keys), np.int64) if reports.marks is None else reports.marks
        return map(
            _ReportMessage,
            *self._build_common_fields(reports),
            reports.positions.tolist(),
            _build_times(reports.times),
            _build_flags((marks == LATE) | self._find_late_rows(reports.source_ids)),
            _build_flags(marks == FUTURE),
            map(CAUSES.__getitem__, reports.causes.tolist()),
            _clamp_to_finite(reports.scores),
            reports.neighbor_counts.tolist(),
            self._build_values(reports.values, reports.texts, names),
            _build_fields(reports.fields),
            self._build_sources(reports.source_ids),
            self._build_explanations(reports, names),
        )

    def _build_explanations(
        self, reports: Reports, names: _ColumnNames
    ) -> Iterator[tuple[ColumnContribution, ...]]:
        is_missing = np.isnan(reports.values)
        order, shares = _sort_shares(np.where(is_missing, -1.0, reports.shares))
        usual_values = decode_text_columns(
            reports.usual_values, reports.texts, self._text_column_count
        )
        sorted_names, usual_values = (
            np.take_along_axis(table, order, 1) for table in (names, usual_values)
        )
        fields = (field.ravel().tolist() for field in (sorted_names, shares, usual_values))
        explanations = batched(map(ColumnContribution, *fields), order.shape[1], strict=True)
        if not is_missing.any():
            return explanations
        return map(tuple.__getitem__, explanations, map(slice, (~is_missing).sum(axis=1).tolist()))

    def _build_incidents(
        self, results: Incidents, names: _ColumnNames
    ) -> Iterator[_IncidentMessage]:
        incidents = results.incidents
        sums = np.array([incident.share_sums for incident in incidents])
        units = np.array([[incident.report_count * SHARE_UNITS] for incident in incidents])
        order, shares = _sort_shares(sums / units)
        main_column_counts = np.maximum((shares >= MIN_MAIN_COLUMN_SHARE).sum(axis=1), 1).tolist()
        columns = map(zip, np.take_along_axis(names, order, 1).tolist(), shares.tolist())
        peak_values = _build_objects(names, (incident.peak_values for incident in incidents))
        return map(
            _IncidentMessage,
            *self._build_common_fields(results),
            (incident.first_position for incident in incidents),
            map(("open", "closed").__getitem__, results.is_closed),
            _build_times(results.times),
            _build_flags(self._find_late_rows(results.source_ids)),
            (incident.start for incident in incidents),
            (incident.end for incident in incidents),
            (incident.report_count for incident in incidents),
            (min(incident.peak_score, sys.float_info.max) for incident in incidents),
            (incident.peak_position for incident in incidents),
            map(dict, map(islice, columns, main_column_counts)),
            map(_drop_missing_values, peak_values),
            _build_fields(results.fields),
            self._build_sources(results.source_ids),
        )

    def _build_windows(self, windows: Windows) -> Iterator[_WindowMessage]:
        outliers, bounds = windows.outliers.tolist(), windows.bounds.tolist()
        return map(
            _WindowMessage,
            *self._build_common_fields(windows),
            windows.starts.tolist(),
            windows.ends.tolist(),
            map(outliers.__getitem__, map(slice, bounds, bounds[1:])),
            windows.is_partial.tolist(),
        )

    def _build_values(
        self, points: Floats, texts: Sequence[str], names: _ColumnNames
    ) -> Iterator[dict[str, Any]]:
        rows = decode_text_columns(points, texts, self._text_column_count).tolist()
        objects = _build_objects(names, rows)
        return map(_drop_missing_values, objects) if np.isnan(points).any() else objects

    def _find_late_rows(self, source_ids: Ints) -> NDArray[np.bool_]:
        if self._adds_ids:
            return np.asarray(source_ids[:, 0] & LATE_FLAG != 0)
        return np.zeros(len(source_ids), np.bool_)

    def _build_sources(self, packed_ids: Ints) -> Iterator[dict[str, Any]]:
        source_ids, items = unpack_items(packed_ids[:, : self._source_id_count])
        if self._adds_ids:
            source_ids[:, 0] &= ~LATE_FLAG
        origins = map(repeat, self._origin.values(), repeat(len(source_ids)))
        rows = zip(*origins, *source_ids.T.tolist(), strict=True)
        sources = list(_build_objects(np.array([self._source_names], object), rows))
        for row in np.flatnonzero(items != NO_ITEM).tolist():
            sources[row]["item"] = int(items[row])
        return iter(sources)


def _build_flags(flags: NDArray[np.bool_]) -> Iterable[bool | UnsetType]:
    return map((UNSET, True).__getitem__, flags.tolist())


def _build_times(times: Ints | None) -> Iterable[int | UnsetType]:
    if times is None:
        return repeat(UNSET)
    return [UNSET if time == NO_TIME else time for time in times.tolist()]


def _build_fields(fields: list[str | None] | None) -> Iterable[msgspec.Raw | UnsetType]:
    if fields is None:
        return repeat(UNSET)
    return [UNSET if text is None else msgspec.Raw(text) for text in fields]


def _drop_missing_values(values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value for name, value in values.items() if isinstance(value, str) or not isnan(value)
    }


def _sort_shares(shares: Floats) -> tuple[Ints, Floats]:
    """Return each row's column indices in order of decreasing share, and those shares."""
    order = np.argsort(-shares, axis=1, kind="stable")[:, :_MAX_EXPLAINED_COLUMNS]
    return order, np.take_along_axis(shares, order, axis=1).round(_SHARE_DIGITS)


def _clamp_to_finite(scores: Floats) -> list[float]:
    return list(np.minimum(scores, sys.float_info.max).tolist())  # JSON has no infinity


def _build_objects(names: _ColumnNames, rows: Iterable[Iterable[Any]]) -> Iterator[dict[str, Any]]:
    name_rows = names.tolist() if len(names) > 1 else repeat(names[0].tolist())
    return map(dict, map(zip, name_rows, rows))
