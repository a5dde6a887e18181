"""Entry points that access memory at an offset. Call them only in the checked build.

Each `access_*` function is valid with offsets 0 to `LAST_OFFSET`, and overruns with others.
"""

import json

import numpy as np

from farpoint.engine.jit import simd
from farpoint.engine.jit.allocation import Buffer, allocate, free, get_scratch_array
from farpoint.engine.jit.decorators import InputFloats, entry
from farpoint.engine.jit.pointers import (
    cast_address,
    cast_pointer,
    copy_items,
    fill_items,
    get_address,
    get_array_address,
    get_data_pointer,
    read_floats,
)
from farpoint.engine.jit.simd import LANES

LAST_OFFSET = 3
ITEM_COUNT, VECTOR_ITEM_COUNT = LAST_OFFSET + 1, LAST_OFFSET + LANES


@entry
def access_load(offset: int) -> int:
    return allocate(np.uint8, ITEM_COUNT)[offset]


@entry
def access_store(offset: int) -> None:
    (allocate(np.int32, ITEM_COUNT) + offset)[0] = 1


@entry
def access_vector_load(offset: int) -> float:
    return simd.reduce_min(simd.load(allocate(np.float64, VECTOR_ITEM_COUNT) + offset))


@entry
def access_int_vector_load(offset: int) -> int:
    return simd.reduce_min_int(simd.load_int(allocate(np.int32, VECTOR_ITEM_COUNT) + offset))


@entry
def access_vector_store(offset: int) -> None:
    simd.store(allocate(np.float64, VECTOR_ITEM_COUNT) + offset, simd.splat(1.0))


@entry
def access_compress_store(offset: int) -> int:
    target = allocate(np.float64, VECTOR_ITEM_COUNT) + offset
    return simd.compress_store(target, simd.splat(1.0), 0xFFFF)


@entry
def access_copy_source(offset: int) -> None:
    copy_items(allocate(np.int64, 2), allocate(np.int64, ITEM_COUNT + 1) + offset, 2)


@entry
def access_copy_target(offset: int) -> None:
    copy_items(allocate(np.int64, ITEM_COUNT + 1) + offset, allocate(np.int64, 2), 2)


@entry
def access_fill(offset: int) -> None:
    fill_items(allocate(np.int64, ITEM_COUNT + 1) + offset, 2, 7)


@entry
def access_struct_field(offset: int) -> int:
    size_field = allocate(np.int64, ITEM_COUNT) + offset
    return cast_pointer(Buffer, size_field + -1).size


@entry
def access_scratch_array(offset: int) -> int:
    buffer = allocate(Buffer, 1)
    get_scratch_array(buffer, np.int64, 100)
    return get_scratch_array(buffer, np.int64, ITEM_COUNT)[offset]


@entry
def load_from_array(array: InputFloats, offset: int) -> float:
    return get_data_pointer(np.float64, array)[offset]


@entry
def index_array(array: InputFloats, index: int) -> float:
    return array[index]


@entry
def load_from_address(address: int, offset: int) -> float:
    return cast_address(np.float64, address)[offset]


@entry
def allocate_floats(count: int) -> int:
    return get_address(allocate(np.float64, count))


@entry
def free_address(address: int) -> None:
    free(cast_address(np.float64, address))


@entry
def copy_from_null(count: int) -> None:
    copy_items(allocate(np.int64, 1), cast_address(np.int64, 0), count)


def raises_index_error(function, *arguments):
    try:
        function(*arguments)
    except IndexError:
        return True
    return False


def print_outcomes():
    """Print, as JSON, which offsets and which other operations raise `IndexError`."""
    view = np.zeros(100)[50 : 50 + ITEM_COUNT]
    view_address, allocated_address = get_array_address(view), allocate_floats(ITEM_COUNT)
    accesses = {name: value for name, value in globals().items() if name.startswith("access_")}
    accesses |= {
        "array argument": lambda offset: load_from_array(view, offset),
        "array address": lambda offset: load_from_address(view_address, offset),
        "read from Python": lambda offset: read_floats(allocated_address + 8 * offset, 1),
    }
    offsets = [-(10**6), -1, *range(ITEM_COUNT + 1), 10**6]
    valid_offsets = {
        name: [offset for offset in offsets if not raises_index_error(access, offset)]
        for name, access in accesses.items()
    }
    freed_address = allocate_floats(ITEM_COUNT)
    free_address(freed_address)
    allocate_floats(ITEM_COUNT)  # malloc reuses the freed memory
    operations = {
        "use after free": (load_from_address, freed_address, 0),
        "double free": (free_address, freed_address),
        "free of interior pointer": (free_address, allocated_address + 8),
        "use of deleted array": (load_from_address, get_array_address(np.zeros(1)), 0),
        "unregistered address": (load_from_address, view.ctypes.data, 0),
        "null pointer": (load_from_address, 0, 0),
        "array index": (index_array, view, ITEM_COUNT),
        "negative copy": (copy_from_null, -1),
        "empty copy": (copy_from_null, 0),
        "free of null": (free_address, 0),
    }
    errors = {name: raises_index_error(*call) for name, call in operations.items()}
    print(json.dumps({"valid_offsets": valid_offsets, "errors": errors}))
