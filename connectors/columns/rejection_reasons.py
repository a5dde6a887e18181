"""Find the most common reason for rejecting records, and its remedy."""

import re
from collections import Counter
from collections.abc import Iterable

from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.connectors.record_batch import NO_VALUE_REASON

_MAX_GROUP_COUNT = 1_000
_MAX_REASON_LENGTH = 300
_QUOTED_TEXT_OR_NUMBER = re.compile(r"'[^']*'|\"[^\"]*\"|\b\d+")


class RejectionReasons:
    """Counts reasons. Those that differ only in quoted values or in numbers form one group."""

    def __init__(self, reasons: Iterable[str] = ()) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self.add_reasons(reasons)

    def add_reasons(self, reasons: Iterable[str]) -> None:
        for reason, count in Counter(reasons).items():
            group = _QUOTED_TEXT_OR_NUMBER.sub("", reason[:_MAX_REASON_LENGTH])
            if group in self._examples or len(self._examples) < _MAX_GROUP_COUNT:
                self._examples.setdefault(group, reason)
                self._counts[group] += count

    def format_most_common(self, options: ColumnOptions) -> str:
        """Return an example from the largest group and its remedy, or "" if there is none."""
        if not self._counts:
            return ""
        reason = self._examples[self._counts.most_common(1)[0][0]].removesuffix(".")
        return f"Most common reason: {reason}. {_format_remedy(reason, options)}"


def _format_remedy(reason: str, options: ColumnOptions) -> str:
    if f": {NO_VALUE_REASON}" in reason and not options.fills_missing_values:
        fill_text = ", pass --on-missing fill" if options.allows_column_sets else ""
        return f"Check --columns{fill_text}, or select the complete records with --where."
    time_text = "--time, --date-order, " if options.time else ""
    return f"Check {time_text}--columns and --format, or exclude such records with --where."
