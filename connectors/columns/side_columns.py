"""Turn a table's columns into records, applying `key`, `where`, `include` and `on_missing`.

The columns that these options name are read beside the features.
"""

import re
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from farpoint.connectors.columns.conditions import Condition
from farpoint.connectors.columns.metadata_columns import finalize_records
from farpoint.connectors.columns.record_source import RecordSource
from farpoint.connectors.columns.selection import (
    ColumnOptions,
    resolve_columns,
    resolve_name,
    select_columns,
)
from farpoint.connectors.columns.table_keys import TableKey
from farpoint.connectors.columns.table_source import ColumnRequest, TableBatch, TableReader
from farpoint.connectors.columns.table_types import infer_table_types
from farpoint.connectors.parsing.missing_values import MissingValueMarkers
from farpoint.connectors.parsing.number_parser import parse_candidates
from farpoint.connectors.record_batch import NO_VALUE_REASON, RecordBatch, make_rejects
from farpoint.engine.errors import FarpointError

_IDENTIFIER = re.compile(r"0\d+|\d{16,}")  # digits that a float does not preserve


def read_table(reader: TableReader, options: ColumnOptions, *, is_live: bool) -> RecordSource:
    """Read the records of a table. Raise FarpointError if `options` do not apply to it."""
    if options.explode is not None:
        raise FarpointError(
            f"explode={options.explode!r} applies only to messages that contain a list of "
            "objects, but the input is a table. Remove --explode."
        )
    options = options._replace(
        key=options.key or reader.schema.default_key,
        time=options.time or reader.schema.default_time,
    )
    builder = _RecordBuilder(reader, options)
    selected = builder.selected
    records = RecordSource(
        builder.numeric_names + selected.text_columns,
        selected.excluded_columns,
        map(builder.build_batch, reader.read_columns(builder.make_request())),
        len(selected.text_columns),
        selected.warnings,
    )
    return finalize_records(records, options, is_live=is_live)._replace(is_final=True)


class _RecordBuilder:
    def __init__(self, reader: TableReader, options: ColumnOptions) -> None:
        self._options, self._markers = options, MissingValueMarkers(options.missing)
        self._types = infer_table_types(reader, options)
        names, lengths = self._types.sample.names, reader.schema.list_lengths
        self.selected = select_columns(self._types.sample, options)
        self.numeric_names = [
            f"{name}[{index}]" if name in lengths else name
            for name in self.selected.numeric_columns
            for index in range(lengths.get(name, 1))
        ]
        self._key = TableKey.resolve(names, options.key)
        self._included_columns = resolve_columns(names, options.include, "include")
        self._number_conditions: list[Condition] = []
        self._text_conditions: list[Condition] = []
        for parsed in map(Condition.parse, options.where):
            condition = parsed._replace(field=resolve_name(names, parsed.field, "where"))
            is_numeric = condition.field not in lengths and self._compares_numbers(condition)
            (self._number_conditions if is_numeric else self._text_conditions).append(condition)

    def _compares_numbers(self, condition: Condition) -> bool:
        if condition.comparison not in ("=", "!="):
            return True
        sample, operands = self._types.sample, list(filter(None, condition.operands))
        return (
            condition.field in sample.numeric_columns
            and all(map(parse_candidates, operands))
            and not any(map(_IDENTIFIER.fullmatch, [*operands, *sample.get_texts(condition.field)]))
        )

    def make_request(self) -> ColumnRequest:
        numeric_columns = [
            *self.selected.numeric_columns,
            *(condition.field for condition in self._number_conditions),
        ]
        text_columns = [
            *self.selected.text_columns,
            *self._key.columns,
            *self._included_columns,
            *(condition.field for condition in self._text_conditions),
        ]
        parsers = {name: self._types.parsers[name] for name in numeric_columns}
        return ColumnRequest(parsers, list(dict.fromkeys(text_columns)), self._key.columns)

    def build_batch(self, table: TableBatch) -> RecordBatch:
        row_count, text_columns = len(table.line_numbers), self.selected.text_columns
        numbers = [table.numbers[name].values for name in self.selected.numeric_columns]
        batch = RecordBatch(
            *self._key.encode_keys(table.texts, row_count),
            np.column_stack([*numbers, np.zeros((row_count, len(text_columns)))]),
            table.line_numbers[:, np.newaxis],
            table.rejects,
            fields=self._encode_fields(table) if self._included_columns else None,
        ).fill_text_columns([table.texts[name] for name in text_columns])
        is_kept = self._match_conditions(table)
        filtered_count = row_count - int(np.count_nonzero(is_kept))
        reasons = {
            row: reason
            for row, reason in self._find_invalid_rows(batch, table).items()
            if is_kept[row]
        }
        if not reasons and not filtered_count:
            return batch
        is_kept[list(reasons)] = False
        rejects = sorted(batch.rejects + make_rejects(batch.source_ids, reasons))
        batch = batch.take_rows(np.flatnonzero(is_kept))
        return batch._replace(rejects=rejects, filtered_count=filtered_count)

    def _match_conditions(self, table: TableBatch) -> NDArray[np.bool_]:
        is_match = np.ones(len(table.line_numbers), np.bool_)
        for condition in self._number_conditions:
            values = table.numbers[condition.field].values
            is_marker = np.isin(values, list(self._markers.numbers))
            is_match &= condition.match_numbers(np.where(is_marker, np.nan, values))
        for condition in self._text_conditions:
            texts, codes = table.texts[condition.field]
            is_match &= condition.match_texts(texts)[codes]
        return is_match

    def _find_invalid_rows(self, batch: RecordBatch, table: TableBatch) -> dict[int, str]:
        """Return a rejection reason by row. If missing values are filled, set markers to NaN."""
        numbers = batch.points[:, : len(self.numeric_names)]
        reasons = batch.find_blank_rows(len(self.selected.text_columns))
        is_filled = self._options.fills_missing_values
        if is_filled and self._markers.numbers:
            numbers[np.isin(numbers, list(self._markers.numbers))] = np.nan
        is_invalid = ~np.isfinite(numbers)
        if not is_invalid.any():
            return reasons
        if is_filled:
            is_empty = is_invalid.all(axis=1) & ~self._has_text_feature(batch)
            reasons |= dict.fromkeys(np.flatnonzero(is_empty).tolist(), NO_VALUE_REASON)
            is_invalid = np.isinf(numbers)
        rows = np.flatnonzero(is_invalid.any(axis=1) if is_invalid.any() else [])
        columns = is_invalid[rows].argmax(axis=1)
        problems = [f"{name}: {NO_VALUE_REASON}" for name in self.numeric_names]
        problems += [f"{name}: not a finite number" for name in self.numeric_names]
        codes = columns + len(self.numeric_names) * np.isinf(numbers[rows, columns])
        reasons |= zip(rows.tolist(), map(problems.__getitem__, codes.tolist()), strict=True)
        for name in reversed(self.selected.numeric_columns):
            # A sparse column's type is inferred from few values, so text in it rejects nothing.
            if not (is_filled and name in self._types.sparse_columns):
                errors = table.numbers[name].errors
                reasons |= {row: f"{name}: {error}" for row, error in errors.items()}
        return reasons

    def _has_text_feature(self, batch: RecordBatch) -> NDArray[np.bool_]:
        end = batch.points.shape[1] - len(self._options.metadata_columns)
        codes = batch.points[:, len(self.numeric_names) : end]
        empty_code = batch.texts.index("") if "" in batch.texts else -1
        return np.asarray((codes != empty_code).any(axis=1))

    def _encode_fields(self, table: TableBatch) -> NDArray[np.object_]:
        """Return each row's included columns as the text of a JSON object."""
        fields = np.full(len(table.line_numbers), "{", object)
        for name in self._included_columns:
            texts, codes = table.texts[name]
            fields += self._encode_members(name, texts)[codes]
        return fields

    def _encode_members(self, name: str, texts: Sequence[str | None]) -> NDArray[np.object_]:
        parser, is_numeric = self._types.parsers[name], name in self._types.sample.numeric_columns
        terminator = "}" if name == self._included_columns[-1] else ","
        values = (parser.to_json_value(text or "", is_numeric=is_numeric) for text in texts)
        members = (msgspec.json.encode({name: value}).decode()[1:-1] for value in values)
        return np.array([member + terminator for member in members], object)
