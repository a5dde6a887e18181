"""The stored description of how a job decodes its messages."""

from typing import Literal

import msgspec

from farpoint.connectors.columns.selection import MESSAGE_KEY, NO_KEY
from farpoint.connectors.formats.names import PLAIN_FORMAT
from farpoint.connectors.parsing.datetime_parser import DateOrder

type FieldPath = tuple[str, ...]

SERIES_KEY = "@series"


class MessageField(msgspec.Struct, frozen=True):
    """A number, an array of `length` numbers, or text."""

    path: FieldPath
    length: int | None = None
    is_text: bool = msgspec.field(default=False, name="text")

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def columns(self) -> list[str]:
        return expand_column_names(self.name, self.length)


class MessageSchema(msgspec.Struct, frozen=True):
    """The fields to decode. Fixed before detection starts, so all workers decode identically.

    A stored schema may lack any field that has a default. The defaults mean plain JSON with fixed
    columns, so changing one would change the keys or the columns of a resumed job.
    """

    fields: tuple[MessageField, ...]  # text fields come last
    key_path: FieldPath | None = None  # a key field whose text is used verbatim
    uses_message_key: bool = msgspec.field(default=False, name="by_message_key")
    excluded_columns: tuple[str, ...] = msgspec.field(default=(), name="left_out")
    warnings: tuple[str, ...] = msgspec.field(default=(), name="notes")
    missing: tuple[str, ...] = ()  # missing-value markers
    time_paths: tuple[FieldPath, ...] = ()
    date_order: DateOrder | None = None
    time_unit: float | None = None
    timezone: str | None = None
    has_compact_dates: bool | None = None  # such as 2024042318
    format: str = PLAIN_FORMAT
    explode: str | None = None
    where: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    on_missing: Literal["fill", "reject"] = "reject"
    key_fields: tuple[str, ...] = ()  # may include MESSAGE_KEY
    uses_series_key: bool = False  # for the records whose format has one
    is_sample_keyed_by_series: bool = False  # if so, most records ignore the message key
    # If true, each record has its own numeric columns, and `fields` lists those of the sample.
    uses_column_sets: bool = False
    has_metric_format: bool = False  # in the sample; its records need column sets

    @property
    def columns(self) -> list[str]:
        return [name for field in self.fields for name in field.columns]

    @property
    def text_column_count(self) -> int:
        return sum(field.is_text for field in self.fields)

    @property
    def time_fields(self) -> list[str]:
        return list(map(".".join, self.time_paths))

    @property
    def key_description(self) -> str:
        """What the records are keyed by, for messages and for comparing jobs."""
        if self.key_fields or self.key_path:
            return ",".join(self.key_fields) or ".".join(self.key_path or ())
        if self.is_sample_keyed_by_series:
            return SERIES_KEY
        return MESSAGE_KEY if self.uses_message_key else NO_KEY


def expand_column_names(name: str, length: int | None) -> list[str]:
    """Return `[name]` for a scalar, or `name[0]`, `name[1]`, ... for an array of `length`."""
    return [name] if length is None else [f"{name}[{index}]" for index in range(length)]
