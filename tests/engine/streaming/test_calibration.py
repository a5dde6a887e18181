"""In automatic mode, calibrations and results match the reference."""

import numpy as np
import pytest
from hypothesis import given, settings

from farpoint import Detector, FarpointError, Reporter
from farpoint.engine.config.settings import Settings
from farpoint.engine.streaming.keyed_detector import KeyedDetector
from support import strategies
from support.reference import calibration as reference


def add_random_options(options, rng):
    window, k = options["window"], options["k"]
    extra_options = {
        "lag": int(rng.integers(window - k)),
        "warmup": int(rng.integers(k, window)) + 1,
        "expiry": bool(rng.integers(2)),
        "radius_factor": rng.choice([0.1, 0.3, 0.5, 2]),
        "shingle": 1 if options["metric"] in ("cosine", "haversine") else int(rng.integers(1, 5)),
    }
    if rng.random() < 0.7:
        options = options | {"radius": None}
        extra_options["recalibrate"] = int(rng.integers(2 * window))
    return options | {name: value for name, value in extra_options.items() if rng.random() < 0.7}


def record_calibrations(points, options):
    """Return a function from a record count to the calibration that classifies the last record."""
    detector, column_count = Detector(**options), points.shape[1]
    if options["radius"]:
        radius = options["radius"] * detector.settings.radius_factor
        return lambda _: (radius, [1] * column_count, [0] * column_count)
    history = [None]
    for point in points:
        detector.update([point])
        history.append(detector.calibration)
    detector.flush()
    return lambda count: history[count - 1] or [*history, detector.calibration][count]


@settings(max_examples=250)
@given(strategies.streams(window_range=(2, 60), max_window_count=4))
def test_results_match_reference_for_any_batches_and_restores(stream):
    points, options, rng = stream
    options = add_random_options(options, rng)
    resolved = Settings(**options).resolve()
    shingle = resolved.get_shingle(points.shape[1])
    windows, reports = reference.compute_results(
        points, resolved, shingle, record_calibrations(points, options)
    )
    batches = strategies.split_randomly(points, rng)
    restore_indices = set(rng.integers(len(batches), size=rng.choice([0, 3])).tolist())
    assert strategies.run_detector(Detector(**options), batches, restore_indices) == windows
    assert strategies.run_detector(Reporter(**options), batches, restore_indices) == reports


@pytest.mark.parametrize("column_count", [1, 3])
@pytest.mark.parametrize(
    "generator",
    [
        strategies.generate_gaussian,
        strategies.generate_random_walk,
        strategies.generate_level_shifts,
        strategies.generate_heavy_tails,
        strategies.generate_near_constant,
    ],
)
def test_calibrations_match_reference(generator, column_count):
    points = generator(np.random.default_rng(2), 4_000, column_count)
    reporter, start = Reporter(window=1_000), 0
    expected = reference.compute_calibrations(
        points, reporter.settings, 8 if column_count == 1 else 1
    )
    assert list(expected) == list(range(250, 4_001, 250))
    for end, (radius, scales) in expected.items():
        reporter.update(points[start:end])
        assert reporter.calibration[:2] == (pytest.approx(radius), pytest.approx(scales))
        start = end


def find_reported_positions(points, **options):
    return {report[0] for report in strategies.run_detector(Reporter(**options), [points])}


@pytest.mark.parametrize("column_count", [1, 2, 5, 20])
def test_noise_is_rarely_reported_and_spikes_are_reported_at_any_scale(column_count):
    rng = np.random.default_rng(column_count)
    points = rng.normal(size=(40_000, column_count))
    scales = np.geomspace(1e-3, 1e3, column_count)
    assert len(find_reported_positions(points * scales + 50)) < 40
    spikes = np.arange(100, len(points), 1_013)
    points[spikes, rng.integers(column_count, size=len(spikes))] = rng.choice([-8, 8], len(spikes))
    assert find_reported_positions(points * scales + 50) >= set(spikes)


@pytest.mark.parametrize("column_count", [1, 10, 20])
def test_nearly_all_spikes_added_to_noise_are_reported(column_count):
    points = np.random.default_rng(0).normal(size=(50_000, column_count))
    spikes = range(99, 50_000, 500)
    points[spikes, 0] += 8
    assert len(find_reported_positions(points).intersection(spikes)) >= 97


@pytest.mark.parametrize("column_count", [3, 128])
def test_uniform_directions_are_rarely_reported_with_cosine(column_count):
    points = np.random.default_rng(0).normal(size=(3_000, column_count))
    assert len(find_reported_positions(points, metric="cosine")) < 30


def test_change_in_constant_column_is_reported_but_rounding_noise_is_not():
    points = np.random.default_rng(0).normal(size=(9_000, 2))
    points[:, 1] = 0.3
    points[3_000::2, 1] = 0.1 + 0.2
    assert len(find_reported_positions(points)) < 9
    points[7_000, 1] = 0.31
    assert 7_000 in find_reported_positions(points)


def test_entire_burst_is_reported():
    points = np.random.default_rng(0).normal(size=(6_000, 3))
    points[5_000:5_200, 0] += 12
    assert find_reported_positions(points) >= set(range(5_000, 5_200))


@pytest.mark.parametrize(("factor", "shift"), [(2, 0), (20, 0), (1, 100)])
def test_permanent_change_stops_being_reported(factor, shift):
    points = np.random.default_rng(0).normal(size=(20_000, 4))
    points[5_000:] = points[5_000:] * factor + shift
    positions = np.array(list(find_reported_positions(points)))
    assert ((positions >= 5_000) & (positions < 6_000)).any()
    assert (positions >= 8_000).sum() < 12


def test_shingles_detect_anomalous_sequence_of_normal_values():
    series = np.sin(np.arange(6_000) / 20) + np.random.default_rng(0).normal(0, 0.02, 6_000)
    series[5_000:5_016] = np.resize([1.0, -1.0], 16)
    assert find_reported_positions(series[:, None]) & set(range(5_000, 5_016))
    assert not find_reported_positions(series[:, None], shingle=1)


def test_new_text_value_is_reported_and_attributed():
    points = np.random.default_rng(0).normal(size=(3_000, 3))
    points[:, 2] = np.arange(3_000) % 2
    points[2_500, 2] = 2
    original, restored = (
        KeyedDetector(
            Settings(), column_count=3, source_id_count=0, emit="outliers", text_column_count=1
        )
        for _ in range(2)
    )
    key_indices, source_ids = np.zeros(1_500), np.zeros((1_500, 0))
    original.update(["k"], key_indices, points[:1_500], source_ids, ["on", "off"])
    restored.restore(original.snapshot())
    reports = restored.update(["k"], key_indices, points[1_500:], source_ids, ["on", "off", "?"])
    assert reports.positions.tolist() == [2_500]
    assert reports.shares.argmax() == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lag": 1_900}, "lag=1900 leaves fewer than k=100"),
        ({"warmup": 100}, "warmup=100 is out of range"),
        ({"radius": 1, "recalibrate": 5}, "recalibrate=5 has no effect"),
        ({"radius_factor": 0}, "radius_factor=0 is invalid"),
        ({"shingle": 2, "metric": "cosine"}, "shingle=2 requires numeric columns"),
    ],
)
def test_invalid_settings_are_rejected(options, message):
    with pytest.raises(FarpointError, match=message):
        Reporter(**options)
