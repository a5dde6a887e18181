"""Decode Protobuf payloads to values that can be encoded as JSON.

Protobuf's own JSON mapping does not suit measurements: it writes 64-bit integers and durations
as strings, and fails a whole message on one invalid timestamp.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from farpoint.connectors.limits import MAX_DECIMAL_BYTES, MAX_MESSAGE_BYTES, TOO_LARGE_REASON
from farpoint.connectors.schemas.protobuf_descriptors import ProtobufSchema
from farpoint.connectors.schemas.wire_format import split_message_indexes

type _Converter = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Default values take no bytes in a payload, but a field takes at least `"a":0,` in JSON.
_MAX_FIELD_COUNT = MAX_MESSAGE_BYTES // 6
_WRAPPED_TYPES = (
    "Bool",
    "Bytes",
    "Double",
    "Float",
    "Int32",
    "Int64",
    "String",
    "UInt32",
    "UInt64",
)


def _convert_decimal(message: Any) -> Decimal | None:
    if len(message.value) > MAX_DECIMAL_BYTES:
        return None
    return Decimal(f"{int.from_bytes(message.value, signed=True)}e{-message.scale}")


_WELL_KNOWN_CONVERTERS: dict[str, _Converter] = {
    "confluent.type.Decimal": _convert_decimal,
    "google.protobuf.Duration": lambda value: value.seconds + value.nanos / 1e9,
    "google.protobuf.Timestamp": lambda value: (
        _EPOCH + timedelta(seconds=value.seconds, microseconds=value.nanos // 1000)
    ),
    "google.type.Date": lambda value: date(value.year, value.month, value.day),
    "google.type.Decimal": attrgetter("value"),
    "google.type.Money": lambda value: {
        "currency_code": value.currency_code,
        "amount": (value.units * 10**9 + value.nanos) / 10**9,
    },
    "google.type.TimeOfDay": lambda value: time(
        value.hours, value.minutes, value.seconds, value.nanos // 1000
    ),
    **{f"google.protobuf.{name}Value": attrgetter("value") for name in _WRAPPED_TYPES},
}
# These represent JSON values. At most one of their fields is set, and it replaces the message.
_JSON_TYPES = {"google.protobuf.ListValue", "google.protobuf.Struct", "google.protobuf.Value"}


class _MessagePlan(NamedTuple):
    """How to convert the messages of one type."""

    # The default values of the fields without presence, which a payload omits.
    defaults: dict[str, Any]
    fields: dict[FieldDescriptor, tuple[str, _Converter | None]]


class ProtobufDecoder:
    """Decodes payloads that start with message indexes. See `ProtobufSchema` for the arguments."""

    def __init__(self, texts: Sequence[str], import_paths: Sequence[str]) -> None:
        self._schema = ProtobufSchema(texts, import_paths)
        self._parsers: dict[tuple[int, ...], tuple[_Converter, _Converter]] = {}
        self._plans: dict[Descriptor, _MessagePlan] = {}
        self._field_count = 0  # in the current payload

    def __call__(self, payload: bytes) -> Any:
        """Return the decoded message. Raise an exception, of any type, if it is malformed."""
        indexes, body = split_message_indexes(payload)
        if indexes not in self._parsers:
            message_type = self._schema.get_message_type(indexes)
            self._parsers[indexes] = (
                GetMessageClass(message_type).FromString,
                self._make_message_converter(message_type),
            )
        parse_message, convert_message = self._parsers[indexes]
        self._field_count = 0
        return convert_message(parse_message(body))

    def _convert_fields(self, message: Any) -> dict[str, Any]:
        # Plans are built on first use, since message types can be recursive.
        message_type = message.DESCRIPTOR
        defaults, fields = self._plans.get(message_type) or self._build_plan(message_type)
        values = defaults.copy()
        for field, value in message.ListFields():
            name, convert_value = fields[field]
            values[name] = value if convert_value is None else convert_value(value)
        self._field_count += len(values)
        if self._field_count > _MAX_FIELD_COUNT:
            raise ValueError(f"its JSON is {TOO_LARGE_REASON}")
        return values

    def _build_plan(self, message_type: Descriptor) -> _MessagePlan:
        plan = _MessagePlan({}, {})
        for field in message_type.fields:
            converter = self._make_field_converter(field)
            plan.fields[field] = field.name, converter
            if not field.has_presence:
                default = {} if field.is_repeated else field.default_value
                plan.defaults[field.name] = default if converter is None else converter(default)
        self._plans[message_type] = plan
        return plan

    def _make_field_converter(self, field: FieldDescriptor) -> _Converter | None:
        """Return the converter for a field's value, or None if the value needs no conversion."""
        if field.message_type and field.message_type.GetOptions().map_entry:
            value_field = field.message_type.fields_by_number[2]
            return partial(_convert_map, self._make_item_converter(value_field))
        convert_item = self._make_item_converter(field)
        if not field.is_repeated:
            return convert_item
        return list if convert_item is None else lambda items: list(map(convert_item, items))

    def _make_item_converter(self, field: FieldDescriptor) -> _Converter | None:
        if field.message_type:
            return self._make_message_converter(field.message_type)
        if not field.enum_type:
            return None
        if field.enum_type.full_name == "google.protobuf.NullValue":
            return lambda _: None
        # The first alias names a number. An undeclared number must not become a measurement.
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: names.get(number) or f"UNKNOWN_{number}"

    def _make_message_converter(self, message_type: Descriptor) -> _Converter:
        if message_type.full_name in _JSON_TYPES:
            return lambda message: next(iter(self._convert_fields(message).values()), None)
        if converter := _WELL_KNOWN_CONVERTERS.get(message_type.full_name):
            return partial(_convert_leniently, converter)
        return self._convert_fields


def _convert_map(convert_value: _Converter | None, entries: Any) -> dict[str, Any]:
    """Convert a map, in key order: the parser's order varies, and a message key's text must not."""
    return {
        (key if isinstance(key, str) else str(key).lower()): (
            entries[key] if convert_value is None else convert_value(entries[key])
        )
        for key in sorted(entries)
    }


def _convert_leniently(convert_value: _Converter, message: Any) -> Any:
    """Convert a message of a well-known type. Return None if its value is out of range."""
    try:
        return convert_value(message)
    except (ArithmeticError, ValueError):
        return None
