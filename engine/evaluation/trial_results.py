"""Summarizes a trial: its alerts, and with labels, its accuracy and detection delay."""

from typing import NamedTuple, Self

import numpy as np

from farpoint.engine.arrays import Ints
from farpoint.engine.config.settings import Settings
from farpoint.engine.evaluation.accuracy import (
    ConfusionCounts,
    Flags,
    Goal,
    ScoringSegments,
    build_event_segments,
    build_record_segments,
)
from farpoint.engine.evaluation.in_memory_stream import InMemoryStream
from farpoint.engine.evaluation.trials import Trial


class TrialResult(NamedTuple):
    settings: Settings
    record_count: int
    report_count: int
    incident_count: int
    accuracy: dict[Goal, ConfusionCounts]  # empty without labels
    event_starts: Ints  # the first row of each detected event
    first_alerts: Ints  # the row that triggered that event's first report

    @property
    def report_share(self) -> float:
        return self.report_count / self.record_count


class LabeledStream(NamedTuple):
    """A stream with optional anomaly labels."""

    stream: InMemoryStream
    labels: Flags | None
    gap: int  # the incident gap, and the length of a normal scoring segment

    def slice_rows(self, start: int, stop: int) -> Self:
        labels = None if self.labels is None else self.labels[start:stop]
        return self._replace(stream=self.stream.slice_rows(start, stop), labels=labels)

    def build_segments(self, settings: Settings) -> dict[Goal, ScoringSegments]:
        """Return the scoring segments of each goal; none without labels."""
        if self.labels is None:
            return {}
        shingles = self.stream.get_row_shingles(settings)
        events = build_event_segments(self.labels, self.stream.bounds, self.gap, shingles)
        return {"records": build_record_segments(self.labels), "events": events}

    def get_incident_indices(self, trial: Trial) -> Ints:
        """Return, for each report, the index of the incident that `--emit incidents` assigns."""
        key_indices = self.stream.get_key_indices(trial.rows)
        order = np.lexsort((trial.triggers, key_indices))
        is_after_gap = np.diff(trial.triggers[order], prepend=0) > min(self.gap, self.stream.size)
        is_new_key = np.diff(key_indices[order], prepend=-1) > 0
        incident_indices = np.empty_like(order)
        incident_indices[order] = np.cumsum(is_after_gap | is_new_key) - 1
        return incident_indices

    def evaluate_trial(self, trial: Trial) -> TrialResult:
        """Count the trial's reports and incidents, and compare them with any labels."""
        is_reported = np.zeros(self.stream.size, np.bool_)
        is_reported[trial.rows] = True
        segments_by_goal = self.build_segments(trial.settings)
        event_starts = first_alerts = np.empty(0, np.int64)
        if segments_by_goal:
            event_starts, first_alerts = self._find_first_alerts(trial, segments_by_goal["events"])
        return TrialResult(
            settings=trial.settings,
            record_count=self.stream.size,
            report_count=len(trial.rows),
            incident_count=int(self.get_incident_indices(trial).max(initial=-1)) + 1,
            accuracy={
                goal: segments.compute_confusion_counts(is_reported)
                for goal, segments in segments_by_goal.items()
            },
            event_starts=event_starts,
            first_alerts=first_alerts,
        )

    def _find_first_alerts(self, trial: Trial, events: ScoringSegments) -> tuple[Ints, Ints]:
        segment_indices = np.searchsorted(events.starts, trial.rows, "right") - 1
        is_hit = events.is_anomaly[segment_indices]
        last_rows = self.stream.bounds[self.stream.get_key_indices(trial.rows) + 1] - 1
        alert_rows = np.minimum(trial.triggers, last_rows)[is_hit]
        detected_events, first_hits = np.unique(segment_indices[is_hit], return_index=True)
        return events.starts[detected_events], np.minimum.reduceat(alert_rows, first_hits)
