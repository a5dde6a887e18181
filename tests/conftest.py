import os
import uuid
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

from farpoint.connectors.jvm.local_broker import start_temporary_broker
from farpoint.connectors.kafka.admin import create_topic
from farpoint.connectors.kafka.client_config import VARIABLE_PREFIX
from farpoint.connectors.kafka.topic import Topic

pytest_plugins = ["support.evaluation_fixtures", "support.file_fixtures"]

SHARED_DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
KAFKA_IMAGE = "confluentinc/cp-kafka:7.9.1"

# The developer's Kafka credentials must not be used for the test brokers.
for variable in [name for name in os.environ if name.startswith(VARIABLE_PREFIX)]:
    del os.environ[variable]

# No deadline: a first example may wait for numba to compile.
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("flink") and not find_spec("pyflink"):
        pytest.skip("PyFlink is not installed")


@pytest.fixture(scope="session")
def shared_data_directory():
    """The directory of public data sets, which is next to the checkout."""
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED_DATA_DIRECTORY


class ContainerBroker:
    """The part of the local broker's interface that a broker in a container supports."""

    def __init__(self, servers):
        self.servers = servers

    def get_topic(self, name):
        return Topic(self.servers, name)


@pytest.fixture(scope="session")
def broker():
    """A local broker, or with FARPOINT_TEST_BROKER=docker one from testcontainers."""
    if os.environ.get("FARPOINT_TEST_BROKER") == "docker":
        from testcontainers.community.kafka import KafkaContainer

        single_node_settings = {
            "KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR": "1",
            "KAFKA_TRANSACTION_STATE_LOG_MIN_ISR": "1",
        }
        with (
            KafkaContainer(KAFKA_IMAGE).with_kraft().with_envs(**single_node_settings) as container
        ):
            yield ContainerBroker(container.get_bootstrap_server())
    else:
        with start_temporary_broker() as local_broker:
            yield local_broker


@pytest.fixture(scope="session")
def make_topic(broker):
    """A function that creates an empty topic with a unique name."""

    def create_unique_topic(partitions=1, configs=None):
        topic = broker.get_topic(f"test-{uuid.uuid4().hex[:12]}")
        create_topic(topic, partition_count=partitions, configs=configs)
        return topic

    return create_unique_topic


@pytest.fixture
def topic(make_topic):
    return make_topic()


@pytest.fixture(scope="session")
def jvm(tmp_path_factory):
    """The JVM in which `support.embedded_flink` runs jobs."""
    from support.embedded_flink import start_shared_jvm

    with start_shared_jvm(tmp_path_factory.mktemp("jvm")):
        yield
