"""OpenTelemetry metrics: an `ExportMetricsServiceRequest`. Each data point is a record."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from farpoint.connectors.formats.labels import Labels, flatten_labels
from farpoint.connectors.formats.record_group import InvalidValues, MessageValues, RecordGroup
from farpoint.connectors.formats.record_layout import RecordLayout, SeriesCache
from farpoint.connectors.formats.record_times import convert_epoch_times
from farpoint.connectors.record_batch import NO_TIME
from farpoint.connectors.tokenizer.shapes import Shape

MEMBERS = frozenset({"resourceMetrics"})
PROTOBUF_FIRST_BYTE = 0x0A  # the tag of `resource_metrics`, which is the request's only field
_METRIC_TYPES = ("gauge", "sum", "histogram", "exponentialHistogram", "summary")
_NO_RECORDED_VALUE_FLAG = 1
# These describe the instrumentation, so they do not identify a series.
_IGNORED_RESOURCE_PREFIXES = ("telemetry.sdk.", "telemetry.distro.")


def _convert_attributes(attributes: Any) -> dict[str, Any]:
    """Convert a list of `KeyValue` to a dictionary."""
    pairs = attributes if isinstance(attributes, list) else ()
    return {
        str(pair.get("key")): _convert_any_value(pair.get("value"))
        for pair in pairs
        if isinstance(pair, dict)
    }


def _convert_any_value(value: Any) -> Any:
    match value:
        case {"kvlistValue": {"values": pairs}}:
            return _convert_attributes(pairs)
        case {"arrayValue": {"values": [*elements]}}:
            return list(map(_convert_any_value, elements))
        case {"intValue": number}:  # either a number or a string
            return str(number)
        case dict():
            return next(iter(value.values()), None)
    return None


def _make_labels(name: Any, resource: Any, scope: Any, attributes: Any) -> Labels:
    resource = {
        key: value
        for key, value in _convert_attributes(resource).items()
        if not key.startswith(_IGNORED_RESOURCE_PREFIXES)
    }
    attributes = _convert_attributes(attributes)
    return flatten_labels(
        {"name": name, "resource": resource, "scope": scope, "attributes": attributes}
    )


_LAYOUT = RecordLayout(
    value_fields={"value": ("asDouble", "asInt"), "count": ("count",), "sum": ("sum",)},
    optional_prefixes=("attributes.", "resource."),
    series=SeriesCache(_make_labels),
    has_label_fields=True,
    is_metric_format=True,
)


def matches_shape(shape: Shape) -> bool:
    return shape.members >= MEMBERS


def read_records(values: MessageValues) -> Iterator[RecordGroup | InvalidValues]:
    resources, _ = values.expand_array("resourceMetrics")
    scopes, scope_parents = resources.expand_array("scopeMetrics")
    metrics, metric_parents = scopes.expand_array("metrics")
    point_arrays = [metrics.table.get_tokens(f"{name}.dataPoints") for name in _METRIC_TYPES]
    points, metric_rows = metrics.expand_tokens(np.max(point_arrays, axis=0))
    scope_rows = metric_parents[metric_rows]
    label_tokens = [
        metrics.table.get_tokens("name")[metric_rows],
        resources.table.get_tokens("resource.attributes")[scope_parents[scope_rows]],
        scopes.table.get_tokens("scope.name")[scope_rows],
        points.table.get_tokens("attributes"),
    ]
    times = convert_epoch_times(points.table.get_numbers("timeUnixNano"), 1e-6)
    group = RecordGroup(_LAYOUT, points, label_tokens, np.where(times == 0, NO_TIME, times))
    with np.errstate(invalid="ignore"):
        is_stale = points.table.get_numbers("flags") % 2 == _NO_RECORDED_VALUE_FLAG
    if is_stale.any():
        yield InvalidValues(points.take(np.flatnonzero(is_stale)), "no recorded value")
        group = group.take(np.flatnonzero(~is_stale))
    yield group


def transcode_protobuf(message: bytes) -> bytes:
    """Convert a Protobuf request to OTLP JSON. Return b"" if `message` is not a request."""
    from google.protobuf.json_format import Error, MessageToDict
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

    try:
        request = MetricsData.FromString(message)  # has the wire format of the request
        document = MessageToDict(
            request, always_print_fields_with_no_presence=True, use_integers_for_enums=True
        )
    except (DecodeError, Error):
        return b""
    has_metrics = any(resource.scope_metrics for resource in request.resource_metrics)
    return msgspec.json.encode(document) if has_metrics else b""
