import time
import uuid
from contextlib import closing

from kafka import KafkaAdminClient, KafkaProducer

from farpoint.connectors.kafka.clients import open_client
from farpoint.connectors.kafka.consumer import get_offset_ranges
from farpoint.connectors.kafka.end_offsets import EndOffsetTracker, find_last_offsets
from support.polling import wait_until


def test_last_offsets_skip_markers_and_aborted_records(make_topic):
    topic = make_topic(3)
    with open_client(KafkaProducer, topic, transactional_id=uuid.uuid4().hex) as producer:
        producer.init_transactions()
        for partitions, finalize in (
            ([0, 0], producer.commit_transaction),
            ([0] * 40 + [1], producer.abort_transaction),
        ):
            producer.begin_transaction()
            for partition in partitions:
                producer.send(topic.name, b"{}", partition=partition)
            producer.flush()
            finalize()
    assert wait_until(
        lambda: [len(offsets) for offsets in get_offset_ranges(topic).values()] == [44, 2, 0]
    )
    assert find_last_offsets(topic) == [1, -1, -1]
    tracker = EndOffsetTracker(topic)
    assert tracker.poll([1, -1, -1], since_seconds=time.time()) == [43, 1, -1]
    assert tracker.poll([1, -1, -1], since_seconds=time.time()) == [1, -1, -1]
    tracker.close()


def test_tracker_finds_added_partition(topic):
    with closing(EndOffsetTracker(topic, includes_open_transactions=True)) as tracker:
        assert tracker.poll([-1], since_seconds=time.time()) == [-1]
        with open_client(KafkaAdminClient, topic) as admin:
            admin.create_partitions({topic.name: 2})
        assert wait_until(lambda: tracker.poll([-1, -1], since_seconds=time.time())) == [-1, -1]
