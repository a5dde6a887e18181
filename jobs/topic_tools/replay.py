"""Send a file's rows or a recording's messages to a topic, in order."""

import time
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from farpoint.connectors.columns.record_source import MessageBatch
from farpoint.connectors.files.recording_reader import Recording
from farpoint.connectors.kafka.admin import create_topic, describe_topic, get_topic_configs
from farpoint.connectors.kafka.producer import open_publisher
from farpoint.connectors.kafka.topic import Topic
from farpoint.connectors.record_batch import RejectedRecord
from farpoint.engine.errors import FarpointError
from farpoint.jobs.topic_tools.rate_limiter import RateLimiter

_MAX_DURATION_MS = str((1 << 63) - 1)


class ReplayProgress(NamedTuple):
    """The progress since the previous update."""

    sent_count: int
    rejects: tuple[RejectedRecord, ...] = ()
    status_message: str | None = None


def replay_rows(
    batches: Iterator[MessageBatch],
    topic: Topic,
    partition_count: int | None,
    rate_limiter: RateLimiter,
) -> Iterator[ReplayProgress]:
    """Send rows, yielding progress. Ends when the broker has acknowledged every record."""
    # Read before creating the topic, so that an invalid key or file does not create one.
    first_batches = list(islice(batches, 1))
    create_topic(topic, partition_count=partition_count)
    _validate_partition_count(topic, partition_count)
    with open_publisher(topic) as publisher:
        for batch in chain(first_batches, batches):
            yield ReplayProgress(0, tuple(batch.rejects))
            for rows in rate_limiter.schedule_batches(len(batch.values), batch.times):
                publisher.send(batch.values[rows], batch.keys[rows])
                yield ReplayProgress(len(batch.values[rows]))


def replay_recording(
    recording: Recording, topic: Topic, partition_count: int | None, rate_limiter: RateLimiter
) -> Iterator[ReplayProgress]:
    """Send a recording, yielding progress.

    Partitions and the differences between timestamps are preserved, and therefore the merge order.
    """
    _validate_order_preserved(recording, partition_count)
    configs = {"retention.ms": "-1", "message.timestamp.type": "CreateTime"}
    if recording.max_timestamp > _get_time_ms():
        configs["message.timestamp.after.max.ms"] = _MAX_DURATION_MS
    is_new_topic = create_topic(
        topic, partition_count=partition_count or recording.partition_count, configs=configs
    )
    partition_count = _validate_partition_count(topic, partition_count)
    _validate_order_preserved(recording, partition_count)
    shift_ms = 0 if is_new_topic else _compute_timestamp_shift(recording, topic, partition_count)
    if shift_ms:
        yield ReplayProgress(
            0, (), f"Timestamps are shifted by {shift_ms:,} ms, so that {topic.name} retains them."
        )
    with open_publisher(topic) as publisher:
        for messages in recording.iter_entries():
            timestamps = np.array([message.timestamp for message in messages])
            for rows in rate_limiter.schedule_batches(len(messages), timestamps):
                publisher.send_recorded(messages[rows], shift_ms)
                yield ReplayProgress(len(messages[rows]))


def _validate_partition_count(topic: Topic, expected_count: int | None) -> int:
    """Return the topic's partition count, or raise if it differs from `expected_count`."""
    actual_count = len(describe_topic(topic).partitions)
    if expected_count not in (None, actual_count):
        raise FarpointError(
            f"partitions={expected_count}, but {topic} exists and has {actual_count}. "
            "Remove --partitions, or specify a new topic."
        )
    return actual_count


def _validate_order_preserved(recording: Recording, partition_count: int | None) -> None:
    if partition_count is not None and 1 < partition_count < recording.partition_count:
        raise FarpointError(
            f"The recording has {recording.partition_count} partitions, "
            f"and {partition_count} would "
            "change its order. Replay it into a new topic, or into a topic with 1 or at least "
            f"{recording.partition_count} partitions."
        )


def _compute_timestamp_shift(recording: Recording, topic: Topic, partition_count: int) -> int:
    """Return the ms to add to timestamps, so that the topic neither rejects nor deletes them."""
    configs = get_topic_configs(topic)
    if configs["message.timestamp.type"] == "LogAppendTime":
        if partition_count > 1 and recording.partition_count > 1:
            raise FarpointError(
                f"{topic.name} has message.timestamp.type=LogAppendTime, which would change the "
                "order across partitions. Replay into a new topic."
            )
        return 0
    age_limits_ms = (
        configs["retention.ms"],
        configs.get("message.timestamp.before.max.ms", _MAX_DURATION_MS),
        _MAX_DURATION_MS,
    )
    # The oldest record is retained for at least half as long as a new record.
    max_age_ms = min(int(limit) for limit in age_limits_ms if int(limit) >= 0) // 2
    now_ms = _get_time_ms()
    if now_ms - max_age_ms <= recording.min_timestamp and recording.max_timestamp <= now_ms:
        return 0
    if recording.max_timestamp - recording.min_timestamp > max_age_ms:
        raise FarpointError(
            f"The recording spans more than half of {topic.name}'s retention time, so its first "
            "records would soon be deleted. Replay into a new topic, or set retention.ms=-1."
        )
    return now_ms - recording.max_timestamp


def _get_time_ms() -> int:
    return int(time.time() * 1000)
