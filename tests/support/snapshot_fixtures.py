"""Stored detector snapshots and pickles, which every release must restore.

After a change to the snapshot format, add a set with `python -m support.snapshot_fixtures NAME`,
run in `tests/`. Never replace or delete a set.
"""

import json
import pickle
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from farpoint import Detector, Reporter

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "snapshots"
SAVED_COUNT, TOTAL_COUNT = 300, 500
SPIKE_POSITIONS = (250, 298, 320, 450)  # with time windows, 298 is still buffered in the snapshot

_COUNT_SETTINGS = {"radius": 2.0, "k": 5, "window": 100, "slide": 10}
_TIME_SETTINGS = {"radius": 2.0, "k": 5, "window": "100s", "slide": "10s"}
_QUERIES = {"near": {"radius": 1.5}, "far": {"radius": 4.0, "k": 3}}


class SnapshotScenario(NamedTuple):
    detector_class: type
    settings: dict
    column_count: int = 2


SCENARIOS = {
    "count-windows": SnapshotScenario(Detector, _COUNT_SETTINGS),
    "count-reports": SnapshotScenario(Reporter, _COUNT_SETTINGS),
    "count-queries": SnapshotScenario(Reporter, _COUNT_SETTINGS | {"queries": _QUERIES}),
    "shingle": SnapshotScenario(Reporter, _COUNT_SETTINGS | {"shingle": 3, "lag": 5}, 1),
    "cosine": SnapshotScenario(Reporter, _COUNT_SETTINGS | {"metric": "cosine", "radius": 0.01}, 3),
    "time-windows": SnapshotScenario(Detector, _TIME_SETTINGS),
    "time-reports": SnapshotScenario(Reporter, _TIME_SETTINGS),
    "time-queries": SnapshotScenario(Reporter, _TIME_SETTINGS | {"queries": _QUERIES}),
    "automatic": SnapshotScenario(Reporter, {"window": 200}),
    "automatic-one-column": SnapshotScenario(Reporter, {"window": 200}, 1),
    "automatic-time": SnapshotScenario(Reporter, {"window": "200s"}),
    "automatic-warmup": SnapshotScenario(Reporter, {"window": 400, "warmup": 400}),
}


def update_detector(detector, scenario, start, stop):
    """Pass records `[start, stop)` of the scenario's stream, and return the results."""
    positions = np.arange(TOTAL_COUNT)
    # A multiplicative hash, since numpy does not guarantee its random streams across versions.
    hashes = (positions[:, None] + 1) ** 3 * np.array([7919, 104_729, 1_299_709]) % 1009
    points = 10 + hashes[:, : scenario.column_count] / 1009
    points[SPIKE_POSITIONS, 0] += 100 * np.arange(1, len(SPIKE_POSITIONS) + 1)
    times = np.datetime64("2026-03-01", "ms") + positions * np.timedelta64(1, "s")
    is_timed = isinstance(scenario.settings["window"], str)
    return detector.update(points[start:stop], times[start:stop] if is_timed else None)


def convert_to_rows(results):
    """Convert windows or reports to JSON-compatible lists."""
    return [
        [result.query, str(result.start), str(result.end), result.outliers.tolist()]
        if hasattr(result, "outliers")
        else [result.query, result.position, result.cause, result.score, list(result.values)]
        for result in results
    ]


def resume_detector(detector, scenario):
    """Pass the records after the snapshot, flush, and return the results as rows."""
    return convert_to_rows(
        update_detector(detector, scenario, SAVED_COUNT, TOTAL_COUNT) + detector.flush()
    )


def write_fixtures(directory):
    directory.mkdir(parents=True)
    results = {}
    for name, scenario in SCENARIOS.items():
        detector = scenario.detector_class(**scenario.settings)
        rows_before = convert_to_rows(update_detector(detector, scenario, 0, SAVED_COUNT))
        (directory / f"{name}.snapshot").write_bytes(detector.snapshot())
        if name in ("count-windows", "time-reports"):
            (directory / f"{name}.pickle").write_bytes(pickle.dumps(detector))
        results[name] = {"before": rows_before, "after": resume_detector(detector, scenario)}
    (directory / "results.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    write_fixtures(FIXTURE_DIRECTORY / sys.argv[1])
