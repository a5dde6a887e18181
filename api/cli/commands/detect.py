"""`farpoint detect`: outlier detection on a file or on standard input."""

from contextlib import closing
from time import perf_counter
from typing import TYPE_CHECKING

import click

from farpoint.cli.commands import run
from farpoint.cli.console.calibration_summary import print_automatic_settings, print_calibrations
from farpoint.cli.console.output import (
    RejectPrinter,
    print_column_selection,
    print_status,
    show_engine_loading,
    show_progress,
)
from farpoint.cli.console.result_table import ResultPrinter
from farpoint.cli.console.unused_records import (
    RecordCounts,
    UnusedRecordWarnings,
    format_unclassified_reason,
)
from farpoint.cli.options.columns import add_column_options
from farpoint.cli.options.common import decimal_option, emit_option
from farpoint.cli.options.detection import add_file_detection_options
from farpoint.cli.options.input import (
    schema_registry_option,
    sheet_option,
)
from farpoint.cli.options.job_file import make_settings_option
from farpoint.cli.options.strict_command import StrictCommand
from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.engine.config.detection import DetectionConfig
from farpoint.engine.config.settings import Emit, validate_columns
from farpoint.formatting import format_count

if TYPE_CHECKING:
    from farpoint.connectors.columns.record_source import RecordSource
    from farpoint.connectors.files.input_file import InputFile
    from farpoint.jobs.local.detect import DetectionProgress, FileDetectionJob


@click.command(
    "detect", cls=StrictCommand, short_help="Find the outliers in a file, or in standard input."
)
@click.argument("file")
@make_settings_option(run.command)
@add_file_detection_options
@add_column_options
@emit_option
@decimal_option
@sheet_option
@schema_registry_option
def command(
    file: str,
    config: DetectionConfig,
    column_options: ColumnOptions,
    emit: Emit,
    decimal: str | None,
    sheet: str | None,
) -> None:
    """Find the outliers in FILE: CSV, JSON Lines, Parquet, xlsx or a topic recording.

    If FILE is -, standard input is processed as it arrives. Results are a table on a terminal,
    and JSON Lines otherwise.
    """
    from farpoint.connectors.columns.time_sort import require_times
    from farpoint.connectors.files.input_file import open_input_file

    settings = config.settings
    sample_size = min(config.min_classified_count, column_options.sample_size)
    reader_options = column_options._replace(sample_size=sample_size)._asdict()
    with open_input_file(file, decimal, sample_size=sample_size, sheet=sheet) as input_file:
        recording, source = input_file.recording, input_file.read_records(**reader_options)
        if settings.timed and recording is None:
            source = require_times(source)
        if (settings.timed or column_options.time) and settings.lateness is None:
            source = input_file.sort_by_time(source)
        validate_columns(settings.metric, len(source.columns), source.text_column_count)
        print_column_selection(source.columns, source.text_column_count, source.warnings)
        print_automatic_settings(settings, len(source.columns), source.text_column_count)
        with show_engine_loading():
            from farpoint.jobs.local.detect import FileDetectionJob, sort_by_stream_time
        start_time = perf_counter()
        if settings.timed and recording and recording.partition_count > 1:
            with show_progress("Merging the partitions by event time"):
                sort_by_stream_time(recording, input_file.read_records(**reader_options), settings)
        job = FileDetectionJob(source, config, emit)
        warnings = UnusedRecordWarnings(column_options, format_unclassified_reason(config))
        _run_job(job, source, input_file, warnings)
    warnings.validate_has_records(counts := _get_counts(job))
    warnings.print_final(counts)
    _print_job_calibrations(job, "Last")
    _print_summary(job, config, source.record_noun, perf_counter() - start_time)


def _run_job(
    job: "FileDetectionJob",
    source: "RecordSource",
    input_file: "InputFile",
    warnings: UnusedRecordWarnings,
) -> None:
    """Run `job` to the end of its input, printing results as they are produced."""
    result_printer = ResultPrinter()
    reject_printer = RejectPrinter(source.format_location, warnings.reasons)
    is_pipe = input_file.size is None
    # A pipe may never end, so its first calibration is printed as soon as it exists.
    is_calibration_pending = is_pipe and job.pipeline.settings.radius is None
    next_check_count = 0

    def write_step(step: "DetectionProgress") -> None:
        nonlocal is_calibration_pending, next_check_count
        if is_calibration_pending and job.record_count >= next_check_count:
            next_check_count = job.record_count + job.pipeline.key_count // 100  # visits every key
            if job.pipeline.warming_count < job.pipeline.key_count:
                _print_job_calibrations(job, "First")
                is_calibration_pending = False
        for notice in job.pipeline.notices.take_notices():
            print_status(notice)
        result_printer.write(step.messages)
        reject_printer.write(step.rejects)
        if is_pipe:
            warnings.print_live(_get_counts(job), job.pipeline.key_count)
        update_progress(input_file.position, format_count(job.record_count, "record"))

    with show_progress("Detecting", input_file.size) as update_progress:
        if is_pipe:
            job.run_live(write_step)
            return
        with closing(job.run()) as steps:
            for step in steps:
                write_step(step)


def _print_job_calibrations(job: "FileDetectionJob", prefix: str) -> None:
    pipeline = job.pipeline
    print_calibrations(dict(pipeline.iter_calibrations()), pipeline.settings.metric, prefix)


def _get_counts(job: "FileDetectionJob") -> RecordCounts:
    return RecordCounts(
        job.record_count, job.reject_count, job.filtered_count, job.pipeline.unclassified_count
    )


def _print_summary(
    job: "FileDetectionJob", config: DetectionConfig, input_unit: str, elapsed_seconds: float
) -> None:
    pipeline = job.pipeline
    parts = [
        format_count(job.record_count, "record"),
        format_count(job.result_count, pipeline.config.emit.removesuffix("s")),
    ]
    if pipeline.key_count > 1:
        parts.insert(1, format_count(pipeline.key_count, "key"))
    parts += _get_counts(job).format_unused(input_unit)
    print_status(f"{', '.join(parts)}, in {elapsed_seconds:.1f} s.")
    if marked_count := pipeline.detectors.marked_count:
        print_status(
            f"{format_count(marked_count, 'record')} had a late or future timestamp. "
            "Each was classified at the current time of its key."
        )
    if pipeline.unclassified_count:
        count_text = format_count(pipeline.unclassified_count, "record")
        print_status(f"{count_text} could not be classified: {format_unclassified_reason(config)}")
