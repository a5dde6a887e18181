"""Report calibrations, new columns and rejections in a worker's log."""

import logging
import re
from collections.abc import Iterable

import msgspec

from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.arrays import Key
from farpoint.engine.results import NamedCalibration
from farpoint.operators.model.events import Chunk
from farpoint.operators.model.job_metrics import REJECTION_ALERT_THRESHOLD

_MAX_LOGGED_KEYS = 100  # per worker
_LOG_CODE = "[FARPOINT_CALIBRATION]"
_ENTRY_PATTERN = re.compile(rf"{re.escape(_LOG_CODE)} (\{{.*\}})")
_NOTICE_LOG_CODE = "[FARPOINT_NOTICE]"
_NOTICE_PATTERN = re.compile(
    rf'{re.escape(_NOTICE_LOG_CODE)} ("(?:[^"\\\n]|\\["\\bfnrt]|\\u00[01][0-9a-f])*")'
)


class _CalibrationEntry(msgspec.Struct):
    key: Key
    radius: float
    scales: tuple[float, ...]
    centers: tuple[float, ...] = msgspec.field(name="centres")
    columns: tuple[str, ...] = ()


class CalibrationLog:
    """Logs each key's calibration once."""

    def __init__(self) -> None:
        self._logged_keys: set[Key] = set()

    def log_calibrations(self, calibrations: Iterable[tuple[Key, NamedCalibration]]) -> None:
        """Log the keys not yet logged. Stops iterating at the limit of logged keys."""
        unlogged = (item for item in calibrations if item[0] not in self._logged_keys)
        while len(self._logged_keys) < _MAX_LOGGED_KEYS and (item := next(unlogged, None)):
            key, calibration = item
            self._logged_keys.add(key)
            entry = msgspec.json.encode(_CalibrationEntry(key, *calibration)).decode()
            # A warning, so that it appears in a log that omits Flink's INFO messages.
            logging.getLogger(__name__).warning("%s %s", _LOG_CODE, entry)


class RejectionLog:
    """Logs an error while most recent messages are rejected, for jobs without a client."""

    def __init__(self) -> None:
        self._rejected_count = self._valid_count = self._logged_count = 0

    def add_chunk(self, chunk: Chunk, dead_letter_topic: Topic) -> None:
        """Log at the alert threshold, and at each tenfold increase."""
        self._rejected_count += chunk.rejected_count
        self._valid_count += chunk.valid_count
        if self._valid_count > self._rejected_count:
            self._rejected_count = self._valid_count = self._logged_count = 0
        elif self._rejected_count >= max(10 * self._logged_count, REJECTION_ALERT_THRESHOLD):
            self._logged_count = self._rejected_count
            logging.getLogger(__name__).error(
                "%d messages were rejected while %d records were valid. See %s.",
                self._rejected_count,
                self._valid_count,
                dead_letter_topic,
            )


def log_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        encoded = msgspec.json.encode(notice).decode()
        logging.getLogger(__name__).warning("%s %s", _NOTICE_LOG_CODE, encoded)


def read_notices(log_text: str) -> list[str]:
    """Return the distinct notices that `log_notices` wrote."""
    return list(map(msgspec.json.decode, dict.fromkeys(_NOTICE_PATTERN.findall(log_text))))


def read_calibrations(log_text: str) -> dict[Key, NamedCalibration]:
    """Parse the entries that `CalibrationLog` wrote. A key's last entry takes precedence."""
    calibrations = {}
    for entry_text in _ENTRY_PATTERN.findall(log_text):
        try:
            entry = msgspec.json.decode(entry_text, type=_CalibrationEntry)
        except msgspec.DecodeError:  # the line is incomplete, or quotes an input message
            continue
        calibrations[entry.key] = NamedCalibration(
            entry.radius, entry.scales, entry.centers, entry.columns
        )
    return calibrations
