"""The examples in docstrings give the results that they show."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODULE_NAMES = sorted(
    ".".join(("farpoint", *path.relative_to(ROOT).with_suffix("").parts[directory == "api" :]))
    for directory in ("api", "connectors", "engine", "jobs", "operators")
    for path in (ROOT / directory).rglob("*.py")
    if ">>> " in path.read_text()
)


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_docstring_examples_pass(module_name):
    failed_count, attempted_count = doctest.testmod(import_module(module_name))
    assert attempted_count
    assert not failed_count
