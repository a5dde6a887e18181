"""Find and stop jobs that run on a cluster with no client attached."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.error import URLError

from farpoint.connectors.flink.rest_client import FlinkCluster, JobMonitor
from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.errors import FarpointError
from farpoint.jobs.streaming.savepoints import parse_local_path
from farpoint.jobs.streaming.state_directory import JobStateDirectory, read_checkpoint_id


def format_job_name(source: Topic, sink: Topic, job_id: str) -> str:
    """Return the job's name in Flink, by which later commands find it."""
    return f"farpoint {source.name} to {sink.name} {job_id}"


def find_running_job(
    state_directory: JobStateDirectory, target_cluster: FlinkCluster | None
) -> JobMonitor | None:
    """Search for the job on `target_cluster`, and on the cluster where it last ran."""
    metadata = state_directory.load_metadata()
    previous_address = state_directory.load_history().cluster_address
    jobs_by_cluster = {}
    if target_cluster is not None:
        jobs_by_cluster[target_cluster] = target_cluster.list_active_jobs()
    if previous_address is not None and FlinkCluster(previous_address) != target_cluster:
        cluster = FlinkCluster(previous_address)
        jobs_by_cluster[cluster] = _list_jobs_on_previous_cluster(cluster, state_directory)
    for cluster, jobs in jobs_by_cluster.items():
        for name, flink_job_id in jobs.items():
            if metadata is not None and name.endswith(metadata.id):
                return JobMonitor(cluster.address, flink_job_id)
    return None


def find_jobs_by_topics(source: Topic, sink: Topic, cluster: FlinkCluster) -> list[JobMonitor]:
    """Return the cluster's active jobs that read `source` and write `sink`."""
    prefix, jobs = format_job_name(source, sink, ""), cluster.list_active_jobs()
    return [JobMonitor(cluster.address, jobs[name]) for name in jobs if name.startswith(prefix)]


def _list_jobs_on_previous_cluster(
    cluster: FlinkCluster, state_directory: JobStateDirectory
) -> dict[str, str]:
    try:
        return cluster.list_active_jobs()
    except FarpointError:
        raise FarpointError(
            f"This job was last running at {cluster.address}, which is unreachable. If that "
            f'cluster no longer exists, set "cluster" to null in {state_directory.history_file}.'
        ) from None


@contextmanager
def translate_connection_errors(monitor: JobMonitor) -> Iterator[None]:
    """Convert a lost connection to the cluster to a `FarpointError`."""
    try:
        yield
    except (URLError, ConnectionError, TimeoutError) as error:
        raise FarpointError(
            f"Lost the connection to the job at {monitor.web_url} "
            f"({getattr(error, 'reason', error)}). It may still be running. Run the same command "
            "again."
        ) from error


def stop_running_job(monitor: JobMonitor, state_directory: JobStateDirectory) -> Path:
    """Stop the job and return its savepoint, from which the same command resumes."""
    directory_uri = state_directory.savepoint_directory.as_uri()
    savepoint = parse_local_path(monitor.stop_with_savepoint(directory_uri))
    state_directory.update_history(
        cluster_address=None,
        savepoint=str(savepoint),
        last_checkpoint_id=read_checkpoint_id(savepoint),
    )
    shutil.copy(state_directory.metadata_file, savepoint)  # makes the savepoint relocatable
    return savepoint
