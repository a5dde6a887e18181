"""Avro schemas and values that registries and producers accept, but a strict reader does not."""

from io import BytesIO

import fastavro
import pytest

from support.confluent_serializers import serialize
from support.fake_schema_registry import make_record_schema
from support.transcoding import get_rejection_reasons, transcode

UUID_TEXT = "123e4567-e89b-12d3-a456-426614174000"


def write_unchecked(server, field, physical_type, value):
    """Return a message whose field `other` is declared as `field` and written without checks."""
    schema = make_record_schema(rpm="double")
    schema["fields"].append({"name": "other", **field})
    server.register(schema, schemaType="AVRO")
    payload = BytesIO()
    physical_schema = make_record_schema(rpm="double", other=physical_type)
    fastavro.schemaless_writer(payload, physical_schema, {"rpm": 1.5, "other": value})
    return b"\0\0\0\0\1" + payload.getvalue()


@pytest.mark.parametrize("in_header", [False, True])
def test_a_top_level_union_of_references(server, in_header):
    server.register(make_record_schema("plant.Motor", rpm="double"), "motor")
    motor = {"name": "plant.Motor", "subject": "motor", "version": 1}
    server.register(make_record_schema("plant.Pump", motor="Motor"), "pump", references=[motor])
    references = [{"name": "plant.Pump", "subject": "pump", "version": 1}, motor]
    values = [{"motor": {"rpm": 1.5}}, {"rpm": 2.5}]
    schema = ["plant.Pump", "plant.Motor"]
    serialized = [
        serialize(server.url, value, schema, references=references, in_header=in_header)
        for value in values
    ]
    assert transcode(server.url, *serialized) == values


def test_a_deleted_reference_rejects_only_its_messages(server):
    server.register(make_record_schema("Motor", rpm="double"), "motor")
    references = [{"name": "Motor", "subject": "motor", "version": 1}]
    payloads = [server.register(["Motor"], references=references)({"rpm": 1})]
    payloads.append(server.register(make_record_schema(rpm="double"))({"rpm": 1}))
    del server.versions[0]
    reasons = get_rejection_reasons(server.url, payloads)
    assert list(reasons) == [0]
    assert "Motor" in reasons[0]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ({"type": "string", "default": None}, "a"),
        ({"type": ["null", "double"], "default": "none"}, None),
        ({"type": "long", "default": "0", "aliases": "old"}, 7),
        ({"type": {"type": "array", "items": "int"}, "default": {}}, [1]),
    ],
)
def test_an_invalid_default_is_ignored(server, field, value):
    payload = write_unchecked(server, field, field["type"], value)
    assert transcode(server.url, payload) == [{"rpm": 1.5, "other": value}]


@pytest.mark.parametrize(
    ("physical_type", "logical_type", "value", "expected"),
    [
        ("long", "timestamp-millis", 1500, "1970-01-01T00:00:01.500000Z"),
        ("long", "timestamp-millis", (1 << 63) - 1, None),
        ("long", "timestamp-micros", -(1 << 63), None),
        ("long", "local-timestamp-millis", 1 << 60, None),
        ("int", "date", 1, "1970-01-02"),
        ("int", "date", -1_000_000, None),
        ("int", "time-millis", 86_400_000, None),
        ("long", "time-micros", 1 << 50, None),
        ("string", "uuid", UUID_TEXT.upper(), UUID_TEXT),
        ("string", "uuid", "n/a", "n/a"),
        ("bytes", "decimal", b"\x01", None),  # the schema has no precision
        ("long", "unknown", 7, 7),
    ],
)
def test_an_invalid_logical_value_rejects_nothing(
    server, physical_type, logical_type, value, expected
):
    field = {"type": ["null", {"type": physical_type, "logicalType": logical_type}]}
    payload = write_unchecked(server, field, ["null", physical_type], value)
    assert transcode(server.url, payload) == [{"rpm": 1.5, "other": expected}]


def test_invalid_utf8_is_escaped(server):
    payload = write_unchecked(server, {"type": "string"}, "bytes", b"caf\xe9")
    assert transcode(server.url, payload) == [{"rpm": 1.5, "other": r"caf\xe9"}]
