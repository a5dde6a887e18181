"""The streaming engine's Python interface: it takes keyed batches, and returns results."""

from collections.abc import Buffer, Iterable, Mapping, Sequence

import numpy as np

from farpoint.engine.arrays import Floats, Ints, Key, pack_bits
from farpoint.engine.config.settings import Emit, Settings, validate_window_size
from farpoint.engine.results import Calibration, MarkedRecords, Reports, Windows
from farpoint.engine.spatial.metric_spaces import create_metric_space
from farpoint.engine.spatial.normalization import CENTER, COLUMN_STATS_WIDTH, RADIUS, SCALE
from farpoint.engine.state.context import (
    BUFFER_FLUSH,
    FINAL_FLUSH,
    MIGRATION_FLUSH,
    PROVISIONAL_FLUSH,
)
from farpoint.engine.state.key_metadata import MIN_TIMESTAMP
from farpoint.engine.streaming import snapshot_format
from farpoint.engine.streaming.native_engine import EMPTY_INTS, NativeEngine
from farpoint.engine.streaming.query_table import QueryTable
from farpoint.engine.streaming.result_decoder import ResultDecoder
from farpoint.engine.streaming.snapshot_format import SnapshotHeader
from farpoint.engine.streaming.snapshot_migration import SnapshotLayout, widen_records
from farpoint.engine.string_table import StringTable
from farpoint.engine.windows.missing_values import PLACEHOLDER

_MIN_STRING_LIMIT = 10_000


class KeyedDetector:
    """An independent sliding window for each key.

    A record has `column_count` values, of which the last `text_column_count` encode text. It also
    has `source_id_count` integers, such as its offset, which are returned with its report.

    Named `queries` replace `settings` for classification. `settings` then only defines the
    calibration, the lateness, and the minimum window to retain. Shard `(i, n)` retains every
    record, and classifies those whose last source id is i modulo n.

    With `allows_missing`, NaN is a missing value: see windows/missing_values.py.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        column_count: int,
        source_id_count: int,
        emit: Emit,
        text_column_count: int = 0,
        explain: bool = True,
        queries: Mapping[str, Settings] | None = None,
        shard: tuple[int, int] = (0, 1),
        allows_missing: bool = False,
    ) -> None:
        self.settings = settings = settings.resolve()
        self.shingle, self.emit = settings.get_shingle(column_count, text_column_count), emit
        self.column_count, self.text_column_count = column_count, text_column_count
        self.source_id_count = source_id_count
        self.unclassified_count = 0  # records of the last flushed keys that no window classified
        # With time windows, by row of the last batch: its key is classified up to this time.
        self.release_times = EMPTY_INTS
        space = create_metric_space(
            settings.metric, column_count, text_column_count, self.shingle, settings.radius is None
        )
        query_table = QueryTable(settings, queries)
        self.queries = query_table.queries
        for query in (settings, *(queries or {}).values()):
            validate_window_size(query, column_count, text_column_count)
        self._mask_width = -(-column_count // 64) if allows_missing else 0
        source_id_count += self._mask_width
        context = query_table.create_context(space, source_id_count, shard)
        context.mask_width = self._mask_width
        context.is_reporting, context.is_explaining = emit != "windows", explain
        self.native = NativeEngine(context, space)
        self._layout = SnapshotLayout(
            query_table, column_count, source_id_count, space.normalization_width, self._mask_width
        )
        self._string_table, self._string_limit = StringTable(text_column_count), _MIN_STRING_LIMIT
        self.decoder = ResultDecoder(context, column_count, self._string_table, query_table.names)

    @property
    def distance_count(self) -> int:
        """The number of distances between two records computed so far, including partial ones."""
        return self.native.distance_count

    @property
    def marked_count(self) -> int:
        """The number of late and future-dated records so far."""
        return self.native.marked_count

    @property
    def keys(self) -> list[Key]:
        return list(self.native.state_addresses)

    @property
    def key_count(self) -> int:
        return len(self.native.state_addresses)

    @property
    def warming_count(self) -> int:
        """The number of keys whose first window is not yet full."""
        return self.native.count_warming_keys()

    @property
    def idle_timeouts(self) -> list[int]:
        """The milliseconds without a record after which `flush_idle` has work for a key."""
        if self.settings.lateness is None:
            return []
        return [self.settings.lateness, self.settings.lateness + self.native.context.window]

    def has_key(self, key: Key) -> bool:
        return key in self.native.state_addresses

    def get_calibration(self, key: Key) -> Calibration | None:
        """Return the key's calibration; None with an explicit radius, or during the warm-up."""
        normalization = self.native.read_normalization(key)
        if not normalization or not normalization[RADIUS]:
            return None
        scales, centers = (
            tuple(normalization[1 + field :: COLUMN_STATS_WIDTH][: self.column_count])
            for field in (SCALE, CENTER)
        )
        return Calibration(normalization[RADIUS] * self.settings.radius_factor, scales, centers)

    def update(
        self,
        keys: Sequence[Key],
        key_indices: Ints,
        points: Floats,
        source_ids: Ints,
        texts: Sequence[str] = (),
        times: Ints | None = None,
    ) -> Reports | Windows:
        """Add records, and return the results that they trigger.

        Row i belongs to `keys[key_indices[i]]`, and `keys` are distinct. A text column contains
        indices into `texts`. Time windows require `times`, in epoch milliseconds.
        """
        key_indices = np.ascontiguousarray(key_indices, np.int64)
        source_ids, row_count = np.ascontiguousarray(source_ids, np.int64), len(key_indices)
        shapes = points.shape, source_ids.shape
        expected_shapes = (row_count, self.column_count), (row_count, self.source_id_count)
        if shapes != expected_shapes:
            raise ValueError(f"points and source_ids have shapes {shapes}, not {expected_shapes}.")
        if self._mask_width:
            is_missing = np.isnan(points)
            source_ids = np.hstack([pack_bits(is_missing), source_ids])
            points = np.where(is_missing, PLACEHOLDER, points)
        points = np.array(points, np.float64, order="C", copy=bool(self.text_column_count) or None)
        if self.text_column_count:
            self._compact_string_table()
            self._string_table.encode([points], texts)
        arrays, timestamps = {"key_indices": key_indices, "source_ids": source_ids}, EMPTY_INTS
        if self.settings.timed:
            if times is None or times.shape != (row_count,):
                raise ValueError(f"Time windows require `times` of shape ({row_count},).")
            timestamps = np.ascontiguousarray(times, np.int64)
            arrays["release_times"] = self.release_times = np.empty(row_count, np.int64)
        output, rows_end = self.native.process_batch(keys, points, timestamps, **arrays)
        return self.decoder.decode(output, rows_end, keys)

    def take_marked_records(self) -> MarkedRecords:
        """Return the newest late and future-dated records since the last call."""
        rows = self.native.marked_records
        self.native.marked_records = rows[:0]
        return self.decoder.decode_marked_records(rows)

    def flush(self, keys: Iterable[Key] | None = None) -> Reports | Windows:
        """End `keys`, or all keys: classify their buffered records and their partial windows."""
        return self._flush_keys(self.keys if keys is None else keys, FINAL_FLUSH)

    def flush_idle(self, keys: Iterable[Key], idle_ms: int) -> Reports | Windows:
        """Return the results that need not wait for `keys`, which have been idle for `idle_ms`.

        These are the results that the keys' next records, or the end of the input, would trigger.
        """
        has_ended = idle_ms >= self.idle_timeouts[-1]
        return self._flush_keys(keys, PROVISIONAL_FLUSH if has_ended else BUFFER_FLUSH)

    def start_migration(self) -> None:
        """Buffer all records until `finish_migration`. Time windows of format 1 need this."""
        self.native.context.is_migrating, self.native.context.max_watermark = True, MIN_TIMESTAMP

    def finish_migration(self, watermark: int) -> Reports | Windows:
        """Advance every key to `watermark`, and return the results that format 1 had emitted."""
        self.native.context.max_watermark = watermark
        results = self._flush_keys(self.keys, MIGRATION_FLUSH)
        self.native.context.is_migrating = False
        return results

    def remove_keys(self, keys: Iterable[Key]) -> None:
        """Remove `keys`. A key that appears again starts from position 0."""
        self.native.remove_keys(keys)

    def move_keys(
        self, keys: Sequence[Key], target: "KeyedDetector", new_ids: Sequence[int] = ()
    ) -> None:
        """Move `keys` to a detector that has further numeric columns, or allows missing values.

        Their records get `new_ids` before their source ids.
        """
        body = self.native.export_keys(keys)
        texts = self._string_table.decode(self._get_text_tables(body))
        body = widen_records(body, self._layout, target._layout, new_ids)
        target._string_table.encode(target._get_text_tables(body), texts)
        target.native.import_keys(keys, body)
        self.remove_keys(keys)

    def read_source_ids(self) -> Ints:
        """Return the source ids of all retained and buffered records."""
        start = self.column_count + self._mask_width
        keys = self._layout.split_keys(self.native.export_keys(self.keys))
        tables = (key.records[:, start : start + self.source_id_count] for key in keys)
        return np.concatenate([np.empty((0, self.source_id_count), np.int64), *tables])

    def snapshot(self) -> bytes:
        """Serialize the settings and the state of all keys, for `restore`."""
        keys = self.keys
        body = self.native.export_keys(keys)
        texts = self._string_table.decode(self._get_text_tables(body))
        return snapshot_format.encode_snapshot(self._build_header(keys, texts), body)

    def restore(self, snapshot: Buffer) -> None:
        """Add the keys of `snapshot`, replacing any of the same name. Its queries may differ."""
        header, body = snapshot_format.decode_snapshot(snapshot)
        snapshot_format.validate_compatibility(header, self._build_header([], []))
        saved_table = QueryTable(header.settings, header.queries)
        if header.version == 1:
            body = self._layout._replace(query_table=saved_table).migrate_version_1(body)
        if header.queries is not None:
            body = self._layout.migrate_queries(saved_table, body)
        self._string_table.encode(self._get_text_tables(body), header.texts)
        self.native.import_keys(header.keys, body)
        if header.marked_records:
            self.native.marked_records = np.array(header.marked_records, np.int64)

    def _flush_keys(self, keys: Iterable[Key], mode: int) -> Reports | Windows:
        known_keys = list(filter(self.native.state_addresses.__contains__, keys))
        output, rows_end, self.unclassified_count = self.native.flush(known_keys, mode)
        return self.decoder.decode(output, rows_end, known_keys)

    def _build_header(self, keys: list[Key], texts: list[str]) -> SnapshotHeader:
        return SnapshotHeader(
            version=snapshot_format.VERSION,
            settings=self.settings,
            shingle=self.shingle,
            emit=self.emit,
            column_count=self.column_count,
            source_id_count=self._layout.source_id_count,
            keys=keys,
            text_column_count=self.text_column_count,
            texts=texts,
            queries=self.queries,
            # Only callers without source ids take these, since they cannot identify a record.
            marked_records=[] if self.source_id_count else self.native.marked_records.tolist(),
        )

    def _get_text_tables(self, body: Ints) -> list[Floats]:
        """Return views of each key's values in a snapshot `body`; none without text columns."""
        if not self.text_column_count:
            return []
        records = (key.records for key in self._layout.split_keys(body))
        return [table.view(np.float64)[:, : self.column_count] for table in records]

    def _compact_string_table(self) -> None:
        """Limit the string table to about twice the number of text cells in the windows."""
        if len(self._string_table.texts) > self._string_limit:
            tables = self._get_text_tables(self.native.export_keys(self.keys))
            self._string_limit = _MIN_STRING_LIMIT + 2 * self._string_table.remove_unused(tables)
