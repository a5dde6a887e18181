"""Ranks the outliers of a dataset. Each method is imported, and so compiled, only when used."""

import os
from collections.abc import Callable

import numpy as np

from farpoint.engine.arrays import Floats
from farpoint.engine.config.top_n import Iorca, TopSettings
from farpoint.engine.errors import FarpointError
from farpoint.engine.results import RankingProgressCallback, Top
from farpoint.engine.spatial.metric_spaces import create_metric_space, validate_rows
from farpoint.engine.top_n.min_max import convert_to_tiles

MAX_RECORDS = 1_000_000_000

_VALUES_PER_THREAD = 200_000  # with fewer, starting a thread costs more than it saves
_MIN_DISTANCE_COUNT_METHOD = Iorca(pivot="peak", block=1, shortcuts=True)


def rank_points(
    points: Floats,
    settings: TopSettings,
    *,
    text_column_count: int = 0,
    thread_count: int | None = None,
    progress: RankingProgressCallback | None = None,
) -> Top:
    """Rank the rows of `points`. The last `text_column_count` columns are integer text codes."""
    if settings.metric == "levenshtein":
        raise FarpointError("metric='levenshtein' compares strings. Pass one text column.")
    _validate_record_count(len(points), settings)
    space = create_metric_space(settings.metric, points.shape[1], text_column_count)
    points = np.ascontiguousarray(points, np.float64)
    validate_rows(points, settings.metric)
    if settings.method is None:
        from farpoint.engine.top_n.tree_search import rank_by_tree

        thread_count = thread_count or min(
            os.process_cpu_count() or 1, 1 + points.size // _VALUES_PER_THREAD
        )
        return rank_by_tree(space, points, settings, thread_count, progress or _ignore_progress)
    from farpoint.engine.top_n.iorca import IorcaSearch

    tiles = convert_to_tiles(space, points, settings.is_scaled)
    embedded = tiles.transpose(0, 2, 1).reshape(-1, space.dim_count)
    search = IorcaSearch(space, len(points), embedded, settings, settings.method)
    return search.finish(progress or _ignore_progress)


def rank_objects(
    record_count: int,
    distance: Callable[[int, int], float],
    settings: TopSettings,
    *,
    progress: RankingProgressCallback | None = None,
) -> Top:
    """Rank by `distance(i, j)`, a symmetric function that obeys the triangle inequality."""
    from farpoint.engine.top_n.iorca import IorcaSearch

    _validate_record_count(record_count, settings)
    space = create_metric_space("manhattan", 1)  # in this space, an rdist equals the distance
    method = settings.method or _MIN_DISTANCE_COUNT_METHOD
    search = IorcaSearch(space, record_count, distance, settings, method)
    return search.finish(progress or _ignore_progress)


def _validate_record_count(record_count: int, settings: TopSettings) -> None:
    if record_count <= settings.k:
        raise FarpointError(
            f"k={settings.k} needs at least {settings.k + 1} records, and there are "
            f"{record_count}. Lower k, or pass more records."
        )
    if record_count > MAX_RECORDS:
        raise FarpointError(
            f"{record_count:,} records exceed the limit. Rank at most {MAX_RECORDS:,}."
        )


def _ignore_progress(processed_count: int, total_count: int) -> None:
    pass
