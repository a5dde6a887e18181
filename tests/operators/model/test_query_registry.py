"""Named queries in the job's operators, and the control messages that change them."""

import json
import tomllib
from types import SimpleNamespace

import numpy as np
import pytest

from farpoint.connectors.kafka.admin import create_topic
from farpoint.connectors.kafka.consumer import read_records
from farpoint.connectors.kafka.producer import open_publisher
from farpoint.engine.config.detection import QueryOptions
from farpoint.engine.config.queries import merge_query_settings
from farpoint.engine.config.settings import Settings
from farpoint.engine.errors import FarpointError
from farpoint.operators.flink.control_consumer import ControlTopicConsumer
from farpoint.operators.model.events import StopOffsets
from farpoint.operators.model.query_registry import ControlMessage
from support.cli import assert_fails_with, run_farpoint
from support.operator_harness import OperatorHarness, make_message
from support.polling import wait_until

SHARED_SETTINGS = {"k": 3, "window": 40, "slide": 5}
QUERY_OVERRIDES = {"warning": {"radius": 0.3}, "critical": {"radius": 0.6, "window": 30}}
VALUES = np.random.default_rng(0).normal(size=400).round(2).tolist()


def make_query_config(queries=QUERY_OVERRIDES):
    return {
        "settings": merge_query_settings(SHARED_SETTINGS, queries)[0],
        "queries": QueryOptions(SHARED_SETTINGS, queries),
    }


def send_range(harness, start, stop):
    harness.send([make_message(0, offset, offset, VALUES[offset]) for offset in range(start, stop)])


def get_query_results(harness, name):
    """Return the results of a query with its name removed, so that queries can be compared."""
    return [
        result | {"query": None, "id": result["id"].replace(name, "")}
        for result in harness.results
        if result["query"] == name
    ]


def run_single_query(overrides, emit):
    harness = OperatorHarness(1, settings=Settings(**SHARED_SETTINGS | overrides), emit=emit)
    send_range(harness, 0, 400)
    return get_query_results(harness, "default")


@pytest.mark.parametrize("emit", ["outliers", "windows", "incidents"])
def test_query_results_are_unaffected_by_adding_and_removing_other_queries(emit):
    harness = OperatorHarness(1, emit=emit, **make_query_config())
    send_range(harness, 0, 100)
    harness.apply_control_message(ControlMessage("set", "größer 1", {"radius": 0.2}))
    send_range(harness, 100, 200)
    harness.restart(**make_query_config({"first": {"radius": 9, "window": 20}} | QUERY_OVERRIDES))
    send_range(harness, 200, 300)
    harness.apply_control_message(ControlMessage("remove", "größer 1"))
    harness.restart()
    send_range(harness, 300, 400)
    for name, overrides in QUERY_OVERRIDES.items():
        assert get_query_results(harness, name) == run_single_query(overrides, emit) != []
    assert get_query_results(harness, "größer 1")
    assert len({result["id"] for result in harness.results}) == len(harness.results)


def test_new_query_uses_retained_records_after_all_queries_were_removed():
    harness = OperatorHarness(1, emit="windows", **make_query_config())
    send_range(harness, 0, 50)
    for name in QUERY_OVERRIDES:
        harness.apply_control_message(ControlMessage("remove", name))
    harness.restart()
    send_range(harness, 50, 200)
    harness.apply_control_message(ControlMessage("set", "new", {"radius": 0.2}))
    harness.broadcast_event(StopOffsets(None))
    send_range(harness, 200, 400)
    expected = [
        result for result in run_single_query({"radius": 0.2}, "windows") if result["end"] > 200
    ]
    assert get_query_results(harness, "new") == expected
    assert all(
        result["end"] <= 50
        for name in QUERY_OVERRIDES
        for result in get_query_results(harness, name)
    )


def test_adding_named_queries_is_incompatible_with_saved_state():
    harness = OperatorHarness(1)
    send_range(harness, 0, 10)
    with pytest.raises(FarpointError, match="queries=True"):
        harness.restart(**make_query_config())


def load_registry(*values):
    """Return the registry of a job whose control topic contains `values`."""
    registry = OperatorHarness(1, **make_query_config()).config.create_query_registry()
    fields = {"topic": "c", "partition": 0, "timestamp": 0, "key": None, "headers": []}
    registry.apply_records(
        SimpleNamespace(offset=offset, value=value, **fields) for offset, value in enumerate(values)
    )
    return registry


def encode_control_message(action, query, **settings):
    return json.dumps({"action": action, "query": query, "settings": settings}).encode()


def test_control_messages_override_job_file():
    registry = load_registry(
        encode_control_message("set", "critical", k=9), encode_control_message("remove", "warning")
    )
    assert registry.queries == {
        "critical": Settings(**SHARED_SETTINGS | QUERY_OVERRIDES["critical"] | {"k": 9})
    }
    assert registry.changed_query_names == ["critical", "warning"]
    for name in QUERY_OVERRIDES:
        registry.apply_message(ControlMessage("reset", name))
    assert (registry.queries, registry.changed_query_names) == (load_registry().queries, [])


@pytest.mark.parametrize(
    ("value", "expected_substring"),
    [
        (None, "Expected `object`"),
        (b"\xff", "malformed"),
        (b'{"action": "set", "query": "\xff"}', "UTF-8"),
        (b'{"action": "set", "query": "a", "radius": 1}', "unknown field `radius`"),
        (b'{"settings": {"k": %b}}' % (b"[" * 100_000), "got `array`"),
        (encode_control_message("drop", "warning"), "'drop'"),
        (encode_control_message("remove", "absent"), "'absent' does not exist"),
        (encode_control_message("remove", "warning", k=1), "accepts no settings"),
        (encode_control_message("set", '"', radius=1), "cannot name a query"),
        (encode_control_message("set", "new"), "Set a radius for all"),
        (encode_control_message("set", "warning", k=40), "k=40 is not below window=40"),
        (
            encode_control_message("set", "warning", metric="cosine"),
            "'metric' cannot be set per query",
        ),
        (
            encode_control_message("set", "warning", window="5m", slide="1m"),
            "cannot mix time windows",
        ),
        (encode_control_message("set", "warning", window=10**9), "above the limit"),
        (encode_control_message("set", "warning", radius=10**400), "finite number"),
    ],
    ids=lambda parameter: str(parameter)[:40],
)
def test_invalid_control_message_is_ignored_and_reported(value, expected_substring):
    registry = load_registry(value, encode_control_message("set", "later", radius=1))
    assert registry.queries == load_registry().queries | {
        "later": Settings(**SHARED_SETTINGS, radius=1)
    }
    (dead_letter,) = map(json.loads, registry.report_rejections(range(2)))
    assert expected_substring in dead_letter["reason"]
    assert registry.report_rejections(range(1, 2)) == []


def test_control_consumer_applies_existing_and_new_messages(topic):
    with open_publisher(topic) as producer:
        producer.send([encode_control_message("remove", "warning")])
        producer.flush()
        consumer = ControlTopicConsumer(
            topic, OperatorHarness(1, **make_query_config()).config.create_query_registry
        )
        assert list(consumer.registry.queries) == ["critical"]
        producer.send([encode_control_message("set", "new", radius=2)])
    wait_until(lambda: list(consumer.registry.queries) == ["critical", "new"])
    consumer.close()


@pytest.fixture
def job_file_and_control_topic(make_topic, tmp_path):
    source, sink, path = make_topic(), make_topic(), tmp_path / "job.toml"
    path.write_text(
        f'source = "{source}"\nsink = "{sink}"\nstate_dir = "state"\nwindow = "10m"\n'
        "[queries.warning]\nradius = 1\nk = 5\n"
    )
    return path, type(sink)(sink.servers, f"{sink.name}.control")


def test_query_command_validates_sends_and_lists(job_file_and_control_topic):
    path, topic = job_file_and_control_topic
    assert_fails_with(
        run_farpoint("query", "set", path, "warning", "--slide", "1h"), "slide=1h exceeds"
    )
    result = run_farpoint("query", "set", path, "warning", "--slide", "1m", "--no-expiry")
    assert result.returncode == 0, result.stderr
    assert len(read_records(topic)) == 1
    queries = tomllib.loads(run_farpoint("query", "list", path).stdout)["queries"]
    (name, settings), *_ = queries.items()
    assert name == "warning"
    assert settings.items() >= {"k": 5, "window": "10m", "slide": "1m", "expiry": False}.items()


def test_control_topic_with_finite_retention_is_rejected(job_file_and_control_topic):
    path, topic = job_file_and_control_topic
    create_topic(topic, configs={"retention.ms": "60000"})
    assert_fails_with(run_farpoint("query", "remove", path, "warning"), "retention.ms=60000")
