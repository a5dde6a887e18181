"""The fields of the records in an input's first messages."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from farpoint.connectors.formats.record_group import RecordGroup
from farpoint.connectors.parsing.number_parser import is_non_numeric_text, parse_candidates
from farpoint.connectors.tokenizer.json_tokens import decode_texts
from farpoint.connectors.tokenizer.token_kinds import OBJECT

_MAX_RECORDS_PER_GROUP = 1_000


class FieldSample(NamedTuple):
    """The values of one field."""

    texts: list[str]  # one per record; empty if it has no scalar
    length_counts: Counter[int | None]  # of the numeric values; a scalar's length is None
    non_numeric_count: int  # not counting nulls, or placeholders such as "n/a"

    @property
    def numeric_count(self) -> int:
        return self.length_counts.total()

    @property
    def value_count(self) -> int:
        return self.numeric_count + self.non_numeric_count

    @property
    def usual_length(self) -> int | None:
        return self.length_counts.most_common(1)[0][0] if self.length_counts else None

    @property
    def has_fixed_length(self) -> bool:
        """Whether all but a few values have one length, as an embedding has and a list has not."""
        exception_count = self.numeric_count - self.length_counts[self.usual_length]
        return exception_count <= 1 + self.numeric_count // 10


class RecordSample:
    def __init__(self, groups: Sequence[RecordGroup]) -> None:
        self.groups = [
            group.take(np.arange(min(group.row_count, _MAX_RECORDS_PER_GROUP)))
            for group in groups
            if group.row_count
        ]
        self.record_count = sum(group.row_count for group in self.groups)
        self._field_samples: dict[str, FieldSample] = {}

    def list_names(self, *, only_values: bool = False) -> list[str]:
        """Return the names of the fields, or of the non-objects that may be default columns."""
        names: dict[str, None] = {}
        for group in self.groups:
            for shapes in group.shapes:
                names |= {
                    name: None
                    for name, (_, field) in group.layout.iter_value_fields(shapes)
                    if field.kind != OBJECT
                }
                if not only_values:
                    names |= dict.fromkeys(dict(group.layout.iter_fields(shapes)))
        return list(names)

    def has_field(self, name: str) -> bool:
        return any(any(group.get_texts(name).distinct) for group in self.groups)

    def get_field_sample(self, name: str) -> FieldSample:
        if name not in self._field_samples:
            self._field_samples[name] = _summarize_values(self._get_values(name))
        return self._field_samples[name]

    def _get_values(self, name: str) -> list[Any]:
        values: list[Any] = []
        for texts, codes in (group.get_texts(name) for group in self.groups):
            values += map(decode_texts(texts).__getitem__, codes.tolist())
        return values


def _summarize_values(values: list[Any]) -> FieldSample:
    length_counts: Counter[int | None] = Counter()
    non_numeric_count = 0
    for value in (value for value in values if value is not None):
        is_array = isinstance(value, list)
        elements = [element for element in value if element is not None] if is_array else [value]
        if elements and all(map(_is_numeric, elements)):
            length_counts[len(value) if is_array else None] += 1
        else:
            non_numeric_count += not isinstance(value, str) or is_non_numeric_text(value)
    texts = ["" if isinstance(value, list | dict | None) else str(value) for value in values]
    return FieldSample(texts, length_counts, non_numeric_count)


def _is_numeric(value: object) -> bool:
    return type(value) is int or (isinstance(value, str) and bool(parse_candidates(value)))
