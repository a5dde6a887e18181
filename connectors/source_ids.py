"""Flags and item indices, packed into the first number of a source ID."""

import numpy as np
from numpy.typing import NDArray

from farpoint.engine.arrays import Ints

# Stored state depends on these. The low bits are a line number, or a partition and `LATE_FLAG`.
LATE_FLAG = 1 << 32
_ITEM_SHIFT = 40


def pack_items(source_ids: Ints, items: Ints | None) -> Ints:
    """Return source IDs that are distinct for the records of one message."""
    if items is None:
        return source_ids
    packed = source_ids.copy()
    packed[:, 0] |= (items + 1) << _ITEM_SHIFT
    return packed


def unpack_items(packed: Ints) -> tuple[Ints, Ints]:
    """The inverse of `pack_items`. Without items, each is `NO_ITEM`."""
    source_ids = packed.copy()
    source_ids[:, :1] &= (1 << _ITEM_SHIFT) - 1
    return source_ids, (packed[:, :1] >> _ITEM_SHIFT).sum(axis=1) - 1


def find_message_starts(source_ids: Ints) -> NDArray[np.bool_]:
    """Return a mask of the first record of each message."""
    is_start = np.ones(len(source_ids), np.bool_)
    is_start[1:] = (source_ids[1:] != source_ids[:-1]).any(axis=1)
    return is_start
