"""Runs the detector on an in-memory stream, and computes a score for every record."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from farpoint.engine.arrays import Floats, Ints
from farpoint.engine.config.settings import ResolvedSettings, Settings
from farpoint.engine.evaluation.in_memory_stream import InMemoryStream, decode_shape
from farpoint.engine.results import Reports
from farpoint.engine.streaming.keyed_detector import KeyedDetector

# This radius factor reports all but exact duplicates. A power of two scales scores exactly.
MIN_RADIUS_FACTOR = 2.0**-40
_MAX_SCORE = 1e100  # higher scores are clipped, so that products of scores do not overflow
_VALUES_PER_BATCH = 1 << 17
_SAMPLE_RECORD_COUNT = 8_000
_REPORT_DTYPE = np.dtype([("row", np.int64), ("score", np.float64), ("trigger", np.int64)])


class Trial(NamedTuple):
    """The reports of one run, sorted by row."""

    settings: ResolvedSettings  # with the shingle resolved too, unless it differs between keys
    rows: Ints
    scores: Floats
    triggers: Ints  # the row that triggered each report; for a flush, the end of its key's rows
    unclassified_count: int
    cpu_seconds: float


def run_trial(
    stream: InMemoryStream, settings: Settings, explained_reports: list[Reports] | None = None
) -> Trial:
    """Run the detector with `settings`.

    Explanations cost time, so they are computed only if `explained_reports` is passed. The reports
    are then appended to it, with their rows as source ids.
    """
    start_seconds = time.thread_time()
    run = _DetectionRun(stream, settings, None, explain=explained_reports is not None)
    tables = []
    for reports, triggers in run.iter_reports():
        tables.append(_to_report_table(reports, triggers))
        if explained_reports is not None:
            explained_reports.append(reports)
    return run.build_trial(settings, np.concatenate(tables), time.thread_time() - start_seconds)


def run_trials(
    stream: InMemoryStream, shared: Settings, variants: Sequence[Settings]
) -> list[Trial]:
    """Run all `variants` at once, as named queries. Each gets an equal part of the CPU time."""
    start_seconds = time.thread_time()
    queries = {str(index): variant for index, variant in enumerate(variants)}
    run = _DetectionRun(stream, shared, queries, explain=False)
    tables, names = [], list[str]()
    for reports, triggers in run.iter_reports():
        tables.append(_to_report_table(reports, triggers))
        names += reports.queries or ()
    table = np.concatenate(tables)
    variant_indices = np.fromiter(map(int, names), np.int64, len(names))
    cpu_seconds = (time.thread_time() - start_seconds) / len(variants)
    return [
        run.build_trial(variant, table[variant_indices == index], cpu_seconds)
        for index, variant in enumerate(variants)
    ]


class _DetectionRun:
    """One pass over a stream. As in `farpoint detect`, each shape of row has its own detector."""

    def __init__(
        self,
        stream: InMemoryStream,
        settings: Settings,
        queries: Mapping[str, Settings] | None,
        *,
        explain: bool,
    ) -> None:
        self._stream, self._unclassified_count = stream, 0
        self._detectors: dict[int, KeyedDetector] = {}
        self._create_detector = partial(
            KeyedDetector,
            settings,
            text_column_count=stream.text_column_count,
            source_id_count=1,
            emit="outliers",
            explain=explain,
            queries=queries,
        )

    def iter_reports(self) -> Iterator[tuple[Reports, Ints]]:
        """Yield the reports of each batch and of each flush, with their triggers as stream rows."""
        stream = self._stream
        for shape_code, rows in stream.group_by_shape():
            detector = self._get_detector(shape_code)
            # Each batch passes all texts, so it must be long enough to amortize that.
            batch_size = max(_VALUES_PER_BATCH // detector.column_count, len(stream.texts), 1)
            for batch_rows in np.split(rows, range(batch_size, len(rows), batch_size)):
                keys, key_indices, points = stream.take_rows(batch_rows, detector.column_count)
                results = detector.update(
                    keys, key_indices, points, batch_rows[:, None], stream.texts
                )
                yield cast("Reports", results), batch_rows[results.triggers]
            for next_code, keys in stream.find_next_shapes(rows):
                detector.move_keys(keys, self._get_detector(next_code))
            reports = cast("Reports", self._detectors.pop(shape_code).flush())
            self._unclassified_count += detector.unclassified_count
            yield reports, stream.bounds[stream.get_key_indices(reports.source_ids[:, 0]) + 1]

    def build_trial(self, settings: Settings, table: np.ndarray, cpu_seconds: float) -> Trial:
        order = np.argsort(table["row"], kind="stable")
        rows, scores, triggers = (table[name][order] for name in ("row", "score", "trigger"))
        resolved = replace(settings.resolve(), shingle=self._stream.get_shingle(settings))
        return Trial(resolved, rows, scores, triggers, self._unclassified_count, cpu_seconds)

    def _get_detector(self, shape_code: int) -> KeyedDetector:
        if shape_code not in self._detectors:
            column_count, has_missing = decode_shape(shape_code)
            self._detectors[shape_code] = self._create_detector(
                column_count=column_count, allows_missing=has_missing
            )
        return self._detectors[shape_code]


def _to_report_table(reports: Reports, triggers: Ints) -> np.ndarray:
    table = np.empty(len(triggers), _REPORT_DTYPE)
    table["row"], table["trigger"] = reports.source_ids[:, 0], triggers
    table["score"] = reports.scores.clip(0, _MAX_SCORE)
    return table


def get_radius_value(settings: Settings) -> float:
    """Return the setting that controls the radius: `radius`, or else `radius_factor`."""
    return settings.radius_factor if settings.radius is None else settings.radius


def replace_radius(settings: Settings, value: float) -> Settings:
    """Return `settings` with `value` for the setting that `get_radius_value` reads."""
    if settings.radius is None:
        return replace(settings, radius_factor=value)
    return replace(settings, radius=value)


class RecordScores(NamedTuple):
    """Each record's distance to its k-th nearest on arrival, divided by the radius."""

    values: Floats
    floor: float  # lower scores are replaced with this


def score_records(stream: InMemoryStream, settings: Settings, requested_count: int) -> RecordScores:
    """Compute about the `requested_count` highest scores. A score costs 10 classifications."""
    floor = MIN_RADIUS_FACTOR
    if requested_count < stream.size:
        sample = _sample_scores(stream, settings)
        floor = float(np.quantile(sample, 1 - requested_count / stream.size))
    return RecordScores(_compute_scores_above(stream, settings, floor), floor)


def _sample_scores(stream: InMemoryStream, settings: Settings) -> Floats:
    """Return the scores in a few evenly spaced ranges of the stream."""
    length = min(stream.size, settings.resolve().window + 500)
    range_count = max(1, min(_SAMPLE_RECORD_COUNT, stream.size) // length)
    starts = (np.arange(range_count) + 0.5) / range_count * (stream.size - length)
    samples = (stream.slice_rows(start, start + length) for start in starts.astype(int).tolist())
    return np.concatenate(
        [_compute_scores_above(sample, settings, MIN_RADIUS_FACTOR) for sample in samples]
    )


def _compute_scores_above(stream: InMemoryStream, settings: Settings, floor: float) -> Floats:
    trial = run_trial(stream, replace_radius(settings, floor * get_radius_value(settings)))
    scores = np.full(stream.size, floor)
    scores[trial.rows] = trial.scores * floor
    return scores
