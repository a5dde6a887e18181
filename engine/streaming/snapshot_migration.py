"""Splits a snapshot's body by key, and migrates it to version 2, other queries or more columns."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from farpoint.engine.arrays import Floats, Ints, pack_bits, unpack_bits
from farpoint.engine.config.settings import ResolvedSettings
from farpoint.engine.spatial.normalization import COLUMN_STATS_WIDTH, SCALE
from farpoint.engine.state.key_metadata import (
    KEY_METADATA_HEADER_WIDTH,
    MAX_TIMESTAMP,
    MIN_TIMESTAMP,
    SCHEDULE_WIDTH,
    KeyMetadata,
)
from farpoint.engine.state.reorder_buffer import MARK_BITS, TIME_FIELD
from farpoint.engine.state.state_serialization import COUNTS_WIDTH, TOTAL_COUNT
from farpoint.engine.streaming.query_table import QueryTable
from farpoint.engine.windows.missing_values import PLACEHOLDER

_VERSION_1_HEADER_WIDTH = 8  # of the key metadata, which was followed by each query's warm-up end
_NEW_SCHEDULE = (MAX_TIMESTAMP, MIN_TIMESTAMP, 0)  # a QuerySchedule


class SerializedKey(NamedTuple):
    """Views of one key's sections of a snapshot's body."""

    counts: Ints
    key_metadata: Ints
    normalization: Ints
    records: Ints  # (retained and buffered records, values and metadata)
    reported_flags: Ints


class SnapshotLayout(NamedTuple):
    """The parameters that determine the layout of a snapshot's body."""

    query_table: QueryTable
    column_count: int
    source_id_count: int
    normalization_width: int
    mask_width: int = 0  # included in `source_id_count`

    def split_keys(self, body: Ints) -> Iterator[SerializedKey]:
        table = self.query_table
        return self._split_body(body, table.key_metadata_width, table.internal_metadata_width)

    def _split_body(
        self, body: Ints, key_metadata_width: int, internal_width: int
    ) -> Iterator[SerializedKey]:
        width = self.column_count + self.source_id_count + internal_width
        start = 0
        while start < len(body):
            retained_count = min(int(body[start + TOTAL_COUNT]), self.query_table.window)
            buffered_count = 0
            if key_metadata_width:
                retained_count, buffered_count = body[start + COUNTS_WIDTH :][:2].tolist()
            records_size = (retained_count + buffered_count) * width
            flags_size = -(-retained_count // 8)
            sections = []
            for size in (
                COUNTS_WIDTH,
                key_metadata_width,
                self.normalization_width,
                records_size,
                flags_size,
            ):
                sections.append(body[start : start + size])
                start += size
            yield SerializedKey(*sections)._replace(records=sections[3].reshape(-1, width))

    def migrate_version_1(self, body: Ints) -> Ints:
        """Add each key's clock and schedules, and each record's original timestamp."""
        table, is_timed = self.query_table, self.query_table.settings.timed
        if not table.key_metadata_width:
            return body
        query_count = 1 if table.names is None else len(table.names)
        widths = _VERSION_1_HEADER_WIDTH + query_count, table.internal_metadata_width - is_timed
        sections = [np.empty(0, np.int64)]
        for key in self._split_body(body, *widths):
            metadata = KeyMetadata(*key.key_metadata[:_VERSION_1_HEADER_WIDTH].tolist())
            metadata.clock_time = max(metadata.last_time, metadata.closed_until)
            metadata.watermark = metadata.closed_until
            metadata.undecided_count = metadata.buffered_count
            schedules = np.tile(_NEW_SCHEDULE, (query_count + 1, 1))
            schedules[:-1, 0] = key.key_metadata[_VERSION_1_HEADER_WIDTH:]
            records = key.records
            if is_timed:
                timestamps = records[:, TIME_FIELD] << MARK_BITS
                records = np.insert(records, TIME_FIELD, timestamps, axis=1)
            sections += [key.counts, np.frombuffer(bytes(metadata), np.int64), schedules.ravel()]
            sections += [key.normalization, records.ravel(), key.reported_flags]
        return np.concatenate(sections, dtype=np.int64)

    def migrate_queries(self, old_table: QueryTable, body: Ints) -> Ints:
        """Convert a `body` that was saved with the queries of `old_table` to this layout.

        A query keeps its reported flags as long as it keeps its name. A new query, or one whose
        window or slide changed, warms up on the retained records.
        """
        old_queries, new_queries = old_table.queries or {}, self.query_table.queries or {}
        if old_queries == new_queries:
            return body
        old_index_by_name = {name: index for index, name in enumerate(old_table.names or ())}
        names = self.query_table.names or []
        old_indices = np.array([old_index_by_name.get(name, -1) for name in names], np.int64)
        is_retained = old_indices >= 0
        is_warm = [
            name in old_queries and _has_same_windows(old_queries[name], new_queries[name])
            for name in names
        ]
        bits_start = self.column_count + self.source_id_count
        bits_end = bits_start + -(-len(old_queries) // 64)
        sections = [np.empty(0, np.int64)]
        for key in self._replace(query_table=old_table).split_keys(body):
            metadata, old_schedules = np.split(key.key_metadata, [KEY_METADATA_HEADER_WIDTH])
            # The last schedule is that of the shared settings.
            schedules = old_schedules.reshape(-1, SCHEDULE_WIDTH)[[*old_indices, -1]]
            schedules[~np.array([*is_warm, True])] = _NEW_SCHEDULE
            inputs, bits, time_fields = np.split(key.records, [bits_start, bits_end], axis=1)
            flags = np.zeros((len(bits), len(names)), np.bool_)
            flags[:, is_retained] = unpack_bits(bits, len(old_queries))[:, old_indices[is_retained]]
            bits = pack_bits(flags)
            records = np.hstack([inputs, bits, time_fields]).ravel()
            sections += [key.counts, metadata, schedules.ravel(), key.normalization]
            sections += [records, key.reported_flags]
        return np.concatenate(sections, dtype=np.int64)


def widen_records(
    body: Ints, source: SnapshotLayout, target: SnapshotLayout, new_ids: Sequence[int]
) -> Ints:
    """Convert `body` to the `target` layout. Its additional columns are missing in every record."""
    old_count, new_count = source.column_count, target.column_count
    sections = [np.empty(0, np.int64)]
    for key in source.split_keys(body):
        values, mask, metadata = np.split(
            key.records, [old_count, old_count + source.mask_width], 1
        )
        prefix = np.empty((len(values), new_count + target.mask_width + len(new_ids)), np.int64)
        prefix.view(np.float64)[:, old_count:new_count] = PLACEHOLDER
        prefix[:, :old_count], prefix[:, new_count + target.mask_width :] = values, new_ids
        if target.mask_width:
            is_missing = np.ones((len(values), new_count), np.bool_)
            is_missing[:, :old_count] = unpack_bits(mask, old_count) if source.mask_width else False
            prefix[:, new_count : new_count + target.mask_width] = pack_bits(is_missing)
        normalization = _widen_normalization(key.normalization.view(np.float64), old_count, target)
        sections += [key.counts, key.key_metadata, normalization.view(np.int64)]
        sections += [np.hstack([prefix, metadata]).ravel(), key.reported_flags]
    return np.concatenate(sections, dtype=np.int64)


def _widen_normalization(old: Floats, old_count: int, target: SnapshotLayout) -> Floats:
    if not target.normalization_width:
        return old
    new = np.full(target.normalization_width, PLACEHOLDER)
    old_end, new_end = (
        1 + COLUMN_STATS_WIDTH * count for count in (old_count, target.column_count)
    )
    new[:old_end] = old[:old_end]
    # An infinite scale leaves a column out of the distances until it is calibrated.
    is_calibrated = target.query_table.settings.radius is None
    new[old_end + SCALE : new_end : COLUMN_STATS_WIDTH] = np.inf if is_calibrated else 1.0
    history = old[old_end:][: len(new) - new_end]  # none, if the default shingle no longer applies
    new[new_end:][: len(history)] = history
    return new


def _has_same_windows(old_query: ResolvedSettings, new_query: ResolvedSettings) -> bool:
    return (old_query.window, old_query.slide) == (new_query.window, new_query.slide)
