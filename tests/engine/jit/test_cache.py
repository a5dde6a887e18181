"""The compile cache never returns machine code of other source."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from farpoint import engine

ENTRY_MODULE = """
from farpoint.engine.jit.decorators import entry
from farpoint.engine.spatial import factors

@entry
def scale(value: int) -> int:
    return value * factors.FACTOR
"""
PRINT_RESULT = """
from farpoint.engine.example import scale
print(scale(7), sum(scale.stats.cache_hits.values()))
"""


@pytest.fixture
def engine_copy(tmp_path):
    directory = shutil.copytree(Path(engine.__path__[0]), tmp_path / "farpoint" / "engine")
    (tmp_path / "farpoint" / "__init__.py").touch()
    (directory / "example.py").write_text(ENTRY_MODULE)
    (directory / "spatial" / "factors.py").write_text(
        "from farpoint.engine.constants import FACTOR"
    )
    (directory / "constants.py").write_text("FACTOR = 2")
    return directory


def call_entry(engine_copy, cache_directory, is_checked=False):
    """Return the entry point's result in a new process, and its number of cache hits."""
    environment = os.environ | {
        "XDG_CACHE_HOME": str(cache_directory),
        "FARPOINT_CHECKED": str(int(is_checked)),
    }
    command = [sys.executable, "-B", "-c", PRINT_RESULT]
    output = subprocess.check_output(command, cwd=engine_copy.parents[1], env=environment)
    return tuple(map(int, output.split()))


def test_only_imported_modules_and_build_mode_select_cache_file(engine_copy, tmp_path):
    cache_directory = tmp_path / "cache"
    assert call_entry(engine_copy, cache_directory) == (14, 0)
    assert call_entry(engine_copy, cache_directory, is_checked=True) == (14, 0)
    (engine_copy / "string_table.py").write_text("# not imported by the entry point")
    assert call_entry(engine_copy, cache_directory) == (14, 1)
    (engine_copy / "constants.py").write_text("FACTOR = 3")
    assert call_entry(engine_copy, cache_directory) == (21, 0)


def test_entry_point_compiles_without_writable_cache_directory(engine_copy, tmp_path):
    (tmp_path / "file").touch()
    assert call_entry(engine_copy, tmp_path / "file" / "cache") == (14, 0)
