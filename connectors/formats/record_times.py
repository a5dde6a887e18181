"""Read the timestamp field of a format."""

import numpy as np

from farpoint.connectors.columns.timestamps import parse_timestamps
from farpoint.connectors.parsing.numeric_times import convert_numbers
from farpoint.connectors.record_batch import NO_TIME
from farpoint.connectors.tokenizer.json_tokens import JsonTokens, decode_texts
from farpoint.connectors.tokenizer.token_kinds import STRING
from farpoint.engine.arrays import Floats, Ints


def convert_epoch_times(numbers: Floats, unit_ms: float | None = None) -> Ints:
    """Return epoch milliseconds, or `NO_TIME`. The default unit depends on the magnitude."""
    times, _, is_valid = convert_numbers(numbers, unit_ms, is_compact=False)
    return np.where(is_valid, times, NO_TIME)


def read_times(tokens: JsonTokens, time_tokens: Ints) -> Ints:
    """Return epoch milliseconds, or `NO_TIME` for an absent or invalid timestamp."""
    times = convert_epoch_times(tokens.numbers[time_tokens])
    if len(rows := np.flatnonzero(tokens.kinds[time_tokens] == STRING)):
        distinct, codes = tokens.get_texts(time_tokens[rows])
        distinct_times, reasons = parse_timestamps(decode_texts(distinct), None)
        distinct_times[list(reasons)] = NO_TIME
        times[rows] = distinct_times[codes]
    return times
