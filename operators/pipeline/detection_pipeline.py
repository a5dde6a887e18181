"""Classifies batches of records, each key in its own columns, and encodes the results."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from math import isfinite
from operator import itemgetter

import msgspec
import numpy as np

from farpoint.connectors.messages.result_encoder import ResultEncoder
from farpoint.connectors.record_batch import NO_TIME, RecordBatch, drop_unused_values
from farpoint.engine.arrays import Ints, Key
from farpoint.engine.results import DetectionResults, Incidents, NamedCalibration, Windows
from farpoint.engine.streaming.factory import split_batch
from farpoint.operators.pipeline.column_notices import ColumnNotices
from farpoint.operators.pipeline.detector_group import (
    AnyDetector,
    DetectorGroup,
    LayoutShape,
    PipelineConfig,
)
from farpoint.operators.pipeline.fields_table import NO_FIELDS, FieldsTable
from farpoint.operators.pipeline.key_layouts import KeyLayoutTable, Layout, LayoutChange, LayoutRows

type KeyedMessage = tuple[Key, bytes]
type LastSourceLookup = Callable[[Sequence[Key]], Ints]

# The engine stores these tags before each record's source ID. The first one is optional.
_ABSENT_TAGS = (NO_FIELDS, NO_TIME)


class StoredPipeline(msgspec.Struct, array_like=True):
    detectors: list[tuple[LayoutShape, bytes]]
    tag_count: int
    layouts: list[tuple[Layout, list[Key]]]  # for the keys that lack the default layout
    default_layout: Layout
    fields: dict[int, str]


class DetectionPipeline:
    """The detection of one file, or of one bucket of the job. `has_fields` is for `--include`."""

    def __init__(
        self,
        config: PipelineConfig,
        encoder: ResultEncoder,
        *,
        has_fields: bool = False,
        stored: StoredPipeline | None = None,
    ) -> None:
        self.config, self.notices = config, ColumnNotices(config.columns)
        self.engine_ns = self.closing_count = 0
        self.unclassified_count = 0  # of the last flush
        self._encoder, self._has_fields = encoder, has_fields
        tag_count = max(1 + has_fields, stored.tag_count if stored else 0)
        self.detectors = DetectorGroup(config, tag_count)
        self.settings = self.detectors.default.settings
        self._layouts = KeyLayoutTable(
            config.columns, config.compute_max_width(), self.detectors.default.has_key
        )
        self._fields = FieldsTable(stored.fields if stored else {})
        if stored:
            self._restore(stored)

    @property
    def key_count(self) -> int:
        return sum(detector.key_count for detector in self.detectors)

    @property
    def warming_count(self) -> int:
        return sum(detector.warming_count for detector in self.detectors)

    @property
    def idle_timeouts(self) -> list[int]:
        return self.detectors.default.idle_timeouts

    def iter_calibrations(self) -> Iterator[tuple[Key, NamedCalibration]]:
        """Yield each calibrated key with its calibration. With a radius there are none."""
        for detector in self.detectors if self.settings.radius is None else ():
            for key in detector.keys:
                if (calibration := detector.get_calibration(key)) is not None:
                    columns = self._layouts.get_layout(key).columns
                    entries = zip(calibration.scales, calibration.centres, columns, strict=False)
                    numeric = list(entries)[: len(columns) - self.config.text_column_count]
                    used = [entry for entry in numeric if isfinite(entry[0])]
                    fields = zip(*used, strict=True) if used else ((), (), ())
                    yield key, NamedCalibration(calibration.radius, *fields)

    def process_batch(self, batch: RecordBatch) -> Iterator[list[KeyedMessage]]:
        """Yield the results in the order of the rows that trigger them, in lists of limited size.

        The source IDs must be distinct, and with shards end with the shard's index.
        """
        config = self.config
        for rows in split_batch(len(batch.points), self.settings, config.emit, config.queries):
            yield self._process_slice(batch.take_rows(rows))

    def flush(
        self, keys: list[Key] | None = None, get_last_source_ids: LastSourceLookup | None = None
    ) -> list[KeyedMessage]:
        """End `keys`, or all keys. A partial count window's ID is that of its last record."""
        self.unclassified_count = 0

        def flush_detector(detector: AnyDetector, keys: list[Key] | None) -> DetectionResults:
            results = detector.flush(keys)
            self.unclassified_count += detector.unclassified_count
            if get_last_source_ids and isinstance(results, Windows) and not self.settings.timed:
                return results._replace(source_ids=get_last_source_ids(results.keys))
            return results

        return self._flush_detectors(keys, flush_detector)

    def flush_idle(self, keys: list[Key], idle_ms: int) -> list[KeyedMessage]:
        """See `KeyedDetector.flush_idle`."""
        return self._flush_detectors(keys, lambda detector, own: detector.flush_idle(own, idle_ms))

    def remove_keys(self, keys: list[Key]) -> None:
        for shape, shape_keys in self._group_keys(keys).items():
            self.detectors.remove_keys(shape_keys, shape)
        for key in keys:
            self._layouts.codes.pop(key, None)

    def start_migration(self) -> None:
        self.detectors.is_migrating = True
        for detector in self.detectors:
            detector.start_migration()

    def finish_migration(self, watermark: int) -> int:
        """Return the number of results that format 1 had emitted. See `KeyedDetector`."""
        self.detectors.is_migrating = False
        return sum(len(detector.finish_migration(watermark).keys) for detector in self.detectors)

    def to_stored(self) -> StoredPipeline:
        default_layout = Layout(tuple(self.config.columns))
        keys_by_code = defaultdict[int, list[Key]](list)
        for key, code in self._layouts.codes.items():
            keys_by_code[code].append(key)
        layouts = ((self._layouts.layouts[code], keys) for code, keys in keys_by_code.items())
        snapshots = (detector.snapshot() for detector in self.detectors)
        return StoredPipeline(
            list(zip(self.detectors.shapes, snapshots, strict=True)),
            self.detectors.tag_count,
            [(layout, keys) for layout, keys in layouts if layout != default_layout],
            default_layout,
            self._fields.texts,
        )

    def _restore(self, stored: StoredPipeline) -> None:
        missing_tags = _ABSENT_TAGS[-self.detectors.tag_count : -stored.tag_count or None]
        for shape, snapshot in stored.detectors:
            keys = self.detectors.restore_detector(shape, snapshot, missing_tags)
            if keys and stored.default_layout.columns != tuple(self.config.columns):
                self._layouts.set_layout(keys, stored.default_layout)
        for layout, keys in stored.layouts:
            self._layouts.set_layout(keys, layout)

    def _process_slice(self, batch: RecordBatch) -> list[KeyedMessage]:
        tags = self._build_tags(batch)
        messages, triggers = list[KeyedMessage](), list[Ints]()
        for step in self._layouts.split_batch(batch):
            if isinstance(step, LayoutChange):
                self.notices.add_change(step)
                if step.old.columns:
                    self.detectors.move_keys(step.keys, step.old.shape, step.new.shape)
            elif (results := self._update_detector(batch, tags, step)).keys:
                triggers.append(np.arange(len(tags))[step.rows][results.triggers])
                if isinstance(results, Windows) and not self.settings.timed:
                    results = results._replace(source_ids=batch.source_ids[triggers[-1]])
                messages += self._encode_results(results)
        if self._layouts.is_truncated:
            self.notices.add_truncation()
        if len(triggers) > 1:
            order = np.argsort(np.concatenate(triggers), kind="stable")
            messages = list(map(messages.__getitem__, order.tolist()))
        return messages

    def _build_tags(self, batch: RecordBatch) -> Ints:
        """Return each record's tags, followed by its source ID."""
        tag_count = self.detectors.tag_count
        tags = np.empty((len(batch.points), tag_count + self.config.source_id_count), np.int64)
        for column, source_column in enumerate(batch.source_ids.T, tag_count):
            tags[:, column] = source_column
        tags[:, tag_count - 1] = NO_TIME if batch.times is None else batch.times
        if tag_count > 1:
            self._fields.compact(
                lambda: np.concatenate([each.read_source_ids()[:, 0] for each in self.detectors])
            )
            fields = batch.fields
            tags[:, 0] = NO_FIELDS if fields is None else self._fields.encode_fields(fields)
        return tags

    def _update_detector(
        self, batch: RecordBatch, tags: Ints, step: LayoutRows
    ) -> DetectionResults:
        keys, key_index, rows = batch.keys, batch.key_index[step.rows], step.rows
        if not isinstance(rows, slice):  # so that the cost follows the keys of this shape
            keys, key_index = drop_unused_values(keys, key_index)
        times = None if batch.times is None else batch.times[rows]
        with self._measure_engine_time():
            return self.detectors.get_detector(step.shape).update(
                keys, key_index, step.points, tags[rows], batch.texts, times
            )

    def _flush_detectors[K: (list[Key], list[Key] | None)](
        self, keys: K, flush_detector: Callable[[AnyDetector, K], DetectionResults]
    ) -> list[KeyedMessage]:
        if self._layouts.is_uniform:
            with self._measure_engine_time():
                results = flush_detector(self.detectors.default, keys)
            return self._encode_results(results)
        all_keys = chain.from_iterable(detector.keys for detector in self.detectors)
        messages = []
        for shape, shape_keys in self._group_keys(all_keys if keys is None else keys).items():
            with self._measure_engine_time():
                results = flush_detector(self.detectors.get_detector(shape), shape_keys)
            messages += self._encode_results(results)
        return sorted(messages, key=lambda message: message[0] or "")

    def _group_keys(self, keys: Iterable[Key]) -> dict[LayoutShape, list[Key]]:
        keys_by_shape = defaultdict[LayoutShape, list[Key]](list)
        for key in keys:
            keys_by_shape[self._layouts.get_layout(key).shape].append(key)
        return keys_by_shape

    def _encode_results(self, results: DetectionResults) -> list[KeyedMessage]:
        if not results.keys:
            return []
        column_names = None
        if not isinstance(results, Windows):
            tags, source_ids = np.split(results.source_ids, [self.detectors.tag_count], axis=1)
            fields = self._fields.decode_fields(tags[:, 0]) if self._has_fields else None
            times = tags[:, -1] if results.times is None else results.times
            results = results._replace(source_ids=source_ids, times=times, fields=fields)
            if not self._layouts.is_uniform:
                layouts = map(self._layouts.get_layout, results.keys)
                column_names = np.array(list(map(itemgetter(0), layouts)), object)
        if isinstance(results, Incidents):
            self.closing_count += sum(results.is_closed)
        return list(zip(results.keys, self._encoder.encode(results, column_names), strict=True))

    @contextmanager
    def _measure_engine_time(self) -> Iterator[None]:
        start_ns = time.thread_time_ns()
        yield
        self.engine_ns += time.thread_time_ns() - start_ns
