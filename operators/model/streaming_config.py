"""The configuration of the streaming job, which is fixed before the first record is read."""

from typing import Literal, Protocol

import msgspec

from farpoint.connectors.kafka.topic import Topic
from farpoint.connectors.messages.message_schema import MessageSchema
from farpoint.engine.config.detection import QueryOptions
from farpoint.engine.config.settings import DEFAULT_INCIDENT_GAP, Emit, Metric, Settings
from farpoint.operators.model.query_registry import QueryRegistry

Guarantee = Literal["exactly-once", "at-least-once"]
DEFAULT_EXPIRE_AFTER_MS = 14 * 86_400_000
DEFAULT_LATENESS_MS = 250
_MAX_IDLE_TIMEOUT_MS = 5_000


class BatchingConfig(Protocol):
    """The part of the streaming or top-n job's configuration that the batching step uses."""

    @property
    def source(self) -> Topic: ...
    @property
    def schema(self) -> MessageSchema: ...
    @property
    def metric(self) -> Metric: ...
    @property
    def partition_count(self) -> int: ...
    @property
    def bucket_count(self) -> int: ...
    @property
    def shard_count(self) -> int: ...


class StreamingJobConfig(msgspec.Struct, frozen=True, kw_only=True):
    """The configuration that every worker of the streaming job receives."""

    source: Topic
    partition_count: int
    schema: MessageSchema
    settings: Settings
    emit: Emit
    incident_gap: int | None = DEFAULT_INCIDENT_GAP
    queries: QueryOptions | None = None
    control_topic: Topic | None = None  # set together with `queries`, which its messages change
    bucket_count: int  # fixed for the lifetime of the job's state
    shard_count: int = 1  # each shard has an equal range of the buckets, and receives every key
    stop_offsets: list[int] | None = (
        None  # each partition's last offset to process, in a bounded run
    )
    lateness_ms: int = DEFAULT_LATENESS_MS  # only with count windows
    source_id: str = ""  # distinguishes `source` from a recreated topic of the same name
    guarantee: Guarantee = "exactly-once"
    dead_letters: str | None = None  # a topic on the sink's brokers; None selects the default
    expire_after_ms: int = DEFAULT_EXPIRE_AFTER_MS
    accept_loss: bool = False  # continue if Kafka has lost messages or results

    @property
    def metric(self) -> Metric:
        return self.settings.metric

    @property
    def idle_timeout_ms(self) -> int:
        """The wall-clock time for which an idle partition may delay the other partitions."""
        lateness = self.settings.resolve().lateness
        if lateness is None:
            return self.lateness_ms
        return min(max(lateness, DEFAULT_LATENESS_MS), _MAX_IDLE_TIMEOUT_MS)

    def create_query_registry(self) -> QueryRegistry:
        """Create a registry of the job file's queries, without any control message applied."""
        assert self.queries is not None
        schema = self.schema
        return QueryRegistry(
            self.queries, self.settings, len(schema.columns), schema.text_column_count
        )
