"""A Kafka topic's address."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from farpoint.connectors.kafka.client_config import ClientSettings
from farpoint.connectors.kafka.schema_registry import SchemaRegistryClient
from farpoint.engine.errors import FarpointError

DEFAULT_PORT = 9092
TOPIC_NAME_PATTERN = re.compile(r"(?!\.\.?$)[\w.-]{1,249}", re.ASCII)
_SERVER_PATTERN = re.compile(r"(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\])(:(?P<port>\d{1,5}))?", re.ASCII)


@dataclass(frozen=True)
class Topic:
    """A topic and its bootstrap servers, which are a comma-separated list of `HOST:PORT`."""

    servers: str
    name: str
    client_settings: ClientSettings = field(default=ClientSettings(), repr=False)

    @classmethod
    def parse(cls, address: str, settings: Mapping[str, object] | None = None) -> Self:
        """Parse `kafka://HOST:PORT/TOPIC`. `settings` override the environment's client settings.

        >>> Topic.parse("kafka://a,b:9093/readings")
        Topic(servers='a:9092,b:9093', name='readings')
        """
        if re.search(r"[@?=]|://[^/,\[]*:\d*[^\d/,\s]", address):
            # The message omits the address, which could contain a password.
            raise FarpointError(
                "A Kafka address must have a numeric port, and no credentials or options. Write "
                "kafka://HOST:PORT/TOPIC, and set a password in FARPOINT_KAFKA_SASL_PASSWORD."
            )
        scheme, _, remainder = address.strip().partition("://")
        servers, _, name = remainder.removesuffix("/").partition("/")
        matches = [_SERVER_PATTERN.fullmatch(server.strip()) for server in servers.split(",")]
        endpoints = [
            (match["host"], int(match["port"] or DEFAULT_PORT)) for match in matches if match
        ]
        valid_servers = [f"{host}:{port}" for host, port in endpoints if 0 < port < 65_536]
        if scheme.lower() != "kafka" or not name or len(valid_servers) < len(matches):
            raise FarpointError(
                f"{address!r} is not a valid topic address. Write kafka://HOST:PORT/TOPIC."
            )
        if not TOPIC_NAME_PATTERN.fullmatch(name):
            raise FarpointError(
                f"{name!r} is not a valid topic name. Use up to 249 letters, digits, '.', '_' "
                "and '-'."
            )
        return cls(",".join(valid_servers), name, ClientSettings.load(settings))

    @property
    def registry(self) -> SchemaRegistryClient | None:
        """The schema registry client, if `schema.registry.url` is set."""
        return (
            SchemaRegistryClient(self.client_settings, topic_name=self.name)
            if "schema.registry.url" in self.client_settings
            else None
        )

    def __str__(self) -> str:
        return f"kafka://{self.servers}/{self.name}"
