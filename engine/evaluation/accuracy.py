"""Accuracy of scores or reports against labels, per record and per event.

An event is a sequence of consecutive labeled records of one key. The records between events are
split into segments of `gap` records. An event with a report is a true positive, and a normal
segment with one is a false positive:

    labels      . . . . . . x x x x . . . . .
    segments    |     |     |       |     |       with a gap of 3
    reports       R R           R                 one false positive, one true positive

So a long false alarm counts many times, and reporting every record does not score well.
"""

from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from farpoint.engine.arrays import Floats, Ints

Goal = Literal["records", "events"]
GOALS: tuple[Goal, ...] = get_args(Goal)

type Flags = NDArray[np.bool_]


class ConfusionCounts(NamedTuple):
    true_positive_count: int
    false_negative_count: int
    false_positive_count: int

    @property
    def precision(self) -> float:
        return self.true_positive_count / max(
            self.true_positive_count + self.false_positive_count, 1
        )

    @property
    def recall(self) -> float:
        return self.true_positive_count / max(
            self.true_positive_count + self.false_negative_count, 1
        )

    @property
    def f1(self) -> float:
        return (
            2
            * self.true_positive_count
            / max(
                2 * self.true_positive_count
                + self.false_negative_count
                + self.false_positive_count,
                1,
            )
        )


class ThresholdMetrics(NamedTuple):
    """The accuracy of scores over all thresholds."""

    average_precision: float
    best_f1: float
    min_reported_score: float  # at the best threshold
    max_unreported_score: float  # or `min_reported_score`, if that threshold reports everything


class ScoringSegments(NamedTuple):
    """Ranges of rows that each count as one prediction, with their highest score."""

    starts: Ints
    is_anomaly: Flags

    def compute_confusion_counts(self, is_reported: Flags) -> ConfusionCounts:
        """Count the segments with and without a reported row."""
        is_positive = np.logical_or.reduceat(is_reported, self.starts)
        hit_count = int(np.count_nonzero(is_positive & self.is_anomaly))
        anomaly_count, positive_count = int(self.is_anomaly.sum()), int(is_positive.sum())
        return ConfusionCounts(hit_count, anomaly_count - hit_count, positive_count - hit_count)

    def compute_threshold_metrics(self, scores: Floats) -> ThresholdMetrics:
        """Evaluate all thresholds. Equal scores are reported together. It requires an anomaly."""
        peaks = np.maximum.reduceat(scores, self.starts)
        # Only an anomaly's score can be the best threshold, or increase recall.
        thresholds, anomaly_counts = np.unique(peaks[self.is_anomaly], return_counts=True)
        peaks.sort()
        negative_counts = np.searchsorted(peaks, thresholds)
        positive_counts = len(peaks) - negative_counts
        hit_counts = np.cumsum(anomaly_counts[::-1])[::-1]
        f1 = 2 * hit_counts / (positive_counts + hit_counts[0])
        best_index = len(f1) - 1 - int(f1[::-1].argmax())
        precision_sum = (anomaly_counts * hit_counts / positive_counts).sum()
        return ThresholdMetrics(
            average_precision=float(precision_sum / hit_counts[0]),
            best_f1=float(f1[best_index]),
            min_reported_score=float(thresholds[best_index]),
            max_unreported_score=float(peaks[max(negative_counts[best_index] - 1, 0)]),
        )


def build_record_segments(labels: Flags) -> ScoringSegments:
    return ScoringSegments(np.arange(len(labels)), labels)


def find_events(labels: Flags, bounds: Ints) -> tuple[Ints, Ints]:
    """Return the start and end rows of the events. Key i has rows `[bounds[i], bounds[i + 1])`."""
    boundaries = np.union1d(np.flatnonzero(labels[1:] != labels[:-1]) + 1, bounds)
    is_event = labels[boundaries[:-1]]
    return boundaries[:-1][is_event], boundaries[1:][is_event]


def build_event_segments(
    labels: Flags, bounds: Ints, gap: int, shingles: int | Ints = 1
) -> ScoringSegments:
    """Split rows into events and normal segments. An event extends over overlapping shingles.

    `shingles` is the shingle length of all rows, or of each.
    """
    starts, ends = find_events(labels, bounds)
    limits = np.union1d(starts, bounds)
    overlaps = np.broadcast_to(shingles, len(labels))[ends - 1] - 1
    ends = np.minimum(ends + overlaps, limits[np.searchsorted(limits, starts, "right")])
    boundaries = np.union1d(limits, ends)
    is_event = np.isin(boundaries[:-1], starts)
    gap = min(gap, len(labels))
    segment_counts = np.where(is_event, 1, -(-np.diff(boundaries) // gap))
    first_segments = np.repeat(np.cumsum(segment_counts) - segment_counts, segment_counts)
    offsets = gap * (np.arange(segment_counts.sum()) - first_segments)
    return ScoringSegments(
        np.repeat(boundaries[:-1], segment_counts) + offsets, np.repeat(is_event, segment_counts)
    )
