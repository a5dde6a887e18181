"""The checked build: with FARPOINT_CHECKED=1, an invalid memory access raises `IndexError`.

Every allocation, and every array or struct that Python passes in, is registered as a *region*. A
pointer is then `region id << _OFFSET_BITS | byte offset`, not a machine address. It is still 64
bits wide and supports the same arithmetic, so kernels and struct layouts are the same in both
builds. Each access looks up the region, checks the offset and translates the pointer.

A freed region has size 0, and ids are never reused. So the checks detect out-of-bounds accesses,
use after free, double frees, null pointers and unregistered addresses. They do not detect an
overrun from one part of an allocation into the next. A process can register 33 million regions
from kernels, and as many from Python, so the checked build is only for tests.

In the normal build, pointers are machine addresses and these functions emit no checks.
"""

import weakref
from itertools import count
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core.registry import cpu_target

from farpoint.engine.jit.build_mode import IS_CHECKED
from farpoint.engine.jit.decorators import instruction

INT64 = ir.IntType(64)

_OFFSET_BITS = 37
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1
_REGION_COUNT = 1 << (63 - _OFFSET_BITS)
# Lower ids stay empty, so that null pointers and 48-bit machine addresses are invalid.
_FIRST_KERNEL_REGION = 1 << (48 - _OFFSET_BITS)
_FIRST_PYTHON_REGION = _REGION_COUNT // 2
_TABLE_SYMBOL = "farpoint_regions"
_ADDRESS, _SIZE = range(2)

if IS_CHECKED:
    # Pages are committed on first use. Row 0 stores the next kernel region id as its address.
    _regions = np.zeros((_REGION_COUNT, 2), np.int64)
    _regions[0, _ADDRESS] = _FIRST_KERNEL_REGION
    _python_region_ids = count(_FIRST_PYTHON_REGION)
    binding.add_symbol(_TABLE_SYMBOL, _regions.ctypes.data)


def register_object(owner: object, machine_address: int, byte_count: int) -> int:
    """Return the address by which kernels can access the memory of `owner` while it is alive."""
    if not IS_CHECKED:
        return machine_address
    region_id = next(_python_region_ids)
    _regions[region_id] = machine_address, byte_count
    weakref.finalize(owner, _regions.__setitem__, region_id, 0).atexit = False
    return region_id << _OFFSET_BITS


def get_machine_address(address: int, byte_count: int) -> int:
    """Translate a kernel's address, so that Python can access `byte_count` bytes there."""
    if not IS_CHECKED or not byte_count:
        return address
    start, size = _regions[address >> _OFFSET_BITS].tolist()
    offset = address & _OFFSET_MASK
    if offset + byte_count > size:
        raise IndexError(f"Invalid access to {byte_count} bytes at offset {offset} of {size}.")
    return int(start + offset)


def _emit_region_field(builder: Any, region_id: Any, field: int) -> Any:
    if _TABLE_SYMBOL not in builder.module.globals:
        ir.GlobalVariable(builder.module, INT64, _TABLE_SYMBOL)
    index = builder.add(builder.shl(region_id, INT64(1)), INT64(field))
    return builder.gep(builder.module.globals[_TABLE_SYMBOL], [index])


def _emit_split(builder: Any, address: Any) -> tuple[Any, Any]:
    """Emit the region id and the offset of `address`."""
    region_id = builder.and_(builder.lshr(address, INT64(_OFFSET_BITS)), INT64(_REGION_COUNT - 1))
    return region_id, builder.and_(address, INT64(_OFFSET_MASK))


def _emit_raise_if(builder: Any, condition: Any, error_type: type[Exception], problem: str) -> None:
    message = f"{problem} in {builder.module.name}."
    with builder.if_then(condition, likely=False):
        cpu_target.target_context.call_conv.return_user_exc(builder, error_type, (message,))


def emit_checked_pointer(builder: Any, pointer: Any, byte_count: Any) -> Any:
    """Emit the machine pointer for an access to `byte_count` bytes at `pointer`."""
    if not IS_CHECKED:
        return pointer
    region_id, offset = _emit_split(builder, builder.ptrtoint(pointer, INT64))
    size = builder.load(_emit_region_field(builder, region_id, _SIZE))
    is_invalid = builder.icmp_signed(">", byte_count, builder.sub(size, offset))
    if not isinstance(byte_count, ir.Constant):  # an empty range is valid at any address
        is_invalid = builder.and_(is_invalid, builder.icmp_signed("!=", byte_count, INT64(0)))
        is_invalid = builder.or_(is_invalid, builder.icmp_signed("<", byte_count, INT64(0)))
    _emit_raise_if(builder, is_invalid, IndexError, "Access to out-of-bounds or freed memory")
    start = builder.load(_emit_region_field(builder, region_id, _ADDRESS))
    return builder.inttoptr(builder.add(start, offset), pointer.type)


@instruction(int)
def register_region(builder: Any, machine_address: Any, byte_count: Any) -> Any:
    """Return the address by which kernels can access these bytes."""
    if not IS_CHECKED:
        return machine_address
    counter = _emit_region_field(builder, INT64(0), _ADDRESS)
    region_id = builder.atomic_rmw("add", counter, INT64(1), "monotonic")
    is_full = builder.icmp_signed(">=", region_id, INT64(_FIRST_PYTHON_REGION))
    _emit_raise_if(builder, is_full, MemoryError, "FARPOINT_CHECKED=1 ran out of region ids")
    builder.store(machine_address, _emit_region_field(builder, region_id, _ADDRESS))
    builder.store(byte_count, _emit_region_field(builder, region_id, _SIZE))
    return builder.shl(region_id, INT64(_OFFSET_BITS))


@instruction(int)
def unregister_region(builder: Any, address: Any) -> Any:
    """Invalidate the region that starts at `address`, and return its machine address."""
    if not IS_CHECKED:
        return address
    region_id, offset = _emit_split(builder, address)
    start_field = _emit_region_field(builder, region_id, _ADDRESS)
    start = builder.load(start_field)
    is_invalid = builder.or_(
        builder.icmp_signed("==", start, INT64(0)), builder.icmp_signed("!=", offset, INT64(0))
    )
    _emit_raise_if(builder, is_invalid, IndexError, "Double free or free of an interior pointer")
    builder.store(INT64(0), start_field)
    builder.store(INT64(0), _emit_region_field(builder, region_id, _SIZE))
    return start
