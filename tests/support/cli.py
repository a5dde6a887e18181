"""Run `farpoint` in a subprocess, and inspect its output and its child processes."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

FARPOINT_COMMAND = [sys.executable, "-m", "farpoint"]


def run_farpoint(*arguments, stdin=None, env=None):
    """Run the command to completion, and return its `CompletedProcess`."""
    command = [*FARPOINT_COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, env=env, capture_output=True, text=True, timeout=600, check=False
    )


def assert_fails_with(result, *expected_substrings):
    """Assert that the command failed with a single line that contains every substring."""
    (line,) = result.stderr.splitlines()
    assert result.returncode != 0
    assert all(substring in line for substring in expected_substrings), line


@contextmanager
def start_command(*arguments, temporary_directory, stdin=None):
    """Start the command in a new process group, and kill it on exit from the context."""
    # A shell ignores SIGINT in its background jobs, and the command would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(
        [*FARPOINT_COMMAND, *map(str, arguments)],
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        process_group=0,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def get_descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
