"""Read labels as intervals: an inclusive start and end, and an optional key."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from farpoint.connectors.columns.timestamps import DateOrderDetector, parse_timestamps
from farpoint.connectors.files.labels import read_lines
from farpoint.connectors.parsing.datetime_parser import DAY_MS, DateOrder
from farpoint.connectors.text import format_names
from farpoint.engine.arrays import Ints, Key
from farpoint.engine.errors import FarpointError

_HEADER_PATTERNS = {
    "start": re.compile(r"(start|begin|from)([ _]?(time|date))?", re.IGNORECASE),
    "end": re.compile(r"(end|stop|to|until)([ _]?(time|date))?", re.IGNORECASE),
    "key": re.compile("key", re.IGNORECASE),
}
_WHOLE_DAY = re.compile(r"\d+([-/.])\d+\1\d+|\d* ?[a-z]{3,}[-., ]+\d+(,? \d{4})?", re.IGNORECASE)

type _IntervalRows = list[list[str | int | float]]


class LabelInterval(NamedTuple):
    """An anomalous interval, unparsed. `location` identifies it in error messages."""

    location: str
    start: str
    end: str
    key: str  # empty if the interval applies to all keys


def read_intervals(path: str, input_name: str) -> list[LabelInterval]:
    """Read intervals from CSV or JSON: a list of pairs, or such lists by input file name."""
    lines = read_lines(path)
    is_json = "".join(lines).lstrip().startswith(("[", "{"))
    try:
        rows = _parse_json_rows("\n".join(lines), input_name) if is_json else _parse_csv_rows(lines)
        intervals = [_make_interval(location, cells) for location, cells in rows]
    except (FarpointError, ValueError, RecursionError, csv.Error) as error:
        raise FarpointError(f"{path}: {error}") from None
    if not intervals:
        raise FarpointError(f"{path} has no period. Write a start and an end on each line.")
    return [interval._replace(location=f"{path}, {interval.location}") for interval in intervals]


def _make_interval(location: str, cells: list[str]) -> LabelInterval:
    if len(cells) not in (2, 3) or not all(cells[:2]):
        raise FarpointError(f"{location} must have a start, an end and an optional key.")
    return LabelInterval(location, cells[0], cells[1], cells[2] if len(cells) > 2 else "")


def _parse_json_rows(text: str, input_name: str) -> Iterator[tuple[str, list[str]]]:
    rows: _IntervalRows | dict[str, _IntervalRows] = msgspec.json.decode(
        text, type=_IntervalRows | dict[str, _IntervalRows]
    )
    if isinstance(rows, dict):
        rows_by_name = {Path(name).name: entries for name, entries in rows.items()}
        if input_name not in rows_by_name:
            raise FarpointError(f"it has no entry {input_name!r}, only {format_names(list(rows))}.")
        rows = rows_by_name[input_name]
    return ((f"period {row_number}", list(map(str, row))) for row_number, row in enumerate(rows, 1))


def _parse_csv_rows(lines: list[str]) -> Iterator[tuple[str, list[str]]]:
    delimiter = max("\t;,|", key=lambda candidate: sum(candidate in line for line in lines))
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)]
    header_line_number, column_indices = 0, None
    for row_number, row in enumerate(rows, 1):
        matched_indices = [
            index
            for pattern in _HEADER_PATTERNS.values()
            for index, cell in enumerate(row)
            if pattern.fullmatch(cell)
        ]
        if len(matched_indices) >= 2:
            header_line_number, column_indices = row_number, matched_indices
            break
    for row_number, row in enumerate(rows[header_line_number:], header_line_number + 1):
        if any(row):
            cells = (
                row
                if column_indices is None
                else [row[index] if index < len(row) else "" for index in column_indices]
            )
            yield f"line {row_number}", cells


def find_rows_in_intervals(
    intervals: Sequence[LabelInterval],
    keys: Sequence[Key],
    bounds: Ints,
    times: Ints | None,
    date_order: DateOrder | None = None,
    unit: float | None = None,
    timezone: str | None = None,
) -> NDArray[np.bool_]:
    """Return a mask of the records that are inside an interval.

    Key i has the rows from `bounds[i]` to `bounds[i + 1]`. If `times` is None, intervals refer to
    positions within a key.
    """
    if times is None:
        spans = np.array([_parse_positions(interval) for interval in intervals])
        times = np.arange(bounds[-1]) - np.repeat(bounds[:-1], np.diff(bounds))
    else:
        spans = _parse_interval_times(intervals, date_order, unit, timezone)
    rows_by_key: dict[Key, slice] = dict(zip(keys, map(slice, bounds, bounds[1:]), strict=True))
    rows_by_key[""] = slice(None)
    spans_by_key: dict[str, list[Ints]] = {}
    for interval, span in zip(intervals, spans, strict=True):
        if span[0] > span[1]:
            raise FarpointError(f"{interval.location} ends before it starts.")
        if interval.key not in rows_by_key:
            raise FarpointError(f"{interval.location}: no record has the key {interval.key!r}.")
        spans_by_key.setdefault(interval.key, []).append(span)
    is_inside = np.zeros(len(times), np.bool_)
    for key, key_spans in spans_by_key.items():
        (starts, ends), key_times = np.sort(key_spans, axis=0).T, times[rows_by_key[key]]
        is_inside[rows_by_key[key]] |= np.searchsorted(
            starts, key_times, "right"
        ) > np.searchsorted(ends, key_times)
    return is_inside


def _parse_positions(interval: LabelInterval) -> list[int]:
    ends = interval.start, interval.end
    if not all(re.fullmatch(r"\d{1,18}", text) for text in ends):
        raise FarpointError(
            f"{interval.location}: {interval.start!r} to {interval.end!r} are not positions. "
            "For time periods, pass the time column with --time."
        )
    return list(map(int, ends))


def _parse_interval_times(
    intervals: Sequence[LabelInterval],
    date_order: DateOrder | None,
    unit: float | None,
    timezone: str | None,
) -> Ints:
    texts = [text for interval in intervals for text in (interval.start, interval.end)]
    order_detector = DateOrderDetector(date_order, unit, timezone=timezone)
    order_detector.observe(texts)
    times, reasons = parse_timestamps(
        texts, order_detector.resolve_order(), unit, timezone=timezone
    )
    for index, reason in reasons.items():
        raise FarpointError(f"{intervals[index // 2].location}: {reason}.")
    times[1::2] += [(DAY_MS - 1) * bool(_WHOLE_DAY.fullmatch(text)) for text in texts[1::2]]
    return times.reshape(-1, 2)
