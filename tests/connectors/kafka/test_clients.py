import json
import socket
import time

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition

from farpoint.connectors.kafka.admin import create_topic, describe_topic
from farpoint.connectors.kafka.clients import open_client
from farpoint.connectors.kafka.consumer import (
    get_offset_ranges,
    open_consumer,
    read_batches,
    read_ranges,
    read_records,
)
from farpoint.connectors.kafka.producer import open_publisher
from farpoint.engine.errors import FarpointError
from support.cli import assert_fails_with, run_farpoint, start_command
from support.polling import wait_until


def publish_messages(topic, values, keys=None):
    with open_publisher(topic) as publisher:
        publisher.send(values, keys)


def read_values(topic):
    return [record.value for record in read_records(topic)]


def test_create_topic_leaves_existing_topic_unchanged(broker):
    topic = broker.get_topic("created-twice")
    assert create_topic(topic, partition_count=3)
    assert not create_topic(topic, partition_count=5)
    assert describe_topic(topic).partitions == [0, 1, 2]
    assert get_offset_ranges(topic) == {0: range(0), 1: range(0), 2: range(0)}
    assert read_records(topic) == []


def test_only_committed_records_are_read(topic):
    with open_client(KafkaProducer, topic, transactional_id=topic.name) as producer:
        producer.init_transactions()
        finalizers = {
            b"committed": producer.commit_transaction,
            b"aborted": producer.abort_transaction,
            b"open": lambda: None,
        }
        for value, finalize in finalizers.items():
            producer.begin_transaction()
            producer.send(topic.name, value).get()
            finalize()
        assert read_values(topic) == [b"committed"]
        producer.abort_transaction()


def test_bounded_read_ignores_later_records(topic):
    publish_messages(topic, [b"%d" % index for index in range(25_000)])
    batches = read_batches(topic)
    first_batch_size = len(next(batches))
    publish_messages(topic, [b"later"])
    assert first_batch_size + sum(map(len, batches)) == 25_000


def test_reading_starts_at_the_first_retained_record(topic):
    publish_messages(topic, [b"0", b"1", b"2"])
    with open_client(KafkaAdminClient, topic) as admin:
        admin.delete_records({TopicPartition(topic.name, 0): 2})
    assert read_values(topic) == [b"2"]


def test_read_ranges_yields_only_the_requested_offsets(make_topic):
    topic = make_topic(3)
    with open_client(KafkaProducer, topic) as producer:
        for index in range(30):
            producer.send(topic.name, b"{}", partition=index % 3)
    with open_consumer(topic) as consumer:
        batches = read_ranges(consumer, topic, {0: range(2, 4), 1: range(5, 5), 2: range(9, 10)})
        actual = [(message.partition, message.offset) for batch in batches for message in batch]
    assert sorted(actual) == [(0, 2), (0, 3), (2, 9)]


def test_read_ranges_times_out_without_progress(topic):
    publish_messages(topic, [b"0"])
    with open_consumer(topic) as consumer, pytest.raises(FarpointError, match="no progress"):
        list(read_ranges(consumer, topic, {0: range(2)}, timeout_seconds=1))


def test_read_ranges_timeout_excludes_time_spent_by_caller(topic):
    publish_messages(topic, [b"0"])
    with open_consumer(topic) as consumer:
        batches = read_ranges(consumer, topic, {0: range(2)}, timeout_seconds=2)
        assert [message.value for message in next(filter(None, batches))] == [b"0"]
        time.sleep(2.5)
        assert next(batches) == []
        publish_messages(topic, [b"1"])
        assert [message.value for batch in batches for message in batch] == [b"1"]


def test_follow_raises_when_topic_is_deleted(topic, monkeypatch):
    monkeypatch.setattr("farpoint.connectors.kafka.consumer.TOPIC_CHECK_INTERVAL_SECONDS", 0.5)
    batches = read_batches(topic, follow=True)
    assert next(batches) == []
    with open_client(KafkaAdminClient, topic) as admin:
        admin.delete_topics([topic.name])
    with pytest.raises(FarpointError, match="does not exist"):
        wait_until(lambda: next(batches))


@pytest.mark.parametrize("codec", ["gzip", "lz4", "snappy", "zstd"])
def test_compressed_topics_are_read(make_topic, codec):
    topic = make_topic(configs={"compression.type": codec})
    publish_messages(topic, [b"reading " * 50] * 20)
    assert read_values(topic) == [b"reading " * 50] * 20


def test_key_partitioning_matches_default_partitioner(make_topic):
    farpoint_topic, reference_topic = make_topic(5), make_topic(5)
    keys = [f"pümp-{index}" for index in range(40)]
    publish_messages(farpoint_topic, [b"{}"] * 40, keys)
    with open_client(KafkaProducer, reference_topic) as producer:
        for key in keys:
            producer.send(reference_topic.name, b"{}", key.encode())
    actual, expected = (
        {record.key: record.partition for record in read_records(topic)}
        for topic in (farpoint_topic, reference_topic)
    )
    assert actual == expected
    assert len(set(actual.values())) == 5


def test_record_rejected_by_broker_raises(make_topic):
    compacted_topic = make_topic(configs={"cleanup.policy": "compact"})  # requires keys
    with pytest.raises(FarpointError, match="did not accept every record: 0 were acknowledged"):
        publish_messages(compacted_topic, [b"{}"])


def test_oversized_record_stops_sending(topic):
    with pytest.raises(FarpointError, match=r"2 were acknowledged.*TooLarge"):
        publish_messages(topic, [b"1", b"2", b"x" * (2 << 20), b"4"])
    assert read_values(topic) == [b"1", b"2"]


def test_tail_prints_one_message_per_line(topic):
    publish_messages(topic, [b'{"a": 1}', b'{\r\n "a": 2\n}', None], ["x", "y", "z"])
    lines = run_farpoint("tail", topic, "--bounded").stdout.splitlines()
    assert [json.loads(line) for line in lines] == [{"a": 1}, {"a": 2}, None]


def test_tail_follows_from_the_last_records(topic, tmp_path):
    publish_messages(topic, [b"1", b"2"])
    with start_command("tail", topic, "--last", 1, temporary_directory=tmp_path) as process:
        assert process.stdout.readline() == "2\n"
        publish_messages(topic, [b"3"])
        assert process.stdout.readline() == "3\n"


def test_missing_topic_is_reported_and_not_created(broker):
    create_topic(broker.get_topic("temperatures"))
    for _ in range(2):
        result = run_farpoint("tail", broker.get_topic("temperature"))
        assert_fails_with(result, "'temperature' does not exist", "Did you mean 'temperatures'?")


def test_unreachable_broker_is_reported():
    with socket.socket() as unused_socket:  # bound but not listening
        unused_socket.bind(("127.0.0.1", 0))
        servers = f"127.0.0.1:{unused_socket.getsockname()[1]}"
        result = run_farpoint("tail", f"kafka://{servers}/readings")
    assert_fails_with(result, f"broker at {servers} is unreachable", "farpoint sandbox")
