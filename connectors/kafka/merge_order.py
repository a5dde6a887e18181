"""The deterministic order in which the records of a topic's partitions are merged.

Records are ordered by sort key, then by offset. A sort key packs two values into one integer: the
largest timestamp in the record's partition so far, then the partition. Sort keys therefore never
decrease within a partition.
"""

import numpy as np

from farpoint.engine.arrays import Ints

_PARTITION_BITS = 16
_TIME_BITS = 47  # milliseconds up to the year 6429
_MAX_TIME = (1 << _TIME_BITS) - 1
_YEAR_ZERO_MS = -62_167_219_200_000  # the origin of event times, which may precede 1970


def compute_sort_keys(partitions: Ints, timestamps: Ints) -> Ints:
    """Return the records' sort keys, ignoring any earlier records.

    The records of each partition must be in offset order.
    """
    order = np.argsort(partitions, kind="stable")
    times = np.clip(timestamps, 0, _MAX_TIME)
    # With the partition in the high bits, a single running maximum restarts at each partition.
    times[order] = np.maximum.accumulate((partitions << _TIME_BITS | times)[order]) & _MAX_TIME
    return times << _PARTITION_BITS | partitions


def extract_partitions(sort_keys: Ints) -> Ints:
    return sort_keys & ((1 << _PARTITION_BITS) - 1)


def compute_event_time_sort_keys(partitions: Ints, stream_times: Ints) -> Ints:
    """Return sort keys for time windows: a partition's stream time replaces its timestamp."""
    return np.clip(stream_times - _YEAR_ZERO_MS, 0, _MAX_TIME) << _PARTITION_BITS | partitions


def extract_stream_times(sort_keys: Ints) -> Ints:
    """Return the stream times in the results of `compute_event_time_sort_keys`."""
    return (sort_keys >> _PARTITION_BITS) + _YEAR_ZERO_MS
