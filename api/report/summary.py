"""The JSON output of `farpoint evaluate`. Its field names are public."""

from dataclasses import asdict
from typing import Any

import numpy as np
from msgspec import Struct, field

from farpoint.connectors.parsing.datetime_parser import DAY_MS
from farpoint.connectors.record_batch import NO_TIME
from farpoint.engine.arrays import Ints
from farpoint.engine.evaluation.accuracy import Goal, ThresholdMetrics
from farpoint.engine.evaluation.trial_results import TrialResult
from farpoint.jobs.local.evaluate import Evaluation


class AccuracyMetrics(Struct):
    """The accuracy of a trial, per record or per event."""

    true_positive_count: int = field(name="found")
    false_negative_count: int = field(name="missed")
    false_positive_count: int = field(name="false")
    precision: float
    recall: float
    f1: float
    average_precision: float | None


class DetectionDelay(Struct):
    """The delay from the start of a detected event to its first report."""

    median_records: float
    max_records: int
    median_seconds: float | None


class TrialSummary(Struct):
    """The result of one run with `settings`. Accuracy and delay are None without labels."""

    settings: dict[str, Any]
    report_count: int = field(name="reports")
    report_share: float
    incident_count: int = field(name="incidents")
    incidents_per_day: float | None
    per_record: AccuracyMetrics | None
    per_event: AccuracyMetrics | None
    delay: DetectionDelay | None

    def get_accuracy(self, goal: Goal | None) -> AccuracyMetrics | None:
        return self.per_event if goal == "events" else self.per_record


class SweepSummary(Struct):
    """The trials of the parameter sweep."""

    record_count: int = field(name="records")
    radius_trials: list[TrialSummary] = field(name="radii")
    grid_trials: list[TrialSummary] = field(name="shapes")  # over k, window and shingle


class EvaluationSummary(Struct):
    """The dataset's size, and the results of the user's settings and of the recommended ones."""

    record_count: int = field(name="records")
    key_count: int = field(name="keys")
    skipped_count: int = field(name="skipped")
    unclassified_count: int = field(name="unjudged")
    columns: list[str]
    goal: Goal | None
    records_per_second: int
    current: TrialSummary = field(name="given")
    recommended: TrialSummary
    sweep: SweepSummary | None
    top_reports: list[dict[str, Any]] = field(name="worst")

    @property
    def is_change_recommended(self) -> bool:
        return self.recommended.settings != self.current.settings


def summarize_evaluation(evaluation: Evaluation) -> EvaluationSummary:
    dataset, sweep = evaluation.dataset, evaluation.sweep
    current = recommended = _summarize_trial(
        evaluation.user_result, dataset.times, evaluation.threshold_metrics
    )
    if evaluation.recommended_result is not evaluation.user_result:
        recommended = _summarize_trial(evaluation.recommended_result, dataset.times, {})
    sweep_summary = None
    if sweep:
        times = None if dataset.times is None else dataset.times[sweep.start : sweep.stop]
        sweep_summary = SweepSummary(
            record_count=sweep.stop - sweep.start,
            radius_trials=[_summarize_trial(result, times, {}) for result in sweep.radius_results],
            grid_trials=[_summarize_trial(result, times, {}) for result in sweep.grid_results],
        )
    return EvaluationSummary(
        record_count=dataset.stream.size,
        key_count=len(dataset.stream.keys),
        skipped_count=dataset.skipped_count,
        unclassified_count=evaluation.trial.unclassified_count,
        columns=dataset.columns,
        goal=None if dataset.labels is None else evaluation.objective.goal,
        records_per_second=round(dataset.stream.size / max(evaluation.trial.cpu_seconds, 1e-6)),
        current=current,
        recommended=recommended,
        sweep=sweep_summary,
        top_reports=[peak.report for peak in evaluation.peaks],
    )


def find_time_range(times: Ints | None) -> tuple[int, int] | None:
    """Return the earliest and the latest of `times`, or None if no record has a time."""
    if times is None or (last_time := int(times.max())) == NO_TIME:
        return None
    return int(times.min(where=times != NO_TIME, initial=last_time)), last_time


def _summarize_trial(
    result: TrialResult, times: Ints | None, threshold_metrics: dict[Goal, ThresholdMetrics]
) -> TrialSummary:
    accuracy_by_goal = {
        goal: AccuracyMetrics(
            *accuracy,
            accuracy.precision,
            accuracy.recall,
            accuracy.f1,
            threshold_metrics[goal].average_precision if threshold_metrics else None,
        )
        for goal, accuracy in result.accuracy.items()
    }
    first_time, last_time = find_time_range(times) or (0, 0)
    duration_days = (last_time - first_time) / DAY_MS
    return TrialSummary(
        settings=asdict(result.settings),
        report_count=result.report_count,
        report_share=result.report_share,
        incident_count=result.incident_count,
        incidents_per_day=result.incident_count / duration_days if duration_days >= 1 else None,
        per_record=accuracy_by_goal.get("records"),
        per_event=accuracy_by_goal.get("events"),
        delay=_compute_delay(result.event_starts, result.first_alerts, times),
    )


def _compute_delay(start_rows: Ints, alert_rows: Ints, times: Ints | None) -> DetectionDelay | None:
    if not len(start_rows):
        return None
    median_seconds = None
    if times is not None:
        start_times, alert_times = times[start_rows], times[alert_rows]
        if (has_times := (start_times != NO_TIME) & (alert_times != NO_TIME)).any():
            median_seconds = float(np.median((alert_times - start_times)[has_times])) / 1000
    row_delays = alert_rows - start_rows
    return DetectionDelay(float(np.median(row_delays)), int(row_delays.max()), median_seconds)
