"""`farpoint evaluate` on per-key columns, missing values and items, compared with `detect`."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from farpoint.connectors.files import input_file
from farpoint.engine.evaluation import trials
from support.mixed_messages import MIXED_OPTIONS, generate_mixed_messages, write_json_lines

MESSAGES = generate_mixed_messages(400, seed=2)
ARGUMENTS = f"mixed.jsonl {MIXED_OPTIONS}"


@pytest.fixture(autouse=True)
def _write_messages(tmp_path):
    write_json_lines(tmp_path / "mixed.jsonl", MESSAGES)


def count_hits(reports):
    sources = (report["source"] for report in reports)
    return sum(MESSAGES[source["line"] - 1]["r"][source["item"]]["bad"] for source in sources)


def assert_matches_detect(invoke_command, summary, options):
    reports = invoke_command(f"detect {options}").results
    incidents = invoke_command(f"detect {options} --emit incidents").results
    peak_scores = sorted(each["peak_score"] for each in incidents if each["status"] == "closed")
    given = summary["given"]
    assert (given["reports"], given["incidents"]) == (len(reports), len(peak_scores))
    assert [report["score"] for report in summary["worst"]] == peak_scores[::-1][:10] != []
    assert all(report in reports for report in summary["worst"])
    return reports


@pytest.mark.parametrize("radius", ["", "--radius 0.7", "--shingle 2"])
@pytest.mark.parametrize("is_split", [False, True])
def test_reports_match_detect(invoke_command, monkeypatch, radius, is_split):
    if is_split:
        monkeypatch.setattr(input_file, "CHUNK_BYTES", 5_000)
        monkeypatch.setattr(trials, "_VALUES_PER_BATCH", 70)
    options = f"{ARGUMENTS} -k 5 --window 100 --incident-gap 5 {radius}"
    output = invoke_command(f"evaluate {options} --label r.bad --sweep-records 0")
    reports = assert_matches_detect(invoke_command, output.last, options)
    assert output.last["given"]["per_record"]["found"] == count_hits(reports)
    assert output.last["columns"][-2:] == ["r.reads", "r.writes"]
    assert "Using the new column r.writes" in output.stderr


@pytest.mark.parametrize("options", ["", "--sweep-records 500", "--radius 40"])
def test_recommendation_reproduces_in_detect(invoke_command, options):
    outputs = "--job job.toml --report out.html"
    output = invoke_command(f"evaluate {ARGUMENTS} --window 100 --label r.bad {outputs} {options}")
    [flags], recommended = (
        re.findall("Recommended: (.*)", output.stderr),
        output.last["recommended"],
    )
    reports = invoke_command(f"detect {ARGUMENTS} {flags}").results
    assert len(reports) == recommended["reports"]
    assert count_hits(reports) == recommended["per_record"]["found"] > 0
    assert "columns" not in tomllib.loads(Path("job.toml").read_text())
    html = Path("out.html").read_text()
    assert all(name in html for name in output.last["columns"])
    assert not re.search(r"\bnan\b", html)


def test_label_file_has_a_label_for_each_selected_item(invoke_command):
    labels = [item["bad"] for message in MESSAGES for item in message["r"] if item["site"] == "a"]
    Path("labels").write_text("".join(f"{label:d}\n" for label in labels))
    options = f"evaluate {ARGUMENTS} -k 5 --window 100 --sweep-records 0"
    expected = invoke_command(f"{options} --label r.bad").last["given"]
    assert invoke_command(f"{options} --label-file labels").last["given"] == expected


def test_table_with_empty_cells_matches_detect(invoke_command):
    rng = np.random.default_rng(0)
    points = rng.standard_t(3, size=(2_500, 2)).round(2)
    points[300:][rng.random(2_200) < 0.3, 1] = np.nan
    lines = (f"{x},{y},{rng.choice(['on', 'off'])}\n" for x, y in points)
    Path("x.csv").write_text("x,y,mode\n" + "".join(lines).replace("nan", ""))
    for columns in ("--columns x,y,mode --on-missing fill", ""):
        options = f"x.csv -k 5 --window 200 {columns}"
        outputs = "--job job.toml --report out.html --sweep-records 0"
        summary = invoke_command(f"evaluate {options} {outputs}").last
        assert (summary["records"], summary["skipped"]) == (2_500, 0)
        assert_matches_detect(invoke_command, summary, options)
        assert tomllib.loads(Path("job.toml").read_text())["on_missing"] == "fill"
        assert not re.search(r"\bnan\b", Path("out.html").read_text())


def test_format_times_are_used_where_records_have_them(invoke_command):
    values = np.random.default_rng(0).normal(size=300).round(2)
    values[200] = 50
    times = [1_700_000_000 + 3_600 * row for row in range(300)]
    Path("x.txt").write_text(
        "".join(
            f"cpu,host=a load={value}{f' {time}000000000' if row % 7 else ''}\n"
            for row, (value, time) in enumerate(zip(values, times, strict=True))
        )
    )
    Path("periods.csv").write_text(f"{times[199]},{times[201]}\n")
    options = "x.txt -k 3 --window 100 --radius 5"
    summary = invoke_command(f"evaluate {options} --periods periods.csv --report out.html").last
    assert_matches_detect(invoke_command, summary, options)
    assert summary["worst"][0]["time"] == 1_000 * times[200]
    assert summary["given"]["incidents_per_day"] == pytest.approx(24 / 298)
    assert summary["given"]["per_event"]["found"] == 1
