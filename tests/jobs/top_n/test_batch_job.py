"""`farpoint top kafka://…` on a real broker and a real Flink."""

import gzip
import json
import re
import threading
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from kafka import KafkaProducer

from farpoint.connectors.kafka.clients import open_client
from farpoint.connectors.kafka.consumer import get_offset_ranges, read_records
from farpoint.connectors.kafka.offset_ranges import (
    format_offsets,
    parse_topic_range,
    resolve_topic_range,
)
from farpoint.engine.errors import FarpointError
from support.cli import assert_fails_with, run_farpoint
from support.mixed_messages import MIXED_OPTIONS, compute_mixed_ranking, generate_mixed_messages
from support.polling import wait_until
from support.reference.mixed_type_ranking import expected_ranking, printed, pump_rows

ONE_HOUR_AGO_MS = 1000 * (int(time.time()) - 3600)
COMPACTION_CONFIGS = {
    "cleanup.policy": "compact",
    "segment.ms": "200",
    "min.cleanable.dirty.ratio": "0",
}
RANKING_OPTIONS = ("--key", "pump", "-n", 12, "-k", 3)


def format_iso_time(time_ms):
    return datetime.fromtimestamp(time_ms / 1000, UTC).isoformat()


def send_rows(producer, topic, rows, partition, **options):
    for row in rows:
        value, key = json.dumps(row).encode(), str(row.get("id", "")).encode()
        producer.send(topic.name, value, key, partition=partition, **options)
    producer.flush()


@pytest.fixture(scope="module", autouse=True)
def _redirect_logs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.mark.flink
def test_time_range_of_shuttle_topic_matches_file_ranking(shared_data_directory, make_topic):
    path, topic = shared_data_directory / "batch/shuttle.csv.gz", make_topic(3)
    with gzip.open(path) as file:
        points = np.loadtxt(file, delimiter=",").tolist()
    rows = [{f"c{index}": value for index, value in enumerate(row, 1)} for row in points]
    extreme_rows = [dict.fromkeys(rows[0], 1e6)] * 7
    with open_client(KafkaProducer, topic, linger_ms=50, batch_size=1 << 18) as producer:
        for partition in range(3):
            partition_rows = rows[20_000 * partition : 20_000 * (partition + 1)]
            for step, segment in enumerate([extreme_rows, partition_rows, extreme_rows]):
                send_rows(
                    producer, topic, segment, partition, timestamp_ms=ONE_HOUR_AGO_MS + 1000 * step
                )
    since, until = format_iso_time(ONE_HOUR_AGO_MS + 1000), format_iso_time(ONE_HOUR_AGO_MS + 2000)
    run = run_farpoint("top", topic, "--key", "none", "--since", since, "--until", until)
    results, expected = printed(run), printed(run_farpoint("top", path))
    for result in expected:
        partition, index = divmod(result["position"], 20_000)
        result["source"] = {"topic": topic.name, "partition": partition, "offset": 7 + index}
        result["time"] = ONE_HOUR_AGO_MS + 1000
    assert results == expected
    assert [round(results[rank]["score"], 6) for rank in (0, 29)] == [0.952480, 0.287500]
    assert "--offsets 0:7-20007,1:7-20007,2:7-18007\n" in run.stderr


@pytest.mark.flink
def test_each_key_of_mixed_topic_is_ranked_in_its_own_columns(make_topic):
    messages, topic = generate_mixed_messages(300, seed=1), make_topic(2)
    with open_client(KafkaProducer, topic) as producer:
        send_rows(producer, topic, messages[:200], 0)
        send_rows(producer, topic, messages[200:], 1)
    run = run_farpoint("top", topic, *MIXED_OPTIONS.split(), "-n", 12, "-k", 3)
    sources = [
        {"topic": topic.name, "partition": index // 200, "offset": index % 200}
        for index in range(len(messages))
    ]
    assert printed(run) == compute_mixed_ranking(messages, sources, n=12, k=3)
    filtered_count = sum(item["site"] == "b" for message in messages for item in message["r"])
    assert f"{filtered_count} filtered by --where" in run.stderr


def write_compacted_partitions(topic, producer):
    """Write compaction gaps to partition 0, and invalid messages to partition 1."""
    rows = pump_rows(300, seed=0)
    send_rows(producer, topic, rows[:100], 0)
    send_rows(producer, topic, [row | {"rpm": 1000} for row in rows[100:]], 0)
    send_rows(producer, topic, rows[100:], 0)
    time.sleep(0.3)  # only a closed segment is compacted
    send_rows(producer, topic, pump_rows(1, seed=1), 0)
    assert wait_until(lambda: len(read_records(topic)) == 301, 90)
    send_rows(
        producer, topic, [*pump_rows(200, seed=2), rows[0] | {"id": "one", "pump": "rare"}], 1
    )
    for index, invalid_value in enumerate([b"not json", None, b'{"rpm": "high"}']):
        producer.send(topic.name, invalid_value, b"invalid-%d" % index, partition=1)
    producer.flush()


def write_transactional_partitions(topic, producer):
    """End partition 2 with an abort marker, and partition 1 with an open transaction."""
    producer.init_transactions()
    extreme_rows = [row | {"rpm": 1000} for row in pump_rows(20, seed=3)]
    for rows, is_committed in [(pump_rows(200, seed=4), True), (extreme_rows, False)]:
        producer.begin_transaction()
        send_rows(producer, topic, rows, 2)
        producer.commit_transaction() if is_committed else producer.abort_transaction()
    assert wait_until(lambda: get_offset_ranges(topic)[2].stop == 222)
    producer.begin_transaction()
    send_rows(producer, topic, extreme_rows, 1)


def write_until_stopped(topic, producer, stop_event):
    for row in pump_rows(20_000, seed=5):
        if stop_event.wait(0.05):
            break
        send_rows(producer, topic, [row], 3)


@pytest.fixture(scope="module")
def edge_case_run(broker, make_topic):
    """Rank a topic with gaps, transactions, a growing partition (3) and an empty one (4)."""
    topic, sink = make_topic(5, COMPACTION_CONFIGS), broker.get_topic(f"top-{uuid.uuid4().hex}")
    transaction_config = {"transactional_id": uuid.uuid4().hex, "transaction_timeout_ms": 600_000}
    with (
        open_client(KafkaProducer, topic) as plain_producer,
        open_client(KafkaProducer, topic, **transaction_config) as transactional_producer,
    ):
        write_compacted_partitions(topic, plain_producer)
        write_transactional_partitions(topic, transactional_producer)
        send_rows(plain_producer, topic, pump_rows(5, seed=6), 3)
        stop_event = threading.Event()
        writer = threading.Thread(
            target=write_until_stopped, args=(topic, plain_producer, stop_event)
        )
        writer.start()
        try:
            run = run_farpoint("top", topic, sink, *RANKING_OPTIONS, "--parallelism", 2)
        finally:
            stop_event.set()
            writer.join()
        transactional_producer.commit_transaction()
    assert run.returncode == 0, run.stderr
    offsets = re.search(r"--offsets (\S+)", run.stderr)[1]
    output_records = read_records(sink)
    results = sorted(
        (json.loads(record.value) for record in output_records), key=lambda result: result["key"]
    )
    return SimpleNamespace(
        topic=topic, run=run, offsets=offsets, output_records=output_records, results=results
    )


@pytest.mark.flink
def test_topic_with_edge_cases_matches_brute_force(edge_case_run):
    offsets_match = re.fullmatch(r"0:0-501,1:0-204,2:0-222,3:0-(\d+)", edge_case_run.offsets)
    end_offsets = [501, 201, 222, int(offsets_match[1])]
    assert get_offset_ranges(edge_case_run.topic)[3].stop > end_offsets[3]
    records = [
        record
        for record in read_records(edge_case_run.topic)
        if record.offset < end_offsets[record.partition]
    ]
    records.sort(key=lambda record: (record.partition, record.offset))
    sources = [
        {"topic": record.topic, "partition": record.partition, "offset": record.offset}
        for record in records
    ]
    rows = [json.loads(record.value) for record in records]
    columns = {"numbers": ["rpm", "temp", "volts"], "texts": ["mode"]}
    expected = expected_ranking(rows, sources, key="pump", **columns, n=12, k=3)
    for result in expected:
        result["time"] = records[sources.index(result["source"])].timestamp
    assert edge_case_run.results == expected
    distinct_scores = {(result["key"], result["score"]) for result in edge_case_run.results}
    assert len(distinct_scores) < 50  # of 60 results, so ties are covered
    assert f"{len(rows):,} records, 6 keys, 60 ranked" in edge_case_run.run.stderr


@pytest.mark.flink
def test_output_topic_is_keyed_and_stdout_is_empty(edge_case_run):
    assert all(
        record.key.decode() == json.loads(record.value)["key"]
        for record in edge_case_run.output_records
    )
    assert not edge_case_run.run.stdout


@pytest.mark.flink
def test_skipped_messages_and_keys_are_counted_and_logged(edge_case_run):
    assert "3 messages skipped" in edge_case_run.run.stderr
    assert "Skipped 1 key with 1 record" in edge_case_run.run.stderr
    log_path = Path(re.search(r"^(.*) lists the errors", edge_case_run.run.stderr, re.MULTILINE)[1])
    assert "Skipped partition 1, offset 202" in log_path.read_text()


@pytest.mark.flink
def test_printed_offsets_reproduce_the_ranking(edge_case_run):
    rerun = run_farpoint(
        "top", edge_case_run.topic, *RANKING_OPTIONS, "--offsets", edge_case_run.offsets
    )
    assert printed(rerun) == edge_case_run.results


@pytest.fixture(scope="module")
def small_topic(make_topic):
    """Three partitions with 150, 10 and 0 records, whose timestamps are one second apart."""
    topic = make_topic(3)
    with open_client(KafkaProducer, topic) as producer:
        for index, row in enumerate(pump_rows(160, seed=7)):
            timestamp_ms = ONE_HOUR_AGO_MS + 1000 * (index % 150)
            send_rows(producer, topic, [row], index // 150, timestamp_ms=timestamp_ms)
    return topic


@pytest.mark.parametrize(
    ("offsets", "since", "until", "expected"),
    [
        (None, None, None, "0:0-150,1:0-10"),
        ("5-20", None, None, "0:5-20,1:5-10"),
        ("1:-4", None, None, "1:0-4"),
        ("0:140-, 8-", None, None, "0:140-150,1:8-10"),
        ("0:10-,2:0-0", None, None, "0:10-150"),
        (None, format_iso_time(ONE_HOUR_AGO_MS + 20_000), None, "0:20-150"),
        (None, "1960-01-01", format_iso_time(ONE_HOUR_AGO_MS + 4_500), "0:0-5,1:0-5"),
    ],
)
def test_offsets_and_times_resolve_to_ranges(small_topic, offsets, since, until, expected):
    ranges = resolve_topic_range(small_topic, parse_topic_range(offsets, since, until))
    assert format_offsets(ranges) == expected


@pytest.mark.parametrize("since", ["1970-01-02", "1970-01-02T00:00", "1970-01-02T09:00+09:00"])
def test_time_without_zone_is_utc(since, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        actual = parse_topic_range(None, since, None).since_ms
    time.tzset()
    assert actual == 86_400_000


@pytest.mark.parametrize(
    ("offsets", "since", "until", "expected_substring"),
    [
        ("0:5", None, None, "not a range"),
        ("9-5", None, None, "ends before"),
        ("0:1-2,0:3-4", None, None, "two ranges"),
        ("3:0-1", None, None, "no partition 3"),
        ("1:0-11", None, None, "has offsets 0-10"),
        ("0-1", "2026-01-01", None, "cannot be combined"),
        (None, "03/04/26", None, "not a time"),
        (None, "2026-02-01", "2026-01-01", "not before"),
    ],
)
def test_invalid_range_is_rejected(small_topic, offsets, since, until, expected_substring):
    with pytest.raises(FarpointError, match=expected_substring):
        resolve_topic_range(small_topic, parse_topic_range(offsets, since, until))


@pytest.mark.flink
@pytest.mark.parametrize(
    ("options", "expected_substring"),
    [
        ("--offsets 2:-", "the input has 0"),
        ("--offsets 1:0-5", "needs at least 6"),
        ("", "--key none"),
        ("--key none --memory 0.000001", "too large"),
        ("--key none --metric cosine --columns rpm,mode", "text"),
        ("--key none {topic}", "both"),
    ],
)
def test_invalid_options_fail_before_flink_starts(small_topic, options, expected_substring):
    assert_fails_with(
        run_farpoint("top", small_topic, *options.format(topic=small_topic).split()),
        expected_substring,
    )
