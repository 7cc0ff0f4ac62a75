"""Tell the jobs that run from the prefetched ones that wait for a slot, though all have the state ``running``."""

from collections import Counter
from typing import NamedTuple

from django.db.models import OuterRef, Subquery

from queueops.models import Job, Worker
from queueops.rules.states import Reason, State
from queueops.store import db


class ClaimedJob(NamedTuple):
    id: int
    worker: str
    queue: str
    task: str
    batch_id: int | None


class ClaimedJobs(NamedTuple):
    """Each list has the oldest claim first."""

    running: list[ClaimedJob]
    prefetched: list[ClaimedJob]


def read() -> ClaimedJobs:
    """A worker does not say at once which prefetched jobs have started. So its oldest are taken to fill its slots."""
    slots_of_worker = Subquery(db.rows(Worker).filter(id=OuterRef("worker")).values("slots"))
    jobs = db.rows(Job).filter(state=State.RUNNING).annotate(slots=slots_of_worker).order_by("changed_at", "id")
    with db.read():
        found = jobs.values_list("reason", "slots", *ClaimedJob._fields)
        rows = [(reason == Reason.PREFETCHED, slots or 0, ClaimedJob(*job)) for reason, slots, *job in found]

    slots_in_use = Counter(job.worker for is_prefetched, _, job in rows if not is_prefetched)
    claimed = ClaimedJobs(running=[], prefetched=[])
    for is_prefetched, slots, job in rows:
        if not is_prefetched:
            claimed.running.append(job)
        elif slots_in_use[job.worker] < slots:
            slots_in_use[job.worker] += 1
            claimed.running.append(job)
        else:
            claimed.prefetched.append(job)
    return claimed
