"""Reading a job's progress and history in tests."""

import queueops
from queueops.models import Job
from queueops.store import db
from tests.support.waiting import wait_until


def fresh(job):
    return Job.objects.get(id=job.id)


def where(job):
    """Its state and reason now, such as "dead timeout"."""
    job = fresh(job)
    return f"{job.state} {job.reason}".strip()


def reaches(job, state, **fields):
    """Wait until the job is in this state, and return it as it is then."""
    try:
        return wait_until(lambda: Job.objects.filter(id=job.id, state=state, **fields).first())
    except AssertionError:
        history = list(job.events.values_list("kind", "reason", "note"))
        raise AssertionError(f"{job} is {where(job)}, not {state} {fields}: {history}") from None


def kinds(job):
    return list(job.events.values_list("kind", flat=True))


def outlast_the_lease(job):
    expiry = fresh(job).lease_expires_at
    wait_until(lambda: db.now() > expiry, interval=0.2)


def without_code(name):
    """The task as a process sees it that lacks its code, and so takes any arguments for it."""
    return queueops.Task(None, {"name": name})
