"""Remove the empty rows and columns of sparse xlsx sheets.

Calamine allocates every cell of a sheet's bounding box, so one distant cell can cost gigabytes.
"""

import io
import re
import zipfile
from functools import reduce
from typing import IO
from xml.etree import ElementTree

_MIN_SPARSE_AREA = 200_000  # cells
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="(?:\w+:)([A-Z]{1,3})(\d{1,7})"')
_ROW_OR_CELL = re.compile(rb"<(?:\w+:)?(?:row|c)[\s/>]")
_REFERENCE = re.compile(rb'(<(?:\w+:)?(?:row|c)\s(?:[^<>]*?\s)??r=")([A-Z]{0,3})(\d{1,7})(?=")')


def compact_sparse_sheets(file: IO[bytes]) -> tuple[IO[bytes], dict[str, list[int]]]:
    """Return an equivalent workbook, and the original row numbers of each compacted sheet."""
    if not zipfile.is_zipfile(file):
        return file, {}
    compacted_members, row_numbers = {}, {}
    with zipfile.ZipFile(file) as archive:
        for name, path in _find_sheet_paths(archive).items():
            if _may_be_sparse(archive, path) and (result := _compact_sheet(archive.read(path))):
                compacted_members[path], row_numbers[name] = result
        if not compacted_members:
            return file, {}
        output = io.BytesIO()
        with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as output_archive:
            for path in archive.namelist():
                output_archive.writestr(path, compacted_members.get(path) or archive.read(path))
    return output, row_numbers


def _find_sheet_paths(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the archive member of each sheet, or nothing if the archive is not xlsx."""
    members = set(archive.namelist())
    paths = ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
    if not members.issuperset(paths):
        return {}
    workbook, relationships = (ElementTree.fromstring(archive.read(path)) for path in paths)
    path_by_id = {
        item.get("Id"): "xl/" + item.get("Target", "").removeprefix("/").removeprefix("xl/")
        for item in relationships
    }
    return {
        sheet.get("name", ""): path_by_id[value]
        for sheet in workbook.iterfind(".//{*}sheet")
        for attribute, value in sheet.items()
        if attribute.endswith("}id") and path_by_id.get(value) in members
    }


def _may_be_sparse(archive: zipfile.ZipFile, path: str) -> bool:
    with archive.open(path) as member:
        match = _DIMENSION.search(member.read(4096))
    return not match or _is_sparse(match[1], int(match[2]), archive.getinfo(path).file_size)


def _is_sparse(last_column: bytes, last_row: int, byte_count: int) -> bool:
    """Return whether at most about a tenth of the bounding box can be filled."""
    column_count = reduce(lambda total, letter: 26 * total + letter - 64, last_column, 0)
    return column_count * last_row > max(_MIN_SPARSE_AREA, byte_count // 3)


def _compact_sheet(xml: bytes) -> tuple[bytes, list[int]] | None:
    """Renumber the rows and columns consecutively. Return None if that is not useful or safe."""
    columns: set[bytes] = set()
    rows: set[int] = set()
    reference_count = 0
    for match in _REFERENCE.finditer(xml):
        columns.add(match[2])
        rows.add(int(match[3]))
        reference_count += 1
    sorted_columns = sorted(columns | {b""}, key=lambda column: (len(column), column))
    if not _is_sparse(sorted_columns[-1], max(rows, default=0), len(xml)):
        return None
    if reference_count < len(_ROW_OR_CELL.findall(xml)):  # some positions are implicit
        return None
    new_columns = {column: _format_column(number) for number, column in enumerate(sorted_columns)}
    new_rows = {row: number for number, row in enumerate(sorted(rows), 1)}
    compacted = _REFERENCE.sub(
        lambda match: b"%b%b%d" % (match[1], new_columns[match[2]], new_rows[int(match[3])]), xml
    )
    return compacted, list(new_rows)


def _format_column(number: int) -> bytes:
    """Return the letters of the 1-based column `number`, or nothing for 0."""
    return _format_column((number - 1) // 26) + bytes([65 + (number - 1) % 26]) if number else b""
