"""Datasets for top-n ranking: public ones, and generated high-dimensional ones."""

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.streaming.datasets import NO_HEADER, get_dataset_path
from farpoint.engine.arrays import Floats


def load_batch_dataset(name: str) -> tuple[Floats, int]:
    """Return the dataset with its text columns last and dictionary-encoded, and their count."""
    header = None if name == "kdd_tcp" else NO_HEADER
    arrays = pyarrow.csv.read_csv(get_dataset_path(name, "batch"), header).columns
    numeric_columns = [column for column in arrays if column.type != pa.string()]
    text_columns = [column.combine_chunks() for column in arrays if column.type == pa.string()]
    code_columns = [text.dictionary_encode().indices for text in text_columns]
    return np.stack(
        [column.to_numpy() for column in numeric_columns + code_columns], axis=1, dtype=float
    ), len(code_columns)


def generate_embeddings(record_count: int, column_count: int) -> Floats:
    """Generate unit vectors in 200 clusters, with a decaying variance spectrum."""
    rng = np.random.default_rng(0)
    spread = np.arange(1, column_count + 1) ** -0.5
    centers = rng.normal(size=(200, column_count))[rng.zipf(1.3, record_count) % 200]
    latent = (
        centers
        + rng.normal(size=(record_count, column_count)) * rng.uniform(0.5, 1, (record_count, 1))
    ) * spread
    points = latent @ np.linalg.qr(rng.normal(size=(column_count, column_count)))[0]
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def generate_noise(record_count: int, column_count: int) -> Floats:
    """Generate independent normal columns, the worst case for pruning."""
    return np.random.default_rng(0).normal(size=(record_count, column_count))


def scale_min_max(points: Floats) -> Floats:
    spread = np.ptp(points, axis=0)
    return (points - points.min(axis=0)) / np.where(spread > 0, spread, 1)
