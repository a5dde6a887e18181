"""SenML (RFC 8428) in JSON. A pack is an array, and each entry with a value is a record."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from farpoint.connectors.formats.labels import Labels, flatten_labels
from farpoint.connectors.formats.record_group import InvalidValues, MessageValues, RecordGroup
from farpoint.connectors.formats.record_layout import RecordLayout, SeriesCache
from farpoint.connectors.formats.record_times import convert_epoch_times
from farpoint.connectors.record_batch import NO_TIME
from farpoint.connectors.tokenizer.shapes import ROOT, Shape
from farpoint.connectors.tokenizer.token_kinds import NUMBER
from farpoint.engine.arrays import Floats, Ints

_BASE_FIELDS = frozenset({"bn", "bt", "bu", "bv", "bs", "bver"})
_VALUE_FIELDS = frozenset({"v", "vs", "vb", "vd", "s"})
_ALL_FIELDS = _BASE_FIELDS | _VALUE_FIELDS | {"n", "u", "t", "ut"}
_MIN_ABSOLUTE_SECONDS = 2**28  # a smaller time is relative to the present
_MAX_VERSION, _SECONDARY_UNITS_VERSION = 10, 26  # RFC 9100 defines the second


def _make_labels(base_name: Any, name: Any) -> Labels:
    return flatten_labels({"name": f"{base_name or ''}{name or ''}"})


_LAYOUT = RecordLayout(
    value_fields={"value": ("v",), "sum": ("s",)},
    series=SeriesCache(_make_labels, is_composite=False),
    has_label_fields=True,
    is_metric_format=True,
)


def is_first_entry(members: set[str]) -> bool:
    """Return whether an array whose first element has these member names is a pack."""
    is_named_value = "n" in members and not members.isdisjoint(_VALUE_FIELDS)
    has_base_field = not members.isdisjoint(_BASE_FIELDS)
    return "bn" in members or (members <= _ALL_FIELDS and (is_named_value or has_base_field))


def read_records(values: MessageValues) -> Iterator[RecordGroup | InvalidValues]:
    entries, packs = values.expand_array(ROOT)
    table, tokens = entries.table, entries.table.tokens
    versions = table.get_numbers("bver")
    is_unsupported = (versions > _MAX_VERSION) & (versions != _SECONDARY_UNITS_VERSION)
    is_unsupported |= table.map_shapes(list(map(_has_mandatory_extension, table.shapes))) > 0
    invalid_packs = np.unique(packs[is_unsupported])
    yield InvalidValues(values.take(invalid_packs), "needs an unsupported SenML version or field")

    def add_base(name: str) -> Floats:
        """Return the sum of the fields `name` and `b<name>`. An absent one counts as 0."""
        operands = np.array([table.get_tokens(name), _get_base_tokens(entries, f"b{name}")])
        with np.errstate(all="ignore"):
            return np.asarray(np.where(operands, tokens.numbers[operands], 0).sum(axis=0))

    for name in ("v", "s"):
        own_tokens = table.get_tokens(name)
        is_number = tokens.kinds[own_tokens] == NUMBER
        tokens.set_numbers(own_tokens[is_number], add_base(name)[is_number])
    seconds = add_base("t")
    times = np.where(seconds >= _MIN_ABSOLUTE_SECONDS, convert_epoch_times(seconds, 1e3), NO_TIME)
    label_tokens = [_get_base_tokens(entries, "bn"), table.get_tokens("n")]
    is_base_only = [bool(shape.members) and shape.members <= _BASE_FIELDS for shape in table.shapes]
    rows = np.flatnonzero((table.map_shapes(is_base_only) == 0) & ~np.isin(packs, invalid_packs))
    yield RecordGroup(_LAYOUT, entries, label_tokens, times).take(rows)


def _has_mandatory_extension(shape: Shape) -> bool:
    return any(member.endswith("_") for member in shape.members)


def _get_base_tokens(entries: MessageValues, name: str) -> Ints:
    """Return the latest base field `name` in each entry's pack, up to and including the entry."""
    own_tokens = entries.table.get_tokens(name)
    is_source = (own_tokens > 0) | (entries.items == 0)
    return own_tokens[np.maximum.accumulate(np.where(is_source, np.arange(len(own_tokens)), 0))]
