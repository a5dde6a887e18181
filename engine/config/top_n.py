"""The settings of a top-n ranking."""

from dataclasses import dataclass
from typing import Literal, get_args

from farpoint.engine.config.settings import METRICS, Metric
from farpoint.engine.config.validation import validate_choice, validate_count, validate_positive
from farpoint.engine.errors import FarpointError

Score = Literal["kth", "sum"]
Scale = Literal["auto", "minmax"] | None
Pivot = Literal["random", "peak"]
type TopMetric = Metric | Literal["levenshtein"]
TOP_METRICS = (*METRICS, "levenshtein")
MAX_PIVOTS = 1_000  # each stores a distance for every record


@dataclass(frozen=True, kw_only=True)
class Iorca:
    """Search by distances to pivots alone. The defaults are the paper's."""

    pivot: Pivot = "random"  # how the first is chosen; each other is far from the earlier ones
    pivots: int = 1
    pre_cutoff: bool = True
    block: int = 1_000  # candidates between updates of the cutoff
    shortcuts: bool = False  # skip every distance that the triangle inequality bounds
    seed: int = 0

    def __post_init__(self) -> None:
        validate_choice("pivot", self.pivot, get_args(Pivot))
        validate_count("pivots", self.pivots, maximum=MAX_PIVOTS)
        validate_count("block", self.block)
        validate_count("seed", self.seed, minimum=0, maximum=2**128)


@dataclass(frozen=True, kw_only=True)
class TopSettings:
    """The `n` records with the largest score; ties go to the lower position.

    With `radius`, only records with fewer than `k` others within it are ranked.
    """

    n: int | None = None  # 30; or, with a radius, all of them
    k: int = 5
    score: Score = "kth"
    radius: float | None = None
    metric: TopMetric = "euclidean"
    scale: Scale = "auto"  # min-max, unless there is a radius
    method: Iorca | None = None  # None: the fastest

    def __post_init__(self) -> None:
        validate_count("k", self.k)
        if self.n is not None:
            validate_count("n", self.n)
        validate_choice("score", self.score, get_args(Score))
        validate_choice("metric", self.metric, TOP_METRICS)
        validate_choice("scale", self.scale, ("auto", "minmax", None))
        if self.radius is not None:
            validate_positive("radius", self.radius)
            if self.score == "sum":
                raise FarpointError(
                    "score='sum' is incompatible with a radius, which bounds the k-th distance. "
                    "Remove one of them."
                )

    @property
    def is_scaled(self) -> bool:
        is_requested = self.radius is None if self.scale == "auto" else self.scale == "minmax"
        return is_requested and self.metric in ("euclidean", "manhattan", "chebyshev")

    def get_max_result_count(self, record_count: int) -> int:
        """Return how many of `record_count` records may be ranked."""
        return min(record_count, self.n or (30 if self.radius is None else record_count))
