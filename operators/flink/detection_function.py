"""The keyed step, which runs detection on each bucket's chunks and persists the bucket's state."""

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from itertools import starmap
from typing import TYPE_CHECKING, Any

from pyflink.common import Row, Types
from pyflink.datastream import KeyedProcessFunction, RuntimeContext
from pyflink.datastream.state import ListStateDescriptor, MapStateDescriptor

from farpoint.connectors.kafka.end_offsets import EndOffsetTracker
from farpoint.engine.config.settings import MIN_IDLE_MS, Settings
from farpoint.operators.detection.commit_verifier import CommitVerifier, make_output_receipt
from farpoint.operators.detection.output_router import OutputRouter, RoutedMessage
from farpoint.operators.detection.worker_log import CalibrationLog, RejectionLog, log_notices
from farpoint.operators.flink.control_consumer import ControlTopicConsumer
from farpoint.operators.flink.row_types import BYTES_TYPE
from farpoint.operators.flink.worker_setup import guard_engine_imports, validate_state_directory
from farpoint.operators.model.events import (
    BucketEvent,
    Chunk,
    ControlOffsetEvent,
    DeadLetterBatch,
    Deadline,
    IdleTimeEvent,
    OutputReceipt,
    StopOffsets,
    decode_event,
)
from farpoint.operators.model.job_metrics import JobMetrics
from farpoint.operators.model.query_registry import QueryRegistry
from farpoint.operators.model.state_compatibility import build_state_config
from farpoint.operators.model.streaming_config import StreamingJobConfig

if TYPE_CHECKING:
    from farpoint.operators.detection.bucket_state import BucketState
    from farpoint.operators.detection.changelog import Changelog

# Savepoints contain these names.
_CHANGELOG_STATE_NAME = "journal"
_SPILL_STATE_NAME = "shelf"

_POLL_INTERVAL_MS = 5_000
_MAX_EXPIRY_CHECK_INTERVAL_MS = 60_000
_MIN_CHECKS_BEFORE_EXPIRY = 10


@dataclass
class _OpenBucket:
    """A bucket that is loaded on this worker. Only `changelog` is persisted."""

    index: int
    changelog: "Changelog"
    queries: Mapping[str, Settings] | None
    last_expiry_check_ms: int
    last_active_ms: int = 0
    last_refresh_ms: int = 0
    rejection_log: RejectionLog = field(default_factory=RejectionLog)
    timer_ms: int = 0  # the current timer; Flink may still have superseded and backup timers
    backup_timer_ms: int = 0  # the latest backup timer
    deadline_sort_key: int | None = None  # gets a `Deadline` at `timer_ms`

    @property
    def state(self) -> "BucketState":
        return self.changelog.bucket


class DetectionFunction(KeyedProcessFunction):
    """Processes the events of the buckets, whose Flink keys are `flink_keys`.

    Buckets stay in memory. Flink's state is read only when a worker first accesses a bucket.
    """

    def __init__(
        self, job_config: StreamingJobConfig, router: OutputRouter, flink_keys: Sequence[int]
    ) -> None:
        self._job_config = job_config
        self._router = router
        self._flink_keys = flink_keys
        self._commit_verifier = CommitVerifier(router, accept_loss=job_config.accept_loss)
        self._control_consumer: ControlTopicConsumer | None = None
        self._idle_timeout_ms = job_config.idle_timeout_ms
        self._expiry_check_interval_ms = min(
            _MAX_EXPIRY_CHECK_INTERVAL_MS,
            job_config.expire_after_ms // _MIN_CHECKS_BEFORE_EXPIRY + 1,
        )
        if job_config.settings.timed:  # the same check flushes idle keys
            interval_ms = max(self._idle_timeout_ms, MIN_IDLE_MS)
            self._expiry_check_interval_ms = min(self._expiry_check_interval_ms, interval_ms)

    def open(self, runtime_context: RuntimeContext) -> None:
        validate_state_directory(runtime_context)
        job_config = self._job_config
        with guard_engine_imports():
            from farpoint.operators.detection.changelog import Changelog

            if job_config.settings.timed or job_config.queries is not None:
                import_module("farpoint.engine.windows.general_entry_points")

        if job_config.control_topic is not None:
            self._control_consumer = ControlTopicConsumer(
                job_config.control_topic, job_config.create_query_registry
            )
        list_descriptor = ListStateDescriptor(_CHANGELOG_STATE_NAME, BYTES_TYPE)
        spill_descriptor = MapStateDescriptor(_SPILL_STATE_NAME, Types.STRING(), BYTES_TYPE)
        self._open_changelog = partial(
            Changelog,
            list_state=runtime_context.get_list_state(list_descriptor),
            spill_state=runtime_context.get_map_state(spill_descriptor),
            accept_loss=job_config.accept_loss,
        )
        self._open_buckets: dict[int, _OpenBucket] = {}
        self._end_offset_tracker = EndOffsetTracker(
            job_config.source, includes_open_transactions=job_config.settings.timed
        )
        self._calibration_log = CalibrationLog()
        self._bucket_metrics: dict[int, JobMetrics] = {}
        for index, name in enumerate(JobMetrics._fields):
            runtime_context.get_metrics_group().gauge(name, partial(self._sum_metric, index))

    def close(self) -> None:
        self._end_offset_tracker.close()
        if self._control_consumer is not None:
            self._control_consumer.close()

    def process_element(self, value: bytes, ctx: Any) -> Iterator[Row]:
        bucket = yield from self._prepare_bucket(ctx)
        if isinstance(event := decode_event(value), DeadLetterBatch):
            yield from self._emit_messages(bucket, self._router.route_dead_letters(event.values))
        else:
            yield from self._process_event(bucket, event, encoded=value)
            if isinstance(event, Chunk):
                bucket.rejection_log.add_chunk(event, self._router.dead_letter_topic)
        self._update_metrics_and_timers(bucket, ctx)

    def on_timer(self, timestamp: int, ctx: Any) -> Iterator[Row]:
        bucket = yield from self._prepare_bucket(ctx)
        if timestamp == bucket.timer_ms:
            yield from self._apply_deadline(bucket)
            yield from self._check_key_expiry(bucket)
            bucket.timer_ms, bucket.deadline_sort_key = 0, None
        self._update_metrics_and_timers(bucket, ctx)

    def _prepare_bucket(self, ctx: Any) -> Generator[Row, None, _OpenBucket]:
        """Return the current key's bucket. Yield the output of changed stop offsets or queries."""
        flink_key = ctx.get_current_key()
        registry = self._control_consumer.registry if self._control_consumer else None
        if is_new := flink_key not in self._open_buckets:
            index = self._flink_keys.index(flink_key)
            queries = registry.queries if registry else None
            changelog = self._open_changelog(build_state_config(self._job_config, index, queries))
            self._open_buckets[flink_key] = _OpenBucket(
                index, changelog, queries, last_expiry_check_ms=_get_time_ms()
            )
        bucket = self._open_buckets[flink_key]
        self._verify_last_commit(bucket)
        if is_new:
            yield from self._process_event(bucket, StopOffsets(self._job_config.stop_offsets))
        if registry is not None:
            yield from self._apply_query_updates(bucket, registry)
        return bucket

    def _apply_query_updates(self, bucket: _OpenBucket, registry: QueryRegistry) -> Iterator[Row]:
        """Apply the latest queries. The first bucket also reports each rejected message, once."""
        last_offset, reported_offset = registry.last_offset, bucket.state.control_offset
        if bucket.index == 0 and last_offset != reported_offset:
            dead_letters = registry.report_rejections(range(reported_offset + 1, last_offset + 1))
            yield from self._emit_messages(bucket, self._router.route_dead_letters(dead_letters))
            bucket.changelog.append_event(ControlOffsetEvent(last_offset))
        if (queries := registry.queries) is not bucket.queries:
            bucket.queries = queries
            config = build_state_config(self._job_config, bucket.index, queries)
            bucket.changelog.change_config(config)

    def _verify_last_commit(self, bucket: _OpenBucket) -> None:
        """Raise `ResultsLostError` if Kafka aborted the transaction of the bucket's last output.

        Runs only after `bucket` was inactive for half of `transaction.timeout.ms`, as after a
        restart, a suspended machine, or a sink that was blocked on its broker.
        """
        now_ms, receipt = _get_time_ms(), bucket.state.last_receipt
        inactive_ms = now_ms - bucket.last_active_ms
        if receipt is not None and inactive_ms >= self._commit_verifier.verification_threshold_ms:
            self._commit_verifier.verify_commit(receipt, now_ms)
            if self._job_config.accept_loss:  # clear it, so that later runs do not need the option
                bucket.changelog.append_event(OutputReceipt("", now_ms, 0))
        bucket.last_active_ms = now_ms

    def _process_event(
        self, bucket: _OpenBucket, event: BucketEvent, encoded: bytes | None = None
    ) -> Iterator[Row]:
        messages = self._router.route_results(bucket.changelog.append_event(event, encoded))
        return self._emit_messages(bucket, messages)

    def _emit_messages(self, bucket: _OpenBucket, messages: list[RoutedMessage]) -> Iterator[Row]:
        if messages and self._job_config.guarantee == "exactly-once":
            bucket.changelog.append_event(make_output_receipt(messages[-1], _get_time_ms()))
        return starmap(Row, messages)

    def _apply_deadline(self, bucket: _OpenBucket) -> Iterator[Row]:
        if bucket.deadline_sort_key is None or not bucket.state.merger.needs_deadline:
            return
        if (last_offsets := self._poll_last_offsets(bucket)) is not None:
            yield from self._process_event(bucket, Deadline(bucket.deadline_sort_key, last_offsets))

    def _check_key_expiry(self, bucket: _OpenBucket) -> Iterator[Row]:
        """Advance the keys' idle time, which counts only while the job and the broker are up."""
        elapsed_ms = _get_time_ms() - bucket.last_expiry_check_ms
        if elapsed_ms < self._expiry_check_interval_ms or self._job_config.stop_offsets is not None:
            return
        bucket.last_expiry_check_ms += elapsed_ms
        if bucket.state.key_count and (last_offsets := self._poll_last_offsets(bucket)) is not None:
            monitored_ms = min(elapsed_ms, 2 * self._expiry_check_interval_ms)
            event = IdleTimeEvent(monitored_ms, self._job_config.expire_after_ms, last_offsets)
            yield from self._process_event(bucket, event)

    def _poll_last_offsets(self, bucket: _OpenBucket) -> list[int] | None:
        """Return the topic's last offsets as of the timer, or None if the broker is unreachable."""
        read_offsets = bucket.state.merger.last_offsets
        return self._end_offset_tracker.poll(read_offsets, since_seconds=bucket.timer_ms / 1000)

    def _update_metrics_and_timers(self, bucket: _OpenBucket, ctx: Any) -> None:
        self._refresh_key_metrics(bucket)
        log_notices(bucket.state.pipeline.notices.take_notices())
        self._bucket_metrics[ctx.get_current_key()] = bucket.state.metrics
        self._register_timer(bucket, ctx)
        self._register_backup_timer(bucket, ctx)

    def _refresh_key_metrics(self, bucket: _OpenBucket) -> None:
        """Count warming keys and log calibrations. Rate-limited, because it visits every key."""
        now_ms = _get_time_ms()
        if now_ms - bucket.last_refresh_ms >= _POLL_INTERVAL_MS or bucket.state.has_ended:
            bucket.last_refresh_ms = now_ms
            bucket.state.refresh_warming_key_count()
            self._calibration_log.log_calibrations(bucket.state.pipeline.iter_calibrations())

    def _register_timer(self, bucket: _OpenBucket, ctx: Any) -> None:
        """Ensure that `bucket` has a timer, so that a resumed job opens it even without input."""
        merger = bucket.state.merger
        is_unbounded = merger.stop_offsets is None
        if is_unbounded and bucket.deadline_sort_key is None and merger.needs_deadline:
            bucket.deadline_sort_key = merger.max_sort_key
            delay_ms = self._idle_timeout_ms
        elif not bucket.timer_ms:
            delay_ms = min(_POLL_INTERVAL_MS, self._expiry_check_interval_ms)
        else:
            return
        bucket.timer_ms = _get_time_ms() + delay_ms
        ctx.timer_service().register_processing_time_timer(bucket.timer_ms)

    def _register_backup_timer(self, bucket: _OpenBucket, ctx: Any) -> None:
        """Keep an older timer pending: PyFlink's checkpoints omit timers registered just before."""
        if bucket.backup_timer_ms <= _get_time_ms() + 2 * _POLL_INTERVAL_MS:
            bucket.backup_timer_ms = _get_time_ms() + 3 * _POLL_INTERVAL_MS
            ctx.timer_service().register_processing_time_timer(bucket.backup_timer_ms)

    def _sum_metric(self, field_index: int) -> int:
        return sum(metrics[field_index] for metrics in self._bucket_metrics.values())


def _get_time_ms() -> int:
    return time.time_ns() // 1_000_000
