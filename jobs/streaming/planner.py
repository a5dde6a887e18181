"""Build the streaming job's configuration from a request, and validate it before any JVM starts."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from farpoint.connectors.columns.selection import SAMPLE_SIZE
from farpoint.connectors.flink.rest_client import JobMonitor
from farpoint.connectors.kafka.admin import describe_topic
from farpoint.connectors.kafka.end_offsets import find_last_offsets
from farpoint.connectors.kafka.sampling import sample_topic, wait_for_messages
from farpoint.connectors.kafka.topic import Topic
from farpoint.connectors.messages.message_schema import MessageSchema
from farpoint.connectors.text import format_names
from farpoint.engine.config.settings import validate_columns
from farpoint.engine.errors import FarpointError
from farpoint.jobs.streaming.cluster_jobs import (
    find_jobs_by_topics,
    find_running_job,
    stop_running_job,
    translate_connection_errors,
)
from farpoint.jobs.streaming.identity import (
    build_job_identity,
    find_state_directory,
    get_tunable_settings,
    update_schema,
)
from farpoint.jobs.streaming.request import RunRequest, get_merge_lateness_ms
from farpoint.jobs.streaming.savepoints import find_savepoint_metadata, validate_same_identity
from farpoint.jobs.streaming.state_directory import (
    JobMetadata,
    JobStateDirectory,
    read_checkpoint_id,
)
from farpoint.jobs.streaming.topics import (
    get_dead_letter_topic,
    prepare_control_topic,
    prepare_output_topics,
)
from farpoint.operators.model.query_registry import QueryRegistry, load_query_registry
from farpoint.operators.model.streaming_config import StreamingJobConfig

_MIN_BUCKET_COUNT = 16


class PreparedJob(NamedTuple):
    """A validated job that is ready for submission."""

    request: RunRequest
    config: StreamingJobConfig
    job_id: str
    state_directory: JobStateDirectory
    checkpoint: Path | None  # the checkpoint or savepoint to resume from


@contextmanager
def prepare_job(
    request: RunRequest, log: Callable[[str], None]
) -> Iterator[PreparedJob | JobMonitor | None]:
    """Lock the job's state directory for the block, and prepare the job for submission.

    Yields a monitor instead if the job is already running with the requested settings, and None
    for a new bounded run with no input.
    """
    identity = build_job_identity(request)
    state_directory = find_state_directory(request, identity)
    with state_directory.lock():
        monitor = find_running_job(state_directory, request.deployment.cluster)
        if monitor is None:
            _warn_about_duplicate_jobs(request, log)
            yield _prepare_run(request, identity, state_directory, log)
        else:
            _validate_matches_running_job(request, state_directory, monitor)
            yield monitor


def stop_job(request: RunRequest) -> Path:
    """Stop the job on the cluster where it is running, and return its savepoint."""
    identity = build_job_identity(request)
    state_directory = find_state_directory(request, identity)
    with state_directory.lock():
        monitor = find_running_job(state_directory, request.deployment.cluster)
        if monitor is None:
            raise FarpointError(
                "This job is not running on a cluster. "
                "Pass the topics and settings that it was started with."
            )
        with translate_connection_errors(monitor):
            return stop_running_job(monitor, state_directory)


def find_queries(request: RunRequest) -> tuple[Topic, QueryRegistry]:
    """Return the job's control topic and its current queries."""
    if (query_options := request.rules.query_options) is None:
        raise FarpointError("This job has no named queries. Add [queries.NAME] to its job file.")
    identity = build_job_identity(request)
    metadata = find_state_directory(request, identity).load_metadata()
    column_count = len(metadata.schema.columns) if metadata else 1
    text_column_count = metadata.schema.text_column_count if metadata else 0
    control_topic = _prepare_control_topic(request)
    query_registry = QueryRegistry(query_options, request.settings, column_count, text_column_count)
    return control_topic, load_query_registry(control_topic, query_registry)


def _prepare_control_topic(request: RunRequest) -> Topic:
    dead_letters = get_dead_letter_topic(request.delivery["dead_letters"], request.sink)
    reserved_names = [request.source.name, dead_letters.name]
    return prepare_control_topic(request.sink, request.control, reserved_names)


def _format_setting_changes(request: RunRequest, state_directory: JobStateDirectory) -> str:
    """List the settings that differ from the last run. The result is empty if there are none."""
    previous = state_directory.load_history().tunable_settings
    return ", ".join(
        "the queries" if name == "queries" else f"{name} from {previous[name]} to {value}"
        for name, value in get_tunable_settings(request).items()
        if previous.get(name, value) != value
    )


def _validate_matches_running_job(
    request: RunRequest, state_directory: JobStateDirectory, monitor: JobMonitor
) -> None:
    changes = _format_setting_changes(request, state_directory)
    is_on_other_cluster = monitor.cluster != request.deployment.cluster
    is_restart_requested = (
        request.start_over or request.bounded or _get_unrestored_savepoint(request, state_directory)
    )
    if changes or is_on_other_cluster or is_restart_requested:
        raise FarpointError(
            f"This job is already running, at {monitor.web_url}. "
            f"{f'To change {changes}, stop' if changes else 'Stop'} it first, with --stop."
        )


def _warn_about_duplicate_jobs(request: RunRequest, log: Callable[[str], None]) -> None:
    """Warn about jobs with the same topics: editing a job file can leave the old job running."""
    if (cluster := request.deployment.cluster) is not None:
        for monitor in find_jobs_by_topics(request.source, request.sink, cluster):
            log(
                "Another job has the same input and output topics. If this job replaces it, "
                f"cancel it at {monitor.web_url}"
            )


def _prepare_run(
    request: RunRequest,
    identity: dict[str, Any],
    state_directory: JobStateDirectory,
    log: Callable[[str], None],
) -> PreparedJob | None:
    metadata = state_directory.load_metadata()
    if (savepoint := _get_unrestored_savepoint(request, state_directory)) is not None:
        metadata = find_savepoint_metadata(savepoint, state_directory)
        validate_same_identity(metadata, identity, request.settings)
        latest_checkpoint = state_directory.find_latest_checkpoint()
        if read_checkpoint_id(savepoint) < read_checkpoint_id(latest_checkpoint):
            log("The job has a newer checkpoint. Results after this savepoint will be repeated.")
    checkpoint = savepoint
    if checkpoint is None and not request.start_over:
        checkpoint = _find_resume_checkpoint(state_directory)
    stop_offsets = find_last_offsets(request.source) if request.bounded else None
    if checkpoint is None and stop_offsets is not None and max(stop_offsets) < 0:
        return None
    if metadata is None or checkpoint is None:
        metadata = _create_metadata(request, identity, metadata, log)
    else:
        previous_settings = state_directory.load_history().tunable_settings
        schema = update_schema(metadata.schema, request.column_options, previous_settings)
        metadata = msgspec.structs.replace(metadata, schema=schema)
    config = _build_config(request, metadata, identity["source"], stop_offsets)
    prepare_output_topics(config, request.sink)
    if config.control_topic and (
        names := load_query_registry(
            config.control_topic, config.create_query_registry()
        ).changed_query_names
    ):
        log(f"{config.control_topic.name} overrides the job file for {format_names(names)}.")
    if checkpoint is not None and (changes := _format_setting_changes(request, state_directory)):
        log(f"Changing {changes}, for new records. --start-over reprocesses all records.")
    if savepoint or request.start_over:
        _discard_previous_runs(state_directory, savepoint)
    state_directory.save_metadata(metadata)
    state_directory.update_history(
        cluster_address=None,
        tunable_settings=get_tunable_settings(request),
        last_checkpoint_id=read_checkpoint_id(checkpoint),
    )
    return PreparedJob(request, config, metadata.id, state_directory, checkpoint)


def _get_unrestored_savepoint(
    request: RunRequest, state_directory: JobStateDirectory
) -> Path | None:
    """Return `--from-savepoint` unless it was already restored, so that a rerun resumes."""
    is_restored = str(request.from_savepoint) in state_directory.load_history().restored_savepoints
    return None if is_restored and not request.start_over else request.from_savepoint


def _find_resume_checkpoint(state_directory: JobStateDirectory) -> Path | None:
    """Return the latest checkpoint, or raise if a newer one is known to have existed."""
    checkpoint = state_directory.find_latest_checkpoint()
    if read_checkpoint_id(checkpoint) < state_directory.load_history().last_checkpoint_id:
        raise FarpointError(
            f"The job's last checkpoint is missing from {state_directory.path}, as happens after "
            "`flink stop`. Pass --from-savepoint with its savepoint, or --start-over, which "
            "repeats every result."
        )
    return checkpoint


def _discard_previous_runs(state_directory: JobStateDirectory, savepoint: Path | None) -> None:
    """Delete the old checkpoints, then reset the history to `savepoint`.

    After a crash between the two steps, the next start reports a missing checkpoint instead of
    resuming from the wrong one.
    """
    state_directory.delete_runs_except(savepoint)
    restored_savepoints = state_directory.load_history().restored_savepoints
    if savepoint is not None:
        restored_savepoints.append(str(savepoint))
    state_directory.update_history(
        restored_savepoints=restored_savepoints,
        savepoint=None if savepoint is None else str(savepoint),
        last_checkpoint_id=0,
    )


def _build_config(
    request: RunRequest, metadata: JobMetadata, source_id: str, stop_offsets: list[int] | None
) -> StreamingJobConfig:
    if request.parallelism > metadata.bucket_count:
        raise FarpointError(
            f"parallelism={request.parallelism} exceeds this job's {metadata.bucket_count} key "
            "buckets. Lower it, or pass --start-over."
        )
    return StreamingJobConfig(
        source=request.source,
        partition_count=len(stop_offsets or describe_topic(request.source).partitions),
        schema=metadata.schema,
        settings=request.settings,
        emit=request.emit,
        incident_gap=request.rules.incident_gap,
        queries=request.rules.query_options,
        control_topic=None
        if request.rules.query_options is None
        else _prepare_control_topic(request),
        bucket_count=metadata.bucket_count,
        shard_count=request.shards,
        lateness_ms=get_merge_lateness_ms(request),
        stop_offsets=stop_offsets,
        source_id=source_id,
        **request.delivery,
    )


def _create_metadata(
    request: RunRequest,
    identity: dict[str, Any],
    previous_metadata: JobMetadata | None,
    log: Callable[[str], None],
) -> JobMetadata:
    min_bucket_count = max(_MIN_BUCKET_COUNT, 2 * request.parallelism)
    metadata = JobMetadata(
        schema=_infer_schema(request, log),
        bucket_count=math.ceil(min_bucket_count / request.shards) * request.shards,
        identity=identity,
    )
    if previous_metadata is None:
        return metadata
    # With the previous id, the sink aborts any transaction that a crash left open.
    return msgspec.structs.replace(metadata, id=previous_metadata.id)


def _infer_schema(request: RunRequest, log: Callable[[str], None]) -> MessageSchema:
    settings = request.settings.resolve()
    sample_size = min(SAMPLE_SIZE, settings.k + 1 if settings.timed else settings.window)
    if not request.bounded:
        # Fewer messages could imply other fields, and cannot fill a window anyway.
        wait_for_messages(request.source, sample_size, log)
    options = request.column_options._replace(sample_size=sample_size)
    schema = sample_topic(request.source, options, is_bounded=request.bounded).schema
    validate_columns(request.settings.metric, len(schema.columns), schema.text_column_count)
    return schema
