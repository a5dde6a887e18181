"""Load for the Flink benchmark. It uses librdkafka, since kafka-python would take minutes."""

import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle

import msgspec
import numpy as np
from confluent_kafka import Producer

from farpoint.connectors.kafka.clients import TRANSACTION_TIMEOUT_MS
from farpoint.connectors.kafka.topic import Topic

_BATCH_SIZE = 50_000  # half of the producer queue's capacity


def generate_messages(record_count: int, seed: int, standard_deviation: float = 1.0) -> list[bytes]:
    points = np.random.default_rng(seed).normal(0, standard_deviation, (record_count, 3)).round(4)
    return [msgspec.json.encode({"x": x, "y": y, "z": z}) for x, y, z in points.tolist()]


@contextmanager
def stage_backlog(topic: Topic, key_count: int, record_count: int) -> Iterator[None]:
    """Write `record_count` records in a transaction, which commits when the block exits."""
    transaction_config = {
        "transactional.id": uuid.uuid4().hex,
        "transaction.timeout.ms": TRANSACTION_TIMEOUT_MS,
    }
    producer = Producer({"bootstrap.servers": topic.servers, "linger.ms": 100} | transaction_config)
    producer.init_transactions()
    producer.begin_transaction()
    message_keys = _cycle_keys(key_count)
    for start in range(0, record_count, _BATCH_SIZE):
        _send_messages(
            producer,
            topic,
            generate_messages(min(_BATCH_SIZE, record_count - start), seed=record_count + start),
            message_keys,
        )
        producer.flush()
    yield
    producer.commit_transaction()


def send_at_rate(topic: Topic, key_count: int, rate: int, seconds: int) -> None:
    """Send `rate` records per second.

    At a low rate every record is an outlier, so that there are enough latencies for percentiles.
    """
    values = generate_messages(
        rate * seconds, seed=rate, standard_deviation=100 if rate < 1_000 else 1
    )
    batch_size, message_keys = max(1, rate // 100), _cycle_keys(key_count)
    producer = Producer({"bootstrap.servers": topic.servers, "enable.idempotence": True})
    start_seconds = time.monotonic()
    for start in range(0, len(values), batch_size):
        time.sleep(max(0, start_seconds + start / rate - time.monotonic()))
        _send_messages(producer, topic, values[start : start + batch_size], message_keys)
        while len(producer) > _BATCH_SIZE:
            producer.poll(0.01)
    producer.flush()
    if time.monotonic() - start_seconds > 1.1 * seconds:
        raise RuntimeError(f"The producer could not sustain {rate:,} records per second.")


def _cycle_keys(key_count: int) -> Iterator[bytes]:
    return cycle([b"sensor-%d" % index for index in range(key_count)])


def _send_messages(
    producer: Producer, topic: Topic, values: Iterable[bytes], message_keys: Iterator[bytes]
) -> None:
    for value, key in zip(values, message_keys, strict=False):
        producer.produce(topic.name, value, key)
    producer.poll(0)
