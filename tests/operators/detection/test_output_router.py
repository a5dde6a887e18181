"""Dead letters, oversized messages, and the detection of aborted results."""

import json
import time
import uuid
from base64 import b64decode
from dataclasses import replace

import pytest
from kafka import KafkaProducer
from msgspec import structs

from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.connectors.kafka.clients import open_client
from farpoint.connectors.kafka.producer import open_publisher
from farpoint.connectors.kafka.topic import Topic
from farpoint.connectors.messages.dead_letters import encode_dead_letter
from farpoint.engine.errors import FarpointError
from farpoint.jobs.streaming.rejection_alert import RejectionAlert
from farpoint.jobs.streaming.topics import prepare_output_topics
from farpoint.operators.detection.commit_verifier import (
    CommitVerifier,
    ResultsLostError,
    make_output_receipt,
)
from farpoint.operators.detection.output_router import OutputRouter
from farpoint.operators.model.job_metrics import JobMetrics
from support.operator_harness import OperatorHarness

MAX_MESSAGE_BYTES = 8_000
SOURCE = {"topic": "in", "partition": 2, "offset": 7, "timestamp": 5}
ROUTER = OutputRouter(
    sink=Topic("unused:1", "out"),
    dead_letter_topic=Topic("unused:1", "dead"),
    max_result_bytes=MAX_MESSAGE_BYTES,
    max_dead_letter_bytes=MAX_MESSAGE_BYTES,
    transaction_timeout_ms=900_000,
)


def reassemble_dead_letter(messages):
    assert all(len(key) + len(value) <= MAX_MESSAGE_BYTES for _, key, value in messages)
    parts = [json.loads(value) for *_, value in messages]
    assert [(part["part"], part["parts"]) for part in parts] == [
        (part_number, len(parts)) for part_number in range(1, len(parts) + 1)
    ]
    return json.loads(b"".join(b64decode(part["piece_base64"]) for part in parts))


def test_dead_letter_contains_complete_message():
    headers = [{"key": "trace", "value": b"\xff"}, {"key": "trace", "value": None}]
    assert json.loads(encode_dead_letter("example", SOURCE, b"\x80", "é".encode(), headers)) == {
        "id": "in:2:7",
        "reason": "example",
        "source": SOURCE,
        "key_base64": "gA==",
        "value": "é",
        "headers": [{"key": "trace", "value_base64": "/w=="}, {"key": "trace", "value": None}],
    }


def test_oversized_dead_letter_is_split():
    source = SOURCE | {"topic": "t" * 249}
    dead_letter = encode_dead_letter(
        "\0" * 10_000, source, b"k" * MAX_MESSAGE_BYTES, b"\0" * 50_000, []
    )
    assert reassemble_dead_letter(ROUTER.route_dead_letters([dead_letter])) == json.loads(
        dead_letter
    )


@pytest.mark.parametrize(
    ("key", "outlier_count", "omitted_fields", "message_key"),
    [("a", 5_000, ["outliers"], "a"), ("é" * 3_000, 1, ["key"], "in:0:1")],
    ids=["outliers", "key"],
)
def test_oversized_result_is_truncated_and_sent_as_dead_letter(
    key, outlier_count, omitted_fields, message_key
):
    result = {"id": "in:0:1", "key": key, "outliers": list(range(outlier_count))}
    results = [("b", b"{}"), (key, json.dumps(result, ensure_ascii=False).encode())]
    unmodified, truncated, *parts = ROUTER.route_results(results)
    assert (unmodified, truncated[:2]) == (("out", "b", b"{}"), ("out", message_key))
    retained = {name: value for name, value in result.items() if name not in omitted_fields}
    assert json.loads(truncated[2]) == retained | {"omitted": omitted_fields}
    dead_letter = reassemble_dead_letter(parts) if len(parts) > 1 else json.loads(parts[0][2])
    assert dead_letter["result"] == result


def test_topic_limits_are_read_and_conflicting_topics_are_rejected(make_topic):
    source = make_topic(configs={"max.message.bytes": "3000000"})
    sink = make_topic(configs={"max.message.bytes": "20000"})
    config = structs.replace(OperatorHarness(1).config, source=source)
    router = prepare_output_topics(config, sink)
    assert router.dead_letter_topic.name == f"{sink.name}.dead-letters"
    assert (router.max_result_bytes, router.max_dead_letter_bytes) == (
        20_000 - 1024,
        6_000_000 - 1024,
    )
    for name in (source.name, sink.name, "a;b"):
        with pytest.raises(FarpointError, match="--dead-letters"):
            prepare_output_topics(structs.replace(config, dead_letters=name), sink)
    with pytest.raises(FarpointError, match="only 500 bytes"):
        prepare_output_topics(config, make_topic(configs={"max.message.bytes": "500"}))


def test_message_is_lost_only_if_aborted_and_never_rewritten(make_topic, caplog):
    sink, now_ms = make_topic(2), int(1000 * time.time())
    with open_client(KafkaProducer, sink, transactional_id=uuid.uuid4().hex) as producer:
        producer.init_transactions()
        for values, end_transaction in (
            ([b"lost", b"rewritten"], producer.abort_transaction),
            ([b"rewritten", b"committed"], producer.commit_transaction),
        ):
            producer.begin_transaction()
            for value in values:
                producer.send(sink.name, value, partition=1)
            producer.flush()
            end_transaction()

    def verify_message(value, accept_loss=False):
        verifier = CommitVerifier(replace(ROUTER, sink=sink), accept_loss=accept_loss)
        receipt = make_output_receipt((sink.name, None, value), now_ms)
        verifier.verify_commit(receipt, now_ms + 3_600_000)

    with pytest.raises(ResultsLostError, match="--accept-loss"):
        verify_message(b"lost")
    for value in (b"rewritten", b"committed", b"deleted by retention"):
        verify_message(value)
    assert "missing" not in caplog.text
    verify_message(b"lost", accept_loss=True)
    assert "Results are missing" in caplog.text


def test_consecutive_rejects_are_reported_once_with_reason(topic):
    printed_lines = []
    alert = RejectionAlert(topic, ColumnOptions(), printed_lines.append)
    for reject_count in (0, 9, 10, 20):
        alert.check_metrics(JobMetrics(reject_streak=reject_count))
    with open_publisher(topic) as producer:
        producer.send([encode_dead_letter("no field `rpm`", SOURCE, None, b"{}", [])])
    for reject_count in (30, 40):
        alert.check_metrics(JobMetrics(reject_streak=reject_count))
    warning, reason = printed_lines
    assert "last 10 messages" in warning
    assert "`rpm`" in reason
