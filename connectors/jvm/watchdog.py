"""Usage: `watchdog.py SCRATCH_DIRECTORY COMMAND...`. Runs the command while stdin stays open.

The kernel closes that pipe however the parent exits, even on SIGKILL. See `child_process.py`.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

import psutil

_EXIT_TIMEOUT_SECONDS = 10


def supervise_command(scratch_directory: str, command: list[str]) -> int:
    """Run `command` until it exits, or stdin delivers a byte or closes. Return its exit code."""
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    pool = ThreadPoolExecutor()
    stdin_read = pool.submit(os.read, sys.stdin.fileno(), 1)
    # Terminating the watchdog must not leave the command unsupervised.
    signal.signal(signal.SIGTERM, lambda *_: child.kill())
    futures: list[Future[Any]] = [stdin_read, pool.submit(child.wait)]
    wait(futures, return_when=FIRST_COMPLETED)
    _kill_process_group(child.pid)
    exit_code = child.wait()
    has_parent_died = stdin_read.done() and not stdin_read.result()
    if has_parent_died and scratch_directory:
        shutil.rmtree(scratch_directory, ignore_errors=True)
    return exit_code if exit_code >= 0 else 128 - exit_code


def _kill_process_group(leader_pid: int) -> None:
    """Kill the group, and wait for all descendants. Those in other groups have their watchdogs."""
    descendants = []
    with suppress(psutil.Error):
        descendants = psutil.Process(leader_pid).children(recursive=True)
    with suppress(ProcessLookupError, PermissionError):  # the group is already empty
        os.killpg(leader_pid, signal.SIGKILL)
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    for process in descendants:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)


if __name__ == "__main__":
    # os._exit skips joining the thread that reads stdin.
    os._exit(supervise_command(sys.argv[1], sys.argv[2:]))
