"""Fixtures for tests of `farpoint evaluate`."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from farpoint.cli import group


@pytest.fixture
def invoke_command(tmp_path, monkeypatch):
    """Return a function that runs a command in-process, with `tmp_path` as working directory."""
    monkeypatch.chdir(tmp_path)

    def invoke(arguments):
        result = CliRunner().invoke(group, arguments, standalone_mode=False, catch_exceptions=False)
        results = list(map(json.loads, result.stdout.splitlines()))
        return SimpleNamespace(results=results, last=(results or [None])[-1], stderr=result.stderr)

    return invoke


@pytest.fixture
def pumps(tmp_path):
    """Write pumps.csv: two keys, one row per second, short faults, and one invalid row."""
    rng, row_count = np.random.default_rng(3), 1_500
    keys, points = rng.choice(["a", "b"], row_count), rng.normal(size=(row_count, 2)).round(3)
    labels, periods = np.zeros(row_count, int), []
    for start in range(300, row_count, 150):
        rows = start + np.flatnonzero(keys[start : start + 9] == keys[start])
        points[rows[1:], start // 150 % 2] += rng.uniform(3, 9, len(rows) - 1).round(3)
        labels[rows] = 1
        periods.append((rows[0], rows[-1], keys[start]))
    lines = [
        f"2024-03-01 10:{row // 60:02}:{row % 60:02},{key},{x},{'oops' if row == 7 else y},{label}"
        for row, (key, (x, y), label) in enumerate(zip(keys, points, labels, strict=True))
    ]
    (tmp_path / "pumps.csv").write_text("\n".join(["when,pump,x,y,fault", *lines, ""]))
    return SimpleNamespace(keys=keys, points=points, labels=labels, periods=periods)
