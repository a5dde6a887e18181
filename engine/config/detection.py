"""A command's detection options: the shared settings, named queries and the incident gap.

The user's options become `Settings`, then `ResolvedSettings`, then the kernels' `QueryTable`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from farpoint.engine.config.durations import to_milliseconds
from farpoint.engine.config.queries import Options, merge_query_settings, validate_queries
from farpoint.engine.config.settings import DEFAULT_INCIDENT_GAP, Settings
from farpoint.engine.config.validation import validate_count
from farpoint.engine.errors import FarpointError


class QueryOptions(NamedTuple):
    """Options as the user wrote them, to which later control messages are applied."""

    shared: Options
    queries: Mapping[str, Options]  # each query's overrides


class DetectionConfig(NamedTuple):
    settings: Settings
    queries: dict[str, Settings] | None
    query_options: QueryOptions | None  # set together with `queries`
    incident_gap: int | None  # records or milliseconds; None for each query's window
    merge_lateness_ms: int | None  # with count windows: the wait for other partitions

    @property
    def min_classified_count(self) -> int:
        """The number of records that precede the first result."""
        queries = [query.resolve() for query in (self.settings, *(self.queries or {}).values())]
        return min(query.k + 1 if query.timed else query.warmup for query in queries)


def build_detection_config(
    options: Options, query_overrides: Mapping[str, Options] | None, incident_gap: int | str | None
) -> DetectionConfig:
    """Validate the options. Lengths are counts, or durations as text, and None is a default."""
    shared: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    all_options = (shared, *(query_overrides or {}).values())
    merge_lateness_ms = None
    if "lateness" in shared and not any(
        isinstance(values.get("window"), str) for values in all_options
    ):
        merge_lateness_ms = to_milliseconds("lateness", shared.pop("lateness"))
        validate_count("lateness", merge_lateness_ms, minimum=0)
    settings, queries = merge_query_settings(shared, query_overrides or {})
    validate_queries(settings, queries)
    gap = _parse_incident_gap(incident_gap, settings.timed)
    if query_overrides is None:
        return DetectionConfig(settings, None, None, gap, merge_lateness_ms)
    return DetectionConfig(
        settings, queries, QueryOptions(shared, query_overrides), gap, merge_lateness_ms
    )


def _parse_incident_gap(gap: int | str | None, is_timed: bool) -> int | None:
    if gap is None:
        return None if is_timed else DEFAULT_INCIDENT_GAP
    if is_timed and isinstance(gap, int):
        raise FarpointError(
            f"incident_gap={gap} has no unit, but the window is a duration. Write it as 30s."
        )
    if isinstance(gap, str):
        if not is_timed:
            raise FarpointError(
                f"incident_gap={gap!r} needs time windows. Set it to a number of records."
            )
        gap = to_milliseconds("incident_gap", gap)
    validate_count("incident_gap", gap)
    return gap
