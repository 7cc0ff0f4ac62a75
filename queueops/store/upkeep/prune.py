"""Delete old completed and cancelled jobs. Dead and quarantined ones are never pruned."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db.models import BigIntegerField, Exists, F, Model, OuterRef, Q, QuerySet

from queueops.conf import config
from queueops.fields import SECOND, from_micros
from queueops.models import Batch, Job, Member, Rollup
from queueops.rules.retention import Keeps, tasks_by_time
from queueops.rules.states import FINISHED, Kind, State
from queueops.store import db
from queueops.store.attempts import causes
from queueops.store.foreign import pruning
from queueops.store.jobs import keys, mail
from queueops.store.records import JobRow
from queueops.store.upkeep import retention, rollups
from queueops.store.vendors.base import Vendor

AT_ONCE = 500
_LONGEST_TRANSACTION = 60 * SECOND  # that a bookmark allows for, between a job's finishing and its commit
_FORGET_CAUSE_AFTER = 30 * 86400
# A batch's members stay while it is open, and while the job that waits for it may read their results.
_STILL_READ = (
    "COALESCE((SELECT w.state NOT IN ('completed', 'cancelled') FROM queueops_job w WHERE w.id = b.waiter_id), FALSE)"
)
_WANTED = f"SELECT b.ended_at IS NULL OR {_STILL_READ} FROM queueops_batch b WHERE b.id = j.batch_id"


def _unwanted(tx: Vendor) -> str:
    """SQL for a job that no other may still read: neither one that waits for its batch, nor its own hook."""
    # The hook is found through the events, because those are indexed by the failed job.
    # CASE keeps the cast off the details of other events.
    number = BigIntegerField().cast_db_type(tx.connection)
    hook_id = f"CASE WHEN e.kind = '{Kind.HOOK_ENQUEUED}' THEN CAST(e.detail AS {number}) END"
    hook_state = f"SELECT h.state FROM queueops_job h WHERE h.id = {hook_id}"
    unfinished_hook = (
        f"SELECT 1 FROM queueops_event e WHERE e.job_id = j.id AND e.kind = '{Kind.HOOK_ENQUEUED}' "
        f"AND ({hook_state}) NOT IN ('completed', 'cancelled') LIMIT 1"
    )
    return (
        f"(j.batch_id IS NULL OR NOT COALESCE(({_WANTED}), FALSE)) "
        f"AND (j.on_failure IS NULL AND j.on_end IS NULL OR ({unfinished_hook}) IS NULL)"
    )


def count(older_than: float | None, keeps: Keeps | None = None) -> int:
    """How many jobs ``prune`` would delete."""
    keeps = retention.current() if keeps is None else keeps
    tx = db.vendor()
    total = 0
    for age, tasks in _selections(older_than, keeps):
        for scan in _scans(tasks, tx.now - round(age * SECOND)):
            [(found,)] = tx.fetch(f"SELECT COUNT(*) FROM {scan.rows} AND {_unwanted(tx)}", scan.params)
            total += found
    return total


class _Tasks(NamedTuple):
    """Some tasks with a ``keep`` of their own, or else all the others."""

    names: tuple[str, ...]
    all_others: bool = False


class _Scan(NamedTuple):
    """Finished jobs that are old enough, and that one index leads to."""

    rows: str  # SQL: the table, and the beginning of a WHERE
    params: Sequence[str | int]
    order: str  # the index's columns, which give the oldest first


@dataclass
class Bookmark:
    """How far pruning has read, in microseconds.

    Old jobs that others still read must stay, and there may be a million of them. A call that is given the bookmark
    of an earlier one does not read them again, unless a task has gained or lost its ``keep``.
    """

    since: dict[_Tasks, int] = field(default_factory=dict)


def prune(older_than: float | None, bookmark: Bookmark | None = None, keeps: Keeps | None = None) -> Iterator[int]:
    """Delete jobs with all that belongs to them but their keys. Yields after each short step how many are gone.

    ``older_than`` is for the tasks without a ``keep`` of their own. With None, their jobs stay.
    """
    bookmark = bookmark or Bookmark()
    keeps = retention.record() if keeps is None else keeps
    now = db.vendor().now
    read_to = {}
    for age, tasks in _selections(older_than, keeps):
        since = bookmark.since.get(tasks, 0)
        cutoff = now - round(age * SECOND)
        for scan in _scans(tasks, cutoff):
            yield from _prune_jobs(scan, since)
        if tasks.all_others:
            yield from _prune_leftovers(since, cutoff)
        read_to[tasks] = cutoff - _LONGEST_TRANSACTION
    bookmark.since = read_to
    keep_keys = config().keep_keys
    if read_to and keep_keys is not None:
        for _ in keys.forget(keep_keys):
            yield 0


def _selections(older_than: float | None, keeps: Keeps) -> Iterator[tuple[float, _Tasks]]:
    """Each age at which jobs are pruned, with the tasks that it is for."""
    for age, names in tasks_by_time(keeps).items():
        yield age, _Tasks(names)
    if older_than is not None:
        yield older_than, _Tasks(tuple(sorted(keeps)), all_others=True)


def _scans(tasks: _Tasks, cutoff: int) -> Iterator[_Scan]:
    for state in FINISHED:
        if tasks.all_others:
            yield _by_time(state, tasks.names, cutoff)
            continue
        with db.read() as tx:
            queues = list(tx.distinct("census", state, "queue"))
        for queue, task in itertools.product(queues, tasks.names):
            yield _of_one_task(state, queue, task, cutoff)


def _by_time(state: State, but_tasks: Sequence[str], cutoff: int) -> _Scan:
    rows = f"{db.vendor().jobs('recent')} WHERE state = '{state}' AND changed_at <= %s"
    if but_tasks:
        rows += f" AND task NOT IN ({', '.join(['%s'] * len(but_tasks))})"
    return _Scan(rows, [cutoff, *but_tasks], "changed_at")


def _of_one_task(state: State, queue: str, task: str, cutoff: int) -> _Scan:
    """By time alone, a task with a short keep would read a week of all the others' jobs.

    Given ``task = %s``, PostgreSQL may do just that. With the task as a range, only this index has the order.
    """
    rows = (
        f"{db.vendor().jobs('census')} WHERE state = '{state}' AND queue = %s AND task BETWEEN %s AND %s "
        "AND changed_at <= %s AND (task, changed_at) <= (%s, %s)"
    )
    return _Scan(rows, [queue, task, task, cutoff, task, cutoff], "task, changed_at")


def _prune_jobs(scan: _Scan, since: int) -> Iterator[int]:
    while found := _next_jobs(scan, since):
        deleted = _delete_jobs([job_id for job_id, _ in found])
        yield deleted
        if len(found) < AT_ONCE or not deleted:
            return
        _, since = found[-1]


def _next_jobs(scan: _Scan, since: int) -> Sequence[tuple[int, int]]:
    """The id and ``changed_at`` of each of the next jobs to prune, the oldest first."""
    with db.read() as tx:
        sql = f"SELECT id, changed_at FROM {scan.rows} AND changed_at >= %s AND {_unwanted(tx)}"
        return tx.fetch(f"{sql} ORDER BY {scan.order} LIMIT {AT_ONCE}", [*scan.params, since])


def _prune_leftovers(since: int, cutoff: int) -> Iterator[int]:
    """Delete the batches and memos of that time which no job needs any more."""
    while _delete_batches(since, cutoff):
        yield 0
    for _ in pruning.prune(since, cutoff):
        yield 0


@db.write
def _delete_jobs(tx: Vendor, wanted: list[int]) -> int:
    jobs = tx.lock_jobs(wanted, wait=False)
    keys.outlive(tx, jobs)
    delete_history(tx, jobs)
    tx.delete(Job, jobs)
    return len(jobs)


def delete_history(tx: Vendor, jobs: Mapping[int, JobRow]) -> None:
    """Delete the events, steps, logs, aliases, mail and member rows of these locked, finished jobs.

    Their batches go on counting them.
    """
    for table in ("event", "step", "log"):
        tx.execute(f"DELETE FROM queueops_{table} WHERE job_id {tx.IN_IDS}", [tx.ids(jobs)])
    pruning.delete_with(tx, jobs)
    mail.delete_with(tx, jobs.values())
    tx.delete(Member, [job.id for job in jobs.values() if job.batch_id])
    failed = Counter(job.batch_id for job in jobs.values() if job.batch_id and job.state == State.CANCELLED)
    for batch_id, more in sorted(failed.items()):
        db.rows(Batch).filter(id=batch_id).update(failed_and_pruned=F("failed_and_pruned") + more)


def _delete_batches(since: int, cutoff: int) -> bool:
    """Delete some of the ended batches that have no member left. Returns whether there were any."""
    with db.read() as tx:
        sql = (
            f"SELECT id FROM queueops_batch b WHERE ended_at BETWEEN %s AND %s AND NOT {_STILL_READ} "
            "AND (SELECT 1 FROM queueops_member m WHERE m.batch_id = b.id LIMIT 1) IS NULL"
        )
        ids = [batch_id for (batch_id,) in tx.fetch(f"{sql} LIMIT {AT_ONCE}", [since, cutoff])]
    if ids:
        _delete(Batch, ids)
    return bool(ids)


def prune_summaries() -> Iterator[None]:
    """Delete the rollups that no chart reaches back to, and what is left of names and causes that are out of use.

    Yields after each short step.
    """
    now = db.vendor().now
    for span, keep in rollups.KEEP.items():
        old = db.rows(Rollup).filter(span=span, start__lt=now - keep * SECOND)
        while ids := list(old.values_list("id", flat=True)[:AT_ONCE]):
            _delete(Rollup, ids)
            yield None
    totals = db.rows(Rollup).filter(span=Rollup.EVER).exclude(task="").order_by("id")
    after = 0
    while ids := list(totals.filter(id__gt=after).values_list("id", flat=True)[:AT_ONCE]):
        after = ids[-1]
        if _out_of_use(ids).exists():
            _forget_totals(ids)
        yield None
    _forget_causes()


@db.write
def _delete(tx: Vendor, model: type[Model], ids: list[int]) -> None:
    tx.delete(model, ids)


def _out_of_use(ids: list[int]) -> QuerySet[Rollup]:
    """The all-time totals among these whose queue and task have no job, and nothing that a chart still shows."""
    same = {"queue": OuterRef("queue"), "task": OuterRef("task")}
    hour = Rollup.HOUR * SECOND
    now = db.vendor().now
    this_hour = now - now % hour
    kept_since = now - rollups.KEEP[Rollup.HOUR] * SECOND
    hours = range(this_hour, kept_since - hour, -hour)
    charted = db.rows(Rollup).filter(span=Rollup.HOUR, start__in=list(map(from_micros, hours)), **same)
    jobs = db.rows(Job).filter(state__in=list(State), **same)
    return db.rows(Rollup).filter(~Exists(jobs), ~Exists(charted), id__in=ids)


@db.write
def _forget_totals(tx: Vendor, ids: list[int]) -> None:
    tx.lock([rollups.LOCK])  # so that no worker adds to one of them meanwhile
    tx.delete(Rollup, list(_out_of_use(ids).values_list("id", flat=True)))


@db.write
def _forget_causes(tx: Vendor) -> None:
    causes.forget_unused(Q(first_seen__lt=tx.now - _FORGET_CAUSE_AFTER * SECOND))
