"""Stored state directories of stopped jobs, which every release must resume.

Each archive has a job file, the job's directory with its savepoint, and the results that the
release wrote before and after the stop. After a change to what a job stores, add a set with
`python -m support.state_fixtures NAME [SCENARIO...]`, run in `tests/`. Never replace a set.
"""

import json
import shutil
import signal
import sys
import time
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec
from kafka import KafkaProducer

from farpoint.connectors.jvm.local_broker import start_temporary_broker
from farpoint.connectors.kafka.admin import create_topic, describe_topic
from farpoint.connectors.kafka.clients import open_client
from support.cli import run_farpoint, start_command
from support.polling import wait_until
from support.topics import read_results

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "state-directories"
_START_MS = 1_772_323_200_000
_SERVERS_PLACEHOLDER = "BOOTSTRAP_SERVERS"
_RADIUS_SETTINGS = "radius = 20\nk = 5\n"
_COUNT_SETTINGS = _RADIUS_SETTINGS + "window = 50\nslide = 5\n"
_TIME_SETTINGS = _RADIUS_SETTINGS + 'window = "150s"\nslide = "15s"\n'
_QUERIES = "[queries.near]\n[queries.far]\nradius = 3000\nk = 3\n"


class StateScenario(NamedTuple):
    """The first `saved_count` messages precede the stop."""

    settings: str  # lines of the job file
    saved_count: int = 600
    total_count: int = 900
    padding_count: int = 0  # additional constant columns
    has_idle_partition: bool = False
    has_optional_field: bool = False

    @property
    def spike_indices(self):
        """With time windows, the spike 2 messages before the stop is buffered in the savepoint."""
        return [self.saved_count + offset for offset in (-150, -10, -2, 5, 200)]


SCENARIOS = {
    "automatic": StateScenario('window = 100\ncolumns = "rpm,heat,mode"\n'),
    "automatic-time-incidents": StateScenario('window = "300s"\nemit = "incidents"\n'),
    "automatic-snapshot": StateScenario("", 6_000, 6_300, 60),
    "optional-field": StateScenario(
        _TIME_SETTINGS + 'include = "mode"\n', 6_000, 6_300, 60, has_optional_field=True
    ),
    "count-queries": StateScenario(_COUNT_SETTINGS + _QUERIES),
    "shards": StateScenario(_COUNT_SETTINGS + "shards = 2\n"),
    # No record passes the idle partition within an hour, so they exceed the memory limit.
    "spilled": StateScenario(_COUNT_SETTINGS + 'lateness = "1h"\n', 12_000, 12_300, 200, True),
    "time-queries": StateScenario(_TIME_SETTINGS + 'time = "at"\n' + _QUERIES),
    "time-reports": StateScenario(_TIME_SETTINGS + 'time = "at"\n'),
    # Large enough for the changelog to be compacted into a snapshot with buffered records.
    "time-snapshot": StateScenario(_TIME_SETTINGS + 'time = "at"\n', 6_000, 6_300, 60),
    "time-windows": StateScenario(_TIME_SETTINGS + 'emit = "windows"\n'),
}


def make_message(scenario, index):
    is_spike = index in scenario.spike_indices
    spike_height = 1_000 * 2 ** scenario.spike_indices.index(index) if is_spike else 0
    fields = {
        "pump": f"pump-{index % 3}",
        "at": _START_MS + 1_000 * index,
        "rpm": 1_700 + (index + 1) ** 3 * 7919 % 1009 / 100 + spike_height,
        "heat": 40 + (index + 1) ** 3 * 104_729 % 1009 / 100,
        "mode": "on",
        "padding": [1] * scenario.padding_count,
    }
    if scenario.has_optional_field and index % 21 == 0:
        del fields["heat"]
    return json.dumps(fields).encode()


def create_topics(broker, name):
    source, sink = broker.get_topic(f"{name}-in"), broker.get_topic(f"{name}-out")
    create_topic(source, partition_count=2, configs={"retention.ms": "-1"})
    create_topic(sink)
    return source, sink


def publish_messages(source, scenario, start, stop):
    with open_client(KafkaProducer, source) as producer:
        for index in range(start, stop):
            producer.send(
                source.name,
                make_message(scenario, index),
                partition=0 if scenario.has_idle_partition else index % 2,
                timestamp_ms=_START_MS + 1_000 * index,
            )
        producer.flush()


def unpack_fixture(archive, source, sink, directory):
    """Unpack `archive` for these topics. Return its job file, and its results before and after.

    A broker assigns topic ids, so the stored ones are replaced. Ids have a fixed length.
    """
    shutil.unpack_archive(archive, directory, filter="data")
    job_directory = directory / "job"
    identity = json.loads((job_directory / "job.json").read_text())["identity"]
    for role, topic in {"source": source, "sink": sink}.items():
        stored_id, identity[role] = identity[role], describe_topic(topic).id
        for path in filter(Path.is_file, job_directory.rglob("*")):
            path.write_bytes(path.read_bytes().replace(stored_id.encode(), identity[role].encode()))
    digest = sha256(msgspec.json.encode(identity, order="sorted")).hexdigest()
    (directory / "state").mkdir()
    job_directory.rename(directory / "state" / digest[:16])
    job_file = directory / "job.toml"
    job_file.write_text(job_file.read_text().replace(_SERVERS_PLACEHOLDER, source.servers))
    return job_file, json.loads((directory / "results.json").read_text())


def _run_until_idle(job_file, sink):
    with start_command("run", job_file, temporary_directory=job_file.parent) as process:
        assert any(line.startswith("Running") for line in process.stderr)
        wait_until(lambda: any(job_file.parent.rglob("_metadata")), 600)
        result_count = -1
        while result_count < (result_count := len(read_results(sink))):
            time.sleep(15)
        process.send_signal(signal.SIGTERM)
        print(process.communicate(timeout=120)[1])
        assert process.returncode == 0


def write_fixture(broker, name, directory, archive):
    scenario = SCENARIOS[name]
    source, sink = create_topics(broker, name)
    job_text = (
        f'source = "kafka://{_SERVERS_PLACEHOLDER}/{source.name}"\n'
        f'sink = "kafka://{_SERVERS_PLACEHOLDER}/{sink.name}"\n'
        f'state_dir = "state"\nkey = "pump"\n{scenario.settings}'
    )
    job_file, staging_directory = directory / "job.toml", directory / "staging"
    job_file.write_text(job_text.replace(_SERVERS_PLACEHOLDER, source.servers))
    publish_messages(source, scenario, 0, scenario.saved_count)
    _run_until_idle(job_file, sink)
    (job_directory,) = (directory / "state").iterdir()
    shutil.copytree(
        job_directory, staging_directory / "job", ignore=shutil.ignore_patterns("*.log", "lock")
    )
    results_before = read_results(sink)
    publish_messages(source, scenario, scenario.saved_count, scenario.total_count)
    resumed_run = run_farpoint("run", job_file, "--bounded")
    print(resumed_run.stderr)
    assert resumed_run.returncode == 0
    results = {"before": results_before, "after": read_results(sink)[len(results_before) :]}
    (staging_directory / "results.json").write_text(json.dumps(results))
    (staging_directory / "job.toml").write_text(job_text)
    shutil.make_archive(directory / name, "xztar", staging_directory)
    shutil.move(directory / f"{name}.tar.xz", archive)


if __name__ == "__main__":
    output_directory = FIXTURE_DIRECTORY / sys.argv[1]
    output_directory.mkdir(parents=True, exist_ok=True)
    with start_temporary_broker() as running_broker:
        for scenario_name in sys.argv[2:] or SCENARIOS:
            with TemporaryDirectory() as directory:
                path = output_directory / f"{scenario_name}.tar.xz"
                write_fixture(running_broker, scenario_name, Path(directory), path)
