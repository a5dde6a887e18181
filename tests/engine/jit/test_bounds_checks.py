"""With FARPOINT_CHECKED=1, invalid memory accesses raise `IndexError`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def outcomes():
    """The output of memory_accesses.py, from a new process because imports select the build."""
    command = [sys.executable, "-c", "import memory_accesses; memory_accesses.print_outcomes()"]
    environment = os.environ | {"FARPOINT_CHECKED": "1"}
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent, env=environment))


def test_every_kind_of_access_is_valid_only_within_bounds(outcomes):
    valid_offsets = outcomes["valid_offsets"]
    assert len(valid_offsets) == 14
    assert valid_offsets == {name: [0, 1, 2, 3] for name in valid_offsets}


@pytest.mark.parametrize(
    "operation",
    [
        "use after free",
        "double free",
        "free of interior pointer",
        "use of deleted array",
        "unregistered address",
        "null pointer",
        "array index",
        "negative copy",
    ],
)
def test_invalid_operation_raises_index_error(outcomes, operation):
    assert outcomes["errors"][operation]


@pytest.mark.parametrize("operation", ["empty copy", "free of null"])
def test_no_op_on_null_pointer_is_valid(outcomes, operation):
    assert not outcomes["errors"][operation]
