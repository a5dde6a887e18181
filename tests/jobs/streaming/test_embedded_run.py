"""`farpoint run` on a real broker and a real Flink."""

import gzip
import json
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from kafka import KafkaProducer

from farpoint.connectors.jvm.ports import find_free_ports
from farpoint.connectors.kafka.clients import open_client
from farpoint.connectors.kafka.consumer import read_records
from farpoint.connectors.kafka.producer import open_publisher
from support.cli import assert_fails_with, get_descendants, is_alive, run_farpoint, start_command
from support.polling import wait_until
from support.topics import read_dead_letters, read_results

DETECTION_OPTIONS = ("--radius", 1, "-k", 3, "--window", 40, "--slide", 7)
INVALID_VALUES = [b"not json", None, b'{"x": 1', b'{"x": "high", "it\'s `y`": "low"}', b"\xff"]
MULTI_PARTITION_KEY = "pump-0"
TIMEOUT_SECONDS = 300


def publish_messages(topic, values, keys=None):
    with open_publisher(topic) as publisher:
        publisher.send(values, keys)


def group_by_key(reports):
    """Group the reports, and clear the fields that come from Kafka or only from a job."""
    cleared_fields = dict.fromkeys(["source", "time", "id", "query"])
    reports_by_key = defaultdict(list)
    for report in reports:
        reports_by_key[report["key"]].append(report | cleared_fields)
    return reports_by_key


@pytest.fixture(scope="module", autouse=True)
def disable_jvm_optimization():
    """In short-lived JVMs, the optimizing compiler costs more than it saves."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
        yield


@pytest.mark.flink
def test_tao_dataset_matches_known_results(shared_data_directory, make_topic, tmp_path):
    source, sink = make_topic(), make_topic()
    with gzip.open(shared_data_directory / "streams" / "tao.csv.gz") as file:
        rows = np.loadtxt(file, delimiter=",").tolist()
    publish_messages(
        source, [json.dumps(dict(zip("abc", row, strict=True))).encode() for row in rows]
    )
    detection_options = "--radius 1.9 -k 50 --window 10000 --slide 500 --emit windows"
    options = ("--bounded", "--guarantee", "at-least-once", "--state-dir", tmp_path)
    run = run_farpoint("run", source, sink, *detection_options.split(), *options)
    assert run.returncode == 0, run.stderr
    *full_windows, last_window = read_results(sink)
    outlier_counts = [len(window["outliers"]) for window in full_windows]
    assert (len(outlier_counts), outlier_counts[0], sum(outlier_counts)) == (1_131, 169, 66_732)
    assert (last_window["end"], last_window["partial"]) == (575_468, True)


@pytest.mark.flink
def test_automatic_mode_matches_detect_across_restart(make_topic, tmp_path):
    source, sink = make_topic(), make_topic()
    points = np.random.default_rng(2).normal(size=(6_000, 2)) * [1_000, 0.001]
    points[2_990:3_010, 1] += 0.02  # a fault that spans the restart
    points[4_500:, 0] *= 3  # a distribution shift that calibration must follow
    rows = [json.dumps({"rpm": x, "heat": y}) for x, y in points.round(6).tolist()]
    input_path = tmp_path / "readings.jsonl"
    input_path.write_text("\n".join(rows))
    arguments = ("run", source, sink, "--state-dir", tmp_path / "state")
    publish_messages(source, [row.encode() for row in rows[:3_000]])
    with start_command(*arguments, temporary_directory=tmp_path) as process:
        # Without a timeout, a missing line would block the read forever.
        watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
        watchdog.daemon = True
        watchdog.start()
        lines = iter(process.stderr)
        assert any(line.startswith("Current calibration: radius") for line in lines)
        publish_messages(source, [b'{"rpm": "high", "heat": "low"}'] * 20)
        assert any("20 of the last 20 messages were rejected" in line for line in lines)
        assert any("rpm" in line for line in lines)
        process.terminate()
        assert process.wait(TIMEOUT_SECONDS) == 0
    publish_messages(source, [row.encode() for row in rows[3_000:]])
    resumed_run = run_farpoint(*arguments, "--bounded")
    assert resumed_run.returncode == 0, resumed_run.stderr
    expected = list(map(json.loads, run_farpoint("detect", input_path).stdout.splitlines()))
    assert group_by_key(read_results(sink)) == group_by_key(expected)
    faults = [report for report in expected if 2_990 <= report["position"] < 3_010]
    assert [report["explanation"][0]["column"] for report in faults] == ["heat"] * 20


@pytest.fixture(scope="module")
def scenario(make_topic, tmp_path_factory):
    """Run a job with 100 keys and 4 partitions: interrupt it, kill it, then run it to the end."""
    directory = tmp_path_factory.mktemp("scenario")
    source, sink = make_topic(4), make_topic()
    rng = np.random.default_rng(5)
    rows = [
        {"id": f"pump-{rng.integers(100)}", "x": x, "it's `y`": y}
        for x, y in rng.normal(size=(24_000, 2)).round(2).tolist()
    ]
    rows[10_000] = {"id": "pump-1", "x": 99.0, "it's `y`": 99.0}
    one_hour_ago_ms = int(1000 * (time.time() - 3600))
    input_path = directory / "readings.jsonl"
    input_path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    def send_rows(start, stop):
        """Send `rows[start:stop]`. One key spans all partitions, so only timestamps order it."""
        with open_client(KafkaProducer, source, linger_ms=50) as producer:
            for index, row in enumerate(rows[start:stop], start):
                is_multi_partition = row["id"] == MULTI_PARTITION_KEY
                producer.send(
                    source.name,
                    json.dumps(row).encode(),
                    row["id"].encode(),
                    partition=(index if is_multi_partition else int(row["id"][5:])) % 4,
                    timestamp_ms=one_hour_ago_ms + index,
                )
            producer.flush()

    def has_report_after(row_index):
        return any(report["source"]["offset"] > row_index / 4 for report in read_results(sink))

    def get_arguments(parallelism):
        state_options = ("--state-dir", directory / "state")
        return "run", source, sink, *DETECTION_OPTIONS, "--parallelism", parallelism, *state_options

    observed = SimpleNamespace(source=source, sink=sink, directory=directory)
    send_rows(0, 10_000)
    with start_command(*get_arguments(2), temporary_directory=directory) as process:
        assert wait_until(lambda: has_report_after(9_000), TIMEOUT_SECONDS)
        send_rows(10_000, 10_001)
        observed.is_single_record_reported = wait_until(
            lambda: 99 in (report["values"]["x"] for report in read_results(sink))
        )
        observed.concurrent_run = run_farpoint(*get_arguments(2))
        child_processes = get_descendants(process)
        os.killpg(process.pid, signal.SIGINT)
        observed.interrupted_run = (*process.communicate(timeout=120), process.returncode)
        observed.processes_after_interrupt = list(filter(is_alive, child_processes))
    send_rows(10_001, 18_000)
    with start_command(*get_arguments(1), temporary_directory=directory) as process:
        assert wait_until(lambda: has_report_after(12_000), TIMEOUT_SECONDS)
        child_processes = get_descendants(process)
    wait_until(lambda: not any(map(is_alive, child_processes)))
    observed.processes_after_kill = list(filter(is_alive, child_processes))
    send_rows(18_000, 24_000)
    publish_messages(source, INVALID_VALUES, ["pump-2"] * len(INVALID_VALUES))
    observed.bounded_run = run_farpoint(*get_arguments(2), "--bounded")
    detect_run = run_farpoint("detect", input_path, *DETECTION_OPTIONS, "--key", "id")
    observed.expected_reports = list(map(json.loads, detect_run.stdout.splitlines()))
    return observed


@pytest.mark.flink
class TestJobLifecycle:
    def test_results_match_detect_without_loss_or_duplicates(self, scenario):
        assert scenario.bounded_run.returncode == 0, scenario.bounded_run.stderr
        expected = group_by_key(scenario.expected_reports)
        assert len(expected) == 100
        assert group_by_key(read_results(scenario.sink)) == expected

    def test_report_has_key_partition_and_offset_of_its_record(self, scenario):
        input_records = {
            (record.partition, record.offset): record for record in read_records(scenario.source)
        }
        for record in read_records(scenario.sink):
            report = json.loads(record.value)
            input_record = input_records[report["source"]["partition"], report["source"]["offset"]]
            location = f"{scenario.source.name}:{input_record.partition}:{input_record.offset}"
            assert report["id"] == f"{location}:default"
            assert record.key == input_record.key
            assert json.loads(input_record.value) == {"id": report["key"], **report["values"]}

    def test_single_record_on_idle_topic_is_classified(self, scenario):
        assert scenario.is_single_record_reported

    def test_summary_counts_records_and_invalid_messages(self, scenario):
        outlier_count = len(scenario.expected_reports)
        summary = f"24,000 records, 100 keys, {outlier_count:,} outliers, 5 messages skipped"
        assert "Resuming" in scenario.bounded_run.stderr
        assert summary in scenario.bounded_run.stderr

    def test_every_invalid_message_becomes_dead_letter(self, scenario):
        dead_letters = read_dead_letters(scenario.sink)
        actual = [
            dead_letter.get("value_base64") or dead_letter["value"] for dead_letter in dead_letters
        ]
        assert actual == [
            value and value.replace(b"\xff", b"/w==").decode() for value in INVALID_VALUES
        ]
        assert "tombstone" in dead_letters[1]["reason"]

    def test_sigint_stops_job_without_errors(self, scenario):
        stdout, stderr, exit_code = scenario.interrupted_run
        assert (stdout, exit_code) == ("", 0)
        first_words = [line.split()[0] for line in stderr.splitlines()]
        assert first_words == ["Using", "Excluded", "Starting", "Running.", "Since", "Stopped."]

    def test_no_processes_or_temporary_files_remain(self, scenario):
        assert scenario.processes_after_interrupt == scenario.processes_after_kill == []
        assert not list(scenario.directory.glob("farpoint-flink-*"))
        assert len(list(scenario.directory.glob("state/*/checkpoints/*"))) == 1

    def test_concurrent_run_of_same_job_is_rejected(self, scenario):
        assert_fails_with(scenario.concurrent_run, "already running")


@pytest.mark.flink
class TestValidationBeforeFlinkStarts:
    @pytest.fixture
    def run_job(self, topic, make_topic, tmp_path):
        def run_with_options(*options, source=topic, sink=None):
            state_options = ("--state-dir", tmp_path)
            result = run_farpoint(
                "run", source, sink or make_topic(), *DETECTION_OPTIONS, *options, *state_options
            )
            assert not list(tmp_path.glob("*/flink.log"))
            return result

        return run_with_options

    @pytest.mark.parametrize(
        ("options", "expected_substring"),
        [
            (("--lag", 41), "lag=41"),
            (("--columns", "x", "--key", "x"), "key='x'"),
            (("--metric", "haversine"), "2 columns"),
        ],
    )
    def test_invalid_setting_is_rejected(self, run_job, topic, options, expected_substring):
        publish_messages(topic, [b'{"x": 1}'] * 50)
        assert_fails_with(run_job(*options), expected_substring)

    def test_invalid_topics_are_rejected(self, run_job, broker, topic):
        assert_fails_with(run_job(source=broker.get_topic("absent")), "'absent' does not exist")
        assert_fails_with(run_job(sink=topic), "both")
        (port,) = find_free_ports(0)
        assert_fails_with(run_job(source=f"kafka://127.0.0.1:{port}/in"), "is unreachable")

    @pytest.mark.parametrize(("message_count", "options"), [(10_000, ()), (300, ("--bounded",))])
    def test_unique_message_keys_are_rejected(self, run_job, topic, message_count, options):
        publish_messages(
            topic, [b'{"x": 1}'] * message_count, [uuid.uuid4().hex for _ in range(message_count)]
        )
        assert_fails_with(run_job(*options), "--key")

    def test_bounded_run_on_empty_topic_exits(self, run_job):
        result = run_job("--bounded")
        assert (result.returncode, "no messages" in result.stderr) == (0, True)


def test_missing_flink_extra_is_reported(topic):
    script = "import sys; sys.modules['pyflink'] = None; from farpoint.cli import main; main()"
    command = [sys.executable, "-c", script, "run", str(topic), f"{topic}-out", "--radius=1"]
    assert_fails_with(
        subprocess.run(command, capture_output=True, text=True, check=False), "farpoint[flink]"
    )
