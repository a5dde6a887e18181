"""The job behind the savepoints in tests/fixtures/savepoints, which every release must restore.

After a change to what a job stores, add a savepoint with `python -m support.savepoint_fixtures
NAME`, run in `tests/`. Never replace or delete one.
"""

import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from kafka import KafkaProducer

from farpoint.connectors.jvm.local_broker import start_temporary_broker
from farpoint.connectors.kafka.admin import create_topic
from farpoint.connectors.kafka.clients import open_client
from farpoint.engine.config.settings import Settings
from farpoint.operators.model.streaming_config import StreamingJobConfig
from support.embedded_flink import EmbeddedJob, start_shared_jvm
from support.message_schemas import infer_message_schema
from support.topics import read_results

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "savepoints"
# The savepoints contain these names.
SOURCE_NAME, SINK_NAME, JOB_ID = "kept-readings", "kept-incidents", "kept"
SAVED_COUNT, TOTAL_COUNT = 600, 900
SPIKE_INDICES = (450, 590, 605, 800)  # 590 and 605 are one incident, open in the savepoint
SAVED_MESSAGE_COUNT = 3  # incident messages that precede the savepoint


def make_rows():
    return [
        {
            "pump": f"pump-{index % 3}",
            "rpm": 1e6 * index if index in SPIKE_INDICES else 1700 + index * 37 % 101 / 10,
            "heat": 40 + index * 53 % 89 / 10,
            "mode": "on",
        }
        for index in range(TOTAL_COUNT)
    ]


def create_filled_topics(broker, row_count):
    """Create the source and sink topics, and publish the first `row_count` rows."""
    source, sink = broker.get_topic(SOURCE_NAME), broker.get_topic(SINK_NAME)
    create_topic(source, partition_count=2, configs={"retention.ms": "-1"})
    create_topic(sink)
    with open_client(KafkaProducer, source) as producer:
        for index, row in enumerate(make_rows()[:row_count]):
            value = json.dumps(row).encode()
            producer.send(source.name, value, partition=index % 2, timestamp_ms=1_000 + index)
        producer.flush()
    return source, sink


def make_job_config(source, **config_overrides):
    return StreamingJobConfig(
        source=source,
        partition_count=2,
        schema=infer_message_schema(
            [json.dumps(make_rows()[0]).encode()], ["rpm", "heat", "mode"], "pump"
        ),
        settings=Settings(window=100),
        emit="incidents",
        incident_gap=10,
        bucket_count=4,
        **config_overrides,
    )


def write_fixture(broker, name):
    with TemporaryDirectory() as directory, start_shared_jvm(Path(directory)):
        source, sink = create_filled_topics(broker, SAVED_COUNT)
        with EmbeddedJob(make_job_config(source), sink, Path(directory), JOB_ID) as job:
            job.wait_for_metrics(lambda metrics: metrics.records == SAVED_COUNT)
            # The savepoint must not contain an uncommitted result.
            job.wait_for_metrics(lambda _: len(read_results(sink)) == SAVED_MESSAGE_COUNT)
            shutil.copytree(job.take_savepoint(stop=True), FIXTURE_DIRECTORY / name)


if __name__ == "__main__":
    with start_temporary_broker() as running_broker:
        write_fixture(running_broker, sys.argv[1])
