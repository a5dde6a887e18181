"""Describe and create topics."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import NoError, TopicAlreadyExistsError, UnknownTopicOrPartitionError, for_code

from farpoint.connectors.kafka.clients import open_client
from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.errors import FarpointError


@dataclass(frozen=True)
class TopicInfo:
    id: str  # changes when a topic is recreated under the same name
    partitions: list[int]


def describe_topic(topic: Topic) -> TopicInfo:
    """Return the topic's id and partitions.

    Raises `FarpointError` if the broker is unreachable or the topic does not exist.
    """
    with open_client(KafkaAdminClient, topic) as admin:
        (metadata,) = admin.describe_topics([topic.name])
        error_class = for_code(metadata["error_code"])
        if error_class is UnknownTopicOrPartitionError:
            matches = get_close_matches(topic.name, admin.list_topics(), n=1)
            remedy = f"Did you mean {matches[0]!r}?" if matches else "Check its name, or create it."
            raise FarpointError(f"Topic {topic.name!r} does not exist at {topic.servers}. {remedy}")
        if error_class is not NoError:
            raise error_class()
    partitions = sorted(partition["partition_index"] for partition in metadata["partitions"])
    return TopicInfo(str(metadata["topic_id"]), partitions)


def create_topic(
    topic: Topic, *, partition_count: int | None = None, configs: Mapping[str, str] | None = None
) -> bool:
    """Create the topic unless it exists, and return whether it was created.

    Omitted arguments take the broker's defaults.
    """
    options = {"num_partitions": partition_count or -1, "configs": dict(configs or {})}
    with open_client(KafkaAdminClient, topic) as admin:
        # Check first, so that using an existing topic needs no permission to create topics.
        if topic.name in admin.list_topics():
            return False
        try:
            admin.create_topics({topic.name: options}, wait_for_metadata=True)
        except TopicAlreadyExistsError:
            return False
    return True


def get_topic_configs(topic: Topic) -> dict[str, str]:
    """Return the topic's settings, including the broker's defaults.

    The result is empty if the user has no permission to describe them.
    """
    resource = ConfigResource(ConfigResourceType.TOPIC, topic.name)
    with open_client(KafkaAdminClient, topic) as admin:
        response = admin.describe_configs([resource], config_filter="all")
    configs = response.get("topic", {}).get(topic.name, {})
    return {name: config["value"] for name, config in configs.items()}
