"""Run the batch job to completion, embedded or on a cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from platformdirs import user_log_path

from farpoint.connectors.flink.rest_client import JobMonitor
from farpoint.jobs.flink.deployment import Deployment
from farpoint.jobs.flink.environment import (
    POLL_INTERVAL_SECONDS,
    create_environment,
    open_flink_session,
)
from farpoint.jobs.top_n.graph import FLINK_SETTINGS, add_job
from farpoint.jobs.top_n.planner import TopNRequest
from farpoint.operators.flink.top_n_function import ResultBatch
from farpoint.operators.model.job_metrics import TopNMetrics
from farpoint.operators.model.top_n_config import TopNJobConfig
from farpoint.operators.top_n.record_buffer import get_key_order

type ProgressCallback = Callable[[int, str], None]


class TopNResult(NamedTuple):
    messages: list[bytes]  # sorted by key, then rank; empty if they were written to a topic
    metrics: TopNMetrics
    added_columns: list[str]  # those that the first records did not have
    log_path: Path | None  # retained only if it contains the reasons for skipped messages


def run_ranking(
    config: TopNJobConfig,
    request: TopNRequest,
    deployment: Deployment,
    on_progress: ProgressCallback,
) -> TopNResult:
    """Run the job. `on_progress` receives the number of messages read and a status text."""
    log_path = user_log_path("farpoint", ensure_exists=True) / f"top-{uuid4().hex[:12]}.log"
    on_progress(0, "starting Flink")
    # The JVM must exit first, because that unblocks the pool's thread after Ctrl-C.
    with ThreadPoolExecutor(1) as pool, open_flink_session(deployment, log_path):
        monitor, batch_iterator = _submit_job(config, request, deployment)
        batches_future = pool.submit(list, batch_iterator)
        try:
            while not wait([batches_future], POLL_INTERVAL_SECONDS).done:
                if monitor is not None:
                    with suppress(OSError):  # an embedded REST endpoint shuts down with the job
                        _report_progress(monitor, config, on_progress)
        except (KeyboardInterrupt, SystemExit):
            if monitor is not None and not deployment.is_embedded:
                monitor.cancel()  # otherwise the job waits forever for its results to be read
            raise
        batches: list[ResultBatch] = batches_future.result()
    metrics = sum((batch.metrics for batch in batches), TopNMetrics())
    results = [result for batch in batches for result in batch.results]
    results.sort(key=lambda result: get_key_order(result[0]))
    has_logged_rejections = bool(metrics.rejected_count) and deployment.is_embedded
    if not has_logged_rejections:
        log_path.unlink(missing_ok=True)
    messages = [message for _, message in results]
    added_columns = sorted({name for batch in batches for name in batch.added_columns})
    return TopNResult(messages, metrics, added_columns, log_path if has_logged_rejections else None)


def _submit_job(
    config: TopNJobConfig, request: TopNRequest, deployment: Deployment
) -> tuple[JobMonitor | None, Iterator[ResultBatch]]:
    settings = FLINK_SETTINGS | {"parallelism.default": str(request.parallelism)}
    env, cluster = create_environment(deployment, settings)
    batches = add_job(env, config, request.sink)
    job_client = env.execute_async(f"farpoint top {config.source.name}")

    def iterate_batches() -> Iterator[ResultBatch]:
        result_future = job_client.get_job_execution_result()
        yield from batches
        result_future.result()  # waits for the output topic's commit, and raises if the job failed

    monitor = None if cluster is None else JobMonitor(cluster.address, str(job_client.get_job_id()))
    return monitor, iterate_batches()


def _report_progress(
    monitor: JobMonitor, config: TopNJobConfig, on_progress: ProgressCallback
) -> None:
    if (message_count := monitor.count_source_messages()) is None:
        on_progress(sum(map(len, config.ranges.values())), "ranking")
    else:
        on_progress(message_count, f"{message_count:,} messages read")
