"""Decode messages to records. Files and Kafka topics share this, so their results match."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from farpoint.connectors.columns.timestamps import parse_timestamps
from farpoint.connectors.formats.labels import format_key
from farpoint.connectors.formats.recognition import split_records
from farpoint.connectors.formats.record_group import (
    InvalidValues,
    MessageValues,
    RecordGroup,
    combine_texts,
)
from farpoint.connectors.messages.avro_transcoder import AvroTranscoder
from farpoint.connectors.messages.included_fields import read_included_fields
from farpoint.connectors.messages.message_schema import MessageSchema
from farpoint.connectors.messages.message_tokenizer import Payloads, tokenize_payloads
from farpoint.connectors.messages.numeric_columns import NumericColumnReader
from farpoint.connectors.messages.record_filter import RecordFilter
from farpoint.connectors.messages.record_keys import (
    KeyReader,
    Keys,
    decode_message_keys,
    read_text_column,
)
from farpoint.connectors.parsing.missing_values import MissingValueMarkers
from farpoint.connectors.record_batch import (
    NO_ITEM,
    NO_TIME,
    NO_VALUE_REASON,
    RecordBatch,
    factorize_values,
    get_remaining_rows,
    make_rejects,
)
from farpoint.connectors.schemas.lookup import SchemaProvider
from farpoint.connectors.schemas.wire_format import MessageHeaders
from farpoint.connectors.tokenizer.json_tokens import decode_texts
from farpoint.connectors.tokenizer.spans import Spans
from farpoint.engine.arrays import Floats, Ints


class _DecodedGroup(NamedTuple):
    """The valid records of a group. A pair is a list and each record's index into it."""

    message_rows: Ints
    items: Ints | None
    points: Floats  # the numeric columns
    keys: Keys
    column_sets: tuple[list[tuple[str, ...]], Ints]
    text_columns: list[Keys]
    times: Ints | None
    fields: NDArray[np.object_] | None


class _Rejections:
    """Collects one reason per message, since a dead letter has the whole message."""

    def __init__(self, message_reasons: Mapping[int, str]) -> None:
        self._problems = {row: [(NO_ITEM, reason)] for row, reason in message_reasons.items()}

    def add(self, values: MessageValues, reasons: Mapping[int, str]) -> None:
        rows = list(reasons)
        items = [NO_ITEM] * len(rows) if values.items is None else values.items[rows].tolist()
        problems = zip(items, reasons.values(), strict=True)
        for message_row, problem in zip(values.message_rows[rows].tolist(), problems, strict=True):
            self._problems.setdefault(message_row, []).append(problem)

    def get_reasons(self) -> dict[int, str]:
        reasons = {}
        for row, problems in self._problems.items():
            item, reason = min(problems)
            others = f", and {len(problems) - 1:,} more" if len(problems) > 1 else ""
            reasons[row] = reason if item == NO_ITEM else f"{reason} (item {item}{others})"
        return reasons


class MessageDecoder:
    """Decodes messages as `message_schema` describes.

    Compiled code reads the bytes, and Python code runs once per distinct shape, key or text, and
    per rejection. A message's records never depend on the other messages in its batch. With
    `schemas`, messages and keys in a schema registry's encodings are first transcoded to JSON.
    """

    def __init__(
        self, message_schema: MessageSchema, schemas: SchemaProvider | None = None
    ) -> None:
        self.message_schema = message_schema
        self._schemas = schemas
        self._transcoder = None if schemas is None else AvroTranscoder(schemas)
        self._filter = RecordFilter(message_schema.where)
        self._key_reader = KeyReader(message_schema)
        self._number_reader = NumericColumnReader(message_schema)
        self._markers = MissingValueMarkers(message_schema.missing)
        self._text_names = [field.name for field in message_schema.fields if field.is_text]
        self._fixed_width = len(message_schema.columns) - len(self._text_names)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.message_schema, self._schemas)

    def decode(
        self,
        messages: Payloads | Spans,
        source_ids: Ints,
        message_keys: Payloads = (),
        *,
        headers: MessageHeaders | None = None,
        timestamps: Ints | None = None,
    ) -> RecordBatch:
        """Return the messages' records, in order.

        `source_ids` has a row per message. So does `message_keys`, if the schema uses them. So
        do the Kafka `headers`, which may have schema IDs, and the Kafka `timestamps`, which become
        the times of the records that have none. A message has at most one entry in `rejects`.
        """
        schema = self.message_schema
        tokens, reasons = tokenize_payloads(messages, schema.format, self._transcoder, headers)
        keys = None
        if schema.uses_message_key:
            keys = decode_message_keys(message_keys, self._transcoder, headers)
        rejections, decoded_groups, filtered_count = _Rejections(reasons), [], 0
        for group in split_records(tokens, schema.format, schema.explode):
            if isinstance(group, InvalidValues):
                rows = range(len(group.values.message_rows))
                rejections.add(group.values, dict.fromkeys(rows, group.reason))
                continue
            selected = self._filter.apply(group)
            filtered_count += group.row_count - selected.row_count
            if oversized := self._number_reader.find_oversized_rows(selected):
                rejections.add(selected.values, oversized)
                selected = selected.take(get_remaining_rows(selected.row_count, oversized))
            if selected.row_count:
                decoded_groups.append(self._decode_group(selected, keys, timestamps, rejections))
        batch = self._merge_groups(decoded_groups, source_ids)
        if not decoded_groups and (schema.time_paths or timestamps is not None):
            batch = batch._replace(times=np.empty(0, np.int64))
        rejects = make_rejects(source_ids, rejections.get_reasons())
        return batch._replace(rejects=rejects, filtered_count=filtered_count)

    def _decode_group(
        self,
        group: RecordGroup,
        message_keys: Keys | None,
        timestamps: Ints | None,
        rejections: _Rejections,
    ) -> _DecodedGroup:
        points, column_sets, reasons = self._number_reader.read(group)
        text_columns = [self._read_texts(group, name) for name in self._text_names]
        if text_columns and not self.message_schema.uses_column_sets:
            reasons = _find_blank_rows(points, text_columns) | reasons
        times = group.times
        message_times = None if timestamps is None else timestamps[group.values.message_rows]
        if self.message_schema.time_paths:
            times, time_reasons = self._read_times(group, message_times)
            reasons = time_reasons | reasons
        elif message_times is not None:
            times = (
                message_times if times is None else np.where(times == NO_TIME, message_times, times)
            )
        rows: Ints | slice = slice(None)
        if reasons:
            rejections.add(group.values, reasons)
            rows = get_remaining_rows(group.row_count, reasons)
        keys, key_index = self._key_reader.read(group, message_keys)
        include = self.message_schema.include
        return _DecodedGroup(
            group.values.message_rows[rows],
            None if group.values.items is None else group.values.items[rows],
            points[rows],
            (keys, key_index[rows]),
            (column_sets, group.shape_index[rows]),
            [(texts, codes[rows]) for texts, codes in text_columns],
            None if times is None else times[rows],
            read_included_fields(group, include)[rows] if include else None,
        )

    def _read_texts(self, group: RecordGroup, name: str) -> Keys:
        texts, codes = read_text_column(group, name)
        if self._markers:
            texts = [None if text in self._markers else text for text in texts]
        return texts, codes

    def _read_times(
        self, group: RecordGroup, message_times: Ints | None
    ) -> tuple[Ints, dict[int, str]]:
        """Return the times in the schema's time fields, and why some rows have none.

        `message_times` decide between the two occurrences of a local time when clocks go back.
        """
        schema = self.message_schema
        texts, codes = _read_time_texts(group, schema.time_fields)
        if schema.timezone is not None:
            texts, codes = list(map(texts.__getitem__, codes.tolist())), np.arange(len(codes))
        times, reasons = parse_timestamps(
            texts,
            schema.date_order,
            schema.time_unit,
            timezone=schema.timezone,
            is_compact=schema.has_compact_dates,
            reference_times=None if schema.timezone is None else message_times,
        )
        rows = np.flatnonzero(np.isin(codes, list(reasons))).tolist()
        return times[codes], {row: reasons[codes[row]] for row in rows}

    def _merge_groups(self, groups: list[_DecodedGroup], source_ids: Ints) -> RecordBatch:
        """Combine the groups' records, in the order of their messages and items."""
        schema = self.message_schema
        message_rows = _concatenate([group.message_rows for group in groups])
        items = _fill_optional(groups, [group.items for group in groups], NO_ITEM)
        times = _fill_optional(groups, [group.times for group in groups], NO_TIME)
        order: Ints | slice = slice(None)
        if len(groups) > 1:
            order = np.lexsort([message_rows] if items is None else [items, message_rows])
        keys, key_index = _merge_indexed([group.keys for group in groups])
        batch = RecordBatch(
            keys,
            key_index[order],
            self._stack_points(groups)[order],
            source_ids.take(message_rows[order], axis=0),
            [],
        )
        if items is not None:
            batch = batch._replace(items=items[order])
        if times is not None:
            batch = batch._replace(times=times[order])
        if schema.include:
            fields = [group.fields for group in groups if group.fields is not None]
            batch = batch._replace(fields=np.concatenate([np.empty(0, object), *fields])[order])
        if schema.uses_column_sets:
            column_sets, index = _merge_indexed(
                [group.column_sets for group in groups], is_distinct=False
            )
            batch = batch._replace(column_sets=column_sets, column_set_index=index[order])
        if self._text_names:
            columns = (
                _merge_indexed([group.text_columns[column] for group in groups])
                for column in range(len(self._text_names))
            )
            batch = batch.fill_text_columns([(texts, codes[order]) for texts, codes in columns])
        return batch

    def _stack_points(self, groups: list[_DecodedGroup]) -> Floats:
        """Return the numeric columns, padded to one width, followed by room for the text ones."""
        width = self._fixed_width
        if self.message_schema.uses_column_sets:
            width = max([1, *(group.points.shape[1] for group in groups)])
        width += len(self._text_names)
        if len(groups) == 1 and groups[0].points.shape[1] == width:
            return groups[0].points
        points, start = np.full((sum(len(group.points) for group in groups), width), np.nan), 0
        for group in groups:
            row_count, column_count = group.points.shape
            points[start : start + row_count, :column_count] = group.points
            start += row_count
        return points


def _read_time_texts(group: RecordGroup, names: Sequence[str]) -> tuple[list[str], Ints]:
    """Return the texts of the time fields, joined by spaces, and each record's index into them."""
    combinations, codes = combine_texts(list(map(group.get_texts, names)))
    columns = (map(format_key, decode_texts(column)) for column in zip(*combinations, strict=True))
    texts = zip(*([text or "" for text in column] for column in columns), strict=True)
    return list(map(str.strip, map(" ".join, texts))), codes


def _find_blank_rows(points: Floats, text_columns: list[Keys]) -> dict[int, str]:
    is_blank = np.isnan(points).all(axis=1)
    for texts, codes in text_columns:
        is_blank &= np.array([not text for text in texts])[codes]
    return dict.fromkeys(np.flatnonzero(is_blank).tolist(), NO_VALUE_REASON)


def _concatenate(arrays: list[Ints]) -> Ints:
    return arrays[0] if len(arrays) == 1 else np.concatenate([np.empty(0, np.int64), *arrays])


def _fill_optional(
    groups: list[_DecodedGroup], arrays: list[Ints | None], default: int
) -> Ints | None:
    """Concatenate an array per group, with `default` for None. Return None if all are None."""
    if all(array is None for array in arrays):
        return None
    return _concatenate(
        [
            np.full(len(group.points), default) if array is None else array
            for group, array in zip(groups, arrays, strict=True)
        ]
    )


def _merge_indexed[T](
    pairs: list[tuple[list[T], Ints]], *, is_distinct: bool = True
) -> tuple[list[T], Ints]:
    """Concatenate (values, index) pairs. `is_distinct` is whether each list has no duplicates."""
    if len(pairs) == 1 and (is_distinct or len(pairs[0][0]) == 1):
        return pairs[0]
    distinct_values, codes = factorize_values(
        list(chain.from_iterable(values for values, _ in pairs))
    )
    starts = accumulate((len(values) for values, _ in pairs), initial=0)
    return distinct_values, _concatenate(
        [codes[start:][index] for start, (_, index) in zip(starts, pairs, strict=False)]
    )
