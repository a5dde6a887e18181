"""Wait for a condition."""

import time


def wait_until(
    condition, timeout_seconds=30, interval_seconds=0.05, *, description="the condition"
):
    """Call `condition` until it returns a truthy value, and return that. Raises `TimeoutError`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        if time.monotonic() >= deadline:
            raise TimeoutError(f"Timed out after {timeout_seconds} s waiting for {description}.")
        time.sleep(interval_seconds)
    return value
