"""What to do about a refusal, in the dashboard's terms. The store's own advice is worded for Python callers."""

from collections.abc import Iterator
from contextlib import contextmanager

from queueops.dashboard.shell.forms import Refusal
from queueops.exceptions import InvalidTransition, TransitionCode

_ADVICE = {
    TransitionCode.OWNER_MAY_BE_ACTIVE: "Stop it, check the outside system again, then tick the box.",
    TransitionCode.REPORTED_OTHERWISE: "If you know better, tick the box that says so.",
    TransitionCode.CANCEL_REQUESTED: "Discard it, or tick the box that overrides the cancel.",
    TransitionCode.LEFT_BEHIND: "Discard what failed, or confirm on its own page that it is to run all the same.",
}


@contextmanager
def with_dashboard_advice() -> Iterator[None]:
    try:
        yield
    except InvalidTransition as refusal:
        if refusal.code not in _ADVICE:
            raise
        raise Refusal(f"{refusal.problem} {_ADVICE[refusal.code]}") from None
