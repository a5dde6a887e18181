"""Distinguish files of messages from tables, without loading the decoder."""

import re
from collections.abc import Sequence

_NAME = rb"(?:\\[ ,=]|[^ ,=])++"
_FIELD = _NAME + rb'=(?:"(?:\\.|[^"\\])*+"|[-+.\w]++)'
_LINE_PROTOCOL = re.compile(
    rb"\s*+%b(?:,%b=%b)*+ ++%b(?:,%b)*+(?: ++-?\d++)?\s*+" % (_NAME, _NAME, _NAME, _FIELD, _FIELD)
)


def has_message_lines(lines: Sequence[bytes]) -> bool:
    """Return whether at least half of the nonempty `lines` are JSON containers or line protocol."""
    json_count = sum(line.lstrip().startswith(b"{") or is_json_array(line) for line in lines)
    return 2 * json_count >= len(lines) or is_line_protocol(lines)


def is_json_array(line: bytes) -> bool:
    line = line.strip()
    return line.startswith(b"[") and line.endswith(b"]")


def is_line_protocol(lines: Sequence[bytes]) -> bool:
    data_lines = [line for line in lines if not line.lstrip().startswith(b"#")]
    return 2 * sum(bool(_LINE_PROTOCOL.fullmatch(line)) for line in data_lines) > len(data_lines)
