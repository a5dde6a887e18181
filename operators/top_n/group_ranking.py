"""Rank the records of each key. The file job and the Flink job share this code."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from farpoint.connectors.messages.result_encoder import ResultEncoder
from farpoint.engine.arrays import Key
from farpoint.engine.config.top_n import TopSettings
from farpoint.engine.results import Top
from farpoint.engine.top_n.levenshtein import make_edit_distance
from farpoint.engine.top_n.ranking import rank_objects, rank_points
from farpoint.operators.model.job_metrics import TopNMetrics
from farpoint.operators.top_n.record_buffer import KeyRecords, RecordBuffer


class RankedGroup(NamedTuple):
    """One key's results as JSON messages, in rank order."""

    key: Key
    messages: list[bytes]


def rank_groups(
    buffer: RecordBuffer,
    settings: TopSettings,
    encoder: ResultEncoder,
    metrics: TopNMetrics,
    on_progress: Callable[[int], None] = lambda record_count: None,
) -> Iterator[RankedGroup]:
    """Drain `buffer`, yield the ranking of each key with more than k records, and update `metrics`.

    `on_progress` receives the number of processed records.
    """
    texts, text_column_count = buffer.texts, buffer.text_column_count
    for group in buffer.drain_groups():
        metrics.key_count += 1
        if len(group.points) <= settings.k:
            metrics.small_key_count += 1
            metrics.unranked_count += len(group.points)
        else:
            processed_count = metrics.record_count
            top = _rank_group(
                group, texts, text_column_count, settings, processed_count, on_progress
            )
            metrics.result_count += len(top.indices)
            metrics.distance_count += top.distance_count
            messages = encoder.encode_top(
                group.key,
                top,
                group.points,
                group.source_ids,
                texts,
                columns=group.columns,
                times=group.times,
                fields=group.fields,
            )
            yield RankedGroup(group.key, messages)
        metrics.record_count += len(group.points)
        on_progress(metrics.record_count)


def _rank_group(
    group: KeyRecords,
    texts: list[str],
    text_column_count: int,
    settings: TopSettings,
    processed_count: int,
    on_progress: Callable[[int], None],
) -> Top:
    record_count = len(group.points)

    def report_progress(completed_count: int, total_count: int) -> None:
        on_progress(processed_count + record_count * completed_count // max(total_count, 1))

    if settings.metric == "levenshtein":
        strings = list(map(texts.__getitem__, group.points[:, 0].astype(np.int64).tolist()))
        return rank_objects(
            record_count, make_edit_distance(strings), settings, progress=report_progress
        )
    if np.isnan(group.points.min()):
        # It is imported, and so compiled, only when used.
        from farpoint.engine.top_n.incomplete_ranking import rank_incomplete_points

        return rank_incomplete_points(
            group.points, settings, text_column_count=text_column_count, progress=report_progress
        )
    return rank_points(
        group.points, settings, text_column_count=text_column_count, progress=report_progress
    )
