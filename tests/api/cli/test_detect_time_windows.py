"""`farpoint detect` with durations, and with a job file's named queries."""

import json
import subprocess
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farpoint import Reporter
from farpoint.connectors.files.input_file import open_input_file
from farpoint.engine.config.detection import build_detection_config
from farpoint.jobs.local.detect import FileDetectionJob, sort_by_stream_time
from farpoint.operators.model.events import StopOffsets
from support import strategies
from support.cli import assert_fails_with, run_farpoint, start_command
from support.operator_harness import OperatorHarness, make_message

START_MS = 1_700_000_000_000
TIME_WINDOW_OPTIONS = "--radius 0.3 -k 3 --window 1m --slide 10s --time when"


def format_csv(times, values):
    timestamps = (datetime.fromtimestamp(time / 1_000, UTC).isoformat() for time in times)
    return "when,x\n" + "".join(
        f"{timestamp},{x}\n" for timestamp, x in zip(timestamps, values, strict=True)
    )


@pytest.fixture
def timed_stream(write_input):
    """A slightly out-of-order CSV stream, with one late and one future-dated record."""
    rng = np.random.default_rng(0)
    times = START_MS + 1_000 * (np.arange(600) - rng.integers(5, size=600))
    times[300], times[400] = START_MS, 4_070_908_800_000
    values = rng.normal(size=600).round(2)
    return write_input(format_csv(times.tolist(), values.tolist())), times, values


@pytest.mark.parametrize("lateness", [None, "10s"])
def test_results_match_api_and_file_is_sorted_without_lateness(run_detect, timed_stream, lateness):
    path, times, values = timed_stream
    order = np.arange(600) if lateness else np.argsort(times, kind="stable")
    reporter = Reporter(0.3, 3, "1m", "10s")
    expected = reporter.update(values[order, None], times[order].astype("datetime64[ms]"))
    expected += reporter.flush()
    options = f"{TIME_WINDOW_OPTIONS} --lateness {lateness}" if lateness else TIME_WINDOW_OPTIONS
    actual, stderr_lines = run_detect(path, options)
    assert len(actual) > 20
    assert [
        (result["position"], result["time"], result["cause"], result["score"]) for result in actual
    ] == [
        (report.position, report.time.astype(int), report.cause, report.score)
        for report in expected
    ]
    assert f"600 records, {len(actual)} outliers, in" in "".join(stderr_lines)


def test_idle_key_of_pipe_is_classified_before_input_ends(tmp_path):
    values = [0] * 120 + [9]
    options = f"{TIME_WINDOW_OPTIONS} --lateness 1s".split()
    with start_command(
        "detect", "-", *options, temporary_directory=tmp_path, stdin=subprocess.PIPE
    ) as process:
        process.stdin.write(format_csv(range(START_MS, START_MS + 121_000, 1_000), values))
        process.stdin.flush()
        report = json.loads(process.stdout.readline())  # no later record releases this one
        assert (report["position"], report["values"]) == (120, {"x": 9})


def test_incident_closes_after_gap_duration(run_detect, write_input):
    values = np.zeros(400)
    values[[100, 110, 200]] = 5, 9, 20
    path = write_input(format_csv(range(START_MS, START_MS + 400_000, 1_000), values.tolist()))
    actual, _ = run_detect(path, f"{TIME_WINDOW_OPTIONS} --emit incidents --incident-gap 30s")
    assert [
        (result["status"], result["count"], result["start"] - START_MS) for result in actual
    ] == [
        ("open", 1, 100_000),
        ("closed", 2, 100_000),
        ("open", 1, 200_000),
        ("closed", 1, 200_000),
    ]


@pytest.mark.parametrize("emit", ["outliers", "windows", "incidents"])
@pytest.mark.parametrize(("window", "short_window", "slide"), [("1m", "30s", "10s"), (60, 30, 10)])
def test_each_named_query_matches_single_query_run(
    run_detect, timed_stream, tmp_path, emit, window, short_window, slide
):
    job_path = tmp_path / "job.toml"
    job_path.write_text(
        f"time = 'when'\nwindow = {window!r}\nslide = {slide!r}\nk = 9\nparallelism = 2\n"
        "[queries.warning]\nradius = 0.3\n"
        f"[queries.critical]\nradius = 0.6\nwindow = {short_window!r}\n"
    )
    actual, _ = run_detect(timed_stream[0], f"--settings {job_path} -k 3 --emit {emit}")
    for name, radius, length in [("warning", 0.3, window), ("critical", 0.6, short_window)]:
        options = f"--radius {radius} -k 3 --window {length} --slide {slide} --time when"
        single_query_results, _ = run_detect(timed_stream[0], f"{options} --emit {emit}")
        assert single_query_results
        assert [result for result in actual if result["query"] == name] == [
            result | {"query": name} for result in single_query_results
        ]


@pytest.mark.parametrize(
    ("arguments", "expected_substring"),
    [
        ("detect --window 10m", "--time"),
        ("detect --window 10m --slide 5 --time when", "slide=5 has no unit"),
        ("detect --window soon", "neither a count nor a duration"),
        ("detect --lateness 5s", "requires time windows"),
        ("detect --settings absent.toml", "absent.toml: No such file"),
        ("evaluate --window 10m --time when", "count windows only"),
    ],
)
def test_invalid_options_fail_with_one_line_error(timed_stream, arguments, expected_substring):
    assert_fails_with(run_farpoint(*arguments.split(), timed_stream[0]), expected_substring)


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(1, 3))
def test_recording_results_match_streaming_job(tmp_path_factory, seed, partition_count):
    rng = np.random.default_rng(seed)
    times, step = strategies.generate_irregular_times(rng, 200)
    timed_settings = strategies.to_time_options(
        {"radius": 0.4, "k": 2, "window": 30, "slide": 7}, step, rng
    )
    logs = [[] for _ in range(partition_count)]
    for row, time in enumerate(times.clip(0).tolist()):
        log = logs[partition := row % partition_count]
        x = None if row % 50 == 49 else round(rng.normal(), 2)
        log.append(make_message(partition, len(log), time, x, rng.choice([b"a", b"b"])))
    lengths = {name: f"{timed_settings[name]}ms" for name in ("window", "slide", "lateness")}
    config = build_detection_config({"radius": 0.4, "k": 2, **lengths}, None, None)
    pipeline = OperatorHarness(partition_count, 2, settings=config.settings)
    pipeline.broadcast_event(StopOffsets([len(log) - 1 for log in logs]))
    pipeline.send([record for log in logs for record in log])

    lines = [{"farpoint_recording": 1, "topic": "in", "partitions": partition_count}] + [
        {
            "partition": partition,
            "offset": offset,
            "timestamp": timestamp,
            "key": key.decode(),
            "value": value.decode(),
        }
        for log in logs
        for partition, offset, timestamp, key, value in log
    ]
    path = tmp_path_factory.mktemp("recording") / "in.jsonl"
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    with open_input_file(str(path)) as input_file:
        records = input_file.read_records()
        sort_by_stream_time(input_file.recording, input_file.read_records(), config.settings)
        steps = list(FileDetectionJob(records, config, "outliers").run())

    actual = [json.loads(payload) for step in steps for payload in step.messages]
    for key in "ab":
        assert [result for result in actual if result["key"] == key] == [
            {name: result[name] for name in result if name not in ("id", "query")}
            for result in pipeline.results
            if result["key"] == key
        ]
    rejected_locations = sorted(reject.source_id for step in steps for reject in step.rejects)
    assert rejected_locations == sorted(location for location, _ in pipeline.rejected)
