"""Give other arguments to a job that has failed, as a part of its requeue."""

from typing import NamedTuple

from queueops.exceptions import InvalidTransition
from queueops.models import Job
from queueops.rules import flow
from queueops.rules.secrets.masks import Mask
from queueops.rules.states import Reason, State
from queueops.store import db, transitions
from queueops.store.flow import gates
from queueops.store.operator import orders
from queueops.store.records import Change, JobRow
from queueops.store.vendors.base import Vendor


class Mend(NamedTuple):
    """Arguments that have been checked, with all that follows from them."""

    was: str  # the payload from which it was made
    payload: str
    meta: str | None
    flow: flow.Flow | None
    envelope: str | None
    changes: str  # a sentence for the timeline
    old_mask: Mask

    def noting(self, note: str) -> str:
        """The operator's note may quote an old secret, which the job will no longer know."""
        return f"{self.changes} {self.old_mask.text(note)}".strip()


def is_mendable(state: str, reason: str) -> bool:
    """Any other quarantine asks what the job did, which only the arguments that it had can tell."""
    return state == State.DEAD or (state == State.QUARANTINED and reason == Reason.PERMANENT)


def read(job_id: int) -> Job:
    """The job of which a mend is to be made. That calls a project's functions, so it is not locked meanwhile."""
    job = db.rows(Job).filter(id=orders.as_id(job_id)).first()
    if job is None:
        raise InvalidTransition(f"Job {job_id} does not exist.")
    return job


def check(job: JobRow, mend: Mend) -> None:
    if not is_mendable(job.state, job.reason):
        raise InvalidTransition(
            f"Job {job.id} is {job.state} as {job.reason}. Only a job that is dead, or has raised PermanentError, "
            "can be given other arguments."
        )
    if db.rows(Job).values_list("payload", flat=True).get(id=job.id) != mend.was:
        raise InvalidTransition(f"The arguments of job {job.id} were changed meanwhile. Look at it again first.")


def apply(tx: Vendor, job: JobRow, mend: Mend) -> JobRow:
    """Returns the job as it then is. It moves to its new line while still stopped, so the gates then see it there."""
    flow_json = flow.encode(mend.flow)
    values = {"payload": mend.payload, "meta_json": mend.meta, "envelope": mend.envelope, "flow_json": flow_json}
    transitions.apply(tx, [Change(job, values | gates.columns(job._replace(flow_json=flow_json)))])
    return orders.lock_one(tx, job.id)
