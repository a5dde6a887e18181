"""The text of a key that has several parts, such as `host=a,metric=cpu`."""

import re
from collections.abc import Mapping

_SPECIAL_CHARACTER = re.compile(r"[\\,=]")
_ESCAPED_CHARACTER = re.compile(r"\\(.)")
_TEXT = r"(?:[^\\,=]|\\[\\,=])*+"
_LABEL = re.compile(rf"({_TEXT})=({_TEXT})")
_COMPOSITE_KEY = re.compile(rf"{_LABEL.pattern}(?:,{_LABEL.pattern})*+")


def format_composite_key(labels: Mapping[str, str]) -> str:
    r"""Join `labels` in their order. Distinct labels give distinct keys.

    >>> print(format_composite_key({"host": "a", "path": "x,y"}))
    host=a,path=x\,y
    """
    return ",".join(f"{_escape(name)}={_escape(value)}" for name, value in labels.items())


def parse_labels(key: str | None) -> dict[str, str] | None:
    """Return the labels of a composite key, or None for any other key."""
    if key is None or "=" not in key or not _COMPOSITE_KEY.fullmatch(key):
        return None
    return {_unescape(name): _unescape(value) for name, value in _LABEL.findall(key)}


def _escape(text: str) -> str:
    return _SPECIAL_CHARACTER.sub(r"\\\g<0>", text)


def _unescape(text: str) -> str:
    return _ESCAPED_CHARACTER.sub(r"\1", text)
