"""JSON values grouped by shape, so that Python code runs once per shape and not per value."""

import re
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from farpoint.connectors.tokenizer.bounded_cache import BoundedCache
from farpoint.connectors.tokenizer.json_tokens import JsonTokens, decode_text
from farpoint.connectors.tokenizer.shape_kernels import (
    ELEMENT_FLAG,
    LARGE_NUMBER_FLAG,
    LENGTH_DIGIT_BITS,
    LENGTH_DIGITS,
    MAX_ENTRY_OVERHEAD,
    NONZERO_FLAG,
    gather_slots,
    write_signatures,
)
from farpoint.connectors.tokenizer.spans import Spans
from farpoint.connectors.tokenizer.token_kinds import ABSENT, ARRAY, NUMBER
from farpoint.engine.arrays import Floats, Ints
from farpoint.engine.jit.pointers import get_array_address

ROOT = ""  # the name of the value itself
MAX_NAME_LENGTH = 1_024  # a field with a longer dotted name is ignored
_ELEMENT_NAME = re.compile(r"(.*)\[([0-9]{1,9})\]")


class ShapeField(NamedTuple):
    kind: int
    slot: int  # the elements of an array of scalars have the following slots
    length: int | None = None  # of an array of scalars
    is_large: bool = False  # whether a number is large enough to be an epoch timestamp


ABSENT_FIELD = ShapeField(ABSENT, 0)


class _Level(NamedTuple):
    """An enclosing value, while a signature is being decoded."""

    name: str | None = None  # None if the value is not a field
    members: set[str] | None = None  # receives the value's member names


class Shape:
    """The names and kinds in a JSON value. Of duplicate names, the last one is used."""

    def __init__(self, signature: bytes) -> None:
        self.size = len(signature)
        self.fields: dict[str, ShapeField] = {}  # by dotted name; arrays are not entered
        # The member names of the value, and of the first element of each array in `fields`.
        self.members: set[str] = set()
        self.element_members: dict[str, set[str]] = {}
        stack: list[_Level] = []
        slot = 1
        for entry in signature.split(b"\0")[:-1]:
            kind, depth, raw_name, length = entry[0] % LARGE_NUMBER_FLAG, entry[1], entry[2:], None
            if kind > ARRAY:
                digits, raw_name = raw_name[:LENGTH_DIGITS], raw_name[LENGTH_DIGITS:]
                length = sum(
                    digit - NONZERO_FLAG << LENGTH_DIGIT_BITS * index
                    for index, digit in enumerate(digits)
                )
            del stack[depth - 1 :]
            if stack:
                stack.append(self._make_child_level(stack[-1], entry[0], raw_name))
            else:
                stack.append(_Level(ROOT, self.members))
            if (name := stack[-1].name) is not None:
                is_large = bool(entry[0] & LARGE_NUMBER_FLAG)
                self.fields[name] = ShapeField(kind, slot, length, is_large)
            slot += 1 + (length or 0)

    def _make_child_level(self, parent: _Level, flags: int, raw_name: bytes) -> _Level:
        parent_name, parent_members = parent
        if flags & ELEMENT_FLAG:
            if parent_name is None:
                return _Level()
            return _Level(members=self.element_members.setdefault(parent_name, set()))
        member = decode_text(b'"%b"' % raw_name)
        if parent_members is not None:
            parent_members.add(member)
        if parent_name is None or len(parent_name) + len(member) >= MAX_NAME_LENGTH:
            return _Level()
        name = f"{parent_name}.{member}" if parent_name else member
        return _Level(name or None)

    def get_field(self, name: str) -> ShapeField:
        """Return the field `name`, which may be an element of an array of scalars: `e[2]`."""
        if name not in self.fields and (match := _ELEMENT_NAME.fullmatch(name)):
            array, index = self.fields.get(match[1], ABSENT_FIELD), int(match[2])
            if index < (array.length or 0):
                return ShapeField(NUMBER, array.slot + 1 + index)
        return self.fields.get(name, ABSENT_FIELD)

    def get_kind(self, name: str) -> int:
        return self.fields.get(name, ABSENT_FIELD).kind


_SHAPES = BoundedCache(Shape, lambda signature: 16 * len(signature))


class ValueTable(NamedTuple):
    """JSON values, one per row. Row i has the shape `shapes[shape_index[i]]`."""

    tokens: JsonTokens
    shapes: list[Shape]
    shape_index: Ints
    slots: Ints
    slot_offsets: Ints

    @classmethod
    def from_values(cls, tokens: JsonTokens, values: Ints) -> Self:
        """Group the tokens in `values` by shape."""
        row_count, token_count = len(values), int(tokens.sizes[values].sum())
        byte_count = int(tokens.lengths[values].sum()) + MAX_ENTRY_OVERHEAD * token_count
        data, slots = np.empty(byte_count, np.uint8), np.empty(token_count + row_count, np.int64)
        starts, lengths, slot_offsets = np.empty((3, row_count), np.int64)
        address = get_array_address(data)
        write_signatures(tokens.address, values, address, starts, lengths, slots, slot_offsets)
        signatures = Spans(data, starts, lengths)
        first_rows, shape_index = signatures.factorize()
        shapes = list(map(_SHAPES.__getitem__, signatures.take(first_rows).to_list()))
        return cls(tokens, shapes, shape_index, slots, slot_offsets)

    def take(self, rows: Ints) -> Self:
        shape_index = self.shape_index[rows]
        is_used = np.bincount(shape_index, minlength=len(self.shapes)) > 0
        return self._replace(
            shapes=list(compress(self.shapes, is_used.tolist())),
            shape_index=(is_used.cumsum() - 1)[shape_index],
            slot_offsets=self.slot_offsets[rows],
        )

    def map_shapes(self, values: Sequence[int]) -> Ints:
        """Return, for each row, the item of `values` that corresponds to its shape."""
        return np.array(values, np.int64)[self.shape_index]

    def get_tokens(self, name: str) -> Ints:
        """Return each row's token for the field with the dotted `name`, or 0 if it is absent."""
        slots = self.map_shapes([shape.get_field(name).slot for shape in self.shapes])
        return self.slots.take(self.slot_offsets + slots)

    def get_numbers(self, name: str) -> Floats:
        """Return each row's number in the field `name`, or NaN if it has none."""
        return self.tokens.numbers[self.get_tokens(name)]

    def gather_tokens(self, selections: Ints, selection_index: Ints) -> Ints:
        """Return, for each row i, the tokens in the slots `selections[selection_index[i]]`."""
        width = selections.shape[1]
        output = np.empty((len(selection_index), width), np.int64)
        gather_slots(
            self.slots,
            self.slot_offsets,
            selections.ravel(),
            selection_index,
            width,
            output.ravel(),
        )
        return output
