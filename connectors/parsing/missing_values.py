"""Sentinel values, such as -200, that represent a missing value."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from farpoint.connectors.parsing.number_parser import is_placeholder, parse_candidates, parse_number
from farpoint.connectors.record_batch import RecordBatch, factorize_values


class MissingValueMarkers:
    """A set of markers. Numbers match in any notation, and text matches case-insensitively."""

    def __init__(self, markers: Sequence[str]) -> None:
        self._texts = {marker.strip().casefold() for marker in markers}
        self.numbers = {
            parse_number(marker) for marker in markers if "." in parse_candidates(marker)
        }

    def __bool__(self) -> bool:
        return bool(self._texts)

    def __contains__(self, value: object) -> bool:
        if isinstance(value, str):
            numbers = parse_candidates(value).values() if self.numbers else ()
            return value.casefold() in self._texts or not self.numbers.isdisjoint(numbers)
        return type(value) in (int, float) and value in self.numbers

    def is_missing(self, text: str) -> bool:
        """Return whether `text` is a marker, empty, or a placeholder such as n/a."""
        return is_placeholder(text) or (bool(self) and text in self)

    def apply(
        self, batch: RecordBatch, columns: Sequence[str], text_column_count: int
    ) -> RecordBatch:
        """Reject rows that contain a numeric marker, and replace text markers with ""."""
        if not self:
            return batch
        numeric_column_count = len(columns) - text_column_count
        is_marker = np.isin(batch.points[:, :numeric_column_count], list(self.numbers))
        reasons = {}
        for row in np.flatnonzero(is_marker.any(axis=1)).tolist():
            column = int(is_marker[row].argmax())
            marker = batch.points[row, column]
            reasons[row] = f"{columns[column]}: {marker:g} is a missing-value marker"
        if text_column_count:
            texts, codes = factorize_values(["" if text in self else text for text in batch.texts])
            batch.points[:, numeric_column_count:] = codes[
                batch.points[:, numeric_column_count:].astype(np.int64)
            ]
            batch = batch._replace(texts=texts)
        return batch.reject_rows(reasons | batch.find_blank_rows(text_column_count))

    def replace_with_nulls(self, message: bytes) -> bytes:
        """Return the JSON message with every marker replaced by null."""
        with suppress(ValueError):
            value = msgspec.json.decode(message)
            if (replaced := self._replace_markers(value)) != value:
                return msgspec.json.encode(replaced)
        return message

    def _replace_markers(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._replace_markers(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self._replace_markers, value))
        return None if value in self else value
