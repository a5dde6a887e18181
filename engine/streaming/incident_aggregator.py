"""Aggregates each key's consecutive reports into an incident, which opens and closes.

An incident closes after `gap` consecutive records of its key trigger no report. With a gap of 3:

    records     . . R . . R R . . . . R . . .
    messages        o             c   o     c

With time windows, the gap is a duration from the time that triggered the last report. Each named
query has separate incidents. Only integers are summed, so results do not depend on batch sizes.

Here a *coordinate* is a record's index among its key's rows in the batch; with time windows, a
time.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from farpoint.engine.arrays import Ints, Key
from farpoint.engine.config.durations import MAX_DURATION
from farpoint.engine.config.validation import validate_count
from farpoint.engine.results import CAUSES, SHARE_UNITS, Incident, Incidents, Reports
from farpoint.engine.string_table import decode_text_columns

type QueryName = str | None  # None without named queries


class OpenIncident(NamedTuple):
    incident: Incident
    last_trigger: int  # of its last report: the number of records since, or the time


class _ReportGroup(NamedTuple):
    """Reports of one batch that follow each other within the gap."""

    first_coordinate: int
    last_coordinate: int
    starts_with_arrival: bool
    first_report: Incident
    all_reports: Incident


class _IncidentTransition(NamedTuple):
    coordinate: int
    phase: int  # the order at equal times: opened by a window, opened by an arrival, closed
    key: Key
    query: QueryName
    incident: Incident
    trigger: int = 0  # as in Reports


_CLOSING_PHASE = 2
_ARRIVAL = CAUSES.index("arrival")
_MAX_GAP = 1_000 * MAX_DURATION  # so that sums fit in an int64


class IncidentAggregator:
    """Its only state is `open_incidents`. `query_gaps` override `gap` for named queries."""

    def __init__(
        self,
        gap: int,
        source_id_count: int,
        text_column_count: int,
        query_gaps: Mapping[QueryName, int] | None = None,
        *,
        is_timed: bool = False,
    ) -> None:
        self._is_timed = is_timed
        validate_count("incident_gap", gap)
        self.open_incidents: dict[Key, dict[QueryName, OpenIncident]] = {}
        self._default_gap, self._query_gaps = min(gap, _MAX_GAP), query_gaps or {}
        self._source_id_count, self._text_column_count = source_id_count, text_column_count

    def update(
        self, keys: Sequence[Key], key_indices: Ints, reports: Reports, release_times: Ints
    ) -> Incidents:
        """Aggregate the `reports` that a batch triggered. See `KeyedDetector.release_times`."""
        if not (self.open_incidents or reports.keys):
            return self._build_results([])
        row_counts = np.bincount(key_indices, minlength=len(keys))
        key_starts = np.cumsum(row_counts) - row_counts
        sorted_rows = np.argsort(key_indices, kind="stable")
        if reports.trigger_times is None:
            row_coordinates = np.empty_like(sorted_rows)
            row_coordinates[sorted_rows] = np.arange(len(sorted_rows))
            row_coordinates -= key_starts[key_indices]
            groups = self._group_reports(reports, row_coordinates[reports.triggers])
        else:
            row_coordinates = release_times
            groups = self._group_reports(reports, reports.trigger_times)
        transitions = []
        for index, key in enumerate(keys):
            if (key in groups or key in self.open_incidents) and row_counts[index]:
                rows = sorted_rows[key_starts[index] :][: row_counts[index]]
                coordinates = row_coordinates[rows]
                end = int(coordinates[-1]) + 1
                for transition in self._advance_key(key, groups.get(key, {}), end):
                    row = int(rows[coordinates.searchsorted(transition.coordinate)])
                    transitions.append(transition._replace(trigger=row))
        return self._build_results(transitions)

    def flush(
        self, keys: Sequence[Key], reports: Reports, max_gap: int = _MAX_GAP, end: int | None = None
    ) -> Incidents:
        """Aggregate the `reports` of a flush, and close the incidents with a gap up to `max_gap`.

        With time windows, also close those whose gap is over before the time `end`.
        """
        coordinates = reports.trigger_times
        if coordinates is None:
            coordinates, end = np.full_like(reports.triggers, -1), 0
        groups = self._group_reports(reports, coordinates)
        transitions = [
            transition._replace(trigger=index)
            for index, key in enumerate(keys)
            if key in groups or key in self.open_incidents
            for transition in (
                *self._advance_key(key, groups.get(key, {}), -_MAX_GAP if end is None else end),
                *self._close_key(key, max_gap),
            )
        ]
        return self._build_results(transitions)

    def _get_gap(self, query: QueryName) -> int:
        return self._query_gaps.get(query, self._default_gap)

    def _close_key(self, key: Key, max_gap: int) -> Iterator[_IncidentTransition]:
        by_query = self.open_incidents.pop(key, {})
        for query in [query for query in by_query if self._get_gap(query) <= max_gap]:
            incident = by_query.pop(query).incident
            yield _IncidentTransition(_MAX_GAP, _CLOSING_PHASE, key, query, incident)
        if by_query:
            self.open_incidents[key] = by_query

    def _advance_key(
        self, key: Key, groups: Mapping[QueryName, list[_ReportGroup]], end: int
    ) -> Iterator[_IncidentTransition]:
        """Yield the transitions before the coordinate `end`."""
        is_timed = self._is_timed
        previously_open, still_open = self.open_incidents.pop(key, {}), {}
        for query in dict.fromkeys([*previously_open, *groups]):
            gap = self._get_gap(query)
            incident, last_trigger = previously_open.get(query, (None, 0))
            last_coordinate = last_trigger if is_timed else -1 - last_trigger
            # A gap that was shortened since a snapshot ends at the next record, not before it.
            deadline = last_coordinate + gap if is_timed else max(last_coordinate + gap, 0)
            for group in groups.get(query, ()):
                if incident and group.first_coordinate <= deadline:
                    incident = incident.merge(group.all_reports)
                else:
                    if incident:
                        yield _IncidentTransition(deadline, _CLOSING_PHASE, key, query, incident)
                    phase = int(group.starts_with_arrival)
                    yield _IncidentTransition(
                        group.first_coordinate, phase, key, query, group.first_report
                    )
                    incident = group.all_reports
                last_coordinate, deadline = group.last_coordinate, group.last_coordinate + gap
            if incident and deadline < end:
                yield _IncidentTransition(deadline, _CLOSING_PHASE, key, query, incident)
            elif incident:
                last_trigger = last_coordinate if is_timed else end - 1 - last_coordinate
                still_open[query] = OpenIncident(incident, last_trigger)
        if still_open:
            self.open_incidents[key] = still_open

    def _group_reports(
        self, reports: Reports, coordinates: Ints
    ) -> dict[Key, dict[QueryName, list[_ReportGroup]]]:
        """Return the report groups of each key and query, in order."""
        if not reports.keys:
            return {}
        pairs = list(zip(reports.keys, reports.queries or repeat(None), strict=False))
        code_by_pair = {pair: code for code, pair in enumerate(dict.fromkeys(pairs))}
        codes = np.fromiter(map(code_by_pair.__getitem__, pairs), np.int64, len(pairs))
        order = np.argsort(codes, kind="stable")
        codes, coordinates = codes[order], coordinates[order]
        gaps = np.array([self._get_gap(query) for _, query in code_by_pair])[codes[1:]]
        is_boundary = (np.diff(codes) != 0) | (np.diff(coordinates) > gaps)
        starts = np.flatnonzero(np.append(True, is_boundary))
        groups = map(
            _ReportGroup,
            coordinates[starts].tolist(),
            np.maximum.reduceat(coordinates, starts).tolist(),
            (reports.causes[order[starts]] == _ARRIVAL).tolist(),
            self._summarize_segments(reports, order[starts], np.arange(len(starts))),
            self._summarize_segments(reports, order, starts),
        )
        groups_by_key: dict[Key, dict[QueryName, list[_ReportGroup]]] = {}
        for row, group in zip(order[starts].tolist(), groups, strict=True):
            key, query = pairs[row]
            groups_by_key.setdefault(key, {}).setdefault(query, []).append(group)
        return groups_by_key

    def _summarize_segments(self, reports: Reports, rows: Ints, starts: Ints) -> Iterator[Incident]:
        """Return an incident for each segment of `rows`. The segments begin at `starts`."""
        positions, scores = reports.positions[rows], reports.scores[rows]
        positions_or_times = positions if reports.times is None else reports.times[rows]
        sizes = np.diff(starts, append=len(rows))
        is_peak = scores == np.repeat(np.maximum.reduceat(scores, starts), sizes)
        peak_indices = np.flatnonzero(is_peak)
        peak_rows = rows[peak_indices[np.searchsorted(peak_indices, starts)]]
        share_units = np.rint(reports.shares[rows] * SHARE_UNITS).astype(np.int64)
        return map(
            Incident,
            positions[starts].tolist(),
            reports.source_ids[rows[starts]].tolist(),
            np.minimum.reduceat(positions_or_times, starts).tolist(),
            (np.maximum.reduceat(positions_or_times, starts) + 1).tolist(),
            sizes.tolist(),
            np.add.reduceat(share_units, starts).tolist(),
            reports.scores[peak_rows].tolist(),
            reports.positions[peak_rows].tolist(),
            decode_text_columns(
                reports.values[peak_rows], reports.texts, self._text_column_count
            ).tolist(),
        )

    def _build_results(self, transitions: list[_IncidentTransition]) -> Incidents:
        transitions.sort(key=_get_time_order if self._is_timed else _get_row_order)
        incidents = [transition.incident for transition in transitions]
        source_ids = np.array([incident.source_ids for incident in incidents], np.int64)
        return Incidents(
            [transition.key for transition in transitions],
            [transition.phase == _CLOSING_PHASE for transition in transitions],
            incidents,
            source_ids.reshape(len(transitions), self._source_id_count),
            np.array([transition.trigger for transition in transitions], np.int64),
            [transition.query for transition in transitions if transition.query is not None]
            or None,
        )


def _get_row_order(transition: _IncidentTransition) -> tuple[int, str]:
    return transition.trigger, transition.query or ""


def _get_time_order(transition: _IncidentTransition) -> tuple[int, int, int, str]:
    return transition.trigger, transition.coordinate, transition.phase, transition.query or ""
