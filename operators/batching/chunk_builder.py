"""Convert a batch of Kafka messages to one chunk for each bucket of keys."""

import logging
from collections.abc import Sequence
from zlib import crc32

import numpy as np
from msgspec.structs import replace

from farpoint.connectors.kafka.merge_order import compute_sort_keys
from farpoint.connectors.messages.json_decoder import MessageDecoder
from farpoint.connectors.messages.message_tokenizer import Payloads
from farpoint.connectors.record_batch import RecordBatch, RejectedRecord
from farpoint.connectors.schemas.wire_format import MessageHeaders
from farpoint.engine.arrays import Ints, Key
from farpoint.engine.spatial.metric_spaces import find_invalid_rows
from farpoint.operators.model.events import Chunk
from farpoint.operators.model.ordered_records import OrderedRecords, StoredRecords
from farpoint.operators.model.streaming_config import BatchingConfig

_MAX_LOGGED_REJECTS = 100  # per worker


class ChunkBuilder:
    """Decodes messages and splits them by bucket. No result depends on its state."""

    def __init__(self, job_config: BatchingConfig) -> None:
        self._job_config = job_config
        self._decoder = MessageDecoder(job_config.schema, job_config.source.registry)
        self._logged_count = 0

    def build_chunks(
        self,
        values: Payloads,
        keys: Payloads,
        partitions: Ints,
        offsets: Ints,
        timestamps: Ints,
        headers: MessageHeaders | None = None,
    ) -> tuple[list[Chunk], list[RejectedRecord]]:
        """Return a chunk for each bucket, and the rejected messages, identified by row.

        A bucket without records also gets a chunk, which carries each partition's progress.
        """
        rows = np.arange(len(offsets)).reshape(-1, 1)
        batch = self._decoder.decode(values, rows, keys, headers=headers, timestamps=timestamps)
        batch = batch.reject_rows(
            find_invalid_rows(batch.points, self._job_config.metric, allows_missing=True)
        )
        sort_keys, header = self._assign_sort_keys(batch, partitions, offsets, timestamps)
        self._log_rejects(batch.rejects, partitions, offsets)
        records = OrderedRecords(
            batch.keys,
            batch.key_index,
            batch.points,
            sort_keys,
            offsets[batch.source_ids[:, 0]],
            batch.texts,
            self._job_config.schema.text_column_count,
            batch.times,
            batch.items,
            batch.column_sets,
            batch.column_set_index,
            batch.fields,
        )
        chunks = [
            replace(header, records=bucket_records)
            for bucket_records in self._split_by_bucket(records)
        ]
        chunks[0] = replace(
            chunks[0],
            rejected_count=len(batch.rejects),
            valid_count=len(sort_keys),
            filtered_count=batch.filtered_count,
        )
        return chunks, batch.rejects

    def _assign_sort_keys(
        self, batch: RecordBatch, partitions: Ints, offsets: Ints, timestamps: Ints
    ) -> tuple[Ints, Chunk]:
        """Return the records' sort keys, and a chunk that has only the progress."""
        sort_keys = compute_sort_keys(partitions, timestamps)
        last_offsets = self._find_partition_maxima(offsets, partitions)
        header = Chunk(None, last_offsets, self._find_partition_maxima(sort_keys, partitions))
        return sort_keys[batch.source_ids[:, 0]], header

    def _find_partition_maxima(self, values: Ints, partitions: Ints) -> list[int]:
        """Return each partition's maximum of `values`, or -1 if it has none."""
        maxima = np.full(max(self._job_config.partition_count, int(partitions.max()) + 1), -1)
        np.maximum.at(maxima, partitions, values)
        return list(maxima.tolist())

    def _split_by_bucket(self, records: OrderedRecords) -> list[StoredRecords | None]:
        """Return each bucket's records. Every shard receives all records."""
        shard_count = self._job_config.shard_count
        buckets_per_shard = self._job_config.bucket_count // shard_count
        bucket_indices = assign_buckets(records.keys, buckets_per_shard)[records.key_index]
        # numpy uses a radix sort for 16-bit integers.
        order = np.argsort(bucket_indices.astype(np.uint16), kind="stable")
        bucket_ends = np.bincount(bucket_indices, minlength=buckets_per_shard).cumsum()
        return shard_count * [
            records.take_rows(rows).to_stored() if len(rows) else None
            for rows in np.split(order, bucket_ends[:-1])
        ]

    def _log_rejects(self, rejects: list[RejectedRecord], partitions: Ints, offsets: Ints) -> None:
        for (row,), reason in rejects[: _MAX_LOGGED_REJECTS - self._logged_count]:
            self._logged_count += 1
            logging.getLogger(__name__).warning(
                "Skipped partition %d, offset %d: %a", partitions[row], offsets[row], reason
            )


def assign_buckets(keys: Sequence[Key], bucket_count: int) -> Ints:
    """Return each key's bucket index. Stored state depends on this mapping: never change it."""
    hashes = map(crc32, map(str.encode, map(str, keys)))
    return np.fromiter(hashes, np.int64, len(keys)) % bucket_count
