"""Write a topic's committed messages to a recording."""

import gzip
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast

import msgspec

from farpoint.connectors.kafka.admin import describe_topic
from farpoint.connectors.kafka.consumer import KafkaMessage, read_batches
from farpoint.connectors.kafka.recording_format import (
    FORMAT_VERSION,
    RecordingHeader,
    SchemaLine,
    encode_message,
)
from farpoint.connectors.kafka.topic import Topic
from farpoint.connectors.messages.avro_transcoder import AvroTranscoder
from farpoint.connectors.schemas.lookup import RegisteredSchema, SchemaProvider
from farpoint.connectors.schemas.wire_format import (
    PREFIX_BYTES,
    SchemaId,
    find_schema_headers,
    has_wire_header,
)
from farpoint.engine.errors import FarpointError

_encode_lines = msgspec.json.Encoder().encode_lines


def record_topic(
    topic: Topic, path: str, *, follow: bool, last_count: int | None
) -> Generator[int]:
    """Record the topic to a new file at `path`, and yield the running message count.

    At each yield, the file contains every fetched message and its schemas.
    """
    header = RecordingHeader(FORMAT_VERSION, topic.name, len(describe_topic(topic).partitions))
    collector = _SchemaCollector(topic.registry) if topic.registry else None
    message_count = 0
    with _create_file(path) as file:
        _write_lines(file, [header])
        yield message_count
        for batch in read_batches(topic, follow=follow, last_count=last_count):
            # Schemas come first, so that a file truncated by `kill -9` lacks none. Messages are
            # written even if a lookup fails or is interrupted.
            try:
                if collector is not None:
                    _write_lines(file, list(map(SchemaLine, collector.find_new_schemas(batch))))
            finally:
                _write_lines(file, list(map(encode_message, batch)))
            message_count += len(batch)
            yield message_count


class _SchemaCollector:
    """Collects the schemas that a transcoder looks up, which are those that a reader will need."""

    def __init__(self, registry: SchemaProvider) -> None:
        self._registry = registry
        self._transcoder = AvroTranscoder(self)
        self._new_schemas: list[RegisteredSchema] = []

    def find_schema(self, schema_id: SchemaId, *, is_key: bool = False) -> RegisteredSchema | None:
        if schema := self._registry.find_schema(schema_id, is_key=is_key):
            self._new_schemas.append(schema)
        return schema

    def find_new_schemas(self, batch: Sequence[KafkaMessage]) -> list[RegisteredSchema]:
        """Return the schemas that `batch` uses and that no earlier batch used."""
        self._new_schemas = []
        headers = [message.headers for message in batch]
        for is_key in (True, False):
            payloads = [message.key if is_key else message.value for message in batch]
            schema_headers = find_schema_headers(headers, is_key=is_key)
            # One message is transcoded for each combination of header and prefix.
            rows = {
                (schema_headers.get(row), has_wire_header(payload) and payload[:PREFIX_BYTES]): row
                for row, payload in enumerate(payloads)
                if payload is not None
            }.values()
            self._transcoder.to_json(
                [payloads[row] for row in rows], [headers[row] for row in rows], is_key=is_key
            )
        return self._new_schemas


def _write_lines(file: IO[bytes], lines: list[object]) -> None:
    if lines:
        file.write(_encode_lines(lines))
        file.flush()


@contextmanager
def _create_file(path: str) -> Iterator[IO[bytes]]:
    """Open a new file, compressed if `path` ends in `.gz`. `-` is standard output."""
    with ExitStack() as stack:
        try:
            file = sys.stdout.buffer if path == "-" else stack.enter_context(Path(path).open("xb"))
        except OSError as error:
            raise FarpointError(
                f"Cannot create {path!r}: {error.strerror}. Specify a new file."
            ) from error
        if path.lower().endswith(".gz"):
            file = cast(IO[bytes], stack.enter_context(gzip.GzipFile(None, "wb", 1, file)))
        yield file
