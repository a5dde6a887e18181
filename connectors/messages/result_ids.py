"""The IDs of the job's results, which are the same in every replay."""

from collections.abc import Iterable
from hashlib import blake2b
from itertools import repeat

import msgspec
import numpy as np

from farpoint.connectors.record_batch import NO_ITEM
from farpoint.connectors.source_ids import LATE_FLAG, unpack_items
from farpoint.engine.arrays import Key
from farpoint.engine.results import DetectionResults, Incidents, Windows

DEFAULT_QUERY_NAME = "default"


def build_result_ids(topic: str, results: DetectionResults) -> Iterable[str]:
    """Return `TOPIC:PARTITION:OFFSET[.ITEM]:QUERY[:KIND]` for each result.

    The source is that of a report's record, of an incident's first report, or of a count window's
    last record. A time window has the hash of its key, and its end plus the key's clock offset,
    which is distinct even if the clock jumps back.
    """
    suffixes: Iterable[str] = repeat("")
    if isinstance(results, Windows):
        suffixes = np.where(results.is_partial, ":partial", ":window").tolist()
    elif isinstance(results, Incidents):
        suffixes = np.where(results.is_closed, ":closed", ":open").tolist()
    if results.source_ids is not None:
        source_ids, items = unpack_items(results.source_ids)
        numbers = (source_ids[:, 0] & ~LATE_FLAG).tolist(), source_ids[:, 1].tolist()
        item_texts = ["" if item == NO_ITEM else f".{item}" for item in items.tolist()]
    else:
        assert isinstance(results, Windows)
        assert results.trigger_times is not None
        numbers = list(map(_hash_key, results.keys)), results.trigger_times.tolist()
        item_texts = [""] * len(results.keys)
    queries = results.queries or repeat(DEFAULT_QUERY_NAME)
    arguments = zip(repeat(topic), *numbers, item_texts, queries, suffixes)
    return map("%s:%d:%d%s:%s%s".__mod__, arguments)


def _hash_key(key: Key) -> int:
    """Return a 63-bit hash, because a key may be text of any length and an ID must be short."""
    return int.from_bytes(blake2b(msgspec.json.encode(key), digest_size=8).digest()) >> 1
