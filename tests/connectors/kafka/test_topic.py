import pytest

from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.errors import FarpointError


@pytest.mark.parametrize(
    ("address", "servers", "name"),
    [
        ("kafka://localhost:9092/readings", "localhost:9092", "readings"),
        (" KAFKA://host/Readings.v2/ ", "host:9092", "Readings.v2"),
        ("kafka://a:1, b/t", "a:1,b:9092", "t"),
        ("kafka://[::1]:9093/t", "[::1]:9093", "t"),
    ],
)
def test_parse_normalizes_address(address, servers, name):
    topic = Topic.parse(address)
    assert topic == Topic(servers, name)
    assert Topic.parse(str(topic)) == topic


@pytest.mark.parametrize(
    "address",
    [
        "readings",
        "localhost:9092/t",
        "http://localhost:9092/t",
        "kafka://localhost:9092",
        "kafka:///t",
        "kafka://localhost:port/t",
        "kafka://localhost:0/t",
        "kafka://localhost:65536/t",
        "kafka://a,/t",
    ],
)
def test_malformed_address_error_shows_expected_format(address):
    with pytest.raises(FarpointError, match="Write kafka://HOST:PORT/TOPIC"):
        Topic.parse(address)


@pytest.mark.parametrize("name", ["a b", "a/b", "a;b", "it's", "..", "é", "x" * 250])
def test_invalid_topic_name_is_rejected(name):
    with pytest.raises(FarpointError, match="not a valid topic name"):
        Topic.parse(f"kafka://localhost/{name}")


@pytest.mark.parametrize(
    "address",
    [
        "kafka://me:hunter2@localhost/t",
        "kafka://me:hunter2/t",
        "kafka://me:1hunter2:localhost:9092/t",
        "kafka://localhost/t?password=hunter2",
        "me:hunter2@localhost/t",
    ],
)
def test_password_in_address_is_not_echoed(address):
    with pytest.raises(FarpointError, match="no credentials") as exc_info:
        Topic.parse(address)
    assert "hunter2" not in str(exc_info.value)
