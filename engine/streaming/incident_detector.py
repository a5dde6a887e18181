"""A detector with the interface of `KeyedDetector` whose results are incidents."""

import math
import zlib
from collections.abc import Buffer, Iterable, Sequence
from typing import Any, cast

import numpy as np

from farpoint.engine.arrays import Floats, Ints, Key
from farpoint.engine.config.settings import DEFAULT_INCIDENT_GAP
from farpoint.engine.results import Incident, Incidents, Reports
from farpoint.engine.streaming import snapshot_format
from farpoint.engine.streaming.incident_aggregator import (
    IncidentAggregator,
    OpenIncident,
    QueryName,
)
from farpoint.engine.streaming.keyed_detector import KeyedDetector
from farpoint.engine.streaming.snapshot_codec import SnapshotCodec

# In version 1, the header is a list of [key, incident, last trigger], each followed by the query's
# name if it has one. The body is the KeyedDetector's snapshot, which has a separate checksum.
_CODEC = SnapshotCodec(
    magic=b"incident",
    version=1,
    compute_checksum=lambda header, _: zlib.crc32(header),
    wrong_magic_message="emit='incidents' is incompatible with the saved state, which has no "
    "incidents. Restore the previous value of emit, or reset the state.",
)


class IncidentDetector:
    """Wraps a `KeyedDetector`, and aggregates its reports into incidents."""

    def __init__(self, reporter: KeyedDetector, gap: int | None) -> None:
        self._reporter, is_timed = reporter, reporter.settings.timed
        query_gaps: dict[QueryName, int] = {}
        if gap is None and is_timed:
            gap = reporter.settings.window
            query_gaps = {name: query.window for name, query in (reporter.queries or {}).items()}
        gap = DEFAULT_INCIDENT_GAP if gap is None else gap
        self._gaps = {gap, *query_gaps.values()}
        self._aggregator = IncidentAggregator(
            gap, reporter.source_id_count, reporter.text_column_count, query_gaps, is_timed=is_timed
        )

    def __getattr__(self, name: str) -> Any:
        """Delegate settings, counts and calibrations to the wrapped detector."""
        return getattr(self._reporter, name)

    @property
    def idle_timeouts(self) -> list[int]:
        if (lateness := self._reporter.settings.lateness) is None:
            return []
        return sorted({*self._reporter.idle_timeouts, *(lateness + gap for gap in self._gaps)})

    def update(
        self,
        keys: Sequence[Key],
        key_indices: Ints,
        points: Floats,
        source_ids: Ints,
        texts: Sequence[str] = (),
        times: Ints | None = None,
    ) -> Incidents:
        """Add records as `KeyedDetector.update` does. Return the openings and closings."""
        reports = self._reporter.update(keys, key_indices, points, source_ids, texts, times)
        release_times = self._reporter.release_times
        return self._aggregator.update(keys, key_indices, cast("Reports", reports), release_times)

    def flush(self, keys: Iterable[Key] | None = None) -> Incidents:
        """End `keys`, or all keys, and close their incidents."""
        keys = self._reporter.keys if keys is None else list(keys)
        return self._aggregator.flush(keys, cast("Reports", self._reporter.flush(keys)))

    def flush_idle(self, keys: Iterable[Key], idle_ms: int) -> Incidents:
        """Flush as `KeyedDetector.flush_idle` does, and close the incidents whose gap is over."""
        keys = list(keys)
        reports = cast("Reports", self._reporter.flush_idle(keys, idle_ms))
        max_gap = idle_ms - (self._reporter.settings.lateness or 0)
        return self._aggregator.flush(keys, reports, max_gap)

    def finish_migration(self, watermark: int) -> Incidents:
        reports = cast("Reports", self._reporter.finish_migration(watermark))
        return self._aggregator.flush(self._reporter.keys, reports, 0, watermark)

    def remove_keys(self, keys: Iterable[Key]) -> None:
        """Remove `keys`. Flush them first, or their open incidents never close."""
        keys = list(keys)
        self._reporter.remove_keys(keys)
        for key in keys:
            self._aggregator.open_incidents.pop(key, None)

    def move_keys(
        self, keys: Sequence[Key], target: "IncidentDetector", new_ids: Sequence[int] = ()
    ) -> None:
        """Move `keys` as `KeyedDetector.move_keys` does, with their open incidents."""
        self._reporter.move_keys(keys, target._reporter, new_ids)
        added_count = target._reporter.column_count - self._reporter.column_count
        for key in keys:
            for query, (incident, trigger) in self._aggregator.open_incidents.pop(key, {}).items():
                widened = incident._replace(
                    source_ids=[*new_ids, *incident.source_ids],
                    share_sums=incident.share_sums + [0] * added_count,
                    peak_values=incident.peak_values + [math.nan] * added_count,
                )
                by_query = target._aggregator.open_incidents.setdefault(key, {})
                by_query[query] = OpenIncident(widened, trigger)

    def read_source_ids(self) -> Ints:
        """Return the source ids of all retained records and open incidents."""
        rows = [
            incident.source_ids
            for by_query in self._aggregator.open_incidents.values()
            for incident, _ in by_query.values()
        ]
        return np.vstack([self._reporter.read_source_ids(), *rows])

    def snapshot(self) -> bytes:
        rows = [
            (key, *open_incident) if query is None else (key, *open_incident, query)
            for key, by_query in self._aggregator.open_incidents.items()
            for query, open_incident in by_query.items()
        ]
        return _CODEC.encode(rows, self._reporter.snapshot())

    def restore(self, snapshot: Buffer) -> None:
        """Add the keys of `snapshot`, replacing any of the same name. The gap may differ."""
        rows, body = _CODEC.decode(snapshot)
        self._reporter.restore(body)
        open_incidents = self._aggregator.open_incidents
        if open_incidents:
            for key in snapshot_format.decode_snapshot(body)[0].keys:
                open_incidents.pop(key, None)
        for key, incident, last_trigger, *name in rows:
            by_query = open_incidents.setdefault(key, {})
            by_query[name[0] if name else None] = OpenIncident(Incident(*incident), last_trigger)
