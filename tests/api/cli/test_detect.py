"""`farpoint detect` with count windows, and its terminal output."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from farpoint import Reporter
from farpoint.cli.console.result_table import ResultPrinter
from support.cli import start_command

SMALL_WINDOW_OPTIONS = "--radius 1 -k 1 --window 3 --slide 2"


@pytest.mark.parametrize(
    ("stream", "options", "window_count", "first_count", "total_count"),
    [
        ("tao", "--window 10000 --slide 500 --radius 1.9", 1_131, 169, 66_732),
        ("fc", "--window 10000 --slide 500 --radius 525", 1_143, 1_248, 34_040),
        ("gauss", "--window 100000 --slide 5000 --radius 0.028", 181, 804, 150_617),
        ("hpc", "--window 100000 --slide 5000 --radius 6.5", 181, 741, 124_535),
    ],
)
def test_public_streams_match_known_outlier_counts(
    run_detect, shared_data_directory, stream, options, window_count, first_count, total_count
):
    results, _ = run_detect(
        shared_data_directory / f"streams/{stream}.csv.gz", f"{options} -k 50 --emit windows"
    )
    outlier_counts = [len(window["outliers"]) for window in results if not window["partial"]]
    assert (len(outlier_counts), outlier_counts[0], sum(outlier_counts)) == (
        window_count,
        first_count,
        total_count,
    )


def test_haversine_uses_degrees_and_kilometers(run_detect, write_input):
    cities_csv = (
        "place,lat,lon\nParis,48.86,2.35\nnowhere,91,0\nLondon,51.51,-0.13\nRome,41.9,12.5\n"
    )
    results, stderr_lines = run_detect(
        write_input(cities_csv), "--metric haversine --radius 400 -k 1"
    )
    [rome] = results
    assert (rome["source"], rome["position"]) == ({"line": 5}, 2)
    assert rome["score"] == pytest.approx(1_106 / 400, rel=0.01)
    assert stderr_lines[2].startswith("Skipped line 3")


def test_earthquake_dataset_needs_no_preprocessing(run_detect, shared_data_directory):
    options = "--metric haversine --columns latitude,longitude --radius 1000 -k 1"
    results, stderr_lines = run_detect(shared_data_directory / "files/earthquakes.csv", options)
    assert stderr_lines[-1].startswith(f"23,412 records, {len(results):,} outliers, in")
    assert results


def test_prints_reports_skipped_lines_and_summary(run_detect, write_input):
    path = write_input("pump,x\n007,0\n7,50\n007,0\n\n007,oops\n007,0\n007,4\n")
    results, stderr_lines = run_detect(path, f"{SMALL_WINDOW_OPTIONS} --key pump")
    assert results == [
        {
            "key": "007",
            "position": 3,
            "cause": "arrival",
            "score": 4.0,
            "neighbors": 0,
            "values": {"x": 4.0},
            "source": {"line": 8},
            "explanation": [{"column": "x", "share": 1.0, "usual": 0.0}],
        }
    ]
    assert stderr_lines[:2] == [
        "Using 1 feature column: x.",
        "Skipped line 6: x: 'oops' is not a finite number",
    ]
    assert stderr_lines[2].startswith("5 records, 2 keys, 1 outlier, 1 line skipped")
    assert stderr_lines[3].startswith("1 record could not be classified")


def test_trailing_records_form_partial_window(run_detect, write_input):
    results, _ = run_detect(write_input("0\n0\n5\n5\n"), f"{SMALL_WINDOW_OPTIONS} --emit windows")
    assert results == [
        {"key": None, "start": 0, "end": 3, "outliers": [2], "partial": False},
        {"key": None, "start": 1, "end": 4, "outliers": [1], "partial": True},
    ]


@pytest.mark.parametrize("line_format", ["%d\n", '{"x": %d}\n'])
def test_stdin_is_processed_incrementally_and_sigint_exits_silently(line_format, tmp_path):
    with start_command(
        "detect",
        "-",
        *SMALL_WINDOW_OPTIONS.split(),
        temporary_directory=tmp_path,
        stdin=subprocess.PIPE,
    ) as process:
        for values, position in [((0, 0, 5), 2), ((20,), 3)]:
            process.stdin.write("".join(line_format % value for value in values))
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["position"] == position
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        assert len(process.stderr.read().strip().splitlines()) == 1


def test_closed_stdout_prints_no_error(write_input, tmp_path):
    with start_command(
        "detect",
        write_input("0\n5\n10\n15\n"),
        *SMALL_WINDOW_OPTIONS.split(),
        temporary_directory=tmp_path,
    ) as process:
        process.stdout.close()
        assert process.stderr.read() == "Using 1 feature column: c1.\n"


@pytest.mark.parametrize(
    ("options", "exit_code", "expected_substring"),
    [
        ("--lag 2000", 1, "lag=2000"),
        ("--radius 1 --metric taxi", 2, "'taxi'"),
        ("--radius nan", 1, "radius=nan"),
        ("--radius 1 --slide 2000", 1, "slide=2000"),
        ("--radius 1 --columns y", 1, "columns='y'"),
        ("--radius 1 --metric haversine", 1, "needs 2 columns"),
    ],
)
def test_errors_are_one_line(run_detect, write_input, options, exit_code, expected_substring):
    results, [error] = run_detect(write_input("x\n1\n"), options, exit_code)
    assert expected_substring in error
    assert not results


def test_table_escapes_control_characters(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    ResultPrinter().write([rb'{"key": "\u001b[2J", "values": {"x": 1.5}}', b"not \x07 json"])
    assert capsys.readouterr().out.splitlines() == [
        "key         values",
        r"\x1b[2J     x=1.5",
        r"not \x07 json",
    ]


def test_table_explains_results_by_main_columns(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    parts = zip("bac", (0.7, 0.25, 0.05), (2.0, "on", 3.0), strict=True)
    explanation = [dict(zip(("column", "share", "usual"), part, strict=True)) for part in parts]
    report = {"values": {"a": "off", "b": 9.5, "c": 3.1}, "explanation": explanation, "n": 1}
    ResultPrinter().write(
        [json.dumps(result).encode() for result in (report, report | {"values": {}})]
    )
    header, row, unrecognized_header, _ = capsys.readouterr().out.splitlines()
    assert (header, row) == ("n  why", "1  b=9.5, usually 2 (70%); a=off, usually on (25%)")
    assert unrecognized_header.split() == ["values", "explanation", "n"]
    ResultPrinter().write(
        [b'{"incident": 4, "columns": {"b": 0.9}, "peak_values": {"a": 1, "b": 2}}']
    )
    assert capsys.readouterr().out.splitlines()[1] == "4         b=2 (90%)"


def test_consecutive_reports_form_one_incident(run_detect, write_input):
    values = [0] * 4 + [10, 30, 0, 90] + [0] * 4 + [7]
    path = write_input("".join(f"{value},1\n" for value in values))
    options = "--radius 1 -k 1 --window 4 --slide 4 --emit incidents --incident-gap 3"
    results, stderr_lines = run_detect(path, options)
    fields = ("incident", "status", "count", "peak_score", "peak_position", "columns")
    assert [tuple(map(incident.get, fields)) for incident in results] == [
        (4, "open", 1, 10, 4, {"c1": 1}),
        (4, "closed", 4, 60, 7, {"c1": 1}),
        (12, "open", 1, 7, 12, {"c1": 1}),
        (12, "closed", 1, 7, 12, {"c1": 1}),
    ]
    assert stderr_lines[-1].startswith("13 records, 2 incidents")


def test_automatic_mode_detects_fault_and_prints_calibration(run_detect, write_input):
    points = np.random.default_rng(0).normal((1_500, 0.002), (20, 1e-5), (900, 2))
    points[700, 1] += 1e-4
    rows = (f"{row},{rpm},{leak},{row == 700:d}\n" for row, (rpm, leak) in enumerate(points))
    [report], stderr_lines = run_detect(write_input("id,rpm,leak,label\n" + "".join(rows)), "")
    assert (report["position"], report["explanation"][0]["column"]) == (700, "leak")
    reporter = Reporter()
    reporter.update(points)
    radius, (rpm, leak), _ = reporter.calibration
    assert stderr_lines[-3:-1] == [
        "Calibrating after 500 records, and again every 500; k 100, window 2,000, lag 1,000.",
        f"Last calibration: radius {radius:.4g}, in units of rpm {rpm:.4g}, leak {leak:.4g}.",
    ]


@pytest.mark.parametrize(
    ("key_count", "expected_prefixes"),
    [
        (2, ["Last calibration for 0: ", "Last calibration for 1: "]),
        (9, ["Last calibrations of 9"]),
    ],
)
def test_calibrations_of_many_keys_are_summarized(
    run_detect, write_input, key_count, expected_prefixes
):
    path = write_input("".join(f"{row % key_count},{row % 7}\n" for row in range(40 * key_count)))
    _, stderr_lines = run_detect(path, "--key c1 --window 20")
    assert all(
        line.startswith(prefix)
        for line, prefix in zip(stderr_lines[2:-1], expected_prefixes, strict=True)
    )


def test_first_calibration_is_printed_before_stdin_ends(tmp_path):
    with start_command(
        "detect", "-", "--window", 20, temporary_directory=tmp_path, stdin=subprocess.PIPE
    ) as process:
        process.stdin.write("1\n5\n2\n" * 10)
        process.stdin.flush()
        lines = [process.stderr.readline() for _ in range(3)]
        assert lines[2].startswith("First calibration: radius")
