"""`farpoint top`: top-n outlier ranking of a file or a topic."""

from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

import click

from farpoint.cli.console.output import (
    RejectPrinter,
    print_column_selection,
    print_status,
    show_engine_loading,
    show_progress,
)
from farpoint.cli.console.result_table import ResultPrinter
from farpoint.cli.console.signals import exit_on_sigterm
from farpoint.cli.console.unused_records import (
    RecordCounts,
    UnusedRecordWarnings,
    format_small_key_reason,
)
from farpoint.cli.options.columns import add_column_options
from farpoint.cli.options.common import decimal_option
from farpoint.cli.options.flink import add_flink_options, parse_topic, warn_about_missing_slots
from farpoint.cli.options.input import add_kafka_options, sheet_option
from farpoint.cli.options.job_file import make_source_argument
from farpoint.cli.options.param_types import FiniteFloatRange
from farpoint.cli.options.strict_command import StrictCommand
from farpoint.cli.options.top_n import add_top_n_options
from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.engine.config.top_n import TopSettings
from farpoint.engine.errors import FarpointError
from farpoint.formatting import format_count
from farpoint.jobs.flink.deployment import Deployment
from farpoint.operators.model.job_metrics import TopNMetrics

if TYPE_CHECKING:
    from farpoint.jobs.top_n.planner import TopNRequest

_TOPIC_ONLY_OPTIONS = ("offsets", "since", "until", "parallelism")


@click.command(
    "top", cls=StrictCommand, short_help="Rank the highest-scoring outliers of a file or a topic."
)
@make_source_argument("FILE|JOB.toml|kafka://HOST:PORT/IN")
@click.argument("sink", metavar="[kafka://HOST:PORT/OUT]", required=False)
@add_top_n_options
@add_column_options
@decimal_option
@sheet_option
@click.option(
    "--memory",
    type=FiniteFloatRange(0, 1 << 20, min_open=True),
    metavar="GIB",
    help="Reject an input that needs more memory than this.  [default: the available memory]",
)
@click.option(
    "--offsets",
    metavar="[P:]START-END,...",
    help="A topic's offsets to rank, by partition. END is exclusive, and either may be omitted.",
)
@click.option("--since", metavar="TIME", help="Read a topic from this time: 2026-03-01T08:00Z.")
@click.option("--until", metavar="TIME", help="Read a topic up to this time, exclusive.")
@click.option(
    "--parallelism",
    type=click.IntRange(1, 256),
    help="The number of workers that share a topic's partitions and keys.  [default: 1]",
)
@add_kafka_options
@add_flink_options
def command(
    source: str,
    sink: str | None,
    memory: float | None,
    decimal: str | None,
    sheet: str | None,
    deployment: Deployment,
    **arguments: Any,
) -> None:
    """Rank the records that are farthest from their k-th nearest neighbor, exactly.

    FILE has any format that detect reads; - is standard input. A topic is ranked by a Flink batch
    job, which prints its results or writes them to the topic OUT.
    """
    import psutil

    max_bytes = int(memory * (1 << 30)) if memory else psutil.virtual_memory().available
    if "://" in source:
        _reject_options("a file", {"--decimal": decimal, "--sheet": sheet})
        _rank_topic(source, sink, max_bytes, deployment, arguments)
    else:
        topic_options = {f"--{name}": arguments.pop(name) for name in _TOPIC_ONLY_OPTIONS}
        topic_options |= {"--cluster": deployment.cluster, f"The second argument, {sink!r},": sink}
        _reject_options("a topic", topic_options)
        _rank_file(source, decimal, sheet, max_bytes, **arguments)


def _reject_options(required_input: str, options: dict[str, object]) -> None:
    """Raise a usage error if any of `options`, which apply only to `required_input`, is set."""
    for name, value in options.items():
        if value is not None:
            raise click.UsageError(f"{name} applies only to ranking {required_input}. Remove it.")


def _rank_file(
    path: str,
    decimal: str | None,
    sheet: str | None,
    max_bytes: int,
    settings: TopSettings,
    column_options: ColumnOptions,
) -> None:
    from farpoint.connectors.files.input_file import open_input_file
    from farpoint.operators.model.top_n_config import (
        get_text_rule,
        validate_ranking_columns,
        validate_record_count,
    )

    with open_input_file(path, decimal, sheet=sheet) as input_file:
        source = input_file.read_records(
            **column_options._replace(text_rule=get_text_rule(settings))._asdict()
        )
        validate_ranking_columns(settings, source.columns, source.text_column_count)
        _print_features(source.columns, source.text_column_count, source.warnings, settings)
        with show_engine_loading():
            from farpoint.jobs.local.top_n import FileTopNJob
        start_time = perf_counter()
        warnings = UnusedRecordWarnings(column_options, format_small_key_reason(settings.k))
        batches = warnings.track_batches(source.batches, is_live=input_file.size is None)
        job = FileTopNJob(source._replace(batches=batches), settings, max_bytes)
        reject_printer = RejectPrinter(source.format_location, warnings.reasons)
        with show_progress("Reading", input_file.size) as update_progress:
            for rejects in job.load_records(input_file):
                reject_printer.write(rejects)
                detail = format_count(job.record_buffer.record_count, "record")
                update_progress(input_file.position, detail)
    record_count, result_printer = job.record_buffer.record_count, ResultPrinter()
    _print_added_columns(job.record_buffer.column_sets.added_columns)
    if record_count <= settings.k:
        warnings.print_final(_get_record_counts(job.metrics)._replace(valid=record_count))
    validate_record_count(record_count, settings.k)
    with show_progress("Ranking", record_count) as update_progress:

        def on_progress(completed_count: int) -> None:
            update_progress(completed_count, f"{completed_count / record_count:.0%}")

        for results in job.rank_keys(on_progress):
            result_printer.write(results.messages)
    _print_summary(job.metrics, settings, warnings, source.record_noun, start_time)


def _rank_topic(
    source: str, sink: str | None, max_bytes: int, deployment: Deployment, arguments: dict[str, Any]
) -> None:
    from farpoint.connectors.flink.embedded_gateway import validate_flink_installed
    from farpoint.connectors.kafka.offset_ranges import parse_topic_range
    from farpoint.jobs.top_n.planner import TopNRequest

    request = TopNRequest(
        source=parse_topic(source, deployment),
        sink=None if sink is None else parse_topic(sink, deployment),
        topic_range=parse_topic_range(
            arguments["offsets"],
            arguments["since"],
            arguments["until"],
            arguments["column_options"].timezone,
        ),
        settings=arguments["settings"],
        column_options=arguments["column_options"],
        parallelism=arguments["parallelism"] or deployment.parallelism,
        memory_bytes=max_bytes,
    )
    validate_flink_installed()
    exit_on_sigterm()
    _run_batch_job(request, deployment)


def _run_batch_job(request: "TopNRequest", deployment: Deployment) -> None:
    from farpoint.connectors.kafka.offset_ranges import find_deleted_ranges, format_offsets
    from farpoint.jobs.top_n.planner import build_top_n_config, sample_rejection_reasons
    from farpoint.jobs.top_n.runner import run_ranking

    start_time = perf_counter()
    config = build_top_n_config(request)
    schema = config.schema
    _print_features(schema.columns, schema.text_column_count, schema.warnings, config.settings)
    print_status(f"Ranking {config.source.name} at --offsets {format_offsets(config.ranges)}")
    warn_about_missing_slots(deployment, 1)  # a batch job's tasks can run sequentially
    offset_count = sum(map(len, config.ranges.values()))
    with show_progress(config.source.name, offset_count) as update_progress:
        result = run_ranking(config, request, deployment, update_progress)
    _print_added_columns(result.added_columns)
    ResultPrinter().write(result.messages)
    if deleted_ranges := find_deleted_ranges(config.source, config.ranges):
        print_status(
            f"Kafka deleted offsets {format_offsets(deleted_ranges)} during the job, "
            "so their records may be missing."
        )
    if result.log_path is not None:
        print_status(f"{result.log_path} lists the errors of the first skipped messages.")
    metrics, settings = result.metrics, config.settings
    warnings = UnusedRecordWarnings(request.column_options, format_small_key_reason(settings.k))
    if metrics.rejected_count:
        warnings.reasons.add_reasons(sample_rejection_reasons(config))
    _print_summary(metrics, settings, warnings, "message", start_time)


def _print_features(
    columns: Sequence[str], text_column_count: int, notices: Sequence[str], settings: TopSettings
) -> None:
    print_column_selection(columns, text_column_count, notices)
    if settings.is_scaled and text_column_count < len(columns):
        print_status("Numeric columns are scaled to 0..1. --scale none keeps their units.")


def _print_added_columns(columns: Sequence[str]) -> None:
    from farpoint.operators.pipeline.column_notices import format_new_columns

    if columns:
        print_status(f"{format_new_columns(columns)}.")


def _get_record_counts(metrics: TopNMetrics) -> RecordCounts:
    return RecordCounts(metrics.record_count, metrics.rejected_count, metrics.filtered_count)


def _print_summary(
    metrics: TopNMetrics,
    settings: TopSettings,
    warnings: UnusedRecordWarnings,
    input_unit: str,
    start_time: float,
) -> None:
    """Print the job's counts. Raise `FarpointError` if no key had enough records to rank."""
    from farpoint.operators.model.top_n_config import validate_record_count

    counts = _get_record_counts(metrics)
    warnings.validate_has_records(counts)
    is_partly_ranked = metrics.small_key_count < metrics.key_count  # otherwise an error follows
    warnings.print_final(counts._replace(unclassified=metrics.unranked_count * is_partly_ranked))
    validate_record_count(metrics.record_count, settings.k)
    too_few_text = f"k={settings.k} records or fewer. Lower -k, or choose another --key."
    if not is_partly_ranked:
        raise FarpointError(f"Each of the {metrics.key_count:,} keys has {too_few_text}")
    parts = [format_count(metrics.record_count, "record")]
    if metrics.key_count > 1:
        parts.append(format_count(metrics.key_count, "key"))
    parts += [f"{metrics.result_count:,} ranked", format_count(metrics.distance_count, "distance")]
    parts += counts.format_unused(input_unit)
    print_status(f"{', '.join(parts)}, in {perf_counter() - start_time:.1f} s.")
    if metrics.small_key_count:
        print_status(
            f"Skipped {format_count(metrics.small_key_count, 'key')} with "
            f"{format_count(metrics.unranked_count, 'record')} in total: each has {too_few_text}"
        )
