"""Calls to Flink's Java objects, for operations that PyFlink's public API lacks.

This is the only module in `farpoint.jobs` that uses Py4J or PyFlink's private API.
"""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyflink.common import Configuration, JobClient, Types
from pyflink.datastream import DataStream, KeyedStream, StreamExecutionEnvironment
from pyflink.find_flink_home import _find_flink_home
from pyflink.java_gateway import get_gateway
from pyflink.util.exceptions import JavaException

from farpoint.connectors.flink.kafka_tables import disable_offset_reset
from farpoint.operators.flink.row_types import BYTES_TYPE

JAVA_ERRORS = (Py4JError, JavaException)


def get_default_settings() -> dict[str, str]:
    """Return the configuration of the default environment, as set by Flink's launcher."""
    env = StreamExecutionEnvironment.get_execution_environment()
    return dict(env._j_stream_execution_environment.getConfiguration().toMap())


def create_remote_environment(configuration: Configuration) -> StreamExecutionEnvironment:
    """Create an environment that submits to the cluster in `configuration`.

    PyFlink's factory would start a local cluster, regardless of `execution.target`.
    """
    package = get_gateway().jvm.org.apache.flink.streaming.api.environment
    java_env = package.StreamExecutionEnvironment(configuration._j_configuration)
    env = StreamExecutionEnvironment(java_env)
    # This jar is not on a cluster's class path: `flink run` normally sends it with the job.
    env.add_jars(*(jar.as_uri() for jar in Path(_find_flink_home()).glob("opt/flink-python*.jar")))
    return env


def key_by_bucket(chunks: DataStream) -> KeyedStream:
    """Key `(bucket, chunk)` rows by bucket. Unlike `key_by`, this does not call into Python."""
    key_type = Types.ROW([Types.INT()]).get_java_type_info()
    java_stream = chunks._j_data_stream.keyBy(get_gateway().jvm.KeyByKeySelector(), key_type)
    return KeyedStream(java_stream, BYTES_TYPE, chunks)


def find_bucket_keys(bucket_count: int) -> list[int]:
    """Return one Flink key for each key group, so that buckets are spread evenly over workers."""
    flink = get_gateway().jvm.org.apache.flink
    assign_key_group = flink.runtime.state.KeyGroupRangeAssignment.assignToKeyGroup
    keys_by_group: dict[int, int] = {}
    row = flink.types.Row(1)
    for key in count():
        row.setField(0, key)
        keys_by_group.setdefault(assign_key_group(row, bucket_count), key)
        if len(keys_by_group) == bucket_count:
            break
    return [keys_by_group[group] for group in range(bucket_count)]


def configure_source(stream: DataStream, uid: str, *, accept_loss: bool) -> None:
    """Set the uid of the Kafka source of `stream`.

    Unless `accept_loss` is set, the source also fails at a deleted offset instead of skipping it.
    """
    source = _find_predecessor(stream._j_data_stream.getTransformation(), "SourceTransformation")
    source.setUid(uid)
    if not accept_loss:
        disable_offset_reset(source.getSource())


def set_sink_uid(env: StreamExecutionEnvironment, uid: str) -> None:
    """Set the uid of the sink that was added last."""
    last_transformation = env._j_stream_execution_environment.getTransformations()[-1]
    _find_predecessor(last_transformation, "SinkTransformation").setUid(uid)


def _find_predecessor(transformation: Any, class_name: str) -> Any:
    (match,) = (
        predecessor
        for predecessor in transformation.getTransitivePredecessors()
        if predecessor.getClass().getSimpleName() == class_name
    )
    return match


def collect_bytes(stream: DataStream) -> Iterator[bytes]:
    """Add a sink that sends the first field of each row to the client, and return its iterator.

    The iterator must be consumed after the job is submitted.
    """
    rows = stream._j_data_stream.collectAsync()

    def iterate_rows() -> Iterator[bytes]:
        while rows.hasNext():
            yield rows.next().getField(0)

    return iterate_rows()


def stop_with_savepoint(job_client: JobClient, directory: Path) -> None:
    """Stop the job with a canonical savepoint. PyFlink's method of this name is broken."""
    savepoint_format = get_gateway().jvm.org.apache.flink.core.execution.SavepointFormatType
    java_client = job_client._j_job_client
    java_client.stopWithSavepoint(False, directory.as_uri(), savepoint_format.CANONICAL).get()
