"""Format a topic's committed messages as one line each."""

from collections.abc import Generator

from farpoint.connectors.kafka.consumer import read_batches
from farpoint.connectors.kafka.topic import Topic
from farpoint.connectors.messages.avro_transcoder import AvroTranscoder

# In JSON, an unescaped line break can only be whitespace.
_NEWLINES_TO_SPACES = bytes.maketrans(b"\r\n", b"  ")


def tail_topic(
    topic: Topic, *, follow: bool, last_count: int | None = None
) -> Generator[list[bytes]]:
    """Yield batches of values. A tombstone becomes `null`, and Avro and Protobuf become JSON."""
    transcoder = topic.registry and AvroTranscoder(topic.registry.with_short_timeout())
    for batch in read_batches(topic, follow=follow, last_count=last_count):
        values = [message.value for message in batch]
        if transcoder:
            values, _ = transcoder.to_json(values, [message.headers for message in batch])
        yield [
            b"null" if value is None else value.translate(_NEWLINES_TO_SPACES) for value in values
        ]
