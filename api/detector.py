"""Outlier detection on a single stream. Pickles refer to this module by name."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from datetime import timedelta
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from farpoint.engine.arrays import Ints
from farpoint.engine.config.queries import merge_query_settings
from farpoint.engine.config.settings import Emit, Metric, ResolvedSettings, Settings
from farpoint.engine.errors import FarpointError
from farpoint.engine.results import Calibration, Reports, Windows
from farpoint.engine.state.context import WINDOW_ROW_WIDTH
from farpoint.engine.streaming import snapshot_format
from farpoint.engine.streaming.keyed_detector import KeyedDetector
from farpoint.engine.streaming.native_engine import EMPTY_INTS
from farpoint.results import (
    Rejected,
    Report,
    Window,
    convert_marked_records,
    convert_reports,
    convert_windows,
)
from farpoint.validation import validate_points, validate_times

type CountOrDuration = int | str | timedelta | None

_SINGLE_KEY = (None,)


class _BaseDetector:
    """Settings, snapshots and input handling that `Detector` and `Reporter` share."""

    _emit: ClassVar[Emit]

    def __init__(
        self,
        radius: float | None = None,
        k: int | None = None,
        window: CountOrDuration = None,
        slide: CountOrDuration = None,
        metric: Metric = Settings.metric,
        *,
        shingle: int | None = None,
        lag: CountOrDuration = None,
        warmup: CountOrDuration = None,
        expiry: bool | None = None,
        recalibrate: CountOrDuration = None,
        radius_factor: float = 1.0,
        lateness: CountOrDuration = None,
        timed: bool = False,
        queries: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        arguments = locals()
        shared_options = {field.name: arguments[field.name] for field in fields(Settings)}
        self._settings, query_settings = merge_query_settings(shared_options, queries or {})
        self._queries: Mapping[str, Settings] | None = None if queries is None else query_settings
        self._engine = self._create_engine(2 if metric == "haversine" else 1)

    @property
    def settings(self) -> ResolvedSettings:
        """The settings, with defaults resolved."""
        return self._engine.settings

    @property
    def calibration(self) -> Calibration | None:
        """The calibrated radius and scales. None if `radius` was set, or during the warm-up."""
        return self._engine.get_calibration(None)

    @property
    def distance_count(self) -> int:
        """The number of distances computed so far. It measures cost, and is not a result."""
        return self._engine.distance_count

    def take_rejected(self) -> list[Rejected]:
        """Return up to 1,000 of the newest late and future-dated records since the previous call.

        Only their timestamps were rejected: the records themselves are classified.
        """
        return convert_marked_records(self._engine.take_marked_records())

    def snapshot(self) -> bytes:
        """Serialize the settings and the window. Every later release can `restore` the result."""
        return self._engine.snapshot()

    @classmethod
    def restore(cls, saved: bytes) -> Self:
        """Create a detector from a snapshot. It continues exactly as the original would."""
        header, _ = snapshot_format.decode_snapshot(saved)
        detector = cls(**asdict(header.settings))
        detector._queries = header.queries
        detector._engine = detector._create_engine(header.column_count)
        detector._engine.restore(saved)
        return detector

    def __reduce__(self) -> tuple[object, ...]:
        return self.restore, (self.snapshot(),)

    def _create_engine(self, column_count: int) -> KeyedDetector:
        return KeyedDetector(
            self._settings,
            column_count=column_count,
            source_id_count=0,
            emit=self._emit,
            explain=False,
            queries=self._queries,
        )

    def _process_batch(self, points: ArrayLike, times: Any) -> tuple[Ints, int]:
        """Pass a batch to the engine. Return its result buffer, and the length of the result rows.

        The first accepted batch determines the column count.
        """
        rows = validate_points(points)
        row_count, column_count = rows.shape
        if not row_count:
            return EMPTY_INTS, 0
        if column_count != self._engine.column_count:
            if self._engine.key_count:
                raise FarpointError(
                    f"points has {column_count} columns, but earlier batches had "
                    f"{self._engine.column_count}. Pass the same columns in every call."
                )
            self._engine = self._create_engine(column_count)
        if self._settings.timed:
            return self._engine.native.process_unkeyed(rows, validate_times(times, row_count))
        if times is not None:
            raise FarpointError(
                "times requires time windows. Set window to a duration, such as '10m'."
            )
        return self._engine.native.process_unkeyed(rows)


class Detector(_BaseDetector):
    """Find the outliers of every window: records with fewer than `k` others within `radius`.

    Window j covers positions `[j * slide, j * slide + window)`. The radius is inclusive, and is in
    the units of the data (kilometers for haversine). Memory is proportional to the window size.

    >>> detector = Detector(radius=1.0, k=1, window=4, slide=2)
    >>> for window in detector.update([[0.0], [0.5], [9.0], [1.0], [9.5], [5.0]]):
    ...     print(window.start, window.end, window.outliers)
    0 4 [2]
    2 6 [3 5]
    """

    _emit = "windows"

    def update(self, points: ArrayLike, times: Any = None) -> list[Window]:
        """Add an array of shape (records, columns), and return the windows that it completes.

        If any record is invalid, raise `FarpointError` and add none of them.
        """
        buffer, rows_length = self._process_batch(points, times)
        is_timed = self._settings.timed
        if self._queries is not None:
            results = self._engine.decoder.decode_windows(buffer, rows_length, _SINGLE_KEY)
            return convert_windows(results, is_timed)
        # A single query's windows are already sorted, and often too few for vectorized decoding.
        rows, windows, outliers_offset = buffer[:rows_length].tolist(), [], rows_length
        for row_offset in range(0, rows_length, WINDOW_ROW_WIDTH):
            _, _, _, _, start, end, _, outlier_count = rows[
                row_offset : row_offset + WINDOW_ROW_WIDTH
            ]
            if is_timed:
                start, end = np.datetime64(start, "ms"), np.datetime64(end, "ms")
            outliers = buffer[outliers_offset : outliers_offset + outlier_count]
            windows.append(Window(start, end, outliers))
            outliers_offset += outlier_count
        return windows

    def flush(self) -> list[Window]:
        """Classify the last `window` records as a partial window, if some are in no window yet."""
        results = self._engine.flush()
        assert isinstance(results, Windows)
        return convert_windows(results, self._settings.timed)


class Reporter(_BaseDetector):
    """Report each record once, as soon as it becomes an outlier. Takes `Detector`'s settings.

    >>> reporter = Reporter(radius=1.0, k=1, window=4, slide=2)
    >>> for report in reporter.update([[0.0], [0.5], [9.0], [1.0], [9.5], [5.0]]):
    ...     print(report.position, report.cause, report.score)
    2 warmup 8.0
    5 arrival 4.0
    3 expiry 4.0
    """

    _emit = "outliers"

    def update(self, points: ArrayLike, times: Any = None) -> list[Report]:
        """Add an array of shape (records, columns), and return the reports that it triggers.

        If any record is invalid, raise `FarpointError` and add none of them.
        """
        buffer, rows_length = self._process_batch(points, times)
        if not rows_length:
            return []
        return convert_reports(self._engine.decoder.decode_reports(buffer, _SINGLE_KEY))

    def flush(self) -> list[Report]:
        """Report the outliers of the partial window, if there is one."""
        results = self._engine.flush()
        assert isinstance(results, Reports)
        return convert_reports(results)
