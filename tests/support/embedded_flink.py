"""Run streaming jobs in one shared JVM, which avoids the startup time of `farpoint run`."""

import os
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from py4j.protocol import Py4JError
from pyflink.java_gateway import get_gateway
from pyflink.util.exceptions import JavaException

from farpoint.connectors.flink.embedded_gateway import start_embedded_flink
from farpoint.connectors.flink.kafka_tables import resolve_connector_jars
from farpoint.connectors.flink.rest_client import JobMonitor
from farpoint.jobs.flink.deployment import Deployment
from farpoint.jobs.flink.environment import create_environment
from farpoint.jobs.flink.failure_messages import explain_failure
from farpoint.jobs.streaming.graph import DETECTION_OPERATOR_ID, FLINK_SETTINGS, add_job
from farpoint.operators.model.job_metrics import JobMetrics
from support.polling import wait_until

TIMEOUT_SECONDS = 400


@contextmanager
def start_shared_jvm(log_directory):
    """Start the JVM for `EmbeddedJob`. A process can do this only once."""
    log_path = log_directory / "flink.log"
    with ExitStack() as stack:
        # With the gateway's port in the environment, commands would assume `flink run`.
        with patch.dict(os.environ):
            jvm_options = ["-XX:TieredStopAtLevel=1"]
            stack.enter_context(
                start_embedded_flink(log_path, resolve_connector_jars(), jvm_options)
            )
        stack.enter_context(patch.dict(os.environ, _python_worker_execution_mode="process"))
        yield


class EmbeddedJob:
    """A submitted job. Restarts are disabled, so a job that is running has never failed."""

    def __init__(self, config, sink, state_directory, job_id="job", savepoint=None, settings=None):
        self._state_directory, self._bucket_count = state_directory, config.bucket_count
        test_settings = {
            "execution.checkpointing.dir": state_directory.as_uri(),
            "parallelism.default": "1",
            "restart-strategy.type": "none",
        }
        if savepoint:
            test_settings["execution.state-recovery.path"] = savepoint.as_uri()
        flink_settings = FLINK_SETTINGS | test_settings | (settings or {})
        env, cluster = create_environment(Deployment(), flink_settings)
        add_job(env, config, sink, job_id)
        self._client = env.execute_async(job_id)
        self._result_future = self._client.get_job_execution_result()
        self._monitor = JobMonitor(cluster.address, str(self._client.get_job_id()))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if not self._result_future.done():
            with suppress(Py4JError):  # the job is already terminating
                self._client.cancel().result()
            wait_until(
                self._result_future.done, TIMEOUT_SECONDS, description="the job's cancellation"
            )

    def wait_for_metrics(self, condition):
        """Wait until `condition(metrics)` is true, and return the metrics.

        Raises on job failure or timeout.
        """

        def find_matching_metrics():
            if self._result_future.done():
                self._result_future.result()
            with suppress(OSError):
                sums = self._monitor.sum_metrics(DETECTION_OPERATOR_ID, JobMetrics._fields)
                if condition(metrics := JobMetrics(**sums)):
                    return metrics
            return None

        return wait_until(find_matching_metrics, TIMEOUT_SECONDS)

    def finish_bounded_run(self, record_count):
        """Stop the job once its input has ended with `record_count` records. Return the metrics."""
        expected = self._bucket_count, record_count
        metrics = self.wait_for_metrics(
            lambda metrics: (metrics.ended_buckets, metrics.records) == expected
        )
        self.take_savepoint(stop=True)
        return metrics

    def take_savepoint(self, *, stop):
        """Take a savepoint, and return its path.

        Without `stop`, Flink leaves the savepoint's transaction open until the next checkpoint.
        """
        formats = get_gateway().jvm.org.apache.flink.core.execution.SavepointFormatType
        client, target = self._client._j_job_client, self._state_directory.as_uri()
        if stop:
            return Path.from_uri(client.stopWithSavepoint(False, target, formats.CANONICAL).get())
        return Path.from_uri(client.triggerSavepoint(target, formats.CANONICAL).get())

    def wait_for_failure(self):
        """Wait for the job to fail, and return the error line that `farpoint run` would print."""
        wait_until(self._result_future.done, TIMEOUT_SECONDS, description="the job's failure")
        try:
            self._result_future.result()
        except (Py4JError, JavaException) as error:
            return explain_failure(str(error)) or str(error)
        return None
