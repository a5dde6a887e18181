"""Convert a workbook sheet to CSV, so that titles, empty rows and numbers are parsed as in CSV."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from itertools import batched
from typing import IO
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from farpoint.connectors.columns.selection import resolve_name
from farpoint.connectors.files.sparse_sheets import compact_sparse_sheets
from farpoint.connectors.text import format_names
from farpoint.engine.errors import FarpointError

MAX_UNCOMPRESSED_BYTES = 2 << 30
_ROWS_PER_CHUNK = 2_000
_THOUSANDS_LIKE_NUMBER = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


class SheetReader:
    """Reads the sheet `name`. By default: the first visible one over 10 rows, or the longest."""

    def __init__(self, file: IO[bytes], name: str | None) -> None:
        self.read_row_count = 0
        self.warnings: list[str] = []
        try:
            _validate_uncompressed_size(file)
            file, self._row_numbers = compact_sparse_sheets(file)
            file.seek(0)
            self._sheet = self._select_sheet(CalamineWorkbook.from_filelike(file), name)
        except (CalamineError, zipfile.BadZipFile, zlib.error, ParseError) as error:
            raise FarpointError(
                f"The input is a zip archive, or a workbook that cannot be read ({error}). "
                "Extract it, or save it again as xlsx or CSV."
            ) from error
        self.row_count = self._sheet.total_height + 1

    def _select_sheet(self, workbook: CalamineWorkbook, name: str | None) -> CalamineSheet:
        load_sheet = partial(workbook.get_sheet_by_name, load_merged_cells=False)
        if name is not None:
            sheet_name = resolve_name(workbook.sheet_names, name, "sheet", "sheet")
            return load_sheet(sheet_name)
        visible_names = [
            metadata.name
            for metadata in workbook.sheets_metadata
            if metadata.visible == SheetVisibleEnum.Visible
        ]
        nonempty_sheets = [sheet for sheet in map(load_sheet, visible_names) if sheet.height]
        if not nonempty_sheets:
            raise FarpointError("The input has no records.")
        # A cover sheet often comes first.
        long_sheets = (sheet for sheet in nonempty_sheets if sheet.height > 10)
        longest_sheet = max(nonempty_sheets, key=lambda sheet: sheet.height)
        selected_sheet = next(long_sheets, longest_sheet)
        if other_names := [sheet.name for sheet in nonempty_sheets if sheet is not selected_sheet]:
            self.warnings.append(
                f"Reading sheet {selected_sheet.name}. "
                f"Other --sheet values: {format_names(other_names)}."
            )
        return selected_sheet

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield CSV with one line per row from row 1, so that line numbers equal row numbers."""
        all_rows = self._sheet.to_python(skip_empty_area=False)
        row_numbers = self._row_numbers.get(self._sheet.name, range(1, len(all_rows) + 1))
        previous_number = 0
        for rows in batched(
            zip(row_numbers, all_rows, strict=False), _ROWS_PER_CHUNK, strict=False
        ):
            text = io.StringIO()
            writer = csv.writer(text, lineterminator="\n")
            for row_number, row in rows:
                text.write("\n" * (row_number - previous_number - 1))
                writer.writerow(map(_format_cell, row))
                previous_number = row_number
            self.read_row_count += len(rows)
            yield text.getvalue().encode()


def _validate_uncompressed_size(file: IO[bytes]) -> None:
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
                raise FarpointError(
                    f"The workbook decompresses to over {MAX_UNCOMPRESSED_BYTES >> 30} GiB. "
                    "Save it as CSV."
                )


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return f"{text}0" if _THOUSANDS_LIKE_NUMBER.fullmatch(text) else text
    if isinstance(value, timedelta):
        return str(value) if value.days == 0 else f"{value.total_seconds()} s"
    return " ".join(str(value).splitlines())
