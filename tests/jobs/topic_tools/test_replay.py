import json

import pytest

from farpoint.connectors.kafka.admin import create_topic
from farpoint.connectors.kafka.consumer import read_records
from support.cli import assert_fails_with, run_farpoint


@pytest.fixture
def csv_path(tmp_path):
    path = tmp_path / "pumps.csv"
    rows = (f"pump-{index % 7},{index},{index / 8}\n" for index in range(25_000))
    path.write_text("".join(["pump,n,rpm\n", *rows]))
    return path


def test_rows_without_key_preserve_file_order(csv_path, make_topic):
    topic = make_topic(4)
    result = run_farpoint("replay", csv_path, topic)
    assert "25,000 records acknowledged" in result.stderr
    records = read_records(topic)
    expected = [
        {"pump": f"pump-{index % 7}", "n": index, "rpm": index / 8} for index in range(25_000)
    ]
    assert [json.loads(record.value) for record in records] == expected
    assert {(record.key, record.partition) for record in records} == {(None, 0)}


def test_rows_preserve_order_per_key_in_new_topic(csv_path, broker):
    topic = broker.get_topic("replayed-by-key")
    assert (
        run_farpoint("replay", csv_path, topic, "--key", "pump", "--partitions", 4).returncode == 0
    )
    records = read_records(topic)
    assert len({record.partition for record in records}) > 1
    for pump in range(7):
        pump_records = [record for record in records if record.key == b"pump-%d" % pump]
        assert [json.loads(record.value)["n"] for record in pump_records] == list(
            range(pump, 25_000, 7)
        )


def test_rate_limit_is_not_exceeded(topic):
    lines = "".join(f'{{"n": {index}}}\n' for index in range(21))
    assert run_farpoint("replay", "-", topic, "--rate", 20, stdin=lines).returncode == 0
    timestamps = [record.timestamp for record in read_records(topic)]
    assert len(timestamps) == 21
    assert timestamps[-1] - timestamps[0] >= 900


def test_invalid_row_is_reported_and_other_rows_are_sent(topic):
    result = run_farpoint("replay", "-", topic, stdin="a,b\n1,2\n3,4,5,6\n7,8\n9,10\n")
    assert "Skipped line 3" in result.stderr
    assert [json.loads(record.value)["a"] for record in read_records(topic)] == [1, 7, 9]


def test_record_rejected_by_broker_fails_the_command(make_topic):
    compacted_topic = make_topic(configs={"cleanup.policy": "compact"})
    result = run_farpoint("replay", "-", compacted_topic, stdin="a,b\n1,2\n")
    assert_fails_with(result, "did not accept every record")


@pytest.mark.parametrize(
    ("option", "value"), [("--key", "valve"), ("--rate", "0"), ("--rate", "nan")]
)
def test_invalid_option_creates_no_topic(csv_path, broker, option, value):
    topic = broker.get_topic(f"invalid-{value}")
    assert_fails_with(run_farpoint("replay", csv_path, topic, option, value), value)
    assert create_topic(topic)


def test_partition_count_must_match_existing_topic(csv_path, topic):
    assert_fails_with(
        run_farpoint("replay", csv_path, topic, "--partitions", 3), "partitions=3", "has 1"
    )
