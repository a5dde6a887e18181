"""Run generated sensor data through a local broker and the Flink job, and read the outliers."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec

from farpoint.connectors.flink.kafka_tables import resolve_connector_jars
from farpoint.connectors.jvm.child_process import ChildProcess
from farpoint.connectors.jvm.local_broker import resolve_broker_jars, start_temporary_broker
from farpoint.connectors.kafka.admin import create_topic
from farpoint.connectors.kafka.producer import Publisher, open_publisher
from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.errors import FarpointError
from farpoint.jobs.demo.sensor_data import PUMPS, SensorData, SensorFault, generate_sensor_data
from farpoint.jobs.topic_tools.tail import tail_topic

# The first window contains the first fault, whose report signals that the job is running.
_WINDOW_SIZE = 480
_JOB_OPTIONS = f"--radius 2.5 -k 10 --window {_WINDOW_SIZE} --slide 10"
_RECORDS_PER_SECOND = 50  # per pump
_START_TIMEOUT_SECONDS = 600  # the first run compiles the engine
_REPORT_TIMEOUT_SECONDS = 60


class DemoReport(msgspec.Struct, frozen=True):
    """The fields of an outlier report that identify its record."""

    key: str
    position: int


@dataclass
class DemoResult:
    sensor_data: SensorData
    reports: list[DemoReport] = field(default_factory=list)

    @property
    def detected_faults(self) -> list[SensorFault]:
        faults = self.sensor_data.faults
        return [fault for fault in faults if DemoReport(fault.key, fault.position) in self.reports]

    @property
    def is_complete(self) -> bool:
        """Whether every injected fault was reported."""
        return self.detected_faults == self.sensor_data.faults


class DemoCallbacks(NamedTuple):
    print_status: Callable[[str], None]
    show_progress: Callable[[str], AbstractContextManager[object]]  # wraps a slow stage
    print_reports: Callable[[list[bytes]], None]  # receives messages from the output topic


def run_demo(callbacks: DemoCallbacks) -> DemoResult:
    """Run until every injected fault is reported, or until the last reports time out."""
    result = DemoResult(generate_sensor_data())
    # Download first, so that the download's progress bar does not overlap with another.
    resolve_broker_jars()
    resolve_connector_jars()
    with ExitStack() as stack:
        with callbacks.show_progress("Starting Kafka"):
            broker = stack.enter_context(start_temporary_broker())
        callbacks.print_status(f"Kafka is ready at {broker.servers}.")
        source, sink = broker.get_topic("readings"), broker.get_topic("outliers")
        create_topic(source)
        create_topic(sink)
        publisher = stack.enter_context(open_publisher(source))
        publisher.send(*result.sensor_data.encode_messages(0, _WINDOW_SIZE))
        publisher.flush()

        callbacks.print_status(f"The job: farpoint {' '.join(_get_run_arguments(source, sink))}")
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="farpoint-demo-")))
        job_process = stack.enter_context(_start_job(source, sink, directory))
        batches = stack.enter_context(closing(tail_topic(sink, follow=True)))
        with callbacks.show_progress("Starting Flink, and on a first run compiling the engine"):
            first_batch = _wait_for_first_reports(batches, job_process)

        callbacks.print_status(
            f"{len(PUMPS)} pumps are sending readings. Outliers from the output topic:"
        )
        send_steps = _send_remaining_records(publisher, result.sensor_data)
        for batch, _ in zip(chain([first_batch], batches), send_steps, strict=False):
            callbacks.print_reports(batch)
            result.reports += [msgspec.json.decode(message, type=DemoReport) for message in batch]
            if result.is_complete:
                break
            _raise_if_exited(job_process)
    return result


def _get_run_arguments(source: Topic, sink: Topic) -> list[str]:
    return ["run", str(source), str(sink), *_JOB_OPTIONS.split()]


def _start_job(source: Topic, sink: Topic, directory: Path) -> ChildProcess:
    """Start `farpoint run`, with its state and its temporary files in `directory`."""
    command = [sys.executable, "-P", "-m", "farpoint", *_get_run_arguments(source, sink)]
    return ChildProcess(
        [*command, "--state-dir", directory / "state"],
        log_path=directory / "run.log",
        scratch_directory=directory,
        env=os.environ | {"TMPDIR": str(directory)},
    )


def _wait_for_first_reports(
    batches: Iterator[list[bytes]], job_process: ChildProcess
) -> list[bytes]:
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while not (batch := next(batches)):
        _raise_if_exited(job_process)
        if time.monotonic() > deadline:
            raise FarpointError(
                f"The job reported no outlier within {_START_TIMEOUT_SECONDS} s: "
                f"{job_process.get_last_log_line()}"
            )
    return batch


def _raise_if_exited(job_process: ChildProcess) -> None:
    if job_process.exit_code is not None:
        raise FarpointError(
            f"The job stopped: {job_process.get_last_log_line().removeprefix('Error: ')}"
        )


def _send_remaining_records(publisher: Publisher, sensor_data: SensorData) -> Iterator[None]:
    """At each iteration, send the records that are scheduled up to the current time.

    Ends `_REPORT_TIMEOUT_SECONDS` after the last record.
    """
    start_time, position = time.monotonic(), _WINDOW_SIZE
    while position < len(sensor_data.values) + _REPORT_TIMEOUT_SECONDS * _RECORDS_PER_SECOND:
        next_position = _WINDOW_SIZE + int((time.monotonic() - start_time) * _RECORDS_PER_SECOND)
        publisher.send(*sensor_data.encode_messages(position, next_position))
        position = next_position
        yield
