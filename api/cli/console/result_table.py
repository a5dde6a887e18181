"""Result output, as a table or as JSON Lines."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from farpoint.connectors.messages.result_encoder import MIN_MAIN_COLUMN_SHARE, ColumnContribution
from farpoint.formatting import escape_control_characters

_MAX_CELL_ITEMS = 8  # of a list or an object
_MAX_EXPLAINED_COLUMNS = 3
_MIN_WIDTHS = {"key": 10, "position": 9, "cause": 7, "score": 9, "start": 9, "end": 9}


class ResultPrinter:
    """Prints JSON messages incrementally: as a table on a terminal, otherwise as JSON Lines."""

    def __init__(self) -> None:
        self._is_terminal = sys.stdout.isatty()
        self._widths: dict[str, int] = {}

    def write(self, messages: Sequence[bytes]) -> None:
        if not messages:
            return
        if self._is_terminal:
            sys.stdout.write("".join(f"{line}\n" for line in self._format_lines(messages)))
        else:
            sys.stdout.buffer.write(b"\n".join([*messages, b""]))
        sys.stdout.flush()

    def _format_lines(self, messages: Sequence[bytes]) -> Iterator[str]:
        """Yield one row per message, and a header whenever the fields change."""
        for message in messages:
            try:
                row = _condense_explanation(msgspec.json.decode(message, type=dict[str, Any]))
                cells = {
                    name: escape_control_characters(_format_cell(value))
                    for name, value in row.items()
                }
            except (ValueError, RecursionError):  # a topic may contain arbitrary bytes
                yield escape_control_characters(message.decode(errors="backslashreplace"))
                continue
            if cells.keys() != self._widths.keys():
                self._widths = {
                    name: max(len(name), len(cell), _MIN_WIDTHS.get(name, 0))
                    for name, cell in cells.items()
                }
                yield self._align_cells({name: escape_control_characters(name) for name in cells})
            yield self._align_cells(cells)

    def _align_cells(self, cells: dict[str, str]) -> str:
        for name, cell in cells.items():
            self._widths[name] = max(self._widths[name], len(cell))
        return "  ".join(cells[name].ljust(width) for name, width in self._widths.items()).rstrip()


class _ReportExplanation(msgspec.Struct):
    values: dict[str, Any]
    explanation: list[ColumnContribution]

    def format_main_columns(self) -> Iterator[str]:
        other_parts = (part for part in self.explanation[1:] if part.share >= MIN_MAIN_COLUMN_SHARE)
        for part in (*self.explanation[:1], *other_parts):
            value, usual_value = _format_cell(self.values[part.column]), _format_cell(part.usual)
            yield f"{part.column}={value}, usually {usual_value} ({part.share:.0%})"


class _IncidentExplanation(msgspec.Struct):
    peak_values: dict[str, Any]
    columns: dict[str, float]

    def format_main_columns(self) -> Iterator[str]:
        for name, share in self.columns.items():
            yield f"{name}={_format_cell(self.peak_values.get(name))} ({share:.0%})"


def _condense_explanation(row: dict[str, Any]) -> dict[str, Any]:
    """Replace the values and shares of a report or an incident with a final `why` field.

    Any other row only loses its `labels`.
    """
    row = {name: value for name, value in row.items() if name != "labels"}  # `key` shows them
    explanation_type: type[_ReportExplanation | _IncidentExplanation] = (
        _IncidentExplanation if "incident" in row else _ReportExplanation
    )
    with suppress(msgspec.ValidationError, KeyError):
        main_columns = msgspec.convert(row, explanation_type).format_main_columns()
        explanation = "; ".join(islice(main_columns, _MAX_EXPLAINED_COLUMNS))
        replaced_fields = explanation_type.__struct_fields__
        return {name: row[name] for name in row if name not in replaced_fields} | {
            "why": explanation
        }
    return row


def _format_cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.6g}"
        case dict():
            items = (f"{name}={_format_cell(item)}" for name, item in value.items())
            return _join_truncated(items, len(value))
        case list():
            return _join_truncated(map(_format_cell, value), len(value))
        case _:
            return str(value)


def _join_truncated(items: Iterator[str], item_count: int) -> str:
    text = " ".join(islice(items, _MAX_CELL_ITEMS)) or "-"
    return text if item_count <= _MAX_CELL_ITEMS else f"{text} (+{item_count - _MAX_CELL_ITEMS})"
