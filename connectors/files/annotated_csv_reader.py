"""Read InfluxDB's annotated CSV, in which each header starts a table with its own columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from farpoint.connectors.columns.record_source import MessageBatch
from farpoint.connectors.columns.selection import SAMPLE_SIZE, ColumnSample
from farpoint.connectors.columns.table_keys import TableKey
from farpoint.connectors.columns.table_source import ColumnRequest, TableBatch, TableSchema
from farpoint.connectors.files.csv_dialect import CsvDialect, make_dialect
from farpoint.connectors.files.csv_quoting import split_cells
from farpoint.connectors.files.csv_reader import CsvReader
from farpoint.connectors.files.line_blocks import BlockStream, LineBlock
from farpoint.connectors.parsing.cell_parser import ParsedNumbers
from farpoint.connectors.parsing.number_parser import NumberStyle
from farpoint.connectors.record_batch import make_single_key
from farpoint.engine.errors import FarpointError

SERIES_COLUMN = "_series"  # a derived column: the measurement, field and tags of a row
_HEADER_LINE = re.compile(rb"^(?:#group|#datatype|#default|,result,table),.*\n", re.MULTILINE)
_NON_SERIES_COLUMNS = {"", "result", "table", "_start", "_stop", "_time", "_value"}
_NUMERIC_TYPES = {"double", "long", "unsignedLong"}


class _Section(NamedTuple):
    """Consecutive rows of one table."""

    dialect: CsvDialect
    series_columns: list[str]
    block: LineBlock

    def create_reader(self) -> CsvReader:
        return CsvReader(self.dialect, BlockStream([self.block], is_live=False))


def is_annotated_csv(lines: Sequence[bytes]) -> bool:
    """Return whether the nonempty `lines` start with annotations or a Flux result header."""
    header = next((line for line in lines if not line.startswith(b"#")), b"")
    return header.startswith(b",result,table,")


class AnnotatedCsvReader:
    def __init__(self, blocks: BlockStream) -> None:
        self._blocks = blocks
        texts: dict[str, list[str]] = {}
        numeric_columns: set[str] = set()
        dialect = None
        for section in _split_sections(blocks.peek_blocks()):
            if section.dialect is not dialect:
                dialect = section.dialect
                for name in dialect.columns:
                    if not any(texts.get(name, ())):
                        texts[name] = dialect.get_sample(name)
                numeric_columns |= dialect.numeric_columns
        if not texts:
            raise FarpointError("The input has a header, but no records.")
        texts[SERIES_COLUMN] = []
        self.schema = TableSchema(
            ColumnSample(list(texts), numeric_columns, texts.__getitem__),
            NumberStyle(is_certain=True),
            {},
            auxiliary_columns=list(texts),
            default_key=(SERIES_COLUMN,),
            default_time=("_time",) if "_time" in texts else (),
        )

    def peek_columns(self, names: Sequence[str]) -> Iterator[TableBatch | None]:
        yield from _read_sections(self._blocks.peek_blocks(), ColumnRequest({}, names))
        if not self._blocks.is_fully_buffered:
            yield None

    def read_columns(self, request: ColumnRequest) -> Iterator[TableBatch]:
        return _read_sections(self._blocks, request)

    def read_messages(self, key: Sequence[str]) -> Iterator[MessageBatch]:
        columns = TableKey.resolve(self.schema.sample.names, key or [SERIES_COLUMN]).columns
        for section in _split_sections(self._blocks):
            names = section.series_columns if SERIES_COLUMN in columns else columns
            yield from section.create_reader().read_messages(
                [name for name in names if name in section.dialect.columns]
            )


def _read_sections(blocks: Iterable[LineBlock], request: ColumnRequest) -> Iterator[TableBatch]:
    """Read the requested columns. A column that a table lacks is empty in its rows."""
    for section in _split_sections(blocks):
        columns, series_key = section.dialect.columns, TableKey(section.series_columns, True)
        text_columns = dict.fromkeys([*request.text_columns, *series_key.columns])
        section_request = ColumnRequest(
            {name: parser for name, parser in request.parsers.items() if name in columns},
            [name for name in text_columns if name in columns],
        )
        for batch in section.create_reader().read_columns(section_request):
            row_count = len(batch.line_numbers)
            if SERIES_COLUMN in request.text_columns and series_key.columns:
                batch.texts[SERIES_COLUMN] = series_key.encode_keys(batch.texts, row_count)
            for name in request.parsers:
                batch.numbers.setdefault(name, ParsedNumbers(np.full(row_count, np.nan), {}))
            for name in request.text_columns:
                batch.texts.setdefault(name, make_single_key(row_count))
            yield batch


def _split_sections(blocks: Iterable[LineBlock]) -> Iterator[_Section]:
    annotations: dict[str, list[str]] = {}
    header: list[str] = []
    section = None
    for block in blocks:
        start, line_number = 0, block.first_line_number
        for match in [*_HEADER_LINE.finditer(block.data), None]:
            data = block.data[start : match.start() if match else None]
            rows = LineBlock(line_number, data.count(b"\n"), data, block.is_too_long)
            if header and (data.strip() or block.is_too_long):
                section = section or _create_section(header, annotations, rows)
                yield section._replace(block=rows)
            if match:
                if header:
                    annotations, header, section = {}, [], None
                cells = split_cells(match[0].rstrip(), ",")
                if cells[0]:
                    annotations[cells[0]] = cells
                else:
                    header = cells
                start, line_number = match.end(), line_number + rows.line_count + 1


def _create_section(
    header: list[str], annotations: dict[str, list[str]], block: LineBlock
) -> _Section:
    dialect = make_dialect(header, block.data.split(b"\n", SAMPLE_SIZE)[:-1])
    numeric_columns = dialect.numeric_columns
    if types := annotations.get("#datatype"):
        named_types = zip(header, types, strict=False)
        numeric_columns = {name for name, data_type in named_types if data_type in _NUMERIC_TYPES}
    tags = set(dialect.columns) - numeric_columns
    if groups := annotations.get("#group"):
        tags = {name for name, flag in zip(header, groups, strict=False) if flag == "true"}
    series_columns = sorted((tags & dialect.columns.keys()) - _NON_SERIES_COLUMNS)
    numeric_columns = (numeric_columns & dialect.columns.keys()) - {"table", *series_columns}
    return _Section(dialect._replace(numeric_columns=numeric_columns), series_columns, block)
