"""Pointers and structs for kernels.

A key's state is allocated outside Python's heap, so that one compiled call can create, grow and
update any number of keys. Python keeps only addresses, and must pass each one back to be freed.

Addresses cross between Python and kernels only through `Struct.address`, `Struct.view`,
`get_array_address`, `read_floats` and `get_data_pointer`, which the checked build translates.
"""

import ctypes
import inspect
import operator
from functools import cached_property
from typing import Any, Protocol, Self

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    typeof_impl,
)
from numpy.typing import NDArray

from farpoint.engine.jit.bounds_checks import (
    INT64,
    emit_checked_pointer,
    get_machine_address,
    register_object,
    register_region,
)
from farpoint.engine.jit.build_mode import IS_CHECKED
from farpoint.engine.jit.decorators import NATIVE_TYPES, inline, instruction

VOID_POINTER = ir.IntType(8).as_pointer()

_FIELD_BYTES = 8


class Pointer[T](Protocol):
    """An array without a length. `pointer + n` advances by n items."""

    def __getitem__(self, index: int) -> T: ...
    def __setitem__(self, index: int, value: T) -> None: ...
    def __add__(self, item_count: int) -> Self: ...


type FloatPointer = Pointer[float]
type Int64Pointer = Pointer[int]
type Int32Pointer = Pointer[int]
type BytePointer = Pointer[int]


class _PointerType(types.CPointer):
    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"Pointer[{dtype}]"


register_model(_PointerType)(models.PointerModel)
NATIVE_TYPES[FloatPointer] = _PointerType(types.float64)
NATIVE_TYPES[Int64Pointer] = _PointerType(types.int64)
NATIVE_TYPES[Int32Pointer] = _PointerType(types.int32)
NATIVE_TYPES[BytePointer] = _PointerType(types.uint8)


class Struct(ctypes.Structure):
    """Base of a C struct whose annotated fields are 8 bytes each. Kernels pass it by address."""

    @cached_property
    def address(self) -> int:
        """The address to pass to kernels. It is valid while this object is alive."""
        return register_object(self, ctypes.addressof(self), ctypes.sizeof(self))

    @classmethod
    def view(cls, address: Any) -> Self:
        """Return the struct at a kernel's `address`, without copying it."""
        return cls.from_address(get_machine_address(address, ctypes.sizeof(cls)))

    def retain(self, *owners: object) -> Self:
        """Keep `owners`, whose addresses this struct stores, alive for as long as it is."""
        self._owners = owners
        return self


def get_array_address(array: NDArray[Any]) -> int:
    """Return the address to pass to kernels. It is valid while the contiguous `array` is alive."""
    return register_object(array, array.ctypes.data, array.nbytes)


def read_floats(address: Any, count: int) -> list[float]:
    """Copy `count` float64 values from a kernel's `address`."""
    return list((ctypes.c_double * count).from_address(get_machine_address(address, 8 * count)))


class _StructType(types.Type):
    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields = fields
        super().__init__(name)


register_model(_StructType)(models.OpaqueModel)


def struct[S: type[Struct]](cls: S) -> S:
    """Make `cls` usable in kernels. Python sees its pointer fields as integer addresses."""
    fields = inspect.get_annotations(cls)
    cls._fields_ = [
        (name, ctypes.c_double if annotation is float else ctypes.c_int64)
        for name, annotation in fields.items()
    ]
    native_fields = {name: NATIVE_TYPES[annotation] for name, annotation in fields.items()}
    NATIVE_TYPES[cls] = _StructType(cls.__name__, native_fields)
    return cls


@typeof_impl.register(type(Struct))
def _get_struct_class_type(cls: type, _: Any) -> Any:
    return types.TypeRef(NATIVE_TYPES[cls]) if cls in NATIVE_TYPES else None


@infer_getattr
class _StructFieldTemplate(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, owner: _StructType, name: str) -> Any:  # type: ignore[override]
        return owner.fields.get(name)


def set_alias_metadata(access: Any, alias_class: str = "item") -> Any:
    """Mark a load or store as aliasing no other class, so that fields stay in registers."""
    module = access.module
    node = module.add_metadata([alias_class, module.add_metadata(["farpoint"]), INT64(0)])
    access.set_metadata("tbaa", module.add_metadata([node, node, INT64(0)]))
    return access


def _emit_element_pointer(builder: Any, base: Any, index: Any, byte_count: int) -> Any:
    pointer = builder.gep(base, [index], inbounds=not IS_CHECKED)
    return emit_checked_pointer(builder, pointer, INT64(byte_count))


def _emit_item_pointer(builder: Any, signature: Any, operands: Any) -> Any:
    byte_count = signature.args[0].dtype.bitwidth // 8
    return _emit_element_pointer(builder, operands[0], operands[1], byte_count)


@lower_builtin(operator.getitem, _PointerType, types.Integer)
def _get_item(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    return set_alias_metadata(builder.load(_emit_item_pointer(builder, signature, operands)))


@lower_builtin(operator.setitem, _PointerType, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, operands: Any) -> None:
    set_alias_metadata(builder.store(operands[2], _emit_item_pointer(builder, signature, operands)))


def _emit_field_pointer(
    context: Any, builder: Any, owner: _StructType, base: Any, name: str
) -> Any:
    offset = INT64(_FIELD_BYTES * list(owner.fields).index(name))
    pointer = _emit_element_pointer(builder, base, offset, _FIELD_BYTES)
    return builder.bitcast(pointer, context.get_value_type(owner.fields[name]).as_pointer())


@lower_getattr_generic(_StructType)
def _get_field(context: Any, builder: Any, owner: _StructType, base: Any, name: str) -> Any:
    field = _emit_field_pointer(context, builder, owner, base, name)
    return set_alias_metadata(builder.load(field), f"{owner}.{name}")


@lower_setattr_generic(_StructType)
def _set_field(context: Any, builder: Any, signature: Any, operands: Any, name: str) -> None:
    owner, value_type = signature.args
    value = context.cast(builder, operands[1], value_type, owner.fields[name])
    field = _emit_field_pointer(context, builder, owner, operands[0], name)
    set_alias_metadata(builder.store(value, field), f"{owner}.{name}")


@infer_global(operator.add)
class _PointerAddTemplate(AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        pointer = arguments[0]
        return pointer(pointer, types.int64) if isinstance(pointer, _PointerType) else None


@lower_builtin(operator.add, _PointerType, types.int64)
def _advance_pointer(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    return builder.gep(operands[0], [operands[1]])


def _describe_pointer(item_type: Any) -> tuple[Any, int]:
    """Return the pointer type and the item size for a Struct class or a numpy scalar type."""
    target = item_type.instance_type
    if isinstance(target, _StructType):
        return target, _FIELD_BYTES * len(target.fields)
    return _PointerType(target), target.bitwidth // 8


def _define_cast_address(_: Any, item_type: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.inttoptr(operands[1], context.get_value_type(signature.return_type))

    return _describe_pointer(item_type)[0](item_type, types.int64), lower


def _define_size_of(_: Any, item_type: Any) -> Any:
    return types.int64(item_type), lambda *_: INT64(_describe_pointer(item_type)[1])


# cast_address(item_type, address) returns the struct, or the array of a numpy type, at `address`.
cast_address: Any = intrinsic(_define_cast_address)
size_of: Any = intrinsic(_define_size_of)


def emit_call(builder: Any, name: str, result_type: Any, *operands: Any) -> Any:
    """Emit a call to an LLVM intrinsic or a function of the C library."""
    prototype = ir.FunctionType(result_type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), operands)


@instruction(int)
def get_address(builder: Any, pointer: Any) -> Any:
    return builder.ptrtoint(pointer, INT64)


@instruction(float)
def bits_to_float(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, ir.DoubleType())


@instruction(None)
def prefetch(builder: Any, pointer: Any) -> None:
    read_access, max_locality, data_cache = map(ir.IntType(32), (0, 3, 1))
    address = builder.bitcast(pointer, VOID_POINTER)
    name = "llvm.prefetch.p0"
    emit_call(builder, name, ir.VoidType(), address, read_access, max_locality, data_cache)


@instruction(None)
def copy_items(builder: Any, target: Any, source: Any, count: Any) -> None:
    """Copy `count` items of the item size of `target`. The ranges must not overlap."""
    end = builder.gep(target, [count])
    byte_count = builder.sub(builder.ptrtoint(end, INT64), builder.ptrtoint(target, INT64))
    target = emit_checked_pointer(builder, target, byte_count)
    source = emit_checked_pointer(builder, source, byte_count)
    cgutils.raw_memcpy(builder, target, source, byte_count, 1)


@inline
def fill_items(target: Any, count: int, value: Any) -> None:
    for index in range(count):
        target[index] = value


@inline
def cast_pointer(item_type: Any, pointer: Any) -> Any:
    """Reinterpret `pointer` as a pointer to `item_type`."""
    return cast_address(item_type, get_address(pointer))


@inline
def get_data_pointer(item_type: Any, array: Any) -> Any:
    """Return a pointer to the data of an array that was passed to an entry point."""
    return cast_address(item_type, register_region(array.ctypes.data, array.nbytes))


@inline
def is_null(pointer: Any) -> bool:
    return get_address(pointer) == 0
