"""The records of a batch that share a format."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from farpoint.connectors.formats.record_layout import RecordField, RecordLayout, Series
from farpoint.connectors.tokenizer.json_tokens import Texts
from farpoint.connectors.tokenizer.shapes import Shape, ValueTable
from farpoint.connectors.tokenizer.spans import factorize_rows
from farpoint.engine.arrays import Ints


class MessageValues(NamedTuple):
    """JSON values, each of which is a message or an item of one."""

    table: ValueTable
    message_rows: Ints
    items: Ints | None = None

    def take(self, rows: Ints) -> Self:
        items = None if self.items is None else self.items[rows]
        return type(self)(self.table.take(rows), self.message_rows[rows], items)

    def expand_array(self, name: str) -> tuple["MessageValues", Ints]:
        """Return the elements of the array `name`, and the row that each one belongs to."""
        return self.expand_tokens(self.table.get_tokens(name))

    def expand_tokens(self, arrays: Ints) -> tuple["MessageValues", Ints]:
        """Like `expand_array`, for each row's array token. Items are numbered per message."""
        tokens = self.table.tokens
        elements, parents = tokens.get_elements(arrays)
        message_rows = self.message_rows[parents]
        items = np.arange(len(elements)) - np.searchsorted(message_rows, message_rows)
        return MessageValues(ValueTable.from_values(tokens, elements), message_rows, items), parents

    def group_by_shape[T](self, shape_classes: Sequence[T]) -> Iterator[tuple[T, Self]]:
        """Partition the rows by the item of `shape_classes` that corresponds to their shape."""
        classes = list(dict.fromkeys(shape_classes))
        if len(classes) == 1:
            yield classes[0], self
            return
        row_classes = self.table.map_shapes(list(map(classes.index, shape_classes)))
        for index, shape_class in enumerate(classes):
            yield shape_class, self.take(np.flatnonzero(row_classes == index))


class InvalidValues(NamedTuple):
    values: MessageValues
    reason: str


class RecordGroup:
    """Records with the same layout, one per row of `values`.

    `label_tokens` are the arguments of the layout's `series`. `times` are epoch milliseconds.
    `outer_table` has the enclosing message of each exploded record.
    """

    def __init__(
        self,
        layout: RecordLayout,
        values: MessageValues,
        label_tokens: Sequence[Ints] = (),
        times: Ints | None = None,
        outer_table: ValueTable | None = None,
    ) -> None:
        self.layout, self.values, self.times = layout, values, times
        self.tokens, self.row_count = values.table.tokens, len(values.message_rows)
        self._label_tokens, self._outer_table = label_tokens, outer_table
        self._tables = [values.table] if outer_table is None else [outer_table, values.table]
        # Row i has the shapes `shapes[shape_index[i]]`, one per scope.
        self.shapes: list[tuple[Shape, ...]] = [(shape,) for shape in values.table.shapes]
        self.shape_index = values.table.shape_index
        if outer_table is not None:
            indices = [table.shape_index for table in self._tables]
            first_rows, self.shape_index = factorize_rows(indices)
            self.shapes = [
                tuple(table.shapes[table.shape_index[row]] for table in self._tables)
                for row in first_rows.tolist()
            ]

    def take(self, rows: Ints) -> "RecordGroup":
        return RecordGroup(
            self.layout,
            self.values.take(rows),
            [tokens[rows] for tokens in self._label_tokens],
            None if self.times is None else self.times[rows],
            None if self._outer_table is None else self._outer_table.take(rows),
        )

    @cached_property
    def series(self) -> tuple[list[Series], Ints]:
        """The series that the records belong to, and each row's index into them."""
        assert self.layout.series is not None
        texts, index = combine_texts(list(map(self.tokens.get_texts, self._label_tokens)))
        return list(map(self.layout.series.__getitem__, texts)), index

    def gather_tokens(self, selections: Ints) -> Ints:
        """Return a matrix of tokens. `selections[shape, scope, column]` is a slot, or 0."""
        matrices = (
            table.gather_tokens(selections[:, scope], self.shape_index)
            for scope, table in enumerate(self._tables)
        )
        return sum(matrices, next(matrices))  # at most one scope has each column

    def get_tokens(self, name: str) -> Ints:
        """Return each record's token for the field `name`, or 0 if it lacks the field."""
        fields: list[RecordField] = [self.layout.find_field(shapes, name) for shapes in self.shapes]
        selections = np.zeros((len(fields), len(self._tables), 1), np.int64)
        for index, (scope, field) in enumerate(fields):
            selections[index, scope] = field.slot
        return self.gather_tokens(selections)[:, 0]

    def get_texts(self, name: str) -> Texts:
        """Return the JSON text of each record's field or label `name`."""
        texts = self.tokens.get_texts(self.get_tokens(name))
        if not self.layout.has_label_fields:
            return texts
        series, index = self.series
        label_texts = [self.layout.find_label(each.labels, name) for each in series]
        has_label = np.fromiter(map(bool, label_texts), np.bool_, len(series))[index]
        codes = np.where(has_label, index, texts.codes + len(series))
        return Texts(label_texts + texts.distinct, codes)


def combine_texts(columns: Sequence[Texts]) -> tuple[list[tuple[bytes, ...]], Ints]:
    """Return the combinations of texts that occur, and each row's index into them."""
    if len(columns) == 1:
        return list(zip(columns[0].distinct)), columns[0].codes
    first_rows, index = factorize_rows([column.codes for column in columns])
    parts = (map(distinct.__getitem__, codes[first_rows].tolist()) for distinct, codes in columns)
    return list(zip(*parts, strict=True)), index
