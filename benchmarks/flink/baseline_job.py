"""The baseline Flink job, which counts each key's records in keyed state, one at a time.

It has Farpoint's source and Flink settings, but it parses nothing and writes nothing.
"""

import sys
from pathlib import Path
from typing import Any

from pyflink.common import Configuration, Types
from pyflink.datastream import KeyedProcessFunction, StreamExecutionEnvironment
from pyflink.datastream.state import ValueStateDescriptor
from pyflink.table import StreamTableEnvironment
from pyflink.table.expressions import col

from farpoint.connectors.flink.embedded_gateway import get_embedded_settings, start_embedded_flink
from farpoint.connectors.flink.kafka_tables import build_source_table, resolve_connector_jars
from farpoint.connectors.kafka.topic import Topic
from farpoint.jobs.streaming.graph import FLINK_SETTINGS


class CountingFunction(KeyedProcessFunction):
    def open(self, runtime_context: Any) -> None:
        self._count = runtime_context.get_state(ValueStateDescriptor("count", Types.LONG()))

    def process_element(self, value: Any, ctx: Any) -> None:
        self._count.update((self._count.value() or 0) + 1)


def run_job(source: Topic, directory: Path) -> None:
    with start_embedded_flink(directory / "flink.log", resolve_connector_jars()):
        configuration = Configuration()
        overrides = {"execution.checkpointing.dir": directory.as_uri(), "parallelism.default": "1"}
        for name, value in (FLINK_SETTINGS | get_embedded_settings(0) | overrides).items():
            configuration.set_string(name, value)
        env = StreamExecutionEnvironment.get_execution_environment(configuration)
        table_env = StreamTableEnvironment.create(env)
        messages = table_env.from_descriptor(build_source_table(source, "baseline"))
        row_type = Types.ROW([Types.PRIMITIVE_ARRAY(Types.BYTE())] * 2)
        stream = table_env.to_append_stream(messages.select(col("key"), col("value")), row_type)
        keyed = stream.key_by(lambda message: message[0].decode(), Types.STRING())
        keyed.process(CountingFunction(), Types.LONG()).print()
        env.execute()


if __name__ == "__main__":
    run_job(Topic.parse(sys.argv[1]), Path(sys.argv[2]))
