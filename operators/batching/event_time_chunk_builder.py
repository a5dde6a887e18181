"""Build chunks for time windows, where records are sorted by their partition's stream time."""

from typing import override

from farpoint.connectors.kafka.merge_order import compute_event_time_sort_keys
from farpoint.connectors.record_batch import RecordBatch
from farpoint.connectors.source_ids import find_message_starts
from farpoint.engine.arrays import Ints
from farpoint.engine.streaming.partition_clocks import PartitionClocks
from farpoint.operators.batching.chunk_builder import ChunkBuilder
from farpoint.operators.model.events import Chunk
from farpoint.operators.model.streaming_config import BatchingConfig, StreamingJobConfig
from farpoint.operators.ordering.event_time_merger import summarize_partition_times


class EventTimeChunkBuilder(ChunkBuilder):
    """Its clocks are never ahead of the merger's exact clocks, which correct its sort keys."""

    def __init__(self, job_config: StreamingJobConfig) -> None:
        super().__init__(job_config)
        self._clocks = PartitionClocks(job_config.settings.resolve().lateness or 0)

    @override
    def _assign_sort_keys(
        self, batch: RecordBatch, partitions: Ints, offsets: Ints, timestamps: Ints
    ) -> tuple[Ints, Chunk]:
        assert batch.times is not None
        is_start = find_message_starts(batch.source_ids)  # a message has its first record's time
        rows, times = batch.source_ids[is_start, 0], batch.times[is_start]
        stream_times = self._clocks.advance(partitions[rows], times)
        header = Chunk(
            records=None,
            last_offsets=self._find_partition_maxima(offsets, partitions),
            last_sort_keys=[],
            time_summaries=summarize_partition_times(
                partitions[rows], offsets[rows], times, stream_times
            ),
        )
        sort_keys = compute_event_time_sort_keys(partitions[rows], stream_times)
        return sort_keys[is_start.cumsum() - 1], header


def create_chunk_builder(job_config: BatchingConfig) -> ChunkBuilder:
    """Create the builder for the job's window type."""
    if isinstance(job_config, StreamingJobConfig) and job_config.settings.timed:
        return EventTimeChunkBuilder(job_config)
    return ChunkBuilder(job_config)
