"""The HTML report's charts of records: each key's series, and details of the top outliers."""

from datetime import timedelta
from typing import NamedTuple

import numpy as np

from farpoint.connectors.parsing.datetime_parser import EPOCH
from farpoint.engine.arrays import Floats, Ints, Key
from farpoint.jobs.local.evaluate import Evaluation, IncidentPeak
from farpoint.report.svg_axes import AxisScale, make_ticks
from farpoint.report.svg_chart import Chart, ChartFrame

MAX_KEYS = 6
MAX_COLUMNS = 8
_SERIES_WIDTH = 1040
_CONTEXT_RECORD_COUNT = 60  # on each side of the outlier in a detail chart
_SCORE_AXIS_LIMITS = (0.01, 1e6)


class KeySeries(NamedTuple):
    """The charts of one key: its columns, and then its scores."""

    key: Key
    record_count: int
    report_count: int
    charts: list[Chart]


def build_key_series(evaluation: Evaluation) -> list[KeySeries]:
    """Plot the `MAX_KEYS` keys with the most reports."""
    stream = evaluation.dataset.stream
    report_counts = np.bincount(
        stream.get_key_indices(evaluation.trial.rows), minlength=len(stream.keys)
    )
    series = []
    for key_index in np.lexsort((-np.diff(stream.bounds), -report_counts))[:MAX_KEYS].tolist():
        start, stop = stream.bounds[key_index : key_index + 2].tolist()
        charts = _SegmentPlotter(evaluation, start, stop).plot_all()
        report_count = int(report_counts[key_index])
        series.append(KeySeries(stream.keys[key_index], stop - start, report_count, charts))
    return series


def build_detail_chart(evaluation: Evaluation, peak: IncidentPeak) -> Chart:
    """Plot the records around a report: its main column if that is numeric, otherwise scores."""
    stream, columns = evaluation.dataset.stream, evaluation.dataset.get_row_columns(peak.row)
    key_index = int(stream.get_key_indices(np.array([peak.row]))[0])
    start = max(peak.row - _CONTEXT_RECORD_COUNT, int(stream.bounds[key_index]))
    stop = min(peak.row + _CONTEXT_RECORD_COUNT + 1, int(stream.bounds[key_index + 1]))
    plotter = _SegmentPlotter(evaluation, start, stop)
    frame = ChartFrame.from_size(500, 110, bottom_margin=20)
    column_index = columns.index(peak.report["explanation"][0]["column"])
    is_numeric = column_index < len(columns) - stream.text_column_count
    chart = plotter.plot_column(column_index, frame) if is_numeric else plotter.plot_scores(frame)
    chart.add_vertical_rule("peak", peak.report["position"], "")
    return chart


def format_timestamp(timestamp_ms: int) -> str:
    """Format epoch milliseconds in UTC. Return "" if they are outside the range of `datetime`."""
    try:
        return f"{EPOCH + timedelta(milliseconds=timestamp_ms):%Y-%m-%d %H:%M:%S}"
    except OverflowError:
        return ""


class _SegmentPlotter:
    """Plots the rows `[start, stop)`, which must all belong to one key."""

    def __init__(self, evaluation: Evaluation, start: int, stop: int) -> None:
        self._evaluation = evaluation
        self._dataset = evaluation.dataset
        self._rows = slice(start, stop)
        stream = self._dataset.stream
        self._key_start_row = int(stream.bounds[stream.get_key_indices(np.array([start]))[0]])
        self._columns = self._dataset.get_row_columns(start)
        self._reports = slice(*np.searchsorted(evaluation.trial.rows, [start, stop]))

    def plot_all(self) -> list[Chart]:
        """Plot the numeric columns that explain the most reports, and then the scores."""
        stream = self._dataset.stream
        numeric_count = len(self._columns) - stream.text_column_count
        report_counts = self._evaluation.is_main_column[self._reports, :numeric_count].sum(axis=0)
        order = np.argsort(-report_counts, kind="stable")
        is_empty = np.isnan(np.fmax.reduce(stream.points[self._rows]))
        column_indices = np.sort(order[~is_empty[order]][:MAX_COLUMNS]).tolist()
        column_height = 170 if len(column_indices) < 3 else 84
        column_frame = ChartFrame.from_size(_SERIES_WIDTH, column_height, bottom_margin=6)
        bottom_margin = 22 if self._dataset.times is None else 36
        return [
            *(self.plot_column(column_index, column_frame) for column_index in column_indices),
            self.plot_scores(ChartFrame.from_size(_SERIES_WIDTH, 130, bottom_margin)),
        ]

    def plot_column(self, column_index: int, frame: ChartFrame) -> Chart:
        column = self._dataset.stream.points[:, column_index]
        y_scale = AxisScale.from_values(column[self._rows], frame.bottom, frame.top)
        title = self._columns[column_index]
        chart = self._plot_series(title, frame, y_scale, column[self._rows])
        is_main = self._evaluation.is_main_column[self._reports, column_index]
        report_rows = self._evaluation.trial.rows[self._reports][is_main]
        self._mark_reports(chart, report_rows, column[report_rows])
        return chart

    def plot_scores(self, frame: ChartFrame) -> Chart:
        trial = self._evaluation.trial
        scores = self._evaluation.scores.values[self._rows]
        report_scores = trial.scores[self._reports]
        bounds = [min(scores.min(), 0.5), max(scores.max(), report_scores.max(initial=1.5))]
        y_scale = AxisScale.from_values(
            np.clip(bounds, *_SCORE_AXIS_LIMITS), frame.bottom, frame.top, is_log=True
        )
        chart = self._plot_series("Score: k-distance ÷ R", frame, y_scale, scores)
        chart.add_horizontal_rule("current", 1, "R")
        self._mark_reports(chart, trial.rows[self._reports], report_scores)
        return chart

    def _plot_series(
        self, title: str, frame: ChartFrame, y_scale: AxisScale, values: Floats
    ) -> Chart:
        first_position, times = self._rows.start - self._key_start_row, self._dataset.times
        x_scale = AxisScale(
            first_position - 0.5, first_position + len(values) - 0.5, frame.left, frame.right
        )
        tick_values = x_scale.choose_tick_values(frame.width // 130 + 1)
        positions = [value for value in tick_values if value.is_integer()]
        x_ticks = make_ticks(x_scale, positions)
        if times is not None:
            timestamps = times[self._key_start_row + np.array(positions, np.int64)].tolist()
            x_ticks = [
                tick._replace(sublabel=format_timestamp(timestamp))
                for tick, timestamp in zip(x_ticks, timestamps, strict=True)
            ]
        y_ticks = make_ticks(y_scale, y_scale.choose_tick_values(5 if frame.bottom > 100 else 4))
        chart = Chart(title, frame, x_scale, y_scale, x_ticks, y_ticks)
        if self._dataset.labels is not None:
            chart.add_bands(first_position, self._dataset.labels[self._rows])
        chart.add_series(first_position, values)
        return chart

    def _mark_reports(self, chart: Chart, rows: Ints, values: Floats) -> None:
        labels, positions = self._dataset.labels, rows - self._key_start_row
        is_hit = np.ones(len(rows), np.bool_) if labels is None else labels[rows]
        chart.add_dots("unlabeled", positions[~is_hit], values[~is_hit])
        chart.add_dots("hit", positions[is_hit], values[is_hit])
