"""Detect a CSV file's delimiter, header and number format from its first lines."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from farpoint.connectors.files.csv_quoting import decode_text, read_record
from farpoint.connectors.files.space_separated import is_space_separated, replace_spaces
from farpoint.connectors.parsing.number_parser import (
    NumberStyle,
    is_non_numeric_text,
    parse_candidates,
)
from farpoint.connectors.parsing.units import infer_unit, is_convertible, split_quantity
from farpoint.engine.config.settings import MAX_COLUMNS
from farpoint.engine.errors import FarpointError

DELIMITERS = ",;\t|"
TOTAL_LABEL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_MAX_TITLE_LINES = 10
_HUNDREDS = re.compile(r"[1-9][0-9]{2}")
_TIME_NAME = re.compile(r"time|date|^ts$", re.IGNORECASE)
_GROUPED_THOUSANDS = re.compile(r"[1-9][.,][0-9]{3}")


class CsvDialect(NamedTuple):
    delimiter: str
    style: NumberStyle
    skipped_line_count: int  # title and header lines
    column_count: int  # cells per row
    columns: dict[str, int]  # cell index by name; omits columns that are empty and unnamed
    numeric_columns: set[str]
    rows: "list[_CsvRow]"  # the first records
    units: dict[int, str]  # by cell index
    unnamed_columns: set[str]
    is_space_separated: bool = False  # if True, `replace_spaces` must convert the lines

    def get_sample(self, name: str) -> list[str]:
        """Return a column's first cells, without a final row of totals."""
        has_total = len(self.rows) > 1 and TOTAL_LABEL.fullmatch(self.rows[-1].cells[0])
        return [row.get_cell(self.columns[name]) for row in self.rows[: -1 if has_total else None]]


class _CsvRow(NamedTuple):
    start: int
    end: int
    cells: list[str]

    def get_cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""


def detect_dialect(lines: Sequence[bytes], decimal: str | None) -> CsvDialect:
    """Detect the dialect of `lines`. `decimal` overrides the detected decimal mark."""
    if has_spaces := is_space_separated(lines):
        lines = replace_spaces(b"\n".join([*lines, b""])).split(b"\n")[:-1]
        delimiter, original_rows = "\t", list(_parse_rows(lines, "\t"))
    else:
        delimiter, original_rows = _detect_delimiter(lines, decimal)
    rows, units = _remove_units(original_rows)
    numeric_rows = [row for row in rows if any(map(parse_candidates, row.cells))] or rows
    column_count = Counter(len(row.cells) for row in reversed(numeric_rows)).most_common(1)[0][0]
    numeric_indices = _find_numeric_indices(
        [row for row in numeric_rows if len(row.cells) == column_count], column_count
    )
    if 2 * len(numeric_rows) < len(rows):
        numeric_indices = [index for index in numeric_indices if not _is_mostly_text(rows, index)]
    if short_header := _find_short_header(lines, rows, column_count):
        header, skipped_line_count = ["", *short_header.cells], short_header.end
        numeric_indices = [index for index in numeric_indices if index]
    else:
        header, skipped_line_count = _find_header(rows, numeric_indices, column_count)
    data_rows = [row for row in rows if row.start >= skipped_line_count]
    if not data_rows:
        raise FarpointError("The input has a header, but no records.")
    while len(header) > column_count and not header[-1]:
        header.pop()
    column_count = max(column_count, len(header))
    columns = _name_columns(header, data_rows, column_count)
    sparse_indices = [
        index
        for index in columns.values()
        if index not in numeric_indices
        and not any(is_non_numeric_text(row.get_cell(index)) for row in data_rows)
    ]
    style = (
        NumberStyle(decimal, is_certain=True)
        if decimal
        else _infer_number_style(data_rows, sorted({*numeric_indices, *sparse_indices}), delimiter)
    )
    numeric_names = {name for name, index in columns.items() if index in numeric_indices}
    return CsvDialect(
        delimiter,
        style,
        skipped_line_count,
        column_count,
        columns,
        numeric_names,
        [row for row in original_rows if row.start >= skipped_line_count],
        units,
        {name for name, index in columns.items() if not any(header[index : index + 1])},
        has_spaces,
    )


def make_dialect(header: list[str], lines: Sequence[bytes]) -> CsvDialect:
    """Return the dialect of standard CSV `lines` whose `header` is known."""
    rows = list(_parse_rows(lines, ","))
    columns = _name_columns(header, [], len(header))
    numeric_indices = _find_numeric_indices(rows, len(header))
    numeric_names = {name for name, index in columns.items() if index in numeric_indices}
    style = NumberStyle(is_certain=True)
    return CsvDialect(",", style, 0, len(header), columns, numeric_names, rows, {}, set())


def _remove_units(rows: list[_CsvRow]) -> tuple[list[_CsvRow], dict[int, str]]:
    """Return the rows with plain numbers in the columns that have a unit, and those units."""
    units = {}
    rows = [row._replace(cells=row.cells.copy()) for row in rows]
    for index in range(max(len(row.cells) for row in rows)):
        if unit := infer_unit([cell for row in rows if (cell := row.get_cell(index))]):
            units[index] = unit
            for row in rows:
                number, cell_unit = split_quantity(row.get_cell(index))
                if is_convertible(cell_unit, unit):
                    row.cells[index] = number
    return rows, units


def _parse_rows(lines: Sequence[bytes], delimiter: str) -> Iterator[_CsvRow]:
    start = 0
    while start < len(lines):
        record = read_record(lines, start, delimiter)
        if len(record.cells) > 2 * MAX_COLUMNS:
            raise FarpointError(
                f"Line {start + 1} has {len(record.cells):,} cells. "
                f"Use at most {MAX_COLUMNS:,} columns, and one record per line."
            )
        if any(record.cells):
            yield _CsvRow(start, start + record.line_count, record.cells)
        start += record.line_count


def _detect_delimiter(lines: Sequence[bytes], decimal: str | None) -> tuple[str, list[_CsvRow]]:
    """Split on the delimiter that keeps most characters in numbers: 1,5;2,5 has two cells."""
    nonempty_lines = [line for line in lines if line.strip()]
    candidates = [
        delimiter
        for delimiter in DELIMITERS
        if 2 * sum(delimiter.encode() in line for line in nonempty_lines) >= len(nonempty_lines)
    ]
    if _is_one_column_with_decimal_commas(lines, decimal):
        candidates = [";"]
    splits = {delimiter: list(_parse_rows(lines, delimiter)) for delimiter in candidates or ","}
    best_delimiter = next(iter(splits))
    if len(splits) > 1:
        best_delimiter = max(
            splits, key=lambda delimiter: _count_numeric_characters(splits[delimiter])
        )
    if not splits[best_delimiter]:
        raise FarpointError("The input has no records.")
    return best_delimiter, splits[best_delimiter]


def _count_numeric_characters(rows: list[_CsvRow]) -> int:
    return sum(
        len(cell) for row in rows for cell in row.cells if parse_candidates(split_quantity(cell)[0])
    )


def _is_one_column_with_decimal_commas(lines: Sequence[bytes], decimal: str | None) -> bool:
    """Distinguish 1,5 from the pair 1 and 5, which requires `decimal` or a one-name header."""
    numeric_lines = [
        index
        for index, line in enumerate(lines)
        if "," in parse_candidates(split_quantity(decode_text(line))[0])
    ]
    comma_line_count = sum(b"," in lines[index] for index in numeric_lines)
    if decimal == "." or 2 * comma_line_count <= sum(b"," in line for line in lines):
        return False
    header = lines[numeric_lines[0] - 1].strip() if numeric_lines[0] else b""
    return decimal == "," or (bool(header) and b"," not in header)


def _find_numeric_indices(rows: list[_CsvRow], column_count: int) -> list[int]:
    counts = Counter(
        i for row in rows for i, cell in enumerate(row.cells) if parse_candidates(cell)
    )
    return [index for index in range(column_count) if 2 * counts[index] >= len(rows)]


def _is_mostly_text(rows: list[_CsvRow], index: int) -> bool:
    """Return whether the column is text, so that a rare number does not make it a title."""
    cells = [row.get_cell(index) for row in rows]
    text_count = sum(map(is_non_numeric_text, cells))
    return text_count > _MAX_TITLE_LINES + 2 * sum(map(bool, map(parse_candidates, cells)))


def _find_short_header(
    lines: Sequence[bytes], rows: list[_CsvRow], column_count: int
) -> _CsvRow | None:
    """Return the first row if it names all columns but a first one of row names, as R writes."""
    header, *data_rows = rows
    is_quoted = lines[header.start].startswith(b'"')
    data_rows = [row for row in data_rows if len(row.cells) == column_count]
    if (
        len(header.cells) != column_count - 1
        or not all(map(is_non_numeric_text, header.cells))
        or not (is_quoted or column_count > 2)  # a title
        or not any(row.cells[-1] for row in data_rows)  # a trailing delimiter
        or all(map(is_non_numeric_text, filter(None, data_rows[0].cells)))  # a full header
    ):
        return None
    row_names = [row.cells[0] for row in data_rows]
    if len(set(row_names)) < len(row_names):
        return None
    if all(name.isdecimal() and len(name) < 10 for name in row_names):
        is_consecutive = all(int(right) == int(left) + 1 for left, right in pairwise(row_names))
        return header if is_quoted or is_consecutive else None
    names_first_column = _TIME_NAME.search(header.cells[0]) and not is_quoted
    return None if names_first_column or any(map(parse_candidates, row_names)) else header


def _find_header(
    rows: list[_CsvRow], numeric_indices: list[int], column_count: int
) -> tuple[list[str], int]:
    """Return the header's cells, if any, and the number of lines before the first record."""
    if not numeric_indices or _is_numbered_header(rows, numeric_indices):
        return rows[0].cells, rows[0].end
    first_data_index = next(
        (
            index
            for index, row in enumerate(rows)
            if _is_data_row(row, numeric_indices, column_count)
        ),
        0,
    )
    leading_rows = rows[:first_data_index]
    headers = [
        row
        for row in leading_rows
        if 2 * sum(is_non_numeric_text(row.get_cell(i)) for i in numeric_indices)
        > len(numeric_indices)
    ]
    if not headers:
        if (
            leading_rows
            and len(leading_rows[-1].cells) > 1
            and all(map(is_non_numeric_text, leading_rows[-1].cells))
        ):
            raise _make_short_header_error(leading_rows[-1], column_count)
        malformed_rows = (
            row for row in leading_rows if len(row.cells) == column_count and any(row.cells[1:])
        )
        return [], next(malformed_rows, rows[first_data_index]).start
    header = _select_header(headers, column_count)
    if (
        any(rows[first_data_index].cells[len(header.cells) :])
        and len(rows[first_data_index].cells) == column_count
    ):
        raise _make_short_header_error(header, column_count)
    return header.cells, header.end


def _select_header(rows: list[_CsvRow], column_count: int) -> _CsvRow:
    if column_count == 1:  # the row nearest the data, unless it looks like a malformed number
        return min(reversed(rows), key=lambda row: any(map(str.isdecimal, row.cells[0])))
    # A title has fewer cells than the header, and a row of units comes after it.
    return max(rows, key=lambda row: len({*row.cells, ""}))


def _is_data_row(row: _CsvRow, numeric_indices: list[int], column_count: int) -> bool:
    number_count = sum(bool(parse_candidates(row.get_cell(index))) for index in numeric_indices)
    return 2 * number_count > len(numeric_indices) and not any(row.cells[column_count:])


def _is_numbered_header(rows: list[_CsvRow], numeric_indices: list[int]) -> bool:
    """Detect a header of consecutive integers, such as years, above non-integer rows."""
    names = [name for name in map(rows[0].get_cell, numeric_indices) if name]
    if len(names) < 2 or not all(name.isdecimal() and len(name) <= 4 for name in names):
        return False
    is_consecutive = all(int(right) == int(left) + 1 for left, right in pairwise(names))
    integer_row_count = sum(
        all(row.get_cell(i).lstrip("-").isdecimal() for i in numeric_indices) for row in rows[1:]
    )
    return is_consecutive and len(rows) > 1 and not integer_row_count


def _make_short_header_error(header: _CsvRow, column_count: int) -> FarpointError:
    return FarpointError(
        f"The header on line {header.start + 1} has {len(header.cells)} names, but the rows have "
        f"{column_count} cells. Name every column, and quote the cells that contain the delimiter."
    )


def _name_columns(header: list[str], data_rows: list[_CsvRow], column_count: int) -> dict[str, int]:
    columns: dict[str, int] = {}
    for index in range(column_count):
        name = header[index] if index < len(header) else ""
        if name or any(row.get_cell(index) for row in data_rows):
            name = name or f"c{index + 1}"
            while name in columns:
                name = f"{name}_{index + 1}"
            columns[name] = index
    return columns


def _infer_number_style(
    data_rows: list[_CsvRow], numeric_indices: list[int], delimiter: str
) -> NumberStyle:
    """Infer the decimal mark from unambiguous cells (2,5 or 0.125), for cells like 1,234."""
    default_mark = "," if delimiter == ";" else "."
    votes: Counter[str] = Counter()
    ambiguous_cells = []
    for row in data_rows:
        for cell in map(row.get_cell, numeric_indices):
            candidates = parse_candidates(cell)
            if len(candidates) == 1:
                votes.update(list(candidates))
            elif len(set(candidates.values())) > 1 and default_mark not in cell:
                ambiguous_cells.append((row, cell))
    if ambiguous_cells and not votes:
        raise _make_ambiguous_number_error(*ambiguous_cells[0])
    mark = votes.most_common(1)[0][0] if votes else default_mark
    for index in numeric_indices:
        _reject_ambiguous_thousands(data_rows, index, mark)
    return NumberStyle(mark, is_certain=len(votes) == 1)


def _reject_ambiguous_thousands(data_rows: list[_CsvRow], index: int, mark: str) -> None:
    """Reject a column such as 955, 1.360, 987, 1.292, where `mark` may separate thousands."""
    rows_with_mark = [row for row in data_rows if mark in row.get_cell(index)]
    if rows_with_mark and all(
        _GROUPED_THOUSANDS.fullmatch(row.get_cell(index)) for row in rows_with_mark
    ):
        hundreds = {
            row.get_cell(index) for row in data_rows if _HUNDREDS.fullmatch(row.get_cell(index))
        }
        if min(len(hundreds), len(rows_with_mark)) >= 3:
            raise _make_ambiguous_number_error(rows_with_mark[0], rows_with_mark[0].get_cell(index))


def _make_ambiguous_number_error(row: _CsvRow, cell: str) -> FarpointError:
    return FarpointError(
        f"Line {row.start + 1} has {cell!r}, which may be {parse_candidates(cell)['.']:g} or "
        f"{parse_candidates(cell)[',']:g}. Set the decimal mark with --decimal . or --decimal ,"
    )
