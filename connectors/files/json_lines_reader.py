"""Read files that have one message per line: JSON Lines, or InfluxDB line protocol."""

import codecs
from collections.abc import Iterable, Iterator
from functools import partial
from io import BytesIO
from itertools import chain, pairwise

import msgspec
import numpy as np

from farpoint.connectors.columns.record_source import MessageBatch, RecordSource
from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.connectors.files.line_blocks import CHUNK_BYTES, LineBlock
from farpoint.connectors.files.message_lines import is_json_array, is_line_protocol
from farpoint.connectors.formats.names import AUTO_FORMAT, LINE_PROTOCOL_FORMAT
from farpoint.connectors.formats.senml import is_first_entry
from farpoint.connectors.limits import TOO_LARGE_REASON
from farpoint.connectors.messages.json_decoder import MessageDecoder
from farpoint.connectors.messages.message_tokenizer import tokenize_payloads
from farpoint.connectors.messages.schema_inference import infer_key_schema, select_schema
from farpoint.connectors.record_batch import RecordBatch, RejectedRecord, make_rejects
from farpoint.connectors.tokenizer.spans import Spans
from farpoint.engine.arrays import Ints
from farpoint.engine.errors import FarpointError

_MAX_ARRAY_BYTES = 256 << 20
_MAX_INSPECTED_LINES = 10


class JsonLinesReader:
    def __init__(self, head_lines: list[bytes], blocks: Iterable[LineBlock]) -> None:
        self._head_lines = [line for line in head_lines if line.strip()]
        self._blocks = blocks
        # Only a file of line protocol can have comments.
        self._format = LINE_PROTOCOL_FORMAT if is_line_protocol(self._head_lines) else AUTO_FORMAT

    def read_records(self, options: ColumnOptions) -> RecordSource:
        options = options._replace(format=options.format or self._format)
        message_schema = select_schema(self._head_lines, options)
        decoder = MessageDecoder(message_schema)
        batches = (_decode_block(decoder, block) for block in self._blocks)
        return RecordSource(
            message_schema.columns,
            list(message_schema.excluded_columns),
            batches,
            message_schema.text_column_count,
            message_schema.warnings,
        )

    def read_messages(self, key: str | None) -> Iterator[MessageBatch]:
        decoder = MessageDecoder(infer_key_schema(self._head_lines, [key])) if key else None
        return (self._extract_messages(decoder, block) for block in self._blocks)

    def _extract_messages(
        self, key_decoder: MessageDecoder | None, block: LineBlock
    ) -> MessageBatch:
        """Return the well-formed lines, each with the key of its first record."""
        lines, source_ids = _get_nonempty_lines(block)
        tokens, reasons = tokenize_payloads(lines, self._format)
        keys = np.full(len(source_ids), None, object)
        if key_decoder is not None:
            batch = key_decoder.decode(lines, np.arange(len(keys))[:, np.newaxis])
            rows, first_records = np.unique(batch.source_ids[:, 0], return_index=True)
            keys[rows] = np.array(batch.keys, object)[batch.key_index[first_records]]
        rows = np.flatnonzero(tokens.roots > 0)
        rejects = _get_size_rejects(block) + make_rejects(source_ids, reasons)
        return MessageBatch(keys[rows].tolist(), lines.take(rows).to_list(), rejects)


def _get_nonempty_lines(block: LineBlock) -> tuple[Spans, Ints]:
    """Return the lines that have more than whitespace, and their source IDs."""
    data = np.frombuffer(block.data, np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    starts = np.concatenate([[0], ends + 1])[:-1]
    lines = Spans(data, starts, ends - starts)
    indented_rows = np.flatnonzero(data[starts] <= ord(" "))
    is_blank = [not line.strip() for line in lines.take(indented_rows).to_list()]
    rows = np.delete(np.arange(len(starts)), indented_rows[is_blank])
    return lines.take(rows), block.get_line_numbers()[rows, np.newaxis]


def _get_size_rejects(block: LineBlock) -> list[RejectedRecord]:
    return [RejectedRecord((block.first_line_number,), TOO_LARGE_REASON)] * block.is_too_long


def _decode_block(decoder: MessageDecoder, block: LineBlock) -> RecordBatch:
    batch = decoder.decode(*_get_nonempty_lines(block))
    return batch._replace(rejects=_get_size_rejects(block) + batch.rejects)


def convert_array_to_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Convert a JSON array to JSON Lines, in chunks of a size that `read_blocks` accepts.

    Input that has an array on each line is returned unchanged, and a SenML pack becomes one line.
    """
    document, line_count = bytearray(), 0
    for chunk in chunks:
        document += chunk
        if line_count < _MAX_INSPECTED_LINES and b"\n" in chunk:
            head = document.removeprefix(codecs.BOM_UTF8).split(b"\n", _MAX_INSPECTED_LINES)
            line_count = len(head) - 1
            if _has_array_lines(
                [bytes(line) for line in head[:_MAX_INSPECTED_LINES] if line.strip()]
            ):
                return chain(_split_into_chunks(bytes(document)), chunks)
        if len(document) > _MAX_ARRAY_BYTES:
            raise FarpointError("The JSON array exceeds 256 MiB. Save it as JSON Lines.")
    try:
        items = msgspec.json.decode(document.removeprefix(codecs.BOM_UTF8), type=list[msgspec.Raw])
        is_pack = is_first_entry(set(msgspec.json.decode(items[0], type=dict[str, msgspec.Raw])))
    except (ValueError, RecursionError) as error:
        raise FarpointError(f"The JSON array is malformed: {error}.") from error
    messages = [bytes(document)] if is_pack else map(bytes, items)
    # In valid JSON, line breaks occur only between tokens, so removing them is safe.
    return _split_into_chunks(b"\n".join(message.translate(None, b"\r\n") for message in messages))


def _has_array_lines(lines: list[bytes]) -> bool:
    """Return whether a line that is a whole array is followed by the start of another array."""
    return any(
        is_json_array(line) and following.lstrip().startswith(b"[")
        for line, following in pairwise(lines)
    )


def _split_into_chunks(data: bytes) -> Iterator[bytes]:
    return iter(partial(BytesIO(data).read, CHUNK_BYTES), b"")
