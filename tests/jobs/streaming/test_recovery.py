"""Savepoints, data loss and concurrent jobs, on a real broker and a real Flink."""

import json
import time

import msgspec
import numpy as np
import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition

from support.cli import run_farpoint
from support.operator_harness import DEFAULT_SETTINGS, OperatorHarness
from support.polling import wait_until
from support.reference import count_windows as reference

pytest.importorskip("pyflink")

from farpoint.connectors.kafka.client_config import ClientSettings
from farpoint.connectors.kafka.clients import open_client
from farpoint.connectors.kafka.producer import open_publisher
from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.config.settings import Settings
from support import savepoint_fixtures
from support.embedded_flink import TIMEOUT_SECONDS, EmbeddedJob
from support.topics import read_dead_letters, read_results

pytestmark = [pytest.mark.flink, pytest.mark.usefixtures("jvm")]


def make_job_config(source, partition_count=1, **overrides):
    return msgspec.structs.replace(
        OperatorHarness(partition_count, 4).config, source=source, **overrides
    )


def publish_values(topic, values, key="a"):
    with open_publisher(topic) as publisher:
        publisher.send([b'{"x": %r}' % x for x in values], [key] * len(values))


def select_arrivals(reports, min_position):
    return [
        (position, cause)
        for position, cause in reports
        if position >= min_position and cause == "arrival"
    ]


def test_resume_reports_data_loss_and_incompatible_settings(make_topic, tmp_path):
    source, sink = make_topic(), make_topic()
    client_settings = ClientSettings.load({"transaction.timeout.ms": "30000"})
    short_timeout_sink = Topic(sink.servers, sink.name, client_settings)
    values = np.random.default_rng(1).integers(0, 30, 120).tolist()
    config = make_job_config(source)

    # A crash between a checkpoint and its commit, then an outage past the transaction timeout.
    publish_values(source, values[:60])
    no_checkpoints = {
        "execution.checkpointing.interval": "1h",
        "execution.checkpointing.min-pause": "1h",
    }
    with EmbeddedJob(config, short_timeout_sink, tmp_path, settings=no_checkpoints) as job:
        job.wait_for_metrics(lambda metrics: metrics.records == 60)
        uncommitted_savepoint = job.take_savepoint(stop=False)
    publish_values(sink, [0])  # visible only after the broker has aborted the open transaction
    assert wait_until(lambda: read_results(sink) == [{"x": 0}], TIMEOUT_SECONDS)
    with EmbeddedJob(config, short_timeout_sink, tmp_path, savepoint=uncommitted_savepoint) as job:
        assert job.wait_for_failure().startswith(f"Results are missing from {sink.name!r}")

    # Resume with another radius, k, parallelism and state backend.
    settings = DEFAULT_SETTINGS | {"radius": 3.0, "k": 1}
    config = msgspec.structs.replace(config, settings=Settings(**settings))
    publish_values(source, values[60:])
    flink_settings = {"parallelism.default": "2", "state.backend.type": "hashmap"}
    lossy_config = msgspec.structs.replace(config, accept_loss=True)
    with EmbeddedJob(
        lossy_config, sink, tmp_path, "job", uncommitted_savepoint, flink_settings
    ) as job:
        job.wait_for_metrics(
            lambda metrics: metrics.records == 120 and metrics.open_buckets == config.bucket_count
        )
        savepoint = job.take_savepoint(stop=True)
    actual = [(report["position"], report["cause"]) for report in read_results(sink)[1:]]
    expected = [
        report[:2] for report in reference.compute_reports([[x] for x in values], **settings)
    ]
    assert select_arrivals(actual, 0) == select_arrivals(expected, 60) != []

    wider_window_config = msgspec.structs.replace(
        config, settings=Settings(**settings | {"window": 9})
    )
    with EmbeddedJob(wider_window_config, sink, tmp_path, savepoint=savepoint) as job:
        assert job.wait_for_failure().startswith("window=9 is incompatible with the saved state")

    publish_values(source, [0] * 5)
    with open_client(KafkaAdminClient, source) as admin:
        admin.delete_records({TopicPartition(source.name, 0): 123})
    with EmbeddedJob(config, sink, tmp_path, savepoint=savepoint) as job:
        assert job.wait_for_failure().startswith(
            f"Kafka no longer has offset 120 of {source.name!r}"
        )
    with EmbeddedJob(lossy_config, sink, tmp_path, savepoint=savepoint) as job:
        job.wait_for_metrics(lambda metrics: metrics.records == 122)


def test_two_jobs_share_output_topic_without_fencing(make_topic, tmp_path):
    """One job has an idle partition, a late record and an idle key; one has a huge result."""
    slow_source, large_source, sink = make_topic(2), make_topic(), make_topic()
    record_count = 170_000
    publish_values(large_source, range(record_count))
    settings = Settings(radius=0.5, k=1, window=record_count, slide=record_count)

    def send_record(partition, age_ms, x):
        with open_client(KafkaProducer, slow_source) as producer:
            timestamp_ms = int(1000 * time.time()) - age_ms
            producer.send(
                slow_source.name,
                b'{"x": %d}' % x,
                b"a",
                partition=partition,
                timestamp_ms=timestamp_ms,
            )
            producer.flush()

    large_config = make_job_config(large_source, settings=settings, emit="windows")
    slow_config = make_job_config(slow_source, 2, expire_after_ms=30_000)
    with (
        EmbeddedJob(large_config, sink, tmp_path, "large") as large_job,
        EmbeddedJob(slow_config, sink, tmp_path, "slow") as slow_job,
    ):
        large_job.wait_for_metrics(lambda metrics: metrics.results == 1)
        for _ in range(3):
            send_record(0, 0, 0)
        slow_job.wait_for_metrics(lambda metrics: metrics.records == 3)
        send_record(1, 3_600_000, 50)
        slow_job.wait_for_metrics(
            lambda metrics: (metrics.late, metrics.expired_keys, metrics.keys) == (1, 1, 0)
        )
        slow_job.wait_for_metrics(lambda _: len(read_results(sink)) == 2)
        large_job.take_savepoint(stop=True)
    window, report = read_results(sink)
    assert (report["id"], report["late"]) == (f"{slow_source.name}:1:0:default", True)
    assert (window["end"], window["omitted"]) == (record_count, ["outliers"])
    (dead_letter,) = read_dead_letters(sink)
    assert dead_letter["result"]["outliers"] == list(range(record_count))


@pytest.fixture(scope="module")
def fixture_topics(broker):
    return savepoint_fixtures.create_filled_topics(broker, savepoint_fixtures.TOTAL_COUNT)


@pytest.mark.parametrize(
    "savepoint", sorted(savepoint_fixtures.FIXTURE_DIRECTORY.glob("*")), ids=lambda path: path.name
)
def test_savepoint_fixture_restores(savepoint, fixture_topics, make_topic, tmp_path):
    source, sink = fixture_topics[0], make_topic()
    config = savepoint_fixtures.make_job_config(
        source, stop_offsets=[savepoint_fixtures.TOTAL_COUNT // 2 - 1] * 2
    )
    with EmbeddedJob(
        config, sink, tmp_path, savepoint_fixtures.JOB_ID, savepoint, {"parallelism.default": "2"}
    ) as job:
        job.finish_bounded_run(savepoint_fixtures.TOTAL_COUNT)
    input_path = tmp_path / "readings.jsonl"
    input_path.write_text("".join(f"{json.dumps(row)}\n" for row in savepoint_fixtures.make_rows()))
    options = ("--window", 100, "--emit", "incidents", "--incident-gap", 10)
    detect_run = run_farpoint(
        "detect", input_path, "--key", "pump", "--columns", "rpm,heat,mode", *options
    )
    incidents = list(map(json.loads, detect_run.stdout.splitlines()))
    expected = incidents[savepoint_fixtures.SAVED_MESSAGE_COUNT :]
    assert [incident["count"] for incident in expected] == [2, 1, 1]
    names = ("key", "status", "start", "end", "count", "peak_position", "peak_values")
    assert [[incident[name] for name in names] for incident in read_results(sink)] == [
        [incident[name] for name in names] for incident in expected
    ]
