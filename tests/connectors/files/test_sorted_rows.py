import numpy as np
import pytest

from farpoint.connectors.files import sorted_rows


@pytest.mark.parametrize("row_count", [0, 1, 5_000])
@pytest.mark.parametrize("is_presorted", [False, True])
def test_merge_of_runs_matches_sorted(monkeypatch, row_count, is_presorted):
    monkeypatch.setattr(sorted_rows, "_RUN_ROWS", 600)
    rows = np.random.default_rng(0).choice([-(2**63), -1, 0, 1, 256, 2**63 - 1], (row_count, 3))
    expected = sorted(rows.tolist())
    blocks = np.array_split(np.reshape(expected, (-1, 3)).astype(int) if is_presorted else rows, 20)
    merged = list(sorted_rows.SortedRows(blocks, 3))
    assert [row for block in merged for row in block.tolist()] == expected
    assert max(map(len, merged), default=0) <= 2_000
