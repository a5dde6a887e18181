import bz2
import csv
import gzip
import io
import lzma
import random
import re

import pyarrow as pa
import pytest

from farpoint.connectors.files import input_file
from farpoint.connectors.files.space_separated import replace_spaces
from farpoint.connectors.limits import MAX_MESSAGE_BYTES
from farpoint.engine.errors import FarpointError

STANDARD_CSV = "id,rpm,temp\n007,1710.5,-2.25\n7,1698,3.5\n007,1702.25,4\n"
EXPECTED_POINTS = [[1710.5, -2.25], [1698, 3.5], [1702.25, 4]]
EUROPEAN_CSV = STANDARD_CSV.replace(",", ";").replace(".", ",")


def compress_zstd(text):
    return pa.compress(text.encode(), "zstd", asbytes=True)


CSV_VARIANTS = {
    "clean": STANDARD_CSV,
    "semicolons": STANDARD_CSV.replace(",", ";"),
    "decimal commas": EUROPEAN_CSV,
    "tabs": STANDARD_CSV.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN_CSV.replace(";", "\t"),
    "pipes": STANDARD_CSV.replace(",", "|"),
    "thousands points": EUROPEAN_CSV.replace(";1", ";1."),
    "thousands spaces": EUROPEAN_CSV.replace(";1", ";1\N{NO-BREAK SPACE}"),
    "thousands commas": STANDARD_CSV.replace("1698", '"1,698"'),
    "exponents among decimal commas": EUROPEAN_CSV.replace("1698", "1.698E+03"),
    "accounting": STANDARD_CSV.replace("-2.25", "(2.25)"),
    "title": f"Pump log, March\n\nExported,2024\n{STANDARD_CSV}",
    "separator line": f"sep=;\n{EUROPEAN_CSV}",
    "empty rows": STANDARD_CSV.replace("\n", "\n\n,,\n  \n"),
    "empty columns": STANDARD_CSV.replace(",", ",,").replace("\n", ",,\n"),
    "one trailing separator": STANDARD_CSV.replace("3.5", "3.5,"),
    "spaces": STANDARD_CSV.replace(",", ", "),
    "spaces and quotes": STANDARD_CSV.replace("\n7,1698", '\n "7", "1698"'),
    "no final newline": STANDARD_CSV.rstrip(),
    "windows": "\ufeff" + STANDARD_CSV.replace("\n", "\r\n"),
    "old mac": STANDARD_CSV.replace("\n", "\r"),
    "utf-16": STANDARD_CSV.replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(STANDARD_CSV.encode()),
    "xz": lzma.compress(STANDARD_CSV.encode()),
    "bzip2": bz2.compress(STANDARD_CSV.encode(), 1),
    "zstd frames": compress_zstd(STANDARD_CSV[:20]) + compress_zstd(STANDARD_CSV[20:]),
    "space-separated": STANDARD_CSV.replace(",", " "),
    "aligned": "  " + STANDARD_CSV.replace(",", "    ").replace("\n", "  \n "),
    "space-separated with decimal commas": EUROPEAN_CSV.replace(";", " "),
    "R write.table": '"id" "rpm" "temp"\n"1" "007" 1710.5 -2.25\n"4" "7" 1698 3.5\n'
    '"5" "007" 1702.25 4\n',
    "R row names": "id,rpm,temp\nx,007,1710.5,-2.25\ny,7,1698,3.5\nz,007,1702.25,4\n",
    "units": "id,rpm,temp\n007,1710.5 rpm,-2.25°C\n7,1698 rpm,38.3 °F\n007,1702.25,4 °C\n",
    "units and decimal commas": EUROPEAN_CSV.replace("\n", " €\n").replace("temp €", "temp"),
}


@pytest.mark.parametrize("chunk_bytes", [3, 1 << 20])
@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_yield_same_records(read_input, monkeypatch, variant, chunk_bytes):
    monkeypatch.setattr(input_file, "CHUNK_BYTES", chunk_bytes)
    actual = read_input(CSV_VARIANTS[variant], key="ID")
    assert (actual.columns, actual.points, actual.skipped) == (
        ["rpm", "temp"],
        EXPECTED_POINTS,
        {},
    )
    assert actual.keys == ["007", "7", "007"]


@pytest.mark.parametrize(
    ("content", "columns", "points", "skipped"),
    [
        ("1,5\n2,6\n", ["c1", "c2"], [[1, 5], [2, 6]], []),
        ("1,5;2,5\n3;4,25\n", ["c1", "c2"], [[1.5, 2.5], [3, 4.25]], []),
        ("temp\n1,5\n2\n3,25\n", ["temp"], [[1.5], [2], [3.25]], []),
        ("temp\n1.234,5\nno, sorry\n3,25\n", ["temp"], [[1234.5], [3.25]], [3]),
        ("Title\ntemp\nabout 3\n1\n2\n", ["temp"], [[1], [2]], [3]),
        ("1,n/a\n2,3\n4,5\n", ["c1", "c2"], [[2, 3], [4, 5]], [1]),
        ("1,oops\n2,3\n4,5\n", ["c1", "c2"], [[2, 3], [4, 5]], [1]),
        ("a,b\n1,\n2,3\n4,5\n", ["a", "b"], [[2, 3], [4, 5]], [2]),
        ("a,b\nm,kg\n2,3\n4,5\n", ["a", "b"], [[2, 3], [4, 5]], [2]),
        ("a,b\n1,2\n3\n4,5,6\nnan,1\n7,8\n1,inf\n", ["a", "b"], [[1, 2], [7, 8]], [3, 4, 5, 7]),
        ("day,a\nMon,1\nTue,2\nTotal,3\n", ["a"], [[1], [2]], [4]),
        ("k,year,a\nx,2024,1\ny,2024,2\nTotal,4048,3\n", ["a"], [[1], [2]], [4]),
        ("a,note\n1,x;y\n2\n3,z;w\n", ["a"], [[1], [2], [3]], []),
        ("0,1\n0.5,2\n1,1.5\n", ["0", "1"], [[0.5, 2], [1, 1.5]], []),
        ("0,1\n5,2\n1,1.5\n", ["c1", "c2"], [[0, 1], [5, 2], [1, 1.5]], []),
        ("land,2019,2020\nx,0.5,2\ny,1,1.5\n", ["2019", "2020"], [[0.5, 2], [1, 1.5]], []),
        ("a,a\n1,2\n", ["a", "a_2"], [[1, 2]], []),
        ('n,a\nx,1\n"open,2\ny,3\n5" pipe,4\n', ["a"], [[1], [3], [4]], [3]),
        (b"n,a\ncaf\xe9,1\n\xe9,2,3\nx,4\n", ["a"], [[1], [4]], [3]),
    ],
)
def test_header_detection_and_invalid_rows(read_input, content, columns, points, skipped):
    actual = read_input(content, on_missing="reject")
    assert (actual.columns, actual.points, list(actual.skipped)) == (columns, points, skipped)


@pytest.mark.parametrize("on_missing", ["fill", "reject"])
@pytest.mark.parametrize("seed", range(8))
def test_matches_standard_library_for_any_chunk_size(read_input, monkeypatch, seed, on_missing):
    rng = random.Random(seed)
    monkeypatch.setattr(input_file, "CHUNK_BYTES", rng.choice([50, 700, 1 << 20]))
    text = io.StringIO()
    writer = csv.writer(
        text,
        delimiter=rng.choice(",;\t"),
        quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
        lineterminator=rng.choice(["\n", "\r\n"]),
    )
    writer.writerow(["key", "x", "y"])
    expected, skipped = [], []
    for _ in range(300):
        text.write("\n" * (rng.random() < 0.05))
        line = text.getvalue().count("\n") + 1
        key = rng.choice(["007", "NA", "a,b;c", 'say "é"', "two\n\n1,2,3\nlines", None])
        point = [rng.gauss(0, 1) * 10 ** rng.randint(-30, 30), rng.random()]
        if rng.random() < 0.06:
            point[rng.randrange(2)] = rng.choice(["", "n/a", "nan", "1e999", "0x10"])
        values = [None if isinstance(cell, str) else cell for cell in point]
        if {"1e999", "0x10"} & {*point} or (None in values and on_missing == "reject"):
            skipped.append(line)
        else:
            expected.append((key, values, line))
        writer.writerow([key, *point])
    actual = read_input(text.getvalue(), key="key", on_missing=on_missing)
    assert list(zip(actual.keys, actual.points, actual.lines, strict=True)) == expected
    assert list(actual.skipped) == skipped


@pytest.mark.parametrize(("mark", "other_mark"), [".,", ",."])
def test_inconsistent_thousands_separator_requires_decimal_option(read_input, mark, other_mark):
    text = "a;b\n" + "".join(f"2{mark}5;95{n}\n3;1{mark}36{n}\n" for n in range(3))
    with pytest.raises(FarpointError, match=r"Line 3 .*--decimal"):
        read_input(text)
    assert read_input(text, decimal=other_mark).points[:2] == [[2.5, 950], [3, 1360]]


@pytest.mark.parametrize("line", ["%s,1\n", '"%s" ,1\n', '{"k": "%s", "x": 1}\n'])
def test_keys_are_unicode_normalized(read_input, line):
    header = "" if line.startswith("{") else "k,x\n"
    assert read_input(header + line % "S\u00fcd" + line % "Su\u0308d", key="k").keys == ["Süd"] * 2


@pytest.mark.parametrize("chunk_bytes", [7, 1 << 20])
def test_windows_1252_after_ascii_sample(read_input, monkeypatch, chunk_bytes):
    monkeypatch.setattr(input_file, "CHUNK_BYTES", chunk_bytes)
    keys = ["Hof"] * 150 + ["Küche", "Größe €", "Küche"]
    content = "Raum;T °C\n" + "".join(f"{key};1,5\n" for key in keys)
    actual = read_input(content.encode("cp1252") + "Küche;2\n".encode(), ["T °C"], "Raum")
    assert actual.keys == [*keys, "Küche"]


@pytest.mark.parametrize(
    ("content", "columns", "points"),
    [
        ("flow rate\n1 234,5\n12 000\n", ["flow rate"], [[1234.5], [12000]]),
        ("x y\n100 200\n101 205\n", ["x", "y"], [[100, 200], [101, 205]]),
        ("temp\n20.1 °C\n19 °C\n", ["temp"], [[20.1], [19]]),
        ("room temp\n20,1 °C\n19,5 °C\n", ["room temp"], [[20.1], [19.5]]),
        ("x class\n20.1 a\n19.5 b\n", ["x"], [[20.1], [19.5]]),
        ("Pump 1,20\nPump 2,21\n", ["c2"], [[20], [21]]),
        ("1, 2\n3, 4\n", ["c1", "c2"], [[1, 2], [3, 4]]),
        ('n x\n"a  b" 1\n"c,d" 2\n', ["x"], [[1], [2]]),
        ('"x"\n"1" 5.5\n"2" 6\n', ["x"], [[5.5], [6]]),
        ("10 m,50 m\n3 m/s,4 m/s\n5 m/s,6 m/s\n", ["10 m", "50 m"], [[3, 4], [5, 6]]),
    ],
)
def test_spaces_separate_cells_only_in_tables(read_input, content, columns, points):
    actual = read_input(content)
    assert (actual.columns, actual.points, actual.skipped) == (columns, points, {})


@pytest.mark.parametrize("seed", range(4))
def test_replace_spaces_matches_regular_expression(seed):
    rng = random.Random(seed)
    lines = ["".join(rng.choices('a1  \t"', k=rng.randrange(12))) for _ in range(500)]
    rows = (re.findall(r'(?:"[^"]*"?|[^ \t"])+', line) for line in lines)
    expected = ["\t".join(cells).removesuffix("\t") for cells in rows]
    assert replace_spaces("\n".join([*lines, ""]).encode()).decode().split("\n")[:-1] == expected


def test_column_names_are_case_insensitive(read_input):
    actual = read_input(STANDARD_CSV, columns=["TEMP", "Rpm"])
    assert (actual.columns, actual.points[0]) == (["temp", "rpm"], [-2.25, 1710.5])


def test_decimal_option_resolves_ambiguous_number(read_input):
    content = "a\tb\n1,234\t5\n"
    assert read_input(content, decimal=",").points == [[1.234, 5]]
    assert read_input(content, decimal=".").points == [[1234, 5]]
    assert read_input("1,5\n2,25\n", decimal=",").points == [[1.5], [2.25]]


def test_ambiguous_number_after_sample_is_rejected(read_input):
    actual = read_input("a\tb\n" + "1\t2\n" * 200 + "1,234\t2\n2,5\t2\n")
    assert actual.skipped == {202: "a: '1,234' may be 1234 or 1.234"}
    assert actual.points[-1] == [2.5, 2]


def test_oversized_line_is_rejected(read_input):
    actual = read_input(f"a,note\n1,x\n2,{'x' * 2 * MAX_MESSAGE_BYTES}\n3,y\n")
    assert (actual.points, actual.lines) == ([[1], [3]], [2, 4])
    assert actual.skipped == {3: "larger than the limit of 8 MiB"}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no records"),
        ("a,b\n", {}, "a header, but no records"),
        ("a,b\nx,y\n", {}, "No column contains numbers"),
        ("a\tb\n1,234\t5\n", {}, "Line 2 has '1,234'.*--decimal"),
        ("a;b\n1.234;5\n", {}, "Line 2 has '1.234'.*--decimal"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", {}, "2 names, but the rows have 4"),
        ("a,b\nx,1,2\nx,3,4\n", {}, "2 names, but the rows have 3"),
        ("time,a\n10:00,1,2\n10:01,3,4\n", {}, "2 names, but the rows have 3"),
        (STANDARD_CSV, {"columns": ["rmp"]}, "columns='rmp'.*id, rpm, temp"),
        (STANDARD_CSV, {"columns": ["rpm", "RPM"]}, "duplicate name"),
        (STANDARD_CSV, {"columns": ["rpm"], "key": "rpm"}, "also in columns"),
        (STANDARD_CSV, {"key": "@key"}, "only to Kafka"),
        ("ab,AB\n1,2\n", {"columns": ["Ab"]}, "several"),
        (b"PK\x03\x04rest", {}, "workbook"),
        (STANDARD_CSV.encode("utf-16-le"), {}, "byte-order mark"),
        (gzip.compress(STANDARD_CSV.encode())[:-12], {}, "truncated"),
        (lzma.compress(STANDARD_CSV.encode())[:-12], {}, "truncated"),
        (bz2.compress(STANDARD_CSV.encode())[:-12], {}, "truncated"),
        (compress_zstd(STANDARD_CSV)[:-12], {}, "truncated"),
    ],
)
def test_errors_name_cause(read_input, content, options, message):
    with pytest.raises(FarpointError, match=message):
        read_input(content, **options)


def test_reads_air_quality_dataset(read_input, shared_data_directory):
    actual = read_input((shared_data_directory / "files/AirQualityUCI.csv").read_bytes())
    assert (len(actual.points), len(actual.columns), actual.skipped) == (9_357, 13, {})
    assert actual.points[0][:4] == [2.6, 1360, 150, 11.9]
    assert actual.excluded_columns == ["Date", "Time"]
