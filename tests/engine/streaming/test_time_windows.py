"""With time windows, results match the brute-force reference."""

import json
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farpoint import Detector, FarpointError, Reporter
from farpoint.connectors.messages.result_encoder import ResultEncoder
from farpoint.engine.config.settings import Settings
from farpoint.engine.streaming.factory import create_detector
from support import strategies
from support.reference import time_windows as reference

START_MS = 1_772_323_200_000
EMITS = ("outliers", "windows", "incidents")


def run_with_times(detector, points, times, batches, restore_indices=()):
    """Return the results and the rejected records, as tuples."""
    results, rejected = [], []
    for index, rows in enumerate(batches):
        results += detector.update(points[rows], times[rows].astype("datetime64[ms]"))
        rejected += detector.take_rejected()
        if index in restore_indices:
            detector = type(detector).restore(detector.snapshot())
    results += detector.flush()
    rejected += detector.take_rejected()
    rejected = [(record.reason, int(record.time.view(int))) for record in rejected]
    if isinstance(detector, Reporter):
        return [report[:4] for report in results], rejected
    windows = [
        (window.start.view(int), window.end.view(int), window.outliers.tolist(), window.partial)
        for window in results
    ]
    return windows, rejected


def add_timestamps(stream):
    """Return (points, times, time-window options, rng)."""
    points, options, rng = stream
    times, step = strategies.generate_irregular_times(rng, len(points))
    for start in rng.integers(len(times), size=rng.integers(3)):  # a clock jumps, briefly or not
        jump = int(rng.choice([-1, 1]) * rng.choice([3, 40, 10**6])) * step
        times[start : start + rng.choice([1, 4, 12, len(times)])] += jump
    options = strategies.to_time_options(options | {"k": min(options["k"], 20)}, step, rng)
    if rng.random() < 0.3:
        window = options["window"]
        options |= {"lag": int(rng.integers(window)), "warmup": int(rng.integers(window)) + 1}
        options["expiry"] = bool(rng.integers(2))
    return points, times, options, rng


def assert_matches_reference(stream):
    points, times, options, rng = add_timestamps(stream)
    resolved = Settings(**options).resolve()
    windows, reports, rejected = reference.compute_results(points, times.tolist(), resolved)
    batches = strategies.split_randomly(np.arange(len(points)), rng)
    restore_indices = set(rng.integers(len(batches), size=rng.choice([0, 3])).tolist())
    for detector_class, expected in ((Detector, windows), (Reporter, reports)):
        actual = run_with_times(detector_class(**options), points, times, batches, restore_indices)
        assert actual == (expected, rejected)


@settings(max_examples=300)
@given(strategies.streams(window_range=(2, 80), max_window_count=8))
def test_irregular_times_match_reference(stream):
    assert_matches_reference(stream)


@settings(max_examples=6)
@given(strategies.streams(window_range=(1300, 1600), max_window_count=2))
def test_spatially_sorted_windows_match_reference(stream):
    points, options, rng = stream
    assert_matches_reference((points, options | {"slide": max(options["slide"], 200)}, rng))


@settings(max_examples=100)
@given(strategies.streams(window_range=(2, 80), max_window_count=8))
def test_calibration_does_not_depend_on_batches_or_restores(stream):
    points, times, options, rng = add_timestamps(stream)
    options |= {"radius": None, "radius_factor": 0.3}
    batches = strategies.split_randomly(np.arange(len(points)), rng)
    restore_indices = set(rng.integers(len(batches), size=3).tolist())
    for detector_class in (Detector, Reporter):
        expected = run_with_times(detector_class(**options), points, times, [slice(None)])
        actual = run_with_times(detector_class(**options), points, times, batches, restore_indices)
        assert actual == expected


def test_automatic_mode_reports_spikes_with_few_false_positives():
    points, times = np.random.default_rng(0).normal(size=(20_000, 3)), 1_000 * np.arange(20_000)
    spikes = list(range(1_000, 20_000, 997))
    points[spikes, 1] = 9
    reports, _ = run_with_times(Reporter(window="20m"), points, times, [slice(None)])
    assert set(spikes) <= {report[0] for report in reports}
    assert len(reports) < len(spikes) + 20


def create_encoder(points):
    return ResultEncoder(list(map(str, range(points.shape[1]))), (), {"topic": "in"})


def run_keyed(options, emit, keys, key_indices, points, times, rng):
    """Return the JSON results, with random batch sizes and restores."""

    def create():
        shape = {"column_count": points.shape[1], "source_id_count": 0}
        return create_detector(Settings(**options), emit=emit, **shape)

    detector, encoder, messages = create(), create_encoder(points), []
    for rows in strategies.split_randomly(np.arange(len(points)), rng):
        batch = keys, key_indices[rows], points[rows], np.empty((len(rows), 0)), (), times[rows]
        messages += encoder.encode(detector.update(*batch))
        if rng.random() < 0.1:
            snapshot, detector = detector.snapshot(), create()
            detector.restore(snapshot)
    return list(map(json.loads, messages + encoder.encode(detector.flush(keys))))


@settings(max_examples=120)
@given(strategies.streams(window_range=(2, 30), max_window_count=10), st.sampled_from(EMITS))
def test_other_keys_and_batch_sizes_change_no_result_of_a_key(stream, emit):
    points, times, options, rng = add_timestamps(stream)
    count = len(points)
    if rng.random() < 0.3:
        options |= {"radius": None, "radius_factor": 0.3}
    alone = run_keyed(options, emit, ["a"], np.zeros(count, int), points, times, rng)

    key_indices = rng.permutation(np.repeat([0, 1, 2], count))
    all_points, all_times = np.empty((3 * count, points.shape[1])), np.empty(3 * count, int)
    other_times = times + rng.choice([-(10**9), 10**9]), rng.integers(10**12, size=count)
    for index, key_times in enumerate((times, *other_times)):
        all_points[key_indices == index], all_times[key_indices == index] = points, key_times
    arguments = options, emit, ["a", "b", "c"], key_indices, all_points, all_times, rng
    together = run_keyed(*arguments)
    assert [result for result in together if result["key"] == "a"] == alone
    assert run_keyed(*arguments) == together


def make_sensor(count=6_000):
    """Return normal noise, with a record every 4 s."""
    return np.random.default_rng(0).normal(20, 1, (count, 1)), START_MS + 4_000 * np.arange(count)


def list_positions(options, points, times):
    reports, _ = run_with_times(Reporter(window="1h", **options), points, times, [slice(None)])
    return [report[0] for report in reports]


@pytest.mark.parametrize("options", [{"radius": 3}, {"shingle": 1}])
@pytest.mark.parametrize("gap_ms", [3_000_000, 10 * 365 * 86_400_000, -86_400_000])
def test_gap_or_clock_jump_hides_no_fault_and_causes_no_flood(options, gap_ms):
    points, times = make_sensor()
    times[3_000:] += gap_ms
    assert list_positions(options, points, times) == []
    points[3_000:] += 60
    assert list_positions(options, points, times)[:10] == list(range(3_000, 3_010))


@pytest.mark.parametrize("run_length", [1, 4, 7])
@pytest.mark.parametrize("error_ms", [-(10**12), -900_000, 900_000, 10**12])
def test_incorrect_timestamps_are_classified_and_marked(error_ms, run_length):
    points, times = make_sensor()
    points[[2_000, 3_000, 3_010]] = [[40], [60], [80]]
    times[3_000 : 3_000 + run_length] += error_ms
    reporter = Reporter(radius=3, window="1h")
    reports = reporter.update(points, times.astype("datetime64[ms]")) + reporter.flush()
    assert [(report.position, report.late, report.future) for report in reports] == [
        (2_000, False, False),
        (3_000, error_ms < 0, error_ms > 0),
        (3_010, False, False),
    ]
    assert reports[1].time.view(int) == times[3_000]
    assert len(reporter.take_rejected()) == run_length


def test_first_record_is_classified_if_it_is_not_on_a_slide_boundary():
    points, times = make_sensor()
    points[0] = 80
    assert list_positions({"radius": 3}, points, times + 1_000) == [0]


def test_rejected_list_is_bounded_and_survives_a_snapshot():
    points, times = make_sensor()
    times[101::2] -= 86_400_000
    reporter = Reporter(radius=3, window="1h")
    reporter.update(points, times.astype("datetime64[ms]"))
    rejected = Reporter.restore(reporter.snapshot()).take_rejected()
    assert rejected == reporter.take_rejected()
    assert [record.time.view(int) for record in rejected] == times[101:-1:2][-1_000:].tolist()


@settings(max_examples=100)
@given(strategies.streams(window_range=(2, 30), max_window_count=10), st.sampled_from(EMITS))
def test_idle_flush_of_sorted_records_only_makes_results_earlier(stream, emit):
    points, times, options, _ = add_timestamps(stream)
    times = np.sort(times)
    results = []
    for flushes_idle_keys in (False, True):
        shape = {"column_count": points.shape[1], "source_id_count": 0}
        detector = create_detector(Settings(**options), emit=emit, **shape)
        encoder, messages = create_encoder(points), []
        for row, step in enumerate(np.diff(times, append=times[-1]).tolist()):
            batch = ["a"], np.zeros(1, int), points[[row]], np.empty((1, 0)), (), times[[row]]
            messages += encoder.encode(detector.update(*batch))
            for timeout in detector.idle_timeouts if flushes_idle_keys else ():
                if step > timeout:
                    messages += encoder.encode(detector.flush_idle(["a"], timeout))
        messages += encoder.encode(detector.flush())
        # An idle key also gets a partial window.
        results.append(sorted(message for message in messages if b'"partial":true' not in message))
    assert results[0] == results[1]


def test_times_accept_seconds_and_datetimes_in_any_zone():
    points, seconds = (
        [[0.0], [0.1], [5.0], [0.2]],
        [1_700_000_000 + index / 2 for index in range(4)],
    )
    utc_times = [datetime.fromtimestamp(timestamp, UTC) for timestamp in seconds]
    offset_times = [time.astimezone(timezone(timedelta(hours=3))) for time in utc_times]
    naive_times = [time.replace(tzinfo=None) for time in utc_times]
    for times in (seconds, utc_times, offset_times, naive_times):
        reporter = Reporter(1, 1, timedelta(minutes=1), "10s")
        (report,) = reporter.update(points, times) + reporter.flush()
        assert (report.position, report.time) == (2, np.datetime64("2023-11-14T22:13:21"))


@pytest.mark.parametrize(
    ("options", "times", "message"),
    [
        ({"window": "10m", "slide": 30}, [0], "slide=30 has no unit"),
        ({"window": 100, "slide": "30s"}, None, "slide='30s' needs time windows"),
        ({"window": "10 parsecs"}, [0], "window='10 parsecs' is not a duration"),
        ({"window": "10m", "slide": "1h"}, [0], "slide=1h exceeds window=10m"),
        ({"window": "10m"}, None, "require `times`"),
        ({"window": "10m"}, [1.7e12], "Numeric times are seconds"),
        ({"window": "10m"}, [np.nan], "Row 0 has the time nan"),
        ({"window": "10m"}, np.array(["NaT"], "datetime64[s]"), "Row 0 has the time NaT"),
        ({"window": 100}, [0], "times requires time windows"),
    ],
)
def test_invalid_durations_and_times_are_rejected(options, times, message):
    with pytest.raises(FarpointError, match=message):
        Detector(**options).update([[1.0]], times)
