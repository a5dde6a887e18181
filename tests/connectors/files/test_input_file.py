import gzip
import io
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest

from farpoint.connectors.files.input_file import open_input_file
from farpoint.connectors.files.json_lines_reader import JsonLinesReader
from farpoint.engine.errors import FarpointError


def make_parquet(columns):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), file, row_group_size=2)
    return file.getvalue()


PARQUET = make_parquet(
    {
        "id": pa.array(["007", "7", None, "7"]).dictionary_encode(),
        "m": [{"x": 0.1}, {"x": None}, {"x": 3.0}, {"x": 4.0}],
        "y": [Decimal("0.3"), Decimal(1), Decimal(2), Decimal(5)],
        "note": ["a", "b", "c", "d"],
    }
)
JSON_LINES = """{"id": "007", "m": {"x": 0.1}, "y": "0.3", "note": "a"}
{"id": 7, "m": {"x": null}, "y": 1, "note": "b"}
{"m": {"x": 3}, "y": 2, "note": "c"}
{"y": 5, "id": 7, "m": {"x": 4}}
"""
FORMATS = {
    "csv": "id;m.x;y;note\n007;0,1;0,3;a\n7;;1;b\n;3;2;c\n7;4;05;\n",
    "json lines": JSON_LINES,
    "gzipped json lines": gzip.compress(JSON_LINES.encode()),
    "parquet": PARQUET,
    "gzipped parquet": gzip.compress(PARQUET),
}


@pytest.mark.parametrize("file_format", FORMATS)
def test_all_formats_yield_same_records_directly_and_as_messages(
    read_input, write_input, file_format
):
    with open_input_file(write_input(FORMATS[file_format])) as input_file:
        messages = [value for batch in input_file.read_messages() for value in batch.values]
    for content in (FORMATS[file_format], b"\n".join(messages)):
        actual = read_input(content, key="id", on_missing="reject")
        assert (actual.columns, actual.excluded_columns) == (["m.x", "y"], ["note"])
        assert (actual.keys, actual.points) == (["007", None, "7"], [[0.1, 0.3], [3, 2], [4, 5]])
        [(line, reason)] = actual.skipped.items()
        assert actual.lines == [line - 1, line + 1, line + 2]
        assert "m.x" in reason


@pytest.mark.parametrize("file_format", FORMATS)
def test_messages_include_keys(write_input, file_format):
    with open_input_file(write_input(FORMATS[file_format])) as input_file:
        assert [key for batch in input_file.read_messages("ID") for key in batch.keys] == [
            "007",
            "7",
            None,
            "7",
        ]


@pytest.mark.parametrize(
    ("content", "message_format", "is_message_file"),
    [
        ("[1, 2]\n[3, 4]\n", None, True),
        ("# comment\ncpu,host=a idle=1,user=2 1772409600\n", None, True),
        ("1.5\n2.5\n", "json", True),
        ("1.5\n2.5\n", None, False),
        ("[m],[kg]\n1,2\n3,4\n", None, False),
    ],
)
def test_lines_of_messages_select_message_reader(
    write_input, content, message_format, is_message_file
):
    with open_input_file(write_input(content)) as input_file:
        reader = input_file._create_reader(message_format)
    assert isinstance(reader, JsonLinesReader) == is_message_file


def test_json_line_numbers_count_empty_and_invalid_lines(read_input):
    actual = read_input('\n{"a": 1}\r\n  \nnot json\n{"a": 2}')
    assert (actual.lines, list(actual.skipped)) == ([2, 5], [4])


def test_parquet_lists_expand_to_columns(read_input):
    lists = [[1, 2], None, [3, 4], [5], [6, 7], [None, 8], [9, 10]]
    actual = read_input(make_parquet({"e": pa.array(lists, pa.list_(pa.float32()))}), ["e"])
    assert (actual.columns, actual.points) == (["e[0]", "e[1]"], [[1, 2], [3, 4], [6, 7], [9, 10]])
    assert list(actual.skipped) == [2, 4, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"a": 1},\n{"a"', "JSON array is malformed"),
        ('{\n  "a": 1\n}', "JSON document"),
        (PARQUET[:-20], "Parquet file cannot be read"),
        (make_parquet({"a": pa.array([], pa.int8())}), "no records"),
    ],
    ids=["array", "indented", "truncated parquet", "empty parquet"],
)
def test_errors_name_cause(read_input, content, message):
    with pytest.raises(FarpointError, match=message):
        read_input(content)


@pytest.mark.parametrize("indent", [None, 2])
def test_json_array_yields_one_record_per_object(read_input, indent):
    actual = read_input(
        json.dumps([{"x": 1, "y": "a\nb"}, {"x": "no"}, {"x": 3}], indent=indent), ["x"]
    )
    assert (actual.points, actual.lines, list(actual.skipped)) == ([[1], [3]], [1, 3], [2])
