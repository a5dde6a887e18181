import base64
import json
import random
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource

from farpoint.connectors.composite_keys import parse_labels
from farpoint.engine.errors import FarpointError
from support.decoder_invariants import check_batch_independence, make_corpus, make_schemas
from support.format_samples import (
    FORMATS,
    ROW_SCHEMA,
    SPIKE_VALUE,
    encode_decimal,
    encode_otlp_json,
    make_format_sample,
)
from support.message_mutation import mutate_message
from support.message_schemas import Decoded

SECONDS = 1_772_409_600
CPU = {"name": "cpu", "tags": {"host": "a"}, "fields": {"idle": 80}, "timestamp": SECONDS}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_has_default_keys_times_and_values(name):
    sample = make_format_sample(name)
    decoded = Decoded(sample.messages, sample.messages[:100], sample.message_keys)
    assert not decoded.reasons
    assert decoded.schema.columns == [sample.column, *["value[1]"] * (name == "array")]
    assert [(r["key"], r["time"], r["values"][sample.column]) for r in decoded.records] == [
        (sample.keys[host], 1000 * seconds if sample.has_times else None, value)
        for host, seconds, value in sample.readings
    ]
    [spike] = (r for r in decoded.records if r["values"][sample.column] == SPIKE_VALUE)
    assert (spike["message"], spike["key"]) == (sample.spike_message_index, sample.spike_key)


def test_mutated_messages_decode_independently_of_their_batch():
    rng, corpus = random.Random(0), make_corpus()
    for schema in make_schemas(corpus):
        check_batch_independence(schema, [mutate_message(message, rng) for message in corpus])


def test_measurements_have_their_own_keys_and_columns():
    disk = CPU | {"name": "disk", "tags": {"name": "sda", "host": "a"}}
    disk["fields"] = {"used": 5, "uptime": 9, "mode": "rw"}
    decoded = Decoded([CPU, disk, b"disk,host=a,name=sda used=6i,inodes=2i"], [CPU])
    assert (
        decoded.get_all("key")
        == ["name=cpu,tags.host=a"] + ["name=disk,tags.host=a,tags.name=sda"] * 2
    )
    assert decoded.get_all("values") == [
        {"fields.idle": 80},
        {"fields.used": 5},
        {"fields.inodes": 2, "fields.used": 6},
    ]


@pytest.mark.parametrize(
    "timestamp", [SECONDS, SECONDS * 10**3, SECONDS * 10**9, "2026-03-02T00:00:00Z"]
)
def test_timestamp_unit_is_inferred_and_invalid_time_rejects_nothing(timestamp):
    decoded = Decoded([CPU | {"timestamp": value} for value in (timestamp, "never", 1e30)])
    assert decoded.get_all("time") == [1000 * SECONDS, None, None]


def test_options_may_omit_prefixes_and_override_series_key():
    decoded = Decoded([CPU, b"cpu,host=b idle=70"], columns=["idle"], key="host")
    assert [(r["key"], r["values"]) for r in decoded.records] == [
        ("a", {"idle": 80}),
        ("b", {"idle": 70}),
    ]
    assert Decoded([CPU], message_keys=[b"k"], key="@key").get_all("key") == ["k"]


def test_format_option_overrides_recognition():
    extended = CPU | {"extra": 1}
    assert Decoded([extended]).get_all("values") == [{"fields.idle": 80, "extra": 1}]
    decoded = Decoded([extended, {"a": 1}], format="telegraf")
    assert decoded.get_all("values") == [{"fields.idle": 80}]
    assert decoded.reasons == {1: "does not match --format telegraf"}
    assert Decoded([CPU], format="json").get_all("key") == [None]
    with pytest.raises(FarpointError, match="format='xml'"):
        Decoded([CPU], format="xml")


def test_invalid_items_give_one_rejection_and_spare_the_others():
    decoded = Decoded([b'a f=1\nbad\nb s="x"\nc f=2'])
    assert decoded.get_all("item") == [0, 3]
    assert decoded.reasons[0].endswith("(item 1, and 1 more)")


def test_prometheus_query_result():
    decoded = Decoded([{"metric": {"__name__": "up", "job": "a"}, "value": [SECONDS + 0.5, "3"]}])
    [record] = decoded.records
    assert (record["key"], record["values"]) == ("name=up,labels.job=a", {"value": 3})
    assert record["time"] == 1000 * SECONDS + 500


ATTRIBUTES = st.dictionaries(
    st.sampled_from(["a", "b", "é"]), st.text('x,=\\"', min_size=1) | st.integers(-9, 9), max_size=3
)


@settings(max_examples=25)
@given(ATTRIBUTES, ATTRIBUTES, st.floats(0, 1e12), st.integers(0, 2**53))
def test_otlp_matches_sdk(resource, attributes, real, integer):
    reader = InMemoryMetricReader()
    meter = MeterProvider([reader], Resource(resource), shutdown_on_exit=False).get_meter("lib")
    meter.create_gauge("gauge").set(real, attributes)
    meter.create_counter("counter").add(integer, attributes)
    meter.create_histogram("histogram").record(real, attributes)
    request = encode_metrics(reader.get_metrics_data())
    decoded = Decoded([request.SerializeToString(), encode_otlp_json(request)])
    labels = {f"resource.{name}": str(value) for name, value in resource.items()} | {"scope": "lib"}
    labels |= {f"attributes.{name}": str(value) for name, value in attributes.items()}
    expected_values = {
        "gauge": {"value": real},
        "counter": {"value": integer},
        "histogram": {"count": 1, "sum": real},
    }
    assert [(parse_labels(r["key"]), r["item"], r["values"]) for r in decoded.records] == 2 * [
        (labels | {"name": name}, item, values)
        for item, (name, values) in enumerate(expected_values.items())
    ]
    [point] = request.resource_metrics[0].scope_metrics[0].metrics[0].gauge.data_points
    assert decoded.records[0]["time"] == pytest.approx(point.time_unix_nano / 1e6, abs=1)


def test_otlp_labels_are_fields():
    sample = make_format_sample("otlp-json", 2)
    options = {"key": "host", "where": ("host=h2",), "include": ("name", "resource")}
    decoded = Decoded(sample.messages, **options)
    assert (decoded.get_all("key"), decoded.batch.filtered_count) == (["h2", "h2"], 2)
    assert decoded.records[0]["fields"] == {
        "name": "cpu.usage",
        "resource": {"service.name": "shop"},
    }


def test_senml_base_fields_apply_until_replaced():
    pack = [
        {"bn": "a/", "bt": SECONDS, "bv": 10},
        {"n": "x", "v": 1, "t": -5},
        {"bn": "b/", "n": "x", "v": 2, "bs": 100, "s": 7},
        {"bv": 0, "v": 3, "t": 0.25},
    ]
    next_pack = [{"n": "y", "v": 4, "t": -1}]
    unsupported = [
        [{"n": "z", "v": 1}, {"n": "z", "v": 1, "x_": 1}],
        [{"bver": 11, "n": "z", "v": 1}],
    ]
    decoded = Decoded([pack, next_pack, *unsupported])
    assert [(r["key"], r["item"], r["time"], r["values"]) for r in decoded.records] == [
        ("a/x", 1, 1000 * (SECONDS - 5), {"value": 11}),
        ("b/x", 2, 1000 * SECONDS, {"value": 12, "sum": 107}),
        ("b/", 3, 1000 * SECONDS + 250, {"value": 3}),
        ("y", 0, None, {"value": 4}),
    ]
    assert list(decoded.reasons) == [2, 3]


@settings(max_examples=50)
@given(
    st.integers(-(10**30), 10**30) | st.just(int.from_bytes(base64.b64decode("1234"), signed=True))
)
def test_decimals_are_correctly_rounded(unscaled):
    encoded = encode_decimal(unscaled)
    event = {"after": {"x": {"scale": 7, "value": encoded}}, "op": "c", "ts_ms": 1}
    decoded = Decoded([{"schema": ROW_SCHEMA, "payload": {"usage": encoded, "seen": 5}}, event])
    assert decoded.get_all("values") == [
        {"payload.usage": float(Decimal(f"{unscaled}e-2"))},
        {"after.x.value": float(Decimal(f"{unscaled}e-7"))},
    ]


def test_change_events_omit_metadata_and_old_rows():
    source = {"table": "t", "lsn": 7, "txId": 5, "ts_ms": 1000 * SECONDS}
    update = {"before": {"v": 1}, "after": {"v": 2}, "source": source, "op": "u", "ts_ms": 3}
    decoded = Decoded([update, update | {"after": None, "op": "d"}])
    [record] = decoded.records
    assert (record["key"], record["values"]) == ("source.table=t", {"after.v": 2})
    assert (record["time"], list(decoded.reasons)) == (1000 * SECONDS, [1])


@pytest.mark.parametrize("first_unscaled", [4_000, 400_000])
def test_decimal_without_scale_is_rejected(first_unscaled):
    rows = [{"amount": encode_decimal(first_unscaled + 37 * index)} for index in range(100)]
    with pytest.raises(FarpointError, match="decimal"):
        Decoded([{"after": row, "op": "c", "ts_ms": 1} for row in rows], columns=["after.amount"])
    assert Decoded(
        [{"mode": "idle"}, {"mode": "open"}] * 50, columns=["mode"]
    ).schema.text_column_count


@pytest.mark.parametrize("name", ["influx", "senml", "array", "otlp-json"])
def test_files_have_a_message_per_line(name, read_input):
    sample = make_format_sample(name)
    records = read_input(b"# comment\n" * (name == "influx") + b"\n".join(sample.messages))
    assert [point[0] for point in records.points] == [reading.value for reading in sample.readings]


def test_indented_senml_file_is_one_pack(read_input):
    pack = [{"bn": "d/", "n": "a", "v": 1}, {"n": "b", "v": 2}]
    assert read_input(json.dumps(pack, indent=1)).keys == ["d/a", "d/b"]
