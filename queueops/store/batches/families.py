"""How jobs are related through batches: the jobs below a workflow, and the workflows above a job.

An action on one job can change its relatives. Both the action and the page that announces it ask here, so they agree.
This module only reads.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Q

from queueops.models import Batch, Job, Member, Step
from queueops.rules.states import STOPPED, Reason, State
from queueops.rules.workflows import THEN, BatchAction, Failure, Standing
from queueops.store import db
from queueops.store.records import JobRow
from queueops.store.vendors.base import Vendor

MOST_COUNTED = 10_000  # jobs below a workflow or a batch
_IDS_AT_ONCE = 2_000
_COUNTED_BY = ("id", "state", "awaits", "cancel_requested")


class Count(NamedTuple):
    jobs: int = 0
    exact: bool = True  # If not, there may be more.

    def __bool__(self) -> bool:
        return self.jobs > 0 or not self.exact

    def plus(self, other: "Count") -> "Count":
        return Count(self.jobs + other.jobs, self.exact and other.exact)

    def in_words(self, noun: str) -> str:
        if not self.exact:
            return f"{self.jobs:,} or more {noun}s"
        return f"1 {noun}" if self.jobs == 1 else f"{self.jobs:,} {noun}s"


class Cancel(NamedTuple):
    """The cancel of a batch, while it is still going through the members."""

    batch_id: int
    actor: str
    note: str


# Downwards


def batches_cancelled_with(job_ids: Collection[int]) -> list[int]:
    """The batches that these workflows have made, less those that are over and that they have gone on from.

    A ``then`` job has not made its batch, so cancelling it leaves the members alone.
    """
    own = db.rows(Batch).filter(waiter_id__in=job_ids).exclude(step=THEN)
    awaited = Q(failed_when_let_go=None)
    reopened = Q(ended_at=None)
    uncaught = Q(id__in=db.rows(Step).filter(job_id__in=job_ids, failure=Failure.UNCAUGHT).values("batch_id"))
    return list(own.filter(awaited | reopened | uncaught).values_list("id", flat=True))


def batches_died_of(job_ids: Collection[int]) -> dict[int, int]:
    """For each of these jobs that is dead because a batch has failed, the id of that batch."""
    steps = db.rows(Step).filter(job_id__in=job_ids, job__state=State.DEAD, batch_id__isnull=False)
    found = {}
    for step in steps.values_list("job_id", "batch_id", "name", "failure", "job__reason", "job__awaits", named=True):
        died_waiting = step.job__reason == Reason.BATCH_FAILED and step.name == step.job__awaits
        if step.batch_id and (died_waiting or step.failure == Failure.UNCAUGHT):
            found[step.job_id] = step.batch_id
    return found


def cancelled_with(job_ids: Collection[int]) -> Count:
    """How many other jobs a cancel of these jobs cancels or asks to stop."""
    batch_ids = []
    for some in _in_parts(job_ids):
        batch_ids += batches_cancelled_with(some)
    return reached_by(BatchAction.CANCEL, batch_ids, apart_from=set(job_ids))


def reached_by(action: BatchAction, batch_ids: Collection[int], apart_from: Collection[int] = ()) -> Count:
    """How many members of these batches the action changes, together with the jobs below those members."""
    if action is BatchAction.CANCEL:
        standings = [Standing.PENDING, Standing.FAILED]
        changed_states = set(State) - {State.COMPLETED, State.CANCELLED, State.QUARANTINED}
    else:
        standings = [Standing.FAILED]
        changed_states = {State.DEAD}

    counted = 0
    budget = MOST_COUNTED
    left = list(batch_ids)
    while left:
        some = left[:_IDS_AT_ONCE]
        left = left[_IDS_AT_ONCE:]
        members = db.rows(Member).filter(batch_id__in=some, standing__in=standings)
        member_ids = list(members.values_list("id", flat=True)[: budget + 1])
        read = db.rows(Job).filter(id__in=member_ids[:budget]).values_list(*_COUNTED_BY, named=True)
        jobs = [job for job in read if job.id not in apart_from]
        for job in jobs:
            asked_to_stop = job.state == State.RUNNING and job.cancel_requested
            if job.state in changed_states and not asked_to_stop:
                counted += 1
        budget -= len(member_ids)
        if budget < 0:
            return Count(counted, exact=False)

        workflows = [job.id for job in jobs if job.awaits is not None and job.state != State.CANCELLED]
        if action is BatchAction.CANCEL:
            left += batches_cancelled_with(workflows)
        else:
            left += batches_died_of(workflows).values()
    return Count(counted)


# Upwards


def cancels_above(tx: Vendor, batch_ids: Collection[int]) -> dict[int, Cancel]:
    """For each of these batches that a cancel has yet to go through, that cancel: its own, or one further up.

    The search is one statement: a cancel that moved down a level between two statements would be missed by both.
    """
    if not batch_ids:
        return {}
    batch_of_waiter = (
        "SELECT w.batch_id FROM queueops_batch b JOIN queueops_job w ON w.id = b.waiter_id WHERE b.id = above.id"
    )
    sql = f"""
        WITH RECURSIVE above (asked, id) AS (
            SELECT id, id FROM queueops_batch WHERE id {tx.IN_IDS}
            UNION ALL
            SELECT asked, ({batch_of_waiter}) FROM above WHERE above.id IS NOT NULL
        )
        SELECT asked, b.id, b.action_actor, b.action_note FROM above CROSS JOIN queueops_batch b
        WHERE b.id = above.id AND b.action = '{BatchAction.CANCEL}' AND b.action_after IS NOT NULL
    """
    return {asked: Cancel(*cancel) for asked, *cancel in tx.fetch(sql, [tx.ids(batch_ids)])}


def left_behind(batch_ids: Collection[int | None]) -> dict[int, int]:
    """For each of these batches whose failure a workflow has gone on from, the id of that workflow.

    The workflow may have made amends, such as a refund. It can be further up, with workflows in between that have died
    of the failure. It is still found once it has been pruned.
    """
    found = {}
    reached = {batch_id: batch_id for batch_id in batch_ids if batch_id}  # how far up the search is, for each
    while reached:
        batches = db.rows(Batch).filter(id__in=set(reached.values())).exclude(step=THEN)
        waiters = {}
        told_of_failure = set()
        for batch_id, waiter_id, failed in batches.values_list("id", "waiter_id", "failed_when_let_go"):
            waiters[batch_id] = waiter_id or 0
            if failed:
                told_of_failure.add(batch_id)

        stopped = db.rows(Job).filter(id__in=waiters.values(), state__in=STOPPED)
        batch_of_stopped = dict(stopped.values_list("id", "batch_id"))
        uncaught = db.rows(Step).filter(job_id__in=batch_of_stopped, failure=Failure.UNCAUGHT)
        gone_on_from = told_of_failure - set(uncaught.values_list("batch_id", flat=True))

        further_up = {}
        for asked, batch_id in reached.items():
            waiter_id = waiters.get(batch_id, 0)
            above = batch_of_stopped.get(waiter_id)
            if batch_id in gone_on_from:
                found[asked] = waiter_id
            elif above:
                further_up[asked] = above
        reached = further_up
    return found


def jobs_left_behind(job_ids: Collection[int]) -> set[int]:
    """The jobs among these whose batch is ``left_behind``."""
    found: set[int] = set()
    for some in _in_parts(job_ids):
        batch_of = dict(db.rows(Job).filter(id__in=some, batch_id__isnull=False).values_list("id", "batch_id"))
        gone_on_from = left_behind(set(batch_of.values()))
        found.update(job_id for job_id, batch_id in batch_of.items() if batch_id in gone_on_from)
    return found


def no_longer_failed_by(requeued: Collection[JobRow]) -> list[int]:
    """The jobs that are dead of the batches of these members, where no other member has failed."""
    batch_ids = {job.batch_id for job in requeued if job.batch_id}
    return _dead_waiters(dict.fromkeys(batch_ids, 0)) if batch_ids else []


def requeued_with(job_ids: Collection[int]) -> list[int]:
    """The other jobs that a requeue of these would bring back, because they are dead only of their failure."""
    chosen = set(job_ids)
    coming_back: Counter[int] = Counter()
    found: list[int] = []
    level = list(chosen)
    while level:
        more = Counter(_batches_of(level, [State.DEAD]))
        coming_back += more
        level = []
        for some in _in_parts(more):
            waiters = _dead_waiters({batch_id: coming_back[batch_id] for batch_id in some})
            level += [job_id for job_id in waiters if job_id not in chosen]
        found += level
    return found


def would_die_again(job_ids: Collection[int]) -> list[int]:
    """The jobs among these that are dead of a batch which has a failed member that is not among them."""
    chosen = set(job_ids)
    found = []
    for some in _in_parts(job_ids):
        for job_id, batch_id in batches_died_of(some).items():
            failed = db.rows(Member).filter(batch_id=batch_id, standing=Standing.FAILED).values_list("id", flat=True)
            if not chosen.issuperset(failed[: len(chosen) + 1]):
                found.append(job_id)
    return sorted(found)


def waiter_to_retry(batch_id: int) -> list[int]:
    """The job that is dead of this batch, if there is one and no cancelled member would make it die again."""
    failed = db.rows(Member).filter(batch_id=batch_id, standing=Standing.FAILED)
    if failed.filter(Exists(db.rows(Job).filter(id=OuterRef("id"), state=State.CANCELLED))).exists():
        return []
    return list(_dead_of([batch_id]))


def waiting_for(job_ids: Collection[int]) -> list[int]:
    """The other jobs that are suspended until these end."""
    unfinished = set(State) - {State.COMPLETED, State.CANCELLED, State.DEAD}
    found: set[int] = set()
    for some in _in_parts(set(_batches_of(job_ids, unfinished))):
        awaited = db.rows(Batch).filter(id__in=some, failed_when_let_go=None)
        waiters = db.rows(Job).filter(id__in=awaited.values("waiter_id"), state=State.SUSPENDED)
        found.update(waiters.values_list("id", flat=True))
    return sorted(found.difference(job_ids))


def _dead_waiters(coming_back: Mapping[int, int]) -> list[int]:
    """The jobs that are dead of these batches, and that have no failed member left to die of again.

    ``coming_back`` says for each batch how many of its failed members are about to be requeued.
    """
    died_of = _dead_of(coming_back)
    by_number_coming_back = defaultdict(list)
    for job_id, batch_id in died_of.items():
        by_number_coming_back[coming_back[batch_id]].append(job_id)

    failed = f"SELECT id FROM queueops_member WHERE batch_id = %s AND standing = '{Standing.FAILED}' ORDER BY id"
    found = []
    for number, job_ids in by_number_coming_back.items():
        sql = f"{failed} LIMIT 1 OFFSET {number:d}"
        further_failures = db.vendor().fetch_each(sql, [(died_of[job_id],) for job_id in job_ids])
        found += [job_id for job_id, further in zip(job_ids, further_failures, strict=True) if not further]
    return found


def _dead_of(batch_ids: Collection[int]) -> dict[int, int]:
    """The jobs that are dead because one of these batches has failed, each with the id of that batch."""
    waiters = db.rows(Batch).filter(id__in=batch_ids).values_list("waiter_id", flat=True)
    died_of = batches_died_of([job_id for job_id in waiters if job_id])
    return {job_id: batch_id for job_id, batch_id in died_of.items() if batch_id in batch_ids}


def _batches_of(job_ids: Collection[int], states: Collection[State]) -> Iterator[int]:
    """The batch of each of these jobs that is a member, and is in one of these states."""
    for some in _in_parts(job_ids):
        for batch_id, state in db.rows(Job).filter(id__in=some).values_list("batch_id", "state"):
            if batch_id and state in states:
                yield batch_id


def _in_parts(ids: Iterable[int]) -> Iterator[list[int]]:
    rest = iter(ids)
    while part := list(islice(rest, _IDS_AT_ONCE)):
        yield part
