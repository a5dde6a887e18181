"""Determine each record's key: from its fields, its format's series, or its Kafka message."""

from contextlib import suppress
from operator import attrgetter

import msgspec
import numpy as np
import pyarrow as pa

from farpoint.connectors.columns.selection import MESSAGE_KEY
from farpoint.connectors.composite_keys import format_composite_key
from farpoint.connectors.formats.labels import flatten_labels, format_key
from farpoint.connectors.formats.record_group import RecordGroup, combine_texts
from farpoint.connectors.messages.avro_transcoder import AvroTranscoder
from farpoint.connectors.messages.message_schema import MessageSchema
from farpoint.connectors.messages.message_tokenizer import Payloads, to_list
from farpoint.connectors.record_batch import factorize_values, make_single_key, merge_keys
from farpoint.connectors.schemas.wire_format import MessageHeaders, find_schema_headers
from farpoint.connectors.tokenizer.bounded_cache import BoundedCache
from farpoint.connectors.tokenizer.json_tokens import Texts, decode_text, decode_texts
from farpoint.connectors.tokenizer.spans import Spans
from farpoint.engine.arrays import Ints, Key

type Keys = tuple[list[Key], Ints]


class KeyReader:
    def __init__(self, schema: MessageSchema) -> None:
        self._schema = schema
        self._field_keys = BoundedCache(
            self._make_field_key, lambda texts: 2 * sum(map(len, texts))
        )

    def read(self, group: RecordGroup, message_keys: Keys | None) -> Keys:
        """Return distinct keys and each record's index into them."""
        schema = self._schema
        if schema.key_path is not None:
            return merge_keys(*read_text_column(group, ".".join(schema.key_path)))
        keys, key_index = message_keys or make_single_key(group.row_count)
        if message_keys:
            key_index = key_index[group.values.message_rows]
        if schema.key_fields:
            columns = [
                Texts(list(map(msgspec.json.encode, keys)), key_index)
                if name == MESSAGE_KEY
                else group.get_texts(name)
                for name in schema.key_fields
            ]
            texts, index = combine_texts(columns)
            return merge_keys(list(map(self._field_keys.__getitem__, texts)), index)
        if not schema.uses_series_key or group.layout.series is None:
            return keys, key_index
        series, index = group.series
        series_keys = list(map(attrgetter("key"), series))
        if None in series_keys:  # these records fall back to the message key
            has_key = np.array([key is not None for key in series_keys])[index]
            index, series_keys = (
                np.where(has_key, index, key_index + len(series)),
                series_keys + keys,
            )
        return merge_keys(series_keys, index)

    def _make_field_key(self, texts: tuple[bytes, ...]) -> Key:
        values = list(map(decode_text, texts))
        labels = flatten_labels(dict(zip(self._schema.key_fields, values, strict=True)))
        if labels and (len(values) > 1 or isinstance(values[0], dict)):
            return format_composite_key(labels)
        return next(iter(labels.values()), None)


def read_text_column(group: RecordGroup, name: str) -> Keys:
    """Return the field's texts, which may repeat, and each record's index into them."""
    texts, codes = group.get_texts(name)
    return list(map(format_key, decode_texts(texts))), codes


def decode_message_keys(
    message_keys: Payloads,
    transcoder: AvroTranscoder | None = None,
    headers: MessageHeaders | None = None,
) -> Keys:
    """Decode Kafka message keys to text. Bytes that are not valid UTF-8 are escaped."""
    if transcoder is None and isinstance(message_keys, pa.Array) and not message_keys.null_count:
        spans = Spans.from_strings(message_keys)
        first_rows, key_index = spans.factorize()
        with suppress(ValueError):
            return to_list(spans.take(first_rows).to_arrow().cast(pa.large_string())), key_index
    if isinstance(message_keys, pa.Array) and message_keys.null_count == len(message_keys):
        return make_single_key(len(message_keys))
    if transcoder is not None and find_schema_headers(headers, is_key=True):
        # Equal bytes may have different schemas.
        distinct_values, key_index = to_list(message_keys), np.arange(len(message_keys))
    else:
        (distinct_values, key_index), headers = factorize_values(to_list(message_keys)), None
    keys = [
        None if key is None else key.decode(errors="backslashreplace") for key in distinct_values
    ]
    if transcoder is not None:
        for index, key in enumerate(transcoder.to_json(distinct_values, headers, is_key=True)[0]):
            if key is not distinct_values[index]:
                with suppress(ValueError, RecursionError):
                    keys[index] = format_key(msgspec.json.decode(key))
    return merge_keys(keys, key_index)
