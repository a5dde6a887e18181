"""Generated messages in each format: a few series of noise, one of which has a spike."""

import base64
import json
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from google.protobuf.json_format import MessageToJson
from influxdb_client import Point
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource

from farpoint.connectors.composite_keys import format_composite_key

HOSTS = ("h1", "h2")
STEP_COUNT = 300
SPIKE_STEP, SPIKE_HOST, SPIKE_VALUE = 250, "h2", 90.0
START_SECONDS = 1_772_409_600


class Reading(NamedTuple):
    host: str
    seconds: int
    value: float


class FormatSample(NamedTuple):
    message_keys: list[bytes | None]
    messages: list[bytes]
    keys: dict[str, str]  # each host's expected key
    column: str  # the one that has the readings
    has_times: bool  # whether the messages have their own times
    readings: list[Reading]  # one per record, in order

    @property
    def spike_key(self):
        return self.keys[SPIKE_HOST]

    @property
    def spike_message_index(self):
        messages_per_step = len(self.messages) // STEP_COUNT
        return (SPIKE_STEP + 1) * messages_per_step - 1  # the spike's host is the last


def encode_json(value):
    return json.dumps(value).encode()


def make_telegraf_metric(reading):
    host, seconds, value = reading
    return {"fields": {"usage": value}, "name": "cpu", "tags": {"host": host}, "timestamp": seconds}


def encode_line(reading):
    point = Point("cpu").tag("host", reading.host).field("usage", reading.value)
    return point.time(reading.seconds * 10**9).to_line_protocol().encode()


def make_otlp_request(readings):
    """Record the readings with OpenTelemetry's SDK, and return its export request."""
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], Resource({"service.name": "shop"}), shutdown_on_exit=False)
    gauge = provider.get_meter("sensors").create_gauge("cpu.usage")
    for reading in readings:
        gauge.set(reading.value, {"host": reading.host})
    request = encode_metrics(reader.get_metrics_data())
    points = request.resource_metrics[0].scope_metrics[0].metrics[0].gauge.data_points
    for point, reading in zip(points, readings, strict=True):
        point.time_unix_nano = reading.seconds * 10**9
    return request


def encode_otlp_json(request):
    return MessageToJson(request, use_integers_for_enums=True, indent=None).encode()


def encode_prometheus(reading):
    labels = {"__name__": "cpu_usage", "instance": reading.host}
    time = datetime.fromtimestamp(reading.seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    sample = {"labels": labels, "name": "cpu_usage", "timestamp": time}
    return encode_json(sample | {"value": str(reading.value)})


def encode_senml(readings):
    pack = [{"n": reading.host, "u": "%", "v": reading.value} for reading in readings]
    pack[0] |= {"bn": "urn:dev:cpu:", "bt": readings[0].seconds}
    return encode_json(pack)


def encode_decimal(unscaled):
    return base64.b64encode(unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True)).decode()


ROW_SCHEMA = {
    "type": "struct",
    "fields": [
        {"field": "id", "type": "int64"},
        {"field": "seen", "type": "int64", "name": "org.apache.kafka.connect.data.Timestamp"},
        {
            "field": "usage",
            "type": "bytes",
            "name": "org.apache.kafka.connect.data.Decimal",
            "version": 1,
            "parameters": {"scale": "2"},
        },
    ],
}


def make_row(reading):
    usage = encode_decimal(round(100 * reading.value))
    return {"id": reading.seconds - START_SECONDS, "seen": 1000 * reading.seconds, "usage": usage}


def encode_debezium(reading):
    milliseconds = 1000 * reading.seconds
    source = {"db": "shop", "table": reading.host, "ts_ms": milliseconds, "lsn": 7 * milliseconds}
    event = {"before": None, "after": make_row(reading), "source": source, "op": "c"}
    schema = {"type": "struct", "fields": [ROW_SCHEMA | {"field": f} for f in ("before", "after")]}
    return encode_json({"schema": schema, "payload": event | {"ts_ms": milliseconds + 40}})


def make_telegraf_key(host):
    return format_composite_key({"name": "cpu", "tags.host": host})


def make_otlp_key(host):
    labels = {"name": "cpu.usage", "resource.service.name": "shop", "scope": "sensors"}
    return format_composite_key(labels | {"attributes.host": host})


class FormatDefinition(NamedTuple):
    encode: object  # takes a reading, or a step's readings if `is_batched`
    column: str
    make_key: object = None  # None if the message key is the key
    is_batched: bool = False


FORMATS = {
    "json": FormatDefinition(lambda reading: encode_json({"usage": reading.value}), "usage"),
    "number": FormatDefinition(lambda reading: encode_json(reading.value), "value"),
    "array": FormatDefinition(lambda reading: encode_json([reading.value, 1]), "value[0]"),
    "telegraf": FormatDefinition(
        lambda reading: encode_json(make_telegraf_metric(reading)),
        "fields.usage",
        make_telegraf_key,
    ),
    "telegraf-batch": FormatDefinition(
        lambda readings: encode_json({"metrics": list(map(make_telegraf_metric, readings))}),
        "fields.usage",
        make_telegraf_key,
        is_batched=True,
    ),
    "influx": FormatDefinition(encode_line, "fields.usage", make_telegraf_key),
    "otlp-json": FormatDefinition(
        lambda readings: encode_otlp_json(make_otlp_request(readings)),
        "value",
        make_otlp_key,
        is_batched=True,
    ),
    "otlp-protobuf": FormatDefinition(
        lambda readings: make_otlp_request(readings).SerializeToString(),
        "value",
        make_otlp_key,
        is_batched=True,
    ),
    "prometheus": FormatDefinition(
        encode_prometheus,
        "value",
        lambda host: format_composite_key({"name": "cpu_usage", "labels.instance": host}),
    ),
    "senml": FormatDefinition(encode_senml, "value", "urn:dev:cpu:{}".format, is_batched=True),
    "connect": FormatDefinition(
        lambda reading: encode_json({"schema": ROW_SCHEMA, "payload": make_row(reading)}),
        "payload.usage",
    ),
    "debezium": FormatDefinition(
        encode_debezium,
        "payload.after.usage",
        lambda host: format_composite_key({"source.db": "shop", "source.table": host}),
    ),
}


def make_format_sample(name, step_count=STEP_COUNT):
    """Return the sample of one of `FORMATS`. Only formats without series have message keys."""
    encode, column, make_key, is_batched = FORMATS[name]
    values = np.random.default_rng(0).normal([20, 40], 0.5, (STEP_COUNT, len(HOSTS))).round(2)
    values[SPIKE_STEP, HOSTS.index(SPIKE_HOST)] = SPIKE_VALUE
    steps = [
        [Reading(host, START_SECONDS + step, value) for host, value in zip(HOSTS, row, strict=True)]
        for step, row in enumerate(values[:step_count].tolist())
    ]
    readings = [reading for step in steps for reading in step]
    messages = list(map(encode, steps if is_batched else readings))
    message_keys = [None] * len(messages) if make_key else [each.host.encode() for each in readings]
    keys = {host: make_key(host) if make_key else host for host in HOSTS}
    return FormatSample(message_keys, messages, keys, column, make_key is not None, readings)
