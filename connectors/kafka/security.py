"""Translate client settings, including TLS and SASL, for kafka-python and for Flink's clients."""

import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from farpoint.connectors.kafka import secret_references
from farpoint.connectors.kafka.client_config import SECURITY_SETTINGS, ClientSettings
from farpoint.engine.errors import FarpointError

_SHADED_PREFIX = "org.apache.flink.kafka.shaded."  # the connector's jar relocates Kafka's classes
_COMMON_PACKAGE = "org.apache.kafka.common"
_HOSTNAME_CHECK_SETTING = "ssl.endpoint.identification.algorithm"
_JAAS_OPTION_PATTERN = re.compile(r"""(\w+)\s*=\s*(?:(["'])((?:\\.|(?!\2)[^\\])*)\2|([\w$.-]+))""")
_JAAS_MODULE_PATTERN = re.compile(
    rf"{_COMMON_PACKAGE}\.security\.(plain\.Plain|scram\.Scram)LoginModule\s"
)
_JAVA_ONLY_SETTINGS = ("group.id",)  # Farpoint's Python consumers join no group


def to_python_config(settings: ClientSettings, defaults: Mapping[str, object]) -> dict[str, Any]:
    """Return keyword arguments, with secrets resolved, for a kafka-python client.

    `defaults` is the `DEFAULT_CONFIG` of the client's class. Settings that it lacks are omitted.
    """
    config: dict[str, Any] = {"security_protocol": settings.protocol}
    for name, _ in settings.entries:
        keyword = name.replace(".", "_")
        if keyword in defaults and name not in (*SECURITY_SETTINGS, *_JAVA_ONLY_SETTINGS):
            config[keyword] = _convert_value(name, settings.get(name) or "", defaults[keyword])
    if settings.has_tls:
        config["ssl_context"] = _create_broker_ssl_context(settings)
    if settings.has_sasl:
        config["sasl_mechanism"] = settings.get("sasl.mechanism")
        config["sasl_plain_username"], config["sasl_plain_password"] = get_credentials(settings)
    return config


def _convert_value(name: str, value: str, default: object) -> object:
    """Convert `value` to the type that the setting's name and `default` imply."""
    if isinstance(default, bool):
        return value.lower() == "true"
    if not isinstance(default, int | float) and not name.endswith((".ms", ".bytes")):
        return None if value == "none" else value
    if not re.fullmatch(r"-?\d{1,18}", value, re.ASCII):
        raise FarpointError(f"The Kafka setting {name} must be an integer of at most 18 digits.")
    return int(value)


def get_credentials(settings: ClientSettings) -> tuple[str, str]:
    """Return the SASL username and password. `sasl.jaas.config` takes precedence."""
    if (jaas_config := settings.get("sasl.jaas.config")) is None:
        return settings.get("sasl.username") or "", settings.get("sasl.password") or ""
    options = {
        name: unquoted_value or re.sub(r"\\(.)", r"\1", quoted_value)
        for name, _, quoted_value, unquoted_value in _JAAS_OPTION_PATTERN.findall(jaas_config)
    }
    is_well_formed = _JAAS_MODULE_PATTERN.match(jaas_config) and jaas_config.rstrip().endswith(";")
    if not is_well_formed or not {"username", "password"} <= options.keys():
        raise FarpointError(
            "sasl.jaas.config is not a valid PLAIN or SCRAM configuration. Write it as "
            f'{_get_login_module(settings)} required username="USER" password="PASSWORD";'
        )
    return options["username"], options["password"]


def create_ssl_context(ca_file: str | None) -> ssl.SSLContext:
    """Create a context that trusts the PEM file `ca_file`, or by default the system's CAs."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "it contains no certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise FarpointError(f"Cannot load {ca_file}: {cause}. Specify a CA's PEM file.") from error
    # Match Java, since private CAs often lack the extensions that strict mode requires.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _create_broker_ssl_context(settings: ClientSettings) -> ssl.SSLContext:
    context = create_ssl_context(settings.get("ssl.ca.location"))
    context.check_hostname = _is_hostname_checked(settings)
    if certificate_file := settings.get("ssl.certificate.location"):
        key_file, password = settings.get("ssl.key.location"), settings.get("ssl.key.password")
        try:
            context.load_cert_chain(certificate_file, key_file, password or "")  # None would prompt
        except OSError as error:
            raise FarpointError(
                f"Cannot load the certificate {certificate_file} with the key {key_file}. Check "
                "that they are matching PEM files, and ssl.key.password if the key is encrypted."
            ) from error
    return context


def _is_hostname_checked(settings: ClientSettings) -> bool:
    return settings.get(_HOSTNAME_CHECK_SETTING) not in ("", "none")


def to_java_config(settings: ClientSettings) -> dict[str, str]:
    """Return the properties for Flink's Kafka connector, which resolves secrets on each worker."""
    raw_settings = dict(settings.entries)
    config = {name: value for name, value in raw_settings.items() if name not in SECURITY_SETTINGS}
    if settings.protocol != "PLAINTEXT":
        config["security.protocol"] = settings.protocol
    if settings.has_tls:
        config |= _build_java_tls_config(settings)
    if settings.has_sasl:
        config["sasl.mechanism"] = raw_settings["sasl.mechanism"]
        config["sasl.jaas.config"] = _build_jaas_config(settings)
    if any("${" in value for value in config.values()):
        config["config.providers"] = ",".join(secret_references.PROVIDER_CLASS_PREFIXES)
        for name, class_prefix in secret_references.PROVIDER_CLASS_PREFIXES.items():
            config[f"config.providers.{name}.class"] = (
                f"{_SHADED_PREFIX}{_COMMON_PACKAGE}.config.provider.{class_prefix}ConfigProvider"
            )
    return config


def _build_java_tls_config(settings: ClientSettings) -> dict[str, str]:
    config = {_HOSTNAME_CHECK_SETTING: "https" if _is_hostname_checked(settings) else ""}
    if ca_file := settings.get("ssl.ca.location"):
        config |= {"ssl.truststore.type": "PEM", "ssl.truststore.location": ca_file}
    if certificate_file := settings.get("ssl.certificate.location"):
        key_path = Path(settings.get("ssl.key.location") or "")
        if not re.search("BEGIN (ENCRYPTED )?PRIVATE KEY", secret_references.read_text(key_path)):
            raise FarpointError(
                f"Flink requires {key_path} in PKCS #8 format. "
                "Convert it with `openssl pkcs8 -topk8`."
            )
        config["ssl.keystore.type"] = "PEM"
        certificate_reference = secret_references.make_file_reference(Path(certificate_file))
        config["ssl.keystore.certificate.chain"] = certificate_reference
        config["ssl.keystore.key"] = secret_references.make_file_reference(key_path)
        if "ssl.key.password" in settings:
            config["ssl.key.password"] = dict(settings.entries)["ssl.key.password"]
    return config


def _build_jaas_config(settings: ClientSettings) -> str:
    raw_settings = dict(settings.entries)
    username, password = get_credentials(settings)
    if "sasl.jaas.config" in raw_settings:
        return _SHADED_PREFIX + raw_settings["sasl.jaas.config"]
    # A provider substitutes the password unescaped, and a parse error would quote part of it.
    if re.search(r'["\\\r\n]', password):
        raise FarpointError(
            'Flink does not support a sasl.password that contains ", \\ or a line break. Set the '
            'credentials as sasl.jaas.config, with a \\ before each " and \\.'
        )
    username = re.sub(r'["\\]', r"\\\g<0>", username)
    # A newline also closes a JAAS string, so a password file's trailing newline is harmless.
    options = f'username="{username}" password="{raw_settings["sasl.password"]}\n'
    return f"{_SHADED_PREFIX}{_get_login_module(settings)} required {options};"


def _get_login_module(settings: ClientSettings) -> str:
    class_prefix = "plain.Plain" if settings.get("sasl.mechanism") == "PLAIN" else "scram.Scram"
    return f"{_COMMON_PACKAGE}.security.{class_prefix}LoginModule"
