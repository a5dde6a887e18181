"""Find free TCP ports on the loopback interface."""

import os
import socket
from contextlib import ExitStack

from farpoint.engine.errors import FarpointError

LOOPBACK_HOST = "127.0.0.1"


def find_free_ports(*ports: int) -> list[int]:
    """Check that `ports` are free, and return them with a distinct free port in place of each 0."""
    with ExitStack() as stack:
        try:
            servers = [
                stack.enter_context(socket.create_server((LOOPBACK_HOST, port))) for port in ports
            ]
        except OSError as error:
            raise FarpointError(
                f"port={ports[0]} is unavailable ({os.strerror(error.errno or 0)}). "
                "Choose another port, or 0 for any free port."
            ) from error
        return [server.getsockname()[1] for server in servers]
