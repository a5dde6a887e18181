"""Consume a job's control topic on a worker."""

import logging
from collections.abc import Callable
from threading import Event, Thread

from farpoint.connectors.kafka.consumer import read_batches
from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.errors import FarpointError
from farpoint.operators.model.query_registry import QueryRegistry, load_query_registry

_RETRY_SECONDS = 5


class ControlTopicConsumer:
    """Updates `registry` from a thread, so that an unreachable broker delays no record."""

    def __init__(self, topic: Topic, create_registry: Callable[[], QueryRegistry]) -> None:
        self._topic, self._create_registry = topic, create_registry
        self._close_event = Event()
        self.registry = load_query_registry(topic, create_registry())
        Thread(target=self._consume_messages, daemon=True).start()

    def close(self) -> None:
        self._close_event.set()

    def _consume_messages(self) -> None:
        while not self._close_event.is_set():
            try:
                # Read from the start, because the topic may have been recreated during a failure.
                self.registry = load_query_registry(self._topic, self._create_registry())
                for records in read_batches(self._topic, follow=True):
                    if self._close_event.is_set():
                        return
                    self.registry.apply_records(records)
            except FarpointError as error:
                logging.getLogger(__name__).warning("Cannot read the control topic: %s", error)
                self._close_event.wait(_RETRY_SECONDS)
