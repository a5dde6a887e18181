"""Fixtures that write input files, and read them with the readers or `farpoint detect`."""

import json
import math
from types import SimpleNamespace

import pytest

from farpoint.connectors.files.input_file import open_input_file
from support.cli import run_farpoint

READER_OPTIONS = {"sample_size", "missing", "sheet", "date_order"}


@pytest.fixture
def write_input(tmp_path):
    """Return a function that writes text or bytes to a temporary file and returns its path."""

    def write_file(content):
        path = tmp_path / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write_file


def decode_rows(batch, text_column_count):
    """Yield each row as a list, with None for a missing number."""
    numeric_column_count = batch.points.shape[1] - text_column_count
    for point in batch.points.tolist():
        numbers = [None if math.isnan(value) else value for value in point[:numeric_column_count]]
        yield numbers + [batch.texts[int(code)] for code in point[numeric_column_count:]]


@pytest.fixture
def read_input(write_input):
    """Return a function that reads file content and returns all parsed data as plain lists."""

    def read_input(
        content,
        columns=None,
        key=None,
        decimal=None,
        text="named",
        *,
        time=(),
        label=None,
        **options,
    ):
        reader_options = {name: options.pop(name) for name in READER_OPTIONS & options.keys()}
        with open_input_file(write_input(content), decimal, **reader_options) as input_file:
            records = input_file.read_records(columns, key, text, time=time, label=label, **options)
            batches = list(records.batches)
        assert all(len(set(batch.keys)) == len(batch.keys) for batch in batches)
        return SimpleNamespace(
            columns=records.columns,
            excluded_columns=records.excluded_columns,
            keys=[batch.keys[index] for batch in batches for index in batch.key_index],
            points=[
                point
                for batch in batches
                for point in decode_rows(batch, records.text_column_count)
            ],
            warnings=records.warnings,
            times=[
                timestamp
                for batch in batches
                if batch.times is not None
                for timestamp in batch.times.tolist()
            ],
            fields=[
                json.loads(text)
                for batch in batches
                if batch.fields is not None
                for text in batch.fields
            ],
            filtered_count=sum(batch.filtered_count for batch in batches),
            labels=[value for batch in batches if label for value in batch.labels],
            lines=[line for batch in batches for line in batch.source_ids[:, 0].tolist()],
            skipped={
                source_id[0]: reason for batch in batches for source_id, reason in batch.rejects
            },
        )

    return read_input


@pytest.fixture
def run_detect():
    """Return a function that runs `farpoint detect` and returns results and stderr lines."""

    def run_command(path, options, expected_exit_code=0):
        process = run_farpoint("detect", path, *options.split())
        assert process.returncode == expected_exit_code, process.stderr
        return list(map(json.loads, process.stdout.splitlines())), process.stderr.splitlines()

    return run_command
