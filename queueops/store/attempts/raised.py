"""Keep with the event of a job's final failure what its handler raised, for ``JobFailed``.

The event's note is for people: it has only a first line, with remarks around it. The column is written apart from
the event, so that jobs which succeed do not pay for it.
"""

import json
from collections.abc import Sequence

from queueops.models import Event
from queueops.rules.failures.endings import Outcome
from queueops.rules.states import STOPPED, State
from queueops.store.records import Change
from queueops.store.vendors.base import Vendor

_FINAL = (*STOPPED, State.CANCELLED)


def record(tx: Vendor, changes: Sequence[Change], outcomes: Sequence[Outcome]) -> None:
    """Call it once these changes, which end the attempts with these outcomes, have been applied."""
    failures = {
        change.job.id: outcome.failure
        for change, outcome in zip(changes, outcomes, strict=True)
        if outcome.failure and change.values["state"] in _FINAL
    }
    if not failures:
        return
    of_attempts = f"queueops_event WHERE job_id {tx.IN_IDS} AND token IS NOT NULL AND state != ''"
    last_events = tx.fetch(f"SELECT job_id, MAX(id) FROM {of_attempts} GROUP BY job_id", [tx.ids(failures)])
    tx.update(Event, {event_id: {"raised_json": json.dumps(failures[job_id])} for job_id, event_id in last_events})
