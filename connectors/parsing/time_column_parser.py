"""Parse a column of timestamps with array operations.

A text's shape is the text with every digit replaced by 0, and determines the offsets of its time
of day. Those digits are read from all rows at once and zeroed. That leaves about one distinct
text per day, which `parse_local_time` parses, so both share one grammar.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from farpoint.connectors.arrow_conversion import to_float_array
from farpoint.connectors.parsing.datetime_parser import (
    DATE_AND_TIME,
    MAX_TEXT_LENGTH,
    DateOrder,
    parse_local_time,
)
from farpoint.connectors.parsing.number_parser import parse_number
from farpoint.connectors.parsing.numeric_times import convert_numbers
from farpoint.connectors.parsing.time_zones import Instants, convert_local_times
from farpoint.engine.arrays import Ints

_ZERO = ord("0")
_TO_SHAPE = bytes.maketrans(b"123456789", b"0" * 9)
_NUMBER_SHAPE = re.compile(r"-?0+(\.0+)?(e[+-]?0+)?")
_SECONDS = r"(?P<second>00)(?:[.,](?P<fraction>0{1,9}))?"
_CLOCK_SHAPE = re.compile(
    rf"(?P<hour>00?)([:.])(?P<minute>00)(?:\2{_SECONDS})?(?![0:.,])(?P<meridiem>\s*[ap]\.?m\b)?"
)
_COMPACT_CLOCK_SHAPE = re.compile(rf"0{{8}}t(?P<hour>00)(?P<minute>00){_SECONDS}(?![0:.,])")
_DIGIT_COUNT = 15  # HHMMSS and a fraction of 9 digits
_ABSENT = -1


class _Layout(NamedTuple):
    is_number: bool = False
    is_12_hour: bool = False
    digit_offsets: tuple[int, ...] = (_ABSENT,) * _DIGIT_COUNT


def parse_time_column(
    texts: Sequence[str],
    order: DateOrder | None,
    unit: float | None,
    timezone: str | None,
    is_compact: bool | None,
) -> tuple[Instants, dict[int, str]]:
    """Return each text's instants, and a rejection reason for each invalid row."""
    times, zone_index = np.zeros(len(texts), np.int64), np.zeros(len(texts), np.int64)
    if not len(texts):
        return Instants(times, times, times != 0), {}
    # Each character becomes one byte. Locales put a no-break space before AM and PM.
    data = "".join(texts).replace("\u202f", " ").replace("\xa0", " ").encode("ascii", "replace")
    offsets = np.zeros(len(texts) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)), out=offsets[1:])
    shapes, shape_index = _factorize_texts(data.translate(_TO_SHAPE), offsets)
    layouts = [_get_layout(shape[: MAX_TEXT_LENGTH + 1]) for shape in shapes]
    is_number = np.array([layout.is_number for layout in layouts])[shape_index]
    numbers = np.full(len(texts), np.nan)
    if len(rows := np.flatnonzero(is_number)):
        indices = pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)])
        numbers[rows] = to_float_array(_wrap_texts(data, offsets).take(indices).cast(pa.float64()))

    zone_codes: dict[str | None, int] = {None: 0}
    reasons: dict[int, str] = {}

    def parse_text(text: str) -> tuple[int, int]:
        milliseconds, zone = parse_local_time(text, order, timezone)
        return milliseconds, zone_codes.setdefault(zone, len(zone_codes))

    if not is_number.all():
        characters = np.frombuffer(data + b"0", np.uint8).copy()
        clock_ms, is_parsed = _extract_clocks(characters, offsets, layouts, shape_index)
        days, day_index = _factorize_texts(characters, offsets)
        parsed_days = np.full((len(days), 2), _ABSENT)
        for index in np.flatnonzero(np.bincount(day_index[~is_number])).tolist():
            with suppress(ValueError):
                if "?" not in days[index]:
                    parsed_days[index] = parse_text(days[index])
        times, zone_index = parsed_days[day_index, 0] + clock_ms, parsed_days[day_index, 1]
        for row in np.flatnonzero(~is_number & (~is_parsed | (zone_index == _ABSENT))).tolist():
            try:
                times[row], zone_index[row] = parse_text(texts[row])
            except ValueError as error:
                try:
                    numbers[row], is_number[row] = parse_number(texts[row]), True
                except ValueError:
                    reasons[row] = str(error)

    if len(rows := np.flatnonzero(is_number)):
        times[rows], is_local, is_valid = convert_numbers(numbers[rows], unit, is_compact)
        zone_index[rows] = is_local * zone_codes.setdefault(timezone, len(zone_codes))
        for row in rows[~is_valid].tolist():
            reasons[row] = f"{texts[row][:MAX_TEXT_LENGTH]!r} is not a timestamp"
    times[list(reasons)] = zone_index[list(reasons)] = 0
    return _apply_zones(times, list(zone_codes), zone_index), dict(sorted(reasons.items()))


def _wrap_texts(data: bytes | NDArray[np.uint8], offsets: Ints) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def _factorize_texts(data: bytes | NDArray[np.uint8], offsets: Ints) -> tuple[list[str], Ints]:
    """Return the distinct texts between `offsets` in `data`, and each text's index into them."""
    encoded = _wrap_texts(data, offsets).dictionary_encode()
    return encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices).astype(np.int64)


@lru_cache(maxsize=1 << 10)
def _get_layout(shape: str) -> _Layout:
    if len(shape) > MAX_TEXT_LENGTH:
        return _Layout()
    shape = shape.lower()
    if _NUMBER_SHAPE.fullmatch(shape):
        return _Layout(is_number=True)
    clock = _COMPACT_CLOCK_SHAPE.match(shape)
    if not clock and (parts := DATE_AND_TIME.fullmatch(shape)) and parts[2]:
        clock = _CLOCK_SHAPE.match(shape, parts.start(2))
    if not clock:
        return _Layout()
    digit_offsets = [_ABSENT] if len(clock["hour"]) == 1 else []
    for name in ("hour", "minute", "second", "fraction"):
        digit_offsets.extend(range(*clock.span(name)))
    digit_offsets += [_ABSENT] * (_DIGIT_COUNT - len(digit_offsets))
    return _Layout(False, bool(clock.groupdict().get("meridiem")), tuple(digit_offsets))


def _extract_clocks(
    characters: NDArray[np.uint8], offsets: Ints, layouts: list[_Layout], shape_index: Ints
) -> tuple[Ints, NDArray[np.bool_]]:
    """Zero each row's time of day. Return its milliseconds, and a mask of the rows in range.

    `characters` ends with an extra 0, which absent digits refer to.
    """
    digits = np.zeros((_DIGIT_COUNT, len(shape_index)), np.uint8)
    for digit, digit_offsets in enumerate(np.array([layout.digit_offsets for layout in layouts]).T):
        if digit_offsets.max() == _ABSENT:
            continue
        row_offsets = digit_offsets[shape_index if len(layouts) > 1 else 0]
        indices = offsets[:-1] + row_offsets
        if digit_offsets.min() == _ABSENT:
            indices[row_offsets == _ABSENT] = -1
        digits[digit] = characters[indices] - _ZERO
        characters[indices] = _ZERO
    hour, minute, second, centisecond = (10 * digits[0:8:2] + digits[1:8:2]).astype(np.int64)
    is_12_hour = np.array([layout.is_12_hour for layout in layouts])[shape_index]
    is_in_range = (hour < np.where(is_12_hour, 13, 24)) & (minute < 60) & (second < 60)
    hour[is_12_hour & (hour == 12)] = 0
    return ((60 * hour + minute) * 60 + second) * 1000 + 10 * centisecond + digits[8], is_in_range


def _apply_zones(times: Ints, zones: list[str | None], zone_index: Ints) -> Instants:
    instants = Instants(times, times.copy(), np.zeros(len(times), np.bool_))
    for index, zone in enumerate(zones):
        if zone is not None and len(rows := np.flatnonzero(zone_index == index)):
            for column, values in zip(
                instants, convert_local_times(times[rows], zone), strict=True
            ):
                column[rows] = values
    return instants
