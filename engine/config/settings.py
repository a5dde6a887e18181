"""The settings of one query, validated once so that the kernels can rely on them."""

from dataclasses import asdict, dataclass, fields
from datetime import timedelta
from typing import Any, Literal, Self, get_args

from farpoint.engine.config.durations import MAX_DURATION, format_duration, to_milliseconds
from farpoint.engine.config.validation import (
    MAX_COUNT,
    validate_choice,
    validate_count,
    validate_positive,
)
from farpoint.engine.errors import FarpointError

Metric = Literal["euclidean", "manhattan", "chebyshev", "cosine", "haversine"]
Emit = Literal["outliers", "windows", "incidents"]
METRICS: tuple[Metric, ...] = get_args(Metric)

MAX_WINDOW = 100_000_000
MAX_COLUMNS = 16_384
MAX_QUERIES = 1_000
MAX_SHINGLE = 1_024
MAX_WINDOW_VALUES = 1_000_000_000  # 8 GB, without the index
DEFAULT_INCIDENT_GAP = 50  # records without a report that close an incident
MIN_IDLE_MS = 1_000  # a key with a shorter pause does not count as idle, whatever the lateness
# These are counts of records, or all durations.
LENGTHS = ("window", "slide", "lag", "warmup", "recalibrate", "lateness")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A record is an outlier if fewer than `k` others in its window lie within `radius` of it.

    Window j holds positions `[j * slide, j * slide + window)`. The radius is inclusive. Without
    one, each key calibrates its own. None stands for a default, which `resolve` fills in.

    If `window` is a duration, such as "10m", all `LENGTHS` must be. They are then stored as
    milliseconds, and `timed` is set.
    """

    radius: float | None = None
    k: int | None = None
    window: int | None = None
    slide: int | None = None
    metric: Metric = "euclidean"
    shingle: int | None = None  # consecutive records that form one point
    lag: int | None = None  # the newest records, which cannot be an arrival's neighbors
    warmup: int | None = None  # the length of the first window
    expiry: bool | None = None  # whether windows after the first produce reports
    recalibrate: int | None = None  # the interval between calibrations; 0 for never
    radius_factor: float = 1.0
    lateness: int | None = None  # with time windows, the disorder that is corrected
    timed: bool = False

    def __post_init__(self) -> None:
        lengths = {name: getattr(self, name) for name in LENGTHS}
        for name, value in _convert_durations(lengths, self.timed).items():
            object.__setattr__(self, name, value)
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, _normalize_value(field.name, value))
        self.resolve()

    def resolve(self) -> "ResolvedSettings":
        """Fill in every default but that of `shingle`, which depends on the columns."""
        window = self.window or (2_000 if self.radius is None else 1_000)
        slide = self.slide or (max(window // 20, 1) if self.timed else 10)
        if self.radius is not None:
            k, lag, warmup, recalibrate = self.k or 50, 0, window, 0
        else:
            k = self.k or (20 if self.timed else min(max(window // 20, 1), 100))
            lag, recalibrate, warmup = window // 2, max(window // 4, 1), max(window // 4, 1)
            if not self.timed:
                lag, warmup = min(lag, window - 1 - k), min(max(warmup, 5 * k), window)
        defaults: dict[str, Any] = {
            "k": k,
            "window": window,
            "slide": slide,
            "lag": lag,
            "warmup": warmup,
            "recalibrate": recalibrate,
            "expiry": self.radius is not None,
            "lateness": slide if self.timed else None,
        }
        user_values = {name: value for name, value in asdict(self).items() if value is not None}
        return ResolvedSettings(**defaults | user_values)

    def get_shingle(self, column_count: int, text_column_count: int = 0) -> int:
        """Return the shingle length: by default 8 for one numeric column without a radius."""
        can_shingle = not text_column_count and self.metric not in ("cosine", "haversine")
        if self.shingle is None:
            return 8 if can_shingle and column_count == 1 and self.radius is None else 1
        if self.shingle > 1 and not can_shingle:
            raise FarpointError(
                f"shingle={self.shingle} requires numeric columns, and the metric euclidean, "
                "manhattan or chebyshev. Set shingle to 1, or change the columns or the metric."
            )
        return self.shingle


@dataclass(frozen=True, kw_only=True)
class ResolvedSettings(Settings):
    """Settings with their defaults filled in, and validated against each other."""

    k: int
    window: int
    slide: int
    lag: int
    warmup: int
    expiry: bool
    recalibrate: int

    def __post_init__(self) -> None:
        texts = {name: self.format_length(getattr(self, name) or 0) for name in LENGTHS}
        window, k = self.window, 0 if self.timed else self.k
        max_length = MAX_DURATION if self.timed else MAX_WINDOW
        for name in ("window", "lateness", "recalibrate") if self.timed else ("window",):
            if (getattr(self, name) or 0) > max_length:
                raise FarpointError(
                    f"{name}={texts[name]} is above the limit. "
                    f"Set it to {self.format_length(max_length)} or less."
                )
        if self.slide > window:
            raise FarpointError(
                f"slide={texts['slide']} exceeds window={texts['window']}, so some records would "
                f"never be classified. Set slide to {texts['window']} or less, or widen the window."
            )
        if self.k >= (MAX_WINDOW if self.timed else window):
            raise FarpointError(
                f"k={self.k} is not below window={texts['window']}, so every record would be an "
                "outlier. Lower k, or widen the window."
            )
        if self.lag >= window - k:
            raise FarpointError(
                f"lag={texts['lag']} leaves fewer than k={self.k} records of window="
                f"{texts['window']} to compare with. "
                f"Set lag to {self.format_length(window - k - 1)} or less."
            )
        if not k < self.warmup <= window:
            raise FarpointError(
                f"warmup={texts['warmup']} is out of range. "
                f"Set it from {self.format_length(k + 1)} to {texts['window']}."
            )
        if self.recalibrate and self.radius is not None:
            raise FarpointError(
                f"recalibrate={self.recalibrate} has no effect with radius={self.radius}. "
                "Remove one of them."
            )

    def resolve(self) -> Self:
        return self

    def format_length(self, length: int) -> str:
        return format_duration(length) if self.timed else str(length)

    @property
    def first_window_end(self) -> int:
        """Shorter windows precede the first full one. They end a slide apart, from `warmup` on."""
        return self.warmup + (self.window - self.warmup) % self.slide


def _convert_durations(lengths: dict[str, Any], timed: bool) -> dict[str, object]:
    """Return the `lengths` that are durations, in milliseconds, and the value of `timed`."""
    durations = {
        name: value for name, value in lengths.items() if isinstance(value, str | timedelta)
    }
    has_time_windows = timed or "window" in durations
    for name, value in lengths.items():
        if has_time_windows and not timed and name not in durations and value:
            raise FarpointError(
                f"{name}={value!r} has no unit, but the window is a duration. Write it as 30s."
            )
        needs_time_windows = name in durations or (name == "lateness" and value is not None)
        if needs_time_windows and not has_time_windows:
            raise FarpointError(
                f"{name}={value!r} needs time windows. Set window to a duration, such as 10m."
            )
    milliseconds = {name: to_milliseconds(name, value) for name, value in durations.items()}
    return milliseconds | {"timed": has_time_windows}


def _normalize_value(name: str, value: Any) -> object:
    """Validate `value`, and convert numpy's scalars, which JSON cannot store."""
    match name:
        case "metric":
            validate_choice(name, value, METRICS)
            return value
        case "expiry" | "timed":
            validate_choice(name, value, (True, False))
            return bool(value)
        case "radius" | "radius_factor":
            validate_positive(name, value)
            return float(value)
        case _:
            minimum = 0 if name in ("lag", "recalibrate", "lateness") else 1
            validate_count(name, value, minimum, MAX_SHINGLE if name == "shingle" else MAX_COUNT)
            return int(value)


def validate_window_size(settings: Settings, column_count: int, text_column_count: int = 0) -> None:
    """Raise if a key's count window would exceed `MAX_WINDOW_VALUES`."""
    window = settings.resolve().window
    value_count = column_count * settings.get_shingle(column_count, text_column_count)
    if not settings.timed and window * value_count > MAX_WINDOW_VALUES:
        raise FarpointError(
            f"window={window} with {value_count} columns needs over 8 GB for each key. "
            f"Set window to {MAX_WINDOW_VALUES // value_count} or less, or use fewer columns."
        )


def validate_columns(metric: Metric, column_count: int, text_column_count: int = 0) -> None:
    """Raise unless `metric` is defined on these columns."""
    if text_column_count and metric in ("cosine", "haversine"):
        raise FarpointError(
            f"metric={metric!r} cannot compare text. Exclude the text columns, or use "
            "euclidean, manhattan or chebyshev."
        )
    if metric == "haversine" and column_count != 2:
        raise FarpointError(
            f"metric='haversine' needs 2 columns, not {column_count}. "
            "Pass latitude, then longitude, in degrees."
        )
    if not 1 <= column_count <= MAX_COLUMNS:
        raise FarpointError(f"Records have {column_count} columns. Pass 1 to {MAX_COLUMNS}.")
