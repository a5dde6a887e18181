"""How a format names its records' fields, and which of them are values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from farpoint.connectors.composite_keys import format_composite_key
from farpoint.connectors.formats.labels import Labels
from farpoint.connectors.tokenizer.bounded_cache import BoundedCache
from farpoint.connectors.tokenizer.json_tokens import decode_text
from farpoint.connectors.tokenizer.shapes import ABSENT_FIELD, ROOT, Shape, ShapeField
from farpoint.engine.arrays import Key


class Series(NamedTuple):
    key: Key
    labels: Labels


class SeriesCache(BoundedCache[tuple[bytes, ...], Series]):
    """Maps the JSON texts that identify a series to its labels and its key."""

    def __init__(self, make_labels: Callable[..., Labels], *, is_composite: bool = True) -> None:
        """`make_labels` receives the decoded texts."""

        def make_series(texts: tuple[bytes, ...]) -> Series:
            labels = make_labels(*map(decode_text, texts))
            if is_composite and labels:
                return Series(format_composite_key(labels), labels)
            return Series(next(iter(labels.values()), None), labels)

        super().__init__(make_series, lambda texts: 4 * sum(map(len, texts)))


class RecordField(NamedTuple):
    scope: int
    field: ShapeField


@dataclass(frozen=True)
class RecordLayout:
    """A record consists of one JSON value per scope. An exploded record has two scopes."""

    scope_names: tuple[str, ...] = (ROOT,)  # the prefix of the field names in each scope
    value_prefix: str = ROOT  # the object whose fields are the default columns
    # Replaces `value_prefix`: each default column, with the fields that may hold it.
    value_fields: Mapping[str, Sequence[str]] = field(default_factory=dict, hash=False)
    excluded_fields: frozenset[str] = frozenset()  # metadata under `value_prefix`
    optional_prefixes: tuple[str, ...] = ()  # may be omitted from the names in options
    series: SeriesCache | None = field(default=None, hash=False, compare=False)
    has_label_fields: bool = False  # whether labels are fields that the JSON has in another form
    is_metric_format: bool = False  # whether the format declares its values to be measurements

    def find_field(self, shapes: Sequence[Shape], name: str) -> RecordField:
        """Return the field that `name` refers to in a record whose scopes have `shapes`."""
        for prefix in ("", *self.optional_prefixes):
            for full_name in self.value_fields.get(name) or (prefix + name,):
                for scope in reversed(range(len(shapes))):
                    local_name = _remove_prefix(full_name, self.scope_names[scope])
                    if (
                        local_name is not None
                        and (found := shapes[scope].get_field(local_name)).kind
                    ):
                        return RecordField(scope, found)
        return RecordField(0, ABSENT_FIELD)

    def iter_fields(self, shapes: Sequence[Shape]) -> Iterator[tuple[str, RecordField]]:
        """Yield the name and location of every field."""
        for scope, (scope_name, shape) in enumerate(zip(self.scope_names, shapes, strict=True)):
            for local_name, found in shape.fields.items():
                name = ".".join(filter(None, (scope_name, local_name)))
                if name and (scope > 0 or name not in self.scope_names[1:]):
                    yield name, RecordField(scope, found)

    def iter_value_fields(self, shapes: Sequence[Shape]) -> Iterator[tuple[str, RecordField]]:
        """Yield the fields that are eligible as default columns."""
        if self.value_fields:
            fields = ((name, self.find_field(shapes, name)) for name in self.value_fields)
            return (item for item in fields if item[1].field.kind)
        return (
            (name, found)
            for name, found in self.iter_fields(shapes)
            if _remove_prefix(name, self.value_prefix) is not None
            and name not in self.excluded_fields
        )

    def find_label(self, labels: Labels, name: str) -> bytes:
        """Return the JSON text of the label `name`, or of an object with the labels below it."""
        for prefix in ("", *self.optional_prefixes):
            if prefix + name in labels:
                return msgspec.json.encode(labels[prefix + name])
        pairs = ((_remove_prefix(label, name), text) for label, text in labels.items())
        members = {member: text for member, text in pairs if member}
        return msgspec.json.encode(members) if members else b""


def _remove_prefix(name: str, prefix: str) -> str | None:
    """Return the dotted `name` relative to the object `prefix`, or None if it is outside it."""
    if prefix == ROOT:
        return name
    if name == prefix:
        return ROOT
    return name[len(prefix) + 1 :] if name.startswith(prefix + ".") else None
