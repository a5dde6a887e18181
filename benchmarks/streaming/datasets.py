"""The four public streams, with their default settings and known outlier counts."""

from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pyarrow.csv

from farpoint.engine.arrays import Floats
from farpoint.engine.config.settings import Settings

STREAM_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data" / "streams"
NO_HEADER = pyarrow.csv.ReadOptions(autogenerate_column_names=True, use_threads=False)


class PublicStream(NamedTuple):
    settings: Settings
    first_window_outlier_count: int
    total_outlier_count: int  # summed over the full windows


STREAMS = {
    "tao": PublicStream(Settings(radius=1.9, k=50, window=10_000, slide=500), 169, 66_732),
    "fc": PublicStream(Settings(radius=525, k=50, window=10_000, slide=500), 1_248, 34_040),
    "gauss": PublicStream(Settings(radius=0.028, k=50, window=100_000, slide=5_000), 804, 150_617),
    "hpc": PublicStream(Settings(radius=6.5, k=50, window=100_000, slide=5_000), 741, 124_535),
}


def get_dataset_path(name: str, subdirectory: str = "streams") -> Path:
    path = STREAM_DIRECTORY.with_name(subdirectory) / f"{name}.csv.gz"
    if not path.is_file():
        raise click.ClickException(f"{path} is missing. Only `cliffs` and `flink` run without it.")
    return path


def load_stream(name: str) -> Floats:
    table = pyarrow.csv.read_csv(get_dataset_path(name), NO_HEADER)
    return np.stack([column.to_numpy() for column in table.columns], axis=1, dtype=np.float64)
