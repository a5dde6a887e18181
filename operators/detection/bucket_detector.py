"""Runs the detection pipeline on a bucket's ordered records."""

import numpy as np
from numpy.typing import NDArray

from farpoint.connectors.messages.result_encoder import ResultEncoder
from farpoint.connectors.source_ids import LATE_FLAG
from farpoint.engine.arrays import Ints
from farpoint.operators.model.ordered_records import SOURCE_COLUMNS, SOURCE_ID_NAMES, OrderedRecords
from farpoint.operators.model.state_compatibility import StateConfig
from farpoint.operators.pipeline.detection_pipeline import (
    DetectionPipeline,
    KeyedMessage,
    StoredPipeline,
)
from farpoint.operators.pipeline.detector_group import PipelineConfig
from farpoint.operators.pipeline.key_layouts import Layout

_FIBONACCI_HASH_MULTIPLIER = np.uint64(0x9E37_79B9_7F4A_7C15)


class BucketDetector:
    """The pipeline for all keys of one bucket. `stored` is bytes in bucket format 1."""

    def __init__(self, config: StateConfig, stored: StoredPipeline | bytes | None = None) -> None:
        self._previous_distance_count = self._previous_engine_ns = 0
        if isinstance(stored, bytes):
            layout = Layout(tuple(config.columns))
            stored = StoredPipeline([(layout.shape, stored)], 0, [], layout, {})
        self._create_pipeline(config, stored)

    @property
    def distance_count(self) -> int:
        return self._previous_distance_count + self.pipeline.detectors.distance_count

    @property
    def engine_ns(self) -> int:
        return self._previous_engine_ns + self.pipeline.engine_ns

    def change_config(self, config: StateConfig) -> None:
        """Replace the pipeline by one for `config`, with the same windows."""
        counts = self.distance_count, self.engine_ns
        self._previous_distance_count, self._previous_engine_ns = counts
        self._create_pipeline(config, self.pipeline.to_stored())

    def classify_records(
        self, records: OrderedRecords, is_late: NDArray[np.bool_]
    ) -> list[KeyedMessage]:
        batch, shard_count = records.to_batch(), self.config.shard_count
        source_ids = batch.source_ids
        if batch.column_set_index is None:
            batch = batch._replace(
                column_sets=[SOURCE_COLUMNS], column_set_index=0 * records.offsets
            )
        fixed_columns = tuple(self.config.columns)
        batch = batch._replace(column_sets=[names or fixed_columns for names in batch.column_sets])
        if shard_count > 1:
            source_ids = np.column_stack((source_ids, _assign_shards(source_ids, shard_count)))
        source_ids[is_late, 0] |= LATE_FLAG  # stored, since a record may be reported much later
        parts = self.pipeline.process_batch(batch._replace(source_ids=source_ids))
        return [message for part in parts for message in part]

    def _create_pipeline(self, config: StateConfig, stored: StoredPipeline | None) -> None:
        self.config = config
        pipeline_config = PipelineConfig(
            config.settings,
            config.emit,
            config.columns,
            source_id_count=len(SOURCE_ID_NAMES) + (config.shard_count > 1),
            text_column_count=config.text_column_count,
            incident_gap=config.incident_gap,
            queries=config.queries,
            shard=(config.shard_index, config.shard_count),
        )
        encoder = ResultEncoder(
            config.columns,
            SOURCE_ID_NAMES,
            {"topic": config.topic},
            config.text_column_count,
            adds_ids=True,
        )
        self.pipeline = DetectionPipeline(
            pipeline_config, encoder, has_fields=config.has_fields, stored=stored
        )


def _assign_shards(source_ids: Ints, shard_count: int) -> Ints:
    """Return each record's shard index, from a hash of its partition and offset.

    Positions are unsuitable, because they can differ between shards after a late record. Without
    the hash, keys that alternate in a partition would each map to a single shard.
    """
    hashes = source_ids.sum(axis=1).astype(np.uint64) * _FIBONACCI_HASH_MULTIPLIER
    return np.asarray((hashes >> 32) * shard_count >> 32, np.int64)
