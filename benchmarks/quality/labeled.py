"""Alert quality in automatic mode, compared with PyOD and river."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from statistics import fmean

from benchmarks.quality import clean_data, speed
from benchmarks.quality.datasets import RECORD_LABELED_DATASETS, load_labeled_streams
from benchmarks.quality.peers import (
    RIVER_QUANTILE,
    Predictions,
    run_farpoint,
    run_half_space_trees,
    run_pyod_knn,
)
from benchmarks.support.sections import BenchmarkOptions, BenchmarkTable, TableRow
from farpoint.engine.config.settings import Settings
from farpoint.engine.evaluation.accuracy import Goal
from farpoint.engine.evaluation.in_memory_stream import InMemoryStream
from farpoint.engine.evaluation.trial_results import LabeledStream
from farpoint.engine.evaluation.trials import run_trial

type DetectorsByName = Mapping[str, Callable[[InMemoryStream], Predictions]]
type StreamsByDataset = dict[str, list[LabeledStream]]

_DEFAULTS = Settings().resolve()
_PYOD_DETECTORS = {
    f"PyOD, {count:,}": partial(run_pyod_knn, training_count=count)
    for count in (_DEFAULTS.warmup, _DEFAULTS.window)
}
_PER_RECORD_DETECTORS: DetectorsByName = {
    "Farpoint": run_farpoint,
    **_PYOD_DETECTORS,
    "river": run_half_space_trees,
}
_PER_EVENT_DETECTORS: DetectorsByName = {
    "Farpoint": run_farpoint,
    "river": run_half_space_trees,
    "river, shingle 8": partial(run_half_space_trees, shingle=8),
}
_THRESHOLD_DESCRIPTION = (
    "Farpoint's is its radius, PyOD's is its contamination of 10%, and river's is the running "
    f"{RIVER_QUANTILE} quantile of its scores."
)


def build_tables(options: BenchmarkOptions) -> Iterator[BenchmarkTable]:
    streams: StreamsByDataset = {}
    for name, _ in options.select_cases(dict.fromkeys(RECORD_LABELED_DATASETS)):
        labeled_streams = list(load_labeled_streams(name).values())
        is_truncated = options.is_quick and name != "skab"
        streams[name] = (
            [_slice_around_first_anomaly(labeled_streams[0])] if is_truncated else labeled_streams
        )
    if streams:
        best_rows, default_rows = _build_f1_rows(streams, _PER_RECORD_DETECTORS, "records")
        mean = best_rows[-1]
        yield BenchmarkTable(
            "F1 per record, at the best threshold",
            "PyOD's KNN is fitted on the stated number of initial records, standardized; river's "
            "is HalfSpaceTrees. skab is the mean of its 16 runs. Farpoint's mean is "
            f"{mean['Farpoint'] / max(map(mean.get, _PYOD_DETECTORS)):.2f} times the better "
            f"PyOD's (target 1), and {mean['Farpoint'] / mean['river']:.2f} times river's "
            "(target 1.8).",
            best_rows,
        )
        yield BenchmarkTable(
            "F1 per record, at the default threshold", _THRESHOLD_DESCRIPTION, default_rows
        )
    for name, _ in options.select_cases({"nab": None}):
        series = {
            file: [labeled_stream] for file, labeled_stream in load_labeled_streams(name).items()
        }
        best_rows, default_rows = _build_f1_rows(series, _PER_EVENT_DETECTORS, "events")
        yield BenchmarkTable(
            "F1 per event on nab, at the best threshold", "The threshold is per series.", best_rows
        )
        yield BenchmarkTable(
            "F1 per event on nab, at the default threshold", "As above.", default_rows
        )
        streams[name] = [labeled_stream for [labeled_stream] in series.values()]
    yield BenchmarkTable("Reports and incidents", "In automatic mode.", _build_volume_rows(streams))
    yield clean_data.build_table(options)
    yield speed.build_calibration_table(options)
    yield speed.build_evaluation_table(options)


def _slice_around_first_anomaly(labeled_stream: LabeledStream) -> LabeledStream:
    start = max(int(labeled_stream.labels.argmax()) - 5_000, 0)
    return labeled_stream.slice_rows(start, min(start + 10_000, labeled_stream.stream.size))


def _build_f1_rows(
    streams: StreamsByDataset, detectors: DetectorsByName, goal: Goal
) -> tuple[list[TableRow], list[TableRow]]:
    """Return F1 rows at the best threshold, and at the default one. Each ends with the mean."""
    best_rows, default_rows = ([{"stream": name} for name in (*streams, "mean")] for _ in range(2))
    for name, detector in detectors.items():
        for index, labeled_streams in enumerate(streams.values()):
            pairs = [
                _compute_f1(labeled_stream, detector(labeled_stream.stream), goal)
                for labeled_stream in labeled_streams
            ]
            best_rows[index][name], default_rows[index][name] = map(fmean, zip(*pairs, strict=True))
        for *rows, mean in (best_rows, default_rows):
            mean[name] = fmean(row[name] for row in rows)
    return best_rows, default_rows


def _compute_f1(
    labeled_stream: LabeledStream, predictions: Predictions, goal: Goal
) -> tuple[float, float]:
    segments = labeled_stream.build_segments(Settings())[goal]
    return segments.compute_threshold_metrics(
        predictions.scores
    ).best_f1, segments.compute_confusion_counts(predictions.is_reported).f1


def _build_volume_rows(streams: StreamsByDataset) -> Iterator[TableRow]:
    for name, labeled_streams in streams.items():
        results = [
            labeled_stream.evaluate_trial(run_trial(labeled_stream.stream, Settings()))
            for labeled_stream in labeled_streams
        ]
        report_count = sum(result.report_count for result in results)
        incident_count = sum(result.incident_count for result in results)
        event_accuracies = [result.accuracy["events"] for result in results]
        yield {
            "stream": name,
            "records": sum(result.record_count for result in results),
            "labeled": sum(int(labeled_stream.labels.sum()) for labeled_stream in labeled_streams),
            "reports": report_count,
            "incidents": incident_count,
            "reports per incident": report_count / max(incident_count, 1),
            "events": sum(
                accuracy.true_positive_count + accuracy.false_negative_count
                for accuracy in event_accuracies
            ),
            "detected": sum(accuracy.true_positive_count for accuracy in event_accuracies),
            "false alarms": sum(accuracy.false_positive_count for accuracy in event_accuracies),
        }
