"""Confluent's wire format: the schema ID of a key or a value, in a prefix or in a Kafka header.

Both hold a version byte, the ID, and for Protobuf the message indexes.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING
from uuid import UUID

if TYPE_CHECKING:
    import pyarrow as pa

type SchemaId = int | str  # a string is a GUID
type MessageHeaders = Sequence[Iterable[tuple[str, bytes | None]] | None] | pa.Array

PREFIX_BYTES = 5  # version 0, then a big-endian integer
_GUID_HEADER_BYTES = 17  # version 1, then a UUID
_MAX_VARINT_BYTES = 5
_MAX_INDEX_COUNT = 100


def has_wire_header(payload: bytes | None) -> bool:
    """Return whether `payload` starts with a schema ID. JSON never starts with a zero byte."""
    return payload is not None and len(payload) >= PREFIX_BYTES and payload[0] == 0


def split_schema_id(data: bytes) -> tuple[SchemaId, bytes]:
    """Return the schema ID at the start of `data`, and the bytes after it.

    Raises ValueError if there is none.
    """
    if has_wire_header(data):
        return int.from_bytes(data[1:PREFIX_BYTES]), data[PREFIX_BYTES:]
    if len(data) >= _GUID_HEADER_BYTES and data[0] == 1:
        return str(UUID(bytes=data[1:_GUID_HEADER_BYTES])), data[_GUID_HEADER_BYTES:]
    raise ValueError("the schema ID header is malformed")


def split_message_indexes(data: bytes) -> tuple[tuple[int, ...], bytes]:
    """Return the path of a Protobuf message type in its file, and the bytes after it.

    The path is a count followed by the indexes, as zigzag varints. A count of 0 stands for the
    file's first message type. Raises ValueError if the path is malformed.

    >>> split_message_indexes(bytes([4, 2, 0]) + b"payload")
    ((1, 0), b'payload')
    """
    index_count, offset = _read_varint(data, 0)
    if index_count > _MAX_INDEX_COUNT:
        raise ValueError(f"more than {_MAX_INDEX_COUNT} message indexes")
    indexes = []
    for _ in range(index_count):
        index, offset = _read_varint(data, offset)
        indexes.append(index)
    return tuple(indexes) or (0,), data[offset:]


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the non-negative zigzag varint at `offset`, and the offset after it."""
    encoded = 0
    for index, byte in enumerate(data[offset : offset + _MAX_VARINT_BYTES]):
        encoded |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            if encoded & 1:
                raise ValueError("a message index is negative")
            return encoded >> 1, offset + index + 1
    raise ValueError("the message indexes are malformed")


def find_schema_headers(headers: "MessageHeaders | None", *, is_key: bool) -> dict[int, bytes]:
    """Return the schema ID header of the key or the value, by row, for the rows that have one.

    As in Confluent's deserializers, the last header with the name applies, unless it is null.
    """
    header_name = "__key_schema_id" if is_key else "__value_schema_id"
    if headers is None:
        return {}
    if isinstance(headers, Sequence):
        values = {
            row: value
            for row, pairs in enumerate(headers)
            if pairs
            for name, value in pairs
            if name == header_name
        }
    else:
        values = _find_arrow_headers(headers, header_name)
    return {row: value for row, value in values.items() if value is not None}


def _find_arrow_headers(headers: "pa.Array", header_name: str) -> dict[int, bytes | None]:
    """Return the last value of `header_name` by row, from a list array of (name, value) structs."""
    import pyarrow.compute as pc

    names, values = headers.flatten().flatten()
    is_match = pc.equal(names, header_name)
    rows = pc.list_parent_indices(headers).filter(is_match)
    return dict(zip(rows.to_pylist(), values.filter(is_match).to_pylist(), strict=True))
