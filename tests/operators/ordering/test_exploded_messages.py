"""The job gives the same results for messages with several records, however they are batched."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farpoint.engine.config.settings import Settings
from farpoint.operators.detection import changelog
from farpoint.operators.model.events import StopOffsets
from farpoint.operators.ordering import partition_merger
from support.message_schemas import infer_message_schema
from support.operator_harness import OperatorHarness

SETTINGS = [
    Settings(radius=0.5, k=2, window=20, slide=3),
    Settings(radius=0.5, k=2, window="10s", slide="2s"),
]


def generate_partition_logs(rng):
    logs = [[], []]
    for step in range(120):
        partition = int(rng.integers(2))
        readings = [
            {"id": str(rng.choice(["a", "b"]))} | {name: round(rng.normal(), 2) for name in names}
            for names in rng.choice(["x", "x", "xy", "y"], rng.integers(1, 7))
        ]
        value = json.dumps({"step": step, "readings": readings}).encode()
        timestamp = 1_700_000_000_000 + 300 * step + int(rng.integers(2_000))
        logs[partition].append((partition, len(logs[partition]), timestamp, None, value))
    return logs


def run_job(logs, batches, restart_interval, **config):
    options = {"explode": "readings", "include": ("step",)}
    schema = infer_message_schema(
        [message[-1] for message in logs[0]], None, "readings.id", **options
    )
    harness = OperatorHarness(2, 2, schema=schema, **config)
    harness.broadcast_event(StopOffsets([len(log) - 1 for log in logs]))
    for index, batch in enumerate(batches, 1):
        harness.send(batch)
        if index % restart_interval == 0:
            harness.restart()
    assert harness.rejected == []
    return sorted(harness.results, key=lambda result: result["key"])


@settings(max_examples=20)
@given(
    seed=st.integers(0, 2**32),
    detection_settings=st.sampled_from(SETTINGS),
    emit=st.sampled_from(["outliers", "windows", "incidents"]),
)
def test_results_are_independent_of_batches_spills_and_restarts(seed, detection_settings, emit):
    rng = np.random.default_rng(seed)
    logs, config = generate_partition_logs(rng), {"settings": detection_settings, "emit": emit}
    expected = run_job(logs, [logs[0] + logs[1]], 2, **config)
    size = int(rng.integers(1, 15))
    batches = [log[start : start + size] for log in logs for start in range(0, len(log), size)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(changelog, "_MIN_CHANGELOG_BYTES", 0)
        patch.setattr(partition_merger, "_MAX_IN_MEMORY_BYTES", 300)
        assert run_job(logs, batches, 7, **config) == expected
    assert len({result["id"] for result in expected}) == len(expected) > 0
    for report in expected if emit == "outliers" else ():
        source = report["source"]
        message = json.loads(logs[source["partition"]][source["offset"]][-1])
        reading = message["readings"][source["item"]]
        assert report["id"] == "{topic}:{partition}:{offset}.{item}:default".format_map(source)
        assert (report["key"], report["fields"]) == (reading["id"], {"step": message["step"]})
        assert all(report["values"][f"readings.{n}"] == reading[n] for n in reading.keys() - {"id"})
