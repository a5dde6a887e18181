"""Labels from a column, from a label file and from intervals."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from farpoint.connectors.files.label_intervals import find_rows_in_intervals, read_intervals
from farpoint.connectors.files.labels import find_anomalous_labels, read_label_file
from farpoint.engine.errors import FarpointError

HOUR_MS = 3_600_000
START_MS = 1_709_251_200_000  # 2024-03-01T00:00Z


def test_all_label_sources_yield_same_metrics(invoke_command, pumps):
    def get_metrics(options):
        command = "evaluate pumps.csv --key pump --columns x,y --window 100 --sweep-records 0"
        summary = invoke_command(f"{command} {options}").last["given"]
        return summary["per_record"], summary["per_event"]

    is_valid = np.arange(1_500) != 7
    timestamps = [f"2024-03-01T10:{row // 60:02}:{row % 60:02}Z" for row in range(1_500)]
    positions = {key: np.cumsum(is_valid & (pumps.keys == key)) - 1 for key in "ab"}
    Path("all.gz").write_bytes(
        gzip.compress("".join(f"{label}.0\r\n" for label in pumps.labels).encode())
    )
    text_labels = np.where(pumps.labels[is_valid], "leak", "fine")
    Path("usable").write_text("\n".join(["state", *text_labels, "", ""]), "utf-16")
    Path("times.json").write_text(
        json.dumps([[timestamps[start], timestamps[end], key] for start, end, key in pumps.periods])
    )
    rows = (
        f"{key};{positions[key][start]};{positions[key][end]};leak\n"
        for start, end, key in pumps.periods
    )
    Path("positions.csv").write_text("Faults\nKey;From;To;Note\n" + "".join(rows))
    expected = get_metrics("--label fault")
    assert expected[1]["found"] > 3
    assert get_metrics("--label-file all.gz") == expected
    assert get_metrics("--label-file usable --normal FINE") == expected
    assert get_metrics("--periods times.json --time when") == expected
    assert get_metrics("--periods positions.csv") == expected


def test_common_labels_are_recognized_and_unknown_labels_raise():
    labels = ["0", "0.0", "", "FALSE", " no", "1", "1,0", "True", "x"]
    assert find_anomalous_labels(labels).tolist() == [False] * 5 + [True] * 4
    assert find_anomalous_labels(["1.0", "-1", "4"], ["1"]).tolist() == [False, True, True]
    with pytest.raises(FarpointError, match="such as -1 are not recognized"):
        find_anomalous_labels(["1", "-1"])


def test_label_count_mismatch_raises_error(tmp_path):
    (path := tmp_path / "labels").write_text("0\n1\n0\n")
    with pytest.raises(FarpointError, match="3 labels for 5 records"):
        read_label_file(str(path), np.array([1, 2, 4, 5]), [3])


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("anomaly 0 1", "0 1"),
        ("anomaly ok ok", "anomaly ok"),
        ("true false false", "true false"),
    ],
)
def test_label_file_header_is_detected(tmp_path, content, labels):
    (path := tmp_path / "labels").write_text(content.replace(" ", "\n"))
    assert read_label_file(str(path), np.array([1, 2]), [3]) == labels.split()


def find_labeled_hours(tmp_path, content):
    (path := tmp_path / "periods").write_text(content)
    times, intervals = START_MS + HOUR_MS * np.arange(24 * 20), read_intervals(str(path), "x.csv")
    is_inside = find_rows_in_intervals(intervals, [None], np.array([0, len(times)]), times)
    return np.flatnonzero(is_inside).tolist()


@pytest.mark.parametrize(
    ("content", "hours"),
    [
        ("2024-03-01 02:00,2024-03-01 05:00\n2024-03-01 03:00,2024-03-01 04:00", range(2, 6)),
        ("start\tend\n2024-03-02\t2024-03-02\n", range(24, 48)),
        ("12/03/2024;13/03/2024;\n", range(24 * 11, 24 * 13)),
        ('"Mar 2, 2024","Mar 2, 2024"', range(24, 48)),
        ('{"a/x.csv": [[1709251200, 1709254800]], "y.csv": []}', [0, 1]),
    ],
)
def test_intervals_include_both_ends_and_entire_days(tmp_path, content, hours):
    assert find_labeled_hours(tmp_path, content) == list(hours)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no period"),
        ("2024-03-02\n", "line 1 must have a start, an end"),
        ("start,end\n2024-03-02,soon", "line 2: 'soon' is not a timestamp"),
        ("2024-03-02,2024-03-01", "ends before it starts"),
        ("02/03/2024,03/03/2024", "--date-order"),
        ("2024-03-02,2024-03-03,pump", "no record has the key 'pump'"),
        ('{"y.csv": []}', "no entry 'x.csv'"),
        ("[[1, 2]", "periods: "),
    ],
)
def test_invalid_interval_errors_name_cause(tmp_path, content, message):
    with pytest.raises(FarpointError, match=message):
        find_labeled_hours(tmp_path, content)
