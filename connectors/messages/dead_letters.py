"""Encode invalid records and oversized results as JSON dead letters, with reason and source."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

_MAX_REASON_LENGTH = 300
_ENVELOPE_FIELDS = ("id", "reason", "source")
MAX_ENVELOPE_BYTES = 4 << 10  # an upper bound on the encoded size of those fields

type SourceFields = dict[str, str | int]


def encode_dead_letter(
    reason: str,
    source: SourceFields,
    key: bytes | None,
    value: bytes | None,
    headers: Sequence[Mapping[str, Any]],
) -> bytes:
    """Encode a dead letter that contains the original Kafka message."""
    dead_letter = {
        **_make_envelope(reason, source),
        **_encode_bytes_field("key", key),
        **_encode_bytes_field("value", value),
        "headers": [
            {"key": header["key"], **_encode_bytes_field("value", header["value"])}
            for header in headers
        ],
    }
    return msgspec.json.encode(dead_letter)


def _make_envelope(reason: str, source: SourceFields) -> dict[str, Any]:
    message_id = "{topic}:{partition}:{offset}".format_map(source)
    return {"id": message_id, "reason": reason[:_MAX_REASON_LENGTH], "source": source}


def _encode_bytes_field(name: str, data: bytes | None) -> dict[str, str | None]:
    """Return `data` as a JSON field: text if it is valid UTF-8, otherwise base64."""
    if data is None:
        return {name: None}
    try:
        return {name: data.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": b64encode(data).decode()}


def split_dead_letter(dead_letter: bytes, max_bytes: int) -> Iterator[tuple[str, bytes]]:
    """Yield (ID, dead letter), or (ID, numbered part) pairs if it exceeds `max_bytes`."""
    fields = msgspec.json.decode(dead_letter)
    if len(dead_letter) + len(fields["id"]) <= max_bytes:
        yield fields["id"], dead_letter
        return
    envelope = {name: fields[name] for name in _ENVELOPE_FIELDS if name in fields}
    part_bytes = (max_bytes - MAX_ENVELOPE_BYTES) // 4 * 3
    starts = range(0, len(dead_letter), part_bytes)
    for part_number, start in enumerate(starts, 1):
        part_fields = {
            "part": part_number,
            "parts": len(starts),
            "piece_base64": dead_letter[start : start + part_bytes],
        }
        yield fields["id"], msgspec.json.encode(envelope | part_fields)


def truncate_result(
    key: str | None, result: bytes, max_bytes: int
) -> tuple[str | None, bytes, bytes]:
    """Drop a result's largest fields to fit `max_bytes`. Return key, value and dead letter."""
    fields = msgspec.json.decode(result, type=dict[str, msgspec.Raw])
    result_id = msgspec.json.decode(fields["id"])
    reason = f"a result larger than the output topic's limit of {max_bytes:,} bytes"
    dead_letter = msgspec.json.encode(
        {"id": result_id, "reason": reason, "result": msgspec.Raw(result)}
    )
    omitted_fields: list[str] = []
    while get_message_size(key, result) > max_bytes:
        omitted_fields.append(max(fields, key=lambda field: len(fields[field])))
        del fields[omitted_fields[-1]]
        key = result_id if omitted_fields[-1] == "key" else key
        result = msgspec.json.encode(fields | {"omitted": omitted_fields})
    return key, result, dead_letter


def get_message_size(key: str | None, value: bytes) -> int:
    """Return the size in bytes of a message's key and value."""
    return len((key or "").encode()) + len(value)
