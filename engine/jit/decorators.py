"""How the engine's functions are compiled.

Python calls an `entry`. An entry calls a `kernel` or an `inline`, and those call `instruction`s.
Nothing is compiled with fastmath, so arithmetic rounds exactly as it is written.
"""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

import numba
from numba.core import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin

from farpoint.engine.arrays import Floats, Ints
from farpoint.engine.jit.build_mode import IS_CHECKED
from farpoint.engine.jit.cache import EntryCache

_OPTIONS: dict[str, Any] = {
    "_nrt": False,  # kernels manage memory explicitly, so they need no reference counts
    "boundscheck": IS_CHECKED,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}

type InputRows = Floats
type InputInts = Ints
type InputFloats = Floats
type OutputInts = Ints
type OutputFloats = Floats

# Annotations that compiled code understands. Inputs accept read-only arrays, such as Arrow's.
NATIVE_TYPES: dict[Any, Any] = {
    int: types.int64,
    float: types.float64,
    None: types.void,
    InputRows: types.Array(types.float64, 2, "C", readonly=True),
    InputInts: types.Array(types.int64, 1, "C", readonly=True),
    InputFloats: types.Array(types.float64, 1, "C", readonly=True),
    OutputInts: types.Array(types.int64, 1, "C"),
    OutputFloats: types.Array(types.float64, 1, "C"),
}


def entry[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for its annotated types, or load it from disk. Calls release the GIL."""
    parameters = inspect.signature(function).parameters.values()
    dispatcher: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = cache = EntryCache(function, dispatcher.targetctx)
    with cache.lock_if_missing():
        dispatcher.compile(tuple(NATIVE_TYPES[parameter.annotation] for parameter in parameters))
    dispatcher.disable_compile()
    return cast("F", dispatcher)


class _LinkOnlyLibrary(JITCodeLibrary):
    """Code that is only linked into entry points, so it is not optimized or assembled alone."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        # numba would store a Python environment in the machine code, which is never generated.
        return SimpleNamespace(set_env=lambda *_: None)


class _KernelCompiler(Compiler):
    def define_pipelines(self) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = _LinkOnlyLibrary(codegen, self.state.func_id.func_qualname)
        return super().define_pipelines()


def _widen_type(native_type: Any) -> Any:
    return types.int64 if isinstance(native_type, types.Integer) else types.unliteral(native_type)


def _compile_kernel[F: Callable[..., Any]](function: F, *, forceinline: bool) -> F:
    options: Any = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": forceinline}
    dispatcher: Any = numba.njit(pipeline_class=_KernelCompiler, **options)(function)
    # By default, numba compiles a function again for each constant that it is called with.
    get_call_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda argument_types, keyword_types: get_call_template(
        tuple(map(_widen_type, argument_types)), keyword_types
    )
    return cast("F", dispatcher)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for calls from compiled code only."""
    return _compile_kernel(function, forceinline=False)


def inline[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, but always inlined, except in the checked build, where that is too slow."""
    return _compile_kernel(function, forceinline=not IS_CHECKED)


def instruction[R](result: type[R] | None) -> Callable[[Callable[..., Any]], Callable[..., R]]:
    """Make a function that emits LLVM IR callable from kernels: `emit(builder, *operands)`."""

    def register_instruction(emit: Callable[..., Any]) -> Callable[..., R]:
        class _InstructionTemplate(AbstractTemplate):
            key = emit

            def generic(self, arguments: Any, _: Any) -> Any:
                return signature(NATIVE_TYPES[result], *map(_widen_type, arguments))

        def lower(context: Any, builder: Any, _: Any, operands: Any) -> Any:
            value = emit(builder, *operands)
            return context.get_dummy_value() if result is None else value

        infer_global(emit, types.Function(_InstructionTemplate))
        lower_builtin(emit, types.VarArg(types.Any))(lower)
        return emit

    return register_instruction
