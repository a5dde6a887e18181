"""Time windows and shards through the job's operators, without Flink."""

import json
from collections import defaultdict
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from farpoint.connectors.messages.result_encoder import ResultEncoder
from farpoint.engine.config.settings import Settings
from farpoint.engine.errors import FarpointError
from farpoint.engine.streaming.factory import create_detector
from farpoint.engine.streaming.partition_clocks import PartitionClocks
from farpoint.operators.detection import changelog
from farpoint.operators.model.events import IdleTimeEvent, StopOffsets
from farpoint.operators.ordering import partition_merger
from support import strategies
from support.operator_harness import OperatorHarness, make_message

KEYS = ["a", "b", "c"]
TIME_WINDOW_SETTINGS = {"radius": 0.4, "k": 2, "window": "10s", "slide": "5s", "lateness": "3s"}


def group_by_key(results):
    groups = defaultdict(list)
    for result in results:
        fields = {name: value for name, value in result.items() if name not in ("id", "query")}
        groups[result["key"]].append(fields)
    return groups


def detect_in_single_batch(messages, settings, emit):
    """Return the results of one engine update, and the number of marked records."""
    partitions, offsets, times, keys, values = map(np.array, zip(*messages, strict=True))
    points = np.array([[json.loads(value)["x"]] for value in values])
    key_index = np.array([KEYS.index(key.decode()) for key in keys])
    source_ids = np.column_stack((partitions, offsets))
    stream_times = PartitionClocks(settings.lateness).advance(partitions, times)
    order = np.lexsort((offsets, partitions, stream_times))
    batch = KEYS, key_index[order], points[order], source_ids[order], (), times[order]
    detector = create_detector(settings, column_count=1, source_id_count=2, emit=emit)
    encoder = ResultEncoder(["x"], ["partition", "offset"], {"topic": "in"})
    encoded = encoder.encode(detector.update(*batch)) + encoder.encode(detector.flush())
    results = list(map(json.loads, encoded))
    time_by_source = {message[:2]: message[2] for message in messages}
    for result in results if emit == "incidents" else ():
        result["time"] = time_by_source[result["source"]["partition"], result["source"]["offset"]]
    return results, detector.marked_count


def generate_partition_logs(rng, partition_count):
    """Return each partition's messages, with irregular timestamps, and settings for them."""
    record_count = int(rng.integers(20, 250))
    times, step = strategies.generate_irregular_times(rng, record_count)
    count_settings = {"radius": 0.4, "k": 2, "window": 30, "slide": int(rng.choice([1, 7, 30]))}
    logs = [[] for _ in range(partition_count)]
    for time in times.tolist():
        log = logs[partition := int(rng.integers(partition_count))]
        key = KEYS[rng.integers(3)].encode()
        log.append(make_message(partition, len(log), time, round(rng.normal(), 2), key))
    return logs, Settings(**strategies.to_time_options(count_settings, step, rng))


def send_random_batches(harness, logs, rng):
    """Send `logs` in random batches, with a different rate for each partition, and restarts."""
    harness.broadcast_event(stop_event := StopOffsets([len(log) - 1 for log in logs]))
    unread, max_size = [list(log) for log in logs], rng.choice([3, 12, 100])
    while any(unread):
        batch = []
        for log in unread:
            size = rng.integers(max_size)
            batch, log[:] = batch + log[:size], log[size:]
        if batch:
            harness.send(batch)
        if rng.random() < 0.2:
            harness.restart()
            harness.broadcast_event(stop_event)


@hypothesis_settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(1, 3))
def test_results_are_independent_of_batches_read_rates_restarts_and_shards(seed, partition_count):
    rng = np.random.default_rng(seed)
    logs, settings = generate_partition_logs(rng, partition_count)
    variants = [("outliers", 1), ("windows", 1), ("incidents", 1), ("outliers", 2)]
    emit, shard_count = variants[seed % 4]
    harness = OperatorHarness(
        partition_count, 2, settings=settings, emit=emit, shard_count=shard_count, incident_gap=None
    )
    with pytest.MonkeyPatch.context() as patch:
        if rng.random() < 0.3:
            patch.setattr(changelog, "_MIN_CHANGELOG_BYTES", 0)
            patch.setattr(partition_merger, "_MAX_IN_MEMORY_BYTES", 300)
        send_random_batches(harness, logs, rng)
    messages = list(chain.from_iterable(logs))
    expected, marked_count = detect_in_single_batch(messages, settings, emit)
    if shard_count > 1:
        for results in (expected, harness.results):
            results.sort(key=lambda report: report["position"])
    assert group_by_key(harness.results) == group_by_key(expected)
    assert len({result["id"] for result in harness.results}) == len(expected)
    assert harness.rejected == []
    assert harness.get_metric("records") == len(messages)
    assert harness.get_metric("late") == marked_count


def make_timed_messages(partition, timestamps_s, key=b"a", first_offset=0):
    return [
        make_message(partition, offset, 1_000 * timestamp_s, key=key)
        for offset, timestamp_s in enumerate(timestamps_s, first_offset)
    ]


def get_window_ends_s(harness, key):
    return [result["end"] // 1_000 for result in harness.results if result["key"] == key]


def advance_idle_time(harness, elapsed_ms, last_offsets):
    for step_ms in (0, elapsed_ms):  # idle time counts from the first check after a record
        harness.broadcast_event(IdleTimeEvent(step_ms, 10**9, last_offsets))


def test_idle_key_has_its_records_classified_and_its_window_closed():
    harness = OperatorHarness(1, settings=Settings(**TIME_WINDOW_SETTINGS), emit="incidents")
    harness.restart(incident_gap=5_000)
    harness.send([*make_timed_messages(0, range(30)), make_message(0, 30, 30_000, x=9)])
    advance_idle_time(harness, 2_999, [30])
    assert harness.results == []
    advance_idle_time(harness, 1, [30])
    assert [result["status"] for result in harness.results] == ["open"]
    harness.restart()
    advance_idle_time(harness, 5_000, [30])
    assert [result["status"] for result in harness.results] == ["open", "closed"]

    harness = OperatorHarness(1, settings=Settings(**TIME_WINDOW_SETTINGS), emit="windows")
    harness.send(make_timed_messages(0, range(14)))
    advance_idle_time(harness, 13_000, [13])
    assert get_window_ends_s(harness, "a") == [10, 13]


def test_key_is_not_idle_while_its_records_are_unread():
    harness = OperatorHarness(1, settings=Settings(**TIME_WINDOW_SETTINGS))
    harness.send(make_timed_messages(0, range(30)))
    advance_idle_time(harness, 60_000, [30])
    harness.send(make_timed_messages(0, [28], first_offset=30))
    assert harness.get_metric("late") == 0


def test_fast_partition_neither_waits_nor_makes_other_keys_late():
    harness = OperatorHarness(2, settings=Settings(**TIME_WINDOW_SETTINGS), emit="windows")
    harness.send(make_timed_messages(1, range(10_000, 10_020), b"fast"))
    for time in range(20):
        harness.send(make_timed_messages(0, [time], b"normal", first_offset=time))
        harness.broadcast_deadline([time, 19])
    assert (harness.rejected, harness.get_metric("late")) == ([], 0)
    assert get_window_ends_s(harness, "normal") == [10, 15]
    assert get_window_ends_s(harness, "fast") == [10_010, 10_015]


def test_records_read_past_stop_offset_are_not_late_in_next_run():
    harness = OperatorHarness(
        1, settings=Settings(**TIME_WINDOW_SETTINGS), emit="windows", stop_offsets=[19]
    )
    harness.broadcast_event(StopOffsets([19]))
    harness.send(make_timed_messages(0, range(60)))
    assert (harness.get_metric("records"), get_window_ends_s(harness, "a")) == (20, [10, 15, 19])
    harness.restart(stop_offsets=None)
    harness.broadcast_event(StopOffsets(None))
    assert (harness.get_metric("records"), harness.rejected) == (60, [])
    assert get_window_ends_s(harness, "a")[3:] == [*range(20, 60, 5)]


def test_lateness_may_change_on_resume_but_window_type_may_not():
    harness = OperatorHarness(1, settings=Settings(**TIME_WINDOW_SETTINGS))
    harness.send(make_timed_messages(0, range(20)))
    harness.restart(settings=Settings(**TIME_WINDOW_SETTINGS | {"lateness": "9s"}))
    harness.send(make_timed_messages(0, [*range(20, 40), 31, 29], first_offset=20))
    harness.send(make_timed_messages(0, [40], first_offset=42))
    assert harness.get_metric("late") == 1
    with pytest.raises(FarpointError, match="timed=False"):
        harness.restart(settings=Settings(radius=0.4, k=2, window=10_000, slide=5_000))


def test_each_record_has_one_shard_even_if_shards_disagree_on_late_record():
    harness = OperatorHarness(
        2, 2, settings=Settings(**TIME_WINDOW_SETTINGS | {"radius": 1e-9}), shard_count=2
    )
    harness.send(make_timed_messages(0, range(20)))
    all_changelogs, harness.changelogs = harness.changelogs, harness.changelogs[:1]
    harness.broadcast_deadline([19, -1])  # the idle partition times out only for the first shard
    harness.changelogs = all_changelogs
    harness.send(make_timed_messages(1, [10]))
    harness.broadcast_event(StopOffsets([99, 0]))
    harness.send([make_message(0, offset, 1_000 * offset, x=offset) for offset in range(20, 100)])
    offsets = [result["source"]["offset"] for result in harness.results]
    assert sorted(offset for offset in offsets if offset >= 20) == [*range(20, 100)]


def test_sharded_results_equal_unsharded_results_with_count_windows():
    rng = np.random.default_rng(0)
    values = rng.normal(scale=3, size=900).round(2).tolist()
    logs = [
        [
            make_message(0, offset, offset, x, KEYS[offset % 3].encode())
            for offset, x in enumerate(values)
        ]
    ]
    unsharded, sharded = OperatorHarness(1, 6), OperatorHarness(1, 6, shard_count=3)
    for harness in (unsharded, sharded):
        send_random_batches(harness, logs, rng)
    assert sorted(map(json.dumps, sharded.results)) == sorted(map(json.dumps, unsharded.results))
    assert [sharded.get_metric(name) for name in ("records", "keys")] == [900, 3]
    assert sharded.get_metric("results") == len(unsharded.results) > 100
    result_counts = [log.bucket.metrics.results for log in sharded.changelogs]
    assert max(np.reshape(result_counts, (3, 2)).sum(axis=1)) < 0.45 * len(unsharded.results)


def test_fast_key_does_not_change_merge_of_key_that_spans_partitions():
    def make_messages(partition, offsets, key, clock_offset_ms=0):
        return [
            make_message(partition, offset, 250 * offset + clock_offset_ms, offset // 4 * 3, key)
            for offset in offsets
        ]

    def run_with_other_key(clock_offset_ms):
        harness = OperatorHarness(3, settings=Settings(**TIME_WINDOW_SETTINGS | {"k": 5}))
        for offsets in (range(80), range(80, 160)):
            harness.send(make_messages(0, offsets, b"a"))
            harness.send(make_messages(2, offsets, b"other", clock_offset_ms))
            harness.send(make_messages(1, offsets, b"a"))
            harness.broadcast_deadline([offsets[-1]] * 3)
        return harness.reports_by_key["a"], harness.get_metric("late")

    expected = run_with_other_key(0)
    assert expected[0] != []
    assert run_with_other_key(3 * 3_600_000) == expected
