"""JSON that follows no particular format: an object, a number, or an array of numbers."""

from collections.abc import Iterator

import numpy as np

from farpoint.connectors.formats.record_group import InvalidValues, MessageValues, RecordGroup
from farpoint.connectors.formats.record_layout import RecordLayout
from farpoint.connectors.tokenizer.shapes import ROOT
from farpoint.connectors.tokenizer.token_kinds import (
    ARRAY,
    NUMBER,
    NUMBER_ARRAY,
    NUMERIC_STRING,
    OBJECT,
)

BARE_VALUE_NAME = "value"
_BARE_LAYOUT = RecordLayout((BARE_VALUE_NAME,), is_metric_format=True)
_LAYOUT_BY_KIND = {OBJECT: RecordLayout()} | dict.fromkeys(
    (NUMBER, NUMERIC_STRING, NUMBER_ARRAY), _BARE_LAYOUT
)


def read_records(values: MessageValues) -> Iterator[RecordGroup | InvalidValues]:
    layouts = [_LAYOUT_BY_KIND.get(shape.get_kind(ROOT)) for shape in values.table.shapes]
    for layout, subset in values.group_by_shape(layouts):
        if layout is None:
            yield InvalidValues(subset, "not an object, a number or an array of numbers")
        else:
            yield RecordGroup(layout, subset)


def explode_records(values: MessageValues, name: str) -> Iterator[RecordGroup | InvalidValues]:
    """Make a record of each element of the array `name`, together with the message's fields."""
    arrays = values.table.get_tokens(name)
    invalid_rows = np.flatnonzero(values.table.tokens.kinds[arrays] != ARRAY)
    yield InvalidValues(values.take(invalid_rows), f"{name}: not an array, which --explode needs")
    elements, parents = values.expand_tokens(arrays)
    yield RecordGroup(RecordLayout((ROOT, name)), elements, outer_table=values.table.take(parents))
