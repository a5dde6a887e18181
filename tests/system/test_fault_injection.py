"""A short run of `scripts/faults`, which injects each fault once."""

import pytest
from system.fault_injection import run_with_faults


@pytest.mark.flink
def test_faults_neither_lose_nor_duplicate_reports(tmp_path):
    expected, actual = run_with_faults(tmp_path, round_count=1, seed=1, records_per_second=300)
    assert expected.total() > 100
    assert actual == expected
