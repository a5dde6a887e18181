"""Options that apply alike to all tables: keys, conditions, included fields, missing values."""

import csv
import io
import os
import random
import sys

import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter

from farpoint.connectors.composite_keys import parse_labels
from farpoint.connectors.files import input_file, line_blocks
from farpoint.connectors.files.input_file import open_input_file
from farpoint.engine.errors import FarpointError


def encode_csv(columns):
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


def encode_parquet(columns):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), file, row_group_size=64)
    return file.getvalue()


def encode_workbook(columns):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        sheet = workbook.add_worksheet()
        for index, (name, values) in enumerate(columns.items()):
            sheet.write_column(0, index, [name, *values])
    return file.getvalue()


@pytest.fixture(params=[encode_csv, encode_parquet, encode_workbook])
def encode_table(request):
    return request.param


@pytest.mark.parametrize("seed", range(3))
def test_options_match_row_by_row_reference(read_input, encode_table, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(input_file, "CHUNK_BYTES", rng.choice([300, 1 << 20]))
    choices = {
        "host": ["a", " a ", "b,c=d", None],
        "metric": ["cpu", "mem", "disk", None],
        "x": [0.5, 2, 7.25, 9, -200, None],
        "y": [1.5, 3, 4, None],
        "note": ['say "é"', "ok", None],
        "site": ["north"],
    }
    columns = {name: rng.choices(values, k=300) for name, values in choices.items()}
    expected, filtered_count, rejected_count = [], 0, 0
    for host, metric, raw_x, y, note, _ in zip(*columns.values(), strict=True):
        x = None if raw_x == -200 else raw_x
        labels = {"host": host and host.strip(), "metric": metric}
        if metric == "disk" or x == 2:
            filtered_count += 1
        elif x is None and y is None:
            rejected_count += 1
        else:
            labels = {name: value for name, value in labels.items() if value}
            expected.append((labels or None, [x, y], {"note": note, "y": y}))
    actual = read_input(
        encode_table(columns),
        key=("host", "Metric"),
        where=("metric!=disk", "x != 2.0"),
        include=("note", "y"),
        missing=["-200"],
    )
    labels = map(parse_labels, actual.keys)
    assert list(zip(labels, actual.points, actual.fields, strict=True)) == expected
    assert actual.filtered_count == filtered_count
    assert list(actual.skipped.values()) == ["no value"] * rejected_count


def test_missing_values_are_rejected_by_default_only_in_named_columns(read_input, encode_table):
    content = encode_table({"x": ["1", "n/a", "oops", "inf", "nil", *"234567"], "y": [2] * 11})
    filled = read_input(content, missing=["nil"])
    assert filled.points[:4] == [[1, 2], [None, 2], [None, 2], [2, 2]]
    assert [reason[:2] for reason in filled.skipped.values()] == ["x:", "x:"]
    assert (
        read_input(content, ["x", "y"], missing=["nil"], on_missing="fill").points == filled.points
    )
    assert len(read_input(content, ["x", "y"], missing=["nil"]).skipped) == 4


def test_filtered_row_is_not_rejected(read_input):
    content = "id,t,x\n007,2026-01-02,1\n7,never,oops\n007,2026-01-03,2\n"
    actual = read_input(content, ["x"], time=["t"], where=("id=007",))
    assert (actual.points, actual.skipped, actual.filtered_count) == ([[1], [2]], {}, 1)
    assert read_input(content, ["x"], where=("x>9",)).filtered_count == 3


def test_condition_compares_parsed_numbers(read_input):
    assert read_input("x;y\n1,5 s;1\n2,5 s;2\n900 ms;3\n", where=("x<2",)).lines == [2, 4]


LONG_EXPORT = {
    "name": ["cpu"] * 300 + ["mem"] * 50,
    "idle": [0.5, 1.5] * 150 + [None] * 50,
    "used": [None] * 300 + [7, 9] * 25,
    "rare": [2.5, None, None, None, None] * 70,
    "label": [None] * 349 + [1],
    "note": [None] * 200 + ["checked"] * 150,
    "unused": [None] * 350,
}


def test_sparse_and_late_numeric_columns_are_features(read_input, encode_table, monkeypatch):
    monkeypatch.setattr(input_file, "CHUNK_BYTES", 500)
    actual = read_input(encode_table(LONG_EXPORT), key="name")
    assert (actual.columns, actual.skipped) == (["idle", "used", "rare"], {})
    assert actual.points == list(map(list, zip(*map(LONG_EXPORT.get, actual.columns), strict=True)))
    assert read_input(encode_table(LONG_EXPORT), on_missing="reject").columns == ["idle"]


def test_column_that_is_empty_within_read_ahead_limit_is_feature(read_input, monkeypatch):
    monkeypatch.setattr(input_file, "CHUNK_BYTES", 500)
    monkeypatch.setattr(line_blocks, "MAX_PEEK_BYTES", 500)
    actual = read_input(encode_csv(LONG_EXPORT), key="name")
    assert (actual.columns, actual.skipped) == (["idle", "used", "rare", "note", "unused"], {})
    assert actual.points[-1] == [None, 9, None, None, None]


def test_open_pipe_is_not_read_ahead(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor) as reader, os.fdopen(write_descriptor, "w") as writer:
        monkeypatch.setattr(sys, "stdin", reader)
        print("x,y\n" + "1.5,\n" * 120, file=writer, flush=True)
        with open_input_file("-") as pipe:
            records = pipe.read_records()
            assert (records.columns, len(next(records.batches).points)) == (["x", "y"], 120)


def test_struct_key_stands_for_its_fields(read_input):
    content = encode_parquet({"tags": [{"rack": 1, "host": "a"}], "x": [2.5]})
    assert read_input(content, key="tags").keys == ["tags.host=a,tags.rack=1"]


def test_messages_have_composite_keys(write_input, encode_table):
    content = encode_table({"host": ["a", "b"], "cpu": [0, None], "x": [1.5, 2.5]})
    with open_input_file(write_input(content)) as file:
        keys = [key for batch in file.read_messages(["host", "cpu"]) for key in batch.keys]
    assert keys == ["host=a,cpu=0", "host=b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"explode": "x"}, "explode='x' applies only to messages"),
        ({"where": ("z=1",)}, "where='z' is not a column"),
        ({"include": ("z",)}, "include='z' is not a column"),
        ({"key": ("k", "x"), "columns": ["x"]}, "also in columns"),
    ],
)
def test_errors_name_option(read_input, encode_table, options, message):
    with pytest.raises(FarpointError, match=message):
        read_input(encode_table({"k": ["a"], "x": [1.5]}), **options)
