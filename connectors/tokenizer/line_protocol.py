"""Transcode InfluxDB line protocol to JSON."""

import numpy as np

from farpoint.connectors.tokenizer.line_protocol_kernels import (
    MAX_EXPANSION,
    MAX_OVERHEAD,
    Cursor,
    transcode_lines,
)
from farpoint.connectors.tokenizer.spans import Spans
from farpoint.engine.jit.pointers import get_array_address


def transcode_line_protocol(messages: Spans) -> Spans:
    """Convert each message to a Telegraf metric, or to an array of them if it has several lines.

    An invalid line in an array is null. The length of a message without a valid line is 0, or -1
    if it has only comments and blank lines.
    """
    capacity = MAX_EXPANSION * int(messages.lengths.sum()) + MAX_OVERHEAD
    output = np.empty(capacity, np.uint8)
    starts, lengths = np.empty((2, len(messages.starts)), np.int64)
    cursor = Cursor(get_array_address(messages.data), get_array_address(output))
    ends = messages.starts + messages.lengths
    transcode_lines(cursor.address, messages.starts, ends, starts, lengths)
    return Spans(output[: cursor.output_position], starts, lengths)
