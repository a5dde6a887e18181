"""A broker with one listener per security configuration, and its certificates."""

from contextlib import contextmanager
from types import SimpleNamespace

import trustme
from cryptography.hazmat.primitives import serialization
from kafka import KafkaAdminClient
from kafka.admin import UserScramCredentialUpsertion

from farpoint.connectors.jvm.local_broker import start_temporary_broker
from farpoint.connectors.jvm.ports import LOOPBACK_HOST, find_free_ports
from farpoint.connectors.kafka.clients import open_client

USERNAME, PASSWORD = "ada", "Zq7 sesame;'$#=/*x9"
# A second user, whose password must be escaped in a JAAS configuration.
ESCAPED_USERNAME, ESCAPED_PASSWORD = "bob", 'Vk3"quoted\\sesame'
KEY_PASSWORD = "Jw5-key-sesame"
SASL_MECHANISMS = "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"
# MUTUAL and STRICT require a client certificate.
LISTENER_PROTOCOLS = {
    "LOGIN": "SASL_SSL",
    "STRICT": "SASL_SSL",
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "CLEAR": "SASL_PLAINTEXT",
}


def write_certificates(directory):
    certificate_authority = trustme.CA()
    certificate_authority.cert_pem.write_to_path(directory / "ca.pem")
    trustme.CA().cert_pem.write_to_path(directory / "other-ca.pem")
    for name, subject in (("server", LOOPBACK_HOST), ("client", "client.test")):
        leaf_certificate = certificate_authority.issue_cert(subject)
        key = serialization.load_pem_private_key(leaf_certificate.private_key_pem.bytes(), None)
        encryption = serialization.NoEncryption()
        if name == "client":
            encryption = serialization.BestAvailableEncryption(KEY_PASSWORD.encode())
        key_pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
        )
        certificate = leaf_certificate.cert_chain_pems[0].bytes()
        (directory / f"{name}.key").write_bytes(key_pem)
        (directory / f"{name}.crt").write_bytes(certificate)
        (directory / f"{name}.pem").write_bytes(key_pem + certificate)
        leaf_certificate.private_key_pem.write_to_path(directory / f"{name}-traditional.key")


def build_server_properties(directory, servers):
    protocols = LISTENER_PROTOCOLS | {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
    listeners = [f"{name}://{server}" for name, server in servers.items()]
    properties = {
        "listeners": ",".join(["{listeners}", *listeners]),
        "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(directory / "server.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(directory / "ca.pem"),
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.strict.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": SASL_MECHANISMS,
        "listener.name.clear.sasl.enabled.mechanisms": "PLAIN",
        "num.network.threads": "1",
    }
    security_package = "org.apache.kafka.common.security"
    for listener in ("login", "strict", "clear"):
        for mechanism in SASL_MECHANISMS.lower().split(","):
            plain_module = f'plain.PlainLoginModule required user_{USERNAME}="{PASSWORD}"'
            module = plain_module if mechanism == "plain" else "scram.ScramLoginModule required"
            name = f"listener.name.{listener}.{mechanism}.sasl.jaas.config"
            properties[name] = f"{security_package}.{module};"
    return properties


@contextmanager
def start_secure_broker(directory):
    write_certificates(directory)
    ports = find_free_ports(*[0] * len(LISTENER_PROTOCOLS))
    servers = {
        name: f"{LOOPBACK_HOST}:{port}"
        for name, port in zip(LISTENER_PROTOCOLS, ports, strict=True)
    }
    with start_temporary_broker(properties=build_server_properties(directory, servers)) as broker:
        with open_client(KafkaAdminClient, broker.get_topic("any")) as admin:
            for username, mechanism, password in (
                (USERNAME, "SCRAM_SHA_256", PASSWORD),
                (USERNAME, "SCRAM_SHA_512", PASSWORD),
                (ESCAPED_USERNAME, "SCRAM_SHA_512", ESCAPED_PASSWORD),
            ):
                credential = UserScramCredentialUpsertion(username, mechanism, password)
                assert admin.alter_user_scram_credentials([credential]) == {username: None}
        yield SimpleNamespace(
            plaintext_broker=broker,
            directory=directory,
            servers=servers | {"PLAINTEXT": broker.servers},
        )
