"""Diagnose a failed bootstrap connection, which kafka-python reports only as a timeout.

This is the only module that uses kafka-python's private API.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

from farpoint.connectors.kafka.client_config import ClientSettings, get_variable_name
from farpoint.connectors.kafka.security import get_credentials
from farpoint.engine.errors import FarpointError

_SET_PROTOCOL = f"Set {get_variable_name('security.protocol')}"
_DISCONNECT_SUBSTRINGS = ("disconnected", "Handshake failed", "reset by peer")


class _ConnectionManager(KafkaConnectionManager):  # type: ignore[misc]
    """Records the failures of bootstrap connections, and stops retrying after a fatal one."""

    def __init__(self, net: Any, is_fatal: Callable[[Exception], object], **config: Any) -> None:
        super().__init__(net, **config)
        self.failures: list[Exception] = []
        self._is_fatal = is_fatal
        # kafka-python 3.0 does not forward `allow_auto_create_topics` to this class, so a consumer
        # would recreate a deleted topic.
        self.cluster.config["allow_auto_create_topics"] = False

    def get_connection(
        self, node_id: object, timeout_ms: float | None = None, **kwargs: Any
    ) -> Any:
        if self.bootstrapped:
            return super().get_connection(node_id, timeout_ms, **kwargs)
        if any(map(self._is_fatal, self.failures)):
            raise errors.KafkaConnectionError
        connection = super().get_connection(node_id, timeout_ms, **kwargs)
        connection.init_future.add_errback(self.failures.append)
        connection.close_future.add_errback(self.failures.append)
        if timeout_ms is not None:
            self._net.call_later(timeout_ms / 1000, lambda: _abort_handshake(connection))
        return connection

    async def _build_transport(self, *args: object, **kwargs: object) -> Any:
        transport = await super()._build_transport(*args, **kwargs)
        transport._sock_recv = partial(_receive_data_before_error, transport._sock_recv)
        return transport


def _abort_handshake(connection: Any) -> None:
    """Close a connection that is still in its handshake. The TLS handshake has no timeout."""
    if not connection.init_future.is_done:
        connection.close(errors.KafkaTimeoutError())


def _receive_data_before_error(receive: Callable[[], tuple[bytes, object]]) -> tuple[bytes, object]:
    """Call `receive`, and suppress its error if it also returned data.

    An error response often arrives in the same read as the disconnect, and kafka-python would
    discard it. The next read reports the disconnect again.
    """
    data, error = receive()
    return data, None if data else error


class NetworkClientFactory:
    """The `kafka_client` setting: creates one network client, and diagnoses its failures."""

    def __init__(self, servers: str, client_settings: ClientSettings) -> None:
        self._servers = servers
        self._settings = client_settings

    def __call__(self, **config: object) -> KafkaNetClient:
        selector = NetworkSelector(**config)
        self._manager = _ConnectionManager(selector, self._describe_fatal_failure, **config)
        self._network_client = KafkaNetClient(selector, self._manager)
        return self._network_client

    def close_and_build_error(self) -> FarpointError:
        """Stop the I/O thread, which a failed constructor leaves running, and return the cause."""
        self._network_client.close()
        descriptions = filter(None, map(self._describe_fatal_failure, self._manager.failures))
        return FarpointError(next(descriptions, None) or self._describe_connection_failure())

    def _describe_fatal_failure(self, failure: Exception) -> str | None:
        """Return the error message for `failure`, or None if a retry may succeed."""
        broker, message = f"The broker at {self._servers}", str(failure)
        if isinstance(failure, errors.SaslAuthenticationFailedError):
            username, _ = get_credentials(self._settings)
            return (
                f"{broker} rejected the credentials of {username!r} with "
                f"sasl.mechanism={self._settings.get('sasl.mechanism')}. "
                "Check the username, password and mechanism."
            )
        if isinstance(failure, errors.UnsupportedSaslMechanismError):
            return (
                f"{broker} does not support {self._settings.get('sasl.mechanism')}. "
                f"Set {get_variable_name('sasl.mechanism')} to a mechanism that it supports."
            )
        if isinstance(failure, errors.IllegalSaslStateError):
            return f"{broker} does not use SASL on this port. {_SET_PROTOCOL} to SSL or PLAINTEXT."
        if "mismatch, certificate is not valid" in message:
            return f"{broker} has a certificate for another host. Use the certificate's host name."
        if "CERTIFICATE_VERIFY_FAILED" in message:
            cause = message.partition("verify failed: ")[2].partition(" (")[0]
            return (
                f"{broker} has a certificate that is not trusted ({cause}). "
                f"Set {get_variable_name('ssl.ca.location')} to its CA's PEM file."
            )
        if "ALERT" in message and ("CERTIFICATE" in message or "UNKNOWN_CA" in message):
            return (
                f"{broker} requires a trusted client certificate. Set "
                f"{get_variable_name('ssl.certificate.location')} and "
                f"{get_variable_name('ssl.key.location')}."
            )
        if "Invalid frame length: 3525" in message:  # a TLS alert's first bytes, read as a length
            return f"{broker} requires TLS on this port. {_SET_PROTOCOL} to SSL or SASL_SSL."
        return None

    def _describe_connection_failure(self) -> str:
        messages = " ".join(map(str, self._manager.failures))
        if not any(substring in messages for substring in _DISCONNECT_SUBSTRINGS):
            return (
                f"The Kafka broker at {self._servers} is unreachable. "
                "Check the address, or start a broker with `farpoint sandbox`."
            )
        return (
            f"The server at {self._servers} closed the connection, with "
            f"security.protocol={self._settings.protocol}. It may require credentials or another "
            f"TLS mode. {_SET_PROTOCOL} to that port's protocol."
        )
