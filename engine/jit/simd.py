"""SIMD operations on 16 lanes. LLVM maps them to the processor's vector instructions.

Each lane rounds exactly as the scalar operation would. A mask is an int whose bit i is lane i.
"""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import models, register_model

from farpoint.engine.jit.bounds_checks import INT64, emit_checked_pointer
from farpoint.engine.jit.decorators import NATIVE_TYPES, inline, instruction
from farpoint.engine.jit.pointers import emit_call, set_alias_metadata

LANES = 16

_INT32 = ir.IntType(32)
_FLOAT_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INT_VECTOR = ir.VectorType(_INT32, LANES)
_BOOL_VECTOR = ir.VectorType(ir.IntType(1), LANES)


class Float64x16:
    """Sixteen float64 values in registers."""


class Int32x16:
    """Sixteen int32 values in registers."""


class _VectorType(types.Type):
    def __init__(self, name: str, llvm_type: Any) -> None:
        self.llvm_type = llvm_type
        super().__init__(name)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, native_type: _VectorType) -> None:
        super().__init__(manager, native_type, native_type.llvm_type)


NATIVE_TYPES[Float64x16] = _VectorType("Float64x16", _FLOAT_VECTOR)
NATIVE_TYPES[Int32x16] = _VectorType("Int32x16", _INT_VECTOR)


def _emit_vector_pointer(builder: Any, pointer: Any, vector_type: Any) -> Any:
    byte_count = INT64(vector_type.count * (4 if vector_type.element == _INT32 else 8))
    pointer = emit_checked_pointer(builder, pointer, byte_count)
    return builder.bitcast(pointer, vector_type.as_pointer())


def _emit_load(builder: Any, pointer: Any, vector_type: Any) -> Any:
    pointer = _emit_vector_pointer(builder, pointer, vector_type)
    return set_alias_metadata(builder.load(pointer, align=4))


def _emit_store(builder: Any, pointer: Any, values: Any) -> None:
    pointer = _emit_vector_pointer(builder, pointer, values.type)
    set_alias_metadata(builder.store(values, pointer, align=4))


def _emit_splat(builder: Any, value: Any) -> Any:
    if value.type == INT64:
        value = builder.trunc(value, _INT32)
    zeros = ir.VectorType(value.type, LANES)(None)
    return builder.shuffle_vector(
        builder.insert_element(zeros, value, _INT32(0)), zeros, _INT_VECTOR(None)
    )


def _emit_mask(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), INT64)


def _emit_flags(builder: Any, mask: Any) -> Any:
    return builder.bitcast(builder.trunc(mask, ir.IntType(LANES)), _BOOL_VECTOR)


def _emit_half(builder: Any, values: Any, half_index: int) -> Any:
    width = values.type.count // 2
    lanes = ir.VectorType(_INT32, width)([half_index * width + lane for lane in range(width)])
    return builder.shuffle_vector(values, values, lanes)


def _emit_select(builder: Any, comparison: str, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, left, right), left, right)


def _emit_reduce(builder: Any, comparison: str, values: Any) -> Any:
    while values.type.count > 1:
        low, high = _emit_half(builder, values, 0), _emit_half(builder, values, 1)
        values = _emit_select(builder, comparison, low, high)
    return builder.extract_element(values, _INT32(0))


@instruction(Float64x16)
def load(builder: Any, pointer: Any) -> Any:
    return _emit_load(builder, pointer, _FLOAT_VECTOR)


@instruction(None)
def store(builder: Any, pointer: Any, values: Any) -> None:
    _emit_store(builder, pointer, values)


@instruction(Float64x16)
def splat(builder: Any, value: Any) -> Any:
    """Broadcast `value` to all lanes."""
    return _emit_splat(builder, value)


@instruction(Float64x16)
def add(builder: Any, left: Any, right: Any) -> Any:
    return builder.fadd(left, right)


@instruction(Float64x16)
def subtract(builder: Any, left: Any, right: Any) -> Any:
    return builder.fsub(left, right)


@instruction(Float64x16)
def multiply(builder: Any, left: Any, right: Any) -> Any:
    return builder.fmul(left, right)


@instruction(Float64x16)
def absolute(builder: Any, values: Any) -> Any:
    return emit_call(builder, "llvm.fabs.v16f64", _FLOAT_VECTOR, values)


@instruction(Float64x16)
def indicate_nonzero(builder: Any, values: Any) -> Any:
    """Return 1 in the nonzero lanes, and 0 in the others."""
    # The empty assembly keeps LLVM from doing this work for numeric columns too, to save a branch.
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
    is_nonzero = builder.fcmp_ordered("!=", values, _FLOAT_VECTOR(None))
    return builder.select(is_nonzero, _FLOAT_VECTOR([1.0] * LANES), _FLOAT_VECTOR(None))


@instruction(Float64x16)
def floor(builder: Any, values: Any) -> Any:
    return emit_call(builder, "llvm.floor.v16f64", _FLOAT_VECTOR, values)


@instruction(Float64x16)
def maximum(builder: Any, left: Any, right: Any) -> Any:
    return _emit_select(builder, ">", left, right)


@instruction(Float64x16)
def minimum(builder: Any, left: Any, right: Any) -> Any:
    return _emit_select(builder, "<", left, right)


@instruction(float)
def reduce_min(builder: Any, values: Any) -> Any:
    return _emit_reduce(builder, "<", values)


@instruction(float)
def reduce_max(builder: Any, values: Any) -> Any:
    return _emit_reduce(builder, ">", values)


@instruction(int)
def less_equal(builder: Any, values: Any, bound: Any) -> Any:
    """Return the mask of the lanes that are at most the scalar `bound`."""
    return _emit_mask(builder, builder.fcmp_ordered("<=", values, _emit_splat(builder, bound)))


@instruction(int)
def greater_equal(builder: Any, values: Any, bound: Any) -> Any:
    """Return the mask of the lanes that are at least the scalar `bound`."""
    return _emit_mask(builder, builder.fcmp_ordered(">=", values, _emit_splat(builder, bound)))


@instruction(int)
def compress_store(builder: Any, pointer: Any, values: Any, mask: Any) -> Any:
    """Store the masked lanes contiguously, and return their count. It may overwrite 16 items."""
    stored_count = INT64(0)
    for half_index in range(2):
        half = _emit_half(builder, values, half_index)
        flags = _emit_half(builder, _emit_flags(builder, mask), half_index)
        name = "llvm.experimental.vector.compress.v8f64"
        compressed = emit_call(builder, name, half.type, half, flags, half.type(ir.Undefined))
        _emit_store(builder, builder.gep(pointer, [stored_count]), compressed)
        bits = builder.zext(builder.bitcast(flags, ir.IntType(LANES // 2)), INT64)
        stored_count = builder.add(stored_count, builder.ctpop(bits))
    return stored_count


@instruction(Int32x16)
def load_int(builder: Any, pointer: Any) -> Any:
    return _emit_load(builder, pointer, _INT_VECTOR)


@instruction(Float64x16)
def convert_to_float(builder: Any, values: Any) -> Any:
    return builder.sitofp(values, _FLOAT_VECTOR)


@instruction(Int32x16)
def splat_int(builder: Any, value: Any) -> Any:
    return _emit_splat(builder, value)


@instruction(int)
def less_than_int(builder: Any, values: Any, bound: Any) -> Any:
    """Return the mask of the lanes that are below the scalar `bound`."""
    return _emit_mask(builder, builder.icmp_signed("<", values, _emit_splat(builder, bound)))


@instruction(Int32x16)
def masked_minimum_int(builder: Any, left: Any, right: Any, mask: Any) -> Any:
    """Return the minimum of `left` and `right` in the masked lanes, and `left` in the others."""
    minimums = emit_call(builder, "llvm.smin.v16i32", _INT_VECTOR, left, right)
    return builder.select(_emit_flags(builder, mask), minimums, left)


@instruction(int)
def reduce_min_int(builder: Any, values: Any) -> Any:
    return builder.sext(emit_call(builder, "llvm.vector.reduce.smin.v16i32", _INT32, values), INT64)


@instruction(int)
def count_lanes(builder: Any, mask: Any) -> Any:
    return builder.ctpop(mask)


@instruction(int)
def find_first_lane(builder: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit. `mask` must not be 0."""
    return builder.cttz(mask, ir.IntType(1)(1))


@instruction(int)
def find_last_lane(builder: Any, mask: Any) -> Any:
    """Return the index of the highest set bit. `mask` must not be 0."""
    return builder.sub(INT64(63), builder.ctlz(mask, ir.IntType(1)(1)))


floor_log2 = find_last_lane


@inline
def mask_first_lanes(count: int) -> int:
    """Return the mask of the first `count` lanes. `count` is clamped to 0..16."""
    return (1 << min(max(count, 0), LANES)) - 1


@inline
def mask_lane_range(start: int, end: int) -> int:
    """Return the mask of lanes `[start, end)`."""
    return mask_first_lanes(end) & ~mask_first_lanes(start)
