"""Other tests rely on `wait_until` to fail when their condition is never met."""

import pytest

from support.polling import wait_until


def test_wait_until_returns_first_truthy_value():
    assert wait_until(iter([None, [], "ready", "later"]).__next__) == "ready"


def test_wait_until_raises_on_timeout():
    with pytest.raises(TimeoutError, match="waiting for the broker"):
        wait_until(lambda: False, timeout_seconds=0.1, description="the broker")
