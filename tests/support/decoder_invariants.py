"""Checks that must hold for any messages, valid or not."""

import random

import msgspec

from support.format_samples import FORMATS, make_format_sample
from support.message_schemas import decode_batch, get_records, infer_message_schema

OPTION_SETS = [
    {},
    {"on_missing": "reject", "missing": ["0"]},
    {"key": "name,tags,@key", "include": ("name", "value", "host"), "where": ("name!=x",)},
    {"columns": ["value", "usage"], "on_missing": "fill", "time": ["timestamp"]},
    {"columns": ["usage", "name:text"], "key": "host"},
    {"explode": "metrics", "key": "metrics.tags"},
    *({"format": name} for name in ("influx", "otlp", "senml", "debezium", "prometheus")),
]


def make_corpus():
    """Return a few valid messages of each format."""
    messages = [message for name in FORMATS for message in make_format_sample(name, 2).messages]
    return [
        *messages,
        b"cpu,host=a usage=1\ncpu,host=b usage=2,idle=3 1772409600",
        b'{"metric": {"__name__": "up", "job": "a"}, "value": [1772409600.5, "1"]}',
        b'[{"usage": 1, "e": [1, 2]}, {"usage": 2, "motor": {"rpm": 3}}]',
        b'{"after": {"x": {"scale": 2, "value": "ECo="}}, "op": "c", "ts_ms": 1772409600000}',
        b'[{"bn": "d/", "bv": 1, "bs": 2, "bver": 10}, {"n": "a", "v": 1, "s": 2, "t": -5}]',
    ]


def make_schemas(corpus):
    sample = random.Random(0).sample(corpus, len(corpus))
    return [infer_message_schema(sample, **options) for options in OPTION_SETS]


def check_batch_independence(schema, messages):
    """Check that each message decodes in a batch as it does alone, and to encodable text."""
    batch = decode_batch(schema, messages)
    records, rejects, filtered_count = [], [], 0
    for row, message in enumerate(messages):
        single = decode_batch(schema, [message])
        records += (record | {"message": row} for record in get_records(single, schema))
        rejects += (((row,), reason) for _, reason in single.rejects)
        filtered_count += single.filtered_count
    for actual, expected in zip(get_records(batch, schema), records, strict=True):
        assert actual == expected, (actual, expected, messages[actual["message"]])
    assert batch.rejects == rejects, set(batch.rejects) ^ set(rejects)
    assert batch.filtered_count == filtered_count
    msgspec.json.encode([batch.keys, batch.column_sets, batch.texts, batch.rejects])
