"""Accuracy metrics match a loop-based reference."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from farpoint.engine.config.settings import Settings
from farpoint.engine.evaluation.accuracy import build_event_segments, build_record_segments
from farpoint.engine.evaluation.in_memory_stream import InMemoryStream
from farpoint.engine.evaluation.trials import run_trial, score_records


def build_reference_segments(labels, bounds, gap, shingle):
    """Return [is an event, rows] for each segment."""
    segments = []
    for start, end in pairwise(bounds):
        last_labeled_row = -np.inf
        for row in range(start, end):
            is_event = bool(labels[row] or row - last_labeled_row < shingle)
            is_event_start = labels[row] and last_labeled_row < row - 1
            if row == start or is_event_start or segments[-1][0] != is_event:
                segments.append([is_event, []])
            elif not is_event and len(segments[-1][1]) == gap:
                segments.append([False, []])
            segments[-1][1].append(row)
            last_labeled_row = row if labels[row] else last_labeled_row
    return segments


def count_reference_outcomes(segments, is_reported):
    outcomes = [(is_event, bool(is_reported[rows].any())) for is_event, rows in segments]
    return tuple(map(outcomes.count, [(True, True), (True, False), (False, True)]))


@settings(max_examples=60, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 4), st.sets(st.integers(1, 59)))
def test_metrics_match_reference_at_every_threshold(seed, gap, shingle, key_starts):
    rng = np.random.default_rng(seed)
    labels, scores = (rng.random(30) < 0.3).repeat(2), rng.integers(0, 12, 60).astype(float)
    assume(labels.any())
    bounds = np.array([0, *sorted(key_starts)[:4], 60])
    for segments, reference_segments in [
        (
            build_event_segments(labels, bounds, gap, shingle),
            build_reference_segments(labels, bounds, gap, shingle),
        ),
        (build_record_segments(labels), [[bool(label), [row]] for row, label in enumerate(labels)]),
    ]:
        average_precision, previous_hit_count, f1_by_threshold = 0, 0, {}
        for threshold in sorted(set(scores), reverse=True):
            counts = count_reference_outcomes(reference_segments, scores >= threshold)
            assert segments.compute_confusion_counts(scores >= threshold) == counts
            hit_count, miss_count, false_count = counts
            recall_gain = (hit_count - previous_hit_count) / (hit_count + miss_count)
            average_precision += recall_gain * hit_count / (hit_count + false_count)
            f1_by_threshold[threshold] = 2 * hit_count / (2 * hit_count + miss_count + false_count)
            previous_hit_count = hit_count
        metrics = segments.compute_threshold_metrics(scores)
        assert metrics.average_precision == pytest.approx(average_precision)
        assert (
            metrics.best_f1
            == max(f1_by_threshold.values())
            == f1_by_threshold[metrics.min_reported_score]
        )


def test_reporting_every_record_has_low_event_f1():
    labels = np.arange(10_000) // 100 == 50
    counts = build_event_segments(labels, np.array([0, 10_000]), 50).compute_confusion_counts(
        np.ones(10_000, bool)
    )
    assert (counts, round(counts.f1, 2)) == ((1, 0, 198), 0.01)


@pytest.mark.parametrize("radius", [None, 0.7])
def test_scores_above_one_match_reports_for_any_requested_count(radius):
    points = np.random.default_rng(1).standard_t(3, (4_000, 2))
    stream = InMemoryStream(["a", "b"], np.array([0, 1_000, 4_000]), points)
    trial_settings = Settings(radius=radius, k=5, window=200, expiry=False)
    trial = run_trial(stream, trial_settings)
    all_scores, top_scores = (
        score_records(stream, trial_settings, count) for count in (4_000, 800)
    )
    assert np.flatnonzero(all_scores.values > 1).tolist() == trial.rows.tolist() != []
    assert all_scores.values[trial.rows] == pytest.approx(trial.scores, rel=1e-12)
    expected = np.maximum(all_scores.values, top_scores.floor)
    assert top_scores.values == pytest.approx(expected, rel=1e-12)
    assert 600 < (top_scores.values > top_scores.floor).sum() < 1_000
