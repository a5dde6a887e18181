"""The detectors whose alerts are compared. Each scores and classifies every record."""

from typing import NamedTuple

import numpy as np
from pyod.models.knn import KNN
from river.anomaly import HalfSpaceTrees
from river.preprocessing import MinMaxScaler
from river.stats import Quantile
from sklearn.preprocessing import StandardScaler

from farpoint.engine.arrays import Floats
from farpoint.engine.config.settings import Settings
from farpoint.engine.evaluation.accuracy import Flags
from farpoint.engine.evaluation.in_memory_stream import InMemoryStream
from farpoint.engine.evaluation.trials import run_trial, score_records

RIVER_QUANTILE = 0.99


class Predictions(NamedTuple):
    scores: Floats
    is_reported: Flags  # at the default threshold


def run_farpoint(stream: InMemoryStream) -> Predictions:
    is_reported = np.zeros(stream.size, np.bool_)
    is_reported[run_trial(stream, Settings()).rows] = True
    return Predictions(score_records(stream, Settings(), stream.size).values, is_reported)


def run_pyod_knn(stream: InMemoryStream, training_count: int) -> Predictions:
    points = StandardScaler().fit(stream.points[:training_count]).transform(stream.points)
    model, test_points = KNN().fit(points[:training_count]), points[training_count:]
    scores = np.r_[
        model.decision_scores_, model.decision_function(test_points) if len(test_points) else []
    ]
    return Predictions(scores, scores > model.threshold_)


def run_half_space_trees(stream: InMemoryStream, shingle: int = 1) -> Predictions:
    """Run HalfSpaceTrees. It has no threshold, so a running quantile of its scores is used."""
    padded = np.pad(stream.points, ((shingle - 1, 0), (0, 0)), "edge")
    shingles = np.lib.stride_tricks.sliding_window_view(padded, shingle, axis=0)
    scaler, trees, threshold = MinMaxScaler(), HalfSpaceTrees(seed=0), Quantile(RIVER_QUANTILE)
    scores, is_reported = [], []
    for values in shingles.reshape(stream.size, -1).tolist():
        record = dict(enumerate(values))
        scaler.learn_one(record)
        record = scaler.transform_one(record)
        scores.append(score := trees.score_one(record))
        trees.learn_one(record)
        is_reported.append(score > (threshold.get() or np.inf))
        threshold.update(score)
    return Predictions(np.array(scores), np.array(is_reported))
