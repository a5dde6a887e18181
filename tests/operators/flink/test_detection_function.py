"""The keyed function's timers and state, on a fake Flink runtime."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from support.operator_harness import FakeListState, FakeMapState, OperatorHarness

pytest.importorskip("pyflink")

from farpoint.operators.flink import detection_function
from farpoint.operators.flink.detection_function import DetectionFunction
from farpoint.operators.model.events import StopOffsets, encode_event


def open_function(list_state):
    runtime = Mock(get_list_state=lambda _: list_state, get_map_state=lambda _: FakeMapState())
    runtime.get_job_parameter.return_value = None
    router = Mock(route_results=lambda _: [], route_dead_letters=lambda _: [])
    function = DetectionFunction(OperatorHarness(1).config, router, [0])
    function.open(runtime)
    return function


def test_older_timer_is_pending_whenever_timers_fire(monkeypatch):
    """A timer opens a restored bucket, and PyFlink's checkpoints omit the newest timers."""
    clock, timers = SimpleNamespace(now_ms=1_000_000), set()
    monkeypatch.setattr(detection_function, "_get_time_ms", lambda: clock.now_ms)
    context = Mock(get_current_key=lambda: 0)
    context.timer_service().register_processing_time_timer = timers.add
    function = open_function(FakeListState())
    list(function.process_element(encode_event(StopOffsets(None)), context))
    for _ in range(100):
        clock.now_ms = min(timers) + 300  # the timers within a bundle fire together
        expired_timers = sorted(timer for timer in timers if timer <= clock.now_ms)
        timers.difference_update(expired_timers)
        assert 0 < len(timers) < 5
        for timer in expired_timers:
            list(function.on_timer(timer, context))


def test_received_event_is_stored_without_reencoding():
    list_state, encoded = FakeListState(), encode_event(StopOffsets([7]))
    list(open_function(list_state).process_element(encoded, Mock(get_current_key=lambda: 0)))
    assert list_state[-1] is encoded
