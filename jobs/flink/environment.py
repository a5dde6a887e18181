"""Start the JVM that builds a job graph, and create the execution environment for a deployment."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from urllib.parse import urlsplit

from pyflink.common import Configuration
from pyflink.datastream import StreamExecutionEnvironment

from farpoint.connectors.flink.code_archive import build_code_archive, build_library_archive
from farpoint.connectors.flink.embedded_gateway import get_embedded_settings, start_embedded_flink
from farpoint.connectors.flink.kafka_tables import resolve_connector_jars
from farpoint.connectors.flink.rest_client import FlinkCluster, get_root_cause
from farpoint.connectors.jvm.ports import LOOPBACK_HOST, find_free_ports
from farpoint.engine.errors import FarpointError
from farpoint.jobs.flink.deployment import Deployment
from farpoint.jobs.flink.failure_messages import explain_failure, explain_worker_failure
from farpoint.jobs.flink.java_interop import JAVA_ERRORS, create_remote_environment

POLL_INTERVAL_SECONDS = 0.5


@contextmanager
def open_flink_session(deployment: Deployment, log_path: Path) -> Iterator[None]:
    """Run a JVM for the block, unless Flink's launcher provides one.

    A Java error in the block becomes a one-line `FarpointError`, with its trace in `log_path`.
    """
    if deployment.launcher_settings is not None:
        jvm: AbstractContextManager[None] = nullcontext()
    elif deployment.is_embedded:
        jvm = start_embedded_flink(log_path, resolve_connector_jars())
    else:  # this JVM only submits the job, which is too brief to benefit from optimization
        jvm = start_embedded_flink(log_path, resolve_connector_jars(), ["-XX:TieredStopAtLevel=1"])
    with jvm:
        try:
            yield
        except JAVA_ERRORS as error:
            stack_trace = str(error)  # calls into the JVM, which must still be running
            with log_path.open("a") as log_file:
                print(stack_trace, file=log_file)
            message = explain_failure(stack_trace) or explain_worker_failure(stack_trace)
            message = message or f"Flink failed: {get_root_cause(stack_trace)}"
            raise FarpointError(f"{message} (see {log_path})") from error


def create_environment(
    deployment: Deployment, defaults: dict[str, str]
) -> tuple[StreamExecutionEnvironment, FlinkCluster | None]:
    """Return an execution environment, and the cluster that will run its job if that is known.

    The user's Flink settings override `defaults`.
    """
    if deployment.is_embedded:
        (rest_port,) = find_free_ports(0)
        embedded_defaults = get_embedded_settings(rest_port) | {
            "metrics.fetcher.update-interval": f"{POLL_INTERVAL_SECONDS * 500:.0f}ms",
            "taskmanager.bind-host": LOOPBACK_HOST,
        }
        settings = deployment.merge_settings(defaults | embedded_defaults)
        env = StreamExecutionEnvironment.get_execution_environment(_to_configuration(settings))
        return env, FlinkCluster(f"http://{LOOPBACK_HOST}:{rest_port}")
    settings = deployment.merge_settings(defaults)
    if deployment.launcher_settings is None and deployment.cluster is not None:
        settings |= _get_remote_settings(deployment.cluster)
        env = create_remote_environment(_to_configuration(settings))
    else:
        env = StreamExecutionEnvironment.get_execution_environment(_to_configuration(settings))
    env.add_jars(*(jar.as_uri() for jar in resolve_connector_jars()))
    env.add_python_file(str(build_code_archive()))
    if deployment.ship_libraries:
        env.add_python_file(str(build_library_archive()))
    return env, deployment.cluster


def _get_remote_settings(cluster: FlinkCluster) -> dict[str, str]:
    url = urlsplit(cluster.address)
    return {
        "execution.target": "remote",
        "rest.address": str(url.hostname),
        "rest.port": str(url.port),
        "security.ssl.rest.enabled": str(url.scheme == "https").lower(),
    }


def _to_configuration(settings: dict[str, str]) -> Configuration:
    configuration = Configuration()
    for name, value in settings.items():
        configuration.set_string(name, value)
    return configuration
