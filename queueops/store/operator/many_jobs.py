"""One action of an operator on many jobs, which skips those that do not qualify and says why."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from django.db import DatabaseError

from queueops.exceptions import InvalidTransition, TransitionCode
from queueops.fields import SECOND, to_micros
from queueops.models import Event
from queueops.rules.states import Kind, State
from queueops.store import db
from queueops.store.batches import families
from queueops.store.batches.families import Count
from queueops.store.operator import orders, safeguards
from queueops.store.operator.orders import LEGAL_FROM, Action, Order
from queueops.store.operator.safeguards import Confirmed
from queueops.store.records import JobRow
from queueops.store.steps import step_rows
from queueops.store.vendors.base import Vendor

PART_SIZE = 200  # jobs in one transaction
CHANGED_SINCE = "changed after it was counted"


@dataclass
class BulkResult:
    changed: list[int] = field(default_factory=list)
    skipped: dict[int, str] = field(default_factory=dict)  # why, in words that follow "job 7 ..."
    asked_to_stop: int = 0  # how many of those changed were running
    others: Count = field(default_factory=Count)  # how many more jobs changed with them; see ``orders.carry_out``


@dataclass(frozen=True)
class _Obstacles:
    """What the database holds against acting on the jobs of one part. Jobs and batches are given by id."""

    with_open_step: Collection[int]
    objections: Mapping[int, InvalidTransition]
    with_undone_step: Collection[int]
    answered_since_count: Collection[int]
    batches_being_cancelled: Collection[int]


def bulk(
    action: Action,
    ids: Sequence[int],
    *,
    actor: str,
    note: str = "",
    before: datetime | None = None,
    quarantined: bool = False,
    delay: Callable[[int], float] = lambda job_id: 0,
    audited: bool = True,
) -> BulkResult:
    """Act on many jobs in short transactions, skipping each that does not qualify.

    Jobs that changed at or after ``before`` are skipped, and so are quarantined ones unless ``quarantined`` is set.
    ``delay`` gives a job's delay in seconds, from its id. Running a job now never makes it later than it was.
    A caller that has put the whole action in the audit turns ``audited`` off.
    """
    order = Order(Action(action), actor, note, delay=delay, audited=audited)
    total = BulkResult()
    unique = list(dict.fromkeys(ids))
    parts = [unique[start : start + PART_SIZE] for start in range(0, len(unique), PART_SIZE)]
    while parts:
        part = parts.pop(0)
        try:
            done = _act_on_part(order, part, before, quarantined)
        except DatabaseError as error:
            if not _may_be_one_jobs_fault(db.vendor(), error):
                raise
            if len(part) > 1:  # Halve the part until the job at fault is found.
                middle = len(part) // 2
                parts = [part[:middle], part[middle:], *parts]
                continue
            done = BulkResult(skipped={part[0]: f"was refused by the database ({error})"})
        total.changed += done.changed
        total.asked_to_stop += done.asked_to_stop
        total.others = total.others.plus(done.others)
        total.skipped |= done.skipped
        if parts:
            db.breathe()
    return total


def _may_be_one_jobs_fault(tx: Vendor, error: DatabaseError) -> bool:
    """False for an error of contention, and for one after which the connection can do nothing more."""
    if tx.is_busy(error) or tx.is_deadlock(error):
        return False
    connection = tx.connection
    is_open = connection.connection is not None  # On MySQL, is_usable() raises otherwise.
    return is_open and not connection.needs_rollback and connection.is_usable()


@db.write
def _act_on_part(tx: Vendor, order: Order, ids: list[int], before: datetime | None, quarantined: bool) -> BulkResult:
    result = BulkResult(skipped=dict.fromkeys(ids, "no longer exists"))
    jobs = list(orders.lock(tx, ids).values())
    obstacles = _read_obstacles(tx, order.action, ids, jobs, before)
    qualifying = []
    for job in jobs:
        why = _why_skipped(tx, job, order, obstacles, before=before, quarantined=quarantined)
        if why:
            result.skipped[job.id] = why
            continue
        qualifying.append(job)
        del result.skipped[job.id]
        result.changed.append(job.id)
        if job.state == State.RUNNING:
            result.asked_to_stop += 1
    result.others = orders.carry_out(tx, qualifying, order)
    return result


def _read_obstacles(
    tx: Vendor, action: Action, ids: list[int], jobs: list[JobRow], before: datetime | None
) -> _Obstacles:
    with_open_step = {step.job_id for step in step_rows.left_open(tx, [job.id for job in jobs])}
    objections = {}
    if action is Action.REQUEUE:
        objections = safeguards.objections_from_above(tx, jobs, Confirmed())
        objections |= safeguards.objections(jobs, Confirmed())
    undone = safeguards.with_undone_step(with_open_step) if action is Action.COMPLETE else ()
    answered = _answered_since(ids, before) if before else set()
    being_cancelled = {}
    if action is Action.CANCEL:  # An earlier part has counted the members of such batches, with their workflow.
        being_cancelled = families.cancels_above(tx, {job.batch_id for job in jobs if job.batch_id})
    return _Obstacles(
        with_open_step=with_open_step,
        objections=objections,
        with_undone_step=undone,
        answered_since_count=answered,
        batches_being_cancelled=being_cancelled,
    )


def _why_skipped(
    tx: Vendor, job: JobRow, order: Order, obstacles: _Obstacles, *, before: datetime | None, quarantined: bool
) -> str | None:
    """Why the job does not qualify, in words that follow "job 7 ...". None if it qualifies."""
    if job.state not in LEGAL_FROM[order.action]:
        return f"is {job.state}"
    if job.state == State.SUSPENDED:
        return "is suspended: act on its page"
    if job.id in obstacles.with_open_step and order.action is Action.REQUEUE:
        return "has an open step: say on its page whether it happened"
    if job.state == State.QUARANTINED and not quarantined:
        return "is quarantined: resolve it on its page"
    objection = obstacles.objections.get(job.id)
    if objection and objection.code:
        return safeguards.SKIPPED[objection.code]
    if job.batch_id in obstacles.batches_being_cancelled and job.state != State.QUARANTINED:
        return safeguards.SKIPPED[TransitionCode.BEING_CANCELLED]
    if job.id in obstacles.with_undone_step:
        return safeguards.SKIPPED_AS_UNDONE
    if job.id in obstacles.answered_since_count or (before and job.changed_at >= to_micros(before)):
        return CHANGED_SINCE
    if order.action is Action.RUN_NOW and _would_postpone(tx, job, order.delay(job.id)):
        return "was due before its turn in the spread, and keeps its time"
    if job.state == State.RUNNING and job.cancel_requested:
        return "has been asked to stop already"
    return None


def _answered_since(job_ids: Sequence[int], moment: datetime) -> set[int]:
    """The jobs with a step that has been answered since this moment.

    An answer can leave its job in the same state, but changes what a decision about the job means.
    """
    answers = db.rows(Event).filter(job_id__in=job_ids, kind=Kind.STEP_ANSWERED, at__gte=moment)
    return set(answers.values_list("job_id", flat=True))


def _would_postpone(tx: Vendor, job: JobRow, delay: float) -> bool:
    return delay > 0 and job.run_after <= tx.now + round(delay * SECOND)
