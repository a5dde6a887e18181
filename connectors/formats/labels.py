"""Convert JSON values to key text and to the labels of composite keys."""

import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from farpoint.engine.arrays import Key

type Labels = Mapping[str, str]


def format_key(value: object) -> Key:
    """Format a field's value as text. Records without a value share the key None."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    return None if value is None else msgspec.json.encode(value).decode()


def flatten_labels(fields: Mapping[str, Any]) -> dict[str, str]:
    """Return the fields as text, without surrounding spaces, and omit those that are null or empty.

    An object stands for its members, sorted by name, so that their order does not change a key.
    """
    return {name: text for item in fields.items() for name, text in _iter_labels(*item)}


def _iter_labels(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for member in sorted(value):
            yield from _iter_labels(f"{name}.{member}", value[member])
    elif text := (format_key(value) or "").strip():
        yield name, text
