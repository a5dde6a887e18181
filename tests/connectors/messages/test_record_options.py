"""Column sets, missing values, keys, `--where`, `--explode` and `--include`."""

import math
import pickle

import msgspec
import numpy as np
import pytest

from farpoint.connectors.messages.column_plans import MAX_LATE_COLUMNS
from farpoint.connectors.messages.json_decoder import MessageDecoder
from farpoint.connectors.messages.message_schema import MessageSchema
from farpoint.engine.errors import FarpointError
from support.message_schemas import Decoded, decode_batch, encode_messages, get_records

SAMPLE = [{"temp": 20 + index % 3 / 2} for index in range(100)]


def test_late_fields_are_columns_unless_their_names_have_a_role():
    late = {"hum": 50, "heap": 1.7e9, "uv_index": 3, "id": 7, "created_at": 1.7e12, "note": "x"}
    decoded = Decoded([SAMPLE[0] | late], SAMPLE)
    assert decoded.batch.column_sets == [("temp", "heap", "hum", "uv_index")]


def test_one_odd_first_message_decides_nothing():
    decoded = Decoded(SAMPLE[:1], [{"temp": "booting", "version": 2}, b"junk", [1, 2], *SAMPLE])
    assert decoded.schema.columns == ["temp"]
    assert decoded.get_all("values") == [{"temp": 20}]


def test_timestamp_alone_is_never_measured():
    sample = [{"timestamp": 1_772_409_600 + index, "state": "on"} for index in range(100)]
    with pytest.raises(FarpointError, match="only numeric columns are times"):
        Decoded(sample)
    decoded = Decoded([{"timestamp": 1_772_409_600}], SAMPLE)
    assert (decoded.records, decoded.reasons) == ([], {0: "no value"})


@pytest.mark.parametrize("columns", [None, ["a", "b"]])
@pytest.mark.parametrize(
    "missing", [{}, *({"b": b} for b in (None, math.nan, -math.inf, "n/a", -200))]
)
def test_on_missing(columns, missing):
    sample, options = [{"a": 1, "b": 2}], {"columns": columns, "missing": ["-200"]}
    messages = [{"a": 1} | missing, {"c": None} | missing]
    filled = Decoded(messages, sample, on_missing="fill", **options)
    assert (filled.get_all("values"), list(filled.reasons)) == ([{"a": 1}], [1])
    rejected = Decoded(messages, sample, on_missing="reject", **options)
    assert rejected.reasons[0].startswith("b: ")
    assert Decoded(messages, sample, **options).records == (rejected if columns else filled).records


def test_options_may_name_fields_that_the_sample_lacks():
    decoded = Decoded([{"hum": 5, "site": "x"}], SAMPLE, columns=["hum"], key="site")
    assert [(r["key"], r["values"]) for r in decoded.records] == [("x", {"hum": 5})]
    assert len(decoded.schema.warnings) == 2


def test_composite_keys_ignore_member_order_and_surrounding_spaces():
    tags = [{"a": "1", "b": "x,y"}, {"b": " x,y ", "a": 1}, {"a": "1,tags.b=x"}, None]
    messages = [{"v": 1, "tags": each} for each in tags]
    decoded = Decoded(messages, message_keys=[b"k"] * 4, key="@key,tags")
    assert decoded.get_all("key") == [
        *[r"@key=k,tags.a=1,tags.b=x\,y"] * 2,
        r"@key=k,tags.a=1\,tags.b\=x",
        "@key=k",
    ]
    assert decoded.schema.columns == ["v"]
    assert Decoded([{"v": 1, "k": k} for k in (" a", "a ", " ")], key="k").get_all("key") == [
        "a",
        "a",
        None,
    ]


@pytest.mark.parametrize(
    ("where", "expected_rows"),
    [
        (("kind=a,b",), [0, 1]),
        (("KIND!=a",), [1, 2, 3]),
        (("v>1", "v<=3"), [1, 2]),
        (("v=1",), [0]),
        (("kind=9007199254740993",), [2]),
    ],
)
def test_where_counts_other_records(where, expected_rows):
    messages = [{"kind": "a", "v": 1.0}, {"kind": "b", "v": "2"}, {"kind": 2**53 + 1, "v": 3}]
    decoded = Decoded([*messages, {"kind": 2**53, "v": 4}], columns=["v"], where=where)
    assert decoded.get_all("message") == expected_rows
    assert (decoded.batch.filtered_count, decoded.reasons) == (4 - len(expected_rows), {})


def test_exploded_records_inherit_outer_fields():
    values = [{"id": "x", "v": 1}, {"id": "y", "v": 2, "w": 3}]
    messages = [{"at": 1_772_409_600, "load": 9, "d": {"r": values}}, {"load": 9}]
    decoded = Decoded(messages, explode="d.r", key="d.r.id", time=["at"])
    assert [(r["key"], r["item"], r["time"], r["values"]) for r in decoded.records] == [
        ("x", 0, 1_772_409_600_000, {"load": 9, "d.r.v": 1}),
        ("y", 1, 1_772_409_600_000, {"load": 9, "d.r.v": 2, "d.r.w": 3}),
    ]
    assert "--explode" in decoded.reasons[1]


def test_included_fields_are_strict_json_on_one_line():
    message = '{"v": 1, "id": 12345678901234567890, "m": {\n"é": NaN, "x": 1.50}}'.encode()
    [fields] = Decoded([message], include=("id", "m", "absent")).batch.fields
    assert fields == '{"id":12345678901234567890,"m":{"é":null,"x":1.50},"absent":null}'


def test_one_message_cannot_claim_unbounded_memory():
    wide = {"e": [1] * (MAX_LATE_COLUMNS + 1)}
    assert "limit" in Decoded([wide], SAMPLE).reasons[0]
    exploded = {"e": [1] * 2_000, "r": [{"v": 1}] * 10_000}
    decoded = Decoded([exploded, {"r": [{"v": 1}]}], [{"r": [{"v": 1}]}], explode="r")
    assert (decoded.batch.points.shape, list(decoded.reasons)) == ((1, 1), [0])


def test_schema_of_first_release_keeps_its_columns_and_keys():
    stored = b'{"fields": [{"path": ["fields", "u"]}], "key_path": ["tags", "host"]}'
    schema = msgspec.json.decode(stored, type=MessageSchema)
    metric = {"name": "cpu", "tags": {"host": " a"}, "fields": {"u": 1, "late": 2}, "timestamp": 5}
    messages = encode_messages([metric, metric | {"fields": {"late": 2}}, b"cpu u=1"])
    batch = decode_batch(schema, messages)
    [record] = get_records(batch, schema)
    assert (record["key"], record["time"], record["values"]) == (" a", None, {"fields.u": 1})
    assert (batch.column_set_index, len(batch.rejects)) == (None, 2)


def test_decoder_can_be_pickled():
    decoder = pickle.loads(pickle.dumps(MessageDecoder(Decoded(SAMPLE, key=None).schema)))
    assert decoder.decode([b'{"temp": 3}'], np.zeros((1, 1), int)).points.tolist() == [[3]]
    assert len(decoder.decode([], np.zeros((0, 1), int)).points) == 0


def test_kafka_timestamps_fill_missing_times_and_resolve_repeated_hour():
    def decode_times(messages, timestamps, **options):
        decoder = MessageDecoder(Decoded(messages, key=None, **options).schema)
        source_ids = np.arange(len(messages))[:, np.newaxis]
        batch = decoder.decode(
            encode_messages(messages), source_ids, timestamps=np.array(timestamps)
        )
        return batch.times.tolist()

    assert decode_times([b"m f=1 1772409600", b"m f=1"], [5, 7]) == [1_772_409_600_000, 7]
    occurrences = [1_792_888_200_000, 1_792_891_800_000]
    messages = [{"v": 1, "at": "2026-10-25 02:30:00"}] * 2
    timestamps = [time + 900 for time in occurrences]
    assert decode_times(messages, timestamps, time=["at"], timezone="Europe/Berlin") == occurrences


def test_index_that_rises_within_each_message_key_is_excluded():
    messages = [{"v": index % 7, "pos": index // 2 + 500 * (index % 2)} for index in range(100)]
    assert Decoded(messages, message_keys=[b"a", b"b"] * 50).schema.columns == ["v"]
    assert Decoded(messages).schema.columns == ["v", "pos"]
