"""Read a recording with the same record order and decoder as the streaming job uses."""

import codecs
import mmap
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from typing import IO, TYPE_CHECKING

import msgspec
import numpy as np

from farpoint.connectors.columns.key_cardinality import KEY_SAMPLE_SIZE, validate_key_cardinality
from farpoint.connectors.columns.record_source import MessageBatch, RecordSource
from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.connectors.files.sorted_rows import SortedRows
from farpoint.connectors.kafka.client_config import ClientSettings
from farpoint.connectors.kafka.merge_order import compute_sort_keys
from farpoint.connectors.kafka.recording_format import (
    FORMAT_VERSION,
    RecordedMessage,
    RecordingHeader,
    SchemaLine,
    decode_payload,
    decode_payloads,
)
from farpoint.connectors.kafka.schema_registry import SchemaRegistryClient
from farpoint.connectors.messages.avro_transcoder import transcode_to_json
from farpoint.connectors.record_batch import RecordBatch
from farpoint.connectors.schemas.lookup import RecordedSchemas, SchemaProvider
from farpoint.connectors.schemas.wire_format import MessageHeaders
from farpoint.engine.arrays import Ints
from farpoint.engine.errors import FarpointError

if TYPE_CHECKING:
    from farpoint.connectors.messages.json_decoder import MessageDecoder

_BLOCK_BYTES = 2 << 20
_MAX_PARTITION_COUNT = 1 << 16
_INDEX_WIDTH = 5  # sort key, offset, partition, and the line's start and end in the file
_get_source_fields = attrgetter("partition", "offset", "timestamp")
_decode_entry = msgspec.json.Decoder(RecordedMessage).decode


class Recording:
    """A recorded topic. Validates and indexes all of `file`, whose lines are in arrival order."""

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(0)
        self.header = _read_header(file.readline(_BLOCK_BYTES))
        self.warnings: list[str] = []
        self.read_count = 0
        self._schemas = RecordedSchemas()
        self._line_count = 1
        self.partition_count = self.header.partition_count
        read_block = partial(file.readlines, _BLOCK_BYTES)
        blocks = (self._index_lines(lines, file.tell()) for lines in iter(read_block, []))
        rows_by_offset = SortedRows(blocks, _INDEX_WIDTH)
        self.message_count = len(rows_by_offset)
        if not self.message_count:
            raise FarpointError("The recording has no messages.")
        self.min_timestamp, self.max_timestamp = np.iinfo(np.int64).max, 0
        self._index = SortedRows(self._assign_sort_keys(rows_by_offset), _INDEX_WIDTH)
        self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def _assign_sort_keys(self, rows_by_offset: SortedRows) -> Iterator[Ints]:
        """Yield the rows of the index, and update the partition count and the timestamp range."""
        max_sort_keys = np.zeros(_MAX_PARTITION_COUNT, np.int64)
        for rows in rows_by_offset:
            offsets, starts, ends, partitions, timestamps = rows.T
            sort_keys = np.maximum(
                compute_sort_keys(partitions, timestamps), max_sort_keys[partitions]
            )
            np.maximum.at(max_sort_keys, partitions, sort_keys)
            self.partition_count = max(self.partition_count, int(partitions.max()) + 1)
            self.min_timestamp = min(self.min_timestamp, max(0, int(timestamps.min())))
            self.max_timestamp = max(self.max_timestamp, int(timestamps.max()))
            yield np.column_stack([sort_keys, offsets, partitions, starts, ends])

    def _index_lines(self, lines: list[bytes], end: int) -> Ints:
        """Return each message's offset, start and end in the file, partition and timestamp."""
        bounds = np.cumsum([0, *map(len, lines)])
        bounds += end - bounds[-1]
        entries: list[RecordedMessage] = []
        non_message_rows: list[int] = []
        remaining = map(_decode_entry, lines)
        while len(entries) + len(non_message_rows) < len(lines):
            try:
                entries.extend(remaining)  # keeps the items before an error
            except (ValueError, RecursionError) as error:
                non_message_rows.append(len(entries) + len(non_message_rows))
                self._read_non_message_line(
                    lines[non_message_rows[-1]], self._line_count + non_message_rows[-1] + 1, error
                )
        self._line_count += len(lines)
        spans = np.delete(np.column_stack([bounds[:-1], bounds[1:]]), non_message_rows, axis=0)
        partitions, offsets, timestamps = _to_source_array(entries).T
        return np.column_stack([offsets, spans, partitions, timestamps])

    def _read_non_message_line(self, line: bytes, line_number: int, error: Exception) -> None:
        try:
            self._schemas.add(msgspec.json.decode(line, type=SchemaLine).schema)
        except (ValueError, RecursionError):
            if line.strip() and line.endswith(b"\n"):
                raise FarpointError(
                    f"Line {line_number} of the recording is corrupt: {error}. Fix or delete it."
                ) from error
            if line.strip():
                self.warnings.append(f"Line {line_number}, the last, is truncated and was skipped.")

    def reorder(self, partition_offsets: Ints, sort_keys: Ints) -> None:
        """Order the messages at `partition_offsets` by `sort_keys`, after all other messages."""
        input_ids = partition_offsets[:, 1] * self.partition_count + partition_offsets[:, 0]
        input_ids, first_rows = np.unique(input_ids, return_index=True)
        # The extra entry is for the IDs that are greater than all of these.
        input_ids, sort_keys = np.append(input_ids, 0), np.append(sort_keys[first_rows], -1)

        def replace_sort_keys(rows: Ints) -> Ints:
            ids = rows[:, 1] * self.partition_count + rows[:, 2]
            matches = np.searchsorted(input_ids[:-1], ids)
            rows[:, 0] = np.where(input_ids[matches] == ids, sort_keys[matches], -1)
            return rows

        self._index = SortedRows(map(replace_sort_keys, self._index), _INDEX_WIDTH)

    def iter_entries(self) -> Iterator[list[RecordedMessage]]:
        """Yield the messages in processing order, in batches of up to about 2 MiB."""
        self.read_count = 0
        for rows in self._index:
            sizes = np.cumsum(rows[:, 4] - rows[:, 3])
            split_indices = np.unique(np.searchsorted(sizes, np.arange(0, sizes[-1], _BLOCK_BYTES)))
            for spans in np.split(rows[:, 3:], split_indices[1:]):
                self.read_count += len(spans)
                lines = map(self._data.__getitem__, map(slice, *spans.T.tolist()))
                entries = list(map(_decode_entry, lines))
                self._data.madvise(mmap.MADV_DONTNEED)  # or every page read would stay resident
                yield entries

    def read_records(self, options: ColumnOptions) -> RecordSource:
        # Imported here, since `replay` reads recordings too and needs no compiled code.
        from farpoint.connectors.messages.json_decoder import MessageDecoder
        from farpoint.connectors.messages.schema_inference import select_schema

        first_entries = list(islice(chain.from_iterable(self.iter_entries()), KEY_SAMPLE_SIZE))
        schemas = self._find_schemas()
        keys = decode_payloads([entry.key for entry in first_entries])
        sampled_entries = first_entries[: options.sample_size]
        values = decode_payloads([entry.value for entry in sampled_entries])
        sample = transcode_to_json(values, schemas, _get_headers(sampled_entries))
        message_schema = select_schema(sample, options, keys[: len(sample)])
        if not options.key and not message_schema.is_sample_keyed_by_series:
            validate_key_cardinality(len(set(keys)), len(first_entries), is_bounded=True)
        decoder = MessageDecoder(message_schema, schemas)
        return RecordSource(
            message_schema.columns,
            list(message_schema.excluded_columns),
            (
                _decode_entries(decoder, entries, schemas is not None)
                for entries in self.iter_entries()
            ),
            message_schema.text_column_count,
            message_schema.warnings,
            source_id_names=("partition", "offset"),
            origin={"topic": self.header.topic},
        )

    def read_messages(self, key: str | None) -> Iterator[MessageBatch]:
        raise FarpointError("A recording cannot be read as rows. Use `iter_entries`.")

    def _find_schemas(self) -> SchemaProvider | None:
        if self._schemas:
            return self._schemas
        client_config = ClientSettings.load()
        return (
            SchemaRegistryClient(client_config, topic_name=self.header.topic).with_short_timeout()
            if "schema.registry.url" in client_config
            else None
        )


def _read_header(line: bytes) -> RecordingHeader:
    try:
        header = msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8), type=RecordingHeader)
    except (ValueError, RecursionError) as error:
        raise FarpointError(f"The recording's header is corrupt: {error}.") from error
    if not 1 <= header.version <= FORMAT_VERSION:
        raise FarpointError(
            f"The recording has format {header.version}, "
            f"but the latest supported is {FORMAT_VERSION}. "
            "Upgrade Farpoint."
        )
    return header


def _to_source_array(entries: list[RecordedMessage]) -> Ints:
    numbers = chain.from_iterable(map(_get_source_fields, entries))
    return np.fromiter(numbers, np.int64, 3 * len(entries)).reshape(-1, 3)


def _decode_entries(
    decoder: "MessageDecoder", entries: list[RecordedMessage], needs_headers: bool
) -> RecordBatch:
    keys, values = (
        decode_payloads(list(map(attrgetter(name), entries))) for name in ("key", "value")
    )
    sources, headers = _to_source_array(entries), _get_headers(entries) if needs_headers else None
    return decoder.decode(values, sources[:, :2], keys, headers=headers, timestamps=sources[:, 2])


def _get_headers(entries: list[RecordedMessage]) -> MessageHeaders | None:
    if not any(map(attrgetter("headers"), entries)):
        return None
    return [[(name, decode_payload(value)) for name, value in entry.headers] for entry in entries]
