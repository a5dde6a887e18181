"""Levenshtein distance, for ranking strings."""

from collections.abc import Callable, Sequence

from rapidfuzz.distance import Levenshtein


def make_edit_distance(texts: Sequence[str]) -> Callable[[int, int], float]:
    """Return a function of two indices into `texts` that computes their Levenshtein distance."""
    return lambda index, other_index: Levenshtein.distance(texts[index], texts[other_index])
