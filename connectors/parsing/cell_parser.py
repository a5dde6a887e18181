"""Parse the cells of a table's numeric column. NaN is a missing value."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from farpoint.connectors.arrow_conversion import encode_keys, to_bool_mask, to_float_array
from farpoint.connectors.parsing.missing_values import MissingValueMarkers
from farpoint.connectors.parsing.number_parser import NumberStyle, parse_candidates, parse_number
from farpoint.connectors.parsing.units import convert_unit, split_quantity
from farpoint.engine.arrays import Floats

_JSON_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_PADDED_INTEGER = re.compile(r"[0+][0-9]+")


class ParsedNumbers(NamedTuple):
    values: Floats  # one value or one list per row; NaN if it is missing or invalid
    errors: dict[int, str]  # the reason for each invalid row


class CellParser(NamedTuple):
    """The number format of one column. Values in other units are converted to `unit`."""

    style: NumberStyle
    markers: MissingValueMarkers
    unit: str | None = None

    def parse_text(self, text: str) -> float:
        """Return the number, or NaN for a missing value. Raise ValueError for any other text.

        A numeric marker is returned as a number, as in the bulk parsers.
        """
        if self.markers.is_missing(text) and not parse_candidates(text):
            return math.nan
        number, unit = split_quantity(text) if self.unit else (text, None)
        value = parse_number(number, self.style)
        if unit is None or self.unit is None or unit == self.unit:
            return value
        return value if value in self.markers else convert_unit(value, unit, self.unit)

    def parse_texts(self, texts: Sequence[str | None]) -> ParsedNumbers:
        values, errors = np.full(len(texts), np.nan), {}
        for row, text in enumerate(texts):
            try:
                values[row] = self.parse_text((text or "").strip())
            except ValueError as error:
                errors[row] = str(error)
        return ParsedNumbers(values, errors)

    def parse_array(self, array: pa.Array) -> ParsedNumbers:
        """Parse strings: plain numbers in bulk, and every other distinct text once."""
        import pyarrow.compute as pc

        mark, numbers = self.style.mark, pc.ascii_trim_whitespace(array)
        if self.unit:
            without_unit = pc.replace_substring(numbers, self.unit, "", max_replacements=1)
            numbers = pc.if_else(
                pc.ends_with(numbers, self.unit), pc.ascii_rtrim(without_unit, " "), numbers
            )
        is_plain = pc.and_kleene(
            pc.match_substring_regex(numbers, rf"^-?\d+([{mark}]\d+)?([eE][+-]?\d+)?$"),
            numbers.is_valid(),
        )
        plain_numbers = numbers.filter(is_plain)
        if mark != ".":
            plain_numbers = pc.replace_substring(plain_numbers, mark, ".")
        values, plain_mask = np.empty(len(array)), to_bool_mask(is_plain)
        values[plain_mask] = to_float_array(plain_numbers.cast(pa.float64()))
        if plain_mask.all():
            return ParsedNumbers(values, {})
        rows = np.flatnonzero(~plain_mask)
        texts, codes = encode_keys(array.filter(pc.invert(is_plain)), lambda text: text)
        distinct_values, errors = self.parse_texts(texts)
        values[rows] = distinct_values[codes]
        is_invalid = np.isin(codes, list(errors))
        reasons = map(errors.__getitem__, codes[is_invalid].tolist())
        return ParsedNumbers(values, dict(zip(rows[is_invalid].tolist(), reasons, strict=True)))

    def to_json_value(self, cell: str, *, is_numeric: bool) -> object:
        """Convert a cell, keeping its notation if it is valid JSON: any column may be a key."""
        verbatim_pattern = _JSON_NUMBER if self.style.mark == "." else _JSON_INTEGER
        if verbatim_pattern.fullmatch(cell):
            return msgspec.Raw(cell) if math.isfinite(float(cell)) else cell
        if is_numeric and not _PADDED_INTEGER.fullmatch(cell):
            with suppress(ValueError):
                if not math.isnan(value := self.parse_text(cell)):
                    return value
        return cell or None
