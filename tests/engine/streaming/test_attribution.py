"""Each report attributes its distance to the columns."""

import numpy as np
import pytest
from hypothesis import assume, given, settings

from farpoint.engine.config.settings import Settings
from farpoint.engine.streaming.keyed_detector import KeyedDetector
from support import strategies
from support.reference.count_windows import METRICS


def compute_explanations(points, options, batches):
    """Yield (position, window end, shares, usual values) for each report."""
    detector = KeyedDetector(
        Settings(**options), column_count=points.shape[1], source_id_count=0, emit="outliers"
    )
    batch_start = 0
    for batch in batches:
        reports = detector.update([None], np.zeros(len(batch)), batch, np.zeros((len(batch), 0)))
        ends = batch_start + reports.triggers + 1
        yield from zip(reports.positions, ends, reports.shares, reports.usual_values, strict=True)
        batch_start += len(batch)


@settings(max_examples=120)
@given(strategies.streams())
def test_shares_and_usual_values_match_definition(stream):
    points, options, rng = stream
    assume(options["metric"] in ("euclidean", "manhattan") and 1e-99 < np.abs(points).max() < 1e99)
    power, k = 2 if options["metric"] == "euclidean" else 1, options["k"]
    batches = strategies.split_randomly(points, rng)
    for position, end, shares, usual_values in compute_explanations(points, options, batches):
        start = end - options["window"]
        rdists = (np.abs(points[start:end] - points[position]) ** power).cumsum(axis=1)[:, -1]
        is_compared = (rdists ** (1 / power) > options["radius"]) & (rdists <= np.sort(rdists)[k])
        compared_points = points[start:end][is_compared][-k:]
        terms = np.abs(compared_points - points[position]) ** power
        assert shares == pytest.approx(terms.sum(axis=0) / terms.sum())
        assert usual_values == pytest.approx(compared_points.mean(axis=0))


@pytest.mark.parametrize("metric", METRICS)
def test_anomaly_burst_is_attributed_to_its_column(metric):
    points = np.random.default_rng(1).normal([40, 10], 0.01, (300, 2))
    points[250:258, 1] = 30
    radius = {"cosine": 1e-4, "haversine": 20}.get(metric, 0.5)
    options = {"radius": radius, "k": 10, "window": 100, "slide": 50, "metric": metric}
    explanations = list(compute_explanations(points, options, [points]))
    assert [position for position, *_ in explanations] == list(range(250, 258))
    for *_, shares, usual_values in explanations:
        assert shares[1] > 0.8
        assert usual_values == pytest.approx([40, 10], abs=0.1)
