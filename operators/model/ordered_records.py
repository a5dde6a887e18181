"""Decoded records with the sort keys that define their order across partitions."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from farpoint.connectors.kafka.merge_order import extract_partitions
from farpoint.connectors.record_batch import (
    NO_ITEM,
    NO_TIME,
    RecordBatch,
    drop_unused_values,
    factorize_values,
)
from farpoint.connectors.source_ids import pack_items
from farpoint.engine.arrays import Floats, Ints, Key

SOURCE_ID_NAMES = ("partition", "offset")
# Stands for the fixed columns of records that were buffered before the job had column sets.
SOURCE_COLUMNS: tuple[str, ...] = ()


class StoredInts(msgspec.Struct, array_like=True, gc=False):
    """Integers as differences from their minimum, in the narrowest unsigned type that fits."""

    minimum: int
    item_size: int
    differences: bytes

    @classmethod
    def from_array(cls, values: Ints) -> Self:
        minimum = int(values.min())
        item_size = np.min_scalar_type(int(values.max()) - minimum).itemsize
        return cls(minimum, item_size, (values - minimum).astype(f"<u{item_size}").tobytes())

    def to_array(self) -> Ints:
        differences = np.frombuffer(self.differences, f"<u{self.item_size}")
        return differences.astype(np.int64) + self.minimum


class StoredRecords(msgspec.Struct, array_like=True, gc=False):
    """`OrderedRecords` as sent between operators and stored in state. Arrays are little-endian."""

    keys: list[Key]
    key_index: StoredInts
    points: bytes
    sort_keys: StoredInts
    offsets: StoredInts
    texts: Sequence[str] = ()
    text_column_count: int = 0
    times: StoredInts | None = None
    items: StoredInts | None = None
    column_sets: list[tuple[str, ...]] = []
    column_set_index: StoredInts | None = None
    fields: list[str | None] | None = None


class OrderedRecords(NamedTuple):
    """Records as arrays, with their sort keys. Row i is a record of `keys[key_index[i]]`."""

    keys: list[Key]
    key_index: Ints
    points: Floats
    sort_keys: Ints
    offsets: Ints
    texts: Sequence[str] = ()
    text_column_count: int = 0  # the last columns of `points`, which contain indices into `texts`
    times: Ints | None = None  # this and the following fields are as in `RecordBatch`
    items: Ints | None = None
    column_sets: Sequence[tuple[str, ...]] = ()
    column_set_index: Ints | None = None
    fields: NDArray[np.object_] | None = None

    @classmethod
    def from_stored(cls, stored: StoredRecords) -> Self:
        sort_keys = stored.sort_keys.to_array()
        return cls(
            stored.keys,
            stored.key_index.to_array(),
            np.frombuffer(stored.points, "<f8").reshape(len(sort_keys), -1),
            sort_keys,
            stored.offsets.to_array(),
            stored.texts,
            stored.text_column_count,
            _load_optional(stored.times),
            _load_optional(stored.items),
            stored.column_sets,
            _load_optional(stored.column_set_index),
            None if stored.fields is None else np.array(stored.fields, object),
        )

    def to_stored(self) -> StoredRecords:
        """Convert to the serializable form, which requires at least one record."""
        return StoredRecords(
            self.keys,
            StoredInts.from_array(self.key_index),
            self.points.astype("<f8", copy=False).tobytes(),
            StoredInts.from_array(self.sort_keys),
            StoredInts.from_array(self.offsets),
            self.texts,
            self.text_column_count,
            _store_optional(self.times),
            _store_optional(self.items),
            list(self.column_sets),
            _store_optional(self.column_set_index),
            None if self.fields is None else self.fields.tolist(),
        )

    def to_batch(self) -> RecordBatch:
        return RecordBatch(
            self.keys,
            self.key_index,
            self.points,
            self.source_ids,
            [],
            self.texts,
            self.times,
            column_sets=self.column_sets,
            column_set_index=self.column_set_index,
            fields=self.fields,
        )

    @property
    def nbytes(self) -> int:
        """The approximate memory size."""
        text_bytes = sum(map(len, self.texts)) + sum(len(key or "") for key in self.keys)
        if self.fields is not None:
            text_bytes += sum(map(len, filter(None, self.fields)))
        return self.points.nbytes + 4 * self.sort_keys.nbytes + text_bytes

    @property
    def partitions(self) -> Ints:
        return extract_partitions(self.sort_keys)

    @property
    def source_ids(self) -> Ints:
        """Each record's partition, with its item packed in, and offset."""
        return pack_items(np.column_stack((self.partitions, self.offsets)), self.items)

    def take_rows(self, rows: Ints) -> "OrderedRecords":
        """Copy `rows`, with only the keys and texts that they reference."""
        keys, key_index = drop_unused_values(self.keys, self.key_index[rows])
        points, texts = self.points.take(rows, axis=0), self.texts
        if self.text_column_count:
            codes = points[:, -self.text_column_count :]
            texts, codes[:] = drop_unused_values(list(texts), codes.astype(np.int64))
        column_sets, set_index = self.column_sets, self.column_set_index
        if set_index is not None:
            column_sets, set_index = drop_unused_values(list(column_sets), set_index[rows])
        return OrderedRecords(
            keys,
            key_index,
            points,
            self.sort_keys[rows],
            self.offsets[rows],
            texts,
            self.text_column_count,
            None if self.times is None else self.times[rows],
            None if self.items is None else self.items[rows],
            column_sets,
            set_index,
            None if self.fields is None else self.fields[rows],
        )


def concatenate_records(parts: Sequence[OrderedRecords]) -> OrderedRecords:
    """Concatenate one or more `parts`, and merge their keys, texts and column sets."""
    if len(parts) == 1:
        return parts[0]
    keys, key_index = _merge_dictionaries(
        [part.keys for part in parts], [part.key_index for part in parts]
    )
    width = max(part.points.shape[1] for part in parts)
    points, texts = np.concatenate([_pad_points(part.points, width) for part in parts]), list[str]()
    if text_column_count := parts[0].text_column_count:
        text_codes = [part.points[:, -text_column_count:].astype(np.int64) for part in parts]
        texts, points[:, -text_column_count:] = _merge_dictionaries(
            [part.texts for part in parts], text_codes
        )
    column_sets, set_index = list[tuple[str, ...]](), None
    if any(part.column_set_index is not None for part in parts):
        column_sets, set_index = _merge_dictionaries(
            [part.column_sets or [SOURCE_COLUMNS] for part in parts],
            [
                0 * part.offsets if part.column_set_index is None else part.column_set_index
                for part in parts
            ],
        )
    return OrderedRecords(
        keys,
        key_index,
        points,
        np.concatenate([part.sort_keys for part in parts]),
        np.concatenate([part.offsets for part in parts]),
        texts,
        text_column_count,
        _concatenate_optional(parts, "times", NO_TIME),
        _concatenate_optional(parts, "items", NO_ITEM),
        column_sets,
        set_index,
        _concatenate_optional(parts, "fields", None),
    )


def _store_optional(values: Ints | None) -> StoredInts | None:
    return None if values is None else StoredInts.from_array(values)


def _load_optional(stored: StoredInts | None) -> Ints | None:
    return None if stored is None else stored.to_array()


def _pad_points(points: Floats, width: int) -> Floats:
    padding = (0, 0), (0, width - points.shape[1])
    return np.pad(points, padding, constant_values=np.nan) if points.shape[1] < width else points


def _concatenate_optional(
    parts: Sequence[OrderedRecords], name: str, default: object
) -> NDArray[Any] | None:
    """Concatenate the field `name`, with `default` for the parts that lack it."""
    arrays = [getattr(part, name) for part in parts]
    if all(array is None for array in arrays):
        return None
    return np.concatenate(
        [
            np.full(len(part.offsets), default) if array is None else array
            for part, array in zip(parts, arrays, strict=True)
        ]
    )


def _merge_dictionaries[T](
    dictionaries: Sequence[Sequence[T]], code_arrays: Sequence[Ints]
) -> tuple[list[T], Ints]:
    """Return the distinct values, and the concatenated `code_arrays` as indices into them."""
    values, new_codes = factorize_values(list(chain.from_iterable(dictionaries)))
    starts = accumulate(map(len, dictionaries), initial=0)
    return values, new_codes[np.concatenate(list(map(np.add, code_arrays, starts)))]
