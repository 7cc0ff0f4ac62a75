"""Arithmetic on the database's times."""

from datetime import datetime

from queueops.fields import SECOND, to_micros


def seconds_between(earlier: datetime, later: datetime) -> float:
    """The seconds that really pass between two times.

    Subtracting the naive times of ``USE_TZ = False`` would be an hour out when the clocks change.
    """
    return (to_micros(later) - to_micros(earlier)) / SECOND
