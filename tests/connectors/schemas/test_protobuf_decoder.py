"""Protobuf messages from Confluent's serializer."""

import json
from base64 import b64encode

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from hypothesis import given
from hypothesis import strategies as st

from farpoint.connectors.messages.avro_transcoder import AvroTranscoder
from support.confluent_serializers import get_message_class, serialize
from support.fake_schema_registry import run_schema_registry
from support.transcoding import get_rejection_reasons, make_registry_client, transcode

SCALAR_DEFAULTS = dict.fromkeys(("f64", "f32", "i64", "u64", "s32", "x64"), 0) | {
    "flag": False,
    "text": "",
    "samples": [],
    "counts": {},
}
PUMP_DEFAULTS = {"spares": {}, "history": [], "blob": "", "children": []}
DOUBLES = st.floats(allow_nan=False, allow_infinity=False)
LONGS = st.integers(-(1 << 63), (1 << 63) - 1)


def build_message(type_name, **fields):
    return get_message_class(f"plant.{type_name}")(**fields)


def round_trip(server, message, **options):
    return transcode(server.url, serialize(server.url, message, **options))[0]


@pytest.fixture(scope="module")
def transcoder_and_prefix():
    """A transcoder, and the bytes that precede the body of a `Scalars` message."""
    with run_schema_registry() as server:
        prefix, _ = serialize(server.url, build_message("Scalars"))
        yield AvroTranscoder(make_registry_client(server.url)), prefix


@given(
    fields=st.fixed_dictionaries(
        {},
        optional={
            "f64": DOUBLES,
            "f32": st.floats(width=32, allow_nan=False, allow_infinity=False),
            "i64": LONGS,
            "u64": st.integers(0, (1 << 64) - 1),
            "s32": st.integers(-(1 << 31), (1 << 31) - 1),
            "x64": LONGS,
            "flag": st.booleans(),
            "text": st.text(),
            "samples": st.lists(DOUBLES),
            "counts": st.dictionaries(st.text(), LONGS),
            "extra": DOUBLES,
        },
    )
)
def test_scalars_are_exact_and_defaults_are_present(transcoder_and_prefix, fields):
    transcoder, prefix = transcoder_and_prefix
    payload = prefix + build_message("Scalars", **fields).SerializeToString()
    (converted,), _ = transcoder.to_json([payload])
    actual = json.loads(converted)
    assert actual == SCALAR_DEFAULTS | fields
    assert list(actual["counts"]) == sorted(actual["counts"])


@given(suffix=st.binary(max_size=40))
def test_arbitrary_bytes_are_converted_or_rejected_alone(transcoder_and_prefix, suffix):
    transcoder, prefix = transcoder_and_prefix
    payloads = [prefix[:5] + suffix, prefix + suffix, prefix]
    converted, reasons = transcoder.to_json(payloads)
    for row in (0, 1):
        assert row in reasons or isinstance(json.loads(converted[row]), dict)
    assert json.loads(converted[2]) == SCALAR_DEFAULTS


@pytest.mark.parametrize("in_header", [False, True])
def test_message_indexes_select_the_type(server, in_header):
    messages = [
        build_message("Reading"),  # with the ID in a header, the payload is empty
        build_message("Pump.Seal.Ring", depth=3),
        build_message("Pump"),
    ]
    serialized = [serialize(server.url, message, in_header=in_header) for message in messages]
    assert transcode(server.url, *serialized) == [{"flow_rate": 0}, {"depth": 3}, PUMP_DEFAULTS]


@pytest.mark.parametrize("skip_known_types", [True, False])
def test_references_enums_oneofs_and_recursion(server, skip_known_types):
    pump = build_message(
        "Pump",
        spares={7: {"state": 1}},
        motor={"rpm": 1710.5, "load": {}},
        history=[0, 9],
        depth=0,
        blob=b"\xff",
        children=[{"height": 2}],
    )
    assert round_trip(server, pump, config={"skip.known.types": skip_known_types}) == {
        "spares": {"7": {"rpm": 0, "state": "RUNNING"}},
        "motor": {"rpm": 1710.5, "state": "IDLE", "load": 0},
        "history": ["IDLE", "UNKNOWN_9"],
        "depth": 0,
        "blob": "/w==",
        "children": [PUMP_DEFAULTS | {"height": 2}],
    }


def test_well_known_types(server):
    attributes = {"volts": 230, "tags": ["a", None, True, []], "empty": {}}
    message = build_message(
        "WellKnown",
        at={"seconds": 1_772_323_200, "nanos": 250_000_000},
        elapsed={"seconds": -1, "nanos": -500_000_000},
        price={"value": (-1999).to_bytes(2, signed=True), "scale": 2},
        day={"year": 2026, "month": 3, "day": 1},
        weight={"value": "2.5"},
        location={"latitude": 52.5},
        cost={"currency_code": "EUR", "units": 3, "nanos": 100_000_000},
        shift={"hours": 6},
        detail={"type_url": "example/Detail", "value": b"\x08\x01"},
    )
    message.attributes.update(attributes)
    assert round_trip(server, message) == {
        "at": "2026-03-01T00:00:00.250000Z",
        "elapsed": -1.5,
        "attributes": attributes,
        "price": "-19.99",
        "day": "2026-03-01",
        "weight": "2.5",
        "location": {"latitude": 52.5, "longitude": 0},
        "cost": {"currency_code": "EUR", "amount": 3.1},
        "shift": "06:00:00",
        "detail": {"type_url": "example/Detail", "value": "CAE="},
        "rpm": 0,
    }


def test_invalid_well_known_values_become_null(server):
    invalid_fields = {
        "at": {"seconds": 1 << 62},
        "day": {"year": 2026},
        "shift": {"hours": 99},
        "price": {"value": b"\x01" * 100_000},
    }
    message = build_message("WellKnown", rpm=5, **invalid_fields)
    assert round_trip(server, message) == {"rpm": 5} | dict.fromkeys(invalid_fields)


def test_unset_proto2_fields_are_missing(server):
    source = """syntax = "proto2";
        import "confluent/types/decimal.proto";
        message Old {
          required double rpm = 1; optional double load = 2 [default = -999];
          optional confluent.type.Decimal price = 3;
        }"""
    message = get_message_class("Old", source)(rpm=0, price={"value": b"\x05"})
    assert round_trip(server, message) == {"rpm": 0, "price": "5"}


def test_a_file_that_reexports_another_has_its_message_indexes(server):
    serialize(server.url, build_message("Reading"))
    file = FileDescriptorProto(dependency=["plant/motor.proto"], public_dependency=[0])
    request = {
        "schemaType": "PROTOBUF",
        "schema": b64encode(file.SerializeToString()).decode(),
        "references": [{"name": "plant/motor.proto", "subject": "plant/motor.proto", "version": 1}],
    }
    prefix = b"\0" + server.add_version("readings-value", request)["id"].to_bytes(4)
    assert transcode(server.url, prefix + b"\0") == [{"rpm": 0, "state": "IDLE"}]


def test_malformed_messages_are_rejected_with_the_cause(server):
    valid, _ = serialize(server.url, build_message("Reading", flow_rate=1))
    pump, _ = serialize(server.url, build_message("Pump"))
    expected_substrings = {
        valid[:-1]: "does not match schema",
        valid[:5]: "indexes are malformed",
        valid[:5] + b"\x02\x01": "negative",
        valid[:5] + b"\x02\x40": "no message type has the indexes [32]",
        valid[:5] + b"\xfe\xff\xff\x7f": "more than 100 message indexes",
        pump + b"\x3a\x00" * 400_000: "8 MiB",  # empty children, whose defaults expand
    }
    reasons = get_rejection_reasons(server.url, [*expected_substrings, valid])
    assert len(reasons) == len(expected_substrings)
    for row, substring in enumerate(expected_substrings.values()):
        assert substring in reasons[row]


def test_a_registry_without_descriptors_is_named_as_the_cause(server):
    payload, _ = serialize(server.url, build_message("Reading"))
    server.supports_serialized_format = False
    assert "format=serialized" in get_rejection_reasons(server.url, [payload])[0]
