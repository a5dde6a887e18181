"""Publish records at a constant rate, and continue after any outage of the broker."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event

import numpy as np

from farpoint.connectors.kafka.producer import open_publisher
from farpoint.engine.errors import FarpointError

BATCH_INTERVAL_SECONDS = 0.2


@contextmanager
def generate_load(topic, records_per_second, seed, generate_keys):
    """Publish from a thread. `generate_keys(rng, count, elapsed_seconds)` gives a batch's keys."""
    rng, stop_event, start_time = np.random.default_rng(seed), Event(), time.monotonic()
    batch_size = round(records_per_second * BATCH_INTERVAL_SECONDS)

    def publish_batches():
        while not stop_event.wait(BATCH_INTERVAL_SECONDS):
            with suppress(FarpointError), open_publisher(topic) as producer:
                while not stop_event.wait(-time.monotonic() % BATCH_INTERVAL_SECONDS):
                    points = rng.normal(size=(batch_size, 2)).round(3).tolist()
                    values = [json.dumps({"x": x, "y": y}).encode() for x, y in points]
                    keys = generate_keys(rng, batch_size, time.monotonic() - start_time)
                    producer.send(values, keys)
                    producer.flush()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(publish_batches)
        try:
            yield
        finally:
            stop_event.set()
        future.result()
