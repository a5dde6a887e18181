"""The recording format: JSON Lines, with a header and then one message or schema per line.

docs/recordings.md describes it. Every later release must read what this one writes.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from farpoint.connectors.schemas.lookup import RegisteredSchema

if TYPE_CHECKING:
    from farpoint.connectors.kafka.consumer import KafkaMessage

FORMAT_VERSION = 1

PartitionInt = Annotated[int, msgspec.Meta(ge=0, lt=1 << 16)]
KafkaLong = Annotated[int, msgspec.Meta(ge=-1, le=(1 << 63) - 1)]


class RecordingHeader(msgspec.Struct):
    version: int = msgspec.field(name="farpoint_recording")
    topic: str = ""
    partition_count: PartitionInt = msgspec.field(default=1, name="partitions")


class BinaryPayload(msgspec.Struct, gc=False):
    base64: bytes


RecordedPayload = str | BinaryPayload | None  # a string if the bytes are valid UTF-8


class RecordedMessage(msgspec.Struct, omit_defaults=True, gc=False):
    partition: PartitionInt
    offset: KafkaLong
    timestamp: KafkaLong
    key: RecordedPayload
    value: RecordedPayload
    headers: tuple[tuple[str, RecordedPayload], ...] = ()


class SchemaLine(msgspec.Struct):
    schema: RegisteredSchema


def encode_payload(data: bytes | None) -> RecordedPayload:
    """Convert a key, a value or a header's value to its recorded form."""
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError as error:
        return BinaryPayload(error.object)


def decode_payload(payload: RecordedPayload) -> bytes | None:
    """Return the original bytes of a recorded payload."""
    if isinstance(payload, BinaryPayload):
        return payload.base64
    return None if payload is None else payload.encode()


def decode_payloads(payloads: Sequence[Any]) -> list[bytes | None]:
    """Apply `decode_payload` to all `payloads`, with a fast path if all are strings."""
    try:
        return list(map(str.encode, payloads))
    except TypeError:
        return list(map(decode_payload, payloads))


def encode_message(message: "KafkaMessage") -> RecordedMessage:
    """Convert a consumed message to its recorded form."""
    return RecordedMessage(
        message.partition,
        message.offset,
        -1 if message.timestamp is None else message.timestamp,
        encode_payload(message.key),
        encode_payload(message.value),
        tuple((name, encode_payload(value)) for name, value in message.headers),
    )
