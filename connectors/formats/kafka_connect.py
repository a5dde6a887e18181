"""Kafka Connect's `{"schema": ..., "payload": ...}` envelope, and Debezium's change events."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from farpoint.connectors.formats.decimals import decode_decimals, find_scaled_objects
from farpoint.connectors.formats.labels import flatten_labels
from farpoint.connectors.formats.record_group import (
    InvalidValues,
    MessageValues,
    RecordGroup,
)
from farpoint.connectors.formats.record_layout import RecordLayout, SeriesCache
from farpoint.connectors.formats.record_times import read_times
from farpoint.connectors.tokenizer.bounded_cache import BoundedCache
from farpoint.connectors.tokenizer.json_tokens import decode_text
from farpoint.connectors.tokenizer.shapes import Shape
from farpoint.connectors.tokenizer.token_kinds import OBJECT, STRING

MEMBERS = frozenset({"schema", "payload"})
_DECIMAL_TYPE = "org.apache.kafka.connect.data.Decimal"
_TEMPORAL_TYPE_PREFIXES = (
    "org.apache.kafka.connect.data.Date",
    "org.apache.kafka.connect.data.Time",
    "io.debezium.time.",
)
_TABLE_FIELDS = ("source.db", "source.schema", "source.table")
_TABLE_SERIES = SeriesCache(
    lambda *values: flatten_labels(dict(zip(_TABLE_FIELDS, values, strict=True)))
)


class _ConnectSchema(NamedTuple):
    decimal_scales: dict[str, Any]  # by field name
    metadata_fields: set[str]


def _parse_schema(text: bytes) -> _ConnectSchema:
    schema = _ConnectSchema({}, set())
    unvisited = [("payload", decode_text(text))]
    while unvisited:
        name, node = unvisited.pop()
        match node:
            case {"name": str(type_name), "parameters": {"scale": scale}} if (
                type_name == _DECIMAL_TYPE
            ):
                schema.decimal_scales[name] = scale
            case {"name": str(type_name)} if type_name.startswith(_TEMPORAL_TYPE_PREFIXES):
                if not type_name.endswith("Duration"):
                    schema.metadata_fields.add(name)
            case {"field": str(member)} if member.startswith("__"):  # added by Debezium's transform
                schema.metadata_fields.add(name)
            case {"type": "bytes"}:
                schema.metadata_fields.add(name)
            case {"fields": [*fields]}:
                members = (field for field in fields if isinstance(field, dict))
                unvisited += ((f"{name}.{field.get('field')}", field) for field in members)
    return schema


_SCHEMAS = BoundedCache(_parse_schema, len)


def matches_shape(shape: Shape) -> bool:
    return shape.members >= MEMBERS


def is_change_event(shape: Shape) -> bool:
    return _find_event_prefix(shape) is not None


def _find_event_prefix(shape: Shape) -> str | None:
    """Return the prefix of the fields of a Debezium event, or None if the value is not one."""
    for prefix in ("", "payload."):
        has_row = f"{prefix}after" in shape.fields or f"{prefix}before" in shape.fields
        has_metadata = f"{prefix}source" in shape.fields or f"{prefix}ts_ms" in shape.fields
        if has_row and has_metadata and shape.get_kind(f"{prefix}op") == STRING:
            return prefix
    return None


def read_records(values: MessageValues) -> Iterator[RecordGroup | InvalidValues]:
    schema_texts, codes = values.table.tokens.get_texts(values.table.get_tokens("schema"))
    order = np.argsort(codes, kind="stable")
    row_sets = np.split(order, np.bincount(codes).cumsum()[:-1])
    for text, rows in zip(schema_texts, row_sets, strict=False):
        schema = _SCHEMAS[text]
        subset = values.take(rows)
        subset = subset._replace(table=decode_decimals(subset.table, schema.decimal_scales))
        classes = [_classify_shape(shape, schema.metadata_fields) for shape in subset.table.shapes]
        for (layout, prefix), records in subset.group_by_shape(classes):
            if layout is None:
                yield InvalidValues(records, "a change event without a new row, such as a delete")
            elif prefix is None:
                yield RecordGroup(layout, records)
            else:
                yield _read_change_events(records, layout, prefix)


def _classify_shape(
    shape: Shape, metadata_fields: set[str]
) -> tuple[RecordLayout | None, str | None]:
    """Return a value's layout, or None if it has no record, and its `_find_event_prefix`."""
    scale_fields = {f"{name}.scale" for name in find_scaled_objects(shape)}
    layout = RecordLayout(
        value_prefix="payload",
        excluded_fields=frozenset(metadata_fields | scale_fields),
        optional_prefixes=("payload.",),
    )
    if (prefix := _find_event_prefix(shape)) is None:
        return layout, None
    if shape.get_kind(f"{prefix}after") != OBJECT:
        return None, prefix
    optional_prefixes = ("payload.", f"{prefix}after.")
    return replace(
        layout,
        value_prefix=f"{prefix}after",
        optional_prefixes=optional_prefixes,
        series=_TABLE_SERIES,
    ), prefix


def _read_change_events(values: MessageValues, layout: RecordLayout, prefix: str) -> RecordGroup:
    table = values.table
    change_times, event_times = (
        table.get_tokens(prefix + name) for name in ("source.ts_ms", "ts_ms")
    )
    time_tokens = np.where(table.tokens.numbers[change_times] > 0, change_times, event_times)
    label_tokens = [table.get_tokens(prefix + name) for name in _TABLE_FIELDS]
    return RecordGroup(layout, values, label_tokens, read_times(table.tokens, time_tokens))
