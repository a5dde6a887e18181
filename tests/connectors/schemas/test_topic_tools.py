"""`record` and `tail` on a topic with every kind of schema."""

import json

import msgspec

from farpoint.connectors.files.input_file import open_input_file
from farpoint.connectors.kafka.producer import open_publisher
from farpoint.connectors.kafka.recording_format import (
    RecordedMessage,
    SchemaLine,
    decode_payload,
    encode_payload,
)
from farpoint.connectors.kafka.topic import Topic
from farpoint.connectors.messages.avro_transcoder import AvroTranscoder
from farpoint.connectors.schemas.lookup import RecordedSchemas, RegisteredSchema
from farpoint.jobs.topic_tools.record import record_topic
from farpoint.jobs.topic_tools.tail import tail_topic
from support.confluent_serializers import get_message_class, serialize
from support.fake_schema_registry import make_record_schema

RPM_SCHEMA = make_record_schema(rpm="double")
STRING_SCHEMA = {"type": "string"}


def publish_messages(topic, url, serialized_pairs):
    """Publish serialized (key, value) pairs. Return `topic` with the registry at `url`."""
    messages = []
    for (key, key_headers), (value, value_headers) in serialized_pairs:
        headers = [(name, encode_payload(data)) for name, data in key_headers + value_headers]
        messages.append(
            RecordedMessage(0, 0, 1, encode_payload(key), encode_payload(value), headers)
        )
    with open_publisher(topic) as publisher:
        publisher.send_recorded(messages, 0)
    return Topic.parse(str(topic), {"schema.registry.url": url})


def test_a_protobuf_recording_is_read_without_the_registry(server, topic, tmp_path):
    pumps = [get_message_class("plant.Pump")(motor={"rpm": rpm}) for rpm in (0, 1.5, 0)]
    values = [serialize(server.url, pump, topic_name=topic.name) for pump in pumps]
    # The key's schema has the same ID as the values' schema, in another context.
    schema_id = int.from_bytes(values[0][0][1:5])
    key = server.register("string", f":.assets:{topic.name}-key", id=schema_id)("pump-7"), []
    topic = publish_messages(topic, server.url, [(key, value) for value in values])
    path = str(tmp_path / "recording.jsonl")
    list(record_topic(topic, path, follow=False, last_count=None))
    server.requests.clear()
    with open_input_file(path) as input_file:
        (batch,) = input_file.read_records().batches
    assert (batch.keys, batch.points.tolist()) == (["pump-7"], [[0], [1.5], [0]])
    assert server.requests == []


def test_schemas_in_headers_are_printed_and_recorded(server, topic, tmp_path):
    options = {"topic_name": topic.name, "in_header": True}
    key = serialize(server.url, "pump-7", STRING_SCHEMA, is_key=True, **options)
    values = [
        serialize(server.url, {"rpm": 0}, RPM_SCHEMA, **options),
        serialize(server.url, get_message_class("plant.Reading")(), **options),
        serialize(server.url, {"rpm": 2}, RPM_SCHEMA, topic_name=topic.name),
        (None, []),
    ]
    expected = [{"rpm": 0}, {"flow_rate": 0}, {"rpm": 2}, None]
    topic = publish_messages(topic, server.url, [(key, value) for value in values])
    lines = [line for batch in tail_topic(topic, follow=False) for line in batch]
    assert list(map(json.loads, lines)) == expected

    path = tmp_path / "recording.jsonl"
    list(record_topic(topic, str(path), follow=False, last_count=None))
    schemas, messages = RecordedSchemas(), []
    for line in path.read_bytes().splitlines()[1:]:
        if "schema" in json.loads(line):
            schemas.add(msgspec.json.decode(line, type=SchemaLine).schema)
            continue
        message = msgspec.json.decode(line, type=RecordedMessage)
        headers = [[(name, decode_payload(data)) for name, data in message.headers]]
        transcoder = AvroTranscoder(schemas)  # has only the schemas that precede the message
        keys, _ = transcoder.to_json([decode_payload(message.key)], headers, is_key=True)
        assert keys == [b'"pump-7"']
        messages += transcoder.to_json([decode_payload(message.value)], headers)[0]
    assert [message and json.loads(message) for message in messages] == expected
    assert len(schemas) == 4
    with open_input_file(str(path)) as input_file:
        (batch,) = input_file.read_records().batches
    assert (batch.keys, batch.points.tolist()) == (["pump-7"], [[0], [0], [2]])


def test_a_recorded_schema_without_is_key_applies_to_keys():
    schemas = RecordedSchemas()
    line = b'{"id": 1, "type": "AVRO", "texts": ["\\"string\\""]}'
    schemas.add(msgspec.json.decode(line, type=RegisteredSchema))
    assert AvroTranscoder(schemas).to_json([b"\0\0\0\0\1\2a"], is_key=True) == ([b'"a"'], {})
