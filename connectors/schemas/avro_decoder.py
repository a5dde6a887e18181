"""Decode Avro payloads to values that can be encoded as JSON."""

from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO
from typing import Any

import fastavro
import msgspec
from fastavro.read import LOGICAL_READERS

from farpoint.connectors.limits import MAX_DECIMAL_BYTES, MAX_NESTING_DEPTH

_LENIENT_PREFIX = "farpoint-lenient-"
# These do not affect how a writer schema decodes, and registries accept values that fastavro
# rejects, such as a default of the wrong type.
_IGNORED_ATTRIBUTES = frozenset({"aliases", "default", "doc", "order"})


def make_avro_decoder(texts: Sequence[str]) -> Callable[[bytes], Any]:
    """Return a decoder for the last schema in `texts`, which may reference the earlier ones.

    Raises an exception, of any type, if the schema is invalid. So does the decoder for a payload.
    """
    *references, root = (_normalize_schema(msgspec.json.decode(text)) for text in texts)
    named_schemas: dict[str, Any] = {}
    for reference in references:
        fastavro.parse_schema(reference, named_schemas)
    # fastavro keeps referenced types only for a top-level record. Wrapping the schema in one does
    # not change its encoding, and supports a top-level union, array or map of references.
    fields = [{"name": "value", "type": root}]
    wrapper = {"type": "record", "name": "_FarpointWrapper", "fields": fields}
    schema = fastavro.parse_schema(wrapper, named_schemas)
    _validate_schema(schema, named_schemas, -1, {})

    def decode_payload(payload: bytes) -> Any:
        stream = BytesIO(payload)
        record: Any = fastavro.schemaless_reader(
            stream, schema, handle_unicode_errors="backslashreplace"
        )
        if stream.tell() < len(payload):
            raise ValueError("trailing bytes after the value")
        return record["value"]

    return decode_payload


def _normalize_schema(schema: Any) -> Any:
    """Return `schema` without the ignored attributes, and with lenient logical types."""
    if isinstance(schema, list):
        return list(map(_normalize_schema, schema))
    if not isinstance(schema, dict):
        return schema
    normalized = {name: value for name, value in schema.items() if name not in _IGNORED_ATTRIBUTES}
    for name in normalized.keys() & {"type", "fields", "items", "values"}:
        normalized[name] = _normalize_schema(normalized[name])
    if "logicalType" in normalized:
        normalized["logicalType"] = f"{_LENIENT_PREFIX}{normalized['logicalType']}"
    return normalized


def _read_leniently(read_value: Callable[..., Any], value: Any, *schemas: Any) -> Any:
    """Convert `value` to its logical type. If it is invalid, keep a string and drop the rest.

    The raw number of an invalid timestamp would be taken for a measurement.
    """
    if isinstance(value, bytes) and len(value) > MAX_DECIMAL_BYTES:
        return None
    try:
        return read_value(value, *schemas)
    except (ArithmeticError, KeyError, TypeError, ValueError):
        return value if isinstance(value, str) else None


# fastavro's table of logical types is global, so the lenient readers have their own names.
LOGICAL_READERS.update(
    {
        name.replace("-", f"-{_LENIENT_PREFIX}", 1): partial(_read_leniently, read_value)
        for name, read_value in LOGICAL_READERS.items()
    }
)


def _validate_schema(
    schema: Any, named_schemas: dict[str, Any], depth: int, cache: dict[Any, bool]
) -> bool:
    """Return whether a value of `schema` takes at least one byte.

    Raises ValueError for schemas under which a few bytes could take unbounded time to decode.
    """
    if depth > MAX_NESTING_DEPTH:
        raise ValueError(f"it is recursive, or nested deeper than {MAX_NESTING_DEPTH} levels")
    if isinstance(schema, str):
        if schema in named_schemas and (schema, depth) not in cache:
            cache[schema, depth] = _validate_schema(
                named_schemas[schema], named_schemas, depth, cache
            )
        return cache.get((schema, depth), schema != "null")
    if isinstance(schema, list):
        return bool([_validate_schema(branch, named_schemas, depth, cache) for branch in schema])
    schema_type = schema["type"]
    if schema_type in ("record", "error"):
        field_types = (field["type"] for field in schema["fields"])
        has_bytes = [
            _validate_schema(child, named_schemas, depth + 1, cache) for child in field_types
        ]
        return any(has_bytes)
    if schema_type == "map":
        _validate_schema(schema["values"], named_schemas, depth + 1, cache)
    if schema_type == "array" and not _validate_schema(
        schema["items"], named_schemas, depth + 1, cache
    ):
        raise ValueError("it has an array of zero-byte items")
    return bool(schema_type != "null" and schema.get("size") != 0)
