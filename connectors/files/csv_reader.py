"""Read CSV files. Arrow parses the regular rows in bulk; the rest are parsed one by one."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv

from farpoint.connectors.arrow_conversion import encode_keys, to_float_array
from farpoint.connectors.columns.record_source import MessageBatch
from farpoint.connectors.columns.selection import ColumnSample
from farpoint.connectors.columns.table_keys import TableKey
from farpoint.connectors.columns.table_source import (
    ColumnRequest,
    EncodedTexts,
    TableBatch,
    TableSchema,
)
from farpoint.connectors.files.csv_dialect import TOTAL_LABEL, CsvDialect
from farpoint.connectors.files.csv_quoting import (
    NormalizedBlock,
    decode_text,
    normalize_blocks,
    normalize_cell,
    split_cells,
)
from farpoint.connectors.files.line_blocks import BlockStream, LineBlock
from farpoint.connectors.files.space_separated import replace_spaces
from farpoint.connectors.limits import TOO_LARGE_REASON
from farpoint.connectors.parsing.cell_parser import CellParser, ParsedNumbers
from farpoint.connectors.parsing.missing_values import MissingValueMarkers
from farpoint.connectors.parsing.number_parser import is_placeholder
from farpoint.connectors.record_batch import RejectedRecord, get_remaining_rows, merge_keys
from farpoint.engine.arrays import Ints, Key

# Arrow skips these and the sample's placeholders. A block with any other is read as text.
_COMMON_PLACEHOLDERS = ["", *"- ? . NA N/A n/a na NULL null None #N/A".split()]  # noqa: SIM905


class CsvReader:
    def __init__(self, dialect: CsvDialect, blocks: BlockStream) -> None:
        self._dialect, self._blocks = dialect, blocks
        sample = ColumnSample(list(dialect.columns), dialect.numeric_columns, dialect.get_sample)
        self.schema = TableSchema(sample, dialect.style, {}, dialect.unnamed_columns)
        sample_cells = {cell for row in dialect.rows for cell in row.cells}
        self._placeholders = [*_COMMON_PLACEHOLDERS, *filter(is_placeholder, sample_cells)]
        self._min_cell_count = 1 + max(
            (dialect.columns[name] for name in dialect.numeric_columns), default=0
        )

    def peek_columns(self, names: Sequence[str]) -> Iterator[TableBatch | None]:
        for normalized in self._normalize(self._blocks.peek_blocks()):
            yield self._read_batch(normalized, ColumnRequest({}, names))
        if not self._blocks.is_fully_buffered:
            yield None

    def read_columns(self, request: ColumnRequest) -> Iterator[TableBatch]:
        return (self._read_batch(block, request) for block in self._normalize(self._blocks))

    def read_messages(self, key: Sequence[str]) -> Iterator[MessageBatch]:
        table_key = TableKey.resolve(list(self._dialect.columns), key)
        return (self._encode_messages(block, table_key) for block in self._normalize(self._blocks))

    def _normalize(self, blocks: Iterable[LineBlock]) -> Iterator[NormalizedBlock]:
        blocks = _skip_lines(self._dialect.skipped_line_count, blocks)
        if self._dialect.is_space_separated:
            blocks = (block._replace(data=replace_spaces(block.data)) for block in blocks)
        return normalize_blocks(blocks, self._dialect.delimiter)

    def _read_batch(self, normalized: NormalizedBlock, request: ColumnRequest) -> TableBatch:
        block = normalized.block
        bulk, bulk_lines = self._read_in_bulk(block, request)
        is_regular = np.zeros(block.line_count, np.bool_)
        is_regular[bulk_lines[_find_nonempty_rows(bulk)]] = True
        is_regular[_find_total_lines(block)] = False
        if is_regular.all():
            return bulk
        ends = np.flatnonzero(np.frombuffer(block.data, np.uint8) == ord("\n"))
        needs_parsing = ~is_regular & (np.diff(ends, prepend=-1) > 1)
        needs_parsing[list(normalized.multiline_records)] = True
        indices = np.flatnonzero(needs_parsing).tolist()
        rows = dict(self._parse_rows(normalized, indices, request.key_columns, bulk.rejects))
        regular_rows = np.flatnonzero(is_regular[bulk_lines])
        lines = np.append(bulk_lines, np.fromiter(rows, np.int64))
        selection = np.append(regular_rows, np.arange(len(bulk_lines), len(lines)))
        selection = selection[np.argsort(lines[selection], kind="stable")]
        numbers = {
            name: _merge_numbers(
                bulk.numbers[name],
                parser.parse_texts([cells[name] for cells in rows.values()]),
                selection,
            )
            for name, parser in request.parsers.items()
        }
        texts = {
            name: _merge_texts(encoded, [cells[name] or None for cells in rows.values()], selection)
            for name, encoded in bulk.texts.items()
        }
        return TableBatch(block.first_line_number + lines[selection], numbers, texts, bulk.rejects)

    def _read_in_bulk(self, block: LineBlock, request: ColumnRequest) -> tuple[TableBatch, Ints]:
        """Return the rows that have the expected number of cells, and their line indices."""
        text_types = dict.fromkeys([*request.parsers, *request.text_columns], pa.string())
        float_types = {
            name: pa.float64()
            for name, parser in request.parsers.items()
            if parser.unit is None and name not in request.text_columns
        }
        try:
            arrays, lines = self._parse_block(block, text_types | float_types)
        except pa.ArrowInvalid:
            arrays, lines = self._parse_block(block, text_types)
        numbers = {
            name: ParsedNumbers(to_float_array(arrays[name]), {})
            if arrays[name].type == pa.float64() or not len(lines)
            else parser.parse_array(arrays[name])
            for name, parser in request.parsers.items()
        }
        texts = {
            name: encode_keys(arrays[name], _convert_cell_text) for name in request.text_columns
        }
        return TableBatch(block.first_line_number + lines, numbers, texts, []), lines

    def _parse_block(
        self, block: LineBlock, types: dict[str, pa.DataType]
    ) -> tuple[dict[str, pa.Array], Ints]:
        """Return the columns in `types`, and the line indices of their rows."""
        dialect = self._dialect
        types_by_index = {str(dialect.columns[name]): types[name] for name in types}
        invalid_rows: list[int] = []

        def skip_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            invalid_rows.append(row.number - 1)
            return "skip"

        data = block.data if block.data.isascii() else decode_text(block.data).encode()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(dialect.column_count))),
                block_size=len(data) + 1,
                use_threads=False,  # with threads, Arrow omits invalid rows' numbers
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                ignore_empty_lines=False,
                invalid_row_handler=skip_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types_by_index,
                include_columns=list(types_by_index),
                decimal_point=dialect.style.mark,
                null_values=self._placeholders,
            ),
        )
        arrays = (
            column.combine_chunks() if len(column) else pa.nulls(0, column.type)
            for column in table.columns
        )
        lines = get_remaining_rows(block.line_count, invalid_rows)
        return dict(zip(types, arrays, strict=False)), lines

    def _parse_rows(
        self,
        normalized: NormalizedBlock,
        indices: Sequence[int],
        key_columns: Sequence[str],
        rejects: list[RejectedRecord],
    ) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each line's index and cells by name. Append invalid lines to `rejects`."""
        dialect, lines = self._dialect, normalized.block.split_lines() if indices else []
        starts_with_key = any(dialect.columns[name] == 0 for name in key_columns)
        if normalized.block.is_too_long:
            rejects.append(RejectedRecord((normalized.block.first_line_number,), TOO_LARGE_REASON))
        for index in indices:
            cells = normalized.multiline_records.get(index) or split_cells(
                lines[index], dialect.delimiter
            )
            if not any(cells):
                continue
            if reason := self._get_rejection_reason(cells, starts_with_key=starts_with_key):
                rejects.append(
                    RejectedRecord((normalized.block.first_line_number + index,), reason)
                )
                continue
            cells = cells + [""] * (dialect.column_count - len(cells))
            yield index, {name: cells[cell_index] for name, cell_index in dialect.columns.items()}

    def _get_rejection_reason(self, cells: list[str], *, starts_with_key: bool) -> str | None:
        dialect = self._dialect
        if len(cells) < self._min_cell_count or any(cells[dialect.column_count :]):
            return f"expected {dialect.column_count} cells, found {len(cells)}"
        is_total = (
            dialect.numeric_columns and TOTAL_LABEL.fullmatch(cells[0]) and not starts_with_key
        )
        return "a row of totals" if is_total else None

    def _encode_messages(self, normalized: NormalizedBlock, key: TableKey) -> MessageBatch:
        dialect, messages = self._dialect, MessageBatch([], [], [])
        parsers = {
            name: CellParser(dialect.style, MissingValueMarkers(()), dialect.units.get(index))
            for name, index in dialect.columns.items()
        }
        indices = range(normalized.block.line_count)
        for _, cells in self._parse_rows(normalized, indices, key.columns, messages.rejects):
            fields = {
                name: parsers[name].to_json_value(cell, is_numeric=name in dialect.numeric_columns)
                for name, cell in cells.items()
            }
            key_cells = [cells[name] or None for name in key.columns]
            fields.update(zip(key.columns, key_cells, strict=True))
            messages.keys.append(key.format_key(key_cells))
            messages.values.append(msgspec.json.encode(fields))
        return messages


def _find_nonempty_rows(batch: TableBatch) -> Ints:
    """Return the rows that have a value in some requested column."""
    is_empty = np.ones(len(batch.line_numbers), np.bool_)
    for numbers in batch.numbers.values():
        is_empty &= np.isnan(numbers.values)
    for texts, codes in batch.texts.values():
        is_empty &= codes == (texts.index(None) if None in texts else -1)
    return np.flatnonzero(~is_empty)


def _merge_numbers(first: ParsedNumbers, second: ParsedNumbers, rows: Ints) -> ParsedNumbers:
    """Concatenate two columns, and select `rows`."""
    errors = first.errors | {len(first.values) + row: text for row, text in second.errors.items()}
    invalid_rows = np.flatnonzero(np.isin(rows, list(errors))).tolist()
    values = np.append(first.values, second.values)[rows]
    return ParsedNumbers(values, {row: errors[int(rows[row])] for row in invalid_rows})


def _merge_texts(first: EncodedTexts, second: list[Key], rows: Ints) -> EncodedTexts:
    """Concatenate two columns, and select `rows`."""
    texts, codes = first
    codes = np.append(codes, len(texts) + np.arange(len(second)))
    return merge_keys([*texts, *second], codes[rows])


def _convert_cell_text(cell: str) -> Key:
    return normalize_cell(cell) or None


def _find_total_lines(block: LineBlock) -> list[int]:
    """Return the indices of lines that may be a spreadsheet's totals row."""
    if b"t" not in block.data and b"T" not in block.data:
        return []
    lowered = block.data.lower()
    if b"total" not in lowered:
        return []
    return [index for index, line in enumerate(lowered.split(b"\n")) if b"total" in line[:16]]


def _skip_lines(skipped_line_count: int, blocks: Iterable[LineBlock]) -> Iterator[LineBlock]:
    for block in blocks:
        start = skipped_line_count + 1 - block.first_line_number
        if start < block.line_count:
            yield block.slice_lines(start) if start > 0 else block
