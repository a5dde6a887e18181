"""Create and validate the streaming job's control topic and output topics."""

from dataclasses import replace

import msgspec

from farpoint.connectors.kafka.admin import create_topic, describe_topic, get_topic_configs
from farpoint.connectors.kafka.clients import TRANSACTION_TIMEOUT_MS, get_java_config
from farpoint.connectors.kafka.producer import open_publisher
from farpoint.connectors.kafka.topic import TOPIC_NAME_PATTERN, Topic
from farpoint.connectors.messages.dead_letters import MAX_ENVELOPE_BYTES
from farpoint.engine.errors import FarpointError
from farpoint.operators.detection.output_router import OutputRouter
from farpoint.operators.model.query_registry import ControlMessage, QueryRegistry
from farpoint.operators.model.streaming_config import StreamingJobConfig

MESSAGE_OVERHEAD_BYTES = 1 << 10  # an upper bound on what Kafka adds to a key and a value
_SIZE_LIMIT_CONFIG = "max.message.bytes"
_DEFAULT_SIZE_LIMIT = 1 << 20
_MAX_SIZE_LIMIT = 16 << 20  # half of a producer's buffer memory
# Every start replays the control topic, so deleting a message would undo its change.
_CONTROL_TOPIC_CONFIGS = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}


def prepare_control_topic(sink: Topic, name: str | None, reserved_names: list[str]) -> Topic:
    """Create the control topic if it is missing, and validate it.

    `reserved_names` are the names of the job's other topics, apart from `sink`.
    """
    topic = replace(sink, name=name or f"{sink.name}.control")
    if not TOPIC_NAME_PATTERN.fullmatch(topic.name) or topic.name in (sink.name, *reserved_names):
        raise FarpointError(
            f"{topic.name!r} cannot be the control topic. Set --control to the name of a topic on "
            "the output's brokers that the job does not otherwise use."
        )
    create_topic(topic, partition_count=1, configs=_CONTROL_TOPIC_CONFIGS)
    if len(describe_topic(topic).partitions) > 1:
        raise FarpointError(
            f"The control topic {topic.name!r} must have one partition, so that its messages are "
            "ordered. Recreate it, or specify another topic with --control."
        )
    configs = get_topic_configs(topic)
    for config_name, required_value in _CONTROL_TOPIC_CONFIGS.items():
        if configs.get(config_name, required_value) != required_value:
            raise FarpointError(
                f"The control topic {topic.name!r} would lose messages with "
                f"{config_name}={configs[config_name]}. Set {config_name}={required_value}."
            )
    return topic


def send_control_message(
    topic: Topic, query_registry: QueryRegistry, message: ControlMessage
) -> None:
    """Validate a control message by applying it to `query_registry`, then send it."""
    query_registry.apply_message(message)
    with open_publisher(topic) as publisher:
        publisher.send([msgspec.json.encode(message)])


def get_dead_letter_topic(name: str | None, sink: Topic) -> Topic:
    """Return the dead-letter topic on the sink's brokers. `name` overrides the default name."""
    return replace(sink, name=name or f"{sink.name}.dead-letters")


def prepare_output_topics(config: StreamingJobConfig, sink: Topic) -> OutputRouter:
    """Create the dead-letter topic if it is missing, and return the router for both outputs.

    A new dead-letter topic accepts messages of twice the input topic's maximum size.
    """
    dead_letters = get_dead_letter_topic(config.dead_letters, sink)
    name = dead_letters.name
    if not TOPIC_NAME_PATTERN.fullmatch(name) or name in (config.source.name, sink.name):
        raise FarpointError(
            f"{name!r} cannot be the dead-letter topic. Set --dead-letters to the name of a topic "
            "on the output's brokers that is neither the input nor the output."
        )
    size_limit = min(2 * max(_get_size_limit(config.source), _DEFAULT_SIZE_LIMIT), _MAX_SIZE_LIMIT)
    create_topic(dead_letters, configs={_SIZE_LIMIT_CONFIG: str(size_limit)})
    return OutputRouter(
        sink=sink,
        dead_letter_topic=dead_letters,
        max_result_bytes=_get_payload_limit(sink),
        max_dead_letter_bytes=_get_payload_limit(dead_letters),
        transaction_timeout_ms=int(
            get_java_config(sink).get("transaction.timeout.ms", TRANSACTION_TIMEOUT_MS)
        ),
    )


def _get_payload_limit(topic: Topic) -> int:
    """Return the maximum size of a key and a value together, in bytes."""
    producer_limit = int(get_java_config(topic).get("max.request.size", _MAX_SIZE_LIMIT))
    size_limit = min(_get_size_limit(topic), producer_limit, _MAX_SIZE_LIMIT)
    if size_limit < 2 * MAX_ENVELOPE_BYTES:
        raise FarpointError(
            f"Topic {topic.name!r} accepts messages of only {size_limit:,} bytes. "
            f"Set its {_SIZE_LIMIT_CONFIG} to {2 * MAX_ENVELOPE_BYTES} or more."
        )
    return size_limit - MESSAGE_OVERHEAD_BYTES


def _get_size_limit(topic: Topic) -> int:
    """Return `max.message.bytes`, or Kafka's default if the user may not describe the topic."""
    return int(get_topic_configs(topic).get(_SIZE_LIMIT_CONFIG, _DEFAULT_SIZE_LIMIT))
