"""Creates the detector for an output kind, and splits batches for it."""

from collections.abc import Iterator, Mapping

from farpoint.engine.config.settings import Emit, Settings
from farpoint.engine.errors import FarpointError
from farpoint.engine.streaming.incident_detector import IncidentDetector
from farpoint.engine.streaming.keyed_detector import KeyedDetector

# Limits on the results of one update, if every record is an outlier.
_MAX_WINDOW_OUTLIERS = 1 << 22
_MAX_REPORTS = 1 << 20


def split_batch(
    row_count: int, settings: Settings, emit: Emit, queries: Mapping[str, Settings] | None = None
) -> Iterator[slice]:
    """Split a batch into row slices whose results fit in memory.

    With small slides or many queries, each outlier appears in many results.
    """
    if emit == "windows":
        resolved = [query.resolve() for query in (queries.values() if queries else [settings])]
        windows_per_record = sum(query.window / query.slide for query in resolved)
        slice_size = max(int(_MAX_WINDOW_OUTLIERS / windows_per_record), 1)
    else:
        slice_size = _MAX_REPORTS // len(queries or [settings])
    return (slice(start, start + slice_size) for start in range(0, row_count, slice_size))


def create_detector(
    settings: Settings,
    *,
    column_count: int,
    source_id_count: int,
    emit: Emit,
    text_column_count: int = 0,
    incident_gap: int | None = None,
    queries: Mapping[str, Settings] | None = None,
    shard: tuple[int, int] = (0, 1),
    allows_missing: bool = False,
) -> KeyedDetector | IncidentDetector:
    """Create the detector for `emit`. See `KeyedDetector` for the parameters.

    With time windows, `incident_gap` is in milliseconds, and defaults to each query's window.
    """
    if emit == "incidents" and shard[1] > 1:
        raise FarpointError(
            f"emit='incidents' is incompatible with {shard[1]} shards, because it aggregates all "
            "reports of a key. Use one shard."
        )
    detector = KeyedDetector(
        settings,
        column_count=column_count,
        source_id_count=source_id_count,
        emit=emit,
        text_column_count=text_column_count,
        queries=queries,
        shard=shard,
        allows_missing=allows_missing,
    )
    return IncidentDetector(detector, incident_gap) if emit == "incidents" else detector
