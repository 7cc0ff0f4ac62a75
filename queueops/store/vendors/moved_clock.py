"""The time of a test that has moved it, with freezegun or time-machine. No database follows those by itself."""

import datetime
import sys

from queueops.fields import to_micros


def micros() -> int | None:
    """None unless a test has moved the clock. Outside of tests nothing but the database's clock ever counts."""
    # Django's test runner and pytest-django both add the outbox.
    is_a_test = hasattr(sys.modules.get("django.core.mail"), "outbox")
    return _now() if is_a_test and _is_moved() else None


def _is_moved() -> bool:
    time_machine = sys.modules.get("time_machine")
    freezegun = sys.modules.get("freezegun.api")
    if time_machine and time_machine.escape_hatch.is_travelling():
        return True
    return bool(freezegun and datetime.datetime is freezegun.FakeDatetime)


def _now() -> int:
    # Not time.time(): freezegun answers that with the real time in modules whose names start with "queue".
    return to_micros(datetime.datetime.now(datetime.UTC))
