"""Text columns through batching, merging and snapshots."""

import json

import numpy as np

from farpoint.engine.config.settings import Settings
from farpoint.operators.detection import changelog
from farpoint.operators.model.events import StopOffsets
from farpoint.operators.ordering import partition_merger
from support.message_schemas import infer_message_schema
from support.operator_harness import OperatorHarness
from support.reference.mixed_type_ranking import mixed_distances, pump_rows


def test_text_values_are_preserved_across_batches_and_restarts(monkeypatch):
    monkeypatch.setattr(changelog, "_compute_capacity", lambda _: 0)
    monkeypatch.setattr(partition_merger, "_MAX_IN_MEMORY_BYTES", 2_000)
    rows = pump_rows(400, seed=3)
    values = [json.dumps(row).encode() for row in rows]
    schema = infer_message_schema(values, ["mode", "rpm", "pump"], None)
    harness = OperatorHarness(2, schema=schema, settings=Settings(radius=0.5, k=3, window=400))
    harness.broadcast_event(StopOffsets([199, 199]))
    for partition in (0, 1):  # 0 is buffered until 1 arrives, and they interleave by timestamp
        for indices in np.array_split(np.arange(partition, 400, 2), 13):
            harness.send([(partition, index // 2, index, None, values[index]) for index in indices])
            harness.restart()
    is_neighbor = mixed_distances(rows, ["rpm"], ["mode", "pump"], scaled=False) <= 0.5
    outliers = np.flatnonzero(is_neighbor.sum(axis=1) - 1 < 3).tolist()
    assert 0 < len(outliers) < 200
    assert [(result["position"], result["values"]) for result in harness.results] == [
        (row, {name: rows[row][name] for name in schema.columns}) for row in outliers
    ]
