"""SASL and TLS connections to a real broker."""

import json
import os
import re
import socket
import subprocess
import time
from contextlib import suppress
from urllib.request import urlopen

import numpy as np
import psutil
import pytest

from farpoint.connectors.kafka.admin import create_topic, describe_topic
from farpoint.connectors.kafka.client_config import get_variable_name
from farpoint.connectors.kafka.clients import get_java_config
from farpoint.connectors.kafka.producer import open_publisher
from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.errors import FarpointError
from support.cli import FARPOINT_COMMAND, assert_fails_with, get_descendants, run_farpoint
from support.fake_schema_registry import make_record_schema, run_schema_registry
from support.secure_broker import (
    ESCAPED_PASSWORD,
    ESCAPED_USERNAME,
    KEY_PASSWORD,
    PASSWORD,
    USERNAME,
    start_secure_broker,
)

SECRET_MARKER = b"sesame"  # every secret in these tests contains it
REGISTRY_CREDENTIALS = "ada:Hb2-registry-sesame"
CA_SETTINGS = {"ssl.ca.location": "ca.pem"}
CERTIFICATE_SETTINGS = {
    "ssl.certificate.location": "client.crt",
    "ssl.key.location": "client.key",
    "ssl.key.password": KEY_PASSWORD,
}
SASL_PLAINTEXT_SETTINGS = {"security.protocol": "sasl_plaintext"}
POINTS = np.random.default_rng(5).normal(size=(300, 2)).round(3)
POINTS[150] = 40


def make_sasl_settings(mechanism="SCRAM-SHA-512", password=PASSWORD):
    return {"sasl.mechanism": mechanism, "sasl.username": USERNAME, "sasl.password": password}


@pytest.fixture(scope="module")
def secure_broker(tmp_path_factory):
    with start_secure_broker(tmp_path_factory.mktemp("certificates")) as broker:
        create_topic(broker.plaintext_broker.get_topic("empty"))
        yield broker


@pytest.fixture
def configure_client(secure_broker, monkeypatch):
    """Return a function that exports client settings and returns a listener's topic address."""
    monkeypatch.chdir(secure_broker.directory)

    def export_settings(listener, settings, topic_name="empty"):
        for setting, value in settings.items():
            monkeypatch.setenv(get_variable_name(setting), value)
        return f"kafka://{secure_broker.servers[listener]}/{topic_name}"

    return export_settings


@pytest.mark.parametrize(
    ("listener", "settings"),
    [
        ("LOGIN", CA_SETTINGS | make_sasl_settings("PLAIN")),
        ("LOGIN", CA_SETTINGS | make_sasl_settings("SCRAM-SHA-256")),
        ("STRICT", CA_SETTINGS | CERTIFICATE_SETTINGS | make_sasl_settings()),
        ("CLEAR", SASL_PLAINTEXT_SETTINGS | make_sasl_settings("PLAIN")),
        ("TLS", CA_SETTINGS),
        ("TLS", {"ssl.truststore.location": "ca.pem", "ssl.truststore.type": "PEM"}),
        ("MUTUAL", CA_SETTINGS | CERTIFICATE_SETTINGS),
    ],
)
def test_every_security_configuration_connects(configure_client, listener, settings):
    assert describe_topic(Topic.parse(configure_client(listener, settings))).partitions == [0]


@pytest.mark.parametrize(
    ("listener", "settings", "expected_substring"),
    [
        (
            "LOGIN",
            CA_SETTINGS | make_sasl_settings("PLAIN", "wrong-sesame"),
            "rejected the credentials of 'ada'",
        ),
        (
            "LOGIN",
            CA_SETTINGS | make_sasl_settings(password="wrong-sesame"),
            "rejected the credentials of 'ada'",
        ),
        ("LOGIN", {"ssl.ca.location": "other-ca.pem"} | make_sasl_settings(), "not trusted"),
        ("LOGIN", {}, "requires TLS"),
        ("MUTUAL", CA_SETTINGS, "requires a trusted client certificate"),
        ("TLS", CA_SETTINGS | make_sasl_settings(), "does not use SASL"),
        ("CLEAR", SASL_PLAINTEXT_SETTINGS | make_sasl_settings(), "does not support SCRAM-SHA-512"),
        ("CLEAR", {"bootstrap.timeout.ms": "2000"}, "may require credentials"),
        ("PLAINTEXT", CA_SETTINGS | {"bootstrap.timeout.ms": "2000"}, "another TLS mode"),
        ("TLS", {"ssl.ca.location": "client.key"}, "contains no certificate"),
        (
            "MUTUAL",
            CA_SETTINGS | CERTIFICATE_SETTINGS | {"ssl.key.password": "wrong-sesame"},
            "ssl.key.password",
        ),
    ],
)
def test_misconfiguration_fails_with_one_line_diagnosis(
    configure_client, listener, settings, expected_substring
):
    # A fatal error must be reported at once: waiting for this timeout would fail the test.
    long_timeout = {"bootstrap.timeout.ms": "3600000"}
    result = run_farpoint("tail", configure_client(listener, long_timeout | settings), "--bounded")
    assert_fails_with(result, expected_substring)
    assert SECRET_MARKER.decode() not in result.stderr


def test_certificate_must_match_hostname(configure_client):
    hostname_address = configure_client("TLS", CA_SETTINGS).replace("127.0.0.1", "localhost")
    with pytest.raises(FarpointError, match="for another host"):
        describe_topic(Topic.parse(hostname_address))
    assert describe_topic(
        Topic.parse(hostname_address, {"ssl.endpoint.identification.algorithm": ""})
    )


def test_unanswered_tls_handshake_times_out():
    settings = {"security.protocol": "SSL", "bootstrap.timeout.ms": 300}
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        topic = Topic.parse(f"kafka://127.0.0.1:{silent_server.getsockname()[1]}/t", settings)
        with pytest.raises(FarpointError, match="is unreachable"):
            describe_topic(topic)


def test_key_not_in_pkcs8_format_is_rejected_for_java(configure_client):
    settings = CA_SETTINGS | CERTIFICATE_SETTINGS | {"ssl.key.location": "client-traditional.key"}
    with pytest.raises(FarpointError, match="openssl pkcs8"):
        get_java_config(Topic.parse(configure_client("MUTUAL", settings)))


class LeakScanner:
    """Runs commands, and captures what they expose: output, command lines, REST pages and files."""

    def __init__(self, directory):
        self.directory = directory
        self.contents_by_name = {}
        directory.mkdir()

    def run_command(self, *arguments):
        """Run `farpoint`, assert that it succeeds, and return its JSON output."""
        stdout_path = self.directory / f"{arguments[0]}.out"
        stderr_path = self.directory / f"{arguments[0]}.err"
        env = os.environ | {"TMPDIR": str(self.directory)}
        with stdout_path.open("wb") as stdout, stderr_path.open("wb") as stderr:
            command = [*FARPOINT_COMMAND, *map(str, arguments)]
            process = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=env)
        try:
            deadline = time.monotonic() + 600
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(psutil.Error, OSError):
                    self._capture_all(process)
                time.sleep(0.5)
        finally:
            process.kill()
        assert process.wait() == 0, stderr_path.read_text()
        self._capture_files()
        return list(map(json.loads, stdout_path.read_text().splitlines()))

    def _capture_all(self, root_process):
        for process in (psutil.Process(root_process.pid), *get_descendants(root_process)):
            command_line = " ".join(process.cmdline()).encode()
            self.contents_by_name[f"command {process.name()} {process.pid}"] = command_line
        self._capture_files()
        if not any(name.endswith("/plan") for name in self.contents_by_name):
            self._capture_rest_pages()

    def _capture_rest_pages(self):
        logs = b"".join(
            content for name, content in self.contents_by_name.items() if name.endswith(".log")
        )
        for url in map(bytes.decode, re.findall(rb"web pages are at (\S+)", logs)):
            for job in json.loads(self._capture_url(f"{url}/jobs"))["jobs"]:
                for page in ("jobmanager/config", "jobmanager/environment", "taskmanagers"):
                    self._capture_url(f"{url}/{page}")
                for page in ("", "/config", "/jobmanager/config", "/exceptions", "/plan"):
                    self._capture_url(f"{url}/jobs/{job['id']}{page}")

    def _capture_url(self, url):
        with urlopen(url, timeout=10) as response:
            self.contents_by_name[url] = response.read()
        return self.contents_by_name[url]

    def _capture_files(self):
        for path in self.directory.rglob("*"):
            with suppress(OSError):
                if path.is_file() and not path.is_symlink() and path.stat().st_size < 1 << 20:
                    self.contents_by_name[str(path)] = path.read_bytes()

    def assert_no_secret(self, *required_substrings):
        """Assert that no capture has a secret, and that some capture's name has each substring."""
        names = list(self.contents_by_name)
        for substring in required_substrings:
            assert any(substring in name for name in names), (substring, names)
        assert [name for name in names if SECRET_MARKER in self.contents_by_name[name]] == []


@pytest.fixture
def scanner(tmp_path):
    return LeakScanner(tmp_path / "scanned")


@pytest.mark.flink
def test_run_and_tail_with_sasl_certificate_and_avro_leak_no_secret(
    secure_broker, configure_client, scanner, tmp_path
):
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    settings = (
        CA_SETTINGS
        | CERTIFICATE_SETTINGS
        | make_sasl_settings()
        | {"basic.auth.user.info": REGISTRY_CREDENTIALS}
    )
    del settings["sasl.password"]
    settings["sasl.password.file"] = str(tmp_path / "password")
    source, sink = (configure_client("STRICT", settings, name) for name in ("avro", "outliers"))
    with run_schema_registry(REGISTRY_CREDENTIALS) as registry:
        encode_avro = registry.register(make_record_schema(x="double", y="double"))
        create_topic(Topic.parse(source))
        with open_publisher(Topic.parse(source)) as publisher:
            publisher.send([b"\0\0\0\0\x63?", *(encode_avro({"x": x, "y": y}) for x, y in POINTS)])
        options = ("--radius=5", "-k3", "--bounded", "--state-dir", scanner.directory / "state")
        scanner.run_command("run", source, sink, *options, "--schema-registry", registry.url)
    (report,) = scanner.run_command("tail", sink, "--bounded")
    assert (report["position"], report["source"]["offset"]) == (150, 151)
    scanner.assert_no_secret("command java", "flink.log", "_metadata", "/plan")


@pytest.mark.flink
def test_replay_top_and_record_with_properties_file_leak_no_secret(
    secure_broker, configure_client, scanner, tmp_path
):
    escaped_password = ESCAPED_PASSWORD.replace("\\", "\\\\").replace('"', '\\"')
    jaas_config = (
        f'ScramLoginModule required username="{ESCAPED_USERNAME}" password="{escaped_password}";'
    )
    property_value = jaas_config.replace("\\", "\\\\")
    (tmp_path / "client.properties").write_text(
        "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\n"
        "ssl.truststore.type=PEM\nssl.truststore.location=ca.pem\n"
        f"sasl.jaas.config=org.apache.kafka.common.security.scram.{property_value}\n"
    )
    np.savetxt(tmp_path / "points.csv", POINTS, delimiter=",")
    source = configure_client("LOGIN", {}, "json")
    options = ("--kafka-config", tmp_path / "client.properties")
    scanner.run_command("replay", tmp_path / "points.csv", source, *options)
    topic_ranking = scanner.run_command("top", source, "-n5", *options)
    assert topic_ranking[0]["source"]["offset"] == 150
    scanner.run_command("record", source, scanner.directory / "copy.jsonl", "--bounded", *options)
    scanner.assert_no_secret("command java", "replay.err", "top.err", "record.err", "copy.jsonl")
    recording_ranking = run_farpoint(
        "top", scanner.directory / "copy.jsonl", "-n5"
    ).stdout.splitlines()
    assert list(map(json.loads, recording_ranking)) == topic_ranking
