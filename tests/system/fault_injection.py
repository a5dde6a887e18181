"""Inject faults into a job under load, then compare its output topic with `farpoint detect`."""

import argparse
import json
import random
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import psutil

from farpoint.connectors.jvm.local_broker import start_temporary_broker
from farpoint.connectors.kafka.admin import create_topic
from farpoint.connectors.kafka.consumer import read_records
from support.cli import run_farpoint
from support.flink_cluster import LocalCluster, start_local_cluster, wait_for_cluster
from support.load_generator import generate_load

SETTINGS = {"radius": 0.7, "k": 4, "window": 100, "slide": 10}
COMPARED_FIELDS = ("key", "position", "cause", "score", "neighbors", "values")
KEY_COUNT = 40


class FaultInjector:
    """A job on a cluster, with a method for each fault. Each restarts what it has stopped."""

    FAULTS = ("kill_worker", "kill_taskmanager", "kill_broker", "kill_jobmanager", "rescale_job")

    def __init__(self, directory, broker, cluster: LocalCluster, rng):
        self.source, self.sink = broker.get_topic("readings"), broker.get_topic("outliers")
        self._broker, self._cluster, self._rng = broker, cluster, rng
        self._parallelism = 1
        self._job_file = directory / "job.toml"
        options = {"source": str(self.source), "sink": str(self.sink), "state_dir": "state"}
        lines = [f"{name} = {json.dumps(value)}" for name, value in (options | SETTINGS).items()]
        short_backoff = "restart-strategy.exponential-delay.max-backoff = '2s'"
        self._job_file.write_text("\n".join([*lines, "[flink]", short_backoff]))

    def run_job(self, *options):
        cluster_options = ("--cluster", self._cluster.address, "--parallelism", self._parallelism)
        result = run_farpoint("run", self._job_file, *cluster_options, *options)
        assert result.returncode == 0, result.stderr
        return result

    def kill_worker(self):
        while True:
            _, worker = self._choose_worker()
            with suppress(psutil.NoSuchProcess):  # it may be exiting after the previous fault
                return worker.kill()

    def kill_taskmanager(self):
        task_manager_name, _ = self._choose_worker()
        self._cluster.restart_process(task_manager_name)

    def kill_broker(self):
        self._broker.kill()
        self._broker.start()

    def kill_jobmanager(self):
        self._cluster.restart_process("jobmanager")
        self._cluster.wait_until_reachable()
        self._cluster.wait_for_free_slots()
        assert "Resuming" in self.run_job().stderr

    def rescale_job(self, *options):
        savepoint = self.run_job("--stop").stdout.strip()
        self._parallelism = 3 - self._parallelism
        self.run_job("--from-savepoint", savepoint, *options)

    def _choose_worker(self):
        workers = wait_for_cluster(self._cluster.find_python_workers, "a Python worker")
        return self._rng.choice(workers)

    def wait_for_recovery(self):
        """Wait for two more checkpoints, so that the next fault interrupts a working job."""
        (job_id,) = self._cluster.list_active_jobs()

        def count_checkpoints():
            return self._cluster.get(f"/jobs/{job_id}/checkpoints")["counts"]["completed"]

        initial_count = count_checkpoints()
        wait_for_cluster(lambda: count_checkpoints() >= initial_count + 2, "checkpoints")


def schedule_faults(round_count, rng):
    """Return every fault once per round, in random order."""
    faults = FaultInjector.FAULTS
    return [fault for _ in range(round_count) for fault in rng.sample(faults, len(faults))]


def generate_keys(rng, key_count, _elapsed_seconds):
    return [f"pump-{index}" for index in rng.integers(KEY_COUNT, size=key_count)]


def run_with_faults(directory, *, round_count, seed, records_per_second):
    """Run the scheduled faults and a final rescaling.

    Returns the reports of `farpoint detect` and the reports on the output topic, as counters.
    """
    rng, start_time = random.Random(seed), time.monotonic()

    def print_status(status):
        print(f"{time.monotonic() - start_time:5.0f} s: {status}", flush=True)

    with start_temporary_broker() as broker, start_local_cluster(directory / "flink") as cluster:
        injector = FaultInjector(directory, broker, cluster, rng)
        create_topic(injector.source, partition_count=4)
        with generate_load(injector.source, records_per_second, seed, generate_keys):
            injector.run_job()
            for fault_number, fault in enumerate(schedule_faults(round_count, rng), 1):
                time.sleep(rng.random())  # a random time between two checkpoints
                print_status(f"fault {fault_number}, {fault}")
                getattr(injector, fault)()
                injector.wait_for_recovery()
        print_status("last fault, rescale and finish")
        injector.kill_worker()  # so that the job is restarting when it is stopped
        injector.rescale_job("--bounded")
        input_records, output_records = read_records(injector.source), read_records(injector.sink)
    print(f"{len(input_records):,} records")
    reports = [json.loads(record.value) for record in output_records]
    assert len({report["id"] for report in reports}) == len(reports), "duplicate report id"
    source_ids = ((report["source"]["partition"], report["source"]["offset"]) for report in reports)
    actual = Counter(map(serialize_report, reports, source_ids))
    return compute_expected_reports(directory, input_records), actual


def compute_expected_reports(directory, records):
    input_path = directory / "records.jsonl"
    rows = (json.loads(record.value) | {"id": record.key.decode()} for record in records)
    input_path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    flags = (f"{'-' if name == 'k' else '--'}{name}" for name in SETTINGS)
    options = (item for pair in zip(flags, SETTINGS.values(), strict=True) for item in pair)
    result = run_farpoint("detect", input_path, "--key", "id", *options)
    assert result.returncode == 0, result.stderr
    reports = list(map(json.loads, result.stdout.splitlines()))
    reported_records = (records[report["source"]["line"] - 1] for report in reports)
    source_ids = ((record.partition, record.offset) for record in reported_records)
    return Counter(map(serialize_report, reports, source_ids))


def serialize_report(report, source_id):
    return json.dumps([source_id, *(report[name] for name in COMPARED_FIELDS)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4, help="rounds of five faults each")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rate", type=int, default=1_000, help="records per second")
    arguments = parser.parse_args()
    directory = Path(mkdtemp(prefix="farpoint-faults-"))
    print(f"Logs and state are in {directory}")
    expected, actual = run_with_faults(
        directory,
        round_count=arguments.rounds,
        seed=arguments.seed,
        records_per_second=arguments.rate,
    )
    lost_count, extra_count = (expected - actual).total(), (actual - expected).total()
    print(
        f"{expected.total():,} reports expected, {lost_count:,} lost, "
        f"{extra_count:,} duplicated or incorrect"
    )
    raise SystemExit(not expected or actual != expected)


if __name__ == "__main__":
    main()
