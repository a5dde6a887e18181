"""Type aliases for arrays and keys, and bit sets."""

import numpy as np
from numpy.typing import NDArray

type Key = str | None
type Ints = NDArray[np.int64]
type Floats = NDArray[np.float64]


def pack_bits(flags: NDArray[np.bool_]) -> Ints:
    """Convert each row of `flags` to a bit set: column c is bit c % 64 of item c // 64."""
    padded = np.pad(flags, ((0, 0), (0, -flags.shape[1] % 64)))
    return np.ascontiguousarray(np.packbits(padded, axis=1, bitorder="little")).view(np.int64)


def unpack_bits(bit_sets: Ints, column_count: int) -> NDArray[np.bool_]:
    """The inverse of `pack_bits`."""
    data = np.ascontiguousarray(bit_sets).view(np.uint8)
    return np.unpackbits(data, axis=1, count=column_count, bitorder="little").view(np.bool_)
