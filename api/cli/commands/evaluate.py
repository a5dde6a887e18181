"""`farpoint evaluate`: accuracy measurement and parameter search on a file."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from farpoint.cli.console.output import (
    RejectPrinter,
    print_column_selection,
    print_status,
    show_engine_loading,
    show_progress,
)
from farpoint.cli.console.unused_records import (
    RecordCounts,
    UnusedRecordWarnings,
    format_unclassified_reason,
)
from farpoint.cli.options.columns import add_column_options
from farpoint.cli.options.common import decimal_option, split_names
from farpoint.cli.options.detection import add_count_window_options
from farpoint.cli.options.input import (
    schema_registry_option,
    sheet_option,
)
from farpoint.cli.options.param_types import MAX_RECORD_COUNT, FiniteFloatRange
from farpoint.cli.options.strict_command import StrictCommand
from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.engine.config.detection import DetectionConfig
from farpoint.engine.config.settings import DEFAULT_INCIDENT_GAP, Settings, validate_columns
from farpoint.engine.evaluation.accuracy import GOALS, Goal
from farpoint.formatting import format_count

if TYPE_CHECKING:
    from farpoint.connectors.columns.record_source import RecordSource
    from farpoint.connectors.files.input_file import InputFile
    from farpoint.connectors.record_batch import RecordBatch
    from farpoint.jobs.local.labeled_dataset import LabeledDataset, LabelOptions
    from farpoint.report.summary import EvaluationSummary

_INPUT_PATH = click.Path(exists=True, dir_okay=False)
_OUTPUT_PATH = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command(
    "evaluate",
    cls=StrictCommand,
    short_help="Score settings on a recorded stream, and recommend some.",
)
@click.argument("file")
@click.option("--label", metavar="COLUMN", help="The column that labels records as anomalies.")
@click.option("--label-file", type=_INPUT_PATH, help="A file with one label per line and record.")
@click.option(
    "--periods",
    type=_INPUT_PATH,
    help="A CSV or JSON file of anomalous periods: times with --time, otherwise positions.",
)
@click.option(
    "--normal",
    metavar="A,B",
    callback=split_names,
    help="The labels of normal records, if the labels are not 0 and 1, or false and true.",
)
@click.option(
    "--goal",
    type=click.Choice(GOALS, case_sensitive=False),
    help="Maximize F1 per record, or per event.  [default: events with --periods]",
)
@click.option(
    "--max-reported",
    type=FiniteFloatRange(0, 100, min_open=True),
    metavar="PERCENT",
    default=1.0,
    show_default=True,
    help="Without labels, recommend a radius that reports at most this percentage of records.",
)
@click.option(
    "--sweep-records",
    type=click.IntRange(0, MAX_RECORD_COUNT),
    metavar="N",
    default=100_000,
    show_default=True,
    help="Run the parameter sweep on at most this many records. 0 disables it.",
)
@click.option(
    "--report", type=_OUTPUT_PATH, metavar="OUT.html", help="Write a self-contained HTML report."
)
@click.option(
    "--job", type=_OUTPUT_PATH, metavar="OUT.toml", help="Write the recommended job file."
)
@add_count_window_options
@add_column_options
@decimal_option
@sheet_option
@schema_registry_option
def command(
    file: str,
    config: DetectionConfig,
    column_options: ColumnOptions,
    goal: Goal | None,
    max_reported: float,
    sweep_records: int,
    report: Path | None,
    job: Path | None,
    **reader_options: Any,
) -> None:
    """Run detection on FILE, measure its accuracy, sweep the settings, and recommend the best.

    Labels come from a column, a file or periods. Without labels, alerts are only counted. Results
    are tables on a terminal, and one JSON object otherwise.
    """
    from farpoint.connectors.files.input_file import open_input_file

    settings, incident_gap = config.settings, config.incident_gap or DEFAULT_INCIDENT_GAP
    input_paths = [file, reader_options["label_file"], reader_options["periods"]]
    _validate_output_paths([report, job], input_paths)
    with show_engine_loading():
        from farpoint.engine.evaluation.parameter_search import Objective
        from farpoint.jobs.local.evaluate import evaluate_settings
        from farpoint.report.recommendation import format_job_file, format_options
        from farpoint.report.summary import summarize_evaluation

    label_source = _pop_label_source(file, column_options, reader_options)
    warnings = UnusedRecordWarnings(column_options, format_unclassified_reason(config))
    # The same sample as in detect, so that both infer the same columns.
    sample_size = min(config.min_classified_count, column_options.sample_size)
    with open_input_file(file, sample_size=sample_size, **reader_options) as input_file:
        source = input_file.read_records(
            **column_options._replace(label=label_source.column, sample_size=sample_size)._asdict()
        )
        if column_options.time:
            source = input_file.sort_by_time(source)
        dataset = _read_dataset(input_file, source, settings, label_source, warnings)
    for notice in dataset.notices:
        print_status(notice)
    objective = Objective(
        goal or ("events" if label_source.periods else "records"), max_reported / 100
    )
    with show_progress(f"Evaluating {format_count(dataset.stream.size, 'record')}"):
        evaluation = evaluate_settings(
            dataset, settings, objective, incident_gap=incident_gap, max_sweep_records=sweep_records
        )
    summary = summarize_evaluation(evaluation)
    extra_options = {"incident_gap": None if incident_gap == DEFAULT_INCIDENT_GAP else incident_gap}
    if not column_options.key and list(dataset.stream.keys) != [None]:
        extra_options["key"] = None  # the format has its own keys
    job_file_text = format_job_file(
        summary.recommended, dataset, file, column_options, extra_options
    )
    if job:
        job.write_text(job_file_text, encoding="utf-8")
    if report:
        from farpoint.report.html_report import render_report

        html = render_report(Path(file).name, evaluation, summary, job_file_text)
        report.write_text(html, encoding="utf-8", errors="backslashreplace")
    filtered_count = warnings.read_counts.filtered
    warnings.print_final(
        RecordCounts(
            summary.record_count, summary.skipped_count, filtered_count, summary.unclassified_count
        )
    )
    _print_summary(summary)
    if filtered_count:
        print_status(f"{format_count(filtered_count, 'record')} filtered by --where.")
    if summary.is_change_recommended:
        print_status(f"Recommended: {format_options(summary.recommended, dataset)}")
    for path in filter(None, (job, report)):
        print_status(f"Wrote {path}.")


def _validate_output_paths(
    output_paths: Sequence[Path | None], input_paths: Sequence[str | None]
) -> None:
    """Raise a usage error if an output has no directory, or would overwrite another argument."""
    used_paths = {Path(path).resolve() for path in input_paths if path}
    for path in filter(None, output_paths):
        if path.resolve() in used_paths:
            raise click.UsageError(f"{path} is passed twice, and would be overwritten.")
        if not path.parent.is_dir():
            raise click.UsageError(f"Cannot write {path}: {path.parent} is not a directory.")
        used_paths.add(path.resolve())


def _pop_label_source(
    file: str, options: ColumnOptions, arguments: dict[str, Any]
) -> "LabelOptions":
    """Remove the label options from `arguments`, and validate and combine them."""
    from farpoint.connectors.files.label_intervals import read_intervals
    from farpoint.jobs.local.labeled_dataset import LabelOptions

    column, label_file, periods_file, normal_labels = map(
        arguments.pop, ("label", "label_file", "periods", "normal")
    )
    if [column, label_file, periods_file].count(None) < 2:
        raise click.UsageError("Pass only one of --label, --label-file and --periods.")
    if normal_labels and column is None and label_file is None:
        raise click.UsageError("--normal requires --label or --label-file.")
    periods = () if periods_file is None else read_intervals(periods_file, Path(file).name)
    return LabelOptions(
        column,
        label_file,
        periods,
        normal_labels or (),
        options.date_order,
        options.time_unit,
        options.timezone,
    )


def _read_dataset(
    input_file: "InputFile",
    source: "RecordSource",
    settings: Settings,
    label_source: "LabelOptions",
    warnings: UnusedRecordWarnings,
) -> "LabeledDataset":
    from farpoint.jobs.local.labeled_dataset import load_dataset

    validate_columns(settings.metric, len(source.columns), source.text_column_count)
    print_column_selection(source.columns, source.text_column_count, source.warnings)
    reject_printer = RejectPrinter(source.format_location, warnings.reasons)
    batches = warnings.track_batches(source.batches, is_live=input_file.size is None)
    with show_progress("Reading", input_file.size) as update_progress:

        def on_batch(batch: "RecordBatch") -> None:
            reject_printer.write(batch.rejects)
            update_progress(input_file.position, "")

        return load_dataset(source._replace(batches=batches), settings, label_source, on_batch)


def _print_summary(summary: "EvaluationSummary") -> None:
    from farpoint.report import tables

    if sys.stdout.isatty():
        import rich.box
        import rich.console
        import rich.table

        console = rich.console.Console(markup=False, highlight=False)
        for table in (*tables.build_sweep_tables(summary), tables.build_comparison_table(summary)):
            rich_table = rich.table.Table(*table.header, box=rich.box.SIMPLE_HEAD)
            for row in table.rows:
                rich_table.add_row(*row)
            console.print(table.title, style="bold")
            console.print(rich_table)
    else:
        click.echo(msgspec.json.encode(summary))
    print_status(tables.format_dataset_summary(summary))
    print_status(tables.format_recommendation(summary))
