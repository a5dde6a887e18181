"""Apply the conditions of `--where` to decoded records."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from farpoint.connectors.columns.conditions import Condition
from farpoint.connectors.formats.labels import format_key
from farpoint.connectors.formats.record_group import RecordGroup
from farpoint.connectors.tokenizer.json_tokens import decode_texts
from farpoint.connectors.tokenizer.token_kinds import NUMBER


class RecordFilter:
    def __init__(self, where: Sequence[str]) -> None:
        self._conditions = list(map(Condition.parse, where))

    def apply(self, group: RecordGroup) -> RecordGroup:
        """Return the records that satisfy every condition."""
        for condition in self._conditions:
            group = group.take(np.flatnonzero(_match_records(condition, group)))
        return group


def _match_records(condition: Condition, group: RecordGroup) -> NDArray[np.bool_]:
    """Compare a JSON number as a number, and any other value as text."""
    tokens = group.get_tokens(condition.field)
    numbers = group.tokens.numbers[tokens]
    is_match = condition.match_numbers(numbers)
    is_text = group.tokens.kinds[tokens] != NUMBER
    if condition.comparison in ("=", "!="):
        is_text |= np.abs(numbers) >= 2**53  # IDs that a float cannot distinguish
    if len(rows := np.flatnonzero(is_text)):
        texts, codes = group.take(rows).get_texts(condition.field)
        is_match[rows] = condition.match_texts(map(format_key, decode_texts(texts)))[codes]
    return is_match
