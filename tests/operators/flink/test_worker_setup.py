"""A worker process opens its operators in concurrent threads."""

import subprocess
import sys

# These modules enter numba's circular imports at different points.
IMPORT_SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from farpoint.operators.flink.worker_setup import guard_engine_imports

with ThreadPoolExecutor() as executor:
    names = ["numba", "numba.core.registry", "numba.core.caching"]
    list(executor.map(guard_engine_imports()(import_module), names))
"""


def test_threads_can_import_numba_concurrently():
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], check=True, timeout=120)
