import io
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from farpoint.engine.errors import FarpointError

ROWS = [
    {
        "id": f"r-{row}",
        "day": "2026-03-01",
        "mode": ["idle", "run", None, "a, b"][row % 4],
        "rpm": row,
        "on": row % 2 == 0,
        "code": row % 3,
    }
    for row in range(12)
]


def to_csv(rows):
    def format_cell(value):
        return "" if value is None else json.dumps(value)

    return "\n".join(
        [",".join(rows[0]), *(",".join(map(format_cell, row.values())) for row in rows)]
    )


def to_json_lines(rows):
    rows_without_nulls = (
        {name: value for name, value in row.items() if value is not None} for row in rows
    )
    return "\n".join(map(json.dumps, rows_without_nulls))


def to_parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


@pytest.fixture(params=[to_csv, to_json_lines, to_parquet])
def content(request):
    return request.param(ROWS)


def test_named_text_columns_come_last(read_input, content):
    actual = read_input(content, ["mode", "rpm", "on", "code:text"])
    assert actual.columns == ["rpm", "mode", "on", "code"]
    assert actual.points == [
        [row["rpm"], row["mode"] or "", json.dumps(row["on"]), str(row["code"])] for row in ROWS
    ]


def test_text_columns_are_excluded_unless_named(read_input, content):
    assert read_input(content).columns == ["rpm", "code"]


def test_category_inference_excludes_ids_and_dates(read_input, content):
    actual = read_input(content, text="categories")
    assert (actual.columns, actual.excluded_columns) == (
        ["rpm", "code", "mode", "on"],
        ["id", "day"],
    )


def test_record_without_values_is_rejected(read_input, content):
    actual = read_input(content, ["mode"], key="on")
    assert actual.points == [["idle"], ["run"], ["a, b"]] * 3
    assert actual.keys == ["true", "false", "false"] * 3
    assert list(actual.skipped.values()) == ["no value"] * 3


def test_text_only_rule_reads_numbers_as_text(read_input, content):
    assert read_input(content, ["code"], text="only").points[:3] == [["0"], ["1"], ["2"]]


def test_per_row_parser_preserves_text(read_input):
    actual = read_input('x,mode\n1,a\n(2), b\n\n3,"c\nd"\n4,e,f\n5\nn/a,a\n6,a\n', ["x", "mode"])
    assert actual.points == [[1, "a"], [-2, "b"], [3, "c\nd"], [5, ""], [6, "a"]]
    assert list(actual.skipped) == [7, 9]


def test_column_with_leading_missing_values_is_numeric(read_input):
    actual = read_input("x,y\n" + "1,n/a\n" * 150 + "1,2\n", ["x", "y"])
    assert actual.points == [[1, 2]]


def test_single_text_column_keeps_all_values(read_input):
    words = ["total", *(f"word {letter}" for letter in "abcdefghijklmnop"), "1984", "none", "z"]
    actual = read_input("\n".join(["title", *words[:3], "", *words[3:]]), text="only")
    assert (actual.columns, actual.points) == (["title"], [[word] for word in words])


def test_nested_text_fields_are_optional(read_input):
    lines = '{"x": 1, "m": {"a": "p", "b": "q"}}\n{"x": 2}\n{"x": 3, "m": {"a": 1.50}}\n'
    assert read_input(lines, ["x", "m.a:text", "m.b:text"]).points[1] == [2, "", ""]
    assert read_input(lines, ["x", "m.a:text"]).points == [[1, "p"], [2, ""], [3, "1.50"]]


def test_text_only_rule_requires_text_column(read_input):
    with pytest.raises(FarpointError, match="No column contains text"):
        read_input("x,y\n1,2\n", text="only")
