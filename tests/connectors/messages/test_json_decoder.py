import json
import random

import msgspec
import numpy as np
import pyarrow as pa
import pytest

from farpoint.connectors.limits import MAX_MESSAGE_BYTES, MAX_NESTING_DEPTH
from farpoint.connectors.messages.json_decoder import MessageDecoder
from farpoint.connectors.messages.message_schema import MessageSchema
from farpoint.connectors.messages.result_encoder import ResultEncoder
from farpoint.engine.errors import FarpointError
from farpoint.engine.results import Reports, Windows
from support.message_schemas import infer_message_schema

VALID_MESSAGE = b'{"a": 1, "e": [2, 3]}'


def decode_messages(messages, columns=None, key=None, message_keys=(), sample=None):
    decoder = MessageDecoder(infer_message_schema(sample or messages, columns, key))
    source_ids = np.arange(len(messages))[:, np.newaxis]
    return decoder.decode(pa.array(messages, pa.binary()), source_ids, message_keys)


def get_row_keys(batch):
    assert len(set(batch.keys)) == len(batch.keys)
    return [batch.keys[index] for index in batch.key_index]


def test_mostly_numeric_fields_are_selected_by_default():
    typical_message = (
        b'{"id": 7, "a": {"b": "1.5"}, "on": true, "e": [1, 2], "x.y": 3, "note": "hi"}'
    )
    sample = [
        b'{"id": 7, "a": {"b": null}, "note": 1}',
        None,
        b"junk",
        typical_message,
        typical_message,
    ]
    message_schema = infer_message_schema(sample, None, "ID")
    assert message_schema.columns == ["a.b", "e[0]", "e[1]", "x.y"]
    assert message_schema.excluded_columns == ("note", "on")
    assert (
        msgspec.json.decode(msgspec.json.encode(message_schema), type=MessageSchema)
        == message_schema
    )
    assert decode_messages(sample, key="id").points.tolist() == [[1.5, 1, 2, 3]] * 2


def test_named_columns_are_used_without_sample():
    batch = decode_messages([b'{"a": {"b": 2}, "k": "x"}'], ["a.b"], "k", sample=[None])
    assert (batch.points.tolist(), get_row_keys(batch)) == ([[2]], ["x"])
    with pytest.raises(FarpointError, match="--columns"):
        infer_message_schema([], None, None)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (None, "tombstone"),
        (b"true", "not an object"),
        (b'{"a": 1', "truncated"),
        (VALID_MESSAGE + VALID_MESSAGE, "malformed JSON at byte 21"),
        (b'{"e": [2, 3]}', "a: no value"),
        (b'{"a": 1, "e": [2, null]}', "e[1]: no value"),
        (b'{"a": true, "e": [2, 3]}', "'true' is not a finite number"),
        (b'{"a": "1,234", "e": [2, 3]}', "may be 1234 or 1.234"),
        (b'{"a": 1, "e": [2]}', "length"),
        (
            b'{"z": '
            + b"[" * MAX_NESTING_DEPTH
            + b"]" * MAX_NESTING_DEPTH
            + b","
            + VALID_MESSAGE[1:],
            "nested deeper",
        ),
        (b"[" * 1_000_000, "128 levels"),
        (VALID_MESSAGE + b" " * MAX_MESSAGE_BYTES, "larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_message_does_not_affect_batch(message, reason):
    batch = decode_messages([VALID_MESSAGE, message, VALID_MESSAGE], ["a", "e"])
    assert (batch.points.tolist(), batch.source_ids.tolist()) == ([[1, 2, 3]] * 2, [[0], [2]])
    [reject] = batch.rejects
    assert reject.source_id == (1,)
    assert reason in reject.reason


def test_nesting_limit_ignores_strings_and_flat_lists():
    message = json.dumps({"a": 1, "text": '"[' * 500, "rows": [[]] * 500}).encode()
    assert decode_messages([message], ["a"]).points.tolist() == [[1]]


def test_keys_preserve_their_notation():
    values = [b'"007"', b"7", b'"7"', b"1.50", b"true", b"1", b"null"]
    batch = decode_messages(
        [*(b'{"a": 1, "k": {"id": %s}}' % value for value in values), VALID_MESSAGE], key="k.id"
    )
    assert get_row_keys(batch) == ["007", "7", "7", "1.50", "true", "1", None, None]


def test_null_object_yields_no_key_and_empty_text():
    messages = [
        b'{"a": 1, "k": %s}' % key_json
        for key_json in (b'{"m": {"id": "x"}}', b'{"m": null}', b"null")
    ]
    assert get_row_keys(decode_messages(messages, key="k.m.id")) == ["x", None, None]
    batch = decode_messages(messages, ["a", "k.m.id:text"])
    assert [batch.texts[int(code)] for code in batch.points[:, 1]] == ["x", "", ""]


def test_variable_length_list_is_excluded_by_default():
    messages = [
        json.dumps({"a": 0.5, "tags": [1] * (index % 3 + 1)}).encode() for index in range(9)
    ]
    assert decode_messages(messages).points.tolist() == [[0.5]] * 9


def test_too_many_fields_raise_error():
    with pytest.raises(FarpointError, match="at most 16,384"):
        infer_message_schema([json.dumps(dict.fromkeys(range(40_000), 1)).encode()], None, None)


def test_message_keys_stay_aligned_after_rejection():
    batch = decode_messages(
        [VALID_MESSAGE, b"{", VALID_MESSAGE, VALID_MESSAGE],
        key="@key",
        message_keys=[b"x", b"y", None, b"\xff"],
    )
    assert get_row_keys(batch) == ["x", None, "\\xff"]


def test_numbers_are_correctly_rounded_next_to_invalid_messages():
    rng = random.Random(0)
    texts = ["9007199254740993", "2.2250738585072011e-308", "1" + "0" * 30, "007", "+.5"]
    texts += [f"{rng.randrange(10**25)}e{rng.randint(-330, 280)}" for _ in range(2_000)]
    quoted = [b'{"a": "%s"}' % text.encode() for text in texts]
    unquoted = [b'{"a": %s}' % text.encode() for text in texts[:3] + texts[5:]]
    mixed_with_invalid = [
        message for valid_message in quoted + unquoted for message in (valid_message, b"{")
    ]
    expected = [[float(text)] for text in texts + texts[:3] + texts[5:]]
    assert decode_messages(quoted + unquoted).points.tolist() == expected
    assert decode_messages(mixed_with_invalid).points.tolist() == expected


def test_results_match_documented_json():
    ones = np.array([1])
    values, shares, usual_values = np.array([0.1, 1, 7]).reshape(3, 1, 1)
    scores, source_ids = np.array([np.inf]), ones[:, None]
    reports = Reports(
        ["k"], ones, ones, scores, ones, values, source_ids, shares, usual_values, ones
    )
    encoder = ResultEncoder(['a"b'], ["offset"], {"topic": "t"})
    assert list(map(json.loads, encoder.encode(reports))) == [
        {
            "key": "k",
            "position": 1,
            "cause": "arrival",
            "score": 1.7976931348623157e308,
            "neighbors": 1,
            "values": {'a"b': 0.1},
            "source": {"topic": "t", "offset": 1},
            "explanation": [{"column": 'a"b', "share": 1, "usual": 7}],
        }
    ]
    columns = map(np.array, ([0, 5], [9, 14], [0, 0, 2], [6, 8]))
    windows = Windows([None, "k"], *columns, is_partial=np.ones(2, bool), triggers=np.arange(2))
    assert list(map(json.loads, encoder.encode(windows))) == [
        {"key": None, "start": 0, "end": 9, "outliers": [], "partial": True},
        {"key": "k", "start": 5, "end": 14, "outliers": [6, 8], "partial": True},
    ]
