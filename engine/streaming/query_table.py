"""A detector's settings and named queries, validated together and converted for the kernels."""

from collections.abc import Mapping

import numpy as np

from farpoint.engine.config.queries import validate_queries
from farpoint.engine.config.settings import ResolvedSettings, Settings
from farpoint.engine.jit.pointers import get_array_address
from farpoint.engine.spatial.distance import MetricSpace
from farpoint.engine.state.context import DetectorContext, QueryParameters
from farpoint.engine.state.key_metadata import KEY_METADATA_HEADER_WIDTH, SCHEDULE_WIDTH
from farpoint.engine.state.reorder_buffer import TIMESTAMP_FIELD


class QueryTable:
    """`names` lists the queries in the kernels' order, or is None without named queries."""

    def __init__(self, settings: ResolvedSettings, queries: Mapping[str, Settings] | None) -> None:
        self.settings, self.names = settings, None
        self.queries: dict[str, ResolvedSettings] | None = None
        self._sorted_queries = [settings]
        if queries is not None:
            validate_queries(settings, queries)
            self.queries = resolved = {name: query.resolve() for name, query in queries.items()}
            self.names = sorted(resolved, key=lambda name: (-_get_radius(resolved[name]), name))
            self._sorted_queries = [resolved[name] for name in self.names]
        self.window = max(query.window for query in (settings, *self._sorted_queries))

    @property
    def internal_metadata_width(self) -> int:
        """A record's internal fields: a bit per named query, then those of time windows."""
        return -(-len(self.names or ()) // 64) - TIMESTAMP_FIELD * self.settings.timed

    @property
    def key_metadata_width(self) -> int:
        has_metadata = self.settings.timed or self.names is not None
        schedules_width = SCHEDULE_WIDTH * (len(self._sorted_queries) + 1)
        return KEY_METADATA_HEADER_WIDTH + schedules_width if has_metadata else 0

    def create_context(
        self, space: MetricSpace, source_id_count: int, shard: tuple[int, int]
    ) -> DetectorContext:
        """Create the kernels' view of these settings. It keeps what it points to alive."""
        settings, (shard_index, shard_count) = self.settings, shard
        if not 0 <= shard_index < shard_count or (shard_count > 1 and not source_id_count):
            raise ValueError(
                f"shard={shard} is invalid with {source_id_count} source ids. Pass (i, n) with "
                "0 <= i < n, and at least one source id if n > 1."
            )
        parameters = list(map(_to_parameters, self._sorted_queries))
        shared_query = _to_parameters(settings)
        parameter_bytes = b"".join(map(bytes, [*parameters, shared_query]))
        parameter_array = np.frombuffer(parameter_bytes, np.uint8).copy()
        strictest_query = _combine_strictest(parameters or [shared_query])
        # Classification starts at the first calibration, or else when the first query is ready.
        start_queries = (
            [settings] if settings.radius is None else self._sorted_queries or [settings]
        )
        context = DetectorContext(
            space=space.address,
            radius=settings.radius is not None,
            k=min(query.k for query in start_queries),
            window=self.window,
            warmup=min(
                query.warmup if query.timed else query.first_window_end for query in start_queries
            ),
            recalibration_interval=settings.recalibrate,
            queries_address=get_array_address(parameter_array),
            query_count=len(parameters),
            strictest_query=strictest_query.address,
            shared_query=shared_query.address,
            has_named_queries=self.names is not None,
            is_timed=settings.timed,
            lateness=settings.lateness or 0,
            shard_index=shard_index,
            shard_count=shard_count,
            metadata_width=source_id_count + self.internal_metadata_width,
            source_id_count=source_id_count,
            key_metadata_width=self.key_metadata_width,
        )
        return context.retain(space, parameter_array, strictest_query, shared_query)


def _get_radius(query: ResolvedSettings) -> float:
    return (query.radius or 1.0) * query.radius_factor


def _to_parameters(query: ResolvedSettings) -> QueryParameters:
    return QueryParameters(
        _get_radius(query),
        query.k,
        query.window,
        query.slide,
        query.warmup,
        query.lag,
        query.expiry,
    )


def _combine_strictest(queries: list[QueryParameters]) -> QueryParameters:
    """Return a query whose inliers are inliers of all `queries`."""
    minimums = {
        name: min(getattr(query, name) for query in queries)
        for name in ("radius", "window", "slide", "warmup")
    }
    maximums = {
        name: max(getattr(query, name) for query in queries) for name in ("k", "lag", "has_expiry")
    }
    return QueryParameters(**minimums, **maximums)
