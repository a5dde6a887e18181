"""The on-disk cache of compiled entry points.

numba's own cache checks only the entry point's source file. Here a file's name has a digest of all
the source that was compiled into it, so a file is never stale.
"""

import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from typing import Any, override

import numba
from filelock import FileLock
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from farpoint.engine.jit.cache_files import BUNDLED_DIRECTORY, get_cache_directory, get_file_prefix

_MAX_AGE_SECONDS = 30 * 86_400  # of an entry point's other versions


class EntryCache(NullCache):
    """The cache of one entry point. It stores nothing if the cache directory is read-only."""

    def __init__(self, function: Callable[..., Any], target_context: Any) -> None:
        target = target_context.codegen().magic_tuple(), numba.__version__, sys.version_info[:2]
        target_digest = sha256(repr(target).encode()).hexdigest()[:12]
        module_name, name = function.__module__, function.__name__
        file_name = f"{get_file_prefix(module_name)}-{name}-{target_digest}.nbc"
        self._path = get_cache_directory() / file_name
        self._all_versions_pattern = f"{module_name}-*-{name}-*"

    @contextmanager
    def lock_if_missing(self) -> Iterator[None]:
        """Block while another process compiles this entry point."""
        with ExitStack() as stack:
            if not self._path.exists():
                with suppress(OSError):
                    stack.enter_context(FileLock(self._path.with_suffix(".lock")))
            yield

    @override
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        for path in (self._path, BUNDLED_DIRECTORY / self._path.name):
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                return CompileResult._rebuild(target_context, *pickle.loads(path.read_bytes()))
        return None

    @override
    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            raise TypeError(f"{self._path.name} refers to a process-specific address.")
        with suppress(OSError):
            temporary_path = self._path.with_suffix(".tmp")
            temporary_path.write_bytes(dumps(cres._reduce()))
            temporary_path.replace(self._path)
            for path in self._path.parent.glob(self._all_versions_pattern):
                if time.time() - path.stat().st_mtime > _MAX_AGE_SECONDS:
                    path.unlink()
