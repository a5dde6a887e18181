"""Read the numeric columns of a group of records."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from farpoint.connectors.formats.labels import format_key
from farpoint.connectors.formats.record_group import RecordGroup
from farpoint.connectors.formats.record_layout import RecordLayout
from farpoint.connectors.messages.column_plans import ColumnPlan, ColumnPlanner
from farpoint.connectors.messages.message_schema import MessageSchema
from farpoint.connectors.parsing.missing_values import MissingValueMarkers
from farpoint.connectors.parsing.number_parser import parse_number
from farpoint.connectors.record_batch import NO_VALUE_REASON
from farpoint.connectors.tokenizer.bounded_cache import BoundedCache
from farpoint.connectors.tokenizer.json_tokens import JsonTokens, decode_text, decode_texts
from farpoint.connectors.tokenizer.shapes import Shape
from farpoint.connectors.tokenizer.token_kinds import STRING
from farpoint.engine.arrays import Floats, Ints

MAX_VALUES_PER_MESSAGE = 1 << 24  # exploded records repeat their message's fields
_TOO_MANY_VALUES_REASON = f"exceeds the limit of {MAX_VALUES_PER_MESSAGE:,} values per message"


class NumericColumns(NamedTuple):
    """Row i has the columns `column_sets[group.shape_index[i]]`, padded with NaN."""

    points: Floats
    column_sets: list[tuple[str, ...]]
    reasons: dict[int, str]  # why rows are invalid


class NumericColumnReader:
    def __init__(self, schema: MessageSchema) -> None:
        self._rejects_missing = schema.on_missing == "reject"
        self._needs_value = schema.uses_column_sets or not schema.text_column_count
        self._needs_value &= schema.uses_column_sets or bool(schema.fields)
        self._markers = MissingValueMarkers(schema.missing)
        planner = ColumnPlanner(schema)
        fixed_size = 0 if schema.uses_column_sets else 64 * len(schema.columns)
        self._plans = BoundedCache[tuple[RecordLayout, tuple[Shape, ...]], ColumnPlan](
            lambda key: planner.make_plan(*key),
            lambda key: fixed_size + 16 * sum(shape.size for shape in key[1]),
        )

    def find_oversized_rows(self, group: RecordGroup) -> dict[int, str]:
        """Return a rejection reason for the records of each message that has too many values."""
        if group.values.items is None:
            return {}
        widths = np.array([len(plan.columns) for plan in self._get_plans(group)])
        message_rows = group.values.message_rows
        is_oversized = np.bincount(message_rows, widths[group.shape_index]) > MAX_VALUES_PER_MESSAGE
        rows = np.flatnonzero(is_oversized[message_rows])
        return dict.fromkeys(rows.tolist(), _TOO_MANY_VALUES_REASON)

    def read(self, group: RecordGroup) -> NumericColumns:
        plans = self._get_plans(group)
        widths = np.array([len(plan.columns) for plan in plans])
        selections = np.zeros((len(plans), len(group.layout.scope_names), widths.max()), np.int64)
        for selection, plan in zip(selections, plans, strict=True):
            selection[:, : len(plan.columns)] = plan.slots
        cells = group.gather_tokens(selections)
        points = group.tokens.numbers.take(cells)
        is_present = self._resolve_missing_values(points, cells, group.tokens)
        reasons = {}
        if not (widths.all() and is_present.all()):
            present_counts = is_present.sum(axis=1)
            is_invalid = (present_counts == 0) & self._needs_value
            is_invalid |= np.array([bool(plan.rejection_reason) for plan in plans])[
                group.shape_index
            ]
            if self._rejects_missing:
                is_invalid |= present_counts < widths[group.shape_index]
            rows = np.flatnonzero(is_invalid)
            reasons = self._describe_rows(group, plans, rows, cells[rows], is_present[rows])
        return NumericColumns(points, [plan.columns for plan in plans], reasons)

    def _get_plans(self, group: RecordGroup) -> list[ColumnPlan]:
        return [self._plans[group.layout, shapes] for shapes in group.shapes]

    def _resolve_missing_values(
        self, points: Floats, cells: Ints, tokens: JsonTokens
    ) -> np.ndarray:
        """Parse the strings in `points`, set missing values to NaN, and return the others' mask."""
        is_present = np.isfinite(points)
        if is_present.all() and not self._markers:
            return is_present
        is_string = tokens.kinds[cells] == STRING
        points[is_string] = parse_strings(tokens, cells[is_string])
        is_present = np.isfinite(points) & ~np.isin(points, list(self._markers.numbers))
        points[~is_present] = np.nan
        return is_present

    def _describe_rows(
        self,
        group: RecordGroup,
        plans: Sequence[ColumnPlan],
        rows: Ints,
        cells: Ints,
        is_present: np.ndarray,
    ) -> dict[int, str]:
        """Return a reason for each of `rows`, which names its first column without a value."""
        # The extra column is for a row without columns.
        columns = np.pad(is_present, ((0, 0), (0, 1))).argmin(axis=1)
        bad_tokens = np.pad(cells, ((0, 0), (0, 1)))[np.arange(len(rows)), columns]
        texts, codes = group.tokens.get_texts(bad_tokens)
        problems = list(map(self._describe_value, texts))
        reasons = {}
        for row, shape, column, code in np.column_stack(
            [rows, group.shape_index[rows], columns, codes]
        ).tolist():
            names, _, reason = plans[shape]
            reasons[row] = reason or (
                f"{names[column]}: {problems[code]}" if names else NO_VALUE_REASON
            )
        return reasons

    def _describe_value(self, text: bytes) -> str:
        try:
            return (
                f"{parse_number(format_key(decode_text(text)) or ''):g} is a missing-value marker"
            )
        except ValueError as error:
            return str(error)


def parse_strings(tokens: JsonTokens, string_tokens: Ints) -> Floats:
    """Return the numbers in strings that are not in JSON's syntax, such as "007" or "1,5"."""
    texts, codes = tokens.get_texts(string_tokens)
    return np.fromiter(map(_parse_or_nan, decode_texts(texts)), np.float64, len(texts))[codes]


def _parse_or_nan(text: str) -> float:
    try:
        return parse_number(text)
    except ValueError:
        return math.nan
