"""A topic with every format, whose schema changes midway, in a job with default settings."""

import json
from itertools import chain
from types import SimpleNamespace

import numpy as np
import pytest
from kafka import KafkaProducer

pytest.importorskip("pyflink")

from farpoint.cli.commands.run import read_request
from farpoint.connectors.kafka.clients import open_client
from farpoint.jobs.streaming.planner import prepare_job
from support.cli import run_farpoint
from support.embedded_flink import EmbeddedJob
from support.format_samples import SPIKE_VALUE, make_format_sample
from support.topics import read_dead_letters, read_results

pytestmark = pytest.mark.flink

# The other formats have the same keys as one of these.
DISTINCT_FORMATS = ("json", "influx", "otlp-protobuf", "prometheus", "senml", "debezium")
CHANGE_STEP, RESTART_STEP, SPIKE_STEP, STEP_COUNT = 600, 900, 2700, 3000
OPTIONS = ("--include", "serial")


def generate_changing_messages():
    """One key gains a field, and loses another. The other key's second field is optional."""
    for step, (a, b, c) in enumerate(np.random.default_rng(0).random((STEP_COUNT, 3)).tolist()):
        pump = {"flow": 20 + a} | ({"heat": b} if step < CHANGE_STEP else {"rpm": 1500 + c})
        if step == SPIKE_STEP:
            pump["rpm"] = 4000
        fan = {"speed": 7 + b} | ({"noise": a} if step % 3 else {})
        yield b"pump", json.dumps(pump | {"serial": f"p{step}"}).encode()
        yield b"fan", json.dumps(fan).encode()


def publish_messages(topic, messages):
    with open_client(KafkaProducer, topic, linger_ms=50) as producer:
        for key, value in messages:
            producer.send(topic.name, value, key)
        producer.flush()


@pytest.fixture(scope="module")
def scenario(jvm, make_topic, tmp_path_factory):
    directory, source, sink = tmp_path_factory.mktemp("mixed"), make_topic(), make_topic()
    samples = {name: make_format_sample(name) for name in DISTINCT_FORMATS}
    format_messages = chain.from_iterable(
        zip(sample.message_keys, sample.messages, strict=True) for sample in samples.values()
    )
    changing = list(generate_changing_messages())
    publish_messages(source, [*changing[: 2 * RESTART_STEP], *format_messages])
    record_count = sum(len(sample.readings) for sample in samples.values()) + 2 * RESTART_STEP
    arguments = (str(source), str(sink), "--state-dir", str(directory / "state"), *OPTIONS)
    with (
        prepare_job(read_request(*arguments), print) as prepared_job,
        EmbeddedJob(prepared_job.config, sink, directory, prepared_job.job_id) as job,
    ):
        job.wait_for_metrics(lambda metrics: metrics.records == record_count)
        savepoint = job.take_savepoint(stop=True)
    publish_messages(source, changing[2 * RESTART_STEP :])
    with (
        prepare_job(read_request(*arguments, "--bounded"), print) as prepared_job,
        EmbeddedJob(prepared_job.config, sink, directory, prepared_job.job_id, savepoint) as job,
    ):
        job.finish_bounded_run(record_count + 2 * (STEP_COUNT - RESTART_STEP))
    recording_path = directory / "recording.jsonl"
    assert run_farpoint("record", source, recording_path, "--bounded").returncode == 0
    detect_run = run_farpoint("detect", recording_path, *OPTIONS)
    return SimpleNamespace(
        samples=samples, sink=sink, reports=read_results(sink), detect_run=detect_run
    )


def sort_reports(reports):
    reports = (report | dict.fromkeys(["id", "query"]) for report in reports)
    return sorted(reports, key=lambda report: (report["key"], report["position"]))


def test_job_matches_detect_on_recording(scenario):
    expected = map(json.loads, scenario.detect_run.stdout.splitlines())
    assert sort_reports(scenario.reports) == sort_reports(expected)
    assert len({report["id"] for report in scenario.reports}) == len(scenario.reports)
    assert read_dead_letters(scenario.sink) == []


@pytest.mark.parametrize("format_name", DISTINCT_FORMATS)
def test_spike_is_reported_under_its_series(scenario, format_name):
    sample = scenario.samples[format_name]
    values = [report["values"] for report in scenario.reports if report["key"] == sample.spike_key]
    assert {sample.column: SPIKE_VALUE} in values


def test_field_that_appears_later_is_used(scenario):
    (report,) = (report for report in scenario.reports if report["key"] in ("pump", "fan"))
    assert (report["position"], report["fields"]) == (SPIKE_STEP, {"serial": f"p{SPIKE_STEP}"})
    assert report["explanation"][0]["column"] == "rpm"
    assert "new column rpm" in scenario.detect_run.stderr
