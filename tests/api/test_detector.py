"""The contract that `Detector` and `Reporter` share."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist

import farpoint
import farpoint.detector
from farpoint import Detector, FarpointError, Reporter
from support.reference import count_windows as reference

SETTINGS = {"radius": 1.0, "k": 4, "window": 60, "slide": 25}
# Multiples of 0.25, which are exact in float32. The offset of 0.25 rules out zero vectors.
POINTS = np.random.default_rng(3).normal(size=(203, 2)).round() + np.array([0.25, 0.0])
POINTS[::3, 1] += 0.5


@pytest.fixture(params=[Detector, Reporter])
def detector_class(request):
    return request.param


def update_and_flush(detector, points):
    actual = detector.update(points) + detector.flush()
    assert actual
    return actual


def assert_raises_error(function, *expected_substrings):
    with pytest.raises(FarpointError) as exception_info:
        function()
    message = str(exception_info.value)
    assert "\n" not in message
    assert all(substring in message for substring in expected_substrings), message


def get_heap_bytes():
    """Return the C heap's size. tracemalloc does not track the engine's allocations."""
    gc.collect()
    heap = psutil.heap_info()
    return heap.heap_used + heap.mmap_used


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("radius", value) for value in (0, -1.0, np.nan, np.inf, "1", [1])),
        *(("k", value) for value in (0, -3, 2.5, True, "4", 60)),
        *(("window", value) for value in (0, 60.0, 10**9)),
        *(("slide", value) for value in (0, 1.5, 61)),
        *(("metric", value) for value in ("minkowski", None)),
    ],
)
def test_invalid_setting_error_includes_name_and_value(detector_class, name, value):
    assert_raises_error(lambda: detector_class(**SETTINGS | {name: value}), f"{name}={value!r}")


def test_numpy_scalars_are_valid_settings(detector_class):
    detector = detector_class(np.float32(1), np.int8(4), np.uint16(60), np.int64(25))
    assert update_and_flush(
        detector_class.restore(detector.snapshot()), POINTS
    ) == update_and_flush(detector_class(**SETTINGS), POINTS)


def replace_row(row, values):
    points = POINTS[:130].copy()
    points[row] = values
    return points


INVALID_BATCHES = {
    "NaN first": ("euclidean", replace_row(0, [np.nan, 1]), ["Row 0 ", "NaN"]),
    "NaN last": ("manhattan", replace_row(129, [1, np.nan]), ["Row 129 ", "NaN"]),
    "infinity": ("chebyshev", replace_row(64, [np.inf, 1]), ["Row 64 ", "infinite"]),
    "minus infinity": ("cosine", replace_row(63, [1, -np.inf]), ["Row 63 ", "infinite"]),
    "NaN alone": ("euclidean", np.array([[1, np.nan]]), ["Row 0 ", "NaN"]),
    "None": ("euclidean", [[1, 2], [None, 2]], ["Row 1 ", "NaN"]),
    "masked": ("euclidean", np.ma.masked_equal(replace_row(5, [9, 99]), 99), ["Row 5 "]),
    "zero vector": ("cosine", replace_row(70, [0.0, -0.0]), ["Row 70 ", "zero"]),
    "latitude": ("haversine", replace_row(7, [90.5, 0]), ["Row 7 ", "latitude"]),
    "three coordinates": ("haversine", np.ones((4, 3)), ["columns", "3"]),
    "no columns": ("euclidean", np.ones((4, 0)), ["0 columns"]),
    "too many columns": ("euclidean", np.ones((1, 20_000)), ["20000 columns"]),
    "scalar": ("euclidean", 1.0, ["shape ()"]),
    "flat": ("euclidean", np.array([1.0, 2.0]), ["shape (2,)", "reshape"]),
    "cube": ("euclidean", np.ones((2, 2, 2)), ["shape (2, 2, 2)"]),
    "ragged": ("euclidean", [[1, 2], [3]], ["rows of numbers"]),
    "text": ("euclidean", [["one", "two"]], ["rows of numbers"]),
    "complex": ("euclidean", np.ones((2, 2), complex), ["complex"]),
    "huge integer": ("euclidean", [[10**400, 1]], ["rows of numbers"]),
}


@pytest.mark.parametrize("accepted_count", [0, 70])
@pytest.mark.parametrize(
    ("metric", "points", "expected_substrings"), INVALID_BATCHES.values(), ids=INVALID_BATCHES
)
def test_rejected_batch_leaves_state_unchanged(
    detector_class, accepted_count, metric, points, expected_substrings
):
    settings = SETTINGS | {"metric": metric, "radius": 0.01}
    detector, control = detector_class(**settings), detector_class(**settings)
    assert detector.update(POINTS[:accepted_count]) == control.update(POINTS[:accepted_count])
    assert_raises_error(lambda: detector.update(points), *expected_substrings)
    assert update_and_flush(detector, POINTS[accepted_count:]) == update_and_flush(
        control, POINTS[accepted_count:]
    )


@pytest.mark.parametrize("column_count", [1, 3])
def test_first_accepted_batch_determines_column_count(detector_class, column_count):
    detector = detector_class(**SETTINGS)
    assert_raises_error(lambda: detector.update(np.full((5, column_count), np.nan)), "NaN")
    assert detector.update(np.empty((0, column_count))) == detector.update(POINTS[:1]) == []
    snapshot = detector.snapshot()
    for instance in (detector, detector_class.restore(snapshot)):
        assert_raises_error(
            lambda instance=instance: instance.update(np.ones((70, column_count))),
            f"{column_count} columns",
        )
        assert instance.snapshot() == snapshot
        assert update_and_flush(instance, POINTS[1:]) == update_and_flush(
            detector_class(**SETTINGS), POINTS
        )


def make_read_only(points):
    return np.frombuffer(points.tobytes()).reshape(points.shape)


def make_unaligned(points):
    return np.frombuffer(b"-" + points.tobytes(), offset=1).reshape(points.shape)


def make_data_frame(points, dtype=None):
    return pytest.importorskip("pandas").DataFrame(points, dtype=dtype)


ARRAY_CONVERTERS = {
    "lists": np.ndarray.tolist,
    "tuples": lambda points: tuple(map(tuple, points)),
    "float32": lambda points: points.astype(np.float32),
    "big-endian": lambda points: points.astype(">f8"),
    "objects": lambda points: points.astype(object),
    "Fortran order": np.asfortranarray,
    "strided": lambda points: points.repeat(2, axis=1)[:, ::2],
    "reversed": lambda points: points[::-1].copy()[::-1],
    "read-only": make_read_only,
    "unaligned": make_unaligned,
    "pandas": make_data_frame,
    "nullable pandas": lambda points: make_data_frame(points, "Float64"),
    "Arrow": lambda points: pa.table(list(points.T), names=["x", "y"]),
}


@pytest.mark.parametrize("batch_size", [1, len(POINTS)])
@pytest.mark.parametrize("convert", ARRAY_CONVERTERS.values(), ids=ARRAY_CONVERTERS)
def test_array_likes_give_identical_results(detector_class, convert, batch_size):
    detector, actual = detector_class(**SETTINGS), []
    for start in range(0, len(POINTS), batch_size):
        actual += detector.update(convert(POINTS[start : start + batch_size]))
    assert actual + detector.flush() == update_and_flush(detector_class(**SETTINGS), POINTS)


@pytest.mark.parametrize("metric", reference.METRICS)
def test_input_array_is_not_modified_or_retained(detector_class, metric):
    settings = SETTINGS | {"metric": metric, "radius": 0.01}
    detector, batch = detector_class(**settings), POINTS[:100].copy()
    actual = detector.update(batch)
    assert np.array_equal(batch, POINTS[:100])
    batch[:] = np.nan
    batch_ref = weakref.ref(batch)
    del batch
    assert batch_ref() is None
    assert actual + update_and_flush(detector, POINTS[100:]) == update_and_flush(
        detector_class(**settings), POINTS
    )


def test_returned_outlier_arrays_are_independent_of_detector():
    detector, expected = Detector(**SETTINGS), update_and_flush(Detector(**SETTINGS), POINTS)
    first_windows = detector.update(POINTS[:60])
    for window in detector.update(POINTS[60:110]):
        window.outliers[:] = -1
    assert update_and_flush(detector, POINTS[110:]) == expected[3:]
    assert first_windows == expected[:1]


def test_reports_contain_original_values():
    for report in update_and_flush(
        Reporter(**SETTINGS | {"metric": "cosine", "radius": 0.001}), POINTS
    ):
        assert report.values == tuple(POINTS[report.position])


def test_too_few_records_give_no_results(detector_class):
    detector = detector_class(**SETTINGS)
    assert detector.update([]) == detector.update(np.empty((0, 2))) == detector.flush() == []
    assert detector.update(POINTS[: SETTINGS["k"]]) == detector.flush() == []  # k records or fewer


@pytest.mark.parametrize(
    ("detector_class", "record_count"), [(Detector, 10), (Detector, 70), (Reporter, 10)]
)
def test_second_flush_is_empty(detector_class, record_count):
    detector = detector_class(**SETTINGS)
    detector.update(POINTS[:record_count])
    detector.update([[50.0, 50.0]])
    restored = detector_class.restore(detector.snapshot())
    assert detector.flush() == restored.flush() != []
    assert detector.flush() == detector_class.restore(detector.snapshot()).flush() == []


@pytest.mark.parametrize("split_index", [10, 59, 60, 70, 140])
def test_flush_does_not_affect_later_windows(split_index):
    flushed, unflushed = Detector(**SETTINGS), Detector(**SETTINGS)
    flushed.update(POINTS[:split_index])
    unflushed.update(POINTS[:split_index])
    flushed.flush()
    assert update_and_flush(flushed, POINTS[split_index:]) == update_and_flush(
        unflushed, POINTS[split_index:]
    )


@pytest.mark.parametrize("split_index", [10, 59, 60, 70, 140])
def test_flush_does_not_duplicate_later_reports(split_index):
    flushed, unflushed = Reporter(**SETTINGS), Reporter(**SETTINGS)
    flushed.update(POINTS[:split_index])
    unflushed.update(POINTS[:split_index])
    reported_positions = {report.position for report in flushed.flush()}
    expected = [
        report
        for report in update_and_flush(unflushed, POINTS[split_index:])
        if report.position not in reported_positions
    ]
    assert update_and_flush(flushed, POINTS[split_index:]) == expected


def test_corrupt_or_truncated_snapshot_is_rejected(detector_class):
    detector = detector_class(**SETTINGS)
    detector.update(POINTS[:70])
    snapshot = detector.snapshot()
    for index in range(len(snapshot)):
        bit_flipped = snapshot[:index] + bytes([snapshot[index] ^ 1]) + snapshot[index + 1 :]
        for corrupt in (bit_flipped, snapshot[:index]):
            assert_raises_error(lambda corrupt=corrupt: detector_class.restore(corrupt), "snapshot")
    assert_raises_error(lambda: detector_class.restore(snapshot + b"\n"), "corrupt")


def test_snapshot_of_newer_format_or_other_class_is_rejected():
    snapshot = Detector(**SETTINGS).snapshot()
    assert_raises_error(
        lambda: Detector.restore(snapshot[:8] + b"\x63" + snapshot[9:]), "99", "Upgrade"
    )
    assert_raises_error(lambda: Reporter.restore(snapshot), "windows")


@pytest.mark.parametrize("split_index", [0, 30, 100])
def test_pickle_round_trip_creates_independent_detector(detector_class, split_index):
    detector = detector_class(**SETTINGS)
    detector.update(POINTS[:split_index])
    copy = pickle.loads(pickle.dumps(detector))
    assert (type(copy), copy.settings) == (detector_class, detector.settings)
    assert update_and_flush(copy, POINTS[split_index:]) == update_and_flush(
        detector, POINTS[split_index:]
    )


def test_detectors_in_separate_threads_are_independent(detector_class):
    def run_detector(seed):
        detector = detector_class(radius=0.3, k=5, window=2_000, slide=100)
        batches = np.random.default_rng(seed).normal(size=(40, 500, 3))
        return [result for batch in batches for result in detector.update(batch)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_detector, range(4))) == list(map(run_detector, range(4)))


def test_concurrent_updates_are_atomic(detector_class):
    """The batches are identical, so the stream does not depend on thread scheduling."""
    settings = {"radius": 0.3, "k": 5, "window": 2_000, "slide": 100}
    batches = [np.random.default_rng(0).normal(size=(700, 3))] * 40
    with ThreadPoolExecutor(4) as pool:
        concurrent_results = list(pool.map(detector_class(**settings).update, batches))
    sequential_results = list(map(detector_class(**settings).update, batches))
    assert sum(map(len, concurrent_results)) == sum(map(len, sequential_results)) > 0
    assert all(results in concurrent_results for results in sequential_results)


@pytest.mark.parametrize("drift", [0, 0.01])
def test_memory_is_bounded_and_released(detector_class, drift):
    points = np.random.default_rng(1).normal(size=(220_000, 3))
    batches = np.split(points + drift * np.arange(len(points))[:, None], 440)
    update_and_flush(detector_class(**SETTINGS), POINTS)  # loads the kernels
    baseline_bytes, retained_bytes = get_heap_bytes(), []
    detector = detector_class(radius=1.0, k=10, window=5_000, slide=250)
    for part in (batches[:40], batches[40:]):
        for batch in part:
            detector.update(batch)
        retained_bytes.append(get_heap_bytes() - baseline_bytes)
    del detector
    assert retained_bytes[0] > points[:5_000].nbytes
    assert retained_bytes[1] < 1.2 * retained_bytes[0]
    assert get_heap_bytes() - baseline_bytes < 0.1 * retained_bytes[0]


def compute_great_circle_km(points):
    latitudes, longitudes = np.radians(points).T
    latitude_terms = np.sin((latitudes[:, None] - latitudes) / 2) ** 2
    longitude_terms = np.sin((longitudes[:, None] - longitudes) / 2) ** 2
    haversines = latitude_terms + np.cos(latitudes[:, None]) * np.cos(latitudes) * longitude_terms
    return 2 * 6371.0088 * np.arcsin(np.sqrt(haversines))


@pytest.mark.parametrize("k", [1, 50, 99])
@pytest.mark.parametrize(
    ("metric", "bounds", "compute_distances"),
    [
        ("cosine", [1, 10, 100, 5, 5], lambda points: cdist(points, points, "cosine")),
        ("haversine", [90, 180], compute_great_circle_km),
    ],
)
def test_distances_match_reference_formulas(metric, bounds, compute_distances, k):
    points = np.random.default_rng(2).uniform(-1, 1, (100, len(bounds))) * bounds
    expected = np.sort(compute_distances(points))[:, k]
    tiny_radius, median_radius = 2.0**-40, float(np.median(expected)) * (1 + 1e-6)
    reports = Reporter(tiny_radius, k, 100, 100, metric).update(points)
    assert [report.score * tiny_radius for report in reports] == pytest.approx(expected, rel=1e-9)
    (window,) = Detector(median_radius, k, 100, 100, metric).update(points)
    assert np.array_equal(window.outliers, np.flatnonzero(expected > median_radius))


def test_dense_data_needs_few_distance_computations(detector_class):
    """Minimal probing alone needs k distances per record; micro-clusters need almost none."""
    points = np.random.default_rng(4).normal(0, 0.02, (50_000, 3))
    detector = detector_class(radius=1.0, k=200, window=10_000, slide=500)
    detector.update(points)
    assert detector.distance_count < len(points)
    detector.update(100 * points[:2_000])
    assert detector.distance_count > len(points)


def test_public_names_are_importable():
    assert all(getattr(farpoint, name).__name__ == name for name in farpoint.__all__)
    assert not hasattr(farpoint, "Detecter")
