"""Configure and open Kafka clients."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from kafka.errors import KafkaConfigurationError, KafkaError

from farpoint.connectors.kafka.connection_errors import NetworkClientFactory
from farpoint.connectors.kafka.security import to_java_config, to_python_config
from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.errors import FarpointError

CONNECT_TIMEOUT_MS = 5_000
TRANSACTION_TIMEOUT_MS = 900_000  # the maximum that a broker allows by default


def get_java_config(topic: Topic) -> dict[str, str]:
    """Return the settings for Flink's Java clients. Secrets appear only as references."""
    return to_java_config(topic.client_settings) | {"bootstrap.servers": topic.servers}


@contextmanager
def open_client(client_class: Any, topic: Topic, **config: object) -> Iterator[Any]:
    """Connect a kafka-python client to the topic's brokers. The user's settings override `config`.

    A `KafkaError`, while connecting or inside the block, becomes a one-line `FarpointError`.
    """
    network_factory = NetworkClientFactory(topic.servers, topic.client_settings)
    config = {"bootstrap_timeout_ms": CONNECT_TIMEOUT_MS, "client_id": "farpoint"} | config
    config |= to_python_config(topic.client_settings, client_class.DEFAULT_CONFIG)
    config |= {"bootstrap_servers": topic.servers.split(","), "kafka_client": network_factory}
    try:
        client = client_class(**config)
    except (KafkaConfigurationError, ValueError) as error:
        raise FarpointError(f"The Kafka settings are inconsistent: {error}") from error
    except KafkaError as error:
        raise network_factory.close_and_build_error() from error
    with closing(client):
        try:
            yield client
        except KafkaError as error:
            raise FarpointError(f"A Kafka request for {topic} failed: {error}") from error
