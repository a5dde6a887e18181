"""Incorrect clocks and delayed partitions, in one job that is stopped and resumed."""

import json
import time
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from kafka import KafkaAdminClient, KafkaProducer

pytest.importorskip("pyflink")

from farpoint.cli.commands.run import read_request
from farpoint.connectors.kafka.clients import open_client
from farpoint.jobs.streaming.planner import prepare_job
from support.cli import run_farpoint
from support.embedded_flink import TIMEOUT_SECONDS, EmbeddedJob
from support.topics import read_dead_letters, read_results

pytestmark = pytest.mark.flink

START_TIME_MS, STEP_MS, LATENESS_SECONDS = 1_700_000_000_000, 250, 2
SHARED_OPTIONS = ("--key=id", "--time=at:ms", "--columns=x", "--window=2m", "--warmup=10s")
SHARED_OPTIONS += (f"--slide={LATENESS_SECONDS}s",)
QUERIES = {"near": {"radius": 0.1, "k": 3}, "far": {"radius": 3, "k": 2}}

# Each key sends one record per step.
TRANSACTION_STEP, RESTART_STEP, STEP_COUNT = 200, 400, 800
FUTURE_STEPS, LATE_STEP = range(100, 104), 150
SPIKE_STEPS = (101, LATE_STEP, 251, RESTART_STEP - 1, RESTART_STEP + 1, 700)
SHARED_PARTITION, FAST_PARTITION, TRANSACTION_PARTITION, ADDED_PARTITION = range(4)
CLOCK_OFFSETS_MS = {"fast": 3 * 3_600_000, "slow": -5 * 60_000}
KEYS = ("steady", "slow", "erratic", "quiet", "spanning", "fast", "added")
ENDED_KEYS = ("quiet", "spanning")  # these send nothing after the restart


def get_timestamp(key, step):
    timestamp = START_TIME_MS + STEP_MS * step + CLOCK_OFFSETS_MS.get(key, 0)
    if key == "erratic" and step in FUTURE_STEPS:
        return timestamp + 365 * 86_400_000
    return timestamp - 3_600_000 if (key, step) == ("erratic", LATE_STEP) else timestamp


def get_partition(key, step):
    if key == "spanning" and step % 2:
        return TRANSACTION_PARTITION
    return {"fast": FAST_PARTITION, "added": ADDED_PARTITION}.get(key, SHARED_PARTITION)


def generate_messages(keys, steps):
    """Return `(partition, value)` pairs. No two spikes of a key are neighbors."""
    messages = []
    for step in steps:
        for key in keys:
            noise = np.random.default_rng([KEYS.index(key), step]).normal()
            x = step if step in SPIKE_STEPS else round(noise, 3)
            x *= -1 if step == RESTART_STEP + 1 else 1
            row = {"id": key, "at": get_timestamp(key, step), "x": x}
            messages.append((get_partition(key, step), json.dumps(row).encode()))
    return messages


class SourceTopic:
    """Publishes messages, and counts them."""

    def __init__(self, topic):
        self.topic, self.message_count = topic, 0

    def send_messages(self, producer, messages):
        for partition, value in messages:
            producer.send(self.topic.name, value, partition=partition)
        producer.flush()
        self.message_count += len(messages)

    def publish_messages(self, messages):
        with open_client(KafkaProducer, self.topic, linger_ms=50) as producer:
            self.send_messages(producer, messages)

    def publish_with_open_transaction(self, messages, wait_before_commit):
        """Publish `messages`, with those of `TRANSACTION_PARTITION` in one transaction."""
        options = {
            "transactional_id": self.topic.name,
            "transaction_timeout_ms": 1_000 * TIMEOUT_SECONDS,
        }
        with open_client(KafkaProducer, self.topic, **options) as producer:
            producer.init_transactions()
            producer.begin_transaction()
            self.send_messages(
                producer, [message for message in messages if message[0] == TRANSACTION_PARTITION]
            )
            self.publish_messages(
                [message for message in messages if message[0] != TRANSACTION_PARTITION]
            )
            wait_before_commit()
            producer.commit_transaction()

    def add_partition(self):
        with open_client(KafkaAdminClient, self.topic) as admin:
            admin.create_partitions({self.topic.name: ADDED_PARTITION + 1})


def write_job_file(path, source, sink):
    lines = [f'source = "{source}"', f'sink = "{sink}"', 'state_dir = "state"']
    for name, settings in QUERIES.items():
        lines += [f"[queries.{name}]", *(f"{key} = {value}" for key, value in settings.items())]
    path.write_text("\n".join(lines))


def run_unbounded_job(job, source, sink, initial_keys):
    """Publish the records up to `RESTART_STEP`. Return the reports that precede the stop."""

    def wait_for_all_records():
        job.wait_for_metrics(lambda metrics: metrics.records == source.message_count)

    def wait_past_idle_timeout():
        job.wait_for_metrics(
            lambda metrics: metrics.records + metrics.waiting > initial_message_count
        )
        time.sleep(3 * LATENESS_SECONDS)

    initial_message_count = source.message_count
    wait_for_all_records()
    source.publish_with_open_transaction(
        generate_messages(initial_keys, range(TRANSACTION_STEP, RESTART_STEP)),
        wait_past_idle_timeout,
    )
    source.add_partition()
    source.publish_messages(generate_messages(["fast", "added"], range(RESTART_STEP)))
    wait_for_all_records()
    job.wait_for_metrics(
        lambda _: RESTART_STEP - 1 in get_positions(read_results(sink), "quiet", "far")
    )
    return read_results(sink)


@pytest.fixture(scope="module")
def scenario(jvm, make_topic, tmp_path_factory):
    directory, sink = tmp_path_factory.mktemp("scenario"), make_topic()
    source = SourceTopic(make_topic(ADDED_PARTITION))
    job_file, recording_path = directory / "job.toml", directory / "recording.jsonl"
    write_job_file(job_file, source.topic, sink)
    arguments = (str(job_file), *SHARED_OPTIONS)

    initial_keys = [key for key in KEYS if key not in ("fast", "added")]
    source.publish_messages(generate_messages(initial_keys, range(TRANSACTION_STEP)))
    with (
        prepare_job(read_request(*arguments), print) as prepared_job,
        EmbeddedJob(prepared_job.config, sink, directory, prepared_job.job_id) as job,
    ):
        live_reports = run_unbounded_job(job, source, sink, initial_keys)
        savepoint = job.take_savepoint(stop=True)

    remaining_keys = [key for key in KEYS if key not in ENDED_KEYS]
    source.publish_messages(generate_messages(remaining_keys, range(RESTART_STEP, STEP_COUNT)))
    with (
        prepare_job(read_request(*arguments, "--bounded"), print) as prepared_job,
        EmbeddedJob(prepared_job.config, sink, directory, prepared_job.job_id, savepoint) as job,
    ):
        metrics = job.finish_bounded_run(source.message_count)

    record_run = run_farpoint("record", source.topic, recording_path, "--bounded")
    assert record_run.returncode == 0, record_run.stderr
    return SimpleNamespace(
        recording_path=recording_path,
        live_reports=live_reports,
        reports=read_results(sink),
        dead_letters=read_dead_letters(sink),
        metrics=metrics,
    )


def get_positions(reports, key, query_name):
    return {
        report["position"]
        for report in reports
        if (report["key"], report["query"]) == (key, query_name)
    }


def group_by_key(reports):
    """Sort each key's reports by position, and clear the fields that only a job writes."""
    groups = defaultdict(list)
    for report in sorted(reports, key=lambda report: report["position"]):
        groups[report["key"]].append(report | dict.fromkeys(["id", "query"]))
    return groups


@pytest.mark.parametrize("query_name", QUERIES)
def test_named_query_matches_standalone_detect_on_recording(scenario, query_name):
    query = QUERIES[query_name]
    options = (*SHARED_OPTIONS, "--radius", query["radius"], "-k", query["k"])
    detect_run = run_farpoint("detect", scenario.recording_path, *options)
    assert detect_run.returncode == 0, detect_run.stderr
    expected = group_by_key(map(json.loads, detect_run.stdout.splitlines()))
    actual = group_by_key(report for report in scenario.reports if report["query"] == query_name)
    assert set(actual) == set(expected) == set(KEYS)
    for key in KEYS:
        assert actual[key] == expected[key], key


@pytest.mark.parametrize("key", KEYS)
def test_every_spike_is_reported(scenario, key):
    step_count = RESTART_STEP if key in ENDED_KEYS else STEP_COUNT
    expected = {step for step in SPIKE_STEPS if step < step_count}
    assert get_positions(scenario.reports, key, "far") == expected


def test_no_record_is_rejected_and_no_report_is_repeated(scenario):
    assert scenario.dead_letters == []
    assert (scenario.metrics.rejected, scenario.metrics.unjudged) == (0, 0)
    assert len({report["id"] for report in scenario.reports}) == len(scenario.reports)


def test_only_incorrect_timestamps_are_marked(scenario):
    marked = {
        (report["key"], report["position"], mark)
        for report in scenario.reports
        for mark in ("late", "future")
        if report.get(mark) and report["query"] == "far"
    }
    assert marked == {("erratic", SPIKE_STEPS[0], "future"), ("erratic", LATE_STEP, "late")}
    assert scenario.metrics.late == len(FUTURE_STEPS) + 1


def test_unbounded_job_reports_last_record_of_idle_key(scenario):
    reports = [report for report in scenario.live_reports if report["query"] == "far"]
    last_report = group_by_key(reports)["quiet"][-1]
    assert last_report["time"] == get_timestamp("quiet", RESTART_STEP - 1)
    assert last_report["cause"] == "arrival"
