"""Top-n outlier ranking of a static dataset."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from farpoint.engine.config.top_n import Iorca, Scale, Score, TopMetric, TopSettings
from farpoint.engine.config.validation import validate_count
from farpoint.engine.results import Top
from farpoint.engine.top_n.levenshtein import make_edit_distance
from farpoint.engine.top_n.ranking import rank_objects, rank_points
from farpoint.validation import validate_mixed_table, validate_strings


def top_outliers(
    points: Any,
    n: int | None = None,
    k: int = TopSettings.k,
    *,
    scale: Scale = TopSettings.scale,
    metric: TopMetric | Callable[[Any, Any], float] = TopSettings.metric,
    score: Score = TopSettings.score,
    radius: float | None = None,
    method: Iorca | None = None,
    threads: int | None = None,
) -> Top:
    """Return the `n` records (default 30) farthest from their `k`-th nearest neighbor, exactly.

    `points` is a table of numeric or text columns; strings, for "levenshtein"; or arbitrary
    objects, for a `metric` function, which must be symmetric and obey the triangle inequality.
    `score="sum"` sums the `k` nearest distances. With `radius`, the result is every record with
    fewer than `k` others within it. Numeric columns are min-max scaled unless `scale` is None or
    `radius` is set. Ties go to the lower index. `method` and `threads` affect only the speed.

    >>> top = top_outliers([[0.0], [1.0], [2.0], [10.0], [4.0]], n=2, k=1, scale=None)
    >>> top.indices.tolist(), top.scores.tolist()
    ([3, 4], [6.0, 2.0])
    """
    settings = TopSettings(n=n, k=k, score=score, radius=radius, scale=scale, method=method)
    if threads is not None:
        validate_count("threads", threads)
    if callable(metric):
        objects = list(points.to_numpy() if hasattr(points, "to_numpy") else points)
        return rank_objects(len(objects), lambda i, j: metric(objects[i], objects[j]), settings)
    settings = replace(settings, metric=metric)
    if metric == "levenshtein":
        strings = validate_strings(points)
        return rank_objects(len(strings), make_edit_distance(strings), settings)
    table, text_column_count = validate_mixed_table(points)
    return rank_points(table, settings, text_column_count=text_column_count, thread_count=threads)
