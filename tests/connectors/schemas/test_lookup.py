"""Which schema a message's ID denotes, and how many requests it takes to find out."""

import json
import random

import pyarrow as pa
import pytest

from farpoint.connectors.messages.avro_transcoder import AvroTranscoder, transcode_to_json
from farpoint.connectors.schemas.wire_format import find_schema_headers
from farpoint.engine.errors import FarpointError
from support.confluent_serializers import confluent, get_message_class, serialize
from support.fake_schema_registry import make_record_schema
from support.transcoding import get_rejection_reasons, make_registry_client, transcode

RPM_SCHEMA = make_record_schema(rpm="double")
STRING_SCHEMA = {"type": "string"}
VALUE_HEADER = "__value_schema_id"
UNKNOWN_GUID_HEADERS = [(VALUE_HEADER, b"\1" + bytes(16))]


def test_the_subject_selects_the_context(server):
    server.register(make_record_schema(other="double"), "other-value")
    value = serialize(f"{server.url}/contexts/.plant", {"rpm": 1}, RPM_SCHEMA)
    key = serialize(f"{server.url}/contexts/.assets", "pump-7", STRING_SCHEMA, is_key=True)
    assert value[0][:5] == key[0][:5] == b"\0\0\0\0\1"
    transcoder = AvroTranscoder(make_registry_client(server.url))
    assert transcoder.to_json([value[0]]) == ([b'{"rpm":1.0}'], {})
    assert transcoder.to_json([key[0]], is_key=True) == ([b'"pump-7"'], {})


@pytest.mark.parametrize("path", ["", "/contexts/.plant"])
def test_a_record_name_subject_is_found_in_the_context_of_the_url(server, path):
    server.register(make_record_schema(other="double"), ":.other:other-value")
    config = {"subject.name.strategy": confluent.record_subject_name_strategy}
    serialized = serialize(server.url + path, {"rpm": 1}, RPM_SCHEMA, config=config)
    assert transcode(server.url + path, serialized) == [{"rpm": 1}]


@pytest.mark.parametrize("in_header", [False, True])
def test_references_resolve_in_the_context_of_their_parent(server, in_header):
    context_url = f"{server.url}/contexts/.plant"
    server.register(make_record_schema("Motor", other="double"), "motor")
    server.add_version(
        ":.plant:motor", {"schema": json.dumps(make_record_schema("Motor", rpm="double"))}
    )
    server.register("string", "plant/motor.proto")
    references = [{"name": "Motor", "subject": "motor", "version": 1}]
    pump = get_message_class("plant.Pump")(motor={"rpm": 2})
    serialized = [
        serialize(context_url, {"rpm": 1}, ["Motor"], references=references, in_header=in_header),
        serialize(context_url, pump, in_header=in_header),
    ]
    avro_value, protobuf_value = transcode(server.url, *serialized)
    assert (avro_value, protobuf_value["motor"]["rpm"]) == ({"rpm": 1}, 2)


def test_an_id_beyond_a_java_integer_is_unknown(server):
    payloads = [b"\0\x80\0\0\0", b"\0\xff\xff\xff\xff junk"]
    assert get_rejection_reasons(server.url, payloads) == {
        0: "schema 2147483648 is not in the registry",
        1: "schema 4294967295 is not in the registry",
    }
    assert server.requests == []


def test_binary_keys_cause_no_request_per_batch(server):
    generator = random.Random(1)
    transcoder = AvroTranscoder(make_registry_client(server.url))
    request_counts = []
    for batch_index in range(5):
        keys = [(100 * batch_index + number).to_bytes(8) for number in range(100)]
        keys += [b"\0" + generator.randbytes(15) for _ in range(100)]  # UUIDs
        assert transcoder.to_json(keys, is_key=True)[0] == keys
        request_counts.append(len(server.requests))
    assert request_counts == [request_counts[0]] * 5
    assert request_counts[0] < 40
    key = server.register("string", "readings-key")("pump-7")
    assert transcoder.to_json([key, key], is_key=True) == ([b'"pump-7"'] * 2, {})


def test_an_imported_key_schema_may_have_a_large_id(server):
    key = server.register("string", "readings-key", id=1 << 30)("pump-7")
    assert transcode(server.url, key, is_key=True) == ["pump-7"]


def test_an_unknown_value_id_is_looked_up_once_per_batch(server):
    get_rejection_reasons(server.url, [b"\0\0\0\0\1"] * 50)
    assert server.requests == ["/schemas/ids/1?subject=readings-value", "/schemas/ids/1"]


def test_headers_identify_the_schemas_of_keys_and_values(server):
    key, key_headers = serialize(server.url, "pump-7", STRING_SCHEMA, is_key=True, in_header=True)
    value, value_headers = serialize(server.url, {"rpm": 0}, RPM_SCHEMA, in_header=True)
    assert value == bytes(8)  # resembles a prefix with the ID 0
    headers = [*key_headers, *value_headers]
    assert transcode(server.url, (key, headers), is_key=True) == ["pump-7"]
    integer_id_headers = [(VALUE_HEADER, b"\0\0\0\0\2")]
    assert transcode(server.url, (value, headers), (value, integer_id_headers)) == [{"rpm": 0}] * 2
    registry = make_registry_client(server.url)
    assert transcode_to_json([None, value], registry, [headers] * 2) == [None, b'{"rpm":0.0}']


def test_a_header_copied_from_another_message_rejects_nothing(server):
    _, avro_headers = serialize(server.url, "text", STRING_SCHEMA, in_header=True)
    prefixed, _ = serialize(server.url, {"rpm": 1}, RPM_SCHEMA)
    for headers in (avro_headers, UNKNOWN_GUID_HEADERS, [(VALUE_HEADER, b"junk")]):
        messages = [(prefixed, headers), (b'{"rpm": 2}', headers)]
        assert transcode(server.url, *messages) == [{"rpm": 1}, {"rpm": 2}]


@pytest.mark.parametrize("supports_guids", [True, False])
def test_an_unknown_or_malformed_header_rejects_its_message(server, supports_guids):
    server.supports_guids = supports_guids
    headers = [UNKNOWN_GUID_HEADERS, [(VALUE_HEADER, b"\1")]]
    assert get_rejection_reasons(server.url, [b"\2a"] * 2, headers) == {
        0: "schema 00000000-0000-0000-0000-000000000000 is not in the registry",
        1: "the schema ID header is malformed",
    }
    with pytest.raises(FarpointError, match="Check the address"):
        get_rejection_reasons(f"{server.url}/wrong", [b"\2a"], [UNKNOWN_GUID_HEADERS])


def test_arrow_headers_equal_python_headers():
    headers = [
        [(VALUE_HEADER, b"skipped")],
        [("trace", b"t"), (VALUE_HEADER, b"first"), (VALUE_HEADER, b"last")],
        None,
        [],
        [(VALUE_HEADER, b"first"), (VALUE_HEADER, None)],
        [("__key_schema_id", b"key"), (VALUE_HEADER, b"value")],
    ]
    array = pa.array(headers, pa.list_(pa.struct([("key", pa.string()), ("value", pa.binary())])))
    for candidate in (headers[1:], array[1:]):
        assert find_schema_headers(candidate, is_key=False) == {0: b"last", 4: b"value"}
        assert find_schema_headers(candidate, is_key=True) == {4: b"key"}
    assert find_schema_headers(array[2:4], is_key=False) == {}
