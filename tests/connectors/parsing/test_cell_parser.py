import random

import numpy as np
import pyarrow as pa
import pytest

from farpoint.connectors.parsing.cell_parser import CellParser
from farpoint.connectors.parsing.missing_values import MissingValueMarkers
from farpoint.connectors.parsing.number_parser import NumberStyle


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        ("1.1 s", "ms", 1100),
        ("850 \N{MICRO SIGN}s", "ms", 0.85),
        ("1.5 GiB", "MiB", 1536),
        ("2 kB/s", "B/s", 2000),
        ("212°F", "°C", 100),
        ("20\N{NO-BREAK SPACE}\N{DEGREE CELSIUS}", "K", 293.15),
        ("36 km/h", "m/s", 10),
        ("1 bar", "hPa", 1000),
        ("-$1,234.50", "$", -1234.5),
        ("49.3%", "%", 49.3),
        ("0", "W", 0),
    ],
)
def test_converts_to_column_unit(text, unit, expected):
    assert CellParser(NumberStyle(), MissingValueMarkers(()), unit).parse_text(text) == expected


def test_inconvertible_unit_is_rejected_by_name(read_input):
    actual = read_input("x,y\n5 ms,1\n6 ms,1\n2 s,1\n3 kg,1\n")
    assert actual.points == [[5, 1], [6, 1], [2000, 1]]
    assert actual.skipped == {5: "x: the unit kg cannot be converted to ms"}


@pytest.mark.parametrize("unit", [None, "ms", "$"])
@pytest.mark.parametrize("mark", ".,")
def test_bulk_parser_matches_per_cell_parser(mark, unit):
    rng = random.Random(1)
    parts = [*"0159.,-e $", "234", "ms", " ms", " s", "kg", "n/a", "nil"]
    texts = [None, *("".join(rng.choices(parts, k=rng.randrange(5))) for _ in range(5000))]
    parser = CellParser(NumberStyle(mark), MissingValueMarkers(["nil", "9"]), unit)
    actual, expected = parser.parse_array(pa.array(texts)), parser.parse_texts(texts)
    # The bulk parser returns an overflow as infinity, which its caller rejects.
    overflow_rows = np.flatnonzero(np.isinf(actual.values)).tolist()
    actual.values[overflow_rows] = np.nan
    np.testing.assert_array_equal(actual.values, expected.values)
    assert {*actual.errors, *overflow_rows} == set(expected.errors)
