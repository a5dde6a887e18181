"""Named queries: several sets of settings that classify the same records."""

import re
from collections.abc import Mapping
from typing import Any

from farpoint.engine.config.settings import MAX_QUERIES, Settings
from farpoint.engine.errors import FarpointError

QUERY_SETTINGS = ("radius", "radius_factor", "k", "window", "slide", "lag", "warmup", "expiry")

type Options = Mapping[str, Any]  # settings by name, as the user wrote them


def merge_query_settings(
    shared: Options, overrides_by_query: Mapping[str, Options]
) -> tuple[Settings, dict[str, Settings]]:
    """Return the shared settings, and each query's: `shared` with its overrides applied.

    If only the queries have radii, the first query's settings serve as the shared ones.
    """
    first_overrides = next(iter(overrides_by_query.values()), {})
    has_only_query_radii = shared.get("radius") is None and first_overrides.get("radius")
    settings = None if has_only_query_radii else Settings(**shared)
    queries = {
        name: apply_overrides(shared, name, overrides)
        for name, overrides in overrides_by_query.items()
    }
    return settings or next(iter(queries.values())), queries


def apply_overrides(shared: Options, name: str, overrides: Options) -> Settings:
    try:
        if unknown_names := [setting for setting in overrides if setting not in QUERY_SETTINGS]:
            raise FarpointError(
                f"Setting {unknown_names[0]!r} cannot be set per query. "
                f"Per-query settings: {', '.join(QUERY_SETTINGS)}."
            )
        return Settings(**{**shared, **overrides})
    except FarpointError as error:
        raise FarpointError(f"Query {name!r}: {error}") from None


def validate_queries(settings: Settings, queries: Mapping[str, Settings]) -> None:
    """Raise unless `queries` can share the records and the calibration of `settings`."""
    if len(queries) > MAX_QUERIES:
        raise FarpointError(f"{len(queries):,} queries are too many. The limit is {MAX_QUERIES:,}.")
    shared = settings.resolve()
    for name, query in queries.items():
        if not isinstance(name, str) or not re.fullmatch(r"[\w.-][\w .-]{0,99}", name):
            raise FarpointError(
                f"{name!r} cannot name a query. Use up to 100 letters, digits, spaces and _.-"
            )
        if conflict := _find_conflict(settings, query):
            raise FarpointError(f"Query {name!r} {conflict}")
        if shared.radius is None and query.resolve().window > shared.window:
            raise FarpointError(
                f"Query {name!r} has a longer window than the "
                f"{shared.format_length(shared.window)} that "
                "all queries calibrate on. Shorten it, or set that window at the top level."
            )


def _find_conflict(shared: Settings, query: Settings) -> str | None:
    if query.timed != shared.timed:
        return "cannot mix time windows with count windows. Use one kind for every query."
    if (query.radius is None) != (shared.radius is None):
        return "cannot mix a fixed radius with a calibrated one. Set a radius for all, or for none."
    if (query.metric, query.shingle) != (shared.metric, shared.shingle):
        return "must have the same metric and shingle as the other queries."
    return None
