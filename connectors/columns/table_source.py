"""The interface that the readers of tables implement: CSV, workbooks and Parquet."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from farpoint.connectors.columns.record_source import MessageBatch
from farpoint.connectors.columns.selection import ColumnSample
from farpoint.connectors.parsing.cell_parser import CellParser, ParsedNumbers
from farpoint.connectors.parsing.number_parser import NumberStyle
from farpoint.connectors.record_batch import RejectedRecord
from farpoint.engine.arrays import Ints, Key

type EncodedTexts = tuple[list[Key], Ints]
"""A column's distinct texts, and each row's index into them. None is an empty cell."""


class TableSchema(NamedTuple):
    """What a reader knows about a table before it reads the rows."""

    sample: ColumnSample
    style: NumberStyle
    list_lengths: Mapping[str, int]  # for columns of lists
    auxiliary_columns: Collection[str] = ()  # features only if mostly numeric in `sample`
    default_key: tuple[str, ...] = ()
    default_time: tuple[str, ...] = ()


class ColumnRequest(NamedTuple):
    """The columns to read. A column can be requested both as numbers and as text."""

    parsers: Mapping[str, CellParser]
    text_columns: Sequence[str]
    key_columns: Sequence[str] = ()  # a subset of `text_columns`


class TableBatch(NamedTuple):
    line_numbers: Ints
    numbers: dict[str, ParsedNumbers]
    texts: dict[str, EncodedTexts]
    rejects: list[RejectedRecord]  # lines that are not rows of the table


class TableReader(Protocol):
    """Reads a table once, either by column or as messages."""

    schema: TableSchema

    def peek_columns(self, names: Sequence[str]) -> Iterator[TableBatch | None]:
        """Read `names` as text without consuming rows. A final None means that rows remain."""

    def read_columns(self, request: ColumnRequest) -> Iterator[TableBatch]: ...

    def read_messages(self, key: Sequence[str]) -> Iterator[MessageBatch]: ...
