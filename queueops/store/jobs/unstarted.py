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
    """Each is a locked job, the state in which it ends, and a sentence on why."""
    signature, in_doubt = Signature(reason.value), step_rows.awaiting_check(tx, [job for job, *_ in endings])
    endings = [(job, State.QUARANTINED if job.id in in_doubt else state, why) for job, state, why in endings]
    found = causes.remember(tx, [(job.task, signature) for job, state, _ in endings if state is State.DEAD])
    changes = []
    for job, state, why in endings:
        note, cause = storable(why, NOTE_LIMIT), found[job.task, signature] if state is State.DEAD else None
        its_reason = Reason.UNCERTAIN if job.id in in_doubt else reason
        values = {"state": state, "reason": its_reason, "changed_at": tx.now, "cause": cause}
        if state is State.DEAD:
            values["error"] = note
        changes.append(Change(job, values, NewEvent(job.id, tx.now, Kind(state), state, its_reason, actor, note=note)))
    transitions.apply(tx, changes)
    return [Unstarted(job.id, job.task, job.queue, state, why) for job, state, why in endings]
