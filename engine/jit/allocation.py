"""Heap allocation and growable buffers for kernels."""

from typing import Any

import numpy as np
from llvmlite import ir

from farpoint.engine.jit.bounds_checks import INT64, register_region, unregister_region
from farpoint.engine.jit.build_mode import IS_CHECKED
from farpoint.engine.jit.decorators import inline, instruction
from farpoint.engine.jit.pointers import (
    VOID_POINTER,
    Int64Pointer,
    Struct,
    cast_address,
    cast_pointer,
    copy_items,
    emit_call,
    get_address,
    is_null,
    size_of,
    struct,
)

_CACHE_LINE_BYTES = 64


@instruction(int)
def _calloc(builder: Any, byte_count: Any) -> Any:
    return builder.ptrtoint(emit_call(builder, "calloc", VOID_POINTER, byte_count, INT64(1)), INT64)


@instruction(None)
def _free(builder: Any, address: Any) -> None:
    emit_call(builder, "free", ir.VoidType(), builder.inttoptr(address, VOID_POINTER))


@inline
def allocate(item_type: Any, count: int) -> Any:
    """Allocate `count` zeroed items, aligned to a cache line for full-width vector loads."""
    byte_count = count * size_of(item_type)
    block = _calloc(byte_count + _CACHE_LINE_BYTES)
    if block == 0:
        raise MemoryError("Farpoint ran out of memory. Use a smaller window, or fewer keys.")
    if IS_CHECKED:
        return cast_address(item_type, register_region(block, byte_count))
    aligned = (block + _CACHE_LINE_BYTES) & -_CACHE_LINE_BYTES
    cast_address(np.int64, aligned)[-1] = block
    return cast_address(item_type, aligned)


@inline
def free(pointer: Any) -> None:
    """Free a pointer that `allocate` returned. A null pointer is ignored."""
    if is_null(pointer):
        return
    if IS_CHECKED:
        _free(unregister_region(get_address(pointer)))
    else:
        _free(cast_pointer(np.int64, pointer)[-1])


@struct
class Buffer(Struct):
    """A growable int64 array, for results or scratch memory."""

    data: Int64Pointer
    size: int
    capacity: int


@inline
def extend_buffer(buffer: Buffer, count: int) -> Int64Pointer:
    """Append `count` uninitialized items and return them. Earlier pointers become invalid."""
    size = buffer.size
    if size + count > buffer.capacity:
        capacity = max(2 * buffer.capacity, size + count)
        new_data = allocate(np.int64, capacity)
        copy_items(new_data, buffer.data, size)
        free(buffer.data)
        buffer.data, buffer.capacity = new_data, capacity
    buffer.size = size + count
    return buffer.data + size


@inline
def get_scratch_array(buffer: Buffer, item_type: Any, count: int) -> Any:
    """Discard the contents of `buffer`, and return it as `count` items of `item_type`."""
    buffer.size = 0
    if IS_CHECKED:  # force a reallocation, since unused capacity would hide an overrun
        buffer.capacity = 0
    return cast_pointer(item_type, extend_buffer(buffer, (count * size_of(item_type) + 7) // 8))


@inline
def free_buffer(buffer: Buffer) -> None:
    free(buffer.data)
    free(buffer)
