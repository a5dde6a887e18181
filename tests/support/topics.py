"""Read a job's output topics."""

import json

from farpoint.connectors.kafka.consumer import read_records
from farpoint.jobs.streaming.topics import get_dead_letter_topic


def read_results(topic):
    """Return the JSON value of each committed message."""
    return [json.loads(record.value) for record in read_records(topic)]


def read_dead_letters(sink):
    """Return the messages of the default dead-letter topic of `sink`."""
    return read_results(get_dead_letter_topic(None, sink))
