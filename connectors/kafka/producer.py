"""Write messages to a topic in order, and verify that the broker acknowledges all of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import repeat

from kafka import KafkaProducer
from kafka.errors import KafkaError
from kafka.partitioner import murmur2
from kafka.producer.future import FutureRecordMetadata
from kafka.serializer import Serializer

from farpoint.connectors.kafka.admin import describe_topic
from farpoint.connectors.kafka.clients import open_client
from farpoint.connectors.kafka.recording_format import RecordedMessage, decode_payload
from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.errors import FarpointError

DELIVERY_TIMEOUT_MS = 60_000
# kafka-python's buffer is unbounded, so these limits apply backpressure when the broker is slow.
MAX_PENDING_COUNT = 10_000
MAX_PENDING_BYTES = 32 << 20
_NULL_VALUE = object()


class _NullValueSerializer(Serializer):  # type: ignore[misc]
    """Serializes `_NULL_VALUE` as null.

    Kafka allows a message with neither key nor value, but kafka-python's `send` rejects it.
    """

    def serialize(self, topic: str, headers: object, data: object) -> object:
        return None if data is _NULL_VALUE else data


class Publisher:
    """Sends messages, preserving their order per key. Messages without a key go to partition 0."""

    def __init__(self, producer: KafkaProducer, topic: Topic, partition_count: int) -> None:
        self.acknowledged_count = 0
        self._producer = producer
        self._topic = topic
        self._partition_count = partition_count
        self._pending_futures: list[FutureRecordMetadata] = []
        self._pending_bytes = 0

    def send(
        self, values: Sequence[bytes | None], keys: Sequence[str | None] | None = None
    ) -> None:
        """Queue the messages. They are durable once `flush` returns."""
        send, topic_name = self._producer.send, self._topic.name
        with self._translate_errors():
            for value, key in zip(values, keys or repeat(None, len(values)), strict=True):
                encoded_key, partition = _route_key(key, self._partition_count)
                payload = _NULL_VALUE if value is None else value
                future = send(topic_name, payload, encoded_key, partition=partition)
                self._add_pending(future, value)

    def send_recorded(self, messages: Sequence[RecordedMessage], timestamp_shift_ms: int) -> None:
        """Queue recorded messages, with `timestamp_shift_ms` added to their timestamps."""
        send, topic_name = self._producer.send, self._topic.name
        with self._translate_errors():
            for message in messages:
                value = decode_payload(message.value)
                future = send(
                    topic_name,
                    _NULL_VALUE if value is None else value,
                    decode_payload(message.key),
                    # kafka-python cannot send a header whose value is null.
                    headers=[(name, decode_payload(data) or b"") for name, data in message.headers],
                    partition=message.partition % self._partition_count,
                    timestamp_ms=max(0, message.timestamp) + timestamp_shift_ms,
                )
                self._add_pending(future, value)

    def flush(self) -> None:
        """Wait until the broker has acknowledged every message, or raise `FarpointError`."""
        with self._translate_errors():
            self._wait_for_acknowledgments()

    def _add_pending(self, future: FutureRecordMetadata, value: bytes | None) -> None:
        self._pending_futures.append(future)
        self._pending_bytes += len(value or b"")
        pending_count = len(self._pending_futures)
        if pending_count >= MAX_PENDING_COUNT or self._pending_bytes >= MAX_PENDING_BYTES:
            self._wait_for_acknowledgments()

    def _wait_for_acknowledgments(self) -> None:
        self._producer.flush()
        failures = [future.exception for future in self._pending_futures if not future.succeeded()]
        self.acknowledged_count += len(self._pending_futures) - len(failures)
        self._pending_futures.clear()
        self._pending_bytes = 0
        if failures:
            raise failures[0] or KafkaError("no response")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert a `KafkaError` to a `FarpointError` that states the acknowledged count."""
        try:
            yield
        except KafkaError as error:
            with suppress(KafkaError):
                self._wait_for_acknowledgments()
            raise FarpointError(
                f"{self._topic} did not accept every record: {self.acknowledged_count:,} were "
                f"acknowledged, then sending failed with {error}"
            ) from error


@lru_cache(maxsize=1 << 16)
def _route_key(key: str | None, partition_count: int) -> tuple[bytes | None, int]:
    """Return the encoded key, and the partition that Kafka's Java producer would assign to it."""
    if key is None:
        return None, 0
    encoded_key = key.encode()
    return encoded_key, (murmur2(encoded_key) & 0x7FFF_FFFF) % partition_count


@contextmanager
def open_publisher(
    topic: Topic, *, delivery_timeout_ms: int = DELIVERY_TIMEOUT_MS
) -> Iterator[Publisher]:
    """Open a publisher that is flushed on exit. Each send is retried for `delivery_timeout_ms`."""
    partition_count = len(describe_topic(topic).partitions)
    with open_client(
        KafkaProducer,
        topic,
        enable_idempotence=True,  # a retry neither duplicates nor reorders messages
        acks="all",
        value_serializer=_NullValueSerializer(),
        batch_size=256 << 10,
        linger_ms=50,
        delivery_timeout_ms=delivery_timeout_ms,
        request_timeout_ms=delivery_timeout_ms // 2,
        max_block_ms=delivery_timeout_ms,
        metrics_enabled=False,
    ) as producer:
        publisher = Publisher(producer, topic, partition_count)
        yield publisher
        publisher.flush()
