"""Tells the user about columns that the first records did not have."""

from collections.abc import Sequence

from farpoint.connectors.text import format_names
from farpoint.operators.pipeline.key_layouts import MAX_ADDED_COLUMNS, LayoutChange

_MAX_NOTICE_COUNT = 100
_MAX_KEY_LENGTH = 100


def format_new_columns(names: Sequence[str]) -> str:
    return f"Using the new {'column' if len(names) == 1 else 'columns'} {format_names(names)}"


class ColumnNotices:
    """Collects one notice for each new column, up to a limit."""

    def __init__(self, known_columns: Sequence[str]) -> None:
        self._known_columns = set(known_columns)
        self._pending: list[str] = []
        self._notice_count = 0
        self._has_reported_truncation = False

    def add_change(self, change: LayoutChange) -> None:
        names = [name for name in change.new.columns if name not in self._known_columns]
        if names and self._notice_count < _MAX_NOTICE_COUNT:
            self._known_columns.update(names)
            self._notice_count += 1
            key = change.keys[0]
            key_text = "" if key is None else f", from key {key[:_MAX_KEY_LENGTH]}"
            self._pending.append(f"{format_new_columns(names)}{key_text}.")

    def add_truncation(self) -> None:
        if not self._has_reported_truncation:
            self._has_reported_truncation = True
            self._pending.append(
                f"A key has reached the limit of {MAX_ADDED_COLUMNS:,} columns, or of its window's "
                "size, so its further columns are ignored. Select columns with --columns."
            )

    def take_notices(self) -> list[str]:
        notices, self._pending = self._pending, []
        return notices
