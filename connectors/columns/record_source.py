"""The interface that the readers of message files implement, and the records of any file."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.connectors.record_batch import RecordBatch, RejectedRecord
from farpoint.engine.arrays import Ints, Key


class RecordSource(NamedTuple):
    """The selected columns of an input, and an iterator over its batches."""

    columns: list[str]
    excluded_columns: list[str]
    batches: Iterator[RecordBatch]
    text_column_count: int = 0  # text columns come last
    warnings: tuple[str, ...] = ()  # messages for the user, such as why columns were excluded
    source_id_names: tuple[str, ...] = ("line",)
    origin: Mapping[str, str] | None = None  # source fields that are common to all records
    is_final: bool = False  # whether the reader has applied the time, label and marker options

    @property
    def record_noun(self) -> str:
        """The noun for one record in messages to the user."""
        return "line" if self.origin is None else "message"

    def format_location(self, source_id: tuple[int, ...]) -> str:
        """Format a source ID for messages, such as "line 7"."""
        return ", ".join(
            f"{name} {part}" for name, part in zip(self.source_id_names, source_id, strict=True)
        )


class MessageBatch(NamedTuple):
    """A batch of rows, each encoded as a JSON object with all of its columns."""

    keys: list[Key]
    values: list[bytes]
    rejects: list[RejectedRecord]
    times: Ints | None = None


class FormatReader(Protocol):
    """Reads a file of messages once, either as records or as messages."""

    def read_records(self, options: ColumnOptions) -> RecordSource:
        """Read the selected columns. The metadata columns are the last text columns."""

    def read_messages(self, key: str | None) -> Iterator[MessageBatch]: ...
