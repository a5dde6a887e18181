"""An evaluation as a single HTML file, without scripts or external resources."""

from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from farpoint.formatting import escape_control_characters, format_count
from farpoint.jobs.local.evaluate import SCORED_RECORD_COUNT, Evaluation, IncidentPeak
from farpoint.report import radius_charts, series_charts, tables
from farpoint.report.recommendation import format_options
from farpoint.report.summary import EvaluationSummary, find_time_range

_MAX_TEXT_LENGTH = 120


def render_report(
    file_name: str, evaluation: Evaluation, summary: EvaluationSummary, job_file_text: str
) -> str:
    """Return the HTML report for the evaluation of the input `file_name`."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        format_percent=tables.format_percent,
        format_number=tables.format_number,
        format_count=format_count,
        format_user_value=_format_user_value,
    )
    template_directory, times = files(__package__) / "templates", evaluation.dataset.times
    time_range = find_time_range(times) or ()
    return environment.from_string((template_directory / "report.html").read_text("utf-8")).render(
        file_name=file_name,
        stylesheet=(template_directory / "report.css").read_text("utf-8"),
        summary=summary,
        time_range=list(map(series_charts.format_timestamp, time_range)),
        dataset_summary=tables.format_dataset_summary(summary),
        recommendation=tables.format_recommendation(summary),
        comparison_table=tables.build_comparison_table(summary),
        sweep_tables=tables.build_sweep_tables(summary),
        options_text=format_options(summary.recommended, evaluation.dataset),
        job_file_text=job_file_text,
        incident_gap=evaluation.incident_gap,
        key_series=series_charts.build_key_series(evaluation),
        has_score_floor=summary.record_count > SCORED_RECORD_COUNT,
        max_columns=series_charts.MAX_COLUMNS,
        k_distance_chart=radius_charts.build_k_distance_chart(evaluation, summary),
        sweep_chart=summary.sweep and radius_charts.build_sweep_chart(summary, summary.sweep),
        top_outliers=[_build_outlier_context(evaluation, peak) for peak in evaluation.peaks],
    )


def _build_outlier_context(evaluation: Evaluation, peak: IncidentPeak) -> dict[str, Any]:
    """Return the template variables for an incident's highest-scoring report."""
    dataset = evaluation.dataset
    times, labels = dataset.times, dataset.labels
    return {
        "report": peak.report,
        "incident_size": peak.incident_size,
        "location": dataset.format_location(peak.row),
        "time": "" if times is None else series_charts.format_timestamp(int(times[peak.row])),
        "is_labeled": None if labels is None else bool(labels[peak.row]),
        "chart": series_charts.build_detail_chart(evaluation, peak),
    }


def _format_user_value(value: object) -> str:
    """Format and truncate a value or a name from the user's data."""
    text = f"{value:,.6g}" if isinstance(value, float) else escape_control_characters(str(value))
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}…"
