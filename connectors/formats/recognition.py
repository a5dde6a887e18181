"""Recognize each message's format from its shape, and split the messages into records."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from farpoint.connectors.formats import kafka_connect, otlp, plain_json, prometheus, senml, telegraf
from farpoint.connectors.formats.names import (
    AUTO_FORMAT,
    LINE_PROTOCOL_FORMAT,
    OTLP_FORMAT,
    PLAIN_FORMAT,
)
from farpoint.connectors.formats.record_group import InvalidValues, MessageValues, RecordGroup
from farpoint.connectors.tokenizer.json_tokens import JsonTokens
from farpoint.connectors.tokenizer.shapes import ROOT, Shape, ValueTable
from farpoint.connectors.tokenizer.token_kinds import ARRAY

type _Reader = Callable[[MessageValues], Iterator[RecordGroup | InvalidValues]]


class _Format(NamedTuple):
    matches_shape: Callable[[Shape], bool]
    read_records: _Reader
    # An object with any other member is plain JSON by default, so that no field is ignored.
    members: frozenset[str] | None = None


_TELEGRAF = _Format(telegraf.matches_shape, telegraf.read_records, telegraf.MEMBERS)
_OBJECT_FORMATS = {
    "telegraf": _TELEGRAF,
    LINE_PROTOCOL_FORMAT: _TELEGRAF,
    OTLP_FORMAT: _Format(otlp.matches_shape, otlp.read_records),
    "prometheus": _Format(prometheus.matches_shape, prometheus.read_records, prometheus.MEMBERS),
    "debezium": _Format(kafka_connect.is_change_event, kafka_connect.read_records),
    "connect": _Format(
        kafka_connect.matches_shape, kafka_connect.read_records, kafka_connect.MEMBERS
    ),
}


def split_records(
    tokens: JsonTokens, format_name: str, explode: str | None
) -> Iterator[RecordGroup | InvalidValues]:
    """Yield the records of the messages that were tokenized without an error."""
    rows = np.flatnonzero(tokens.roots > 0)
    roots = tokens.roots if len(rows) == len(tokens.roots) else tokens.roots[rows]
    messages = MessageValues(ValueTable.from_values(tokens, roots), rows)
    if explode is not None:
        return plain_json.explode_records(messages, explode)
    if format_name == PLAIN_FORMAT:
        return plain_json.read_records(messages)
    return _read_values(messages, format_name)


def _read_values(values: MessageValues, format_name: str) -> Iterator[RecordGroup | InvalidValues]:
    is_message = values.items is None
    readers = [_find_reader(shape, format_name, is_message) for shape in values.table.shapes]
    for reader, subset in values.group_by_shape(readers):
        if reader is None:
            yield InvalidValues(subset, f"does not match --format {format_name}")
        elif isinstance(reader, str):
            yield from _read_values(subset.expand_array(reader)[0], format_name)
        else:
            yield from reader(subset)


def _find_reader(shape: Shape, format_name: str, is_message: bool) -> _Reader | str | None:
    """Return a value's reader, or the name of the array of its items, or None if it is invalid."""
    is_auto = format_name == AUTO_FORMAT
    if is_message and shape.get_kind(ROOT) == ARRAY:
        is_pack = is_auto and senml.is_first_entry(shape.element_members.get(ROOT, set()))
        return senml.read_records if is_pack or format_name == "senml" else ROOT
    if is_message and telegraf.is_batch(shape):
        return telegraf.BATCH_FIELD
    for name, candidate in _OBJECT_FORMATS.items():
        has_known_members = candidate.members is None or shape.members <= candidate.members
        is_eligible = name == format_name or (is_auto and has_known_members)
        # An OTLP request numbers its own items, so it cannot be an item.
        if is_eligible and (is_message or name != OTLP_FORMAT) and candidate.matches_shape(shape):
            return candidate.read_records
    return plain_json.read_records if is_auto else None
