"""The top-n job for files, which reads all records and then ranks each key."""

from collections.abc import Callable, Iterator

from farpoint.connectors.columns.record_source import RecordSource
from farpoint.connectors.files.input_file import InputFile
from farpoint.connectors.messages.result_encoder import ResultEncoder
from farpoint.connectors.record_batch import RejectedRecord
from farpoint.engine.config.top_n import TopSettings
from farpoint.engine.spatial.metric_spaces import find_invalid_rows
from farpoint.operators.model.job_metrics import TopNMetrics
from farpoint.operators.model.top_n_config import get_point_metric, validate_memory_limit
from farpoint.operators.top_n.group_ranking import RankedGroup, rank_groups
from farpoint.operators.top_n.record_buffer import RecordBuffer, validate_memory_estimate

# Later lines may be longer than the first lines, so the extrapolated size is halved.
_ESTIMATE_FACTOR = 0.5


class FileTopNJob:
    """Ranks a file's records. Exhaust `load_records` before calling `rank_keys`."""

    def __init__(
        self, source: RecordSource, settings: TopSettings, memory_limit_bytes: int
    ) -> None:
        validate_memory_limit(memory_limit_bytes)
        self.metrics = TopNMetrics()
        self.record_buffer = RecordBuffer(
            columns=source.columns,
            text_column_count=source.text_column_count,
            source_id_width=len(source.source_id_names),
            memory_limit_bytes=memory_limit_bytes,
        )
        self._source, self._settings = source, settings
        self._memory_limit_bytes = memory_limit_bytes

    def load_records(self, input_file: InputFile) -> Iterator[list[RejectedRecord]]:
        """Buffer all records, and yield each batch's rejects.

        Raises `FarpointError` as soon as the extrapolated memory use exceeds the limit.
        """
        metric = get_point_metric(self._settings)
        for batch in self._source.batches:
            batch = batch.reject_rows(find_invalid_rows(batch.points, metric, allows_missing=True))
            self.record_buffer.add_batch(batch)
            self.metrics.rejected_count += len(batch.rejects)
            self.metrics.filtered_count += batch.filtered_count
            file_bytes, read_bytes = input_file.size, max(input_file.position, 1)
            growth_factor = max(_ESTIMATE_FACTOR * file_bytes / read_bytes, 1) if file_bytes else 1
            validate_memory_estimate(
                self.record_buffer.estimated_bytes * growth_factor, self._memory_limit_bytes
            )
            yield batch.rejects

    def rank_keys(self, on_progress: Callable[[int], None]) -> Iterator[RankedGroup]:
        """Yield each key's ranking. `on_progress` receives the number of processed records."""
        source = self._source
        encoder = ResultEncoder(
            source.columns,
            source.source_id_names,
            source.origin,
            text_column_count=source.text_column_count,
        )
        return rank_groups(self.record_buffer, self._settings, encoder, self.metrics, on_progress)
