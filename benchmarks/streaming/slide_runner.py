"""Time and memory of a `Detector` or `Reporter` that is updated one slide per call."""

import gc
from dataclasses import asdict
from functools import cache
from math import inf
from typing import NamedTuple

import psutil

from benchmarks.support.timing import get_cpu_seconds
from farpoint import Detector, Report, Reporter, Window
from farpoint.engine.arrays import Floats
from farpoint.engine.config.settings import Settings

type DetectorClass = type[Detector | Reporter]

DETECTOR_CLASSES: dict[str, DetectorClass] = {"windows": Detector, "reports": Reporter}
MEGABYTE = 1e6
_RECORDS_PER_CLOCK_CHECK = 1_000  # reading the clock costs as much as a small slide


class SlideTiming(NamedTuple):
    seconds_per_slide: float  # after the first window
    first_window_seconds: float
    slide_count: int
    result_count: int  # after the first window: reports, or outliers summed over windows
    first_window_results: list[Window] | list[Report]


def time_slides(
    detector_class: DetectorClass, points: Floats, settings: Settings, budget_seconds: float = inf
) -> SlideTiming:
    """Fill the first window, then slide until the stream or `budget_seconds` is exhausted."""
    _load_kernels()
    detector, slide = detector_class(**asdict(settings)), settings.slide
    start_seconds = get_cpu_seconds()
    first_window_results = detector.update(points[: settings.window])
    slide_start_seconds = get_cpu_seconds()
    starts = range(settings.window, len(points) - slide + 1, slide)
    slide_count, result_count, calls_per_check = 0, 0, max(1, _RECORDS_PER_CLOCK_CHECK // slide)
    for start in starts:
        results = detector.update(points[start : start + slide])
        result_count += len(results[0].outliers if detector_class is Detector else results)
        slide_count += 1
        if (
            slide_count % calls_per_check == 0
            and get_cpu_seconds() - slide_start_seconds > budget_seconds
        ):
            break
    return SlideTiming(
        (get_cpu_seconds() - slide_start_seconds) / slide_count,
        slide_start_seconds - start_seconds,
        slide_count,
        result_count,
        first_window_results,
    )


def measure_peak_bytes(detector_class: DetectorClass, points: Floats, settings: Settings) -> int:
    """Return the C heap's peak growth after any slide. tracemalloc does not track the engine."""
    _load_kernels()
    gc.collect()
    initial_bytes, peak_bytes = _get_heap_bytes(), 0
    detector = detector_class(**asdict(settings))
    for start in range(0, len(points), settings.slide):
        detector.update(points[start : start + settings.slide])
        peak_bytes = max(peak_bytes, _get_heap_bytes() - initial_bytes)
    return peak_bytes


def get_memory_target(points: Floats, settings: Settings) -> int:
    """Return the target in bytes: three times the window's raw size, plus 64 bytes per record."""
    return settings.window * (3 * points[0].nbytes + 64)


def _get_heap_bytes() -> int:
    heap = psutil.heap_info()
    return heap.heap_used + heap.mmap_used


@cache
def _load_kernels() -> None:
    for detector_class in DETECTOR_CLASSES.values():
        detector_class(radius=1, k=1, window=2, slide=1).update([[0], [2], [4]])
