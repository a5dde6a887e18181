"""Sweeps radius, k and window, and recommends settings. Every result comes from an actual run."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from farpoint.engine.arrays import Ints
from farpoint.engine.config.settings import Settings
from farpoint.engine.errors import FarpointError
from farpoint.engine.evaluation.accuracy import Goal, find_events
from farpoint.engine.evaluation.trial_results import LabeledStream, TrialResult
from farpoint.engine.evaluation.trials import (
    MIN_RADIUS_FACTOR,
    RecordScores,
    get_radius_value,
    replace_radius,
    run_trial,
    run_trials,
    score_records,
)

MIN_F1_GAIN = 0.01  # that justifies recommending other settings
# The swept radii are chosen to report about these shares of the records.
_REPORT_SHARES = (0.2, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001)
_K_FACTORS = (0.1, 0.3, 1, 2)
_WINDOW_FACTORS = (0.25, 1, 4)
_MIN_SCORED_COUNT = 10_000


class Objective(NamedTuple):
    """What the search optimizes."""

    goal: Goal  # with labels: which F1 to maximize
    max_report_share: float  # without labels

    def get_f1(self, result: TrialResult) -> float:
        return result.accuracy[self.goal].f1

    def is_improvement(self, candidate: TrialResult, baseline: TrialResult) -> bool:
        if baseline.accuracy:
            return self.get_f1(candidate) >= self.get_f1(baseline) + MIN_F1_GAIN
        return baseline.report_share > max(self.max_report_share, candidate.report_share)


class SweepResult(NamedTuple):
    start: int  # rows [start, stop) were swept
    stop: int
    radius_results: list[TrialResult]  # by ascending radius, with the user's k and window
    grid_results: list[
        TrialResult
    ]  # by k and window: with labels at the best radius, else at the user's
    best: TrialResult


def run_sweep(
    dataset: LabeledStream,
    settings: Settings,
    objective: Objective,
    max_record_count: int,
    reported_rows: Ints,
    pool: Executor,
) -> SweepResult:
    """Try variants of `settings` on at most `max_record_count` records.

    Of a longer stream, it uses the range with the most events, or without labels the most reports.
    """
    labels, stream = dataset.labels, dataset.stream
    marked_rows = reported_rows if labels is None else find_events(labels, stream.bounds)[0]
    start, stop = _find_densest_range(marked_rows, stream.size, max_record_count)
    dataset = dataset.slice_rows(start, stop)
    grid_results = pool.map(
        partial(_evaluate_with_best_radius, dataset, objective), _generate_grid(dataset, settings)
    )
    scores = _compute_scores(dataset, settings, round(_REPORT_SHARES[0] * dataset.stream.size))
    radii = _choose_radii(dataset, settings, objective, scores)
    variants = [replace_radius(settings, radius) for radius in radii]
    radius_results = list(
        map(dataset.evaluate_trial, run_trials(dataset.stream, settings, variants))
    )
    baseline_index = radii.index(get_radius_value(settings))
    baseline = radius_results[baseline_index]
    if labels is None:
        wider = radius_results[baseline_index:]
        acceptable = (
            result for result in wider if result.report_share <= objective.max_report_share
        )
        best = next(acceptable, wider[-1])
        return SweepResult(start, stop, radius_results, [baseline, *grid_results], best)
    best = max([baseline, *reversed(radius_results)], key=objective.get_f1)
    all_grid_results = [best, *grid_results]
    if objective.is_improvement(grid_best := max(all_grid_results, key=objective.get_f1), best):
        best = grid_best
    return SweepResult(start, stop, radius_results, all_grid_results, best)


def recommend_settings(
    dataset: LabeledStream,
    objective: Objective,
    baseline: TrialResult,
    best: TrialResult,
    pool: Executor,
) -> TrialResult:
    """Evaluate the sweep's `best` on the whole stream. Return it if it improves on `baseline`."""
    if best.record_count < dataset.stream.size:
        full_result = pool.submit(_evaluate_settings, dataset, best.settings)
        if dataset.labels is None:
            best = full_result.result()
        else:  # the densest range favors too small a radius
            refitted = _evaluate_with_best_radius(dataset, objective, best.settings)
            best = max(refitted, full_result.result(), key=objective.get_f1)
    return best if objective.is_improvement(best, baseline) else baseline


def _find_densest_range(marked_rows: Ints, row_count: int, max_length: int) -> tuple[int, int]:
    """Return the range of at most `max_length` rows that contains the most `marked_rows`."""
    if row_count <= max_length or not len(marked_rows):
        return 0, min(row_count, max_length)
    span = max(1, max_length * 9 // 10)  # the remainder is for the warm-up
    ends = np.searchsorted(marked_rows, marked_rows + span)
    first = int((ends - np.arange(len(marked_rows))).argmax())
    middle = int(marked_rows[first] + marked_rows[ends[first] - 1]) // 2
    start = min(max(middle - max_length // 2, 0), row_count - max_length)
    return start, start + max_length


def _generate_grid(dataset: LabeledStream, settings: Settings) -> Iterator[Settings]:
    """Yield the variants of `settings` with another k, window or shingle."""
    baseline = settings.resolve()
    max_key_size = int(np.diff(dataset.stream.bounds).max())
    k_values = {max(1, round(baseline.k * factor)) for factor in _K_FACTORS}
    windows = {round(baseline.window * factor) for factor in _WINDOW_FACTORS}
    for window, k in product(sorted(windows, reverse=True), sorted(k_values)):
        is_too_long = window > max(max_key_size, baseline.window)
        if (k, window) != (baseline.k, baseline.window) and k < max_key_size and not is_too_long:
            with suppress(FarpointError):  # not every pair is compatible with the other settings
                yield replace(settings, k=k, window=window)
    if settings.shingle is None and dataset.stream.get_shingle(settings) != 1:
        yield replace(settings, shingle=1)


def _choose_radii(
    dataset: LabeledStream, settings: Settings, objective: Objective, scores: RecordScores
) -> list[float]:
    """Return the values of `get_radius_value` to try, ascending and including the current one."""
    target_shares = [0.9 * objective.max_report_share] if dataset.labels is None else []
    shares = np.array([*_REPORT_SHARES, *target_shares])
    factors = np.quantile(scores.values, 1 - shares, method="lower").tolist()
    if dataset.labels is None:
        factors.append(1.01 * scores.values.max())
    else:
        best_factor = _find_best_factor(dataset, settings, objective.goal, scores)
        # Scores omit reports on expiry, which favor a larger radius.
        factors += [best_factor, 1.1 * best_factor]
    radius = get_radius_value(settings)
    radii = (_round_radius(radius * factor) for factor in factors if factor > 2 * MIN_RADIUS_FACTOR)
    return sorted({radius, *radii})


def _find_best_factor(
    dataset: LabeledStream, settings: Settings, goal: Goal, scores: RecordScores
) -> float:
    """Return the radius multiplier with the best F1: the geometric mean of two adjacent scores."""
    metrics = dataset.build_segments(settings)[goal].compute_threshold_metrics(scores.values)
    if metrics.min_reported_score == MIN_RADIUS_FACTOR:
        return 1.0
    if metrics.max_unreported_score == MIN_RADIUS_FACTOR:
        return metrics.min_reported_score / 2
    return math.sqrt(metrics.min_reported_score * metrics.max_unreported_score)


def _compute_scores(
    dataset: LabeledStream, settings: Settings, requested_count: int = 0
) -> RecordScores:
    labeled_count = 0 if dataset.labels is None else int(dataset.labels.sum())
    scored_count = max(requested_count, _MIN_SCORED_COUNT, 2 * labeled_count)
    return score_records(dataset.stream, settings, scored_count)


def _evaluate_with_best_radius(
    dataset: LabeledStream, objective: Objective, settings: Settings
) -> TrialResult:
    """Evaluate `settings`, with the radius that maximizes F1 if there are labels."""
    if dataset.labels is not None:
        scores = _compute_scores(dataset, settings)
        factor = _find_best_factor(dataset, settings, objective.goal, scores)
        settings = replace_radius(settings, _round_radius(factor * get_radius_value(settings)))
    return _evaluate_settings(dataset, settings)


def _evaluate_settings(dataset: LabeledStream, settings: Settings) -> TrialResult:
    return dataset.evaluate_trial(run_trial(dataset.stream, settings))


def _round_radius(value: float) -> float:
    return float(f"{value:.3g}")
