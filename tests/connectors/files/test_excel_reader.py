import io
import zipfile
from datetime import UTC, datetime

import pytest
import xlsxwriter

from farpoint.engine.errors import FarpointError

TIMESTAMP = datetime(2024, 4, 3, 18, tzinfo=UTC)


def make_workbook(**sheets):
    file = io.BytesIO()
    options = {"default_date_format": "dd/mm/yy hh:mm", "remove_timezone": True}
    with xlsxwriter.Workbook(file, options) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index + 1, 1, row)
    return file.getvalue()


def test_reads_sheet_with_title_blank_rows_and_totals(read_input):
    rows = [
        ["Pump readings; April"],
        [],
        ["when", "pump", "flow\nrate", "rpm"],
        [TIMESTAMP, 7, 1.234, 1710],
        [],
        [TIMESTAMP, "007", "2,5", 0.1 + 0.7],
        [TIMESTAMP, 'a,"b"', "n/a", 5],
        ["Total", None, 3.734, 1715.8],
    ]
    actual = read_input(make_workbook(data=rows), key="pump", time=["when"], on_missing="reject")
    assert actual.columns == ["flow rate", "rpm"]
    assert actual.points == [[1.234, 1710], [2.5, 0.1 + 0.7]]
    assert (actual.keys, actual.lines, list(actual.skipped)) == (["7", "007"], [5, 7], [8, 9])
    assert actual.times == [TIMESTAMP.timestamp() * 1000] * 2


def test_sheet_with_records_is_default(read_input):
    workbook = make_workbook(empty=[], cover=[["Report"]], one=[["a"], [1], [2]], two=[["b"], [3]])
    assert read_input(workbook).columns == ["a"]
    assert read_input(workbook).warnings == (
        "Reading sheet one. Other --sheet values: cover, two.",
    )
    assert read_input(workbook, sheet="TWO").points == [[3]]
    with pytest.raises(FarpointError, match=r"not a sheet.*empty, cover, one, two"):
        read_input(workbook, sheet="three")
    with pytest.raises(FarpointError, match="no records"):
        read_input(workbook, sheet="empty")


@pytest.mark.parametrize("position", [(1_048_575, 16_383), (20, 16_383), (500_000, 3)])
def test_distant_cell_changes_no_record(read_input, position):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        sheet = workbook.add_worksheet("R&D")
        sheet.write_row(2, 1, ["pump", "flow"])
        for row in range(60):
            sheet.write_row(4 + 2 * row, 1, ["p", row % 7 / 2])
        sheet.write(*position, 5)
    actual = read_input(file.getvalue(), key="pump")
    assert (actual.columns, actual.points) == (["flow"], [[row % 7 / 2] for row in range(60)])
    assert actual.lines == list(range(5, 125, 2))
    assert list(actual.skipped) == ([] if position[0] == 20 else [position[0] + 1])


def test_invalid_workbook_raises_error(read_input):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zip_file:
        zip_file.writestr("a.csv", "1,2\n")
    for content in (archive.getvalue(), make_workbook(data=[[1]])[:200]):
        with pytest.raises(FarpointError, match="cannot be read"):
            read_input(content)
