"""recording-v1.jsonl was written by the first release of the format, and must always open."""

import gzip
import json
from pathlib import Path

import pytest

from farpoint.connectors.files.input_file import open_input_file
from farpoint.engine.errors import FarpointError

FIXTURE = Path(__file__).parents[2] / "fixtures" / "recording-v1.jsonl"
HEADER = '{"farpoint_recording": 1, "topic": "t", "partitions": 2}\n'


def make_line(partition, offset, timestamp, key="a"):
    source_fields = {"partition": partition, "offset": offset, "timestamp": timestamp}
    return json.dumps(source_fields | {"key": key, "value": '{"x": 1}'}) + "\n"


def read_source_ids(path):
    with open_input_file(path) as input_file:
        records = input_file.read_records()
        return [
            source_id for batch in records.batches for source_id in batch.source_ids.tolist()
        ], records.warnings


def test_reads_format_version_1(run_detect):
    (report,), warnings = run_detect(FIXTURE, "--radius 5 -k 3 --window 10 --slide 5")
    assert (report["key"], report["position"], report["values"]) == ("b", 12, {"rpm": 99})
    assert report["source"] == {"topic": "readings", "partition": 1, "offset": 12}
    assert "Skipped partition 0, offset 15: no value (a tombstone)" in warnings


def test_records_are_ordered_by_partition_max_time_then_partition_then_offset(write_input):
    lines = [
        make_line(1, 0, 10),
        make_line(1, 1, 30),
        make_line(1, 2, 5),
        make_line(0, 7, 10),
        make_line(0, 9, 20),
    ]
    expected = [[0, 7], [1, 0], [0, 9], [1, 1], [1, 2]]
    assert read_source_ids(write_input(HEADER + "".join(lines))) == (expected, ())
    with open_input_file(write_input(HEADER + "".join(lines))) as input_file:
        (batch,) = input_file.read_records().batches
    assert (batch.keys, batch.times.tolist()) == (["a"], [10, 10, 20, 30, 5])


def test_reads_recording_with_bom_and_crlf(write_input):
    header = '\ufeff{"topic": "t", "farpoint_recording": 1}\n'
    assert read_source_ids(write_input((header + make_line(0, 4, 1)).replace("\n", "\r\n"))) == (
        [[0, 4]],
        (),
    )


def test_reads_truncated_recording(write_input):
    text = HEADER + make_line(0, 0, 1) + make_line(0, 1, 1)[:20]
    for content in (text, gzip.compress(text.encode())[:-8]):
        actual, warnings = read_source_ids(write_input(content))
        assert actual == [[0, 0]]
        assert "Line 3, the last, is truncated and was skipped." in warnings


@pytest.mark.parametrize(
    ("text", "error_pattern"),
    [
        (HEADER, "no messages"),
        (HEADER.replace("1", "2") + make_line(0, 0, 1), "format 2.*Upgrade"),
        (
            HEADER + make_line(0, 0, 1) + make_line(-1, 0, 1) + make_line(0, 1, 1),
            "Line 3 .* corrupt",
        ),
        (
            HEADER
            + "".join(make_line(0, offset, offset, f"uuid-{offset}") for offset in range(200)),
            "--key",
        ),
        ("".join(make_line(0, offset, offset) for offset in range(5)), "no recording header"),
    ],
    ids=["empty", "newer version", "corrupt", "unique keys", "no header"],
)
def test_invalid_recording_raises_error(write_input, text, error_pattern):
    with pytest.raises(FarpointError, match=error_pattern):
        read_source_ids(write_input(text))
