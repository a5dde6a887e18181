"""The Flink job's throughput, compared with a per-record PyFlink job, and its latency."""

import time
import uuid
from collections.abc import Iterator

import msgspec
import numpy as np
from confluent_kafka import Consumer, TopicPartition

from benchmarks.flink.job import (
    BenchmarkJob,
    make_baseline_arguments,
    make_farpoint_arguments,
    start_job,
)
from benchmarks.flink.load import send_at_rate
from benchmarks.support.sections import BenchmarkOptions, BenchmarkTable, TableRow
from farpoint.connectors.jvm.local_broker import LocalBroker, start_temporary_broker
from farpoint.connectors.kafka.admin import create_topic
from farpoint.connectors.kafka.consumer import get_offset_ranges
from farpoint.connectors.kafka.topic import Topic

BACKLOG_SIZE = 4_000_000
WARMUP_BACKLOG_COUNT = 2  # JIT compilation continues throughout the second
BASELINE_DIVISOR = 10  # the baseline gets this many times fewer records
DEFAULT_OPTIONS = "--radius 2.2 -k 50 --window 1000 --slide 10"
# (key count, options, target ratio). Windows fill during the warm-up; about 1% are reported.
THROUGHPUT_CASES = {
    "1 key": (1, DEFAULT_OPTIONS, 10),
    "1,000 keys": (1_000, DEFAULT_OPTIONS, 7),
    "100,000 keys": (100_000, "--radius 3.4 -k 2 --window 10 --slide 5", 4),
}
LATENCY_CASES = {"delay on 1 partition": 1, "delay on 4 partitions": 4}
LATENCY_RATES = (10, 50_000)
LATENCY_KEY_COUNT, LATENCY_RUN_SECONDS = 8, 15
LOG_APPEND_TIME_CONFIG = {"message.timestamp.type": "LogAppendTime"}


def build_tables(options: BenchmarkOptions) -> Iterator[BenchmarkTable]:
    if options.is_quick:
        return  # starting its jobs alone takes minutes
    with start_temporary_broker() as broker:
        yield BenchmarkTable(
            "The Flink job: records per CPU second",
            "The JVM, the workers and the command together, on the third of three backlogs. The "
            "baseline is a per-record `KeyedProcessFunction` that only counts records in keyed "
            "state, with one key, which is its best case.",
            _measure_throughput(broker, options),
        )
        yield BenchmarkTable(
            "The Flink job: delay",
            "From a record's arrival on the input topic to its report's, by the broker's clock, "
            "before any wait for a commit.",
            (
                row
                for _, partitions in options.select_cases(LATENCY_CASES)
                for row in _measure_latency(broker, partitions)
            ),
        )


def _measure_throughput(broker: LocalBroker, options: BenchmarkOptions) -> Iterator[TableRow]:
    baseline_rate = None
    for name, (key_count, settings, target) in options.select_cases(THROUGHPUT_CASES):
        baseline_rate = baseline_rate or _measure_baseline_rate(broker)
        source, sink = _create_unique_topic(broker), _create_unique_topic(broker)
        with start_job(source, make_farpoint_arguments(source, sink, settings)) as job:
            jvm_seconds, python_seconds = _measure_after_warmup(job, key_count, BACKLOG_SIZE)
        report_count = len(get_offset_ranges(sink)[0])
        yield {
            "case": name,
            "JVM, µs per record": 1e6 * jvm_seconds / BACKLOG_SIZE,
            "Python, µs per record": 1e6 * python_seconds / BACKLOG_SIZE,
            "Farpoint": BACKLOG_SIZE / (jvm_seconds + python_seconds),
            "baseline": baseline_rate,
            "ratio": BACKLOG_SIZE / (jvm_seconds + python_seconds) / baseline_rate,
            "target": target,
            "reported": f"{report_count / (WARMUP_BACKLOG_COUNT + 1) / BACKLOG_SIZE:.1%}",
        }


def _measure_baseline_rate(broker: LocalBroker) -> float:
    source, record_count = _create_unique_topic(broker), BACKLOG_SIZE // BASELINE_DIVISOR
    with start_job(source, make_baseline_arguments(source)) as job:
        return record_count / sum(_measure_after_warmup(job, 1, record_count))


def _measure_after_warmup(
    job: BenchmarkJob, key_count: int, record_count: int
) -> tuple[float, float]:
    for _ in range(WARMUP_BACKLOG_COUNT):
        job.process_backlog(key_count, record_count)
    return job.process_backlog(key_count, record_count)


def _measure_latency(broker: LocalBroker, partitions: int) -> Iterator[TableRow]:
    source, sink = (
        _create_unique_topic(broker, partitions, LOG_APPEND_TIME_CONFIG),
        _create_unique_topic(broker, 1, LOG_APPEND_TIME_CONFIG),
    )
    with start_job(source, make_farpoint_arguments(source, sink, DEFAULT_OPTIONS)) as job:
        job.process_backlog(LATENCY_KEY_COUNT, BACKLOG_SIZE // 2)
        for rate in LATENCY_RATES:
            start_offsets = {
                partition: offsets.stop for partition, offsets in get_offset_ranges(source).items()
            }
            send_at_rate(source, LATENCY_KEY_COUNT, rate, LATENCY_RUN_SECONDS)
            job.wait_for_checkpoint()
            time.sleep(2)  # the last records may still have been waiting for other partitions
            latencies = _read_latencies(source, sink, start_offsets)
            yield {
                "partitions": partitions,
                "records per second": rate,
                "median, ms": float(np.median(latencies)),
                "p99, ms": float(np.percentile(latencies, 99)),
                "reports": len(latencies),
            }


def _read_latencies(source: Topic, sink: Topic, start_offsets: dict[int, int]) -> list[int]:
    """Return the latency in ms of each `arrival` report. Other causes are delayed by design."""
    report_times = {}
    for _, timestamp, value in _read_messages(sink, {0: 0}):
        report = msgspec.json.decode(value)
        if report["cause"] == "arrival":
            report_times[report["source"]["partition"], report["source"]["offset"]] = timestamp
    return [
        report_times[location] - timestamp
        for location, timestamp, _ in _read_messages(source, start_offsets)
        if location in report_times
    ]


def _read_messages(
    topic: Topic, start_offsets: dict[int, int]
) -> Iterator[tuple[tuple[int, int], int, bytes]]:
    settings = {"group.id": "reader", "enable.auto.commit": False, "enable.partition.eof": True}
    with Consumer({"bootstrap.servers": topic.servers} | settings) as consumer:
        consumer.assign([TopicPartition(topic.name, *start) for start in start_offsets.items()])
        pending_partitions = set(start_offsets)
        while pending_partitions:
            for message in consumer.consume(10_000, 0.1):
                if message.error():  # the partition's end
                    pending_partitions.discard(message.partition())
                else:
                    yield (
                        (message.partition(), message.offset()),
                        message.timestamp()[1],
                        message.value(),
                    )


def _create_unique_topic(
    broker: LocalBroker, partitions: int = 1, configs: dict[str, str] | None = None
) -> Topic:
    topic = broker.get_topic(uuid.uuid4().hex)
    create_topic(topic, partition_count=partitions, configs=configs)
    return topic
