"""Pointers, structs, buffers and callbacks in kernels."""

import numpy as np
import pytest

from farpoint.engine.jit.allocation import Buffer, allocate, extend_buffer, free, free_buffer
from farpoint.engine.jit.callbacks import NativeCallback, invoke_callback
from farpoint.engine.jit.decorators import InputInts, OutputInts, entry
from farpoint.engine.jit.pointers import (
    FloatPointer,
    Struct,
    cast_address,
    copy_items,
    fill_items,
    get_address,
    get_array_address,
    get_data_pointer,
    read_floats,
    struct,
)


@struct
class WeightedValues(Struct):
    count: int
    weight: float
    values: FloatPointer


@entry
def pop_and_scale(struct_address: int) -> float:
    weighted = cast_address(WeightedValues, struct_address)
    weighted.count -= 1
    weighted.values = weighted.values + 1
    weighted.values[0] *= weighted.weight
    return weighted.values[-1]


@entry
def fill_and_copy_int32(output: OutputInts, count: int) -> int:
    items, target = allocate(np.int32, count + 1), get_data_pointer(np.int32, output)
    fill_items(items, count, -7)
    copy_items(target + 1, items, count + 1)
    misalignment = get_address(items) % 64
    free(items)
    return misalignment


@entry
def append_ranges(sizes: InputInts, output: OutputInts) -> None:
    buffer = allocate(Buffer, 1)
    for index in range(len(sizes)):
        fill_items(extend_buffer(buffer, sizes[index]), sizes[index], index)
    copy_items(get_data_pointer(np.int64, output), buffer.data, buffer.size)
    free_buffer(buffer)


@entry
def allocate_bytes(count: int) -> int:
    return get_address(allocate(np.uint8, count))


@entry
def call_with_squares(callback_address: int, count: int) -> None:
    for value in range(count):
        invoke_callback(callback_address, value, value * value)


def test_python_and_kernels_share_struct_fields():
    values = np.array([1.5, 2.0, 3.0])
    weighted = WeightedValues(count=3, weight=0.25, values=get_array_address(values))
    assert pop_and_scale(weighted.address) == 1.5
    view = WeightedValues.view(weighted.address)
    assert read_floats(view.values, view.count) == values[1:].tolist() == [0.5, 3.0]


@pytest.mark.parametrize("count", [0, 1, 17])
def test_allocation_is_zeroed_and_aligned_and_copy_uses_item_size(count):
    output = np.ones(24, np.int32)
    assert fill_and_copy_int32(output.view(np.int64), count) == 0
    assert output.tolist() == [1, *[-7] * count, 0, *[1] * (22 - count)]


def test_buffer_keeps_contents_when_it_grows():
    sizes = np.array([0, 1, 1, 5, 0, 300, 2])
    output = np.empty(sizes.sum(), np.int64)
    append_ranges(sizes, output)
    assert np.array_equal(output, np.arange(len(sizes)).repeat(sizes))


def test_failed_allocation_raises_memory_error():
    with pytest.raises(MemoryError):
        allocate_bytes(2**62)


def test_kernel_invokes_python_callback():
    calls = []
    callback = NativeCallback(lambda *arguments: calls.append(arguments))
    call_with_squares(callback.address, 3)
    assert calls == [(0, 0), (1, 1), (2, 4)]
