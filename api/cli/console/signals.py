"""Signal handlers for commands that must clean up child processes and files."""

import signal
import sys
from threading import Event


def exit_on_sigterm() -> None:
    """Raise `SystemExit` on SIGTERM, so that cleanup code runs as it does on Ctrl-C."""
    signal.signal(signal.SIGTERM, lambda signal_number, _frame: sys.exit(128 + signal_number))


def install_stop_handler() -> Event:
    """Return an event that the first SIGINT or SIGTERM sets, to request a graceful stop.

    A second signal raises `KeyboardInterrupt`.
    """
    stop_event = Event()

    def handle_signal(*_: object) -> None:
        if stop_event.is_set():
            raise KeyboardInterrupt
        stop_event.set()

    signal.signal(signal.SIGINT, handle_signal)
    signal.signal(signal.SIGTERM, handle_signal)
    return stop_event
