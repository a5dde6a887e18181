"""Read Parquet files. A record's line number is its 1-based row number."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from farpoint.connectors.arrow_conversion import encode_keys, to_float_array
from farpoint.connectors.columns.record_source import MessageBatch
from farpoint.connectors.columns.selection import SAMPLE_SIZE, ColumnSample
from farpoint.connectors.columns.table_keys import TableKey
from farpoint.connectors.columns.table_source import (
    ColumnRequest,
    EncodedTexts,
    TableBatch,
    TableSchema,
)
from farpoint.connectors.files.csv_quoting import normalize_cell
from farpoint.connectors.parsing.cell_parser import CellParser, ParsedNumbers
from farpoint.connectors.parsing.missing_values import MissingValueMarkers
from farpoint.connectors.parsing.number_parser import NumberStyle
from farpoint.engine.arrays import Key
from farpoint.engine.errors import FarpointError

_BATCH_ROWS = 32_768
_BATCH_VALUES = 1 << 20
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)

type ArrowColumns = dict[str, pa.Array]


class ParquetReader:
    def __init__(self, file: IO[bytes]) -> None:
        with _translate_arrow_errors():
            self._file = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
        self.row_count: int = self._file.metadata.num_rows
        self.read_row_count = 0
        if not self.row_count:
            raise FarpointError("The input has no records.")
        self._sample = next(self._read_batches(SAMPLE_SIZE))
        self._lengths = {
            name: _get_most_common_length(array)
            for name, array in self._sample.items()
            if isinstance(array.type, _LIST_TYPES)
        }
        numeric_columns = set(filter(self._is_mostly_numeric, self._sample))
        sample = ColumnSample(list(self._sample), numeric_columns, self._get_sample_texts)
        self.schema = TableSchema(sample, NumberStyle(), self._lengths)

    def peek_columns(self, names: Sequence[str]) -> Iterator[TableBatch | None]:
        return self.read_columns(ColumnRequest({}, names))

    def read_columns(self, request: ColumnRequest) -> Iterator[TableBatch]:
        names = list(dict.fromkeys([*request.parsers, *request.text_columns]))
        batch_size = min(_BATCH_ROWS, 1 + _BATCH_VALUES // self._count_values(names))
        for arrays in self._read_batches(batch_size, names):
            yield TableBatch(
                np.arange(self.read_row_count - _get_row_count(arrays), self.read_row_count) + 1,
                {
                    name: _parse_column(arrays[name], self._lengths.get(name), parser)
                    for name, parser in request.parsers.items()
                },
                _encode_texts(arrays, request.text_columns),
                [],
            )

    def read_messages(self, key: Sequence[str]) -> Iterator[MessageBatch]:
        table_key = TableKey.resolve(list(self._sample), key)
        batch_size = 1 + _BATCH_ROWS // self._count_values(list(self._sample))
        return (_encode_messages(arrays, table_key) for arrays in self._read_batches(batch_size))

    def _count_values(self, names: list[str]) -> int:
        return sum(self._lengths.get(name, 1) for name in names)

    def _read_batches(
        self, batch_size: int, names: list[str] | None = None
    ) -> Iterator[ArrowColumns]:
        """Yield batches of columns. Struct fields are flattened to names such as a.b."""
        self.read_row_count = 0
        with _translate_arrow_errors():
            for batch in self._file.iter_batches(batch_size, columns=names, use_threads=False):
                table = pa.Table.from_batches([batch])
                while any(map(pa.types.is_struct, table.schema.types)):
                    table = table.flatten()
                self.read_row_count += batch.num_rows
                arrays = (_normalize_array(column.combine_chunks()) for column in table.columns)
                yield dict(zip(table.column_names, arrays, strict=True))

    def _is_mostly_numeric(self, name: str) -> bool:
        parser = CellParser(NumberStyle(), MissingValueMarkers(()))
        values = _parse_column(self._sample[name], self._lengths.get(name), parser).values
        is_valid = np.isfinite(values).reshape(len(values), -1).all(axis=1)
        return 2 * int(is_valid.sum()) >= is_valid.size

    def _get_sample_texts(self, name: str) -> list[str]:
        if pa.types.is_nested(self._sample[name].type):
            return []
        return [_format_cell(value) or "" for value in self._sample[name].to_pylist()]


@contextmanager
def _translate_arrow_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise FarpointError(f"The Parquet file cannot be read: {error}") from error


def _normalize_array(array: pa.Array) -> pa.Array:
    """Decode dictionaries, and cast decimals and times to text.

    Text represents them exactly, and parses with correct rounding.
    """
    if pa.types.is_null(array.type):
        return array.cast(pa.string())
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    is_cast_to_text = pa.types.is_decimal(array.type) or pa.types.is_temporal(array.type)
    return array.cast(pa.string()) if is_cast_to_text else array


def _get_most_common_length(array: pa.Array) -> int:
    lengths = Counter(filter(None, pc.list_value_length(array).to_pylist()))
    return max(lengths, key=lengths.__getitem__, default=1)


def _parse_column(array: pa.Array, length: int | None, parser: CellParser) -> ParsedNumbers:
    """Parse a column of numbers or, if `length` is given, of lists of that many numbers."""
    if length is None:
        return _parse_scalars(array, parser)
    lengths = to_float_array(pc.list_value_length(array).cast(pa.float64()))
    has_expected_length = np.repeat(lengths == length, np.nan_to_num(lengths).astype(np.int64))
    items = _parse_scalars(_normalize_array(array.flatten()), parser).values
    points = np.full((len(array), length), np.nan)
    points[lengths == length] = items[has_expected_length].reshape(-1, length)
    errors = {
        row: f"expected {length} numbers, found {lengths[row]:.0f}"
        for row in np.flatnonzero((lengths > 0) & (lengths != length)).tolist()
    }
    return ParsedNumbers(points, errors)


def _parse_scalars(array: pa.Array, parser: CellParser) -> ParsedNumbers:
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        return ParsedNumbers(to_float_array(array.cast(pa.float64(), safe=False)), {})
    if array.type not in (pa.string(), pa.large_string(), pa.string_view()):
        return ParsedNumbers(np.full(len(array), np.nan), {})
    with suppress(pa.ArrowInvalid):
        return ParsedNumbers(to_float_array(array.cast(pa.float64())), {})
    return parser.parse_array(array.cast(pa.large_string()))


def _get_row_count(arrow_columns: ArrowColumns) -> int:
    return len(next(iter(arrow_columns.values())))


def _format_cell(value: object) -> Key:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, str):
        return normalize_cell(value) or None
    return msgspec.json.encode(value).decode()


def _encode_texts(arrow_columns: ArrowColumns, names: Sequence[str]) -> dict[str, EncodedTexts]:
    for name in names:
        if pa.types.is_nested(arrow_columns[name].type):
            raise FarpointError(f"{name!r} is a column of lists. Select a text or numeric column.")
    return {name: encode_keys(arrow_columns[name], _format_cell) for name in names}


def _encode_messages(arrow_columns: ArrowColumns, key: TableKey) -> MessageBatch:
    texts = _encode_texts(arrow_columns, key.columns)
    keys, key_index = key.encode_keys(texts, _get_row_count(arrow_columns))
    values = list(map(msgspec.json.encode, pa.table(arrow_columns).to_pylist()))
    return MessageBatch(list(map(keys.__getitem__, key_index.tolist())), values, [])
