"""Submit the streaming job, and monitor it for as long as its deployment needs a client."""

import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event

from pyflink.common import JobClient

from farpoint.connectors.flink.rest_client import TERMINAL_STATES, JobMonitor, get_root_cause
from farpoint.engine.errors import FarpointError
from farpoint.jobs.flink.deployment import SAVEPOINT_SETTING
from farpoint.jobs.flink.environment import (
    POLL_INTERVAL_SECONDS,
    create_environment,
    open_flink_session,
)
from farpoint.jobs.flink.failure_messages import explain_failure, explain_worker_failure
from farpoint.jobs.flink.java_interop import JAVA_ERRORS, stop_with_savepoint
from farpoint.jobs.streaming.cluster_jobs import (
    format_job_name,
    stop_running_job,
    translate_connection_errors,
)
from farpoint.jobs.streaming.graph import DETECTION_OPERATOR_ID, FLINK_SETTINGS, add_job
from farpoint.jobs.streaming.planner import PreparedJob
from farpoint.operators.flink.worker_setup import STATE_DIRECTORY_PARAMETER
from farpoint.operators.model.job_metrics import JobMetrics

# A cluster job restarts indefinitely. An embedded job is interactive, so repeated failures end it.
_EMBEDDED_SETTINGS = {
    "restart-strategy.type": "failure-rate",
    "restart-strategy.failure-rate.max-failures-per-interval": "3",
    "restart-strategy.failure-rate.failure-rate-interval": "10min",
}
# Flink's defaults, which resuming depends on. They override the cluster's configuration.
_RESUME_SETTINGS = {
    "execution.checkpointing.create-subdir": "true",
    "execution.checkpointing.mode": "EXACTLY_ONCE",
    "execution.runtime-mode": "STREAMING",
    "execution.state-recovery.claim-mode": "NO_CLAIM",
}
_MAX_STARTUP_FAILURES = 3

type MetricsCallback = Callable[[JobMetrics, JobMonitor], None]


def run_embedded(
    job: PreparedJob, on_metrics: MetricsCallback, interrupt_event: Event
) -> JobMetrics:
    """Run the job until its bounded input ends or `interrupt_event` is set. Return its metrics.

    `on_metrics` is called twice a second, and may raise `FarpointError` to cancel the job.
    """
    state_directory = job.state_directory
    state_directory.delete_runs_except(job.checkpoint)
    state_directory.log_path.write_text("")
    try:
        with open_flink_session(job.request.deployment, state_directory.log_path):
            return _monitor_embedded_job(job, on_metrics, interrupt_event)
    finally:
        state_directory.record_latest_checkpoint()
        state_directory.delete_runs_except(state_directory.find_latest_checkpoint())


def _monitor_embedded_job(
    job: PreparedJob, on_metrics: MetricsCallback, interrupt_event: Event
) -> JobMetrics:
    job_client, monitor = _submit_job(job)
    assert monitor is not None
    result_future = job_client.get_job_execution_result()
    metrics, has_started = JobMetrics(), False
    try:
        while metrics.ended_buckets < job.config.bucket_count:
            if interrupt_event.wait(POLL_INTERVAL_SECONDS):
                break
            if result_future.done():
                result_future.result()  # raises, since the job ends only by failing
            with suppress(OSError):  # the REST endpoint shuts down when the job fails
                has_started = has_started or monitor.is_running()
                metrics = _read_metrics(monitor)
                _raise_on_fatal_failure(monitor.get_failures())
            if has_started:
                on_metrics(metrics, monitor)
    except FarpointError:
        with suppress(*JAVA_ERRORS):  # the job may have failed in the meantime
            job_client.cancel().result()  # aborts the open transaction, which would block readers
        raise
    if has_started:
        metrics = _read_final_metrics(job, monitor, metrics)
        # Not through the REST endpoint, which shuts down before it can report the result.
        stop_with_savepoint(job_client, job.state_directory.checkpoint_directory)
    return metrics


def run_on_cluster(
    job: PreparedJob, on_metrics: MetricsCallback, interrupt_event: Event
) -> JobMetrics:
    """Submit the job, and return its metrics after its first checkpoint.

    A bounded job is instead monitored to its end, and then stopped with a savepoint.
    """
    state_directory, deployment = job.state_directory, job.request.deployment
    assert deployment.cluster is not None
    state_directory.delete_runs_except(job.checkpoint)
    state_directory.log_path.write_text("")
    # Before the submission, in case this process is killed.
    state_directory.update_history(cluster_address=deployment.cluster.address)
    with open_flink_session(deployment, state_directory.log_path):
        _, monitor = _submit_job(job)
    assert monitor is not None
    with translate_connection_errors(monitor):
        return _monitor_cluster_job(job, monitor, on_metrics, interrupt_event)


def _monitor_cluster_job(
    job: PreparedJob, monitor: JobMonitor, on_metrics: MetricsCallback, interrupt_event: Event
) -> JobMetrics:
    try:
        metrics = _wait_for_startup(job, monitor, interrupt_event)
        on_metrics(metrics, monitor)
        while job.request.bounded and metrics.ended_buckets < job.config.bucket_count:
            if interrupt_event.wait(POLL_INTERVAL_SECONDS):
                break
            _check_health(monitor)
            on_metrics(metrics := _read_metrics(monitor), monitor)
    except FarpointError:
        if monitor.get_state() not in TERMINAL_STATES:
            monitor.cancel()
        job.state_directory.update_history(cluster_address=None)
        raise
    if job.request.bounded:
        metrics = _read_final_metrics(job, monitor, metrics)
        stop_running_job(monitor, job.state_directory)
    return metrics


def _read_final_metrics(job: PreparedJob, monitor: JobMonitor, metrics: JobMetrics) -> JobMetrics:
    """If the job has ended, poll until its metrics are stable: Flink updates them one at a time."""
    previous = None
    while metrics.ended_buckets == job.config.bucket_count and metrics != previous:
        _read_metrics(monitor)  # a request starts a refresh, but returns the cached values
        time.sleep(POLL_INTERVAL_SECONDS)
        previous, metrics = metrics, _read_metrics(monitor)
    return metrics


def _wait_for_startup(job: PreparedJob, monitor: JobMonitor, interrupt_event: Event) -> JobMetrics:
    """Wait until every bucket's state is open and a new checkpoint is in the state directory."""
    metrics, has_checkpoint = JobMetrics(), False
    while not has_checkpoint or metrics.open_buckets < job.config.bucket_count:
        if interrupt_event.wait(POLL_INTERVAL_SECONDS):
            raise FarpointError("Interrupted during startup, so the job was canceled.")
        if len(stack_traces := _check_health(monitor)) >= _MAX_STARTUP_FAILURES:
            raise FarpointError(
                f"The job failed {len(stack_traces)} times during startup: "
                f"{get_root_cause(stack_traces[0])}"
            )
        has_checkpoint = job.state_directory.record_latest_checkpoint() or has_checkpoint
        if has_checkpoint:
            metrics = _read_metrics(monitor)
    return metrics


def _check_health(monitor: JobMonitor) -> list[str]:
    """Raise if the job has terminated or cannot recover. Otherwise return its stack traces."""
    state, stack_traces = monitor.get_state(), monitor.get_failures()
    _raise_on_fatal_failure(stack_traces)
    if state in TERMINAL_STATES:
        cause = f": {get_root_cause(stack_traces[0])}" if stack_traces else "."
        raise FarpointError(f"The job at {monitor.web_url} terminated with state {state}{cause}")
    return stack_traces


def _raise_on_fatal_failure(stack_traces: list[str]) -> None:
    """Raise `FarpointError` for the first failure that a restart cannot fix."""
    for stack_trace in stack_traces:
        if message := explain_failure(stack_trace) or explain_worker_failure(stack_trace):
            raise FarpointError(message)


def run_as_application(job: PreparedJob) -> None:
    """Run the job in an application cluster. Blocks, so that its state directory stays locked."""
    state_directory = job.state_directory
    with open_flink_session(job.request.deployment, state_directory.log_path):
        job_client, _ = _submit_job(job)
        result_future = job_client.get_job_execution_result()
        while not result_future.done() and not state_directory.record_latest_checkpoint():
            time.sleep(POLL_INTERVAL_SECONDS)
        # Old runs are deleted only after a new checkpoint: after a JobManager failover, the job
        # is already running when this process starts.
        if not result_future.done():
            run_directory = state_directory.checkpoint_directory / str(job_client.get_job_id())
            state_directory.delete_runs_except(job.checkpoint, run_directory)
        result_future.result()


def _read_metrics(monitor: JobMonitor) -> JobMetrics:
    return JobMetrics(**monitor.sum_metrics(DETECTION_OPERATOR_ID, JobMetrics._fields))


def _submit_job(job: PreparedJob) -> tuple[JobClient, JobMonitor | None]:
    request, state_directory = job.request, job.state_directory
    settings = (
        FLINK_SETTINGS
        | _RESUME_SETTINGS
        | {
            "parallelism.default": str(request.parallelism),
            "execution.checkpointing.dir": state_directory.checkpoint_directory.as_uri(),
            "execution.checkpointing.savepoint-dir": state_directory.savepoint_directory.as_uri(),
        }
    )
    if job.checkpoint is not None:
        settings[SAVEPOINT_SETTING] = job.checkpoint.as_uri()
    if request.deployment.is_embedded:
        settings |= _EMBEDDED_SETTINGS
    env, cluster = create_environment(request.deployment, settings)
    env.get_config().set_global_job_parameters(
        {STATE_DIRECTORY_PARAMETER: str(state_directory.path)}
    )
    add_job(env, job.config, request.sink, job.job_id)
    job_client = env.execute_async(format_job_name(request.source, request.sink, job.job_id))
    if cluster is None:
        return job_client, None
    with state_directory.log_path.open("a") as log_file:
        print(f"Flink's REST endpoint and web pages are at {cluster.address}", file=log_file)
    return job_client, JobMonitor(cluster.address, str(job_client.get_job_id()))
