"""Decide, once per shape, which of a record's tokens are its numeric columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from farpoint.connectors.columns.role_inference import infer_role
from farpoint.connectors.formats.plain_json import BARE_VALUE_NAME
from farpoint.connectors.formats.record_layout import RecordField, RecordLayout
from farpoint.connectors.messages.message_schema import MessageSchema, expand_column_names
from farpoint.connectors.tokenizer.shapes import Shape, ShapeField
from farpoint.connectors.tokenizer.token_kinds import (
    NULL,
    NUMBER,
    NUMBER_ARRAY,
    NUMERIC_STRING,
    STRING,
)
from farpoint.engine.arrays import Ints
from farpoint.engine.config.settings import MAX_COLUMNS

# A batch is as wide as its widest record, so this bounds the memory that one message can claim.
MAX_LATE_COLUMNS = 2_048
NUMERIC_KINDS = (NUMBER, NUMERIC_STRING, NUMBER_ARRAY)
# Values with which `infer_role` can go only by a field's name.
_EPOCH_VALUES, _WHOLE_VALUES, _RISING_VALUES = ["1700000000.5"], ["2"], ["0.5", "1.5", "2.5"]


class ColumnPlan(NamedTuple):
    columns: tuple[str, ...]
    slots: Ints  # (scopes, columns); 0 where a scope does not have a column
    rejection_reason: str | None = None


def is_timestamp_name(name: str, *, is_large: bool) -> bool:
    """Return whether a field is a timestamp, given whether it is as large as an epoch time."""
    values = _EPOCH_VALUES if is_large else _RISING_VALUES
    return infer_role(name.rpartition(".")[2], values) is not None


def is_below(name: str, parents: Sequence[str]) -> bool:
    """Return whether `name` is one of `parents`, or a field of one."""
    return any(f"{name}.".startswith(f"{parent}.") for parent in parents)


class ColumnPlanner:
    def __init__(self, schema: MessageSchema) -> None:
        self._schema = schema
        numeric_fields = [field for field in schema.fields if not field.is_text]
        self._known_lengths = {field.name: field.length for field in numeric_fields}
        self._known_order = {name: index for index, name in enumerate(self._known_lengths)}
        self._excluded_names = set(schema.excluded_columns)
        self._reserved_names = [
            *schema.key_fields,
            *([".".join(schema.key_path)] if schema.key_path else []),
            *schema.time_fields,
            *(field.name for field in schema.fields if field.is_text),
        ]

    def make_plan(self, layout: RecordLayout, shapes: Sequence[Shape]) -> ColumnPlan:
        if self._schema.uses_column_sets:
            fields = self.select_fields(layout, shapes)
        else:
            fields = {name: layout.find_field(shapes, name) for name in self._known_lengths}
        columns: list[str] = []
        locations: list[tuple[int, int]] = []
        late_column_count = 0
        for name, (scope, field) in fields.items():
            length = self._known_lengths.get(name, field.length)
            if (
                self._schema.uses_column_sets
                and field.kind != NULL
                and (name == BARE_VALUE_NAME or None in (length, field.length))
            ):
                length = field.length
            if field.length not in (None, length) and length is not None:
                return _make_rejection(f"{name}: has length {field.length} instead of {length}")
            if field.length is None and length is not None and field.kind > NULL:
                return _make_rejection(f"{name}: not an array of {length} numbers")
            if length != self._known_lengths.get(name, 0):
                late_column_count += length or 1
            if late_column_count > MAX_LATE_COLUMNS or len(columns) + (length or 1) > MAX_COLUMNS:
                return _make_rejection(
                    f"exceeds the limit of {MAX_COLUMNS:,} columns, or of {MAX_LATE_COLUMNS:,} "
                    "that the first messages lack"
                )
            columns += expand_column_names(name, length)
            if length is None or field.length is None:
                locations += [(scope, field.slot)] * (length or 1)
            else:
                locations += ((scope, field.slot + 1 + index) for index in range(length))
        slots = np.zeros((len(shapes), len(columns)), np.int64)
        if locations:
            scopes, slot_numbers = zip(*locations, strict=True)
            slots[scopes, range(len(columns))] = slot_numbers
        return ColumnPlan(tuple(columns), slots)

    def select_fields(
        self, layout: RecordLayout, shapes: Sequence[Shape]
    ) -> dict[str, RecordField]:
        """Return a record's default numeric fields: the sample's first, then others by name."""
        reserved_names = [
            prefix + name
            for name in self._reserved_names
            for prefix in ("", *layout.optional_prefixes)
        ]
        fields = {
            name: found
            for name, found in layout.iter_value_fields(shapes)
            if self._has_numeric_kind(name, found.field)
            and (layout.is_metric_format or name not in self._excluded_names)
            and not is_below(name, reserved_names)
        }
        selected = [name for name in fields if not self._has_role(name, fields[name].field, layout)]
        if not selected and layout.is_metric_format:
            selected = [name for name in fields if not fields[name].field.is_large]
        selected.sort(key=lambda name: (self._known_order.get(name, len(self._known_order)), name))
        return {name: fields[name] for name in selected}

    def _has_numeric_kind(self, name: str, field: ShapeField) -> bool:
        if field.kind in NUMERIC_KINDS or name not in self._known_lengths:
            return field.kind in NUMERIC_KINDS
        if self._schema.on_missing == "reject":
            return True
        # Text such as "1,5" may be a number.
        return field.kind == STRING or (field.length or 0) == self._known_lengths[name]

    def _has_role(self, name: str, field: ShapeField, layout: RecordLayout) -> bool:
        """Return whether the name of a field without a sample marks an ID, a label or a time."""
        is_sampled = name in self._known_lengths and not layout.is_metric_format
        if is_sampled or field.length is not None:
            return False
        has_role = infer_role(name.rpartition(".")[2], _WHOLE_VALUES) is not None
        return has_role or is_timestamp_name(name, is_large=field.is_large)


def _make_rejection(reason: str) -> ColumnPlan:
    return ColumnPlan((), np.zeros((1, 0), np.int64), reason)
