"""Warn the user when a running job rejects most of its messages."""

from collections.abc import Callable
from contextlib import suppress
from itertools import chain

import msgspec

from farpoint.connectors.columns.rejection_reasons import RejectionReasons
from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.connectors.kafka.consumer import read_batches
from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.errors import FarpointError
from farpoint.operators.model.job_metrics import REJECTION_ALERT_THRESHOLD, JobMetrics

_TAIL_OFFSET_COUNT = 100  # per partition
_MIN_HEALTHY_RECORD_COUNT = 100  # valid records that end an interval, if they are its majority


class _DeadLetterReason(msgspec.Struct):
    reason: str


class RejectionAlert:
    """Warns when most recent messages are rejected, and again at each tenfold increase.

    Messages are counted from the end of the last interval in which most were valid, so that a
    long healthy history does not hide a new failure.
    """

    def __init__(
        self,
        dead_letter_topic: Topic,
        options: ColumnOptions,
        log: Callable[[str], None],
        *,
        is_resumed: bool = False,
    ) -> None:
        self._dead_letter_topic, self._options, self._log = dead_letter_topic, options, log
        self._baseline = None if is_resumed else JobMetrics()
        self._last_logged_count = 0
        self._is_reason_pending = False

    def check_metrics(self, metrics: JobMetrics) -> None:
        """Log a warning, and later the reason, if `metrics` of all buckets call for it."""
        if self._baseline is None:  # earlier runs may have had other options
            self._baseline = metrics
        rejected_count = metrics.rejected - self._baseline.rejected
        valid_count = max(_count_valid(metrics) - _count_valid(self._baseline), 0)
        if rejected_count <= valid_count:
            if valid_count >= _MIN_HEALTHY_RECORD_COUNT:
                self._baseline, self._last_logged_count = metrics, 0
            rejected_count, valid_count = metrics.reject_streak, 0
        if rejected_count >= max(REJECTION_ALERT_THRESHOLD, 10 * self._last_logged_count):
            self._last_logged_count, self._is_reason_pending = rejected_count, True
            self._log(
                f"Warning: {rejected_count:,} of the last {rejected_count + valid_count:,} "
                f"messages were rejected. They are in {self._dead_letter_topic}."
            )
        if self._is_reason_pending:  # dead letters are visible only after their checkpoint
            reasons = RejectionReasons(read_latest_reasons(self._dead_letter_topic))
            if text := reasons.format_most_common(self._options):
                self._is_reason_pending = False
                self._log(text)


def _count_valid(metrics: JobMetrics) -> int:
    return metrics.records + metrics.waiting


def read_latest_reasons(dead_letter_topic: Topic) -> list[str]:
    """Return the reasons of the latest dead letters, or none if the topic cannot be read."""
    with suppress(FarpointError, msgspec.MsgspecError):
        batches = read_batches(dead_letter_topic, last_count=_TAIL_OFFSET_COUNT)
        return [
            msgspec.json.decode(message.value, type=_DeadLetterReason).reason
            for message in chain.from_iterable(batches)
            if message.value
        ]
    return []
