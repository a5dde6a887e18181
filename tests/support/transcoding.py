"""Run the transcoder against a loopback schema registry."""

import json
from dataclasses import replace

from farpoint.connectors.kafka.topic import Topic
from farpoint.connectors.messages.avro_transcoder import AvroTranscoder


def make_registry_client(url, timeout_seconds=0.5):
    """Return the registry client of the topic `readings`."""
    topic = Topic.parse("kafka://127.0.0.1/readings", {"schema.registry.url": url})
    return replace(topic.registry, timeout_seconds=timeout_seconds)


def transcode(url, *serialized, is_key=False):
    """Return the JSON value of each payload or (payload, headers) pair. All must convert."""
    pairs = [item if isinstance(item, tuple) else (item, []) for item in serialized]
    transcoder = AvroTranscoder(make_registry_client(url))
    converted, reasons = transcoder.to_json(*zip(*pairs, strict=True), is_key=is_key)
    assert reasons == {}
    return list(map(json.loads, converted))


def get_rejection_reasons(url, payloads, headers=None):
    return AvroTranscoder(make_registry_client(url)).to_json(payloads, headers)[1]
