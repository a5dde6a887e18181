"""Prometheus samples as JSON, from prometheus-kafka-adapter or from an instant query.

The first is `{"name": ..., "labels": {...}, "timestamp": ..., "value": "1"}`, and the second
`{"metric": {...}, "value": [seconds, "1"]}`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from farpoint.connectors.formats.labels import Labels, flatten_labels
from farpoint.connectors.formats.record_group import MessageValues, RecordGroup
from farpoint.connectors.formats.record_layout import RecordLayout, SeriesCache
from farpoint.connectors.formats.record_times import read_times
from farpoint.connectors.tokenizer.shapes import Shape
from farpoint.connectors.tokenizer.token_kinds import ABSENT, OBJECT

MEMBERS = frozenset({"name", "labels", "metric", "timestamp", "value"})


def _make_labels(name: Any, labels: dict[str, Any]) -> Labels:
    return flatten_labels({"name": labels.pop("__name__", name), "labels": labels})


_LAYOUT = RecordLayout(
    value_fields={"value": ("value[1]", "value")},
    optional_prefixes=("labels.", "metric."),
    series=SeriesCache(_make_labels),
    is_metric_format=True,
)


def matches_shape(shape: Shape) -> bool:
    if "metric" in shape.members:
        return shape.get_kind("metric") == OBJECT and shape.get_field("value").length == 2
    has_name = "name" in shape.members or "labels.__name__" in shape.fields
    return (
        has_name
        and shape.get_kind("labels") == OBJECT
        and ABSENT < shape.get_kind("value") < OBJECT
    )


def read_records(values: MessageValues) -> Iterator[RecordGroup]:
    table = values.table
    metrics = table.get_tokens("metric")
    labels = np.where(metrics, metrics, table.get_tokens("labels"))
    time_tokens = np.where(metrics, table.get_tokens("value[0]"), table.get_tokens("timestamp"))
    times = read_times(table.tokens, time_tokens)
    yield RecordGroup(_LAYOUT, values, [table.get_tokens("name"), labels], times)
