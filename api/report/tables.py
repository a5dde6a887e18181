"""The tables and sentences that the terminal output and the HTML report share."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from farpoint.formatting import format_count
from farpoint.report.summary import AccuracyMetrics, EvaluationSummary, SweepSummary, TrialSummary

_SECONDS_BY_UNIT = {"days": 86_400, "h": 3_600, "min": 60}


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def format_percent(share: float) -> str:
    return f"{format_number(100 * share)}%"


def format_number(value: float) -> str:
    """Format `value` with 3 significant digits, or as an integer from 100 up."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def _format_seconds(seconds: float) -> str:
    for unit, unit_seconds in _SECONDS_BY_UNIT.items():
        if seconds >= 2 * unit_seconds:
            return f"{format_number(seconds / unit_seconds)} {unit}"
    return f"{format_number(seconds)} s"


def get_radius_value(trial: TrialSummary) -> float:
    """Return the trial's `radius`, or in automatic mode its `radius_factor`."""
    return float(trial.settings["radius"] or trial.settings["radius_factor"])


def get_radius_name(trial: TrialSummary) -> str:
    """Return the display name of the setting that `get_radius_value` returns."""
    return "radius" if trial.settings["radius"] else "radius factor"


def format_dataset_summary(summary: EvaluationSummary) -> str:
    """Describe the size of the dataset, and the detector's throughput on it."""
    parts = [
        format_count(summary.record_count, "record"),
        format_count(len(summary.columns), "column"),
    ]
    if summary.key_count > 1:
        parts.append(format_count(summary.key_count, "key"))
    if summary.skipped_count:
        parts.append(f"{summary.skipped_count:,} skipped")
    if summary.unclassified_count:
        parts.append(f"{summary.unclassified_count:,} unclassified, in keys with too few records")
    return f"{', '.join(parts)}; {summary.records_per_second:,} records per CPU second."


def format_recommendation(summary: EvaluationSummary) -> str:
    """Say whether to change the settings, and what the change gains and costs."""
    current, recommended = summary.current, summary.recommended
    before, after = current.get_accuracy(summary.goal), recommended.get_accuracy(summary.goal)
    metric_name = f"F1 per {(summary.goal or '').removesuffix('s')}"
    if summary.sweep is None:
        return "No other settings were tried."
    if not (before and after):
        if summary.is_change_recommended:
            return (
                f"A larger radius reduces reports from {format_percent(current.report_share)} to "
                f"{format_percent(recommended.report_share)} of records. Without labels, it is "
                "unknown whether it misses anomalies."
            )
        return (
            f"Keep these settings, which report {format_percent(current.report_share)} of "
            "records. Without labels, only the alert volume can be evaluated."
        )
    if summary.is_change_recommended:
        regressions = " and ".join(_describe_regressions(current, recommended))
        return (
            f"Other settings raise {metric_name} from {before.f1:.2f} to {after.f1:.2f}"
            f"{regressions and f', but {regressions}'}. They were tuned on these labels, so expect "
            "a lower score on new data."
        )
    return f"Keep these settings. No trial had a clearly better {metric_name}."


def _describe_regressions(current: TrialSummary, recommended: TrialSummary) -> Iterator[str]:
    if (before := current.per_event) and (after := recommended.per_event):
        if (increase := after.false_negative_count - before.false_negative_count) > 0:
            yield f"miss {format_count(increase, 'more event')}"
        if (increase := after.false_positive_count - before.false_positive_count) > 0:
            yield f"cause {format_count(increase, 'more false alarm')}"


def build_comparison_table(summary: EvaluationSummary) -> TextTable:
    """Tabulate the results of the current settings, and of the recommended ones if they differ."""
    columns = {"current": dict(_format_trial(summary.current))}
    if summary.is_change_recommended:
        columns["recommended"] = dict(_format_trial(summary.recommended))
    row_names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [[name, *(column.get(name, "-") for column in columns.values())] for name in row_names]
    return TextTable("Results", ["", *columns], rows)


def _format_trial(trial: TrialSummary) -> Iterator[tuple[str, str]]:
    """Yield a (name, value) pair for each row of the comparison table."""
    yield get_radius_name(trial), f"{get_radius_value(trial):g}"
    yield from ((name, f"{trial.settings[name]:,}") for name in ("k", "window"))
    yield "shingle", str(trial.settings["shingle"] or "by key")
    yield "reports", f"{trial.report_count:,} ({format_percent(trial.report_share)})"
    yield "incidents", f"{trial.incident_count:,}"
    if trial.incidents_per_day is not None:
        yield "incidents per day", format_number(trial.incidents_per_day)
    if trial.per_record and (per_event := trial.per_event):
        event_count = per_event.true_positive_count + per_event.false_negative_count
        yield from _format_accuracy(trial.per_record, "record")
        yield "events detected", f"{per_event.true_positive_count:,} of {event_count:,}"
        yield "false alarms", f"{per_event.false_positive_count:,}"
        yield from _format_accuracy(per_event, "event")
    if delay := trial.delay:
        yield "median delay, records", format_number(delay.median_records)
        yield "maximum delay, records", f"{delay.max_records:,}"
        if delay.median_seconds is not None:
            yield "median delay", _format_seconds(delay.median_seconds)


def _format_accuracy(accuracy: AccuracyMetrics, unit: str) -> Iterator[tuple[str, str]]:
    yield f"precision per {unit}", f"{accuracy.precision:.3f}"
    yield f"recall per {unit}", f"{accuracy.recall:.3f}"
    yield f"F1 per {unit}", f"{accuracy.f1:.3f}"
    if accuracy.average_precision is not None:
        yield f"average precision per {unit}", f"{accuracy.average_precision:.3f}"


def build_sweep_tables(summary: EvaluationSummary) -> list[TextTable]:
    """Tabulate the radius sweep and the grid of k and window. Return [] without a sweep."""
    if summary.sweep is None:
        return []
    return [_build_radius_table(summary, summary.sweep), _build_grid_table(summary, summary.sweep)]


def _build_radius_table(summary: EvaluationSummary, sweep: SweepSummary) -> TextTable:
    header = [get_radius_name(summary.current), "reports", "incidents"]
    rows = []
    for trial in sweep.radius_trials:
        row = [
            f"{get_radius_value(trial):g}",
            format_percent(trial.report_share),
            f"{trial.incident_count:,}",
        ]
        if accuracy := trial.get_accuracy(summary.goal):
            row += [f"{value:.3f}" for value in (accuracy.precision, accuracy.recall, accuracy.f1)]
        rows.append(row)
    if not summary.goal:
        return TextTable("Radius sweep", header, rows)
    title = f"Radius sweep, per {summary.goal.removesuffix('s')}"
    return TextTable(title, [*header, "precision", "recall", "F1"], rows)


def _build_grid_table(summary: EvaluationSummary, sweep: SweepSummary) -> TextTable:
    """Tabulate one row per k, and one column per window size."""

    def format_cell(trial: TrialSummary) -> str:
        if accuracy := trial.get_accuracy(summary.goal):
            return f"{accuracy.f1:.3f} ({get_radius_value(trial):g})"
        return format_percent(trial.report_share)

    def format_row_name(trial: TrialSummary) -> str:
        k, shingle = trial.settings["k"], trial.settings["shingle"]
        has_current_shingle = shingle == summary.current.settings["shingle"]
        return f"k {k:,}" if has_current_shingle else f"k {k:,}, shingle {shingle}"

    cells: dict[str, dict[int, str]] = {}
    for trial in sorted(
        sweep.grid_trials,
        key=lambda trial: (-(trial.settings["shingle"] or inf), trial.settings["k"]),
    ):
        cells.setdefault(format_row_name(trial), {})[trial.settings["window"]] = format_cell(trial)
    windows = sorted({trial.settings["window"] for trial in sweep.grid_trials})
    radius_name = get_radius_name(summary.current)
    quantity = f"best F1 (at {radius_name})" if summary.goal else "records reported"
    return TextTable(
        f"Sweep of k and window: {quantity}",
        ["", *(f"window {window:,}" for window in windows)],
        [[name, *(row.get(window, "-") for window in windows)] for name, row in cells.items()],
    )
