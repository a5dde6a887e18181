"""The counters and gauges that the jobs report."""

from typing import NamedTuple, Self

import msgspec

REJECTION_ALERT_THRESHOLD = 10  # consecutive rejected messages that trigger an alert


class JobMetrics(NamedTuple):
    """The streaming job's metrics. The field names are the public names of the Flink gauges."""

    # Cumulative since the job's first run.
    records: int = 0
    rejected: int = 0
    filtered: int = 0
    results: int = 0
    late: int = 0
    expired_keys: int = 0
    unjudged: int = 0  # unclassified records
    # Cumulative since the worker started.
    distances: int = 0
    engine_ms: int = 0
    # Current values.
    keys: int = 0
    warming_keys: int = 0
    waiting: int = 0
    reject_streak: int = 0  # messages rejected since the last batch with a valid message
    open_buckets: int = 0
    ended_buckets: int = 0


class TopNMetrics(msgspec.Struct):
    """The counters of a top-n job. Adding two instances sums each field."""

    record_count: int = 0
    rejected_count: int = 0
    filtered_count: int = 0
    key_count: int = 0
    small_key_count: int = 0  # keys with k records or fewer
    unranked_count: int = 0  # the records of those keys
    result_count: int = 0
    distance_count: int = 0

    def __add__(self, other: Self) -> Self:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return type(self)(*map(sum, pairs))
