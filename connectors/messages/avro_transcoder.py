"""Convert messages in Confluent's wire format to JSON, so that one decoder handles all of them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from farpoint.connectors.limits import MAX_MESSAGE_BYTES, TOO_LARGE_REASON
from farpoint.connectors.schemas.lookup import RegisteredSchema, SchemaCache, SchemaProvider
from farpoint.connectors.schemas.wire_format import (
    SchemaId,
    find_schema_headers,
    has_wire_header,
    split_schema_id,
)
from farpoint.engine.errors import FarpointError

if TYPE_CHECKING:
    from farpoint.connectors.schemas.wire_format import MessageHeaders

__all__ = [
    "AvroTranscoder",
    "RegisteredSchema",
    "SchemaProvider",
    "has_wire_header",
    "transcode_to_json",
]

type _PayloadConverter = Callable[[bytes], bytes]


class _ConversionError(Exception):
    """A payload cannot be converted. The message is the rejection reason."""


class AvroTranscoder:
    """Converts Avro, Protobuf and JSON Schema messages, each with its own writer schema."""

    def __init__(self, schemas: SchemaProvider) -> None:
        self._caches = {is_key: SchemaCache(schemas, is_key=is_key) for is_key in (False, True)}
        # By schema ID and `is_key`. A string is the reason why the schema cannot be used.
        self._converters: dict[tuple[SchemaId, bool], _PayloadConverter | str] = {}

    def to_json(
        self,
        messages: Sequence[Any],
        headers: "MessageHeaders | None" = None,
        *,
        is_key: bool = False,
    ) -> tuple[list[Any], dict[int, str]]:
        """Return the converted messages, and a reason for each row that failed to convert.

        `messages` are message values, or message keys if `is_key`. `headers` has the Kafka headers
        of each row. Failed messages and messages without a schema ID are returned unchanged.
        Raises FarpointError if a schema lookup fails.
        """
        self._caches[is_key].start_batch()
        schema_headers = find_schema_headers(headers, is_key=is_key)
        converted, reasons = list(messages), {}
        converted_keys: dict[tuple[bytes, bytes | None], bytes] = {}
        for row, message in enumerate(messages):
            header = schema_headers.get(row)
            if message is None or (header is None and not has_wire_header(message)):
                continue
            try:
                if not is_key:
                    converted[row] = self._convert_message(message, header, is_key)
                elif key := converted_keys.get((message, header)):
                    converted[row] = key
                else:
                    key = self._convert_message(message, header, is_key)
                    converted[row] = converted_keys[message, header] = key
            except _ConversionError as error:
                if not _is_json_object(message):
                    reasons[row] = str(error)
        return converted, reasons

    def _convert_message(self, message: bytes, header: bytes | None, is_key: bool) -> bytes:
        if header is not None:
            try:
                return self._convert_prefixed(header, message, is_key)
            except _ConversionError:
                # A stream processor may have copied the header from its input message.
                if not has_wire_header(message):
                    raise
        return self._convert_prefixed(message, b"", is_key)

    def _convert_prefixed(self, head: bytes, tail: bytes, is_key: bool) -> bytes:
        """Convert the concatenation of `head`, which starts with the schema ID, and `tail`."""
        try:
            schema_id, payload = split_schema_id(head)
        except ValueError as error:
            raise _ConversionError(error) from error
        if (converter := self._converters.get((schema_id, is_key))) is None:
            if (schema := self._caches[is_key].find_schema(schema_id)) is None:
                raise _ConversionError(f"schema {schema_id} is not in the registry")
            converter = self._converters[schema_id, is_key] = _make_converter(schema)
        if isinstance(converter, str):
            raise _ConversionError(f"schema {schema_id} cannot be used: {converter}")
        if max(len(head), len(tail)) > MAX_MESSAGE_BYTES:
            raise _ConversionError(TOO_LARGE_REASON)
        try:
            return converter(payload + tail)
        except Exception as error:  # the libraries raise arbitrary types on invalid bytes
            raise _ConversionError(f"does not match schema {schema_id}: {error!r:.100}") from error


def transcode_to_json(
    sample: Sequence[bytes | None],
    schemas: SchemaProvider | None,
    headers: "MessageHeaders | None" = None,
) -> list[bytes | None]:
    """Convert a sample to JSON. Raise FarpointError if none of its messages can be decoded."""
    if schemas is None:
        return list(sample)
    messages, reasons = AvroTranscoder(schemas).to_json(sample, headers)
    if reasons and not any(message for row, message in enumerate(messages) if row not in reasons):
        raise FarpointError(
            f"None of the first messages can be decoded ({min(reasons.items())[1]}). "
            "Check --schema-registry."
        )
    return messages


def _make_converter(schema: RegisteredSchema) -> _PayloadConverter | str:
    """Return a function that converts a payload to JSON, or the reason why there is none."""
    if schema.type == "JSON":
        return _pass_through_json
    # The libraries are imported on first use, so that commands without a registry start quickly.
    from farpoint.connectors.schemas.avro_decoder import make_avro_decoder
    from farpoint.connectors.schemas.protobuf_decoder import ProtobufDecoder

    try:
        if schema.type == "AVRO":
            decode_payload = make_avro_decoder(schema.texts)
        elif schema.type == "PROTOBUF":
            decode_payload = ProtobufDecoder(schema.texts, schema.import_paths)
        else:
            return f"its type is {schema.type!s:.50}, not AVRO, PROTOBUF or JSON"
    except ImportError:  # a broken installation must not reject valid messages
        raise
    except Exception as error:  # noqa: BLE001 (the libraries have no common exception class)
        return f"{error!s:.200}"
    return lambda payload: msgspec.json.encode(decode_payload(payload))


def _pass_through_json(payload: bytes) -> bytes:
    if has_wire_header(payload):
        raise ValueError("the payload is not JSON")
    return payload


def _is_json_object(message: bytes) -> bool:
    """Return whether `message` is a JSON object, which needs no schema, whatever its header."""
    try:
        msgspec.json.decode(message, type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        return False
    return True
