"""A Flink job in a child process, with its progress and CPU time."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from kafka import KafkaAdminClient
from kafka.errors import CoordinatorLoadInProgressError

from benchmarks.flink.load import stage_backlog
from farpoint.connectors.jvm.child_process import ChildProcess
from farpoint.connectors.kafka.clients import open_client
from farpoint.connectors.kafka.consumer import get_offset_ranges
from farpoint.connectors.kafka.topic import Topic

type ArgumentBuilder = Callable[[str], Sequence[str]]  # state directory -> Python argv


class BenchmarkJob:
    """A running job. Its progress is read from the offsets that each checkpoint commits."""

    def __init__(
        self, source: Topic, child: ChildProcess, unrelated_processes: set[psutil.Process]
    ) -> None:
        self._source, self._child, self._unrelated_processes = source, child, unrelated_processes

    def process_backlog(self, key_count: int, record_count: int) -> tuple[float, float]:
        """Return the JVM's and Python's CPU seconds from a backlog's commit to its checkpoint."""
        with stage_backlog(self._source, key_count, record_count):
            before = self._get_cpu_seconds()
        self.wait_for_checkpoint()
        jvm_seconds, python_seconds = self._get_cpu_seconds()
        return jvm_seconds - before[0], python_seconds - before[1]

    def wait_for_checkpoint(self) -> None:
        """Wait until a checkpoint covers the whole topic."""
        with open_client(KafkaAdminClient, self._source) as admin:
            time.sleep(0.5)  # a commit reaches the partitions after it returns
            end_offsets = {
                partition: offsets.stop
                for partition, offsets in get_offset_ranges(self._source).items()
            }
            # The last offset may be a transaction's marker.
            while any(
                self._get_committed_offsets(admin).get(partition, 0) < end - 1
                for partition, end in end_offsets.items()
            ):
                if self._child.exit_code is not None:
                    raise RuntimeError(f"The job ended: {self._child.get_last_log_line()}")
                time.sleep(0.2)

    def _get_committed_offsets(self, admin: KafkaAdminClient) -> dict[int, int]:
        try:
            groups = [group["group_id"] for group in admin.list_groups()]
        except CoordinatorLoadInProgressError:  # a new broker's first group is being created
            return {}
        return {
            partition.partition: committed.offset
            for offsets in admin.list_group_offsets(groups).values()
            for partition, committed in offsets.items()
            if partition.topic == self._source.name
        }

    def _get_cpu_seconds(self) -> tuple[float, float]:
        processes = set(psutil.Process().children(recursive=True)) - self._unrelated_processes
        cpu_times = [
            (process.name() == "java", sum(process.cpu_times()[:4])) for process in processes
        ]
        jvm_seconds = sum(cpu_time for is_java, cpu_time in cpu_times if is_java)
        return jvm_seconds, sum(cpu_time for _, cpu_time in cpu_times) - jvm_seconds


@contextmanager
def start_job(source: Topic, build_arguments: ArgumentBuilder) -> Iterator[BenchmarkJob]:
    unrelated_processes = set(psutil.Process().children(recursive=True))
    with (
        TemporaryDirectory() as directory,
        ChildProcess(
            [sys.executable, *build_arguments(directory)], log_path=Path(directory, "output")
        ) as child,
    ):
        yield BenchmarkJob(source, child, unrelated_processes)


def make_farpoint_arguments(source: Topic, sink: Topic, settings: str) -> ArgumentBuilder:
    command = ["-m", "farpoint", "run", str(source), str(sink), "--key", "@key", "--columns=x,y,z"]
    return lambda directory: [*command, *settings.split(), "--state-dir", directory]


def make_baseline_arguments(source: Topic) -> ArgumentBuilder:
    return lambda directory: [
        str(Path(__file__).with_name("baseline_job.py")),
        str(source),
        directory,
    ]
