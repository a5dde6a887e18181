"""The state of one bucket of keys, independent of Flink."""

from typing import Self

import msgspec

from farpoint.engine.arrays import Key
from farpoint.engine.config.settings import MIN_IDLE_MS
from farpoint.engine.state.key_metadata import MIN_TIMESTAMP
from farpoint.operators.detection.bucket_detector import BucketDetector
from farpoint.operators.detection.key_activity import KeyActivityTable, StoredKeyActivity
from farpoint.operators.model.events import (
    BucketEvent,
    Chunk,
    ControlOffsetEvent,
    Deadline,
    IdleTimeEvent,
    OutputReceipt,
    StopOffsets,
)
from farpoint.operators.model.job_metrics import JobMetrics
from farpoint.operators.model.ordered_records import OrderedRecords
from farpoint.operators.model.state_compatibility import CannotResumeError, StateConfig
from farpoint.operators.ordering.event_time_merger import EventTimeMerger, Format1Merger
from farpoint.operators.ordering.partition_merger import PartitionMerger, StoredMerger
from farpoint.operators.ordering.spill_store import MapStateLike
from farpoint.operators.pipeline.detection_pipeline import (
    DetectionPipeline,
    KeyedMessage,
    StoredPipeline,
)

# These also version the events that follow a snapshot.
_FORMAT_HEADER, _FORMAT_1_HEADER = b"farpoint bucket 2\n", b"farpoint bucket 1\n"


class _BucketCounters(msgspec.Struct):
    record_count: int = msgspec.field(name="records", default=0)
    rejected_count: int = msgspec.field(name="rejected", default=0)
    result_count: int = msgspec.field(name="results", default=0)
    late_count: int = msgspec.field(name="late", default=0)
    expired_key_count: int = msgspec.field(name="expired_keys", default=0)
    unclassified_count: int = msgspec.field(name="unjudged", default=0)
    consecutive_reject_count: int = msgspec.field(name="reject_streak", default=0)
    filtered_count: int = msgspec.field(name="filtered", default=0)


class _PendingKeyExpiry(msgspec.Struct):
    """Keys idle since `since_ms` expire once all records up to `last_offsets` are processed."""

    since_ms: int
    last_offsets: list[int]
    clock_ms: int = 0  # the time at which the keys were idle


class _BucketSnapshot(msgspec.Struct):
    config: StateConfig = msgspec.field(name="terms")
    detector: StoredPipeline | bytes
    merger: StoredMerger
    key_activity: StoredKeyActivity = msgspec.field(name="keys")
    counters: _BucketCounters = msgspec.field(name="counts")
    pending_expiry: _PendingKeyExpiry | None = msgspec.field(name="sweep")
    last_receipt: OutputReceipt | None = msgspec.field(name="sent")
    has_ended: bool = msgspec.field(name="ended")
    control_offset: int = -1
    idle_checked_ms: int = 0


class BucketState:
    """A deterministic state machine: replaying the same events gives the same results and state."""

    def __init__(self, config: StateConfig, spill_state: MapStateLike) -> None:
        self.last_receipt: OutputReceipt | None = None
        self.control_offset = -1
        self._spill_state = spill_state
        self._bucket_detector = BucketDetector(config)
        self._key_activity = KeyActivityTable()
        self._counters = _BucketCounters()
        self._pending_expiry: _PendingKeyExpiry | None = None
        self._has_ended = False
        self._warming_key_count = self._idle_checked_ms = 0
        self._format_1_watermark = MIN_TIMESTAMP
        self._set_merger(_get_merger_class(config)(spill_state))

    @property
    def config(self) -> StateConfig:
        return self._bucket_detector.config

    @property
    def pipeline(self) -> DetectionPipeline:
        return self._bucket_detector.pipeline

    @property
    def key_count(self) -> int:
        return self.pipeline.key_count

    @property
    def has_ended(self) -> bool:
        return self._has_ended

    @property
    def metrics(self) -> JobMetrics:
        counters, bucket_detector = self._counters, self._bucket_detector
        shard_metrics = JobMetrics(
            results=counters.result_count,
            distances=bucket_detector.distance_count,
            engine_ms=bucket_detector.engine_ns // 1_000_000,
            open_buckets=1,
            ended_buckets=self._has_ended,
        )
        if self.config.shard_index:  # all shards have the same records, so only the first counts
            return shard_metrics
        unclassified_count = counters.unclassified_count
        if self._has_ended:
            unclassified_count += self.pipeline.unclassified_count
        return shard_metrics._replace(
            records=counters.record_count,
            rejected=counters.rejected_count,
            filtered=counters.filtered_count,
            late=counters.late_count,
            expired_keys=counters.expired_key_count,
            unjudged=unclassified_count,
            keys=self.key_count,
            warming_keys=self._warming_key_count,
            waiting=self.merger.buffered_count,
            reject_streak=counters.consecutive_reject_count,
        )

    def refresh_warming_key_count(self) -> None:
        """Update `metrics.warming_keys`. This visits every key, so events do not trigger it."""
        self._warming_key_count = self.pipeline.warming_count

    def apply_event(self, event: BucketEvent) -> list[KeyedMessage]:
        """Apply `event`, and return its results."""
        match event:
            case Chunk():
                self.merger.add_chunk(event)
                self._count_rejects(event)
            case Deadline():
                self.merger.set_deadline(event)
            case StopOffsets():
                self.merger.set_stop_offsets(event.last_offsets)
                self._has_ended = False
            case IdleTimeEvent():
                self._advance_idle_time(event)
            case OutputReceipt():
                self.last_receipt = event
                return []
            case ControlOffsetEvent():
                self.control_offset = event.offset
                return []
        results = [] if self._has_ended else self._process_ready_records()
        self._counters.result_count += len(results)
        self._track_format_1_watermark()
        return results

    def finish_replay(self) -> bool:
        """End the replay of stored events. Return True if the state was migrated from format 1.

        Format 1 had emitted exactly the results before its watermark, so these are discarded.
        """
        if not isinstance(self.merger, Format1Merger):
            return False
        self._counters.result_count += self.pipeline.finish_migration(self._format_1_watermark)
        self._set_merger(EventTimeMerger.from_stored(self.merger.to_stored(), self._spill_state))
        return True

    def change_config(self, config: StateConfig) -> None:
        """Keep the windows, and use `config` for all later classification."""
        self._bucket_detector.change_config(config)
        self._idle_checked_ms = 0  # the idle timeouts may differ
        self._set_merger(self.merger)

    def take_snapshot(self) -> bytes:
        """Serialize the state. This invalidates earlier snapshots: it deletes spilled segments."""
        snapshot = _BucketSnapshot(
            self.config,
            self.pipeline.to_stored(),
            self.merger.to_stored(),
            self._key_activity.to_stored(),
            self._counters,
            self._pending_expiry,
            self.last_receipt,
            self._has_ended,
            self.control_offset,
            self._idle_checked_ms,
        )
        return _FORMAT_HEADER + msgspec.msgpack.encode(snapshot)

    @classmethod
    def from_snapshot(cls, data: bytes, spill_state: MapStateLike) -> Self:
        """Restore the result of `take_snapshot`. An unknown format raises `CannotResumeError`."""
        if not data.startswith((_FORMAT_HEADER, _FORMAT_1_HEADER)):
            raise CannotResumeError(
                "The job's state was saved by a newer Farpoint version. Upgrade to resume it."
            )
        payload = memoryview(data)[len(_FORMAT_HEADER) :]
        snapshot = msgspec.msgpack.decode(payload, type=_BucketSnapshot)
        bucket = cls(snapshot.config, spill_state)
        bucket._bucket_detector = BucketDetector(snapshot.config, snapshot.detector)
        merger_class = _get_merger_class(snapshot.config)
        if snapshot.config.settings.timed and data.startswith(_FORMAT_1_HEADER):
            merger_class = Format1Merger
            bucket.pipeline.start_migration()
        bucket._set_merger(merger_class.from_stored(snapshot.merger, spill_state))
        bucket._key_activity = KeyActivityTable.from_stored(snapshot.key_activity)
        bucket._counters, bucket._pending_expiry = snapshot.counters, snapshot.pending_expiry
        bucket.last_receipt, bucket._has_ended = snapshot.last_receipt, snapshot.has_ended
        bucket.control_offset = snapshot.control_offset
        bucket._idle_checked_ms = snapshot.idle_checked_ms
        bucket._track_format_1_watermark()
        return bucket

    def _set_merger(self, merger: PartitionMerger) -> None:
        self.merger = merger
        if isinstance(merger, EventTimeMerger):
            merger.clocks.lateness = self.config.settings.lateness or 0

    def _track_format_1_watermark(self) -> None:
        if isinstance(self.merger, Format1Merger) and not self.merger.has_ended:
            self._format_1_watermark = max(self._format_1_watermark, self.merger.watermark)

    def _count_rejects(self, chunk: Chunk) -> None:
        counters = self._counters
        counters.rejected_count += chunk.rejected_count
        counters.filtered_count += chunk.filtered_count
        counters.late_count += chunk.late_count
        if chunk.valid_count:
            counters.consecutive_reject_count = 0
        else:
            counters.consecutive_reject_count += chunk.rejected_count

    def _advance_idle_time(self, event: IdleTimeEvent) -> None:
        self._key_activity.advance_clock(event.elapsed_ms)
        if (expiry := self._pending_expiry) is None:
            clock_ms = self._key_activity.clock_ms
            since_ms = clock_ms - event.expire_after_ms
            self._pending_expiry = _PendingKeyExpiry(since_ms, event.last_offsets, clock_ms)
        else:  # as with a pending deadline, the target offsets can only decrease
            expiry.last_offsets = list(map(min, expiry.last_offsets, event.last_offsets))

    def _process_ready_records(self) -> list[KeyedMessage]:
        """Classify the released records, expire idle keys, and flush at the end of the input."""
        merger, expiry = self.merger, self._pending_expiry
        detectors, results = self.pipeline.detectors, list[KeyedMessage]()
        marked_count = detectors.marked_count
        for records in merger.release_records():
            results += self._classify_records(records)
        if expiry is not None and merger.has_released(expiry.last_offsets):
            results += self._flush_idle_keys(expiry.clock_ms)
            results += self._expire_keys(self._key_activity.find_idle_keys(expiry.since_ms))
            self._pending_expiry = None
        if merger.has_ended:
            self._has_ended = True
            results += self.pipeline.flush(None, self._key_activity.get_last_source_ids)
        self._counters.late_count += detectors.marked_count - marked_count
        return results

    def _classify_records(self, records: OrderedRecords) -> list[KeyedMessage]:
        is_late = self._key_activity.track_records(records) & (not self.config.settings.timed)
        self._counters.record_count += len(is_late)
        self._counters.late_count += int(is_late.sum())
        return self._bucket_detector.classify_records(records, is_late)

    def _flush_idle_keys(self, clock_ms: int) -> list[KeyedMessage]:
        """Flush the keys that have reached an idle timeout between the last call and `clock_ms`."""
        if isinstance(self.merger, Format1Merger):
            return []
        results = []
        for timeout_ms in self.pipeline.idle_timeouts:
            idle_ms = max(timeout_ms, MIN_IDLE_MS)
            if keys := self._key_activity.find_idle_keys(
                clock_ms - idle_ms, self._idle_checked_ms - idle_ms
            ):
                results += self.pipeline.flush_idle(keys, timeout_ms)
        self._idle_checked_ms = clock_ms
        return results

    def _expire_keys(self, keys: list[Key]) -> list[KeyedMessage]:
        if not keys:
            return []
        results = self.pipeline.flush(keys, self._key_activity.get_last_source_ids)
        self._counters.expired_key_count += len(keys)
        self._counters.unclassified_count += self.pipeline.unclassified_count
        self.pipeline.remove_keys(keys)
        self._key_activity.remove_keys(keys)
        return results


def _get_merger_class(config: StateConfig) -> type[PartitionMerger]:
    return EventTimeMerger if config.settings.timed else PartitionMerger
