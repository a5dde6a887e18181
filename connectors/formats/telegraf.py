"""Telegraf's JSON: `{"name": ..., "tags": {...}, "fields": {...}, "timestamp": ...}`."""

from collections.abc import Iterator

from farpoint.connectors.formats.labels import flatten_labels
from farpoint.connectors.formats.record_group import MessageValues, RecordGroup
from farpoint.connectors.formats.record_layout import RecordLayout, SeriesCache
from farpoint.connectors.formats.record_times import read_times
from farpoint.connectors.tokenizer.shapes import Shape
from farpoint.connectors.tokenizer.token_kinds import OBJECT

BATCH_FIELD = "metrics"
_REQUIRED_MEMBERS = frozenset({"name", "fields"})
MEMBERS = _REQUIRED_MEMBERS | {"tags", "timestamp"}
_LAYOUT = RecordLayout(
    value_prefix="fields",
    optional_prefixes=("fields.", "tags."),
    series=SeriesCache(lambda name, tags: flatten_labels({"name": name, "tags": tags})),
    is_metric_format=True,
)


def is_batch(shape: Shape) -> bool:
    element_members = shape.element_members.get(BATCH_FIELD, set())
    return shape.members == {BATCH_FIELD} and element_members >= _REQUIRED_MEMBERS


def matches_shape(shape: Shape) -> bool:
    return shape.members >= _REQUIRED_MEMBERS and shape.get_kind("fields") == OBJECT


def read_records(values: MessageValues) -> Iterator[RecordGroup]:
    table = values.table
    label_tokens = [table.get_tokens("name"), table.get_tokens("tags")]
    times = read_times(table.tokens, table.get_tokens("timestamp"))
    yield RecordGroup(_LAYOUT, values, label_tokens, times)
