import random

import numpy as np
import pytest

from farpoint.connectors.columns import time_sort
from farpoint.connectors.columns.record_source import RecordSource
from farpoint.connectors.columns.time_sort import sort_by_time
from farpoint.connectors.record_batch import NO_ITEM, NO_TIME, RecordBatch, RejectedRecord

COLUMN_SETS = [("x",), ("y", "z"), ("x", "y", "z")]


def make_batch(generator, start, times):
    def draw_indices(limit):
        return np.array([generator.randrange(limit) for _ in times], np.int64)

    def draw_optional(values):
        return values if generator.random() < 0.7 else None

    column_sets = generator.sample(COLUMN_SETS, 2)
    set_index = draw_optional(draw_indices(2))
    widths = [1] * len(times) if set_index is None else [len(column_sets[i]) for i in set_index]
    points = np.full((len(times), max(widths, default=1) + 1), np.nan)
    for row, width in enumerate(widths):
        points[row, :width] = [generator.random() for _ in range(width)]
    points[:, -1] = draw_indices(3)
    lines = np.arange(start, start + len(times))
    return RecordBatch(
        keys=generator.sample([None, "a", "b", "c", "d"], 3),
        key_index=draw_indices(3),
        points=points,
        source_ids=lines.reshape(-1, 1),
        rejects=[RejectedRecord((start,), "no value")] * generator.randrange(2),
        texts=generator.sample(["", "on", "off", "idle"], 3),
        times=None if set(times) == {NO_TIME} else np.array(times, np.int64),
        labels=lines.astype(str).astype(object),
        column_sets=column_sets,
        column_set_index=set_index,
        items=draw_optional(draw_indices(9)),
        fields=draw_optional(np.array([f'{{"n":{line}}}' for line in lines], object)),
        filtered_count=generator.randrange(3),
    )


def list_records(batches):
    return [
        (
            NO_TIME if batch.times is None else batch.times[row],
            batch.keys[batch.key_index[row]],
            [value for value in point[:-1] if not np.isnan(value)],
            batch.texts[int(point[-1])],
            batch.source_ids[row].tolist(),
            batch.labels[row],
            ("x",)
            if batch.column_set_index is None
            else batch.column_sets[batch.column_set_index[row]],
            NO_ITEM if batch.items is None else batch.items[row],
            None if batch.fields is None else batch.fields[row],
        )
        for batch in batches
        for row, point in enumerate(batch.points)
    ]


def sort_batches(batches):
    return sort_by_time(RecordSource(["x", "mode"], [], iter(batches), 1)).batches


@pytest.mark.parametrize("bucket_bytes", [1, 2_000, 1 << 20])
@pytest.mark.parametrize("seed", range(15))
def test_sort_equals_stable_sort_of_records(seed, bucket_bytes, monkeypatch):
    monkeypatch.setattr(time_sort, "BUCKET_BYTES", bucket_bytes)
    generator = random.Random(seed)
    time_values = [NO_TIME] * 5 + list(range(-5, 15))
    batches = [
        make_batch(generator, 100 * index, generator.choices(time_values, k=row_count))
        for index, row_count in enumerate(generator.choices([0, 1, 2, 40], k=12))
    ]
    records, sort_times = list_records(batches), [NO_TIME]
    for time, *_ in records:
        sort_times.append(sort_times[-1] if time == NO_TIME else time)
    order = sorted(range(len(records)), key=lambda row: sort_times[row + 1])
    actual = list(sort_batches(batches))
    assert list_records(actual) == [records[row] for row in order]
    assert [reject for batch in actual for reject in batch.rejects] == [
        reject for batch in batches for reject in batch.rejects
    ]
    assert sum(batch.filtered_count for batch in actual) == sum(b.filtered_count for b in batches)


def test_sorted_input_keeps_its_batches():
    generator = random.Random(0)
    batches = [make_batch(generator, 0, times) for times in ([1, NO_TIME], [], [1, 2], [NO_TIME])]
    actual = list(sort_batches(batches))
    assert [len(batch.points) for batch in actual] == [2, 0, 2, 1]
    assert list_records(actual) == list_records(batches)


def test_batches_without_times_are_not_buffered():
    first, second = (make_batch(random.Random(0), start, [NO_TIME]) for start in (0, 1))
    batches = iter([first, second])
    assert next(sort_batches(batches)) is first
    assert next(batches) is second
