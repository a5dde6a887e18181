"""Build the batch job's configuration from a request, and validate it before any JVM starts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from farpoint.connectors.columns.key_cardinality import KEY_SAMPLE_SIZE
from farpoint.connectors.columns.rejection_reasons import RejectionReasons
from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.connectors.kafka.admin import create_topic, describe_topic
from farpoint.connectors.kafka.consumer import KafkaMessage, PartitionRanges
from farpoint.connectors.kafka.offset_ranges import TopicRange, resolve_topic_range
from farpoint.connectors.kafka.sampling import read_first_messages, sample_topic
from farpoint.connectors.kafka.topic import Topic
from farpoint.connectors.messages.json_decoder import MessageDecoder
from farpoint.connectors.messages.message_schema import MessageSchema
from farpoint.connectors.record_batch import RecordBatch
from farpoint.engine.config.top_n import TopSettings
from farpoint.engine.errors import FarpointError
from farpoint.operators.model.top_n_config import (
    TopNJobConfig,
    get_text_rule,
    validate_ranking_columns,
    validate_record_count,
)
from farpoint.operators.top_n.record_buffer import estimate_memory_bytes, validate_memory_estimate

_BUCKETS_PER_WORKER = 4
_REASON_SAMPLE_SIZE = 10_000


@dataclass(frozen=True, kw_only=True)
class TopNRequest:
    """The parsed options of `farpoint top` on a topic."""

    source: Topic
    sink: Topic | None
    topic_range: TopicRange
    settings: TopSettings
    column_options: ColumnOptions
    parallelism: int
    memory_bytes: int


def build_top_n_config(request: TopNRequest) -> TopNJobConfig:
    """Resolve the offsets and the schema, and create the output topic if it is missing."""
    settings = request.settings
    ranges = resolve_topic_range(request.source, request.topic_range)
    validate_record_count(
        len(read_first_messages(request.source, settings.k + 1, ranges)), settings.k
    )
    options = request.column_options._replace(text_rule=get_text_rule(settings))
    messages, schema = sample_topic(
        request.source,
        options,
        is_bounded=True,
        ranges=ranges,
        min_read_count=KEY_SAMPLE_SIZE,
        skip_empty_values=True,
    )
    validate_ranking_columns(settings, schema.columns, schema.text_column_count)
    record_count = len(messages)
    if record_count == KEY_SAMPLE_SIZE:
        record_count = _estimate_record_count(messages, ranges)
    else:  # the sample is the whole input
        _validate_has_records(_decode_messages(messages, schema, request.source), schema, options)
    validate_memory_estimate(
        estimate_memory_bytes(record_count, len(schema.columns)), request.memory_bytes
    )
    if request.sink is not None:
        _prepare_sink(request.source, request.sink)
    return TopNJobConfig(
        source=request.source,
        ranges=ranges,
        schema=schema,
        settings=settings,
        bucket_count=_BUCKETS_PER_WORKER * request.parallelism,
        memory_limit_bytes=request.memory_bytes,
    )


def sample_rejection_reasons(config: TopNJobConfig) -> list[str]:
    """Return the reasons for which the job rejects any of its first messages."""
    messages = read_first_messages(config.source, _REASON_SAMPLE_SIZE, config.ranges)
    batch = _decode_messages(messages, config.schema, config.source)
    return [reject.reason for reject in batch.rejects]


def _validate_has_records(
    batch: RecordBatch, schema: MessageSchema, options: ColumnOptions
) -> None:
    """Raise `FarpointError`, with the cause, if every message of `batch` was rejected."""
    if not len(batch.points) and not batch.filtered_count:
        reasons = RejectionReasons(reject.reason for reject in batch.rejects)
        cause = " ".join([*schema.warnings, reasons.format_most_common(options)])
        raise FarpointError(f"The input has no valid record. {cause}")


def _decode_messages(
    messages: Sequence[KafkaMessage], schema: MessageSchema, topic: Topic
) -> RecordBatch:
    return MessageDecoder(schema, topic.registry).decode(
        [message.value for message in messages],
        np.arange(len(messages)).reshape(-1, 1),
        [message.key for message in messages],
        headers=[message.headers for message in messages],
    )


def _estimate_record_count(sample: Sequence[KafkaMessage], ranges: PartitionRanges) -> int:
    """Extrapolate from the sample's density, since compaction and transactions leave gaps."""
    sampled_offset_counts = {
        message.partition: message.offset + 1 - ranges[message.partition].start
        for message in sample
    }
    return sum(map(len, ranges.values())) * len(sample) // sum(sampled_offset_counts.values())


def _prepare_sink(source: Topic, sink: Topic) -> None:
    create_topic(sink)
    if describe_topic(source).id == describe_topic(sink).id:
        raise FarpointError(
            f"The input and the output are both {source.name!r}. Specify another output topic."
        )
