"""Kafka Connect's decimals: an unscaled big-endian two's complement integer, in base64."""

import binascii
import math
from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np

from farpoint.connectors.formats.record_group import combine_texts
from farpoint.connectors.tokenizer.json_tokens import decode_text, decode_texts
from farpoint.connectors.tokenizer.shapes import ROOT, Shape, ValueTable
from farpoint.connectors.tokenizer.token_kinds import NUMBER, NUMERIC_STRING, STRING
from farpoint.engine.arrays import Ints


def decode_decimal(text: str, scale: Any) -> float:
    """Return the correctly rounded value, or NaN if `text` or `scale` is invalid."""
    try:
        unscaled = int.from_bytes(binascii.a2b_base64(text, strict_mode=True), signed=True)
        return float(f"{unscaled}e{-int(scale)}") if text else math.nan
    except (ValueError, TypeError):
        return math.nan


def find_scaled_objects(shape: Shape) -> list[str]:
    """Return the fields that are Debezium's variable-scale decimals: `{"scale":, "value":}`."""
    names = (name.removesuffix(".scale") for name in shape.fields if name.endswith(".scale"))
    return [
        name
        for name in names
        if name.removeprefix("payload.") not in ("payload", "after")  # rows, not decimals
        and shape.get_kind(f"{name}.scale") == NUMBER
        and shape.get_kind(f"{name}.value") in (STRING, NUMERIC_STRING, NUMBER)
    ]


def decode_decimals(table: ValueTable, scales: Mapping[str, Any]) -> ValueTable:
    """Replace decimals with numbers: the fields in `scales`, and the variable-scale objects."""
    tokens = table.tokens
    scaled_objects = {name for shape in table.shapes for name in find_scaled_objects(shape)}

    def find_string_rows(field_tokens: Ints) -> Ints:
        return np.flatnonzero(np.isin(tokens.kinds[field_tokens], (STRING, NUMERIC_STRING)))

    for name, scale in scales.items():
        encoded = table.get_tokens(name)
        encoded = encoded[find_string_rows(encoded)]
        texts, codes = tokens.get_texts(encoded)
        numbers = np.fromiter(map(decode_decimal, decode_texts(texts), repeat(scale)), np.float64)
        tokens.set_numbers(encoded, numbers[codes])
    for name in scaled_objects:
        encoded, scale_tokens = (table.get_tokens(f"{name}.{part}") for part in ("value", "scale"))
        rows = find_string_rows(np.where(tokens.kinds[scale_tokens] == NUMBER, encoded, 0))
        pairs, codes = combine_texts(
            [tokens.get_texts(each[rows]) for each in (encoded, scale_tokens)]
        )
        numbers = np.array([decode_decimal(*map(decode_text, pair)) for pair in pairs])
        tokens.set_numbers(encoded[rows], numbers[codes])
    if not scales and not scaled_objects:
        return table
    return ValueTable.from_values(tokens, table.get_tokens(ROOT))
