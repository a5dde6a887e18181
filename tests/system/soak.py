"""Run a job on short-lived keys, and check that its memory and checkpoint size do not grow."""

import argparse
import time
from operator import le
from pathlib import Path
from statistics import mean
from tempfile import mkdtemp
from typing import NamedTuple

from farpoint.connectors.flink.rest_client import JobMonitor
from farpoint.connectors.jvm.local_broker import start_temporary_broker
from farpoint.connectors.kafka.admin import create_topic
from support.cli import run_farpoint
from support.flink_cluster import start_local_cluster
from support.load_generator import generate_load

JOB_OPTIONS = ("--radius", 0.7, "-k", 4, "--window", 100, "--slide", 10, "--expire-after", "30s")
ACTIVE_KEY_COUNT = 100
KEY_LIFETIME_SECONDS = 60
UNIQUE_KEY_FRACTION = 0.1
SAMPLE_INTERVAL_SECONDS = 5
MIB = 1 << 20


class ResourceSample(NamedTuple):
    python_mib: float
    jvm_mib: float
    checkpoint_mib: float  # the full size, which a restore would read
    key_count: float


# The ratio of the second half's mean to the first half's. The state size fluctuates as keys expire
# and RocksDB compacts; if keys never expired, the ratio would be 3.
MAX_GROWTH = ResourceSample(python_mib=1.05, jvm_mib=1.1, checkpoint_mib=1.25, key_count=1.25)


def generate_keys(rng, key_count, elapsed_seconds):
    """Most keys fill a window before they become idle. The others occur only once."""
    first_index = int(elapsed_seconds * ACTIVE_KEY_COUNT / KEY_LIFETIME_SECONDS)
    return [
        rng.bytes(8).hex() if rng.random() < UNIQUE_KEY_FRACTION else f"pump-{index}"
        for index in first_index + rng.integers(ACTIVE_KEY_COUNT, size=key_count)
    ]


def take_sample(cluster, job_id):
    workers = cluster.find_python_workers()
    jvm_processes = map(cluster.get_jvm_process, dict(workers))
    checkpoint = cluster.get(f"/jobs/{job_id}/checkpoints")["latest"]["completed"]
    return ResourceSample(
        python_mib=sum(worker.memory_info().rss for _, worker in workers) / MIB,
        jvm_mib=sum(process.memory_info().rss for process in jvm_processes) / MIB,
        checkpoint_mib=checkpoint["state_size"] / MIB,
        key_count=JobMonitor(cluster.address, job_id).sum_metrics("detect", ["keys"])["keys"],
    )


def collect_samples(directory, *, minutes, records_per_second, seed):
    """Run the job under load for `minutes`, and return its periodic resource samples."""
    samples = []
    with start_temporary_broker() as broker, start_local_cluster(directory / "flink") as cluster:
        source, sink = broker.get_topic("readings"), broker.get_topic("outliers")
        create_topic(source, partition_count=4)
        with generate_load(source, records_per_second, seed, generate_keys):
            cluster_options = ("--cluster", cluster.address, "--state-dir", directory / "state")
            result = run_farpoint("run", source, sink, *JOB_OPTIONS, *cluster_options)
            assert result.returncode == 0, result.stderr
            (job_id,) = cluster.list_active_jobs()
            monitor, deadline = JobMonitor(cluster.address, job_id), time.monotonic() + 60 * minutes
            while time.monotonic() < deadline:
                time.sleep(SAMPLE_INTERVAL_SECONDS)
                samples.append(take_sample(cluster, job_id))
                with (directory / "samples.csv").open("a") as file:
                    print(*samples[-1], sep=",", file=file)
            assert not monitor.get_failures(), "the job restarted, which resets its memory"
            print(monitor.sum_metrics("detect", ["records", "results", "expired_keys"]))
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=int, default=500, help="records per second")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    directory = Path(mkdtemp(prefix="farpoint-soak-"))
    print(f"Logs, state and samples are in {directory}", flush=True)
    samples = collect_samples(
        directory, minutes=arguments.minutes, records_per_second=arguments.rate, seed=arguments.seed
    )
    quarter_size, growth_ratios = len(samples) // 4, []
    quarter_starts = range(0, 4 * quarter_size, quarter_size)
    print("Means by quarter of the run, and the ratio of the second half to the first:")
    for name, values in zip(ResourceSample._fields, zip(*samples, strict=True), strict=True):
        means = [mean(values[start : start + quarter_size]) for start in quarter_starts]
        growth_ratios.append(sum(means[2:]) / sum(means[:2]))
        print(f"{name:15}", *(f"{value:9.1f}" for value in means), f"{growth_ratios[-1]:7.2f}")
    is_stable = all(map(le, growth_ratios, MAX_GROWTH))
    print("All measurements are stable." if is_stable else f"Growth exceeds {MAX_GROWTH}.")
    raise SystemExit(not is_stable)


if __name__ == "__main__":
    main()
