"""The detection job for files, which converts batches of records to JSON messages."""

import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import itemgetter
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from farpoint.connectors.columns.record_source import RecordSource
from farpoint.connectors.kafka.merge_order import compute_event_time_sort_keys
from farpoint.connectors.messages.result_encoder import ResultEncoder
from farpoint.connectors.record_batch import NO_TIME, RecordBatch, RejectedRecord
from farpoint.connectors.source_ids import find_message_starts, pack_items
from farpoint.engine.config.detection import DetectionConfig
from farpoint.engine.config.settings import Emit, Settings
from farpoint.engine.spatial.metric_spaces import find_invalid_rows
from farpoint.jobs.local.idle_tracker import IdleTracker
from farpoint.operators.pipeline.detection_pipeline import DetectionPipeline, KeyedMessage
from farpoint.operators.pipeline.detector_group import PipelineConfig

if TYPE_CHECKING:
    from farpoint.connectors.files.recording_reader import Recording

_IDLE_CHECK_INTERVAL_SECONDS = 0.25
_NO_TIME_REASON = "no timestamp, which time windows require"


class DetectionProgress(NamedTuple):
    """The output of one step of the job."""

    messages: list[bytes]
    rejects: list[RejectedRecord]


class FileDetectionJob:
    """Runs detection on a file's records. The counts are current after every step of `run`."""

    def __init__(self, source: RecordSource, config: DetectionConfig, emit: Emit) -> None:
        pipeline_config = PipelineConfig(
            config.settings,
            emit,
            source.columns,
            source_id_count=len(source.source_id_names),
            text_column_count=source.text_column_count,
            incident_gap=config.incident_gap,
            queries=config.queries,
        )
        encoder = ResultEncoder(
            source.columns, source.source_id_names, source.origin, source.text_column_count
        )
        self._create_pipeline = partial(DetectionPipeline, pipeline_config, encoder)
        self.pipeline = self._create_pipeline()
        self.record_count = self.reject_count = self.filtered_count = self._message_count = 0
        self._batches = source.batches

    @property
    def result_count(self) -> int:
        """The number of results. An incident is counted when it opens."""
        return self._message_count - self.pipeline.closing_count

    def run(self) -> Generator[DetectionProgress]:
        """Process all batches of a regular file, then flush the detector."""
        for batch in _prefetch_batches(self._batches):
            yield from self._process_batch(batch)
        yield self._report_results(self.pipeline.flush())

    def run_live(self, write_step: Callable[[DetectionProgress], None]) -> None:
        """Process a pipe. While it blocks, a thread writes the results of idle keys."""
        tracker, lock, has_ended = IdleTracker(self.pipeline.idle_timeouts), Lock(), Event()

        def flush_idle_keys() -> None:
            while not has_ended.wait(_IDLE_CHECK_INTERVAL_SECONDS):
                with lock:
                    for keys, idle_ms in tracker.pop_idle_keys(_get_time_ms()):
                        write_step(self._report_results(self.pipeline.flush_idle(keys, idle_ms)))

        thread = Thread(target=flush_idle_keys)
        thread.start()
        try:
            for batch in self._batches:
                with lock:
                    for step in self._process_batch(batch):
                        write_step(step)
                    tracker.add_keys(batch.keys, _get_time_ms())
        finally:
            has_ended.set()
            thread.join()
        write_step(self._report_results(self.pipeline.flush()))

    def _process_batch(self, batch: RecordBatch) -> Iterator[DetectionProgress]:
        batch = _reject_invalid_rows(batch, self.pipeline.settings)
        self.filtered_count += batch.filtered_count
        self.reject_count += len(batch.rejects)
        if batch.fields is not None and not self.record_count:
            self.pipeline = self._create_pipeline(has_fields=True)
        self.record_count += len(batch.points)
        if batch.rejects or batch.filtered_count:
            yield DetectionProgress([], batch.rejects)
        batch = batch._replace(source_ids=pack_items(batch.source_ids, batch.items))
        yield from map(self._report_results, self.pipeline.process_batch(batch))

    def _report_results(self, results: list[KeyedMessage]) -> DetectionProgress:
        self._message_count += len(results)
        return DetectionProgress(list(map(itemgetter(1), results)), [])


def sort_by_stream_time(recording: "Recording", source: RecordSource, settings: Settings) -> None:
    """Reorder `recording` as the Flink job merges partitions for time windows.

    The order depends on each partition's stream time, so this consumes `source` in an extra pass.
    """
    from farpoint.engine.streaming.partition_clocks import PartitionClocks

    clocks, source_ids, sort_keys = PartitionClocks(settings.resolve().lateness or 0), [], []
    for batch in source.batches:
        batch = _reject_invalid_rows(batch, settings)
        batch = batch.take_rows(np.flatnonzero(find_message_starts(batch.source_ids)))
        assert batch.times is not None
        partitions = batch.source_ids[:, 0]
        source_ids.append(batch.source_ids)
        stream_times = clocks.advance(partitions, batch.times)
        sort_keys.append(compute_event_time_sort_keys(partitions, stream_times))
    recording.reorder(np.concatenate(source_ids), np.concatenate(sort_keys))


def _reject_invalid_rows(batch: RecordBatch, settings: Settings) -> RecordBatch:
    reasons = find_invalid_rows(batch.points, settings.metric, allows_missing=True)
    if settings.timed:
        if batch.times is None:
            batch = batch._replace(times=np.full(len(batch.points), NO_TIME))
        reasons |= dict.fromkeys(np.flatnonzero(batch.times == NO_TIME).tolist(), _NO_TIME_REASON)
    return batch.reject_rows(reasons)


def _prefetch_batches(batches: Iterator[RecordBatch]) -> Iterator[RecordBatch]:
    """Parse the next batch while the caller processes one. Arrow and the engine release the GIL."""
    with ThreadPoolExecutor(1) as pool:
        next_batch = pool.submit(next, batches, None)
        while (batch := next_batch.result()) is not None:
            next_batch = pool.submit(next, batches, None)
            yield batch


def _get_time_ms() -> int:
    return time.monotonic_ns() // 1_000_000
