"""The grouping and the memory estimate of the buffered records."""

import numpy as np
import pytest

from farpoint.connectors.record_batch import NO_TIME, RecordBatch
from farpoint.connectors.source_ids import unpack_items
from farpoint.engine.errors import FarpointError
from farpoint.operators.top_n.record_buffer import RecordBuffer, estimate_memory_bytes


def test_estimate_counts_each_distinct_key_and_text_once():
    buffer = RecordBuffer(columns=["mode"], text_column_count=1, source_id_width=1)
    codes = np.arange(2)
    points, source_ids = codes.reshape(2, 1).astype(float), codes.reshape(2, 1)
    for keys, texts in ([None, "pump"], ["on", "off"]), (["pump", "fan"], ["idle", "on"]):
        buffer.add_batch(RecordBatch(keys, codes, points, source_ids, [], texts))
    assert buffer.texts == ["on", "off", "idle"]
    string_bytes = 6 * 150 + sum(map(len, ["pump", "fan", "on", "off", "idle"]))
    assert buffer.estimated_bytes == estimate_memory_bytes(4, 1) + string_bytes


def make_batch(points, source_ids, **fields):
    key_index = np.zeros(len(points), np.int64)
    batch = RecordBatch(["a"], key_index, np.array(points, float), np.array(source_ids), [])
    return batch._replace(**fields)


def test_group_is_sorted_by_message_and_has_its_oldest_columns_first():
    buffer = RecordBuffer(columns=["x", "mode"], text_column_count=1, source_id_width=2)
    buffer.add_batch(make_batch([[1, 0]], [[1, 0]], texts=["on"]))
    exploded_batch = make_batch(
        [[2, 3, 1], [4, np.nan, 0], [5, np.nan, 0]],
        [[0, 7], [0, 7], [0, 8]],
        texts=["on", "off"],
        column_sets=[("unused",), ("x",), ("z", "y")],
        column_set_index=np.array([2, 1, 1]),
        items=np.array([0, 1, 0]),
        times=np.array([70, 71, 80]),
        fields=np.array(["{}", "[1]", "[2]"], object),
    )
    buffer.add_batch(exploded_batch)
    buffer.add_batch(make_batch([[6, 0]], [[0, 9]], texts=["off"]))
    (group,) = buffer.drain_groups()
    assert (group.columns, buffer.column_sets.added_columns) == (
        ("z", "y", "x", "mode"),
        ["z", "y"],
    )
    np.testing.assert_array_equal(
        group.points.T,
        [[2, *[np.nan] * 4], [3, *[np.nan] * 4], [np.nan, 4, 5, 6, 1], [1, 0, 0, 1, 0]],
    )
    assert unpack_items(group.source_ids)[1].tolist() == [0, 1, 0, -1, -1]
    assert group.times.tolist() == [70, 71, 80, NO_TIME, NO_TIME]
    assert group.fields.tolist() == ["{}", "[1]", "[2]", None, None]


def test_key_whose_records_share_no_column_is_limited_by_its_aligned_size():
    buffer = RecordBuffer(
        columns=["x"], text_column_count=0, source_id_width=1, memory_limit_bytes=1 << 20
    )
    rows = np.arange(500)
    column_sets = [(f"x{row}",) for row in rows]
    buffer.add_batch(
        make_batch(rows[:, None], rows[:, None], column_sets=column_sets, column_set_index=rows)
    )
    assert buffer.estimated_bytes < 1 << 20
    with pytest.raises(FarpointError, match="too large"):
        next(buffer.drain_groups())
