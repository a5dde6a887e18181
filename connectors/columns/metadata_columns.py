"""Extract timestamp and label columns, which readers return as the last text columns."""

from collections.abc import Iterator

import numpy as np

from farpoint.connectors.columns.record_source import RecordSource
from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.connectors.columns.timestamps import parse_timestamp_batches
from farpoint.connectors.parsing.missing_values import MissingValueMarkers
from farpoint.connectors.record_batch import RecordBatch
from farpoint.engine.arrays import Ints


def finalize_records(
    records: RecordSource, options: ColumnOptions, *, is_live: bool
) -> RecordSource:
    """Extract the metadata columns from a reader's records, and apply missing-value markers."""
    if records.is_final:
        return records
    metadata_column_count = len(options.metadata_columns)
    columns = records.columns[: len(records.columns) - metadata_column_count]
    text_column_count = records.text_column_count - metadata_column_count
    batches: Iterator[RecordBatch] = records.batches
    if options.label is not None:
        batches = (_extract_labels(batch, records.text_column_count) for batch in batches)
    if time_column_count := len(options.time):
        batches_with_texts = (
            pop_text_columns(batch, time_column_count, text_column_count + time_column_count)
            for batch in batches
        )
        timestamped_batches = parse_timestamp_batches(batches_with_texts, options, is_live=is_live)
        batches = (set_timestamps(*parsed) for parsed in timestamped_batches)
    if metadata_column_count or options.missing:
        markers = MissingValueMarkers(options.missing)
        batches = (markers.apply(batch, columns, text_column_count) for batch in batches)
        batches = (batch.reject_rows(batch.find_blank_rows(text_column_count)) for batch in batches)
    return records._replace(columns=columns, batches=batches, text_column_count=text_column_count)


def pop_text_columns(
    batch: RecordBatch, column_count: int, text_column_count: int
) -> tuple[RecordBatch, list[str]]:
    """Remove the last `column_count` columns. Return the batch and each row's joined text."""
    texts = np.array(batch.texts, object)
    removed_columns = texts[batch.points[:, -column_count:].astype(np.int64)].T.tolist()
    joined = (
        removed_columns[0]
        if column_count == 1
        else map(" ".join, zip(*removed_columns, strict=True))
    )
    points = batch.points[:, :-column_count].copy()
    text_codes = points[:, points.shape[1] - (text_column_count - column_count) :]
    used_codes, new_codes = np.unique(text_codes.astype(np.int64), return_inverse=True)
    text_codes[:] = new_codes.reshape(text_codes.shape)
    return batch._replace(points=points, texts=texts[used_codes].tolist()), list(
        map(str.strip, joined)
    )


def set_timestamps(batch: RecordBatch, times: Ints, reasons: dict[int, str]) -> RecordBatch:
    """Set the batch's timestamps, and reject the rows in `reasons`."""
    return batch._replace(times=times).reject_rows(reasons)


def _extract_labels(batch: RecordBatch, text_column_count: int) -> RecordBatch:
    batch, labels = pop_text_columns(batch, 1, text_column_count)
    return batch._replace(labels=np.array(labels, object))
