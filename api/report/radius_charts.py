"""The HTML report's charts for choosing a radius: the k-distance curve, and the radius sweep."""

from collections.abc import Iterator

import numpy as np

from farpoint.engine.arrays import Floats
from farpoint.jobs.local.evaluate import Evaluation
from farpoint.report.summary import EvaluationSummary, SweepSummary
from farpoint.report.svg_axes import AxisScale, format_tick, make_ticks
from farpoint.report.svg_chart import Chart, ChartFrame
from farpoint.report.tables import get_radius_name, get_radius_value

_FRAME = ChartFrame.from_size(500, 270, bottom_margin=42)
_MAX_CURVE_POINTS = 300


def build_k_distance_chart(evaluation: Evaluation, summary: EvaluationSummary) -> Chart:
    """Plot the sorted distances from each record to its k-th nearest neighbor.

    In automatic mode the radius varies by key and over time, so distances are in units of it.
    """
    (scores, score_floor), labels = evaluation.scores, evaluation.dataset.labels
    radius = get_radius_value(summary.current)
    scores_by_class = {"normal": scores}
    if labels is not None:
        scores_by_class = {"normal": scores[~labels], "anomalous": scores[labels]}
    marked_radii = dict(_iter_marked_radii(summary))
    low_quantile = float(np.quantile(scores, 0.02))
    min_score = max(score_floor, min(low_quantile, 0.5), min(scores.max(), 1) / 1e3)
    y_bounds = np.clip(
        [min_score * radius, scores.max() * radius, *marked_radii.values()], 1e-300, 1e300
    )
    x_scale = AxisScale(100 / max(len(scores), 10), 100, _FRAME.left, _FRAME.right, is_log=True)
    y_scale = AxisScale.from_values(y_bounds, _FRAME.bottom, _FRAME.top, is_log=True)
    unit_text = "" if summary.current.settings["radius"] else ", in calibrated radii"
    chart = Chart(
        f"Distance to the k-th nearest neighbor{unit_text}",
        _FRAME,
        x_scale,
        y_scale,
        make_ticks(x_scale, x_scale.choose_tick_values(7), _format_percent_tick),
        make_ticks(y_scale, y_scale.choose_tick_values(8)),
        x_label="share of records with at least this distance",
    )
    for css_class, class_scores in scores_by_class.items():
        if descending := np.sort(class_scores[class_scores > score_floor])[::-1].tolist():
            log_spaced = np.geomspace(1, len(descending), _MAX_CURVE_POINTS)
            ranks = np.unique(log_spaced.round().astype(int))
            distances: Floats = np.array([descending[rank - 1] for rank in ranks]) * radius
            chart.add_line(f"curve {css_class}", 100 * ranks / len(class_scores), distances)
            chart.add_dots(css_class, [100 / len(class_scores)], distances[:1])
    for name, value in marked_radii.items():
        chart.add_horizontal_rule(name, value, f"{'R' if name == 'current' else name} = {value:g}")
    return chart


def build_sweep_chart(summary: EvaluationSummary, sweep: SweepSummary) -> Chart:
    """Plot accuracy against the radius or, without labels, the share of reported records."""
    radii = list(map(get_radius_value, sweep.radius_trials))
    x_scale = AxisScale.from_values(radii, _FRAME.left, _FRAME.right, is_log=True)
    if summary.goal:
        title = f"Accuracy per {summary.goal.removesuffix('s')}"
        accuracies = [trial.get_accuracy(summary.goal) for trial in sweep.radius_trials]
        curves = {
            name: [getattr(accuracy, name) for accuracy in accuracies]
            for name in ("precision", "recall", "f1")
        }
        y_scale = AxisScale(-0.03, 1.15, _FRAME.bottom, _FRAME.top)
        y_ticks = make_ticks(y_scale, y_scale.choose_tick_values(6))
    else:
        title = "Records reported"
        min_share = 0.5 / sweep.record_count  # a log axis cannot show 0
        curves = {"f1": [100 * max(trial.report_share, min_share) for trial in sweep.radius_trials]}
        y_scale = AxisScale.from_values(curves["f1"], _FRAME.bottom, _FRAME.top, is_log=True)
        y_ticks = make_ticks(y_scale, y_scale.choose_tick_values(6), _format_percent_tick)
    x_ticks = make_ticks(x_scale, x_scale.choose_tick_values(8))
    x_label = get_radius_name(summary.current)
    chart = Chart(title, _FRAME, x_scale, y_scale, x_ticks, y_ticks, x_label)
    for name, value in _iter_marked_radii(summary):
        chart.add_vertical_rule(name, value, name)
    for css_class, values in curves.items():
        chart.add_line(f"curve {css_class}", radii, values)
        chart.add_dots(css_class, radii, values)
    return chart


def _iter_marked_radii(summary: EvaluationSummary) -> Iterator[tuple[str, float]]:
    """Yield the current radius, and the recommended one if no other setting changes.

    A radius for another k or window is not comparable with these charts.
    """
    current, recommended = summary.current.settings, summary.recommended.settings
    yield "current", get_radius_value(summary.current)
    changed_names = {name for name in current if current[name] != recommended[name]}
    if changed_names in ({"radius"}, {"radius_factor"}):
        yield "recommended", get_radius_value(summary.recommended)


def _format_percent_tick(value: float) -> str:
    return f"{format_tick(value) if value >= 1e-4 else f'{value:.6f}'.rstrip('0')}%"
