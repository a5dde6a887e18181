"""Snapshots and pickles of released versions restore, and continue with the same results."""

import json
import pickle

import pytest

from support.snapshot_fixtures import FIXTURE_DIRECTORY, SCENARIOS, resume_detector

PATHS = sorted([*FIXTURE_DIRECTORY.glob("*/*.snapshot"), *FIXTURE_DIRECTORY.glob("*/*.pickle")])


def test_every_scenario_has_a_fixture():
    assert {path.stem for path in PATHS} == set(SCENARIOS)


@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_stored_detector_continues_with_same_results(path):
    scenario = SCENARIOS[path.stem]
    restore = pickle.loads if path.suffix == ".pickle" else scenario.detector_class.restore
    expected = json.loads(path.with_name("results.json").read_text())[path.stem]["after"]
    assert resume_detector(restore(path.read_bytes()), scenario) == expected != []
