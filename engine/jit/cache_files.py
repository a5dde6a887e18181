"""File names and directories of the compile cache. This module does not import numba."""

import re
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_cache_path

from farpoint.engine.jit.build_mode import IS_CHECKED

# Machine code that was shipped to a cluster together with the source.
BUNDLED_DIRECTORY = Path(__file__).with_name("compiled")

_FROM_IMPORT = re.compile(r"^from (farpoint[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def get_cache_directory() -> Path:
    return user_cache_path("farpoint") / "compiled"


def get_file_prefix(module_name: str) -> str:
    """Return the prefix of the cache files that match the current source of `module_name`.

    Machine code inlines functions and constants from other modules, so the prefix has a digest
    of every Farpoint module that `module_name` imports at its top level, directly or not.
    The checked build has a different prefix.
    """
    sources: dict[str, str] = {}
    unvisited = [module_name]
    while unvisited:
        if (name := unvisited.pop()) not in sources:
            sources[name], imported_names = _read_module(name)
            unvisited += imported_names
    digest = sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]
    return f"{module_name}-{'checked-' if IS_CHECKED else ''}{digest}"


@cache
def _read_module(module_name: str) -> tuple[str, list[str]]:
    """Return a module's source, and the names of the Farpoint modules that it imports."""
    source = _find_source(module_name).read_text(encoding="utf-8")
    imported_names = []
    for parent, clause in _FROM_IMPORT.findall(source):
        imported_names.append(parent)
        if (path := _find_source(parent)).name == "__init__.py":
            submodules = [name for name in re.findall(r"\w+", clause) if _has_module(path, name)]
            imported_names += (f"{parent}.{name}" for name in submodules)
    return source, imported_names


def _has_module(init_file: Path, name: str) -> bool:
    return init_file.with_name(f"{name}.py").exists()


@cache
def _find_source(module_name: str) -> Path:
    spec = find_spec(module_name)
    assert spec is not None
    assert spec.origin is not None
    return Path(spec.origin)
