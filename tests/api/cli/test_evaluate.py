"""`farpoint evaluate` compared with `farpoint detect`."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from farpoint.cli.commands import run
from farpoint.cli.options import job_file
from farpoint.engine.errors import FarpointError
from farpoint.jobs.local import labeled_dataset

PUMP_ARGUMENTS = "pumps.csv --key pump --columns x,y -k 5 --window 100"


def get_detected_rows(invoke_command, options):
    return [report["source"]["line"] - 2 for report in invoke_command(f"detect {options}").results]


@pytest.mark.parametrize("radius", ["", "--radius 0.9", "--radius 0.3 --radius-factor 3"])
def test_metrics_match_detect_output(invoke_command, pumps, radius):
    options = f"{PUMP_ARGUMENTS} {radius} --incident-gap 10"
    summary = invoke_command(f"evaluate {options} --label fault --time when --sweep-records 0").last
    current, rows = summary["given"], get_detected_rows(invoke_command, options)
    true_positive_count = int(pumps.labels[rows].sum())
    assert (summary["records"], summary["keys"], summary["skipped"]) == (1_499, 2, 1)
    assert (current["reports"], current["per_record"]["found"]) == (len(rows), true_positive_count)
    assert current["per_record"]["precision"] == true_positive_count / len(rows)
    assert current["per_record"]["recall"] == true_positive_count / pumps.labels.sum()
    assert current["per_event"]["found"] == sum(
        any(start <= row <= end and pumps.keys[row] == key for row in rows)
        for start, end, key in pumps.periods
    )
    incidents = invoke_command(f"detect {options} --emit incidents").results
    peak_scores = sorted(
        incident["peak_score"] for incident in incidents if incident["status"] == "closed"
    )
    assert current["incidents"] == len(peak_scores)
    assert [report["score"] for report in summary["worst"]] == peak_scores[::-1][:10]
    reports = invoke_command(f"detect {options} --time when").results
    assert all(report in reports for report in summary["worst"])


def test_delay_ends_at_record_that_triggers_first_report(invoke_command):
    values = [0, 0, 9, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 20, 0]
    labels = [0, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 1, 0]
    rows = zip(range(0, 900, 60), values, labels, strict=True)
    Path("x.csv").write_text("at,x,bad\n" + "".join("%d,%d,%d\n" % row for row in rows))  # noqa: UP031
    summary = invoke_command(
        "evaluate x.csv --label bad --time at --radius 1 -k 1 --window 6 --slide 1"
    ).last
    assert summary["given"]["per_event"]["missed"] == 1
    # The first event waits for the warm-up to end, at position 5.
    assert summary["given"]["delay"] == {
        "median_records": 2.5,
        "max_records": 4,
        "median_seconds": 150,
    }


@pytest.mark.parametrize("options", ["--radius 40", "--radius-factor 9 --sweep-records 1000"])
def test_recommended_options_reproduce_reported_metrics(invoke_command, pumps, options):
    output = invoke_command(
        f"evaluate {PUMP_ARGUMENTS} --label fault --job job.toml --missing -200 {options}"
    )
    recommended = output.last["recommended"]
    assert output.last["given"]["per_record"]["f1"] == 0
    assert recommended["per_record"]["f1"] > 0.7
    [flags] = re.findall("Recommended: (.*)", output.stderr)
    rows = get_detected_rows(invoke_command, f"pumps.csv --key pump --columns x,y {flags}")
    assert (len(rows), pumps.labels[rows].sum()) == (
        recommended["reports"],
        recommended["per_record"]["found"],
    )
    job = job_file.read_job_file(Path("job.toml"), run.command).options
    assert (job.pop("columns"), job.pop("key"), job.pop("missing")) == (
        "x,y",
        ["pump"],
        ["-200"],
    )
    assert job.pop("source") + "-outliers" == job.pop("sink")
    assert list(job.values()) == flags.split()[1::2]


def test_without_labels_radius_grows_only_to_meet_max_reported(invoke_command, pumps):
    small_radius_summary = invoke_command(
        f"evaluate {PUMP_ARGUMENTS} --radius 0.2 --max-reported 3"
    ).last
    assert small_radius_summary["given"]["report_share"] > 0.5
    assert 0.01 < small_radius_summary["recommended"]["report_share"] <= 0.03
    assert small_radius_summary["given"]["per_record"] is None
    large_radius_summary = invoke_command(f"evaluate {PUMP_ARGUMENTS} --radius 40").last
    assert large_radius_summary["recommended"] == large_radius_summary["given"]
    grid = {
        (trial["settings"]["k"], trial["settings"]["window"])
        for trial in large_radius_summary["sweep"]["shapes"]
    }
    assert grid == {(k, window) for k in (1, 2, 5, 10) for window in (25, 100, 400)}


def test_sweep_uses_segment_with_most_events(invoke_command):
    values, labels = np.random.default_rng(0).normal(size=(6_000, 2)), np.zeros(6_000)
    values[[900, 5_000, 5_200, 5_400], 0], labels[[900, 5_000, 5_200, 5_400]] = 30, 1
    np.savetxt("x.csv", np.c_[values, labels], "%.3f", ",")
    summary = invoke_command("evaluate x.csv --label c3 --window 100 --sweep-records 1000").last
    assert summary["sweep"]["records"] == 1_000
    assert summary["sweep"]["radii"][0]["per_event"]["found"] == 3
    assert summary["recommended"]["per_event"]["found"] == 4


def test_recording_is_evaluated_like_its_topic(invoke_command, pumps):
    entries = [
        {
            "partition": int(key == "b"),
            "offset": offset,
            "timestamp": 1_700_000_000_000 + 1_000 * offset,
            "key": key,
            "value": json.dumps({"v": point, "label": label}),
        }
        for offset, (key, point, label) in enumerate(
            zip(pumps.keys.tolist(), pumps.points.tolist(), pumps.labels.tolist(), strict=True)
        )
    ]
    header = {"farpoint_recording": 1, "topic": "pumps", "partitions": 2}
    Path("r.jsonl").write_text("".join(json.dumps(line) + "\n" for line in [header, *entries]))
    options = "r.jsonl --columns v -k 5 --window 100"
    summary = invoke_command(f"evaluate {options} --label label --job job.toml").last
    reports = invoke_command(f"detect {options}").results
    assert summary["given"]["reports"] == len(reports)
    assert summary["worst"][0] == max(reports, key=lambda report: report["score"])
    assert summary["given"]["delay"]["median_seconds"] >= 1
    job = tomllib.loads(Path("job.toml").read_text())
    assert (job["source"], job["columns"]) == ("kafka://localhost:9092/pumps", ["v"])
    assert "key" not in job
    Path("labels").write_text("0\n" * 1_500)
    with pytest.raises(FarpointError, match="several partitions"):
        invoke_command(f"evaluate {options} --label-file labels")


@pytest.mark.parametrize(
    ("options", "expected_pattern"),
    [
        ("--label fault --periods pumps.csv", "only one of"),
        ("--max-reported nan", "not a finite number"),
        ("--normal 0", "requires --label"),
        ("--report pumps.csv", "would be overwritten"),
        ("--job nowhere/job.toml", "not a directory"),
        ("--label when", "--normal"),
        ("--label fault --normal 0,1", "No record is labeled"),
        ("--label fault --normal fine", "Every record is labeled"),
        ("--key when", "No record could be classified"),
    ],
)
def test_invalid_options_raise_descriptive_error(invoke_command, pumps, options, expected_pattern):
    with pytest.raises(Exception, match=expected_pattern):
        invoke_command(f"evaluate {PUMP_ARGUMENTS} {options}")


def test_dataset_above_size_limit_is_rejected(invoke_command, pumps, monkeypatch):
    monkeypatch.setattr(labeled_dataset, "MAX_VALUES", 2_000)
    with pytest.raises(FarpointError, match="more than 1,000 records"):
        invoke_command(f"evaluate {PUMP_ARGUMENTS}")
