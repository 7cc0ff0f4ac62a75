"""Waiting on a condition, with a deadline."""

import inspect
import time

# Only a failing test waits this long, so it can be generous to a busy machine.
DEADLINE = 60


def wait_until(condition, timeout=DEADLINE, interval=0.03):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Still {value!r} after {timeout} s: {inspect.getsource(condition).strip()}")
        time.sleep(interval)
    return value
