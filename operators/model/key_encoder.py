"""Dictionary encoding of record keys across batches."""

from collections.abc import Iterable, Sequence
from itertools import compress, count, repeat

import numpy as np

from farpoint.connectors.record_batch import factorize_values
from farpoint.engine.arrays import Ints, Key


class KeyEncoder:
    """Assigns consecutive codes, from 0, to keys in order of first appearance."""

    def __init__(self, distinct_keys: Iterable[Key] = ()) -> None:
        self.codes: dict[Key, int] = dict(zip(distinct_keys, count()))

    def encode_keys(self, keys: Sequence[Key]) -> Ints:
        """Return the code of each key, and assign codes to new keys."""
        codes = np.fromiter(map(self.codes.get, keys, repeat(-1)), np.int64, len(keys))
        if (is_new := codes < 0).any():
            first_code = len(self.codes)
            new_keys, new_indices = factorize_values(list(compress(keys, is_new.tolist())))
            self.codes.update(zip(new_keys, count(first_code)))
            codes[is_new] = first_code + new_indices
        return codes
