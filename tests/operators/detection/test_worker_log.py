"""Workers log rejections and notices for a client to read."""

from farpoint.connectors.kafka.topic import Topic
from farpoint.operators.detection.worker_log import RejectionLog, log_notices, read_notices
from farpoint.operators.model.events import Chunk


def add_chunks(log, chunk_count, rejected_count, valid_count):
    for _ in range(chunk_count):
        log.add_chunk(Chunk(None, [], [], rejected_count, valid_count), Topic("unused:1", "dead"))


def test_majority_of_rejections_is_logged_at_each_tenfold_increase(caplog):
    log = RejectionLog()
    add_chunks(log, 1000, rejected_count=1, valid_count=3)
    assert caplog.records == []
    add_chunks(log, 100, rejected_count=3, valid_count=1)
    assert [record.args[:2] for record in caplog.records] == [(12, 4), (120, 40)]


def test_notices_are_read_once_and_incomplete_lines_are_ignored(caplog):
    notices = ['Using the new column a"\n\\\x01é.', "Second."]
    log_notices([*notices, notices[0]])
    assert read_notices(caplog.text + caplog.text.splitlines()[1][:-3]) == notices
