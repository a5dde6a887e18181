"""Parse regional number formats: 1234.5, 1234,5, 1,234.5, 1.234,5, 1 234,5 or (12.5)."""

import math
import re
import unicodedata
from typing import NamedTuple


class NumberStyle(NamedTuple):
    """An input's decimal mark. The other mark is a thousands separator only if `is_certain`."""

    mark: str = "."
    is_certain: bool = False


def _compile_number_pattern(mark: str, group_separator: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{group_separator} '\u2019])\d{{3}}(?:\1\d{{3}})*"
    fraction = rf"(?:[{mark}]\d*)?"
    ungrouped = rf"(?:\d+{fraction}|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    return re.compile(rf"[+-]?(?:{ungrouped}|{grouped}{fraction})", re.ASCII)


_SIMPLE_NUMBER = re.compile(r"-?\d++(?!\.\d{3}$)(\.\d+)?", re.ASCII)
_ACCOUNTING_NEGATIVE = re.compile(r"\((\d.*)\)|(\d.*)-")
_PATTERN_BY_MARK = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_MISSING_PLACEHOLDER = re.compile(r"|[-?.]+|n/?a|[+-]?nan|null|none|#[a-z/0]+[!?]?", re.IGNORECASE)
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)


def parse_candidates(text: str) -> dict[str, float]:
    """Return the value of `text` for each decimal mark under which it is a valid number."""
    if simple_match := _SIMPLE_NUMBER.fullmatch(text):  # fast path for most cells
        return dict.fromkeys("." if simple_match[1] else ".,", float(text))
    text = unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")
    if negative_match := _ACCOUNTING_NEGATIVE.fullmatch(text):
        text = f"-{negative_match[1] or negative_match[2]}"
    candidates = {}
    for mark, pattern in _PATTERN_BY_MARK.items():
        if match := pattern.fullmatch(text):
            ungrouped = text.replace(match[1], "") if match[1] else text
            candidates[mark] = float(ungrouped.replace(mark, "."))
    return candidates


def is_non_numeric_text(text: str) -> bool:
    """Return whether `text` is neither a number nor a common placeholder such as n/a."""
    return not (parse_candidates(text) or is_placeholder(text) or _INFINITY.fullmatch(text))


def is_placeholder(text: str) -> bool:
    """Return whether `text` is empty, or a common notation for a missing value, such as n/a."""
    return bool(_MISSING_PLACEHOLDER.fullmatch(text))


def parse_number(text: str, style: NumberStyle = NumberStyle()) -> float:  # noqa: B008
    """Parse a finite number. Raise ValueError if `text` is empty, invalid or ambiguous."""
    candidates = parse_candidates(text)
    if len(set(candidates.values())) > 1 and not style.is_certain and style.mark not in text:
        raise ValueError(f"{text.strip()!r} may be {candidates['.']:g} or {candidates[',']:g}")
    value = candidates.get(style.mark, next(iter(candidates.values()), math.nan))
    if not math.isfinite(value):
        raise ValueError(f"{text[:40]!r} is not a finite number" if text.strip() else "no value")
    return value
