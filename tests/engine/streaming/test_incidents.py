"""Explanations and incidents, as JSON."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farpoint.connectors.messages.result_encoder import ResultEncoder
from farpoint.engine.config.settings import Settings
from farpoint.engine.errors import FarpointError
from farpoint.engine.streaming.factory import create_detector

SETTINGS = Settings(radius=1.2, k=2, window=12, slide=5)
KEYS = ["a", None, "c"]
COLUMNS = ["x", "y", "mode"]
MODES = ["on", "off"]


def make_detector(emit, gap=3):
    return create_detector(
        SETTINGS,
        column_count=3,
        text_column_count=1,
        source_id_count=1,
        emit=emit,
        incident_gap=gap,
    )


def to_messages(results, columns=COLUMNS, text_column_count=1):
    encoder = ResultEncoder(columns, ["line"], text_column_count=text_column_count)
    return list(map(json.loads, encoder.encode(results)))


def generate_records(seed, count):
    """Return (key indices, points, source ids)."""
    rng = np.random.default_rng(seed)
    points = np.c_[rng.standard_t(3, (count, 2)).round() / 2, rng.random(count) < 0.2]
    return rng.choice(3, count, p=[0.6, 0.3, 0.1]), points, np.arange(count)[:, None]


def update_rows(detector, records, rows):
    return detector.update(KEYS, *(array[rows] for array in records), MODES)


def build_incident_message(reports, status):
    first, peak = reports[0], max(reports, key=lambda report: report["score"])
    shares = dict.fromkeys(COLUMNS, 0.0)
    for entry in (entry for report in reports for entry in report["explanation"]):
        shares[entry["column"]] += entry["share"] / len(reports)
    return {
        "key": first["key"],
        "incident": first["position"],
        "status": status,
        "start": min(report["position"] for report in reports),
        "end": max(report["position"] for report in reports) + 1,
        "count": len(reports),
        "peak_score": peak["score"],
        "peak_position": peak["position"],
        "columns": shares,
        "peak_values": peak["values"],
        "source": first["source"],
    }


def compute_reference_incidents(records, gap):
    """Aggregate the reports one record at a time."""
    reporter, messages, open_reports, idle_counts = make_detector("outliers"), [], {}, {}

    def add_reports(key, reports):
        for report in reports:
            if key not in open_reports:
                messages.append(build_incident_message([report], "open"))
            open_reports.setdefault(key, []).append(report)

    for row, key_index in enumerate(records[0]):
        key, reports = KEYS[key_index], to_messages(update_rows(reporter, records, [row]))
        add_reports(key, reports)
        idle_counts[key] = 0 if reports else idle_counts.get(key, 0) + 1
        if idle_counts[key] == gap and key in open_reports:
            messages.append(build_incident_message(open_reports.pop(key), "closed"))
    for key in KEYS:
        add_reports(key, to_messages(reporter.flush([key])))
        if key in open_reports:
            messages.append(build_incident_message(open_reports.pop(key), "closed"))
    return messages


def detect_incidents(records, gap, split_indices):
    """Return the incident messages. The detector is restored from a snapshot at every split."""
    detector, messages = make_detector("incidents", gap), []
    for rows in np.split(np.arange(len(records[0])), sorted(split_indices)):
        messages += to_messages(update_rows(detector, records, rows))
        snapshot, detector = detector.snapshot(), make_detector("incidents", gap)
        detector.restore(snapshot)
    messages += to_messages(detector.flush(KEYS))
    assert not detector.flush().keys
    return messages


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 8), st.lists(st.integers(0, 150), max_size=12))
def test_incidents_match_reference_for_any_batches(seed, gap, split_indices):
    records = generate_records(seed, 150)
    actual = detect_incidents(records, gap, split_indices)
    expected = compute_reference_incidents(records, gap)
    assert expected
    assert actual == detect_incidents(records, gap, [])
    for message, expected_message in zip(actual, expected, strict=True):
        main_shares, all_shares = message.pop("columns"), expected_message.pop("columns")
        assert message == expected_message
        assert main_shares == pytest.approx(
            {name: all_shares[name] for name in main_shares}, abs=2e-4
        )
        assert all(share < 0.1002 for name, share in all_shares.items() if name not in main_shares)
        assert list(main_shares.values()) == sorted(main_shares.values(), reverse=True)


def open_incident(gap):
    """Return a detector whose key "a" has an open incident from 5 records ago, and the records."""
    detector, points = make_detector("incidents", gap), np.zeros((18, 3))
    points[12, 0] = 9
    records = np.zeros(18, np.int64), points, np.arange(18)[:, None]
    assert update_rows(detector, records, slice(None)).is_closed == [False]
    return detector, records


def test_gap_shortened_on_restore_closes_incident_at_next_record():
    (original, records), restored = open_incident(gap=20), make_detector("incidents", gap=2)
    restored.restore(original.snapshot())
    incidents = update_rows(restored, records, slice(3))
    assert incidents.is_closed == [True]
    assert (incidents.triggers.tolist(), incidents.source_ids.tolist()) == ([0], [[12]])


def test_removing_or_replacing_key_drops_its_incident():
    (with_removed_key, records), (with_replaced_key, _) = open_incident(20), open_incident(20)
    with_removed_key.remove_keys(iter(["a"]))
    without_incident = make_detector("incidents")
    update_rows(without_incident, records, slice(12))
    with_replaced_key.restore(without_incident.snapshot())
    for detector in (with_removed_key, with_replaced_key):
        assert not update_rows(detector, records, slice(12)).keys + detector.flush().keys


def test_corrupt_or_incompatible_snapshot_is_rejected():
    snapshot = open_incident(20)[0].snapshot()
    corrupted = [
        snapshot[:index] + bytes([snapshot[index] ^ 1]) + snapshot[index + 1 :]
        for index in range(100)
    ]
    for invalid in [*corrupted, snapshot[:30], snapshot[:-1], make_detector("outliers").snapshot()]:
        with pytest.raises(FarpointError):
            make_detector("incidents").restore(invalid)


def test_explanation_lists_shares_and_usual_values():
    points = np.array([[5, 7, 0]] * 12 + [[6, 11, 1]], float)
    records = np.zeros(13, np.int64), points, np.arange(13)[:, None]
    [report] = to_messages(update_rows(make_detector("outliers"), records, slice(None)))
    assert report["explanation"] == [
        {"column": "y", "share": round(16 / 18, 4), "usual": 7},
        {"column": "x", "share": round(1 / 18, 4), "usual": 5},
        {"column": "mode", "share": round(1 / 18, 4), "usual": "on"},
    ]


def test_explanation_of_many_columns_lists_only_largest_shares():
    points = np.r_[np.zeros((12, 300)), [np.arange(300)]]
    detector = create_detector(SETTINGS, column_count=300, source_id_count=1, emit="outliers")
    reports = detector.update([None], np.zeros(13, np.int64), points, np.arange(13)[:, None])
    [report] = to_messages(reports, list(map(str, range(300))), 0)
    assert [entry["column"] for entry in report["explanation"]] == list(
        map(str, range(299, 279, -1))
    )
