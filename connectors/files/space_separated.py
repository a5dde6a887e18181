"""Detect tables whose cells are separated by runs of spaces, and convert them to tabs."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from farpoint.connectors.files.csv_quoting import decode_text, split_cells
from farpoint.connectors.parsing.number_parser import parse_candidates
from farpoint.connectors.parsing.units import count_units

_QUOTED = re.compile(rb'"[^"]*"')
_DELIMITER = re.compile(rb"[;|\t]|(?<!\d),|,(?!\d)")  # a comma between digits may be a decimal mark


def is_space_separated(lines: Sequence[bytes]) -> bool:
    """Return whether most `lines` have equally many words, with a number and no delimiter."""
    lines = [line.strip() for line in lines if line.strip()]
    unquoted_lines = [_QUOTED.sub(b'""', line) for line in lines]
    if 2 * sum(b" " in line and not _DELIMITER.search(line) for line in unquoted_lines) <= len(
        lines
    ):
        return False
    rows = [split_cells(replace_spaces(line + b"\n")[:-1], "\t") for line in lines]
    numeric_rows = [row for row in rows if any(map(parse_candidates, row))]
    if not numeric_rows:
        return False
    cell_count, row_count = Counter(map(len, numeric_rows)).most_common(1)[0]
    if cell_count < 2 or 2 * row_count < len(rows) or 5 * row_count < 4 * len(numeric_rows):
        return False
    if 2 * sum(b"," in line for line in unquoted_lines) >= len(lines):
        # Distinguish "1,5 2,5" from "Pump 1,20".
        number_counts = [sum(map(bool, map(parse_candidates, row))) for row in numeric_rows]
        if max(number_counts) < 2:
            return False
    return not _is_one_column(list(map(decode_text, lines)), rows, numeric_rows)


def _is_one_column(texts: list[str], rows: list[list[str]], numeric_rows: list[list[str]]) -> bool:
    """Detect a single column of `20.1 °C`, of `1 234,5`, or of `item 12` under one name."""
    if 2 * count_units(texts).total() >= len(texts) and any(
        count_units([text]) and len(row) == 2 for text, row in zip(texts, rows, strict=True)
    ):
        return len(rows[0]) != 2 or rows[0] in numeric_rows or len(count_units(texts)) == 1
    if 10 * sum(map(bool, map(parse_candidates, texts))) >= 9 * len(numeric_rows):
        return any(len(row[0]) != 3 for row in numeric_rows)
    has_one_name = len(rows[0]) == 1 and not texts[0].startswith('"') and rows[1] in numeric_rows
    return has_one_name and not all(map(parse_candidates, rows[1]))


def replace_spaces(data: bytes) -> bytes:
    """Replace each unquoted run of spaces between cells with a tab. `data` ends in a line feed."""
    characters = np.frombuffer(data, np.uint8)
    is_space = (characters == ord(" ")) | (characters == ord("\t"))
    if b'"' in data:
        is_quoted = np.logical_xor.accumulate(characters == ord('"'))
        ends = np.flatnonzero(characters == ord("\n"))
        # An unclosed quote must not affect the following lines.
        is_inverted = np.repeat(np.append(False, is_quoted[ends[:-1]]), np.diff(ends, prepend=-1))
        is_space &= is_quoted == is_inverted
    is_repeated = is_space & np.roll(is_space | (characters == ord("\n")), 1)
    converted = np.where(is_space, np.uint8(ord("\t")), characters)[~is_repeated]
    return bytes(converted).replace(b"\t\n", b"\n")
