"""The configuration of the top-n batch job, and the validation of a ranking's input."""

import math
from collections.abc import Sequence
from typing import ClassVar

import msgspec

from farpoint.connectors.columns.selection import TextRule
from farpoint.connectors.kafka.topic import Topic
from farpoint.connectors.messages.message_schema import MessageSchema
from farpoint.connectors.text import format_names
from farpoint.engine.config.settings import Metric, validate_columns
from farpoint.engine.config.top_n import TopSettings
from farpoint.engine.errors import FarpointError


class TopNJobConfig(msgspec.Struct, frozen=True, kw_only=True):
    """The configuration that every worker of the top-n job receives."""

    source: Topic
    ranges: dict[int, range]  # the offsets to read, for every partition
    schema: MessageSchema
    settings: TopSettings
    bucket_count: int
    memory_limit_bytes: int  # per worker
    shard_count: ClassVar[int] = 1

    def __post_init__(self) -> None:
        validate_memory_limit(self.memory_limit_bytes)

    @property
    def partition_count(self) -> int:
        return len(self.ranges)

    @property
    def metric(self) -> Metric:
        return get_point_metric(self.settings)


def get_point_metric(settings: TopSettings) -> Metric:
    """Return the metric by which rows are validated. Levenshtein's text codes are always valid."""
    return "euclidean" if settings.metric == "levenshtein" else settings.metric


def get_text_rule(settings: TopSettings) -> TextRule:
    """Return which text columns may be selected for `settings.metric`."""
    if settings.metric == "levenshtein":
        return "only"
    return "named" if settings.metric in ("cosine", "haversine") else "categories"


def validate_ranking_columns(
    settings: TopSettings, columns: Sequence[str], text_column_count: int
) -> None:
    """Raise `FarpointError` if `settings.metric` does not support `columns`."""
    if settings.metric != "levenshtein":
        validate_columns(settings.metric, len(columns), text_column_count)
    elif len(columns) != 1:
        raise FarpointError(
            f"metric='levenshtein' requires one text column, but {len(columns)} are selected. "
            f"Pass one of {format_names(columns)} to --columns."
        )


def validate_record_count(record_count: int, k: int) -> None:
    """Raise `FarpointError` unless a record can have `k` neighbors."""
    if record_count <= k:
        raise FarpointError(
            f"Ranking with k={k} needs at least {k + 1} valid records, but the input has "
            f"{record_count}. Lower -k, or provide more records."
        )


def validate_memory_limit(limit_bytes: float) -> None:
    """Raise `FarpointError` unless `limit_bytes` is positive and finite."""
    if not 0 < limit_bytes < math.inf:
        raise FarpointError(
            f"The memory limit, {limit_bytes!r} bytes, is not a positive, finite number. "
            "Pass the available memory in GiB to --memory."
        )
