"""Sort an input's records by time, with only their times in memory.

Batches are spilled to a temporary file. If they are not in order, their rows are distributed to
buckets of consecutive ranks in a second file, and each bucket is then sorted in memory.
"""

import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farpoint.connectors.columns.record_source import RecordSource
from farpoint.connectors.record_batch import NO_ITEM, NO_TIME, RecordBatch, factorize_values
from farpoint.engine.arrays import Ints, Key
from farpoint.engine.errors import FarpointError

type _Columns = dict[str, NDArray[Any]]

BUCKET_BYTES = 8 << 20  # of spilled data, unless that needs more than `_MAX_BUCKETS`
_MAX_BUCKETS = 256  # bounds the number of writes per batch
_DEFAULT_VALUES = {"times": NO_TIME, "items": NO_ITEM, "column_set_index": 0}  # otherwise None


def require_times(source: RecordSource) -> RecordSource:
    """Return `source`, after reading its first batch.

    This call, or iteration, raises FarpointError if no row of the first nonempty batch has a time.
    """

    def validate_batches() -> Iterator[RecordBatch]:
        has_times = False
        for batch in source.batches:
            if not has_times and len(batch.points) and not (has_times := _has_times(batch)):
                raise FarpointError("Time windows require timestamps. Pass --time COLUMN.")
            yield batch

    batches = validate_batches()
    return source._replace(batches=chain(list(islice(batches, 1)), batches))


def _has_times(batch: RecordBatch) -> bool:
    return batch.times is not None and bool((batch.times != NO_TIME).any())


def sort_by_time(source: RecordSource) -> RecordSource:
    """Return `source` with its rows in time order. Rows with equal times keep their order.

    A row without a time stays after the row that precedes it. Batches are passed through until one
    has a time; the rest of the input is then read before the next batch is returned.
    Iteration raises FarpointError if the temporary directory is full.
    """
    return source._replace(batches=_sort_batches(source))


class _SpillFile:
    """An anonymous temporary file of pickled objects. All writes precede all reads."""

    def __init__(self, stack: ExitStack) -> None:
        self._file = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        self.size = 0

    def write_object(self, value: object) -> slice:
        """Append `value`, and return its byte range."""
        start, data = self.size, memoryview(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        try:
            while self.size < start + len(data):
                self.size += self._file.write(data[self.size - start :])
        except OSError as error:
            raise FarpointError(
                f"Cannot sort the input by time in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a directory with more free space."
            ) from error
        return slice(start, self.size)

    def read_objects(self, byte_ranges: Iterable[slice]) -> Iterator[Any]:
        for byte_range in byte_ranges:
            self._file.seek(byte_range.start)
            yield pickle.loads(self._file.read(byte_range.stop - byte_range.start))


def _sort_batches(source: RecordSource) -> Iterator[RecordBatch]:
    batches = iter(source.batches)
    for first_batch in batches:
        if _has_times(first_batch):
            break
        yield first_batch
    else:
        return
    with ExitStack() as stack:
        spill, byte_ranges, time_bytes = _SpillFile(stack), [], bytearray()
        last_time, is_sorted = NO_TIME, True
        for batch in chain([first_batch], batches):
            byte_ranges.append(spill.write_object(batch))
            times = _fill_times(batch, last_time)
            is_sorted = is_sorted and bool((times[1:] >= times[:-1]).all())
            time_bytes += times[1:].tobytes()
            last_time = times[-1]
        if is_sorted:
            del time_bytes
            yield from spill.read_objects(byte_ranges)
            return
        bucket_count = min(-(-spill.size // BUCKET_BYTES), _MAX_BUCKETS)
        yield from _sort_buckets(
            spill.read_objects(byte_ranges),
            np.frombuffer(time_bytes, np.int64),
            bucket_count,
            _ColumnCodec(source),
            _SpillFile(stack),
        )


def _fill_times(batch: RecordBatch, last_time: int) -> Ints:
    """Return `last_time` and the batch's times, with each missing one replaced by the previous."""
    times = np.full(len(batch.points) + 1, NO_TIME)
    times[0] = last_time
    if batch.times is not None:
        times[1:] = batch.times
    return times[np.maximum.accumulate(np.arange(len(times)) * (times != NO_TIME))]


def _assign_buckets(times: Ints, bucket_count: int) -> NDArray[np.uint8]:
    buckets = np.empty(len(times), np.uint8)
    for bucket, rows in enumerate(np.array_split(np.argsort(times, kind="stable"), bucket_count)):
        buckets[rows] = bucket
    return buckets


def _sort_buckets(
    batches: Iterator[RecordBatch],
    times: Ints,
    bucket_count: int,
    codec: "_ColumnCodec",
    spill: _SpillFile,
) -> Iterator[RecordBatch]:
    bucket_count = min(bucket_count, len(times))
    buckets = _assign_buckets(times, bucket_count)
    part_ranges: list[list[slice]] = [[] for _ in range(bucket_count)]
    reject_ranges: list[list[slice]] = [[] for _ in range(bucket_count)]
    start = filtered_count = 0
    for batch in batches:
        filtered_count += batch.filtered_count
        if batch.rejects:  # spread over the output, in their original order
            bucket = min(start * bucket_count // len(times), bucket_count - 1)
            reject_ranges[bucket].append(spill.write_object(batch.rejects))
        rows = slice(start, start := start + len(batch.points))
        columns = codec.encode_batch(batch) | {"sort_times": times[rows]}
        bucket_ends = np.cumsum(np.bincount(buckets[rows]))
        parts = np.split(np.argsort(buckets[rows], kind="stable"), bucket_ends[:-1])
        for bucket, part_rows in enumerate(parts):
            if len(part_rows):
                part_ranges[bucket].append(spill.write_object(_take_rows(columns, part_rows)))
    for bucket in range(bucket_count):
        columns = _concatenate_parts(list(spill.read_objects(part_ranges[bucket])))
        columns = _take_rows(columns, np.argsort(columns.pop("sort_times"), kind="stable"))
        yield codec.decode_batch(columns)._replace(
            rejects=sorted(chain.from_iterable(spill.read_objects(reject_ranges[bucket]))),
            filtered_count=0 if bucket else filtered_count,
        )


def _take_rows(columns: _Columns, rows: Ints) -> _Columns:
    return {name: values.take(rows, axis=0) for name, values in columns.items()}


def _concatenate_parts(parts: list[_Columns]) -> _Columns:
    """Concatenate rows. Optional columns get their default, and points are padded with NaN."""
    names = set(chain.from_iterable(parts))
    width = max(part["points"].shape[1] for part in parts)
    for part in parts:
        row_count, part_width = part["points"].shape
        if part_width < width:
            padding = np.full((row_count, width - part_width), np.nan)
            part["points"] = np.hstack([part["points"], padding])
        for name in names - part.keys():
            part[name] = np.full(row_count, _DEFAULT_VALUES.get(name))
    return {name: np.concatenate([part[name] for part in parts]) for name in names}


class _ColumnCodec:
    """Converts batches to and from columns whose values do not depend on their batch."""

    def __init__(self, source: RecordSource) -> None:
        self._text_count = source.text_column_count
        self._key_codes: dict[Key, int] = {}
        self._keys: list[Key] = []
        numeric_columns = tuple(source.columns[: len(source.columns) - self._text_count])
        self._column_set_codes = {numeric_columns: 0}

    def encode_batch(self, batch: RecordBatch) -> _Columns:
        columns = {
            name: value for name, value in batch._asdict().items() if isinstance(value, np.ndarray)
        }
        columns["key_index"] = _intern_values(batch.keys, self._key_codes)[batch.key_index]
        if batch.column_set_index is not None:
            set_codes = _intern_values(batch.column_sets, self._column_set_codes)
            columns["column_set_index"] = set_codes[batch.column_set_index]
        if self._text_count:
            columns["points"], text_codes = np.hsplit(batch.points, [-self._text_count])
            columns["texts"] = np.array(batch.texts, object)[text_codes.astype(np.int64)]
        return columns

    def decode_batch(self, columns: _Columns) -> RecordBatch:
        """Return a batch without rejects. Call it after every `encode_batch`."""
        self._keys = self._keys or list(self._key_codes)
        fields: dict[str, Any] = dict(columns)
        fields["keys"], fields["key_index"] = _compact_codes(columns["key_index"], self._keys)
        if "column_set_index" in columns:
            fields["column_sets"], fields["column_set_index"] = _compact_codes(
                columns["column_set_index"], list(self._column_set_codes)
            )
        if self._text_count:
            fields["texts"], text_codes = factorize_values(columns["texts"].ravel().tolist())
            text_codes = text_codes.reshape(-1, self._text_count)
            fields["points"] = np.hstack([columns["points"], text_codes])
        return RecordBatch(rejects=[], **fields)


def _intern_values[T](values: Sequence[T], codes: dict[T, int]) -> Ints:
    """Return each value's code, adding new values to `codes`."""
    return np.array([codes.setdefault(value, len(codes)) for value in values], np.int64)


def _compact_codes[T](codes: Ints, values: Sequence[T]) -> tuple[list[T], Ints]:
    """Return the values that `codes` refer to, in order of appearance, and indices into them."""
    first_rows = np.full(len(values), len(codes))
    np.minimum.at(first_rows, codes, np.arange(len(codes)))
    used_codes = codes[np.sort(first_rows[first_rows < len(codes)])]
    new_codes = np.empty(len(values), np.int64)
    new_codes[used_codes] = np.arange(len(used_codes))
    return [values[code] for code in used_codes.tolist()], new_codes[codes]
