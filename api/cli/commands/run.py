"""`farpoint run`: the streaming Flink job, from one topic to another.

`detect` and `query` import this module for its parameters, so it imports the job's code lazily.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
from platformdirs import user_state_path

from farpoint.cli.console.calibration_summary import print_automatic_settings, print_calibrations
from farpoint.cli.console.output import print_column_selection, print_status, show_progress
from farpoint.cli.console.signals import install_stop_handler
from farpoint.cli.console.unused_records import (
    RecordCounts,
    UnusedRecordWarnings,
    format_unclassified_reason,
)
from farpoint.cli.options.columns import add_column_options
from farpoint.cli.options.common import (
    CommandCallback,
    add_option_group,
    emit_option,
)
from farpoint.cli.options.detection import add_topic_detection_options
from farpoint.cli.options.flink import add_flink_options, parse_topic, warn_about_missing_slots
from farpoint.cli.options.input import (
    add_kafka_options,
)
from farpoint.cli.options.job_file import make_source_argument
from farpoint.cli.options.output import add_output_options
from farpoint.cli.options.strict_command import StrictCommand
from farpoint.engine.errors import FarpointError
from farpoint.formatting import format_count

if TYPE_CHECKING:
    from farpoint.connectors.flink.rest_client import JobMonitor
    from farpoint.jobs.flink.deployment import Deployment
    from farpoint.jobs.streaming.planner import PreparedJob
    from farpoint.jobs.streaming.request import RunRequest
    from farpoint.operators.model.job_metrics import JobMetrics

_REQUEST_PARAMETERS = (
    make_source_argument("JOB.toml|kafka://HOST:PORT/IN"),
    click.argument("sink", metavar="[kafka://HOST:PORT/OUT]", required=False),
    add_topic_detection_options,
    add_column_options,
    emit_option,
    add_kafka_options,
    add_output_options,
    add_flink_options,
    click.option(
        "--bounded",
        is_flag=True,
        help="Stop at the end offsets observed at startup, and classify the partial windows.",
    ),
    click.option(
        "--parallelism",
        type=click.IntRange(1, 256),
        help="The number of workers that share the partitions and keys.  [default: one per shard]",
    ),
    click.option(
        "--shards",
        type=click.IntRange(1, 64),
        default=1,
        show_default=True,
        help="Distribute each key over this many workers. Each stores the whole window, and "
        "classifies a subset of the records.",
    ),
    click.option(
        "--control",
        metavar="TOPIC",
        help="The topic for changes to named queries.  [default: OUT.control]",
    ),
    click.option(
        "--state-dir",
        type=click.Path(),
        default=user_state_path("farpoint") / "jobs",
        show_default=True,
        help="The directory for checkpoints and logs. All nodes of a cluster must share it.",
    ),
    click.option(
        "--from-savepoint",
        type=click.Path(),
        help="Resume from this savepoint. Once it is restored, the same command resumes as usual.",
    ),
    click.option(
        "--start-over", is_flag=True, help="Discard the job's state, and reprocess the topic."
    ),
)


def _add_request_parameters(callback: CommandCallback) -> CommandCallback:
    """Add the arguments and options that describe a job, passed as one argument, `request`."""
    return add_option_group(callback, _REQUEST_PARAMETERS, "request", _build_request)


def _build_request(arguments: dict[str, Any]) -> "RunRequest":
    from farpoint.jobs.streaming.request import RunRequest
    from farpoint.jobs.streaming.savepoints import parse_local_path

    source, sink, shard_count, parallelism, savepoint, bounded, start_over = map(
        arguments.pop,
        ("source", "sink", "shards", "parallelism", "from_savepoint", "bounded", "start_over"),
    )
    if sink is None:
        raise click.UsageError(
            "The output topic is missing. Pass kafka://HOST:PORT/OUT, or set sink in the job file."
        )
    deployment: Deployment = arguments.pop("deployment")
    savepoint = deployment.savepoint or savepoint
    savepoint_path = parse_local_path(savepoint) if savepoint else None
    state_directory = parse_local_path(str(arguments.pop("state_dir")))
    if bounded and deployment.is_application:
        raise FarpointError(
            "--bounded requires a session cluster or embedded Flink. Remove --bounded."
        )
    if start_over and deployment.is_application:
        raise FarpointError(
            "--start-over would apply at every start of this JobManager. "
            "Pass a new --state-dir instead."
        )
    return RunRequest(
        source=parse_topic(source, deployment),
        sink=parse_topic(sink, deployment),
        rules=arguments.pop("config"),
        column_options=arguments.pop("column_options"),
        emit=arguments.pop("emit"),
        shards=shard_count,
        control=arguments.pop("control"),
        bounded=bounded,
        parallelism=parallelism or max(deployment.parallelism, shard_count),
        state_dir=state_directory,
        deployment=deployment,
        from_savepoint=savepoint_path,
        start_over=start_over,
        delivery=arguments.pop("output_options"),
    )


@click.command("run", cls=StrictCommand)
@_add_request_parameters
@click.option("--stop", is_flag=True, help="Stop the job on its cluster, and print its savepoint.")
def command(request: "RunRequest", stop: bool) -> None:
    """Detect outliers in a topic with Flink, and write them to another, exactly once.

    A new job starts at the topic's beginning. Running the same command again resumes it. A job
    file contains the same arguments and options, in TOML.
    """
    if stop:
        _stop_job(request)
    else:
        _start_job(request)


def read_request(*arguments: str) -> "RunRequest":
    """Parse and validate the arguments of `farpoint run`, without running the job."""
    parser = click.command("run", cls=StrictCommand)(
        _add_request_parameters(lambda request: request)
    )
    with parser.make_context("run", list(arguments)) as context:
        request: RunRequest = parser.invoke(context)
    return request


def _start_job(request: "RunRequest") -> None:
    from farpoint.connectors.flink.embedded_gateway import validate_flink_installed
    from farpoint.connectors.flink.rest_client import JobMonitor
    from farpoint.jobs.streaming.planner import prepare_job

    validate_flink_installed()
    with prepare_job(request, print_status) as job:
        if job is None:
            print_status(f"{request.source.name} has no messages, so there is nothing to process.")
        elif isinstance(job, JobMonitor):
            print_status(f"This job is already running, at {job.web_url}.")
        else:
            _run_job(job)


def _stop_job(request: "RunRequest") -> None:
    from farpoint.jobs.streaming.planner import stop_job

    click.echo(stop_job(request))
    print_status("Stopped. The same command without --stop resumes from this savepoint.")


def _run_job(job: "PreparedJob") -> None:
    from farpoint.jobs.streaming import runner

    schema, deployment = job.config.schema, job.request.deployment
    print_column_selection(schema.columns, schema.text_column_count, schema.warnings)
    print_automatic_settings(job.config.settings, len(schema.columns), schema.text_column_count)
    action = "Starting a new job" if job.checkpoint is None else "Resuming the job"
    print_status(f"{action}, with its state in {job.state_directory.path}.")
    warn_about_missing_slots(deployment, job.request.parallelism)
    if deployment.is_application:
        runner.run_as_application(job)
        return
    run_job = runner.run_embedded if deployment.is_embedded else runner.run_on_cluster
    with show_progress(job.config.source.name) as update_progress:
        status_printer = _JobStatusPrinter(job, update_progress)
        metrics = run_job(job, status_printer, install_stop_handler())
    status_printer.print_new_notices()
    status_printer.print_new_calibrations()
    if deployment.is_embedded or job.request.bounded:
        _print_summary(job, metrics)


class _JobStatusPrinter:
    """The runner's metrics callback. Prints progress, calibrations and rejection alerts."""

    def __init__(self, job: "PreparedJob", update_progress: Callable[[int, str], None]) -> None:
        from farpoint.jobs.streaming.rejection_alert import RejectionAlert
        from farpoint.jobs.streaming.topics import get_dead_letter_topic

        self._job = job
        self._update_progress = update_progress
        self._rejection_alert = RejectionAlert(
            get_dead_letter_topic(job.config.dead_letters, job.request.sink),
            job.request.column_options,
            print_status,
            is_resumed=job.checkpoint is not None,
        )
        self._warnings = _create_warnings(job)
        self._is_running = False
        self._printed_keys: set[str | None] = set()
        self._log_offset = 0

    def __call__(self, metrics: "JobMetrics", monitor: "JobMonitor") -> None:
        from farpoint.connectors.columns.key_cardinality import validate_key_cardinality

        request = self._job.request
        if not self._is_running:
            self._is_running = True
            location = "" if request.deployment.is_embedded else f", at {monitor.web_url}"
            print_status(f"Running{location}.")
        if not request.column_options.key and not self._job.config.schema.is_sample_keyed_by_series:
            validate_key_cardinality(metrics.keys, metrics.records, is_bounded=False)
        if metrics.open_buckets == self._job.config.bucket_count:  # otherwise counts are partial
            self._rejection_alert.check_metrics(metrics)
            counts = _get_counts(metrics)._replace(valid=metrics.records + metrics.waiting)
            self._warnings.print_live(counts, metrics.keys, checks_rejects=False)
        self.print_new_notices()
        if not self._printed_keys:
            self.print_new_calibrations()
        self._update_progress(metrics.records, _format_metrics(self._job, metrics))

    def print_new_notices(self) -> None:
        """Print the notices that embedded workers have logged since the last call."""
        from farpoint.operators.detection.worker_log import read_notices

        with self._job.state_directory.log_path.open("rb") as log:
            log.seek(self._log_offset)
            complete_lines, _, _ = log.read().rpartition(b"\n")
        self._log_offset += len(complete_lines)
        for notice in read_notices(complete_lines.decode(errors="replace")):
            print_status(notice)

    def print_new_calibrations(self) -> None:
        """Print the calibrations in the job's log, for keys that were not printed before.

        On a cluster there are none, since the workers write to the cluster's logs.
        """
        from farpoint.operators.detection.worker_log import read_calibrations

        config = self._job.config
        if config.settings.radius is None:
            logged = read_calibrations(
                self._job.state_directory.log_path.read_text(errors="replace")
            )
            calibrations = {key: logged[key] for key in logged if key not in self._printed_keys}
            self._printed_keys.update(calibrations)
            print_calibrations(calibrations, config.metric, "Current")


def _format_metrics(job: "PreparedJob", metrics: "JobMetrics") -> str:
    parts = [
        format_count(metrics.records, "record"),
        format_count(metrics.keys, "key"),
        format_count(metrics.results, job.config.emit.removesuffix("s")),
    ]
    return ", ".join([*parts, *_get_counts(metrics).format_unused("message")])


def _get_counts(metrics: "JobMetrics") -> RecordCounts:
    return RecordCounts(metrics.records, metrics.rejected, metrics.filtered, metrics.unjudged)


def _create_warnings(job: "PreparedJob") -> UnusedRecordWarnings:
    reason = format_unclassified_reason(job.request.rules)
    return UnusedRecordWarnings(job.request.column_options, reason)


def _print_summary(job: "PreparedJob", metrics: "JobMetrics") -> None:
    from farpoint.jobs.streaming.rejection_alert import read_latest_reasons
    from farpoint.jobs.streaming.topics import get_dead_letter_topic

    topic = get_dead_letter_topic(job.config.dead_letters, job.request.sink)
    if metrics.open_buckets == job.config.bucket_count:
        warnings, counts = _create_warnings(job), _get_counts(metrics)
        if counts.rejected and counts.is_mostly_unclassified:
            warnings.reasons.add_reasons(read_latest_reasons(topic))
        warnings.print_final(counts)
        print_status(f"Since the job began: {_format_metrics(job, metrics)}.")
    if metrics.rejected:
        print_status(f"{topic} has the skipped messages, each with its reason.")
    if metrics.unjudged:
        count_text = format_count(metrics.unjudged, "record")
        print_status(f"Unclassified: {count_text} of keys that have k records or fewer.")
    print_status("Stopped. The same command resumes from here.")
