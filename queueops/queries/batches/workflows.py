"""A workflow's steps with some of the jobs that they wait for, and the batch that a member belongs to."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.db.models import F

from queueops.models import Batch, Event, Job, Step
from queueops.queries.batches import batch_summaries
from queueops.queries.batches.batch_summaries import Summary
from queueops.queries.flow import lines
from queueops.queries.jobs.job_rows import for_lists
from queueops.rules.flow import GateName
from queueops.rules.states import STOPPED, State
from queueops.rules.workflows import MAX_DEPTH, Failure, Standing
from queueops.store import db
from queueops.store.batches import families, members
from queueops.store.batches.families import Count
from queueops.store.operator.orders import Action

CHILDREN = 5  # of one step
MOST_CHILDREN = 100  # of one page of steps

# How `run` and `receive` word their exceptions. Nothing else that is stored says that a job raised one again.
_OF_WAITS = re.compile(r"JobFailed: Job(?: (?P<child>[0-9]{1,18}))?|TimeoutError: No value was sent(?P<rest>.*)")


@dataclass(frozen=True)
class Steps:
    steps: list[Step]  # the oldest first
    earlier: int  # how many come before these
    later: int
    batches: dict[int, Summary]
    children: dict[int, list[Job]]  # by batch


def steps_of(job_id: int, now: datetime, most: int, before: int | None = None) -> Steps:
    """The job's last ``most`` steps, or those before the step with this id."""
    # `+ 0` keeps a planner with poor statistics from walking the whole primary key instead of the job's steps.
    own = db.rows(Step).filter(job_id=job_id).alias(number=F("id") + 0).order_by("-number")
    wanted = own.filter(number__lt=before) if before else own
    steps: list[Step] = list(wanted[:most])
    steps.reverse()
    earlier = wanted.count() - most if len(steps) == most else 0
    later = own.filter(number__gte=before).count() if before else 0
    batch_ids = [step.batch_id for step in steps if step.batch_id]
    if not batch_ids:
        return Steps(steps=steps, earlier=earlier, later=later, batches={}, children={})
    found = batch_summaries.summaries(list(db.rows(Batch).filter(id__in=batch_ids)), now, most_causes=0)
    batches = {each.batch.pk: each for each in found}
    return Steps(steps=steps, earlier=earlier, later=later, batches=batches, children=_children(batch_ids))


def _children(batch_ids: list[int]) -> dict[int, list[Job]]:
    """A few members of each batch. Those that have failed are chosen first, and then the unfinished."""
    share = min(max(MOST_CHILDREN // len(batch_ids), 1), CHILDREN)
    standings = (Standing.FAILED, Standing.PENDING, Standing.COMPLETED)
    keys = [(batch_id, standing.value) for batch_id in batch_ids for standing in standings]
    sql = f"SELECT id FROM queueops_member WHERE batch_id = %s AND standing = %s ORDER BY id LIMIT {share:d}"
    ids: dict[int, list[int]] = {batch_id: [] for batch_id in batch_ids}
    with db.read() as tx:
        for (batch_id, _), rows in zip(keys, tx.fetch_each(sql, keys), strict=True):
            ids[batch_id] += [job_id for (job_id,) in rows]
            ids[batch_id] = ids[batch_id][:share]
    all_ids = [job_id for chosen in ids.values() for job_id in chosen]
    jobs = db.rows(Job).defer("payload", "result_json", "error").in_bulk(all_ids)
    children = {}
    for batch_id, chosen in ids.items():
        children[batch_id] = [jobs[job_id] for job_id in sorted(chosen) if job_id in jobs]
    return children


def parent_of(job: Job) -> tuple[Batch | None, Job | None]:
    """The batch of which the job is a member, and the job that waits for that."""
    batch = db.rows(Batch).filter(id=job.batch_id).first() if job.batch_id else None
    if not (batch and batch.waiter_id):
        return batch, None
    return batch, for_lists().filter(id=batch.waiter_id).first()


class Relatives(NamedTuple):
    """The other jobs that an action on some jobs would change."""

    changed: Count  # cancelled or requeued with them
    waiting: list[int]  # suspended until they end, and so let down by a cancel
    left_behind: Sequence[int] = ()  # those of the jobs themselves whose requeue needs a confirmation
    doomed: Sequence[int] = ()  # and those that a requeue cannot help


def relatives(action: str, job_ids: Collection[int], *, despite_amends: bool = True) -> Relatives:
    if action == Action.CANCEL:
        return Relatives(changed=families.cancelled_with(job_ids), waiting=families.waiting_for(job_ids))
    if action == Action.REQUEUE:
        refused = set() if despite_amends else families.jobs_left_behind(job_ids)
        others = families.requeued_with([job_id for job_id in job_ids if job_id not in refused])
        return Relatives(
            changed=Count(len(others)),
            waiting=[],
            left_behind=sorted(refused),
            doomed=families.would_die_again(job_ids),
        )
    return Relatives(changed=Count(), waiting=[])


def left_behind_by(job: Job) -> int | None:
    """The workflow that was told of this stopped job's failure, and has gone on."""
    if job.state not in STOPPED:
        return None
    return families.left_behind([job.batch_id]).get(job.batch_id or 0)


def failure_that_stands(job: Job, death: Event | None) -> str | None:
    """The wait whose exception the job has raised again after a later step, so that no requeue undoes it."""
    if job.state != State.DEAD or job.awaits is None:
        return None
    said = _OF_WAITS.search(death.note) if death else None
    if not said:
        return None
    # The job's amends may have failed too, so the latest failure is taken only if the note names none.
    failed = db.rows(Step).filter(job_id=job.id, failure=Failure.RAISED).order_by("-id")
    if said["child"]:
        named = failed.filter(batch_id__in=db.rows(Job).filter(id=said["child"]).values("batch_id")).first()
    else:
        rest = said["rest"] or ""
        named = next((step for step in failed if f" for {step.name!r} " in rest), None)
    step = named or failed.first()
    return step.name if step else None


def deadlocked_with(job: Job) -> int | None:
    """If what this suspended job waits for leads back to itself: the first head of a line on that way."""
    if not job.suspended:
        return None
    current = job
    first_head = None
    for _ in range(2 * MAX_DEPTH):
        following = _waited_for_by(current)
        if following is None or following.id == current.id:
            return None
        if first_head is None and not current.suspended:
            first_head = following.id
        if following.id == job.id:
            return first_head
        current = following
    return None


def _waited_for_by(job: Job) -> Job | None:
    """An unfinished child of a suspended job, or the head of the line that holds a blocked one."""
    if job.suspended:
        step = db.rows(Step).filter(job_id=job.id, name=job.awaits, batch_id__isnull=False).first()
        batch_ids = [step.batch_id or 0] if step else []
        ids = list(members.last_pending(db.vendor(), batch_ids).values())
    elif job.state == State.BLOCKED and job.gate == GateName.LINE:
        line = job.gate_key
        ids = lines.first_ids([line], 1).get(line, [])
    else:
        return None
    return db.rows(Job).filter(id__in=ids).first()
