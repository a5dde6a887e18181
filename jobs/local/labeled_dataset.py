"""Load a whole file into memory, sorted by key, with its labels."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from farpoint.connectors.columns.record_source import RecordSource
from farpoint.connectors.files.label_intervals import LabelInterval, find_rows_in_intervals
from farpoint.connectors.files.labels import find_anomalous_labels, read_label_file
from farpoint.connectors.parsing.datetime_parser import DateOrder
from farpoint.connectors.record_batch import (
    NO_TIME,
    RecordBatch,
    RejectedRecord,
    drop_unused_values,
)
from farpoint.connectors.source_ids import pack_items, unpack_items
from farpoint.engine.arrays import Floats, Ints
from farpoint.engine.config.settings import Settings
from farpoint.engine.errors import FarpointError
from farpoint.engine.evaluation.accuracy import Flags
from farpoint.engine.evaluation.in_memory_stream import InMemoryStream, encode_shape
from farpoint.engine.spatial.metric_spaces import find_invalid_rows
from farpoint.engine.string_table import StringTable
from farpoint.operators.model.key_encoder import KeyEncoder
from farpoint.operators.pipeline.column_notices import ColumnNotices
from farpoint.operators.pipeline.detector_group import PipelineConfig
from farpoint.operators.pipeline.key_layouts import KeyLayoutTable, LayoutChange

MAX_RECORDS = 20_000_000
MAX_VALUES = 200_000_000


class LabelOptions(NamedTuple):
    """The source of the labels. At most one of `column`, `path` and `periods` is set."""

    column: str | None = None
    path: str | None = None
    periods: Sequence[LabelInterval] = ()
    normal_labels: Sequence[str] = ()
    date_order: DateOrder | None = None
    time_unit: float | None = None
    timezone: str | None = None


class LabeledDataset(NamedTuple):
    """A file's valid records. Each array has a row for each row of `stream`."""

    source: RecordSource
    stream: InMemoryStream
    key_columns: list[tuple[str, ...]]  # for each key of `stream`
    source_ids: Ints  # with the items packed in
    times: Ints | None  # `NO_TIME` for a record without one; None if that is every record
    fields: NDArray[np.object_] | None
    labels: Flags | None
    skipped_count: int
    notices: list[str]  # for the user, about columns that the first records did not have

    @property
    def columns(self) -> list[str]:
        """The source's columns, followed by those that only later records have."""
        key_columns = chain.from_iterable(dict.fromkeys(self.key_columns))
        return list(dict.fromkeys(chain(self.source.columns, key_columns)))

    def get_row_columns(self, row: int) -> tuple[str, ...]:
        """Return the columns of the key of `row`."""
        return self.key_columns[int(self.stream.get_key_indices(np.array([row]))[0])]

    def format_location(self, row: int) -> str:
        """Format the source of `row`, such as "line 7, item 2"."""
        source_ids, (item,) = unpack_items(self.source_ids[[row]])
        location = self.source.format_location(tuple(source_ids[0].tolist()))
        return location if item < 0 else f"{location}, item {item}"


class _BatchCollector:
    """Retains batches, with each row in the columns that its key has in `farpoint detect`."""

    def __init__(self, source: RecordSource, settings: Settings) -> None:
        self.batches: list[RecordBatch] = []  # their key indices are codes of `key_encoder`
        self.key_encoder, self.notices = KeyEncoder(), ColumnNotices(source.columns)
        config = PipelineConfig(settings, "outliers", source.columns, source_id_count=1)
        self.layouts = KeyLayoutTable(
            source.columns, config.compute_max_width(), self.key_encoder.codes.__contains__
        )
        self._text_column_count = source.text_column_count
        self._string_table = StringTable(source.text_column_count)
        self._shape_codes: list[NDArray[np.int32]] = []
        self._record_count = self._max_width = 0

    def add_batch(self, batch: RecordBatch) -> None:
        """Add a batch that has rows. Raise `FarpointError` if the dataset becomes too large."""
        keys, key_index = drop_unused_values(batch.keys, batch.key_index)
        batch = batch._replace(keys=keys, key_index=key_index)
        self._record_count += len(batch.points)
        points, shape_codes = self._align_columns(batch)
        if self._text_column_count:
            self._string_table.encode([points], batch.texts)
        self._shape_codes.append(shape_codes)
        self.batches.append(
            batch._replace(
                key_index=self.key_encoder.encode_keys(keys)[key_index],
                points=points,
                source_ids=pack_items(batch.source_ids, batch.items),
                texts=(),
            )
        )

    def build_stream(self) -> tuple[InMemoryStream, Ints]:
        """Return the stream, and the index in the input of each of its rows."""
        key_codes = np.concatenate([batch.key_index for batch in self.batches])
        order = np.argsort(key_codes, kind="stable")
        points, start = np.full((self._record_count, self._max_width), np.nan), 0
        for batch in self.batches:
            row_count, width = batch.points.shape
            points[start : start + row_count, :width] = batch.points
            start += row_count
        stream = InMemoryStream(
            keys=list(self.key_encoder.codes),
            bounds=np.append(0, np.bincount(key_codes).cumsum()),
            points=points[order],
            texts=list(self._string_table.texts.values()),
            text_column_count=self._text_column_count,
        )
        return stream.replace_shapes(np.concatenate(self._shape_codes)[order]), order

    def concatenate_field(self, name: str, default: object = None) -> NDArray[Any] | None:
        """Concatenate the batches' arrays `name`, with `default` for a batch that lacks it."""
        arrays = [getattr(batch, name) for batch in self.batches]
        if all(array is None for array in arrays):
            return None
        return np.concatenate(
            [
                np.full(len(batch.points), default) if array is None else array
                for batch, array in zip(self.batches, arrays, strict=True)
            ]
        )

    def _align_columns(self, batch: RecordBatch) -> tuple[Floats, NDArray[np.int32]]:
        """Return the rows in the order of their keys' columns, and their shape codes."""
        steps = []
        for step in self.layouts.split_batch(batch):
            if isinstance(step, LayoutChange):
                self.notices.add_change(step)
            else:
                steps.append(step)
                self._max_width = max(self._max_width, step.points.shape[1])
                _validate_size(self._record_count, self._max_width)
        if self.layouts.is_truncated:
            self.notices.add_truncation()
        points = np.full((len(batch.points), self._max_width), np.nan)
        shape_codes = np.empty(len(points), np.int32)
        for step in steps:
            points[step.rows, : step.points.shape[1]] = step.points
            shape_codes[step.rows] = encode_shape(*step.shape)
        return points, shape_codes


def load_dataset(
    source: RecordSource,
    settings: Settings,
    label_options: LabelOptions,
    on_batch: Callable[[RecordBatch], None],
) -> LabeledDataset:
    """Read all of `source`. `on_batch` receives each batch, including its rejects.

    Raises `FarpointError` if the input is too large, or has no valid record, or has labels of only
    one class.
    """
    collector, rejects = _BatchCollector(source, settings), list[RejectedRecord]()
    for batch in source.batches:
        reasons = find_invalid_rows(batch.points, settings.metric, allows_missing=True)
        batch = batch.reject_rows(reasons)
        on_batch(batch)
        rejects += batch.rejects
        if len(batch.points):
            collector.add_batch(batch)
    if not collector.batches:
        raise FarpointError("The input has no valid record. Select numeric columns with --columns.")
    stream, order = collector.build_stream()

    def concatenate_by_key(name: str, default: object = None) -> Any:
        array = collector.concatenate_field(name, default)
        return None if array is None else array[order]

    times = concatenate_by_key("times", NO_TIME)
    dataset = LabeledDataset(
        source=source,
        stream=stream,
        key_columns=[collector.layouts.get_layout(key).columns for key in stream.keys],
        source_ids=concatenate_by_key("source_ids"),
        times=None if times is None or (times == NO_TIME).all() else times,
        fields=concatenate_by_key("fields"),
        labels=None,
        skipped_count=len(rejects),
        notices=collector.notices.take_notices(),
    )
    raw_labels = None if label_options.column is None else concatenate_by_key("labels").tolist()
    return dataset._replace(labels=_resolve_labels(dataset, label_options, raw_labels, rejects))


def _validate_size(record_count: int, column_count: int) -> None:
    if record_count > (limit := min(MAX_RECORDS, MAX_VALUES // column_count)):
        raise FarpointError(
            f"The input has more than {limit:,} records, the in-memory limit of evaluate for "
            f"{column_count} columns. Pass a subset of the records."
        )


def _read_record_labels(path: str, packed_ids: Ints, rejects: list[RejectedRecord]) -> list[str]:
    """Return the label that the file `path` has for each record."""
    source_ids, items = unpack_items(packed_ids)
    if len(np.unique(source_ids[:, :-1], axis=0)) > 1:
        raise FarpointError(
            "--label-file cannot be matched to the records of several partitions. "
            "Use --label or --periods."
        )
    if items.max() < 0:
        return read_label_file(path, source_ids[:, -1], (each.source_id[-1] for each in rejects))
    # A reject has no item, so its index among the labels would be unknown.
    return read_label_file(path, np.lexsort((items, source_ids[:, -1])).argsort(), ())


def _resolve_labels(
    dataset: LabeledDataset,
    options: LabelOptions,
    raw_labels: list[str] | None,
    rejects: list[RejectedRecord],
) -> Flags | None:
    """Return a mask of the anomalies, or None without labels. `raw_labels` is the label column."""
    if options.path is not None:
        raw_labels = _read_record_labels(options.path, dataset.source_ids, rejects)
    if raw_labels is not None:
        labels = find_anomalous_labels(raw_labels, options.normal_labels)
        remedy = "Check the labels and --normal."
    elif options.periods:
        stream, times = dataset.stream, dataset.times
        labels = find_rows_in_intervals(
            options.periods,
            stream.keys,
            stream.bounds,
            times,
            options.date_order,
            options.time_unit,
            options.timezone,
        )
        unit = "positions" if times is None else "timestamps"
        remedy = f"Check that --periods contains the records' {unit}."
    else:
        return None
    if labels.all() or not labels.any():
        quantifier = "Every" if labels.any() else "No"
        raise FarpointError(f"{quantifier} record is labeled as an anomaly. {remedy}")
    return labels
