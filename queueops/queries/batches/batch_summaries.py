"""How batches are doing, and the list of them. The cost depends neither on their size nor on their number."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum, auto
from typing import NamedTuple

from django.db.models import OuterRef, Q, Subquery

from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import Batch, Job, Member, Step
from queueops.queries.batches import members
from queueops.queries.batches.members import Breakdown, Part
from queueops.queries.jobs import causes, job_rows
from queueops.queries.jobs.causes import CauseGroup
from queueops.queries.snapshot import Snapshot
from queueops.rules.states import Reason, State
from queueops.rules.workflows import THEN, BatchAction, Failure, Standing, StepKind
from queueops.store import db
from queueops.store.batches import families
from queueops.store.batches.families import Count

WINDOW = 200_000  # batches that one page looks at; a tenth as many if it must look at their members
_FIRST_LOOK = 1_000  # batches that are tried first, since they usually fill the page
_PACE_FROM = 500  # completed members, the last of a batch, that give its pace
_STILL_AFTER = 60  # seconds without a completion, after which a batch with nothing running is not moving
_OF_ONE_JOB = Q(total=1) & ~Q(step=THEN)  # as each context.run makes


class Which(StrEnum):
    ALL = auto()
    OPEN = auto()
    FAILED = auto()  # with a member that is dead or cancelled


class BatchPage(NamedTuple):
    batches: list[Batch]  # the newest first
    before: int | None  # what to ask for next, if there may be more


@dataclass(frozen=True)
class Summary:
    batch: Batch
    parts: Counter[Part]  # The parts add up to the batch's total.
    estimated: bool  # The batch has too many pending or failed members to count them all.
    seconds_left: float | None  # for the members that go on by themselves; None if they are not moving
    causes: list[CauseGroup]  # of the members that are dead or were discarded, the largest first
    waiter: Job | None  # None also if it has been pruned
    left_behind_by: int | None  # the workflow that has gone on from the failure of its members
    raises: bool  # The batch is the child of `context.run`, whose failure is raised in the workflow.
    reach: dict[BatchAction, Count] = field(default_factory=dict)  # of each action; only for a batch on its own page

    @property
    def tolerates_failures(self) -> bool:
        return self.batch.allow_failures and not self.raises

    @property
    def completed(self) -> int:
        return self.parts[Part.COMPLETED]

    @property
    def dead(self) -> int:
        return self.parts[Part.DEAD]

    @property
    def of_other_causes(self) -> int:
        return max(self.dead - sum(group.count for group in self.causes), 0)

    @property
    def failed(self) -> int:
        return self.dead + self.parts[Part.CANCELLED]

    @property
    def pending(self) -> int:
        return self.batch.total - self.completed - self.failed

    @property
    def cancellable(self) -> int:
        """The members that a cancel would change."""
        return self.pending - self.parts[Part.QUARANTINED] + self.dead


def page(size: int, before: int | None = None, which: Which = Which.ALL, *, singles: bool = False) -> BatchPage:
    """A page of batches, the newest first. A workflow's batches of one job are left out, unless ``singles``."""
    found = db.rows(Batch).order_by("-id")
    if before:
        found = found.filter(id__lt=before)
    if which is Which.OPEN:
        found = found.filter(ended_at=None).order_by("-ended_at", "-id")
    matching = found if singles else found.exclude(_OF_ONE_JOB)
    window = WINDOW
    if which is Which.FAILED:
        # Not EXISTS, which PostgreSQL may answer by reading every member once.
        failed = db.rows(Member).filter(batch_id=OuterRef("id"), standing=Standing.FAILED).values("id")[:1]
        matching = matching.alias(one=Subquery(failed)).filter(Q(one__isnull=False) | Q(failed_and_pruned__gt=0))
        window //= 10
    with db.read():
        for reach in (min(_FIRST_LOOK, window), window):
            # The id of the last batch within reach, or None if there are fewer batches than that.
            edge = next(iter(found.values_list("id", flat=True)[reach - 1 : reach]), None)
            hits = list(matching.filter(id__gte=edge or 0)[: size + 1])
            if len(hits) > size:
                return BatchPage(hits[:size], hits[size - 1].pk)
            if edge is None:
                break
    return BatchPage(hits, edge)


def summary(batch_id: int, now: datetime) -> Summary | None:
    batch = db.rows(Batch).filter(id=batch_id).first()
    if batch is None:
        return None
    (found,) = summaries([batch], now)
    if found.estimated:
        return found
    with db.read():
        return replace(found, reach={action: families.reached_by(action, [batch_id]) for action in BatchAction})


def summaries(batches: Sequence[Batch], now: datetime, most_causes: int = 10) -> list[Summary]:
    """A summary of each batch, in the order given."""
    breakdowns = members.breakdowns(batches)
    waiters = job_rows.for_lists().in_bulk({batch.waiter_id for batch in batches} - {None})
    left = _seconds_left(breakdowns, to_micros(now))
    gone_on = families.left_behind([batch.pk for batch in batches if breakdowns[batch.pk].parts[Part.DEAD]])
    waiting_for_one = {batch.waiter_id for batch in batches if batch.total == 1 and batch.waiter_id}
    runs = db.rows(Step).filter(job_id__in=waiting_for_one, kind=StepKind.RUN)
    raising = set(runs.values_list("batch_id", flat=True))
    found = []
    for batch in batches:
        breakdown = breakdowns[batch.pk]
        dead = causes.of_counted(State.DEAD, breakdown.causes, breakdown.examples, most_causes) if most_causes else []
        found.append(
            Summary(
                batch=batch,
                parts=breakdown.parts,
                estimated=breakdown.estimated,
                seconds_left=left.get(batch.pk),
                causes=dead,
                waiter=waiters.get(batch.waiter_id),
                left_behind_by=gone_on.get(batch.pk),
                raises=batch.pk in raising,
            )
        )
    return found


def _seconds_left(breakdowns: dict[int, Breakdown], now: int) -> dict[int, float]:
    """How long each batch needs at the pace of its last members to complete, and at least until its last is due."""
    to_do = {}
    for batch_id, breakdown in breakdowns.items():
        moving = sum(breakdown.parts[part] for part in (Part.RUNNING, Part.RETRYING, Part.WAITING))
        if moving:
            to_do[batch_id] = moving
    with db.read() as tx:
        last = f"SELECT id FROM queueops_member WHERE batch_id = %s AND standing = '{Standing.COMPLETED}'"
        sql = (
            "SELECT COUNT(*) AS size, MIN(j.started_at) AS began, MAX(j.changed_at) AS ended, "
            "MAX(j.queue) AS queue "
            f"FROM ({last} ORDER BY id DESC LIMIT {_PACE_FROM}) m CROSS JOIN {tx.jobs('')} WHERE j.id = m.id"
        )
        paces = tx.fetch_each(sql, [(batch_id,) for batch_id in to_do])
    found = {}
    snapshot = Snapshot(from_micros(now))
    for batch_id, [(done, began, ended, queue)] in zip(to_do, paces, strict=True):
        if not began or snapshot.is_stalled(queue):
            continue
        breakdown = breakdowns[batch_id]
        until_due = (breakdown.last_due - now) / SECOND
        is_moving = breakdown.parts[Part.RUNNING] or now - ended < _STILL_AFTER * SECOND
        if is_moving:
            at_this_pace = to_do[batch_id] * (now - began) / SECOND / done
            found[batch_id] = max(at_this_pace, until_due, 0)
        elif until_due > 0:
            found[batch_id] = until_due
    return found


class Wait(NamedTuple):
    step: Step
    batch: Summary | None  # if it is for one


def wait_of(job: Job, now: datetime) -> Wait | None:
    """What a suspended job waits for, or the batch whose failure a dead one has died of."""
    if job.awaits is None or not (job.suspended or job.state == State.DEAD):
        return None
    step = db.rows(Step).filter(job_id=job.id, name=job.awaits).first()
    if not step:
        return None
    died_of_it = job.reason == Reason.BATCH_FAILED or step.failure == Failure.UNCAUGHT
    if not (job.suspended or died_of_it):
        return None
    batches = list(db.rows(Batch).filter(id=step.batch_id)) if step.batch_id else []
    found = summaries(batches, now, most_causes=3)
    return Wait(step, found[0] if found else None)
