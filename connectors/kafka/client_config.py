"""Load and validate the user's Kafka client settings."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Self

from farpoint.connectors.kafka import secret_references
from farpoint.engine.errors import FarpointError

VARIABLE_PREFIX = "FARPOINT_KAFKA_"
CONFIG_VARIABLE = f"{VARIABLE_PREFIX}CONFIG"
REGISTRY_VARIABLE = f"{VARIABLE_PREFIX}SCHEMA_REGISTRY_URL"
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_SASL_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_TLS_FILE_SETTINGS = ("ssl.ca.location", "ssl.certificate.location", "ssl.key.location")
_SECRET_SETTINGS = ("sasl.password", "sasl.jaas.config", "ssl.key.password", "basic.auth.user.info")
_PUBLIC_SECURITY_SETTINGS = (
    "security.protocol",
    "sasl.mechanism",
    "sasl.username",
    *_TLS_FILE_SETTINGS,
    "ssl.endpoint.identification.algorithm",
    "schema.registry.url",
    "schema.registry.ssl.ca.location",
)
SECURITY_SETTINGS = (*_PUBLIC_SECURITY_SETTINGS, *_SECRET_SETTINGS)
_SECURITY_NAME_PATTERN = re.compile(r"(security|sasl|ssl|schema|basic)\.")
# Any other setting could be a secret with a misspelled name, so it is also stored as a reference.
_PUBLIC_NAME_PATTERN = re.compile(r".*\.(ms|bytes|size|records|memory|type|id|rack|lookup|prefix)")
_ALIASES = {
    "sasl.mechanisms": ("sasl.mechanism",),
    "ssl.truststore.location": ("ssl.ca.location",),
    "ssl.keystore.location": ("ssl.certificate.location", "ssl.key.location"),
    "schema.registry.basic.auth.user.info": ("basic.auth.user.info",),
    "bootstrap.servers": (),  # ignored: the topic's address specifies the servers
    "basic.auth.credentials.source": (),
}
_KEYSTORE_NAME_PATTERN = re.compile(r"ssl\.(trust|key)store\.(type|password)")
# Settings that results depend on, with their accepted values. An empty tuple accepts no value.
_RESERVED_SETTINGS = {
    "acks": ("all", "-1"),
    "enable.idempotence": ("true",),
    "isolation.level": ("read_committed",),
    "enable.auto.commit": ("false",),
    "allow.auto.create.topics": ("false",),
} | dict.fromkeys(("auto.offset.reset", "transactional.id", "config.providers"), ())
_SERIALIZER_NAME_PATTERN = re.compile(r"(key|value)\.(de)?serializer")


@dataclass(frozen=True)
class ClientSettings:
    """Client settings under Kafka's names. Secrets are stored only as references."""

    entries: tuple[tuple[str, str], ...] = ()

    @classmethod
    def load(cls, overrides: Mapping[str, object] | None = None) -> Self:
        """Merge the properties file, the environment and `overrides`, in increasing precedence."""
        settings: dict[str, str] = {}
        for source in (_load_file(), _load_environment(), _load_mapping(overrides or {})):
            settings |= _normalize_settings(source)
        if settings:
            _resolve_security_settings(settings)
        return cls(tuple(sorted(settings.items())))

    def __contains__(self, name: str) -> bool:
        return name in dict(self.entries)

    def get(self, name: str) -> str | None:
        """Return the setting's value with any reference resolved. It may be a secret."""
        value = dict(self.entries).get(name)
        return None if value is None else secret_references.resolve_reference(value)

    @property
    def protocol(self) -> str:
        return self.get("security.protocol") or "PLAINTEXT"

    @property
    def has_tls(self) -> bool:
        return self.protocol.endswith("SSL")

    @property
    def has_sasl(self) -> bool:
        return self.protocol.startswith("SASL")

    def validate_file_secrets(self) -> None:
        """Raise `FarpointError` if a secret comes from an environment variable.

        Beam, which starts PyFlink's workers, logs the whole environment of a TaskManager.
        """
        for name, value in self.entries:
            if name in _SECRET_SETTINGS and (variable := secret_references.get_variable(value)):
                raise FarpointError(
                    f"{name} is read from {variable}, but a Flink cluster logs its environment. "
                    f"Store it in a file on every node, and set {get_variable_name(name)}_FILE."
                )


def get_variable_name(setting_name: str) -> str:
    """Return the environment variable that sets a Kafka setting.

    >>> get_variable_name("sasl.username")
    'FARPOINT_KAFKA_SASL_USERNAME'
    """
    return VARIABLE_PREFIX + setting_name.upper().replace(".", "_")


def _is_public(name: str) -> bool:
    """Return whether the setting's value is known not to be a secret."""
    return (
        name in _PUBLIC_SECURITY_SETTINGS
        or name in _RESERVED_SETTINGS
        or name.endswith((".location", ".mechanisms", ".file"))
        or bool(_PUBLIC_NAME_PATTERN.fullmatch(name))
    )


def _load_file() -> dict[str, str]:
    if not os.environ.get(CONFIG_VARIABLE):
        return {}
    path = Path(os.environ[CONFIG_VARIABLE])
    settings = {}
    for name, value in secret_references.read_properties(path).items():
        if not re.fullmatch(r"acks|retries|[a-z]+(\.[a-z0-9]+)+", name):
            # The message omits the line, which could be a secret.
            raise FarpointError(f"{path} has an invalid line. Write each setting as name=value.")
        if _is_public(name) or secret_references.is_reference(value):
            settings[name] = value.strip()
        else:
            settings[name] = secret_references.make_property_reference(path, name)
    return settings


def _load_environment() -> dict[str, str]:
    settings = {}
    for variable, value in os.environ.items():
        if variable.startswith(VARIABLE_PREFIX) and variable != CONFIG_VARIABLE and value:
            name = variable.removeprefix(VARIABLE_PREFIX).lower().replace("_", ".")
            reference = secret_references.make_variable_reference(variable)
            settings[name] = value.strip() if _is_public(name) else reference
    return settings


def _load_mapping(mapping: Mapping[str, object]) -> dict[str, str]:
    settings = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in mapping.items()
    }
    for name, value in settings.items():
        is_secret = re.search(r"pass|secret|token$|jaas|user\.info", name) and not _is_public(name)
        if is_secret and not secret_references.is_reference(value):
            raise FarpointError(
                f"{name} is a secret and cannot be written in a job's settings. "
                f"Set {get_variable_name(name)}, or set {name}.file to a file that contains it."
            )
    return settings


def _normalize_settings(source: Mapping[str, str]) -> dict[str, str]:
    """Expand aliases and `.file` suffixes, make paths absolute, and drop redundant settings."""
    settings: dict[str, str] = {}
    for name, value in source.items():
        if name.endswith(".file") and name.removesuffix(".file") in _SECRET_SETTINGS:
            name = name.removesuffix(".file")
            value = secret_references.make_file_reference(Path(value))
        elif name.endswith(".location") and not secret_references.is_reference(value):
            value = str(Path(value).absolute())  # workers have another working directory
        if _validate_setting(name, value):
            settings |= dict.fromkeys(_ALIASES.get(name, (name,)), value)
    return settings


def _validate_setting(name: str, value: str) -> bool:
    """Raise for an unsupported setting. Return False if it only repeats what Farpoint sets."""
    if _KEYSTORE_NAME_PATTERN.fullmatch(name):
        if value.upper() != "PEM":
            raise FarpointError(
                f"{name} implies a JKS or PKCS12 store, which is not supported. Export the store "
                f"as PEM, and set {', '.join(_TLS_FILE_SETTINGS)}."
            )
        return False
    if name in _RESERVED_SETTINGS or _SERIALIZER_NAME_PATTERN.fullmatch(name):
        if value.lower() not in _RESERVED_SETTINGS.get(name, ()):
            raise FarpointError(
                f"{name} is set by Farpoint, because results depend on it. Remove the setting."
            )
        return False
    if _SECURITY_NAME_PATTERN.match(name) and name not in (*SECURITY_SETTINGS, *_ALIASES):
        (suggestion,) = get_close_matches(name, SECURITY_SETTINGS, n=1, cutoff=0)
        raise FarpointError(f"{name} is not a supported setting. Did you mean {suggestion}?")
    return True


def _resolve_security_settings(settings: dict[str, str]) -> None:
    """Validate the security settings, and add the default protocol in place.

    Credentials or a certificate imply TLS, unless `security.protocol` is set.
    """
    has_credentials = any(name.startswith("sasl.") for name in settings)
    has_tls_files = any(name in settings for name in _TLS_FILE_SETTINGS)
    default_protocol = "SASL_SSL" if has_credentials else "SSL" if has_tls_files else "PLAINTEXT"
    protocol = _resolve_choice(settings, "security.protocol", _PROTOCOLS, default_protocol)
    if protocol.startswith("SASL"):
        _resolve_choice(settings, "sasl.mechanism", _SASL_MECHANISMS, None)
        if "sasl.jaas.config" not in settings:
            _validate_all_set(settings, "sasl.username", "sasl.password")
    if "ssl.certificate.location" in settings or "ssl.key.location" in settings:
        _validate_all_set(settings, "ssl.certificate.location", "ssl.key.location")
    if "schema.registry.url" in settings:
        _validate_registry_url(settings["schema.registry.url"])


def _validate_registry_url(url: str) -> None:
    if "@" in url:
        raise FarpointError(
            "schema.registry.url must not contain credentials. "
            f"Set {get_variable_name('basic.auth.user.info')} to USER:PASSWORD."
        )
    resolved_url = secret_references.resolve_reference(url)
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", resolved_url, re.ASCII):
        raise FarpointError("schema.registry.url is not a URL. Write http://HOST:PORT.")


def _resolve_choice(
    settings: dict[str, str], name: str, choices: tuple[str, ...], default: str | None
) -> str:
    """Validate `settings[name]` against `choices`, then store and return it in upper case."""
    value = secret_references.resolve_reference(settings.get(name, default or ""))
    if value.upper() not in choices:
        problem = f"{name}={value!r} is not supported" if value else f"{name} is not set"
        raise FarpointError(
            f"{problem}. Set {get_variable_name(name)} to one of {', '.join(choices)}."
        )
    settings[name] = value.upper()
    return settings[name]


def _validate_all_set(settings: Mapping[str, str], *names: str) -> None:
    for name in names:
        if name not in settings:
            raise FarpointError(
                f"{' and '.join(names)} are both required, but {name} is not set. "
                f"Set {get_variable_name(name)}."
            )
