"""The HTML report of `farpoint evaluate`."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from farpoint.report.svg_axes import AxisScale
from farpoint.report.svg_chart import Chart, ChartFrame

INJECTION = '"></svg></pre><script>alert(1)</script><img src=x>{{7*7}}'


class ParsedReport(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def find_paths(self, css_class=""):
        return [
            attributes["d"]
            for tag, attributes in self.tags
            if tag == "path" and css_class in attributes["class"]
        ]


def test_report_has_all_sections_and_no_external_resources(invoke_command, pumps):
    options = "pumps.csv --key pump --label fault --time when --window 100 --report out.html"
    summary, report = invoke_command(f"evaluate {options}").last, ParsedReport("out.html")
    assert all(
        map(report.find_paths, ["series", "band", "dots hit", "curve anomalous", "curve f1"])
    )
    assert report.find_paths("rule current")
    assert [tag for tag, _ in report.tags].count("article") == len(summary["worst"]) > 0
    assert f"line {summary['worst'][0]['source']['line']}" in report.text
    links = [
        attributes[name]
        for _, attributes in report.tags
        for name in ("href", "src")
        if name in attributes
    ]
    assert links == ["#settings"]
    assert "url(" not in report.text


def test_user_text_is_escaped(invoke_command):
    rows = [
        {"k": INJECTION[: 60 - row_index % 2 * 50], INJECTION[2:]: row_index % 3, "t": "on"}
        for row_index in range(200)
    ]
    rows[150] |= {INJECTION[2:]: 50, "t": INJECTION}
    Path("<b>.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    columns = ["--columns", f"{INJECTION[2:]},t", "--key", "k", "--radius", "0.01"]
    small_window_options = ["-k", "3", "--window", "40", "--metric", "chebyshev"]
    invoke_command(
        ["evaluate", "<b>.jsonl", *columns, *small_window_options, "--report", "out.html"]
    )
    report = ParsedReport("out.html")
    assert not {"script", "img"} & {tag for tag, _ in report.tags}
    assert report.text.count(INJECTION) == 3  # as a key, twice, and as a value
    assert "<b>.jsonl" in report.text


@pytest.mark.parametrize(
    "values",
    [
        [5.0] * 60,
        [0.0] * 59 + [1.7e308, -1.7e308],
        np.arange(60) * 1e-320,
        1e15 + np.arange(60) % 2,
    ],
    ids=["constant", "huge", "tiny", "offset"],
)
@pytest.mark.parametrize("radius", ["", "--radius 1"])
@pytest.mark.filterwarnings("error")
def test_extreme_values_produce_valid_paths(invoke_command, values, radius):
    np.savetxt("x.csv", values)
    invoke_command(f"evaluate x.csv {radius} -k 2 --window 20 --report out.html")
    assert all(
        re.fullmatch(r"[MLHVhz\d. ]+", path) for path in ParsedReport("out.html").find_paths()
    )


def test_long_series_is_downsampled_without_losing_spikes():
    values, frame = np.zeros(1_000_000), ChartFrame.from_size(1_000, 100, 0)
    values[654_321] = 1
    chart = Chart("", frame, AxisScale(0, 1e6, 0, 1_000), AxisScale(0, 1, 100, 7), [], [])
    chart.add_series(0, values)
    chart.add_bands(0, values > 0)
    chart.add_dots("", np.arange(len(values)), values)
    series, band, dots = (path.data for path in chart.paths)
    assert len(series + band + dots) < 30_000
    assert re.search(r"L65[\d.]+ 7L", series)
    assert band.startswith("M65")
    assert "M654.3 7h0" in dots
