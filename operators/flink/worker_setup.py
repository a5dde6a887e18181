"""Prepare a Flink worker process before it imports the engine."""

import builtins
import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from farpoint.engine.errors import FatalJobError

STATE_DIRECTORY_PARAMETER = "farpoint.state-directory"
# M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, in bytes
_MALLOC_OPTIONS = {-1: 128 << 20, -2: 64 << 20, -3: 32 << 20}
_IMPORT_LOCK = threading.Lock()


class UnsharedStateError(FatalJobError):
    """A TaskManager cannot access the job's state directory."""


@contextmanager
def guard_engine_imports() -> Iterator[None]:
    """Make it safe to import modules that use numba in the block.

    A worker opens its operators in concurrent threads, and numba's circular imports fail unless
    they run in one. numba also rejects PyFlink's `print`. Output still goes to the log without it.
    """
    with _IMPORT_LOCK:
        builtins.print = getattr(getattr(print, "__self__", None), "_print", print)
        yield


def retain_freed_memory() -> None:
    """Stop glibc from returning each batch's buffers to the kernel, which causes page faults."""
    if platform.libc_ver()[0] == "glibc":
        for option, size_bytes in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size_bytes)


def validate_state_directory(runtime_context: Any) -> None:
    """Raise `UnsharedStateError` unless this host shares the job's state directory.

    Otherwise it would write local checkpoints that no restart could find.
    """
    state_directory = runtime_context.get_job_parameter(STATE_DIRECTORY_PARAMETER, None)
    if state_directory is not None and not Path(state_directory, "job.json").exists():
        raise UnsharedStateError(
            f"A TaskManager cannot access {state_directory}. Pass a --state-dir that this machine "
            "and every cluster node share, at the same path and as the same user."
        )
