import json
import signal
import time
import uuid
from operator import attrgetter

import numpy as np
import pytest

from farpoint.connectors.files.input_file import open_input_file
from farpoint.connectors.kafka.admin import get_topic_configs
from farpoint.connectors.kafka.consumer import read_records
from farpoint.connectors.kafka.producer import open_publisher
from farpoint.connectors.kafka.recording_format import BinaryPayload, RecordedMessage
from support.cli import assert_fails_with, run_farpoint, start_command
from support.fake_schema_registry import make_record_schema, run_schema_registry
from support.polling import wait_until

OLD_TIMESTAMP_MS = 1_500_000_000_000
DETECTION_OPTIONS = ("--radius=0.6", "-k4", "--window=60", "--slide=7")


def generate_messages():
    """Yield 3 partitions with equal and out-of-order timestamps. Odd offsets have no key."""
    rng = np.random.default_rng(3)
    for offset in range(900):
        partition, value = int(rng.integers(3)), json.dumps({"x": rng.normal(), "y": rng.normal()})
        key = None if offset % 2 else f"pump-{partition}"
        yield RecordedMessage(
            partition, offset, OLD_TIMESTAMP_MS + offset // 4 + int(rng.integers(3)), key, value
        )
    headers = (("trace", "é"), ("trace", BinaryPayload(b"\xfe")))
    yield RecordedMessage(
        1, 900, OLD_TIMESTAMP_MS, BinaryPayload(b"\xff"), BinaryPayload(b"\x80\n"), headers
    )
    yield RecordedMessage(2, 901, OLD_TIMESTAMP_MS, None, None)


def read_sorted_messages(topic):
    get_fields = attrgetter("partition", "offset", "timestamp", "key", "value", "headers")
    return sorted(map(get_fields, read_records(topic)))


def read_recorded_values(path):
    with open_input_file(str(path)) as input_file:
        return [message.value for batch in input_file.recording.iter_entries() for message in batch]


def run_successfully(*arguments, **kwargs):
    result = run_farpoint(*arguments, **kwargs)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def original_topic(make_topic):
    topic = make_topic(3, {"retention.ms": "-1"})
    with open_publisher(topic) as publisher:
        publisher.send_recorded(list(generate_messages()), 0)
    return topic


@pytest.fixture(scope="module")
def recording_path(original_topic, tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "readings.jsonl.gz"
    result = run_successfully("record", original_topic, path, "--bounded")
    assert "902 messages recorded" in result.stderr
    return path


@pytest.fixture(scope="module")
def replayed_topic(broker, recording_path):
    topic = broker.get_topic(f"replayed-{uuid.uuid4().hex}")
    run_successfully("replay", recording_path, topic)
    return topic


def test_replay_into_new_topic_preserves_and_retains_messages(original_topic, replayed_topic):
    actual = read_sorted_messages(replayed_topic)
    assert actual == read_sorted_messages(original_topic)
    headers = [("trace", "é".encode()), ("trace", b"\xfe")]
    assert (OLD_TIMESTAMP_MS, b"\xff", b"\x80\n", headers) in [message[2:] for message in actual]
    assert actual[-1][3:5] == (None, None)
    assert get_topic_configs(replayed_topic)["retention.ms"] == "-1"


@pytest.mark.flink
def test_run_on_replayed_topic_matches_detect_on_recording(
    original_topic, recording_path, replayed_topic, topic, tmp_path
):
    def sort_by_key(reports, source):
        assert {report["source"].pop("topic") for report in reports} == {source.name}
        field_names = ("key", "position", "cause", "score", "neighbors", "values", "source")
        return sorted(
            ([report[name] for name in field_names] for report in reports),
            key=lambda row: row[0] or "",
        )

    detect_output = run_successfully(
        "detect", recording_path, *DETECTION_OPTIONS
    ).stdout.splitlines()
    run_successfully(
        "run", replayed_topic, topic, *DETECTION_OPTIONS, "--bounded", "--state-dir", tmp_path
    )
    expected = sort_by_key(list(map(json.loads, detect_output)), original_topic)
    assert (
        sort_by_key([json.loads(record.value) for record in read_records(topic)], replayed_topic)
        == expected
    )
    assert len({row[-1]["partition"] for row in expected if row[0] is None}) == 3


@pytest.mark.parametrize("partition_count", [1, 4])
def test_replay_into_existing_topic_shifts_timestamps_and_preserves_order(
    recording_path, make_topic, partition_count, tmp_path
):
    topic = make_topic(partition_count)
    assert "Timestamps are shifted" in run_successfully("replay", recording_path, topic).stderr
    assert min(record.timestamp for record in read_records(topic)) > (time.time() - 3600) * 1000
    run_successfully("record", topic, tmp_path / "rerecorded", "--bounded")
    assert read_recorded_values(tmp_path / "rerecorded") == read_recorded_values(recording_path)


@pytest.mark.parametrize(
    ("partition_count", "configs", "expected_substring"),
    [
        (2, {}, "would change its order"),
        (3, {"retention.ms": "100"}, "retention"),
        (3, {"message.timestamp.type": "LogAppendTime"}, "LogAppendTime"),
    ],
)
def test_replay_rejects_topic_that_would_reorder_or_delete_messages(
    recording_path, make_topic, partition_count, configs, expected_substring
):
    topic = make_topic(partition_count, configs)
    assert_fails_with(run_farpoint("replay", recording_path, topic), expected_substring)
    assert read_records(topic) == []


def test_interrupted_recording_is_complete_and_never_overwritten(topic, tmp_path):
    path = tmp_path / "live.jsonl"
    with start_command("record", topic, path, temporary_directory=tmp_path) as recorder:
        assert "Recording" in recorder.stderr.readline()
        with open_publisher(topic) as publisher:
            publisher.send([b"%d" % index for index in range(30_000)])
        assert wait_until(lambda: path.stat().st_size > 1_000)
        recorder.send_signal(signal.SIGINT)
        message_count = int(recorder.communicate(timeout=60)[1].split()[0].replace(",", ""))
    assert recorder.returncode == 0
    assert_fails_with(run_farpoint("record", topic, path, "--bounded"), "exists")
    assert read_recorded_values(path) == list(map(str, range(message_count)))


def test_avro_recording_includes_its_schemas(topic, tmp_path):
    with run_schema_registry() as registry, open_publisher(topic) as publisher:
        publisher.send([registry.register(make_record_schema(rpm="double"))({"rpm": 1.5})])
        publisher.flush()
        run_successfully(
            "record", topic, tmp_path / "avro", "--bounded", "--schema-registry", registry.url
        )
    with open_input_file(str(tmp_path / "avro")) as input_file:
        assert [batch.points.tolist() for batch in input_file.read_records().batches] == [[[1.5]]]


def test_replay_speed_follows_time_column(topic):
    rows = "at,x\n2024-04-23 10:00,1\nsoon,2\n2024-04-23 10:01,3\n2024-04-23 09:00,4\n"
    run_successfully("replay", "-", topic, "--time=at", "--speed=60", stdin=rows)
    records = read_records(topic)
    assert [json.loads(record.value)["x"] for record in records] == [1, 2, 3, 4]
    assert records[2].timestamp - records[0].timestamp >= 700
    assert_fails_with(run_farpoint("replay", "-", topic, "--speed=60", stdin=rows), "--time")
