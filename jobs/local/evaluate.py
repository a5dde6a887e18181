"""The evaluation job: measure the user's settings, sweep other settings, and recommend the best."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from farpoint.connectors.messages.result_encoder import MIN_MAIN_COLUMN_SHARE, ResultEncoder
from farpoint.engine.arrays import Ints
from farpoint.engine.config.settings import Settings
from farpoint.engine.errors import FarpointError
from farpoint.engine.evaluation.accuracy import Flags, Goal, ThresholdMetrics
from farpoint.engine.evaluation.parameter_search import (
    Objective,
    SweepResult,
    recommend_settings,
    run_sweep,
)
from farpoint.engine.evaluation.trial_results import LabeledStream, TrialResult
from farpoint.engine.evaluation.trials import RecordScores, Trial, run_trial, score_records
from farpoint.engine.results import Reports
from farpoint.jobs.local.labeled_dataset import LabeledDataset

SCORED_RECORD_COUNT = 200_000
_MAX_PEAK_COUNT = 10


class IncidentPeak(NamedTuple):
    """An incident's highest-scoring report."""

    row: int
    report: dict[str, Any]  # as `farpoint detect` writes it
    incident_size: int


class Evaluation(NamedTuple):
    """The results for the user's settings, and for the recommended settings."""

    dataset: LabeledDataset
    objective: Objective
    incident_gap: int
    trial: Trial  # of the user's settings
    is_main_column: Flags  # (reports, columns): whether the column is a main cause of the report
    user_result: TrialResult
    scores: RecordScores
    threshold_metrics: dict[Goal, ThresholdMetrics]
    peaks: list[IncidentPeak]  # by descending score
    sweep: SweepResult | None
    recommended_result: (
        TrialResult  # on all records; `user_result` itself if no other settings are better
    )


def evaluate_settings(
    dataset: LabeledDataset,
    settings: Settings,
    objective: Objective,
    *,
    incident_gap: int,
    max_sweep_records: int,
) -> Evaluation:
    """Evaluate `settings`, and sweep others on at most `max_sweep_records` records (0: no sweep).

    Raises `FarpointError` if no record can be classified.
    """
    if settings.radius is not None:
        settings = replace(
            settings, radius=settings.radius * settings.radius_factor, radius_factor=1
        )
    labeled_stream, report_batches = (
        LabeledStream(dataset.stream, dataset.labels, incident_gap),
        list[Reports](),
    )
    trial = run_trial(dataset.stream, settings, report_batches)
    if trial.unclassified_count == dataset.stream.size:
        raise FarpointError(
            f"No record could be classified, because no key has more than k={trial.settings.k} "
            "records. Lower -k, or choose another --key."
        )
    user_result = recommended_result = labeled_stream.evaluate_trial(trial)
    sweep_result = None
    pool = ThreadPoolExecutor(os.process_cpu_count())  # the engine releases the GIL
    try:
        scores_future = pool.submit(score_records, dataset.stream, settings, SCORED_RECORD_COUNT)
        if max_sweep_records:
            sweep_result = run_sweep(
                labeled_stream, settings, objective, max_sweep_records, trial.rows, pool
            )
            recommended_result = recommend_settings(
                labeled_stream, objective, user_result, sweep_result.best, pool
            )
        scores = scores_future.result()
    finally:
        pool.shutdown(cancel_futures=True)
    segments_by_goal = labeled_stream.build_segments(settings)
    return Evaluation(
        dataset=dataset,
        objective=objective,
        incident_gap=incident_gap,
        trial=trial,
        is_main_column=_find_main_columns(report_batches, dataset.stream.points.shape[1]),
        user_result=user_result,
        scores=scores,
        threshold_metrics={
            goal: segments.compute_threshold_metrics(scores.values)
            for goal, segments in segments_by_goal.items()
        },
        peaks=_find_peaks(
            dataset, trial, labeled_stream.get_incident_indices(trial), report_batches
        ),
        sweep=sweep_result,
        recommended_result=recommended_result,
    )


def _find_main_columns(report_batches: list[Reports], column_count: int) -> Flags:
    """Return a mask of each report's main columns, with the reports sorted by row."""
    rows = np.concatenate([reports.source_ids[:, 0] for reports in report_batches])
    masks = []
    for reports in report_batches:
        min_shares = reports.shares.max(axis=1, keepdims=True).clip(0, MIN_MAIN_COLUMN_SHARE)
        is_main = (reports.shares >= min_shares) & ~np.isnan(reports.values)
        masks.append(np.pad(is_main, [(0, 0), (0, column_count - is_main.shape[1])]))
    return np.concatenate(masks)[np.argsort(rows, kind="stable")]


def _find_peaks(
    dataset: LabeledDataset, trial: Trial, incident_ids: Ints, report_batches: list[Reports]
) -> list[IncidentPeak]:
    """Return the highest-scoring reports, one per incident so that a burst cannot fill the list."""
    score_order = np.argsort(-trial.scores, kind="stable")
    _, first_indices, incident_sizes = np.unique(
        incident_ids[score_order], return_index=True, return_counts=True
    )
    peak_indices = score_order[np.sort(first_indices)[:_MAX_PEAK_COUNT]]
    rows, sizes = trial.rows[peak_indices], incident_sizes[incident_ids[peak_indices]]
    return [
        IncidentPeak(row, _build_report(dataset, report_batches, row), size)
        for row, size in zip(rows.tolist(), sizes.tolist(), strict=True)
    ]


def _build_report(
    dataset: LabeledDataset, report_batches: list[Reports], row: int
) -> dict[str, Any]:
    """Return the report of `row` as the JSON object that `farpoint detect` writes."""
    reports = next(batch for batch in report_batches if row in batch.source_ids)
    index, source = int((reports.source_ids[:, 0] == row).argmax()), dataset.source
    fields: Any = (None if field is None else field[index : index + 1] for field in reports)
    report = Reports(*fields)._replace(
        source_ids=dataset.source_ids[[row]],
        texts=reports.texts,
        times=None if dataset.times is None else dataset.times[[row]],
        fields=None if dataset.fields is None else [dataset.fields[row]],
    )
    columns = dataset.get_row_columns(row)[: report.values.shape[1]]
    encoder = ResultEncoder(
        columns, source.source_id_names, source.origin, source.text_column_count
    )
    return msgspec.json.decode(encoder.encode(report)[0], type=dict[str, Any])
