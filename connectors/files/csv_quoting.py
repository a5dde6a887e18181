"""Find CSV record boundaries, where quoted cells may contain line breaks."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from farpoint.connectors.arrow_conversion import to_bool_mask
from farpoint.connectors.files.line_blocks import LineBlock
from farpoint.connectors.limits import MAX_MESSAGE_BYTES

# A quote still open after this many lines is malformed, and invalidates only its own line.
MAX_RECORD_LINES = 200
_NON_ASCII = re.compile(rb"[\x80-\xff]+")

csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_MESSAGE_BYTES))


class CsvRecord(NamedTuple):
    cells: list[str]
    line_count: int
    is_incomplete: bool = False  # more lines might close its quote


class NormalizedBlock(NamedTuple):
    """A block with one row per line.

    Multiline and irregularly quoted records are blanked out, and stored in `multiline_records`.
    """

    block: LineBlock
    multiline_records: dict[int, list[str]]  # cells, by the index of the record's first line


def decode_text(data: bytes) -> str:
    """Decode UTF-8 or Windows-1252. The result does not depend on how lines form blocks."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return _NON_ASCII.sub(lambda match: _transcode_to_utf8(match[0]), data).decode()


@lru_cache(4096)
def _transcode_to_utf8(data: bytes) -> bytes:
    from bs4.dammit import UnicodeDammit

    return (UnicodeDammit(data, ["utf-8", "cp1252", "latin-1"]).unicode_markup or "").encode()


def normalize_cell(cell: str) -> str:
    """Strip whitespace and apply Unicode NFC, so that equivalent text compares equal."""
    return unicodedata.normalize("NFC", cell.strip())


def split_cells(line: bytes, delimiter: str) -> list[str]:
    cells = next(csv.reader([decode_text(line)], delimiter=delimiter, skipinitialspace=True))
    return list(map(normalize_cell, cells))


def read_record(lines: Sequence[bytes], start: int, delimiter: str) -> CsvRecord:
    """Parse the record at `lines[start]`. With invalid quoting, parse only that line."""
    stop = min(len(lines), start + MAX_RECORD_LINES)
    texts = (f"{decode_text(lines[index])}\n" for index in range(start, stop))
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return CsvRecord(list(map(normalize_cell, next(reader))), reader.line_num)
    except csv.Error:
        is_incomplete = reader.line_num == len(lines) - start < MAX_RECORD_LINES
        return CsvRecord(split_cells(lines[start], delimiter), 1, is_incomplete)


def normalize_blocks(blocks: Iterable[LineBlock], delimiter: str) -> Iterator[NormalizedBlock]:
    """Extract the records that Arrow would not parse as one row on one line."""
    pending_block: LineBlock | None = None
    for block in chain(blocks, [None]):
        if pending_block and block and not block.is_too_long:
            block = LineBlock(
                pending_block.first_line_number,
                pending_block.line_count + block.line_count,
                pending_block.data + block.data,
            )
        elif pending_block:
            yield _normalize_block(pending_block, delimiter, is_final=True)[0]
        if block:
            normalized, pending_block = _normalize_block(block, delimiter, is_final=False)
            if normalized.block.line_count:
                yield normalized


def _normalize_block(
    block: LineBlock, delimiter: str, *, is_final: bool
) -> tuple[NormalizedBlock, LineBlock | None]:
    """Return the normalized block, and the trailing lines of an incomplete record, if any."""
    irregular_lines = _find_irregular_lines(block, delimiter) if b'"' in block.data else []
    if not irregular_lines:
        return NormalizedBlock(block, {}), None
    lines, multiline_records, next_line, pending_block = block.split_lines(), {}, 0, None
    for start in irregular_lines:
        if start < next_line:
            continue
        record = read_record(lines, start, delimiter)
        if record.is_incomplete and not is_final:
            lines, pending_block = lines[:start], block.slice_lines(start)
            break
        multiline_records[start], next_line = record.cells, start + record.line_count
        lines[start:next_line] = [b""] * record.line_count
    return NormalizedBlock(
        LineBlock(block.first_line_number, len(lines), b"\n".join([*lines, b""])), multiline_records
    ), pending_block


def _find_irregular_lines(block: LineBlock, delimiter: str) -> list[int]:
    """Return the indices of lines with a cell that opens a quote but is not one quoted string."""
    import pyarrow.compute as pc

    ends = np.flatnonzero(np.frombuffer(block.data, np.uint8) == ord("\n")) + 1
    buffers = [None, pa.py_buffer(np.append(0, ends)), pa.py_buffer(block.data)]
    lines = pa.Array.from_buffers(pa.large_binary(), block.line_count, buffers)
    cell_pattern = f'(?:"(?:[^"]|"")*"| *(?:[^ "{delimiter}][^{delimiter}]*)?)'
    is_regular = pc.match_substring_regex(
        lines, f"^{cell_pattern}(?:[{delimiter}]{cell_pattern})*\n$"
    )
    return list(np.flatnonzero(~to_bool_mask(is_regular)).tolist())
