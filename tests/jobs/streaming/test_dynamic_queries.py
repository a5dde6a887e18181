"""A real job with time windows, named queries, query updates and shards, across a restart."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from kafka import KafkaProducer

from farpoint.connectors.kafka.clients import open_client
from farpoint.connectors.kafka.producer import open_publisher
from support.cli import run_farpoint, start_command
from support.polling import wait_until
from support.topics import read_dead_letters, read_results

pytestmark = pytest.mark.flink

TIMEOUT_SECONDS = 400
SHARED_SETTINGS = {"window": "60s", "slide": "5s", "lateness": "2s", "time": "at:ms", "key": "id"}
QUERIES = {"warning": {"radius": 0.1, "k": 5}, "critical": {"radius": 0.3, "k": 3, "window": "30s"}}
START_TIME_MS = 1_700_000_000_000
LATE_ROW_INDEX, FUTURE_ROW_INDEX = 700, 800
UPDATE_ROW_INDEX, RESTART_ROW_INDEX = 1_500, 2_000
ROW_COUNT = 3_000


def generate_rows():
    rng = np.random.default_rng(7)
    timestamps = START_TIME_MS + 100 * np.arange(ROW_COUNT) - rng.integers(1_000, size=ROW_COUNT)
    timestamps[LATE_ROW_INDEX], timestamps[FUTURE_ROW_INDEX] = START_TIME_MS, 4_070_908_800_000
    rows = [
        {"id": f"pump-{index % 3}", "at": timestamp, "x": round(rng.normal(), 3)}
        for index, timestamp in enumerate(timestamps.tolist())
    ]
    rows[LATE_ROW_INDEX]["x"], rows[FUTURE_ROW_INDEX]["x"] = 50, -50
    return rows


def write_job_file(path, source, sink):
    settings = SHARED_SETTINGS | {"source": str(source), "sink": str(sink), "state_dir": "state"}
    tables = {"": settings | {"shards": 2, "parallelism": 1}}
    tables |= {f"[queries.{name}]": overrides for name, overrides in QUERIES.items()}
    lines = []
    for header, table in tables.items():
        lines += [header, *(f"{name} = {json.dumps(value)}" for name, value in table.items())]
    path.write_text("\n".join(lines))


@pytest.fixture(scope="module")
def scenario(make_topic, tmp_path_factory):
    """Start a job, send one valid and one invalid query update, stop the job, and resume it."""
    directory, source, sink = tmp_path_factory.mktemp("scenario"), make_topic(3), make_topic()
    control_topic = replace(sink, name=f"{sink.name}.control")
    job_file, input_path = directory / "job.toml", directory / "readings.jsonl"
    rows = generate_rows()
    input_path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    write_job_file(job_file, source, sink)

    def send_rows(start, stop):
        """Send `rows[start:stop]` to the first two partitions. The third stays idle."""
        with open_client(KafkaProducer, source, linger_ms=50) as producer:
            for index, row in enumerate(rows[start:stop], start):
                producer.send(source.name, json.dumps(row).encode(), partition=index % 3 % 2)
            producer.flush()

    def has_report_after(row_index):
        time_ms = START_TIME_MS + 100 * row_index
        return any(
            report["time"] > time_ms and not report.get("future") for report in read_results(sink)
        )

    send_rows(0, UPDATE_ROW_INDEX)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
        with start_command("run", job_file, temporary_directory=directory) as process:
            assert any(line.startswith("Running.") for line in process.stderr)
            assert wait_until(lambda: has_report_after(UPDATE_ROW_INDEX - 100), TIMEOUT_SECONDS, 1)
            update_run = run_farpoint("query", "set", job_file, "added", "--radius", 0.2, "-k", 9)
            assert update_run.returncode == 0
            with open_publisher(control_topic) as publisher:
                publisher.send([b'{"action": "set", "query": "warning", "settings": {"k": 0}}'])
            assert wait_until(lambda: read_dead_letters(sink), TIMEOUT_SECONDS, 1)
            send_rows(UPDATE_ROW_INDEX, RESTART_ROW_INDEX)
            assert wait_until(lambda: has_report_after(RESTART_ROW_INDEX - 100), TIMEOUT_SECONDS, 1)
            process.terminate()
            assert process.wait(TIMEOUT_SECONDS) == 0
        send_rows(RESTART_ROW_INDEX, ROW_COUNT)
        resumed_run = run_farpoint("run", job_file, "--bounded")
    assert resumed_run.returncode == 0, resumed_run.stderr
    return SimpleNamespace(
        input_path=input_path,
        rows=rows,
        reports=read_results(sink),
        dead_letters=read_dead_letters(sink),
        stderr=resumed_run.stderr,
    )


def normalize_reports(reports, since_ms=0):
    """Sort the reports from `since_ms` on, and clear the fields that differ from a file's."""
    selected = [report for report in reports if report["time"] >= since_ms]
    selected.sort(key=lambda report: (report["key"], report["position"]))
    return [report | dict.fromkeys(["source", "id", "query"]) for report in selected]


def run_detect(input_path, query_overrides):
    options = [
        f"-k{value}" if name == "k" else f"--{name}={value}"
        for name, value in (SHARED_SETTINGS | query_overrides).items()
    ]
    return list(map(json.loads, run_farpoint("detect", input_path, *options).stdout.splitlines()))


def get_query_reports(scenario, query_name):
    return [report for report in scenario.reports if report["query"] == query_name]


@pytest.mark.parametrize("query_name", QUERIES)
def test_named_query_matches_standalone_detect(scenario, query_name):
    actual = get_query_reports(scenario, query_name)
    expected = run_detect(scenario.input_path, QUERIES[query_name])
    assert normalize_reports(actual) == normalize_reports(expected) != []
    assert all(report["id"].endswith(f":{query_name}") for report in actual)


def test_added_query_uses_retained_records_and_survives_restart(scenario):
    actual = get_query_reports(scenario, "added")
    update_time_ms = START_TIME_MS + 100 * UPDATE_ROW_INDEX
    assert any(
        report["cause"] == "warmup" and report["time"] < update_time_ms - 9_000 for report in actual
    )
    expected = run_detect(scenario.input_path, {"radius": 0.2, "k": 9})
    since_ms = update_time_ms + 9_000
    # The future-dated record has a later timestamp, but precedes the update.
    actual, expected = (
        [report for report in reports if not report.get("future")] for reports in (actual, expected)
    )
    assert normalize_reports(actual, since_ms) == normalize_reports(expected, since_ms) != []
    assert len({report["id"] for report in scenario.reports}) == len(scenario.reports)
    assert "overrides the job file for added" in scenario.stderr


@pytest.mark.parametrize("query_name", QUERIES)
@pytest.mark.parametrize(
    ("mark", "row_index"), [("late", LATE_ROW_INDEX), ("future", FUTURE_ROW_INDEX)]
)
def test_record_with_incorrect_timestamp_is_reported_and_marked(
    scenario, query_name, mark, row_index
):
    (report,) = (report for report in get_query_reports(scenario, query_name) if report.get(mark))
    row = scenario.rows[row_index]
    assert (report["key"], report["time"]) == (row["id"], row["at"])
    assert report["values"] == {"x": row["x"]}


def test_invalid_update_is_the_only_dead_letter(scenario):
    (dead_letter,) = scenario.dead_letters
    assert "k=0 is invalid" in dead_letter["reason"]
    assert f"{ROW_COUNT:,} records, 3 keys, {len(scenario.reports):,} outliers" in scenario.stderr
