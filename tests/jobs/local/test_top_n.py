"""`farpoint top FILE`."""

import csv
import json
import math

import numpy as np
import pytest

from farpoint.connectors.files import input_file
from farpoint.engine.config.top_n import TopSettings
from farpoint.engine.errors import FarpointError
from farpoint.jobs.local.top_n import FileTopNJob
from support.cli import assert_fails_with, run_farpoint
from support.mixed_messages import (
    MIXED_OPTIONS,
    compute_mixed_ranking,
    generate_mixed_messages,
    write_json_lines,
)
from support.reference.mixed_type_ranking import (
    expected_ranking,
    mixed_distances,
    printed,
    pump_rows,
)

ROWS = [*pump_rows(600, seed=1), pump_rows(1, seed=2)[0] | {"pump": "rare"}]
COLUMNS = {"numbers": ["rpm", "temp", "volts"], "texts": ["mode"]}


@pytest.fixture(scope="module")
def pumps_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("top") / "pumps.csv"
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(ROWS[0]))
        writer.writeheader()
        writer.writerows([*ROWS, ROWS[0] | {"rpm": "fast"}])
    return path


def compute_expected_ranking():
    sources = [{"line": line} for line in range(2, len(ROWS) + 2)]
    return expected_ranking(ROWS, sources, key="pump", **COLUMNS, n=12, k=3)


@pytest.mark.parametrize(
    ("name", "first_score", "last_score"),
    [
        ("mammography", 0.901611, 0.189032),
        ("shuttle", 0.952480, 0.287500),
        ("http", 0.404724, 0.086908),
    ],
)
def test_public_dataset_has_known_scores(shared_data_directory, name, first_score, last_score):
    results = printed(run_farpoint("top", shared_data_directory / f"batch/{name}.csv.gz"))
    assert [result["rank"] for result in results] == list(range(1, 31))
    assert [round(results[rank]["score"], 6) for rank in (0, 29)] == [first_score, last_score]


def test_kdd_ranking_includes_text_columns(shared_data_directory):
    process = run_farpoint("top", shared_data_directory / "batch/kdd_tcp.csv.gz", "-n", 1)
    (result,) = printed(process)
    assert list(result["values"])[-3:] == ["protocol_type", "service", "flag"]
    assert len(result["values"]) == 41


@pytest.mark.parametrize("method", ["", "--pivot peak --pivots 2 --no-pre-cutoff --block 7"])
def test_keyed_ranking_with_text_matches_brute_force(pumps_path, method):
    process = run_farpoint("top", pumps_path, "--key", "pump", "-n", 12, "-k", 3, *method.split())
    assert printed(process) == compute_expected_ranking()
    stderr_lines = process.stderr.splitlines()
    assert stderr_lines[0] == "Using 4 feature columns: rpm, temp, volts; as text, mode."
    assert stderr_lines[1] == "Excluded (neither numeric nor categorical in the first records): id."
    assert stderr_lines[3].startswith("Skipped line 603")
    assert stderr_lines[4].startswith("601 records, 6 keys, 60 ranked")
    assert stderr_lines[5].startswith("Skipped 1 key with 1 record")


def test_ranking_is_independent_of_batch_size(pumps_path, monkeypatch):
    monkeypatch.setattr(input_file, "CHUNK_BYTES", 97)
    with input_file.open_input_file(str(pumps_path)) as opened_file:
        source = opened_file.read_records(None, "pump", "categories")
        job = FileTopNJob(source, TopSettings(n=12, k=3), memory_limit_bytes=1 << 30)
        assert len(list(job.load_records(opened_file))) > 100
    progress_counts = []
    messages = [
        message for group in job.rank_keys(progress_counts.append) for message in group.messages
    ]
    assert list(map(json.loads, messages)) == compute_expected_ranking()
    assert (progress_counts == sorted(progress_counts), progress_counts[-1]) == (True, len(ROWS))


@pytest.mark.parametrize("chunk_bytes", [700, 1 << 20])
def test_each_key_is_ranked_in_its_own_columns(invoke_command, tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(input_file, "CHUNK_BYTES", chunk_bytes)
    messages = generate_mixed_messages(300, seed=1)
    write_json_lines(tmp_path / "mixed.jsonl", messages)
    output = invoke_command(f"top mixed.jsonl {MIXED_OPTIONS} -n 12 -k 3")
    sources = [{"line": line} for line in range(1, 301)]
    assert output.results == compute_mixed_ranking(messages, sources, n=12, k=3)
    filtered_count = sum(item["site"] == "b" for message in messages for item in message["r"])
    assert f"{filtered_count} filtered by --where" in output.stderr
    assert "Using the new columns r.reads, r.writes." in output.stderr


@pytest.mark.parametrize(
    ("options", "expected_values"),
    [("", {"x": 90}), ("--columns x,y", {"x": 0, "y": 7}), ("--metric cosine", {"x": 0, "y": 7})],
)
def test_record_with_empty_cell_is_ranked_unless_missing_values_are_rejected(
    invoke_command, tmp_path, options, expected_values
):
    (tmp_path / "x.csv").write_text("x,y\n" + "1,2\n2,3\n2,2\n" * 4 + "90,\n0,7\n1,\n")
    (result,) = invoke_command(f"top x.csv -n 1 -k 2 --scale none {options}").results
    assert result["values"] == expected_values


def test_oversized_file_is_rejected_before_reaching_memory_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(input_file, "CHUNK_BYTES", 10_000)
    path = tmp_path / "large.csv"
    path.write_text("1,2\n" * 1_000_000)
    with input_file.open_input_file(str(path)) as opened_file:
        job = FileTopNJob(opened_file.read_records(), TopSettings(), memory_limit_bytes=1 << 20)
        with pytest.raises(FarpointError, match="too large"):
            list(job.load_records(opened_file))
    assert job.record_buffer.estimated_bytes < 1 << 20


@pytest.mark.parametrize("limit_bytes", [math.nan, math.inf, 0, -1])
def test_invalid_memory_limit_is_rejected(pumps_path, limit_bytes):
    with (
        input_file.open_input_file(str(pumps_path)) as opened_file,
        pytest.raises(FarpointError, match=f"{limit_bytes} bytes, is not a positive, finite"),
    ):
        FileTopNJob(opened_file.read_records(), TopSettings(), limit_bytes)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-n 2", [(4, 0.8), (3, 0.3)]),
        ("-n 2 --scale none", [(4, 8), (3, 3)]),
        ("-n 2 --scale none --score sum", [(4, 14), (3, 5)]),
        ("--radius 2.5", [(4, 8), (3, 3)]),
        ("--radius 100", []),
    ],
)
def test_scores_match_definitions_on_standard_input(options, expected):
    results = printed(run_farpoint("top", "-", "-k", 2, *options.split(), stdin="0\n1\n2\n4\n10\n"))
    assert [(result["position"], round(result["score"], 9)) for result in results] == expected


def test_levenshtein_metric_ranks_by_edit_distance():
    csv_text = "word,uses\nkitten,1\nmitten,2\nbitten,3\nsitting,4\nxylophone,5\n"
    results = printed(
        run_farpoint("top", "-", "--metric", "levenshtein", "-k", 1, "-n", 2, stdin=csv_text)
    )
    assert [(result["values"]["word"], result["score"]) for result in results] == [
        ("xylophone", 8),
        ("sitting", 3),
    ]


def test_detect_uses_explicitly_selected_text_column(pumps_path):
    options = ("--radius", 0.5, "-k", 8, "--window", len(ROWS), "--columns", "mode,rpm")
    reports = printed(run_farpoint("detect", pumps_path, *options))
    distances = mixed_distances(ROWS, ["rpm"], ["mode"], scaled=False)
    neighbor_counts = (distances <= 0.5).sum(axis=1) - 1
    outliers = np.flatnonzero(neighbor_counts < 8).tolist()
    assert outliers
    assert [(report["position"], report["values"]) for report in reports] == [
        (row, {"rpm": ROWS[row]["rpm"], "mode": ROWS[row]["mode"]}) for row in outliers
    ]


@pytest.mark.parametrize(
    ("options", "expected_substring"),
    [
        ("-k 601", "at least 602"),
        ("--key id", "Each of the 601 keys"),
        ("--memory 0.000001", "too large"),
    ],
)
def test_errors_after_reading_input(pumps_path, options, expected_substring):
    process = run_farpoint("top", pumps_path, *options.split())
    assert (process.returncode, process.stdout) == (1, "")
    assert expected_substring in process.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("options", "expected_substring"),
    [
        ("-n 0", "n=0"),
        ("--method fastest --pivots 2", "--pivots"),
        ("--metric levenshtein", "requires one text column"),
        ("--metric cosine --columns rpm,mode", "text"),
        ("--since 2026-01-01", "--since"),
        ("out.csv", "'out.csv'"),
    ],
)
def test_invalid_options_are_rejected(pumps_path, options, expected_substring):
    assert_fails_with(run_farpoint("top", pumps_path, *options.split()), expected_substring)
