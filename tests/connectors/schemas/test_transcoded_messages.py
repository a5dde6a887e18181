import json
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pytest

from farpoint.connectors.jvm.ports import find_free_ports
from farpoint.connectors.kafka.producer import open_publisher
from farpoint.connectors.kafka.sampling import transcode_sample
from farpoint.connectors.messages.json_decoder import MessageDecoder
from farpoint.connectors.messages.message_tokenizer import TOMBSTONE_REASON
from farpoint.engine.errors import FarpointError
from support.cli import run_farpoint
from support.fake_schema_registry import make_record_schema, run_schema_registry
from support.message_schemas import infer_message_schema
from support.transcoding import make_registry_client

RPM_SCHEMA = make_record_schema(rpm="double")
RPM_MESSAGE_SCHEMA = infer_message_schema([], ["rpm"], None)


def decode_messages(decoder, messages, keys=()):
    batch = decoder.decode(messages, np.arange(len(messages)).reshape(-1, 1), keys)
    return batch, {row: reason for (row,), reason in batch.rejects}


def test_avro_field_types_decode_like_json(server):
    encode_value = server.register(
        make_record_schema(
            pump={"type": "enum", "name": "Pump", "symbols": ["a", "b"]},
            motor=make_record_schema("Motor", rpm="int", load=["null", "float"]),
            embedding={"type": "array", "items": "double"},
            extra={"type": "map", "values": "long"},
            typed="string",
            price={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
            at={"type": "long", "logicalType": "timestamp-millis"},
            blob="bytes",
        )
    )
    value = {
        "pump": "b",
        "motor": {"rpm": 1710, "load": 0.5},
        "embedding": [0.1, 0.7],
        "extra": {"volts": 230},
        "typed": "2,5",
        "price": Decimal("19.99"),
        "at": datetime(2026, 3, 1, tzinfo=UTC),
        "blob": b"\xff",
    }
    value_without_load = value | {"motor": {"rpm": 1, "load": None}}
    messages = [
        encode_value(value),
        None,
        encode_value(value_without_load),
        encode_value(value | {"embedding": [1.0]}),
    ]
    registry = make_registry_client(server.url)
    message_schema = infer_message_schema(
        transcode_sample(messages[:2], registry), None, "pump", on_missing="reject"
    )
    batch, rejects = decode_messages(MessageDecoder(message_schema, registry), messages)
    assert dict(zip(message_schema.columns, *batch.points.tolist(), strict=True)) == {
        "motor.rpm": 1710,
        "motor.load": 0.5,
        "embedding[0]": 0.1,
        "embedding[1]": 0.7,
        "extra.volts": 230,
        "typed": 2.5,
        "price": 19.99,
    }
    assert batch.keys == ["b"]
    assert rejects[1] == TOMBSTONE_REASON
    assert "motor.load" in rejects[2]
    assert "embedding" in rejects[3]


def test_evolved_schemas_are_fetched_once(server):
    encode_original = server.register(make_record_schema(rpm="int"))
    encode_widened = server.register(make_record_schema(note="string", rpm=["null", "double"]))
    encode_without_rpm = server.register(make_record_schema(note="string"))
    encode_json = server.register({"type": "object"}, schemaType="JSON")
    messages = [
        encode_original({"rpm": 1}),
        encode_widened({"note": "x", "rpm": 2.5}),
        encode_without_rpm({"note": "x"}),
    ]
    messages += [encode_json({"rpm": 4}), b'{"rpm": 5}']
    decoder = MessageDecoder(RPM_MESSAGE_SCHEMA, make_registry_client(server.url))
    for _ in range(2):
        batch, rejects = decode_messages(decoder, messages)
        assert batch.points.ravel().tolist() == [1, 2.5, 4, 5]
        assert rejects == {2: "rpm: no value"}
    assert len(server.requests) == 4


def test_schema_references_are_resolved(server):
    server.register(make_record_schema("Motor", rpm="double"), subject="motor")
    references = [{"name": "Motor", "subject": "motor", "version": 1}]
    encode_value = server.register(make_record_schema(motor="Motor"), references=references)
    decoder = MessageDecoder(
        infer_message_schema([], ["motor.rpm"], None), make_registry_client(server.url)
    )
    assert decode_messages(decoder, [encode_value({"motor": {"rpm": 7}})])[0].points.tolist() == [
        [7]
    ]


def test_keys_may_be_avro_plain_binary_or_missing(server):
    encode_value, encode_key = server.register(RPM_SCHEMA), server.register("string")
    keys = [encode_key("pump-7"), b"pump-7", None, bytes(7) + b"\xff"]
    decoder = MessageDecoder(
        infer_message_schema([], ["rpm"], "@key"), make_registry_client(server.url)
    )
    batch, _ = decode_messages(decoder, [encode_value({"rpm": 1})] * 4, keys)
    actual = [batch.keys[index] for index in batch.key_index]
    assert actual == [
        "pump-7",
        "pump-7",
        None,
        "\0" * 7 + r"\xff",
    ]


def test_invalid_message_does_not_affect_batch(server):
    valid_message = server.register(RPM_SCHEMA)({"rpm": 1})
    encode_recursive = server.register(make_record_schema(rpm="double", next=["null", "Reading"]))
    encode_null_array = server.register(make_record_schema(rpm={"type": "array", "items": "null"}))
    reason_by_message = {
        b"\0\0\0\0\x63" + valid_message[5:]: "schema 99 is not in the registry",
        valid_message[:-1]: "does not match schema 1",
        valid_message + b"x": "trailing bytes",
        valid_message + bytes(8 << 20): "8 MiB",
        encode_recursive({"rpm": 1, "next": None}): "recursive",
        encode_null_array({"rpm": []}): "zero-byte items",
        server.register({}, schemaType="XML")({}): "its type is XML",
    }
    batch, rejects = decode_messages(
        MessageDecoder(RPM_MESSAGE_SCHEMA, make_registry_client(server.url)),
        [*reason_by_message, valid_message],
    )
    assert batch.points.tolist() == [[1]]
    assert all(
        expected_substring in rejects[row]
        for row, expected_substring in enumerate(reason_by_message.values())
    ), rejects


def test_unknown_schema_id_resolves_after_registration(server):
    decoder = MessageDecoder(RPM_MESSAGE_SCHEMA, make_registry_client(server.url))
    assert decode_messages(decoder, [b"\0\0\0\0\1"])[1]
    assert not decode_messages(decoder, [server.register(RPM_SCHEMA)({"rpm": 1})])[1]


def test_registry_outage_is_retried_until_timeout(server):
    messages = [server.register(RPM_SCHEMA)({"rpm": 1})]
    server.remaining_failure_count = 100
    with pytest.raises(FarpointError, match="is unreachable"):
        decode_messages(
            MessageDecoder(RPM_MESSAGE_SCHEMA, make_registry_client(server.url)), messages
        )
    server.remaining_failure_count = 2
    batch, rejects = decode_messages(
        MessageDecoder(RPM_MESSAGE_SCHEMA, make_registry_client(server.url, 30)), messages
    )
    assert (batch.points.tolist(), rejects) == ([[1]], {})


def test_wrong_address_or_credentials_raise_instead_of_rejecting(monkeypatch):
    with run_schema_registry("ada:sesame") as server:
        for url, error_pattern in (
            (server.url, "rejected the credentials"),
            (f"http://127.0.0.1:{find_free_ports(0)[0]}", "is unreachable:"),
        ):
            with pytest.raises(FarpointError, match=error_pattern):
                make_registry_client(url).find_schema(1)
        monkeypatch.setenv("FARPOINT_KAFKA_BASIC_AUTH_USER_INFO", "ada:sesame")
        with pytest.raises(FarpointError, match="Check the address"):
            make_registry_client(f"{server.url}/wrong").find_schema(1)
        assert make_registry_client(server.url).find_schema(1) is None


def test_avro_without_registry_error_names_option(server):
    messages = [server.register(RPM_SCHEMA)({"rpm": 1})]
    with pytest.raises(FarpointError, match="--schema-registry"):
        infer_message_schema(messages, ["rpm"], None)
    assert (
        "--schema-registry" in decode_messages(MessageDecoder(RPM_MESSAGE_SCHEMA), messages)[1][0]
    )


def test_tail_prints_avro_as_json(server, topic):
    with open_publisher(topic) as publisher:
        publisher.send([server.register(RPM_SCHEMA)({"rpm": 1.5}), None], ["a", "a"])
    process = run_farpoint("tail", topic, "--bounded", "--schema-registry", server.url)
    assert list(map(json.loads, process.stdout.splitlines())) == [{"rpm": 1.5}, None]
