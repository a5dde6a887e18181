"""The public streams have their known outlier counts."""

import numpy as np
import pytest
from pyarrow import csv

from farpoint import Detector


@pytest.mark.parametrize(
    ("name", "window_size", "slide", "radius", "expected"),
    [
        ("tao", 10_000, 500, 1.9, (1_131, 169, 66_732)),
        ("fc", 10_000, 500, 525, (1_143, 1_248, 34_040)),
        ("gauss", 100_000, 5_000, 0.028, (181, 804, 150_617)),
        ("hpc", 100_000, 5_000, 6.5, (181, 741, 124_535)),
        ("stk", 100_000, 5_000, 0.45, (190, 391, 89_111)),
    ],
)
def test_public_stream_has_known_counts(
    shared_data_directory, name, window_size, slide, radius, expected
):
    path = shared_data_directory / f"streams/{name}.csv.gz"
    table = csv.read_csv(path, csv.ReadOptions(autogenerate_column_names=True))
    windows = Detector(radius, 50, window_size, slide).update(np.column_stack(table.columns))
    outlier_counts = [len(window.outliers) for window in windows]
    assert (len(outlier_counts), outlier_counts[0], sum(outlier_counts)) == expected
