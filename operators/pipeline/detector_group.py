"""One detector for each shape of layout."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from farpoint.engine.arrays import Key
from farpoint.engine.config.settings import MAX_COLUMNS, MAX_WINDOW_VALUES, Emit, Settings
from farpoint.engine.streaming.factory import create_detector
from farpoint.engine.streaming.incident_detector import IncidentDetector
from farpoint.engine.streaming.keyed_detector import KeyedDetector

type AnyDetector = KeyedDetector | IncidentDetector
type LayoutShape = tuple[int, bool]


class PipelineConfig(NamedTuple):
    """The parameters of `create_detector` that all keys share."""

    settings: Settings
    emit: Emit
    columns: Sequence[str]  # of the records that have no column set
    source_id_count: int
    text_column_count: int = 0
    incident_gap: int | None = None
    queries: Mapping[str, Settings] | None = None
    shard: tuple[int, int] = (0, 1)

    def compute_max_width(self) -> int:
        """Return the number of columns up to which every key's window is within its limit."""
        if self.settings.timed:
            return MAX_COLUMNS
        queries = (self.settings, *(self.queries or {}).values())
        max_window = max(query.resolve().window for query in queries)
        width = MAX_WINDOW_VALUES // (max_window * (self.settings.shingle or 1))
        return max(min(width, MAX_COLUMNS), len(self.columns))

    def create_detector(self, shape: LayoutShape, tag_count: int) -> AnyDetector:
        """Create a detector whose source IDs start with `tag_count` further numbers."""
        return create_detector(
            self.settings,
            column_count=shape[0],
            source_id_count=tag_count + self.source_id_count,
            emit=self.emit,
            text_column_count=self.text_column_count,
            incident_gap=self.incident_gap,
            queries=self.queries,
            shard=self.shard,
            allows_missing=shape[1],
        )


class DetectorGroup:
    """Creates detectors on demand, and sums their counts."""

    def __init__(self, config: PipelineConfig, tag_count: int) -> None:
        self.tag_count = tag_count
        self.is_migrating = False
        self._config = config
        self._detectors: dict[LayoutShape, AnyDetector] = {}
        self._removed_distance_count = self._removed_marked_count = 0
        self.default = self.get_detector((len(config.columns), False))

    def __iter__(self) -> Iterator[AnyDetector]:
        return iter(self._detectors.values())

    @property
    def shapes(self) -> list[LayoutShape]:
        return list(self._detectors)

    @property
    def distance_count(self) -> int:
        return self._removed_distance_count + sum(detector.distance_count for detector in self)

    @property
    def marked_count(self) -> int:
        return self._removed_marked_count + sum(detector.marked_count for detector in self)

    def get_detector(self, shape: LayoutShape) -> AnyDetector:
        if shape not in self._detectors:
            self._detectors[shape] = self._config.create_detector(shape, self.tag_count)
            if self.is_migrating:
                self._detectors[shape].start_migration()
        return self._detectors[shape]

    def restore_detector(
        self, shape: LayoutShape, snapshot: bytes, missing_tags: Sequence[int]
    ) -> list[Key]:
        """Add the keys of `snapshot`, whose source IDs lack `missing_tags`, and return them."""
        detector = source = self.get_detector(shape)
        if missing_tags:
            source = self._config.create_detector(shape, self.tag_count - len(missing_tags))
        source.restore(snapshot)
        keys = source.keys
        if missing_tags:
            _move_keys(keys, source, detector, missing_tags)
        return keys

    def move_keys(self, keys: list[Key], old: LayoutShape, new: LayoutShape) -> None:
        _move_keys(keys, self._detectors[old], self.get_detector(new), ())
        self._remove_if_empty(old)

    def remove_keys(self, keys: Iterable[Key], shape: LayoutShape) -> None:
        self.get_detector(shape).remove_keys(keys)
        self._remove_if_empty(shape)

    def _remove_if_empty(self, shape: LayoutShape) -> None:
        detector = self._detectors[shape]
        if detector is not self.default and not detector.key_count:
            self._removed_distance_count += detector.distance_count
            self._removed_marked_count += detector.marked_count
            del self._detectors[shape]


def _move_keys(
    keys: list[Key], source: AnyDetector, target: AnyDetector, new_ids: Sequence[int]
) -> None:
    source.move_keys(keys, target, new_ids)  # type: ignore[arg-type]  # both have the same type
