"""Generated streams that each differ from the base case in one parameter."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.streaming.baselines import compute_kth_distances
from farpoint.engine.arrays import Floats
from farpoint.engine.config.settings import Metric, Settings

BASE_CASE_DESCRIPTION = (
    "3 normal columns, W = 10,000, S = W / 20, k = 50, and a radius that makes 1% outliers"
)
_CALIBRATION_SAMPLE_SIZE = 1_000

# Transforms standard normal noise into a stream, given each record's time in window lengths.
type NoiseTransform = Callable[[Floats, Floats], Floats]


def _add_level_shifts(noise: Floats, times: Floats) -> Floats:
    """Add a random level shift, slightly more than once per window."""
    regimes = (times[:, 0] / 0.73).astype(int)
    return noise + np.random.default_rng(1).normal(0, 30, (regimes[-1] + 1, 3))[regimes]


def _project_onto_subspace(noise: Floats, _: Floats) -> Floats:
    """Project onto a noisy 8-dimensional subspace, as in embeddings."""
    return noise[:, :8] @ np.random.default_rng(1).normal(size=(8, noise.shape[1])) + noise / 10


class StreamCase(NamedTuple):
    column_count: int = 3
    window: int = 10_000
    slide: int | None = None
    k: int = 50
    metric: Metric = "euclidean"
    outlier_share: float = 0.01
    transform: NoiseTransform = lambda noise, _: noise

    def generate(self, window_count: float) -> tuple[Floats, Settings]:
        """Return a stream of `window_count` windows, and settings that give `outlier_share`."""
        rng = np.random.default_rng(0)
        record_count = round(window_count * self.window)
        times = np.arange(record_count)[:, None] / self.window
        points = self.transform(rng.normal(size=(record_count, self.column_count)), times)
        slide = self.slide or self.window // 20
        settings = Settings(radius=1, k=self.k, window=self.window, slide=slide, metric=self.metric)
        rows = rng.permutation(self.window)[:_CALIBRATION_SAMPLE_SIZE]
        distances = compute_kth_distances(points[: self.window], settings, rows)
        # The sample's extremes are not the stream's, so shares of 0 and 1 need a margin.
        margin = {0: 2.0, 1: 0.8}.get(self.outlier_share, 1.0)
        radius = margin * np.quantile(distances, 1 - self.outlier_share)
        return points, replace(settings, radius=radius or 1.0)


CASES = {
    "plain": StreamCase(),
    **{
        f"columns={count}": StreamCase(column_count=count)
        for count in (1, 2, 5, 8, 16, 32, 128, 768)
    },
    "columns=768, near 8 dimensions": StreamCase(
        column_count=768, transform=_project_onto_subspace
    ),
    **{f"W={window}": StreamCase(window=window) for window in (100, 1_000, 100_000, 1_000_000)},
    **{f"S={slide}": StreamCase(slide=slide) for slide in (1, 10, 100, 5_000, 10_000)},
    **{f"k={k}": StreamCase(k=k) for k in (1, 5, 200, 500)},
    **{f"outliers={share:.0%}": StreamCase(outlier_share=share) for share in (0, 0.1, 0.5, 1)},
    "identical": StreamCase(transform=lambda noise, _: np.ones_like(noise)),
    "drift": StreamCase(transform=lambda noise, times: noise + 20 * times),
    "shifts": StreamCase(transform=_add_level_shifts),
    "heavy tails": StreamCase(
        transform=lambda noise, _: np.random.default_rng(1).standard_cauchy(noise.shape)
    ),
    "constant columns": StreamCase(
        column_count=16, transform=lambda noise, _: np.where(np.arange(16) < 13, 7.0, noise)
    ),
    **{f"metric={name}": StreamCase(metric=name) for name in ("manhattan", "chebyshev", "cosine")},
    "metric=haversine": StreamCase(
        column_count=2, metric="haversine", transform=lambda noise, _: 10 * noise
    ),
}
