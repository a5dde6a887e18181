"""Convert Arrow arrays to NumPy.

Arrow's `to_numpy` imports pandas, which doubles the duration of a short run.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from farpoint.connectors.record_batch import merge_keys
from farpoint.engine.arrays import Floats, Ints, Key


def to_float_array(array: pa.Array) -> Floats:
    """Return the values of a float64 array, with NaN for null."""
    if not len(array):
        return np.empty(0)
    values = np.frombuffer(array.buffers()[1], np.float64, len(array), 8 * array.offset)
    return np.where(to_bool_mask(array.is_valid()), values, np.nan) if array.null_count else values


def to_bool_mask(array: pa.Array) -> NDArray[np.bool_]:
    return np.from_dlpack(array.cast(pa.uint8())).astype(np.bool_)


def encode_keys(array: pa.Array, format_value: Callable[[Any], Key]) -> tuple[list[Key], Ints]:
    """Return the distinct keys and each row's index into them.

    `format_value` is called once per distinct value.
    """
    encoded = array.dictionary_encode(null_encoding="encode")
    keys = list(map(format_value, encoded.dictionary.to_pylist()))
    return merge_keys(keys, np.from_dlpack(encoded.indices).astype(np.int64))
