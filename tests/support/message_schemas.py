"""Shorthand for inferring a message schema and decoding messages with it."""

import json

import numpy as np
import pyarrow as pa

from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.connectors.messages.json_decoder import MessageDecoder
from farpoint.connectors.messages.schema_inference import infer_topic_schema
from farpoint.connectors.record_batch import NO_TIME


def infer_message_schema(
    sample, columns=None, key="", text_rule="named", message_keys=(), **options
):
    """`key` is comma-separated. None means no key, and "" the default key."""
    names = ("none",) if key is None else tuple(filter(None, key.split(",")))
    return infer_topic_schema(
        sample, ColumnOptions(columns, names, text_rule, **options), message_keys
    )


def encode_messages(values):
    """Encode as JSON the values that are not bytes or None."""
    return [
        value if isinstance(value, bytes | None) else json.dumps(value).encode() for value in values
    ]


def decode_batch(schema, messages, message_keys=None):
    source_ids = np.arange(len(messages))[:, np.newaxis]
    keys = message_keys or [None] * len(messages)
    return MessageDecoder(schema).decode(pa.array(messages, pa.binary()), source_ids, keys)


def get_records(batch, schema):
    """Return a dictionary per record. Its `values` omit the missing values."""
    records = []
    for row, point in enumerate(batch.points.tolist()):
        columns = schema.columns
        if batch.column_set_index is not None:
            columns = batch.column_sets[batch.column_set_index[row]]
            assert np.isnan(point[len(columns) :]).all()
        values = {
            name: value for name, value in zip(columns, point, strict=False) if not np.isnan(value)
        }
        for name in schema.columns[len(schema.columns) - schema.text_column_count :]:
            values[name] = batch.texts[int(values[name])]
        records.append(
            {
                "message": int(batch.source_ids[row, 0]),
                "item": -1 if batch.items is None else int(batch.items[row]),
                "key": batch.keys[batch.key_index[row]],
                "time": None
                if batch.times is None or batch.times[row] == NO_TIME
                else int(batch.times[row]),
                "values": values,
                "fields": None if batch.fields is None else json.loads(batch.fields[row]),
            }
        )
    assert len(set(batch.keys)) == len(batch.keys)
    return records


class Decoded:
    """The result of decoding `values`, with the schema of `sample` or of `values` themselves."""

    def __init__(self, values, sample=None, message_keys=None, **options):
        messages = encode_messages(values)
        self.schema = infer_message_schema(
            encode_messages(sample or messages), message_keys=message_keys or (), **options
        )
        self.batch = decode_batch(self.schema, messages, message_keys)
        self.records = get_records(self.batch, self.schema)
        self.reasons = {row: reason for (row,), reason in self.batch.rejects}

    def get_all(self, name):
        return [record[name] for record in self.records]
