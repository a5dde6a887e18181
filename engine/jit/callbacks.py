"""Calls from a kernel to a Python function of two integers."""

import ctypes
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from farpoint.engine.jit.bounds_checks import INT64
from farpoint.engine.jit.decorators import instruction

_C_FUNCTION_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)


class NativeCallback:
    """Wraps `function`, which must not raise. `address` is valid while this object is alive."""

    def __init__(self, function: Callable[[int, int], None]) -> None:
        self._c_function = _C_FUNCTION_TYPE(function)
        self.address = ctypes.cast(self._c_function, ctypes.c_void_p).value


@instruction(None)
def invoke_callback(builder: Any, address: Any, first: Any, second: Any) -> None:
    """Call the `NativeCallback` at `address` with two integers."""
    prototype = ir.FunctionType(ir.VoidType(), [INT64, INT64])
    builder.call(builder.inttoptr(address, prototype.as_pointer()), [first, second])
