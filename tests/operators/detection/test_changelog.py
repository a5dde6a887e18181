"""A bucket's state over time: its size, configuration changes, and the expiry of idle keys."""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.config.settings import Settings
from farpoint.engine.errors import FarpointError
from farpoint.operators.detection import changelog
from farpoint.operators.detection.changelog import Changelog
from farpoint.operators.model.events import IdleTimeEvent, StopOffsets
from farpoint.operators.model.state_compatibility import build_state_config
from support.message_schemas import infer_message_schema
from support.operator_harness import (
    DEFAULT_SETTINGS,
    FakeListState,
    FakeMapState,
    OperatorHarness,
    make_message,
)
from support.reference import count_windows as reference

EXPIRE_AFTER_MS = 100


def send_values(harness, first_offset, values, key=b"a"):
    harness.send(
        [make_message(0, offset, 1, x, key) for offset, x in enumerate(values, first_offset)]
    )


def advance_idle_time(harness, elapsed_ms, last_offset):
    for _ in range(elapsed_ms // 10):
        harness.broadcast_event(IdleTimeEvent(10, EXPIRE_AFTER_MS, [last_offset]))


def select_arrivals(reports, first_position):
    return [
        position
        for position, cause, *_ in reports
        if position >= first_position and cause == "arrival"
    ]


def test_state_size_is_bounded():
    harness = OperatorHarness(1)
    sizes = []
    for start in range(0, 60_000, 500):
        send_values(harness, start, [0] * 500)
        sizes.append(harness.stored_bytes)
    assert max(sizes[60:]) < 1.1 * max(sizes[:60])


def test_bytes_written_are_proportional_to_input_not_to_window_size():
    harness = OperatorHarness(1, settings=Settings(radius=1, window=100_000, slide=100_000))
    send_values(harness, 0, [0] * 50_000)
    ((list_state, _),) = harness.states
    initial_bytes = list_state.written_bytes
    for start in range(50_000, 51_000, 100):
        send_values(harness, start, [0] * 100)
    assert list_state.written_bytes - initial_bytes < initial_bytes / 30


def test_newer_state_format_is_rejected():
    config = build_state_config(OperatorHarness(1).config, 0, None)
    with pytest.raises(FarpointError, match="newer Farpoint version"):
        Changelog(config, FakeListState([b"farpoint bucket 9\n"]), FakeMapState())


@given(st.integers(0, 2**32), st.sampled_from([0.5, 3.0]), st.integers(1, 4))
def test_new_radius_and_k_apply_from_restart_regardless_of_snapshot_timing(seed, radius, k):
    values = np.random.default_rng(seed).integers(0, 12, 60).tolist()
    new_settings = DEFAULT_SETTINGS | {"radius": radius, "k": k}
    reports_by_run = []
    for capacity in (0, 10**9):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(changelog, "_compute_capacity", lambda _, capacity=capacity: capacity)
            harness = OperatorHarness(1)
            for start in range(0, 60, 5):
                if start >= 30:
                    harness.restart(settings=Settings(**new_settings))
                send_values(harness, start, values[start : start + 5])
        reports_by_run.append([report[:2] for report in harness.reports_by_key["a"]])
    actual = reports_by_run[0]
    assert actual == reports_by_run[1]
    assert len(dict(actual)) == len(actual)
    expected = reference.compute_reports([[x] for x in values], **new_settings)
    assert select_arrivals(actual, 30) == select_arrivals(expected, 30)


@pytest.mark.parametrize("restart_position", [12, 60])
def test_automatic_mode_allows_changing_k_and_derived_warmup(restart_position):
    harness = OperatorHarness(1, settings=Settings(window=40))
    values = np.random.default_rng(0).normal(size=120).tolist()
    values[100] = 1e6
    send_values(harness, 0, values[:restart_position])
    harness.restart(settings=Settings(window=40, k=5, radius_factor=2))
    send_values(harness, restart_position, values[restart_position:])
    assert (100, "arrival", (0, 100)) in harness.reports_by_key["a"]


@pytest.mark.parametrize(
    ("config_overrides", "expected_pattern"),
    [
        ({"settings": Settings(**DEFAULT_SETTINGS | {"window": 9})}, "window=9 .*window=8"),
        ({"settings": Settings(**DEFAULT_SETTINGS | {"slide": 2})}, "slide=2 .*slide=3"),
        ({"settings": Settings(**DEFAULT_SETTINGS, metric="manhattan")}, "metric='manhattan'"),
        ({"settings": Settings(window=8, slide=3)}, "radius=None .*radius=1.0"),
        ({"settings": Settings(**DEFAULT_SETTINGS, shingle=2)}, "shingle=2 .*shingle=1"),
        ({"emit": "windows"}, "emit='windows'"),
        ({"shard_count": 2}, "shards=2 .*shards=1"),
        ({"schema": infer_message_schema([b'{"y": 1}'], ["y"], "@key")}, r"columns=\['y'\]"),
        ({"schema": infer_message_schema([b'{"x": 1}'], None, "none")}, "key='none' .*key='@key'"),
        ({"source": Topic("unused:1", "other")}, "topic='other'"),
        ({"source_id": "new"}, "was recreated"),
    ],
)
def test_incompatible_change_is_rejected_and_state_is_unmodified(
    config_overrides, expected_pattern
):
    harness = OperatorHarness(1)
    send_values(harness, 0, [0, 0, 0])
    saved_state = msgspec.msgpack.encode(harness.states)
    with pytest.raises(FarpointError, match=expected_pattern):
        harness.restart(**config_overrides)
    assert msgspec.msgpack.encode(harness.states) == saved_state


def test_key_keeps_its_window_when_another_sample_has_other_columns():
    harness = OperatorHarness(1, schema=infer_message_schema([b'{"x": 1}'], ["x"], "@key"))
    send_values(harness, 0, [0] * 10)
    harness.restart(schema=infer_message_schema([b'{"y": 1}'], None, "@key"))
    send_values(harness, 10, [0, 9])
    assert harness.reports_by_key == {"a": [(11, "arrival", (0, 11))]}


def test_idle_key_is_flushed_and_removed_while_slow_key_keeps_window():
    harness = OperatorHarness(1)
    send_values(harness, 0, [0, 0, 0, 50], b"idle")
    send_values(harness, 4, [7], b"single")
    for offset, x in enumerate([0, 0, 0, 0, 0, 0, 0, 0, 9], 5):
        send_values(harness, offset, [x], b"slow")
        advance_idle_time(harness, EXPIRE_AFTER_MS, offset)
        assert harness.get_metric("expired_keys") == (0 if offset == 5 else 2)
        harness.restart()
    assert harness.reports_by_key == {
        "idle": [(3, "warmup", (0, 3))],
        "slow": [(8, "arrival", (0, 13))],
    }
    assert (harness.get_metric("keys"), harness.get_metric("unjudged")) == (1, 1)
    send_values(harness, 14, [0, 9, 0, 0], b"idle")
    harness.broadcast_event(StopOffsets([17]))
    assert harness.reports_by_key["idle"][1:] == [(1, "warmup", (0, 15))]


def test_key_with_unread_records_does_not_expire():
    harness = OperatorHarness(1)
    send_values(harness, 0, [0], b"lagging")
    send_values(harness, 1, [0], b"idle")
    advance_idle_time(harness, EXPIRE_AFTER_MS, 1)
    advance_idle_time(harness, 10 * EXPIRE_AFTER_MS, 3)
    send_values(harness, 2, [0], b"other")
    assert harness.get_metric("expired_keys") == 0
    send_values(harness, 3, [0], b"lagging")
    assert (harness.get_metric("expired_keys"), harness.get_metric("keys")) == (1, 2)


def test_key_with_buffered_records_does_not_expire():
    harness = OperatorHarness(2)
    harness.send([make_message(0, 0, 1)])
    harness.broadcast_deadline([0, -1])
    harness.send([make_message(0, 1, 2)])
    for _ in range(3):
        harness.broadcast_event(IdleTimeEvent(EXPIRE_AFTER_MS, EXPIRE_AFTER_MS, [1, -1]))
    assert (harness.get_metric("expired_keys"), harness.get_metric("waiting")) == (0, 1)


def test_record_timestamps_do_not_expire_keys():
    harness = OperatorHarness(1)
    for offset in range(3):
        harness.send([make_message(0, offset, offset * 10**12, key=b"%d" % offset)])
        advance_idle_time(harness, 10, offset)
    assert harness.get_metric("keys") == 3


def test_state_size_is_bounded_with_unique_keys():
    harness = OperatorHarness(1)
    sizes = []
    for start in range(0, 60_000, 200):
        offsets = range(start, start + 200)
        harness.send([make_message(0, offset, 1, key=b"%08d" % offset) for offset in offsets])
        advance_idle_time(harness, 10, start + 199)
        sizes.append(harness.stored_bytes)
    assert max(sizes[150:]) < 1.1 * max(sizes[:150])
    advance_idle_time(harness, EXPIRE_AFTER_MS, 59_999)
    assert (harness.get_metric("expired_keys"), harness.get_metric("keys")) == (60_000, 0)
    assert harness.stored_bytes < 1_000
