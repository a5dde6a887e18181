"""Text columns in a stream."""

import numpy as np
from hypothesis import assume, given, settings

from farpoint.engine.config.settings import Settings
from farpoint.engine.results import CAUSES
from farpoint.engine.streaming.keyed_detector import KeyedDetector
from support import strategies
from support.reference import count_windows as reference


def create_text_detector(options, column_count):
    return KeyedDetector(
        Settings(**options),
        column_count=column_count,
        source_id_count=0,
        emit="outliers",
        text_column_count=1,
    )


def update_with_text(detector, batch):
    """Pass `batch` with its last column converted to strings, which are indexed per batch."""
    distinct_values, indices = np.unique(batch[:, -1], return_inverse=True)
    points, source_ids = np.column_stack([batch[:, :-1], indices]), np.zeros((len(batch), 0))
    texts = [f"text {value:.0f}" for value in distinct_values]
    return detector.update([None], np.zeros(len(batch)), points, source_ids, texts)


@settings(max_examples=150)
@given(strategies.streams())
def test_reports_match_reference_across_restores(stream):
    numbers, options, rng = stream
    assume(options["metric"] not in ("cosine", "haversine"))
    points = np.column_stack([numbers, rng.zipf(2, len(numbers))])
    options["radius"] = float(rng.choice([options["radius"], options["radius"] + 1, 1.0]))
    detector, actual = create_text_detector(options, points.shape[1]), []
    for batch in [*strategies.split_randomly(points, rng), None]:
        reports = detector.flush() if batch is None else update_with_text(detector, batch)
        texts = [reports.texts[int(index)] for index in reports.values[:, -1]]
        assert texts == [f"text {value:.0f}" for value in points[reports.positions, -1]]
        causes = [CAUSES[cause] for cause in reports.causes]
        actual += zip(
            reports.positions, causes, reports.scores, reports.neighbor_counts, strict=True
        )
        if rng.random() < 0.1:
            snapshot, detector = detector.snapshot(), create_text_detector(options, points.shape[1])
            detector.restore(snapshot)
    assert actual == reference.compute_reports(points, **options, text_column_count=1)


def test_strings_outside_every_window_are_removed():
    detector = create_text_detector({"radius": 0.5, "k": 1, "window": 100, "slide": 1}, 1)
    values = np.arange(200_000.0).reshape(-1, 1)
    values[::2] = -1  # a string that must keep its code throughout
    report_count = sum(
        len(update_with_text(detector, batch).positions) for batch in np.split(values, 200)
    )
    assert report_count == 100_000
    assert len(detector._string_table.texts) < 12_000


def test_snapshot_preserves_strings_that_are_not_valid_unicode():
    options, texts = {"radius": 0.5, "k": 1, "window": 4, "slide": 1}, ["\udcff", "é"]
    original, restored = create_text_detector(options, 1), create_text_detector(options, 1)
    original.update(texts[:1], np.zeros(3), np.array([[0], [1], [1]]), np.zeros((3, 0)), texts)
    restored.restore(original.snapshot())
    reports = restored.flush()
    assert (reports.keys, reports.texts[int(reports.values[0, 0])]) == (texts[:1], texts[0])
