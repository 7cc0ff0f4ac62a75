"""End waiting jobs that must not start. No attempt ends with them, so the rollups do not count them."""

from collections.abc import Sequence
from typing import NamedTuple

from queueops.rules.failures.causes import Signature
from queueops.rules.states import Kind, Reason, State
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.store import transitions
from queueops.store.attempts import causes
from queueops.store.records import Change, JobRow, NewEvent
from queueops.store.steps import step_rows
from queueops.store.vendors.base import Vendor


class Unstarted(NamedTuple):
    job_id: int
    task: str
    queue: str
    state: State
    why: str


def end(tx: Vendor, endings: Sequence[tuple[JobRow, State, str]], reason: Reason, actor: str) -> list[Unstarted]:
    """End jobs without an attempt. Each ending is a locked job, the state in which it ends, and a sentence on why.

    A job with a step that may have happened goes to quarantine instead.
    """
    signature = Signature(reason.value)
    in_doubt = step_rows.awaiting_check(tx, [job for job, _, _ in endings])
    dead = [job for job, state, _ in endings if state is State.DEAD and job.id not in in_doubt]
    fingerprints = causes.remember(tx, [(job.task, signature) for job in dead])
    changes = []
    ended = []
    for job, state, why in endings:
        its_reason = reason
        if job.id in in_doubt:
            state = State.QUARANTINED
            its_reason = Reason.UNCERTAIN
        note = storable(why, NOTE_LIMIT)
        values = {"state": state, "reason": its_reason, "changed_at": tx.now, "cause": None}
        if state is State.DEAD:
            values["cause"] = fingerprints[job.task, signature]
            values["error"] = note
        event = NewEvent(job.id, tx.now, Kind(state), state=state, reason=its_reason, actor=actor, note=note)
        changes.append(Change(job, values, event))
        ended.append(Unstarted(job_id=job.id, task=job.task, queue=job.queue, state=state, why=why))
    transitions.apply(tx, changes)
    return ended
