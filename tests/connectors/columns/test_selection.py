"""Default column selection and missing-value markers."""

import base64
import json

import numpy as np
import pytest

from farpoint.connectors.files.input_file import open_input_file
from farpoint.engine.errors import FarpointError
from support.message_schemas import infer_message_schema

ROW_INDICES = np.arange(200)
NOISE = np.random.default_rng(1).normal(size=200).round(3)
FEATURE_COLUMNS = {
    "flow": NOISE,
    "T": 20 + ROW_INDICES / 10 + NOISE / 100,
    "rpm": 1000 + 10 * ROW_INDICES + (NOISE * 10).astype(int),
    "level": np.minimum(ROW_INDICES, 60),
    "memory_bytes": 1_700_000_000 + (NOISE * 4096).astype(int),
    "response_time": 5 + ROW_INDICES / 4 + NOISE,
    "uv_index": ROW_INDICES % 11,
    "anomaly": NOISE / 3,
    "Id": NOISE + 4,
    "oven": 20 + 2 * np.minimum(ROW_INDICES, 120),
    "oven_temp": 20 + ROW_INDICES,
    "heapUsed": 1_700_000_000 + ROW_INDICES // 3 * 1000,
    "jvm": 4096 * (400_000 + ROW_INDICES**2),
    "cost_per_hour": ROW_INDICES % 5,
    "valve": ROW_INDICES * 0,
}
EXCLUDED_COLUMNS = {
    "order": 10_001 + ROW_INDICES,
    "odometer": ROW_INDICES**2 + 7,
    "stamp": 1_700_000_000 + ROW_INDICES // 3,
    "hours": ROW_INDICES / 10,
    "deviceId": ROW_INDICES % 7 * 13,
    "seq": ROW_INDICES // 2 + 500 * (ROW_INDICES % 2),
    "Row": 3 * ROW_INDICES,
    "time": ROW_INDICES / 100,
    "created_at": 1_700_000_000_000 + (NOISE * 5000).astype(int),
    "Label": ROW_INDICES * 0,
    "is_anomaly": ROW_INDICES // 150 * 1.0,
    "changepoint": ROW_INDICES * 0.0,
    "class": ROW_INDICES % 3,
}


def to_rows(columns):
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in values]


def to_csv(rows):
    return "\n".join(",".join(map(str, row)) for row in [rows[0], *map(dict.values, rows)])


def test_files_and_topics_exclude_same_columns(read_input):
    rows = to_rows(FEATURE_COLUMNS | EXCLUDED_COLUMNS)
    messages = [json.dumps(row).encode() for row in rows]
    message_schema = infer_message_schema(messages[:100], None, None)
    file_results = [read_input(to_csv(rows)), read_input(b"\n".join(messages))]
    for actual in (*file_results, message_schema):
        assert (actual.columns, list(actual.excluded_columns)) == (
            list(FEATURE_COLUMNS),
            list(EXCLUDED_COLUMNS),
        )
    for warnings in (*(result.warnings for result in file_results), message_schema.warnings):
        assert warnings == (
            f"Excluded (IDs, counters or timestamps): {', '.join(list(EXCLUDED_COLUMNS)[:-4])}.",
            "Excluded (labels): Label, is_anomaly, changepoint, class.",
        )


def test_small_sample_selects_same_columns_for_file_and_topic(read_input):
    rows = to_rows({"flow": NOISE, "order": ROW_INDICES, "id": ROW_INDICES})
    message_schema = infer_message_schema(
        [json.dumps(row).encode() for row in rows[:20]], None, None
    )
    assert (
        read_input(to_csv(rows), sample_size=20).columns
        == message_schema.columns
        == ["flow", "order"]
    )


def test_id_column_is_selected_if_named_or_only_column(read_input):
    assert read_input(to_csv(to_rows({"id": ROW_INDICES, "flow": NOISE})), ["id"]).columns == ["id"]
    assert read_input(to_csv(to_rows({"id": ROW_INDICES}))).columns == ["id"]


def test_calendar_parts_are_excluded(read_input):
    calendar = {"Year": ROW_INDICES * 0 + 2025, "day": 1 + ROW_INDICES // 24}
    calendar |= {"hour": ROW_INDICES % 24, "dayOfWeek": ROW_INDICES // 24 % 7}
    actual = read_input(to_csv(to_rows(calendar | {"month": ROW_INDICES % 9 * 50, "x": NOISE})))
    assert (actual.columns, actual.excluded_columns) == (["month", "x"], list(calendar))


def test_index_and_time_that_rise_per_key_are_excluded(read_input):
    pump, step = ROW_INDICES % 4, ROW_INDICES // 4
    columns = {"pump": pump, "n": step + 90 * pump, "time": step / 2 + 90 * pump, "x": NOISE}
    assert read_input(to_csv(to_rows(columns)), key="pump").columns == ["x"]


@pytest.mark.parametrize("name", ["timestamp", "c1", "year"])
def test_times_alone_are_never_default_features(read_input, name):
    values = 2000 + ROW_INDICES // 12 if name == "year" else 1_700_000_000 + ROW_INDICES
    text = to_csv(to_rows({name: values, "state": np.full(200, "on")}))
    with pytest.raises(FarpointError, match=f"only numeric columns are times: {name}.*--columns"):
        read_input(text)
    assert read_input(text, [name]).columns == [name]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([f"{value} furlongs" for value in NOISE], "units .furlongs"),
        ([f"{value} {('kg', 'V', 'ms')[row % 3]}" for row, value in enumerate(NOISE)], "kg, V, ms"),
        ([base64.b64encode((2000 + row).to_bytes(2)).decode() for row in range(200)], "base64"),
        (
            [base64.b64encode((99_000 + 7 * row).to_bytes(3)).decode() for row in range(200)],
            "base64",
        ),
    ],
)
def test_named_column_of_encoded_numbers_requires_text_suffix(read_input, texts, message):
    text = to_csv(to_rows({"x": NOISE, "y": np.array(texts)}))
    with pytest.raises(FarpointError, match=f"{message}.*--columns y:text"):
        read_input(text, ["x", "y"])
    assert read_input(text, ["y:text"]).points[0] == texts[:1]


@pytest.mark.parametrize(
    "words", ["idle open Stop", "12A 3B 7B", "4G 5G", "1st 2nd", "3-Jan 4-Jan"]
)
def test_words_and_codes_are_text(read_input, words):
    text = to_csv(to_rows({"x": NOISE, "y": np.resize(words.split(), 200)}))
    assert read_input(text, ["y"]).points[0] == words.split()[:1]
    assert read_input(text).columns == ["x"]


def test_time_of_day_is_not_categorical(read_input):
    text = "Time;x\n" + "".join(f"{row % 24}.00.00;{NOISE[row]}\n" for row in ROW_INDICES)
    assert read_input(text, text="categories").columns == ["x"]


@pytest.mark.parametrize("names", ["Longitude,Latitude", "gps_lng,gps_lat"])
def test_latitude_comes_first_unless_columns_are_named(read_input, names):
    assert read_input(f"{names}\n2.35,48.86\n").points == [[48.86, 2.35]]
    assert read_input(f"{names}\n2.35,48.86\n", names.split(",")).points == [[2.35, 48.86]]


def test_unnamed_counters_and_timestamps_are_excluded(read_input):
    text = "\n".join(f"{row},{1_700_000_000 + 60 * row},{NOISE[row]}" for row in ROW_INDICES)
    assert read_input(text).columns == ["c3"]


@pytest.mark.parametrize(
    ("name", "column_count"),
    [
        *[("streams/tao.csv.gz", 3), ("streams/fc.csv.gz", 55)],
        *[("streams/gauss.csv.gz", 1), ("streams/hpc.csv.gz", 7)],
        *[("files/skab/valve1-0.csv", 8), ("files/AirQualityUCI.csv", 13)],
    ],
)
def test_public_datasets_keep_sensor_columns(shared_data_directory, name, column_count):
    with open_input_file(str(shared_data_directory / name)) as input_file:
        assert len(input_file.read_records().columns) == column_count


def test_markers_are_treated_as_missing_values(read_input, write_input):
    text = "a;b;mode;gone\n1,5;2;on;-200\n-200,0;3;on;-200\n4;-200;on;-200\n5;-2000;NIL;1\n"
    actual = read_input(text, ["a", "b", "mode"], missing=["-200", "nil"])
    assert actual.points == [[1.5, 2, "on"], [5, -2000, ""]]
    assert actual.skipped == {
        3: "a: -200 is a missing-value marker",
        4: "b: -200 is a missing-value marker",
    }
    actual = read_input(text, missing=["-200"], on_missing="reject")
    assert actual.excluded_columns == ["mode", "gone"]
    with open_input_file(write_input(text), missing=["-200"]) as input_file:
        messages = [
            json.loads(value) for batch in input_file.read_messages() for value in batch.values
        ]
    assert messages[1] == {"a": None, "b": 3, "mode": "on", "gone": None}
