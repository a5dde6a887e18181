"""Batching, merging and the changelog without Flink, compared with the brute-force reference."""

import json
import tracemalloc
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farpoint.engine.config.settings import Settings
from farpoint.operators.batching.chunk_builder import assign_buckets
from farpoint.operators.detection import changelog
from farpoint.operators.detection.worker_log import CalibrationLog, read_calibrations
from farpoint.operators.model.events import StopOffsets
from farpoint.operators.ordering import partition_merger
from support.operator_harness import DEFAULT_SETTINGS, OperatorHarness, make_message
from support.reference import count_windows as reference


def generate_partition(rng, partition):
    """Return messages with offset gaps, unordered timestamps, shared keys and invalid values."""
    record_count = rng.choice([0, 5, 60])
    offsets = rng.integers(1, 3, record_count).cumsum().tolist()
    times = (100 + rng.integers(-3, 6, record_count).cumsum()).clip(0).tolist()
    values = [float("nan") if rng.random() < 0.1 else int(rng.integers(9)) for _ in offsets]
    keys = [[b"a", b"b", b"c", None][rng.integers(4)] for _ in offsets]
    return [
        make_message(partition, *fields)
        for fields in zip(offsets, times, values, keys, strict=True)
    ]


def compute_expected_reports(partitions):
    ordered = []
    for messages in partitions:
        max_timestamp = 0
        for partition, offset, timestamp, key, value in messages:
            max_timestamp = max(max_timestamp, timestamp)
            ordered.append((max_timestamp, partition, offset, key and key.decode(), value))
    records_by_key = defaultdict(list)
    for _, partition, offset, key, value in sorted(ordered):
        if b"NaN" not in value:
            records_by_key[key].append(((partition, offset), [json.loads(value)["x"]]))
    expected = {}
    for key, records in records_by_key.items():
        source_ids, points = zip(*records, strict=True)
        if reports := reference.compute_reports(points, **DEFAULT_SETTINGS):
            expected[key] = [
                (position, cause, source_ids[position]) for position, cause, *_ in reports
            ]
    return expected


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 3), st.booleans(), st.booleans())
def test_results_are_independent_of_batches_arrival_order_and_restarts(
    seed, partition_count, bucket_count, is_bounded, is_spill_forced
):
    rng = np.random.default_rng(seed)
    partitions = [generate_partition(rng, partition) for partition in range(partition_count)]
    last_offsets = [messages[-1][1] if messages else -1 for messages in partitions]
    harness = OperatorHarness(partition_count, bucket_count)
    harness.broadcast_event(StopOffsets(last_offsets if is_bounded else None))
    unread = [list(messages) for messages in partitions]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(changelog, "_MIN_CHANGELOG_BYTES", 5_000)
        if is_spill_forced:
            patch.setattr(changelog, "_compute_capacity", lambda _: rng.choice([0, 3_000]))
            patch.setattr(partition_merger, "_MAX_IN_MEMORY_BYTES", int(rng.choice([0, 400])))
        while any(unread):
            batch_size, weights = rng.integers(1, 20), rng.dirichlet([0.3] * partition_count)
            indices = rng.choice(partition_count, batch_size, p=weights)
            if batch := [unread[index].pop(0) for index in indices if unread[index]]:
                harness.send(batch)
                if rng.random() < 0.5:
                    harness.broadcast_deadline(last_offsets)
            if rng.random() < 0.3:
                harness.restart()
    harness.broadcast_event(StopOffsets(last_offsets))
    assert harness.reports_by_key == compute_expected_reports(partitions)
    message_count = sum(map(len, partitions))
    assert harness.get_metric("records") + harness.get_metric("rejected") == message_count
    assert harness.get_metric("late") == harness.get_metric("waiting") == 0
    for result in harness.results:
        assert result["id"] == "in:{partition}:{offset}:default".format_map(result["source"])
        assert (result["query"], "late" in result) == ("default", False)


def test_idle_partition_delays_records_only_until_deadline():
    harness = OperatorHarness(2)
    harness.send([make_message(0, 0, 10), make_message(0, 1, 20)])
    assert harness.get_metric("records") == 0
    harness.broadcast_deadline([1, -1])
    assert harness.get_metric("records") == 2


def test_deadline_waits_for_existing_records_but_not_for_transaction_markers():
    harness = OperatorHarness(2)
    harness.send([make_message(0, 0, 50)])
    harness.broadcast_deadline([0, 1])
    harness.send([make_message(1, 0, 10)])
    assert harness.get_metric("records") == 1
    harness.broadcast_deadline([0, 0])  # offset 1 is a transaction marker
    assert harness.get_metric("records") == 2


def test_busy_partition_with_old_timestamps_does_not_block_other_partitions():
    harness = OperatorHarness(2)
    harness.send([make_message(0, 0, 10**12)])
    for offset in range(3):
        harness.broadcast_deadline([0, offset + 1])  # the topic is always ahead of the job
        harness.send([make_message(1, offset, offset)])
    assert harness.get_metric("records") == 4


def test_late_record_is_classified_on_arrival_and_flagged():
    harness = OperatorHarness(2)
    harness.send([make_message(0, offset, 50, x=10 * offset) for offset in range(3)])
    harness.broadcast_deadline([2, -1])
    # Key b has no later record, so its record is not late.
    harness.send([make_message(1, 0, 10, x=-10), make_message(1, 1, 10, key=b"b")])
    assert (harness.get_metric("records"), harness.get_metric("late")) == (5, 1)
    harness.restart()
    harness.broadcast_event(StopOffsets([2, 1]))
    assert [(result["id"], result.get("late")) for result in harness.results][2:] == [
        ("in:0:2:default", None),
        ("in:1:0:default", True),
    ]
    assert harness.results[-1]["source"] == {"topic": "in", "partition": 1, "offset": 0}


def test_window_id_is_source_of_last_record():
    harness = OperatorHarness(1, emit="windows")
    harness.send(
        [make_message(0, 100 + index, 1, key=[b"a", b"b"][index % 2]) for index in range(23)]
    )
    harness.broadcast_event(StopOffsets([122]))
    assert [(result["key"], result["id"]) for result in harness.results] == [
        ("a", "in:0:114:default:window"),
        ("b", "in:0:115:default:window"),
        ("a", "in:0:120:default:window"),
        ("b", "in:0:121:default:window"),
        ("a", "in:0:122:default:partial"),
    ]


def test_incident_id_is_stable_across_restarts():
    harness = OperatorHarness(1, emit="incidents", incident_gap=3)
    for offset, x in enumerate([0] * 8 + [10, 20, 0, 0, 0, 0, 30]):
        harness.send([make_message(0, offset, 1, x)])
        harness.restart()
    harness.broadcast_event(StopOffsets([14]))
    assert [(result["id"], result["count"]) for result in harness.results] == [
        ("in:0:8:default:open", 1),
        ("in:0:8:default:closed", 2),
        ("in:0:14:default:open", 1),
        ("in:0:14:default:closed", 1),
    ]


def test_partition_read_far_ahead_is_spilled(monkeypatch):
    monkeypatch.setattr(partition_merger, "_MAX_IN_MEMORY_BYTES", 100_000)
    monkeypatch.setattr(changelog, "_MIN_CHANGELOG_BYTES", 100_000)
    harness, record_count = OperatorHarness(2), 300_000  # 10 MB of records
    value, indices = b'{"x": 0}', np.arange(2_000)
    ((_, spill_state),) = harness.states
    tracemalloc.start()
    for start in range(0, record_count, len(indices)):
        values, keys, offsets = [value] * len(indices), [b"a"] * len(indices), start + indices
        partitions, timestamps = np.zeros_like(indices), offsets
        (chunk,), _ = harness.chunk_builder.build_chunks(
            values, keys, partitions, offsets, timestamps
        )
        harness.broadcast_event(chunk)
    assert harness.get_metric("waiting") == record_count
    spilled_bytes = sum(map(len, spill_state.values()))
    harness.restart()
    harness.send([make_message(1, 0, record_count)])
    peak_bytes = tracemalloc.get_traced_memory()[1] - spilled_bytes
    tracemalloc.stop()
    assert (harness.get_metric("records"), harness.get_metric("waiting")) == (record_count, 1)
    assert peak_bytes < 2_000_000 < spilled_bytes
    assert not spill_state


def test_records_past_stop_offset_are_buffered_for_next_run():
    harness = OperatorHarness(1)
    harness.broadcast_event(StopOffsets([4]))
    harness.send([make_message(0, offset, 1, x=10 * offset) for offset in range(7)])
    assert (harness.get_metric("records"), harness.get_metric("ended_buckets")) == (5, 1)
    for stop_offsets in ([4], [6], [6]):
        harness.restart()
        harness.broadcast_event(StopOffsets(stop_offsets))
    assert [position for position, *_ in harness.reports_by_key["a"]] == list(range(7))


def test_new_partition_is_merged():
    harness = OperatorHarness(1)
    harness.send([make_message(0, 0, 10)])
    harness.send([make_message(1, 0, 20)])
    harness.broadcast_deadline([0, 0])
    assert harness.get_metric("records") == 2


def test_spilled_records_past_stop_offset_remain_spilled(monkeypatch):
    monkeypatch.setattr(partition_merger, "_MAX_IN_MEMORY_BYTES", 300)
    monkeypatch.setattr(changelog, "_compute_capacity", lambda _: 0)
    harness = OperatorHarness(2)
    harness.send([make_message(0, offset, 1, x=10 * offset) for offset in range(40)])
    for last_offset in (12, 13, 39):
        harness.restart()
        harness.broadcast_event(StopOffsets([last_offset, -1]))
        assert harness.get_metric("records") == last_offset + 1
    source_ids = [source_id for *_, source_id in harness.reports_by_key["a"]]
    assert source_ids == [(0, offset) for offset in range(40)]
    assert harness.states[0][1] == {}


def test_metrics_count_records_distances_and_consecutive_rejects():
    harness = OperatorHarness(1, bucket_count=3)
    harness.send(
        [
            make_message(0, offset, 1, x=offset % 5, key=b"a" if offset else b"b")
            for offset in range(30)
        ]
    )
    for offset in (30, 31):
        harness.send([make_message(0, offset, 1, x="high")])
    harness.restart()
    assert (harness.get_metric("rejected"), harness.get_metric("reject_streak")) == (2, 2)
    harness.send([make_message(0, 32, 1)])
    harness.broadcast_event(StopOffsets([32]))
    names = ("records", "keys", "warming_keys", "unjudged", "reject_streak")
    assert list(map(harness.get_metric, names)) == [31, 2, 1, 1, 0]
    assert harness.get_metric("distances") > 0


def test_calibrations_are_restored_and_logged_once(caplog):
    harness = OperatorHarness(1, settings=Settings(window=40))
    values = np.random.default_rng(0).normal(size=200).tolist()
    keys = [b"a", b'"\n}', None, b"a"] * 50
    harness.send([*map(make_message, [0] * 200, range(200), range(200), values, keys)])
    harness.send([make_message(0, 200, 200, key=b"still warming up")])
    calibrations = dict(harness.changelogs[0].bucket.pipeline.iter_calibrations())
    harness.restart()
    log = CalibrationLog()
    for _ in range(2):
        log.log_calibrations(harness.changelogs[0].bucket.pipeline.iter_calibrations())
    assert len(caplog.records) == len(calibrations) == 3
    assert read_calibrations(caplog.text) == calibrations


def test_bucket_assignment_is_stable():
    assert assign_buckets(["123456789"], 2**32).tolist() == [0xCBF43926]  # CRC-32's check value
