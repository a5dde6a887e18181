"""Open a file or standard input. The format is detected from the content, not the file name."""

import os
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from io import BufferedIOBase, BufferedReader
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, cast

from farpoint.connectors.columns.metadata_columns import finalize_records
from farpoint.connectors.columns.record_source import FormatReader, MessageBatch, RecordSource
from farpoint.connectors.columns.selection import (
    MESSAGE_KEY,
    SAMPLE_SIZE,
    ColumnOptions,
    TextRule,
    split_key,
)
from farpoint.connectors.columns.time_sort import sort_by_time
from farpoint.connectors.files.compression import DECOMPRESSION_ERRORS, open_decompressed
from farpoint.connectors.files.line_blocks import CHUNK_BYTES, BlockStream, read_blocks
from farpoint.connectors.files.message_lines import has_message_lines, is_json_array
from farpoint.connectors.files.replay_timestamps import add_replay_timestamps
from farpoint.connectors.limits import TOO_LARGE_REASON
from farpoint.connectors.parsing.datetime_parser import DateOrder
from farpoint.connectors.parsing.missing_values import MissingValueMarkers
from farpoint.engine.errors import FarpointError

if TYPE_CHECKING:
    from farpoint.connectors.columns.table_source import TableReader
    from farpoint.connectors.files.recording_reader import Recording

STANDARD_INPUT = "-"

_MAX_HEAD_LINES = 1_000
_MAX_HEAD_BYTES = 4 << 20
_DIGIT = re.compile(rb"\d")
_JSON_ARRAY = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*\{")
_JSON_DOCUMENT = re.compile(rb"\s*(\[\s*[\[{]|\{\s*\n)")
_RECORDING = re.compile(rb'[^\n{]{0,3}\{[^\n]{0,1000}"farpoint_recording"\s*:')
_RECORDED_MESSAGE = re.compile(
    rb'\{"partition": ?\d+, ?"offset": ?\d+, ?"timestamp": ?-?\d+, ?"key":'
    rb'.*"value": ?("\{|\{"base64")'
)
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

type _ReaderFactory = Callable[[str | None], "FormatReader | _Table"]
"""Returns an input's reader, given the message format that the user named, if any."""


class _Table(NamedTuple):
    reader: "TableReader"


@dataclass(frozen=True)
class InputFile:
    """An open input. `position` advances up to `size`, which is None for a pipe."""

    _create_reader: _ReaderFactory
    size: int | None
    _get_position: Callable[[], int]
    warnings: Sequence[str] = ()  # for the user; also included in the result of `read_records`
    recording: "Recording | None" = None
    _default_options: ColumnOptions = ColumnOptions()  # noqa: RUF009

    @property
    def position(self) -> int:
        return self._get_position()

    def sort_by_time(self, source: RecordSource) -> RecordSource:
        """Return this file's records in time order. A pipe or a recording keeps its order."""
        return source if self.size is None or self.recording else sort_by_time(source)

    def read_records(
        self,
        columns: Sequence[str] | None = None,
        key: str | Sequence[str] | None = None,
        text_rule: TextRule = "named",
        **other_options: Any,
    ) -> RecordSource:
        """Read the selected columns. The parameters are the fields of `ColumnOptions`."""
        options = self._default_options._replace(
            columns=columns, key=self._validate_key(key), text_rule=text_rule, **other_options
        )
        reader = self._create_reader(None if options.format == "auto" else options.format)
        is_live = self.size is None
        if isinstance(reader, _Table):
            from farpoint.connectors.columns.side_columns import read_table

            records = read_table(reader.reader, options, is_live=is_live)
        else:
            records = finalize_records(reader.read_records(options), options, is_live=is_live)
        return records._replace(warnings=(*self.warnings, *records.warnings))

    def read_messages(
        self, key: str | Sequence[str] | None = None, time: Sequence[str] = ()
    ) -> Iterator[MessageBatch]:
        """Read all rows as JSON messages, with timestamps if `time` names columns."""
        key_names, reader = self._validate_key(key), self._create_reader(None)
        if isinstance(reader, _Table):
            batches = reader.reader.read_messages(key_names)
        elif len(key_names) > 1:
            raise FarpointError(
                f"key={','.join(key_names)!r} has several fields, but a file of messages is "
                "replayed with at most one. Pass one field."
            )
        else:
            batches = reader.read_messages(next(iter(key_names), None))
        if markers := MissingValueMarkers(self._default_options.missing):
            batches = (
                batch._replace(values=list(map(markers.replace_with_nulls, batch.values)))
                for batch in batches
            )
        if time:
            batches = add_replay_timestamps(
                batches, self._default_options._replace(time=time), is_live=self.size is None
            )
        return batches

    def _validate_key(self, key: str | Sequence[str] | None) -> tuple[str, ...]:
        names = tuple(filter(None, [key] if isinstance(key, str) else key or ()))
        if MESSAGE_KEY in split_key(names) and self.recording is None:
            raise FarpointError(
                f"key={MESSAGE_KEY!r} applies only to Kafka messages. "
                "For a file, pass a column name."
            )
        return names


@contextmanager
def open_input_file(
    path: str,
    decimal: str | None = None,
    *,
    sample_size: int = SAMPLE_SIZE,
    missing: Sequence[str] = (),
    sheet: str | None = None,
    date_order: DateOrder | None = None,
    timezone: str | None = None,
) -> Iterator[InputFile]:
    """Open CSV, JSON Lines, Parquet, a workbook or a recording, optionally compressed.

    Columns are inferred from at most `sample_size` leading records, which bounds the wait for a
    pipe or a topic.
    """
    effective_sample_size = min(sample_size, SAMPLE_SIZE)
    defaults = ColumnOptions(
        missing=missing, date_order=date_order, timezone=timezone, sample_size=effective_sample_size
    )
    with ExitStack() as stack:
        input_file = _open_format(
            _open_binary(path, stack), stack, decimal, sheet, effective_sample_size
        )
        yield replace(input_file, _default_options=defaults)


def _open_format(
    file: BufferedReader, stack: ExitStack, decimal: str | None, sheet: str | None, sample_size: int
) -> InputFile:
    file_status = os.fstat(file.fileno())
    size = file_status.st_size if stat.S_ISREG(file_status.st_mode) else None
    stream = open_decompressed(file)
    is_compressed = stream is not file
    chunks = _read_chunks(stack.enter_context(stream) if is_compressed else file)
    first_chunk = next(chunks, b"")
    chunks = chain([first_chunk], chunks)

    def make_seekable(chunks: Iterator[bytes]) -> IO[bytes]:
        return _spool_to_file(chunks, stack) if is_compressed or size is None else file

    if first_chunk.startswith(_WORKBOOK_SIGNATURES):
        return _open_workbook(make_seekable(chunks), sheet, decimal)
    if sheet is not None:
        raise FarpointError(f"sheet={sheet!r} applies only to workbooks. Remove --sheet.")
    if first_chunk.startswith(b"PAR1\x15"):
        return _open_parquet(make_seekable(chunks))
    if _RECORDING.match(first_chunk):
        warnings: list[str] = []
        return _open_recording(make_seekable(_read_until_truncation(chunks, warnings)), warnings)
    if _JSON_ARRAY.match(first_chunk):
        from farpoint.connectors.files.json_lines_reader import convert_array_to_lines

        chunks = convert_array_to_lines(chunks)
    blocks = BlockStream(read_blocks(chunks), is_live=size is None)
    if size is None:
        return InputFile(_detect_text_format(blocks, sample_size, decimal), None, lambda: 0)
    return InputFile(_detect_text_format(blocks, SAMPLE_SIZE, decimal), size, file.tell)


def _open_binary(path: str, stack: ExitStack) -> BufferedReader:
    if path == STANDARD_INPUT:
        return cast(BufferedReader, sys.stdin.buffer)
    try:
        return stack.enter_context(Path(path).open("rb"))
    except OSError as error:
        raise FarpointError(
            f"Cannot read {path!r}: {error.strerror}. Pass a file path, or - for standard input."
        ) from error


def _read_chunks(stream: BufferedIOBase) -> Iterator[bytes]:
    try:
        while chunk := stream.read1(CHUNK_BYTES):
            yield chunk
    except DECOMPRESSION_ERRORS as error:
        raise FarpointError(f"The input is corrupt or truncated: {error}.") from error


def _read_until_truncation(chunks: Iterator[bytes], warnings: list[str]) -> Iterator[bytes]:
    """Yield chunks, tolerating the truncated gzip stream that a killed recorder leaves."""
    try:
        yield from chunks
    except FarpointError as error:
        if not isinstance(error.__cause__, EOFError):
            raise
        warnings.append("The recording is truncated. Reading the messages before the truncation.")


def _spool_to_file(chunks: Iterator[bytes], stack: ExitStack) -> IO[bytes]:
    """Copy a stream to a temporary file, for formats that need random access."""
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.writelines(chunks)
    return file


def _open_parquet(file: IO[bytes]) -> InputFile:
    from farpoint.connectors.files.parquet_reader import ParquetReader

    reader = ParquetReader(file)
    return InputFile(_make_table_factory(reader), reader.row_count, lambda: reader.read_row_count)


def _open_workbook(file: IO[bytes], name: str | None, decimal: str | None) -> InputFile:
    from farpoint.connectors.files.excel_reader import SheetReader

    sheet = SheetReader(file, name)
    blocks = BlockStream(read_blocks(sheet.iter_chunks()), is_live=False)
    reader = _create_csv_reader(_read_head(blocks, SAMPLE_SIZE), blocks, decimal)
    return InputFile(
        _make_table_factory(reader), sheet.row_count, lambda: sheet.read_row_count, sheet.warnings
    )


def _make_table_factory(reader: "TableReader") -> _ReaderFactory:
    def create_reader(message_format: str | None) -> _Table:
        if message_format is not None:
            raise FarpointError(
                f"format={message_format!r} applies only to messages, but the input is Parquet "
                "or a workbook. Remove --format."
            )
        return _Table(reader)

    return create_reader


def _open_recording(file: IO[bytes], warnings: list[str]) -> InputFile:
    from farpoint.connectors.files.recording_reader import Recording

    reader = Recording(file)
    return InputFile(
        lambda _: reader,
        reader.message_count,
        lambda: reader.read_count,
        warnings + reader.warnings,
        reader,
    )


def _detect_text_format(
    blocks: BlockStream, sample_size: int, decimal: str | None
) -> _ReaderFactory:
    head_lines = _read_head(blocks, sample_size)
    nonempty_lines = [line for line in map(bytes.strip, head_lines) if line]

    def create_reader(message_format: str | None) -> FormatReader | _Table:
        if message_format is None:
            _reject_unsupported_text(nonempty_lines)
            if not has_message_lines(nonempty_lines):
                return _Table(_create_csv_reader(head_lines, blocks, decimal))
        from farpoint.connectors.files.json_lines_reader import JsonLinesReader

        _reject_headerless_recording(nonempty_lines)
        return JsonLinesReader(head_lines, blocks)

    return create_reader


def _create_csv_reader(
    head_lines: list[bytes], blocks: BlockStream, decimal: str | None
) -> "TableReader":
    from farpoint.connectors.files.annotated_csv_reader import AnnotatedCsvReader, is_annotated_csv
    from farpoint.connectors.files.csv_dialect import detect_dialect
    from farpoint.connectors.files.csv_reader import CsvReader

    if is_annotated_csv([line for line in head_lines if line.strip()]):
        return AnnotatedCsvReader(blocks)
    return CsvReader(detect_dialect(head_lines, decimal), blocks)


def _reject_unsupported_text(lines: list[bytes]) -> None:
    if _JSON_DOCUMENT.match(b"\n".join(lines[:2])) and not is_json_array(lines[0]):
        raise _make_unsupported_format_error("a JSON document, but not a list of objects")
    if 2 * sum(b"\0" in line for line in lines) > len(lines):
        raise _make_unsupported_format_error("binary, or UTF-16 without a byte-order mark")


def _reject_headerless_recording(lines: list[bytes]) -> None:
    """Reject a recording without a header. As JSON Lines, its partitions would be features."""
    if 2 * sum(bool(_RECORDED_MESSAGE.match(line)) for line in lines) > len(lines):
        raise FarpointError(
            "The input contains recorded messages, but no recording header. "
            'Add {"farpoint_recording": 1} as the first line.'
        )


def _read_head(blocks: BlockStream, sample_size: int) -> list[bytes]:
    """Return the lines up to the `sample_size`-th that has a digit, without consuming them.

    The lines do not depend on how the input is split into blocks. Raise FarpointError if all of
    them are empty.
    """
    head_lines: list[bytes] = []
    record_count = byte_count = 0
    has_oversized_line = is_complete = False
    while not is_complete and (block := blocks.buffer_block()):
        has_oversized_line |= block.is_too_long
        for line in block.data.split(b"\n", _MAX_HEAD_LINES)[: block.line_count]:
            head_lines.append(line)
            record_count += bool(_DIGIT.search(line))
            byte_count += len(line)
            is_limit_reached = len(head_lines) == _MAX_HEAD_LINES or (
                byte_count > _MAX_HEAD_BYTES and record_count > 2
            )
            if is_complete := record_count == sample_size or is_limit_reached:
                break
    if any(map(bytes.strip, head_lines)):
        return head_lines
    if has_oversized_line:
        raise FarpointError(
            f"The input's only line is {TOO_LARGE_REASON}. Write one record per line."
        )
    raise FarpointError("The input has no records.")


def _make_unsupported_format_error(description: str) -> FarpointError:
    return FarpointError(
        f"The input is {description}. Save it as CSV, JSON Lines, Parquet or xlsx."
    )
