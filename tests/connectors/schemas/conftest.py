import pytest

from support.fake_schema_registry import run_schema_registry


@pytest.fixture
def server():
    with run_schema_registry() as running_server:
        yield running_server
