"""Tasks under flow control, and ways to move their time."""

import queueops
from queueops.models import Breaker, Job, RateUse, Timer
from queueops.store import db

HOUR = 3600


def by_customer(customer, *_, **__):
    return customer


@queueops.task(rate="3/h")
def rated(number=0):
    pass


@queueops.task(rate="1/h", rate_by=by_customer)
def rated_each(customer):
    pass


@queueops.task(ordered_by=by_customer)
def ordered(customer, number=0):
    return number


@queueops.task(unique_by=by_customer)
def unique(customer, text=""):
    return text


@queueops.task(debounce=HOUR, debounce_max=3 * HOUR, unique_by=by_customer)
def debounced(customer, text=""):
    return text


def pass_time(seconds):
    """Back-date everything that flow control reads."""
    seconds += 0.001  # SQLite's clock has whole milliseconds, and may not tick between two claims.
    times = {
        Job: ["run_after", "enqueued_at", "changed_at", "expires_at", "wakes_at"],
        RateUse: ["at", "until"],
        Timer: ["at"],
        Breaker: ["opened_at", "closed_at", "probe_at"],
    }
    for model, columns in times.items():
        moved = ", ".join(f"{column} = {column} - {round(seconds * 1_000_000)}" for column in columns)
        db.vendor().execute(f"UPDATE {model._meta.db_table} SET {moved}")


def claim_all(worker, slots=10):
    """Claim until nothing is left to do at once, as a worker does. No chore runs."""
    claims = []
    for _ in range(100):
        found = worker.cycle(slots)
        claims += found.claims
        if not (found.more or found.claims or found.due_in == 0):
            return claims
    raise AssertionError("The claims never come to rest.")


def ids_of(claims):
    return [claim.job_id for claim in claims]
