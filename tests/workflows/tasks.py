"""Members and workflows for the tests beside this file."""

from datetime import timedelta

import queueops
from queueops.models import Batch, Job
from queueops.testing import run_jobs

DAY = timedelta(days=1)


@queueops.task(max_attempts=1)
def halve(number):
    if number % 2:
        raise ValueError(f"{number} is odd")
    return number // 2


@queueops.task(takes_context=True)
def summarise(context):
    batch = context.batch
    return {"results": batch.results(), "counts": counts(batch)}


@queueops.task(takes_context=True)
def halve_all(context, numbers, allow_failures=False):
    return context.gather("all", map(halve.prepare, numbers), allow_failures=allow_failures).results()


@queueops.task(takes_context=True)
def halve_one(context, number):
    return context.run("one", halve.prepare(number))


@queueops.task(takes_context=True)
def nest(context, depth, number=2):
    return context.run("inner", nest.prepare(depth - 1, number) if depth else halve.prepare(number))


@queueops.task(takes_context=True)
def approve(context, timeout=None):
    return context.receive("approval", timeout=timeout)


@queueops.task(takes_context=True)
def nap(context, seconds):
    context.suspend("nap", seconds)
    return context.attempt


def counts(batch):
    return batch.completed, batch.failed, batch.pending


def batch_of(job):
    return Batch.objects.filter(waiter_id=job.id).latest("id")


def suspended(task, *args, **kwargs):
    """A job of this task that has run as far as its first wait, before any of its children has."""
    job = task.enqueue(*args, **kwargs)
    assert [each.id for each in run_jobs(limit=1, raise_errors=True)] == [job.id]
    job = Job.objects.get(id=job.id)
    assert job.suspended
    return job


def mend(job):
    """Give a failed member the arguments with which it will complete."""
    Job.objects.filter(id=job.id).update(payload=halve.prepare(8).payload)
