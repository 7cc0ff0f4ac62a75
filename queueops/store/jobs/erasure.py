"""Delete jobs on request, with all that is stored of them. Unlike pruning, this takes their keys too."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.deletion import Collector

from queueops.exceptions import InvalidTransition
from queueops.models import Batch, Event, Job, Key, Member, Place, RateUse, Timer
from queueops.rules.failures.hooks import decode as hooks_in
from queueops.rules.flow import GateName
from queueops.rules.foreign import followers_of
from queueops.rules.states import FINISHED, STOPPED, WAITING, Kind, State
from queueops.rules.workflows import THEN
from queueops.store import audit, db
from queueops.store.attempts import causes
from queueops.store.batches import batch_actions
from queueops.store.foreign import pruning
from queueops.store.jobs import hook_jobs, keys, mentions
from queueops.store.operator import orders
from queueops.store.operator.orders import Action, Order
from queueops.store.records import JobRow
from queueops.store.steps import step_rows
from queueops.store.upkeep import prune
from queueops.store.vendors.base import JOB_COLUMNS, Vendor

AT_ONCE = 500


def delete(job_ids: Iterable[int], *, actor: str = "", note: str = "") -> Counter[str]:
    """Delete jobs, and count by model the rows that went: jobs, and what the project's foreign keys take with them.

    Nothing is deleted if any job must be refused. But many jobs go in parts, and one may start meanwhile.
    """
    ids = deletable(job_ids)
    chosen = set(ids)
    deleted: Counter[str] = Counter()
    for part in _in_parts(ids):
        try:
            went, being_cancelled = _delete(part, chosen, actor, note)
        except InvalidTransition as refusal:
            if not deleted:
                raise
            raise InvalidTransition(f"{refusal} {deleted[Job._meta.label]:,} other jobs had been deleted.") from None
        deleted += went
        batch_actions.finish(being_cancelled)
        db.breathe()
    return deleted


def deletable(job_ids: Iterable[int]) -> list[int]:
    """The ids of these jobs that exist and of their failure hooks, in the order to delete them. Raises a refusal.

    A failure hook goes too because it has its job's meta, and cannot work without the job.
    A job that waits comes before those that it waits for, so that a crash halfway leaves none waiting in vain.
    """
    chosen = set(job_ids)
    for part in _in_parts(list(chosen)):
        hooks = db.rows(Event).filter(job_id__in=part, kind=Kind.HOOK_ENQUEUED).values_list("detail", flat=True)
        chosen.update(map(int, hooks))
    ranks: dict[int, int] = {}
    for part in _in_parts(chosen):
        jobs = _read(part)
        _refuse_any(db.vendor(), jobs, chosen)
        # Collecting raises ProtectedError for a foreign key of the project's that forbids it.
        Collector(db.alias()).collect(db.rows(Job).filter(id__in=part).only("id"))
        ranks |= {job.id: _deletion_rank(job) for job in jobs}
    return sorted(ranks, key=lambda job_id: (ranks[job_id], job_id))


def _deletion_rank(job: JobRow) -> int:
    """Jobs that follow a batch go first, then those that wait in a step, then the rest."""
    if job.awaits == THEN:
        return 0
    if job.awaits is not None:
        return 1
    return 2


def children_left(job_ids: Collection[int]) -> list[int]:
    """The batches that these jobs wait for, and that have members which are not among them."""
    found: set[int] = set()
    chosen = set(job_ids)
    for part in _in_parts(chosen):
        waited_for = db.rows(Batch).filter(waiter_id__in=part).values("id")
        members = db.rows(Member).filter(batch_id__in=waited_for)
        for batch_id, job_id in members.values_list("batch_id", "id").iterator():
            if job_id not in chosen:
                found.add(batch_id)
    return sorted(found)


@db.write
def forget_key(tx: Vendor, key: str) -> None:
    """Delete the key of a job that has been pruned."""
    db.rows(Key).filter(digest=keys.digest_of(key), finished_as__isnull=False).delete()


def _read(ids: Sequence[int]) -> list[JobRow]:
    tx = db.vendor()
    rows = tx.fetch(f"SELECT {JOB_COLUMNS} FROM {tx.jobs('')} WHERE id {tx.IN_IDS} ORDER BY id", [tx.ids(ids)])
    return list(map(JobRow._make, rows))


def _refuse_any(tx: Vendor, jobs: Sequence[JobRow], chosen: Collection[int]) -> None:
    in_doubt = step_rows.awaiting_check(tx, jobs)
    batches = db.rows(Batch).filter(id__in={job.batch_id for job in jobs if job.batch_id})
    has_waiter = Exists(db.rows(Job).filter(id=OuterRef("waiter_id")))
    waiters = dict(batches.filter(has_waiter).values_list("id", "waiter_id"))
    not_told = _with_waiting_followers(jobs)
    not_released = _with_cancel_hook_to_come(jobs)
    for job in jobs:
        refused = f"Job {job.id}, {job.task}, cannot be deleted:"
        if job.state == State.RUNNING:
            raise InvalidTransition(f"{refused} it is running. Cancel it, and delete it once it has stopped.")
        if job.state == State.QUARANTINED:
            raise InvalidTransition(f"{refused} it is quarantined. Resolve or discard it first.")
        if job.id in in_doubt:
            raise InvalidTransition(f"{refused} one of its steps may have happened. Cancel it, and resolve it first.")
        if job.id in not_told:
            advice = "Cancel it, and delete it" if job.state in WAITING else "Delete it"
            raise InvalidTransition(
                f"{refused} {followers_of(job.on_end)} would wait for ever. "
                f"{advice} once a worker has passed its ending on."
            )
        if job.id in not_released:
            advice = "Delete it" if job.state == State.CANCELLED else "Cancel it, and delete it"
            raise InvalidTransition(
                f"{refused} it has started, and its on_cancel task needs it to release what it took. "
                f"{advice} once that task has run or has been discarded."
            )
        waiter_id = waiters.get(job.batch_id or 0)
        if waiter_id and waiter_id not in chosen:
            raise InvalidTransition(
                f"{refused} it is a member of batch {job.batch_id}, whose results are for job {waiter_id}. "
                "Delete that job along with it."
            )


def _with_waiting_followers(jobs: Sequence[JobRow]) -> set[int]:
    """The foreign jobs that others wait for, and that have not ended, or whose end hook has yet to say so."""
    followed = [job for job in jobs if followers_of(job.on_end)]
    return {job.id for job in followed if job.state in WAITING} | _with_hook_in([*WAITING, State.RUNNING], followed)


def _with_cancel_hook_to_come(jobs: Sequence[JobRow]) -> set[int]:
    """The jobs whose ``on_cancel`` the deletion would call for, or has been enqueued and has yet to succeed."""
    with_hook = [job for job in jobs if hooks_in(job.on_failure).on_cancel]
    to_cancel = {job.id for job in with_hook if job.state not in FINISHED and hook_jobs.cancel_would_call(job)}
    cancelled = [job for job in with_hook if job.state == State.CANCELLED]
    return to_cancel | _with_hook_in([*WAITING, State.RUNNING, *STOPPED], cancelled)


def _with_hook_in(states: Sequence[State], jobs: Sequence[JobRow]) -> set[int]:
    if not jobs:
        return set()
    events = db.rows(Event).filter(job_id__in=[job.id for job in jobs], kind=Kind.HOOK_ENQUEUED)
    hooks = db.rows(Job).filter(id__in=list(map(int, events.values_list("detail", flat=True))))
    unfinished = hooks.filter(state__in=states).values_list("hook_of", flat=True)
    return set(filter(None, unfinished))


@db.write
def _delete(
    tx: Vendor, ids: list[int], chosen: Collection[int], actor: str, note: str
) -> tuple[Counter[str], list[int]]:
    """Returns how many rows went, by model, and the batches whose cancel is still to be carried out."""
    jobs = tx.lock_jobs(ids, wait=True)
    if not jobs:
        return Counter(), []
    _refuse_any(tx, list(jobs.values()), chosen)
    unfinished = [job for job in jobs.values() if job.state not in FINISHED]
    tx.without_end_hook.update(jobs)
    orders.apply(tx, unfinished, Order(Action.CANCEL, actor, "The job that it belonged to was deleted."))
    jobs = tx.lock_jobs(list(jobs), wait=True)

    mentions.erase(jobs)
    failed_tasks = db.rows(Event).filter(job_id__in=list(jobs)).exclude(reason="").values_list("job__task", flat=True)
    failed = set(failed_tasks.order_by().distinct())
    db.rows(Key).filter(job_id__in=list(jobs), finished_as=None).delete()
    prune.delete_history(tx, jobs)
    pruning.erase_memos_of(list(jobs))
    # Django's own delete, so that the project's foreign keys to a job act as they were declared.
    _, deleted = QuerySet.delete(db.rows(Job).filter(id__in=list(jobs)))
    causes.forget_unused(Q(task__in=failed))
    _erase_from_gates(jobs.values())
    being_cancelled = _erase_from_batches(jobs)

    tasks = ", ".join(sorted({job.task for job in jobs.values()}))
    numbers = ", ".join(f"#{job_id}" for job_id in sorted(jobs))
    audit.record(tx, actor, "delete", f"{tasks}: {numbers}", note)
    return Counter(deleted), being_cancelled


def _erase_from_gates(jobs: Iterable[JobRow]) -> None:
    """Erase each line, rate or limit along with its last waiting job: its name is a value from its jobs' arguments."""
    names: set[str] = set()
    rates: set[str] = set()
    for job in jobs:
        if job.limit:
            names.add(job.limit.key)
        if job.flow and job.flow.line:
            names.add(job.flow.line)
        if job.flow and job.flow.rate and job.flow.rate.value is not None:
            rates.add(job.flow.rate.key)
    names |= rates
    if not names:
        return
    unfinished = db.rows(Job).filter(state__in=[*WAITING, State.RUNNING], gate__in=list(GateName), gate_key__in=names)
    names -= set(unfinished.values_list("gate_key", flat=True).distinct())
    names -= set(db.rows(Place).filter(line__in=names).values_list("line", flat=True).distinct())
    db.rows(Timer).filter(kind__in=list(GateName), subject__in=names).delete()
    db.rows(RateUse).filter(rate_key__in=names & rates).delete()


def _erase_from_batches(jobs: Mapping[int, JobRow]) -> list[int]:
    """Erase these jobs' traces from their batches. Returns the batches that are being cancelled."""
    waited_for = db.rows(Batch).filter(waiter_id__in=list(jobs))
    waited_for.exclude(step=THEN).update(step=mentions.ERASED)
    ids = set(waited_for.values_list("id", flat=True))
    ids.update(job.batch_id for job in jobs.values() if job.batch_id)
    has_members = Exists(db.rows(Member).filter(batch_id=OuterRef("id")))
    has_waiter = Exists(db.rows(Job).filter(id=OuterRef("waiter_id")))
    empty = list(db.rows(Batch).filter(~has_members, ~has_waiter, id__in=ids).values_list("id", flat=True))
    for batch_id in empty:
        mentions.of_batch(batch_id).update(target=f"batch {batch_id}")
    db.rows(Batch).filter(id__in=empty).delete()
    return list(waited_for.filter(action_after__isnull=False).values_list("id", flat=True))


def _in_parts(ids: Iterable[int]) -> Iterator[list[int]]:
    rest = iter(ids)
    while part := list(islice(rest, AT_ONCE)):
        yield part
