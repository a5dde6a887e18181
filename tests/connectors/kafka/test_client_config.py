import pickle

import pytest
from kafka import KafkaConsumer

from farpoint.connectors.kafka.clients import get_java_config
from farpoint.connectors.kafka.security import get_credentials, to_python_config
from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.errors import FarpointError

ADDRESS = "kafka://127.0.0.1/t"
SASL_SETTINGS = {"sasl.mechanism": "plain", "sasl.username": "ada"}
LOGIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"


@pytest.fixture
def write_properties(tmp_path, monkeypatch):
    def write_file(text):
        (tmp_path / "client.properties").write_text(text)
        monkeypatch.setenv("FARPOINT_KAFKA_CONFIG", str(tmp_path / "client.properties"))

    return write_file


@pytest.mark.parametrize("source", ["variable", "file", "properties", "jaas", "reference"])
def test_secret_is_stored_only_as_reference(source, write_properties, monkeypatch, tmp_path):
    settings = dict(SASL_SETTINGS)
    monkeypatch.setenv("FARPOINT_KAFKA_SAS_PASWORD", "hunter2")  # misspelled
    if source == "variable":
        monkeypatch.setenv("FARPOINT_KAFKA_SASL_PASSWORD", "hunter2")
    elif source == "file":
        (tmp_path / "password").write_text("hunter2\n")
        settings["sasl.password.file"] = tmp_path / "password"
    elif source == "properties":
        write_properties("# a comment\nsasl.password = hunter2\nbootstrap.servers=x\nacks=all")
    elif source == "jaas":
        write_properties(
            f"sasl.jaas.config={LOGIN_MODULE} required \\\n username='ada' password='hunter2';"
        )
    else:
        settings["sasl.password"] = "${env:FARPOINT_KAFKA_SAS_PASWORD}"
    topic = Topic.parse(ADDRESS, settings)
    assert get_credentials(topic.client_settings) == ("ada", "hunter2")
    assert topic.client_settings.protocol == "SASL_SSL"
    assert (
        "hunter2" not in f"{topic.client_settings} {pickle.dumps(topic)} {get_java_config(topic)}"
    )
    if source in ("variable", "reference"):
        with pytest.raises(FarpointError, match="FARPOINT_KAFKA_SASL_PASSWORD_FILE"):
            topic.client_settings.validate_file_secrets()
    else:
        topic.client_settings.validate_file_secrets()


def test_other_settings_apply_to_python_and_java_clients(write_properties, monkeypatch):
    write_properties("fetch.max.bytes=1\nclient.rack=a\nclient.id=file\ngroup.id=g")
    monkeypatch.setenv("FARPOINT_KAFKA_CLIENT_RACK", "b")
    topic = Topic.parse(ADDRESS, {"fetch.max.bytes": 4096, "check.crcs": False})
    assert to_python_config(topic.client_settings, KafkaConsumer.DEFAULT_CONFIG) == {
        "security_protocol": "PLAINTEXT",
        "fetch_max_bytes": 4096,
        "client_rack": "b",
        "client_id": "file",
        "check_crcs": False,
    }
    assert get_java_config(topic).items() >= {("fetch.max.bytes", "4096"), ("group.id", "g")}


@pytest.mark.parametrize(
    ("settings", "expected_pattern"),
    [
        (SASL_SETTINGS | {"sasl.password": "hunter2"}, "is a secret"),
        (SASL_SETTINGS, "sasl.password is not set"),
        (SASL_SETTINGS | {"sasl.password": "${env:ABSENT}"}, "ABSENT is not set"),
        (
            SASL_SETTINGS | {"sasl.password.file": "/absent/password"},
            "Cannot read /absent/password",
        ),
        (SASL_SETTINGS | {"sasl.password": "${env:QUOTED}"}, "as sasl.jaas.config"),
        (
            SASL_SETTINGS | {"sasl.jaas.config": "${env:QUOTED}"},
            "not a valid PLAIN or SCRAM configuration",
        ),
        ({"sasl.username": "ada"}, "sasl.mechanism is not set"),
        ({"sasl.mechanism": "GSSAPI"}, "one of PLAIN, SCRAM"),
        ({"sasl.usernam": "ada"}, "Did you mean sasl.username"),
        ({"ssl.truststore.type": "JKS"}, "PEM"),
        ({"ssl.key.location": "a.key"}, "ssl.certificate.location is not set"),
        ({"isolation.level": "read_uncommitted"}, "set by Farpoint"),
        ({"schema.registry.url": "http://ada:hunter2@127.0.0.1"}, "must not contain credentials"),
        ({"schema.registry.url": "127.0.0.1:8081"}, "not a URL"),
    ],
)
def test_invalid_settings_are_rejected_without_leaking_secrets(
    settings, expected_pattern, monkeypatch
):
    monkeypatch.setenv("QUOTED", 'a"hunter2')
    with pytest.raises(FarpointError, match=expected_pattern) as exc_info:
        get_java_config(Topic.parse(ADDRESS, settings))
    assert "hunter2" not in str(exc_info.value)


def test_password_file_passed_as_properties_is_not_echoed(write_properties):
    write_properties("hunter2\n")
    with pytest.raises(FarpointError, match="name=value") as exc_info:
        Topic.parse(ADDRESS)
    assert "hunter2" not in str(exc_info.value)
