"""Child processes that never outlive this process."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

_WATCHDOG_SCRIPT = Path(__file__).with_name("watchdog.py")


class ChildProcess:
    """Runs `command` until `kill` is called or this process exits, appending output to `log_path`.

    The command's descendants terminate with it. If this process dies without calling `kill`,
    `scratch_directory` is deleted.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        log_path: Path,
        scratch_directory: Path | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self._log_path = log_path
        with log_path.open("ab") as log_file:
            self._watchdog = subprocess.Popen(
                [sys.executable, "-P", _WATCHDOG_SCRIPT, scratch_directory or "", *command],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                env=env,
                cwd=cwd,
                start_new_session=True,  # only this process handles Ctrl-C
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def exit_code(self) -> int | None:
        """The exit code, or None while the command is running."""
        return self._watchdog.poll()

    def wait(self) -> int:
        return self._watchdog.wait()

    def kill(self) -> None:
        if self._watchdog.stdin and not self._watchdog.stdin.closed:
            self._watchdog.communicate(b"\n")

    def get_last_log_line(self) -> str:
        """Return the last line of the log that is not part of a stack trace."""
        lines = self._log_path.read_text(errors="replace").splitlines()
        return next((line for line in reversed(lines) if line[:1].strip()), "no output")
