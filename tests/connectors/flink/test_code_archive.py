"""The archive of code that is shipped to a cluster's workers."""

import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from farpoint.connectors.flink.code_archive import build_code_archive

PROJECT_ROOT = Path(__file__).parents[3]
ENTRY_MODULE = "farpoint.engine.windows.entry_points"


def test_archive_has_every_worker_module_and_its_machine_code(tmp_path):
    import_module(ENTRY_MODULE)
    shutil.unpack_archive(build_code_archive(), tmp_path)
    for package in ("connectors", "engine", "operators"):
        for path in (PROJECT_ROOT / package).rglob("*.py"):
            assert (
                tmp_path / "farpoint" / path.relative_to(PROJECT_ROOT)
            ).read_text() == path.read_text()

    cache_directory = tmp_path / "cache"
    module_path = subprocess.check_output(
        [sys.executable, "-c", f"import {ENTRY_MODULE} as module; print(module.__file__)"],
        cwd=tmp_path,
        env=os.environ | {"XDG_CACHE_HOME": str(cache_directory)},
        text=True,
    )
    assert Path(module_path).is_relative_to(tmp_path)
    assert list(cache_directory.rglob("*.nbc")) == []  # nothing was compiled
