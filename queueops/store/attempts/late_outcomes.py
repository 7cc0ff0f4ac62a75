"""What a worker reports after it has lost its lease. That changes no job, but it is an operator's best evidence."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from queueops.models import Event, Step
from queueops.rules.states import Kind
from queueops.store import db
from queueops.store.records import NewEvent


class LateOutcome(NamedTuple):
    event: NewEvent
    happened: bool | None  # None: the handler failed, which leaves open how much of its work it did


def record(outcomes: Sequence[LateOutcome]) -> None:
    db.rows(Event).bulk_create([Event(**each.event._asdict(), happened=each.happened) for each in outcomes])


def of_step(step: Step) -> Event | None:
    return of_steps([step]).get(step.id)


def of_steps(steps: Sequence[Step]) -> dict[int, Event]:
    """The late outcome of each step that has one, by the step's id."""
    # Names are compared here, because MySQL would take this column's "Charge" for "charge".
    wanted: dict[tuple[int, int | None, str], int] = {(step.job_id, step.token, step.name): step.id for step in steps}
    found = {}
    for event in db.rows(Event).filter(job_id__in={step.job_id for step in steps}, kind=Kind.LATE_OUTCOME):
        if step_id := wanted.get((event.job_id, event.token, event.step)):
            found[step_id] = event
    return found


def of_last_attempts(job_ids: Collection[int]) -> dict[int, Event]:
    """The late outcome of each job's last attempt, by job.

    A report from an earlier attempt says nothing about the quarantine that the job is in now.
    """
    events = db.rows(Event).filter(job_id__in=job_ids)
    late = list(events.filter(kind=Kind.LATE_OUTCOME, step=""))
    if not late:
        return {}
    last_tokens = dict(events.filter(kind=Kind.CLAIMED).values_list("job_id", "token"))
    return {event.job_id: event for event in late if event.token == last_tokens.get(event.job_id)}


def result_of(event: Event | None) -> str | None:
    """The JSON that the work returned, if it happened and all of that was kept."""
    if not (event and event.happened):
        return None
    try:
        json.loads(event.detail)
    except ValueError:
        return None
    return event.detail
