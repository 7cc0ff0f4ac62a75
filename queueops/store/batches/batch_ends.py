"""End the batches whose members have all ended, and let the jobs that wait for them go on.

Ending a batch takes the locks of the batch and of the job that waits. A requeued member takes the first and a job that
is suspending holds the second, so neither can be missed. Nothing here waits for a lock: another timer is set instead.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from django.db.models import Count, Min

from queueops.fields import to_micros
from queueops.models import Batch, Job, Member
from queueops.models.timers import TimerKind
from queueops.rules.states import Reason, State
from queueops.rules.workflows import BatchAction, Standing, StepKind
from queueops.store import db, timers
from queueops.store.batches import members
from queueops.store.jobs import promotion, unstarted
from queueops.store.jobs.unstarted import Unstarted
from queueops.store.records import JobRow
from queueops.store.steps import waits
from queueops.store.steps.step_rows import StepRow
from queueops.store.vendors.base import Vendor

_SWEEP_WINDOW = 1000  # open batches that one round reads
_swept_to = 0  # the id after which the next round reads


class _Wait(NamedTuple):
    """A batch that has ended, the job that is suspended for it, and the step in which that job waits."""

    batch: Batch
    job: JobRow
    step: StepRow


def end_if_over(tx: Vendor, batch_ids: Collection[int]) -> list[Unstarted]:
    """End the batches that have no pending member. Returns the jobs that are dead because their batch has failed."""
    batches = list(db.rows(Batch).select_for_update(skip_locked=True).filter(id__in=batch_ids).order_by("id"))
    missed = set(batch_ids) - {batch.pk for batch in batches}  # locked by somebody else, or pruned
    later: set[int] = set()
    if missed:
        later = set(db.rows(Batch).filter(id__in=missed).values_list("id", flat=True))
    over = members.without_pending(tx, [batch.pk for batch in batches if batch.action_after is None])
    batches = [batch for batch in batches if batch.pk in over]

    wanted = {batch.waiter_id for batch in batches if batch.waiter_id}
    waiters = tx.lock_jobs(wanted, wait=False)
    busy = tx.existing_jobs(wanted - waiters.keys())
    later |= {batch.pk for batch in batches if batch.waiter_id in busy}
    timers.set_in(tx, TimerKind.BATCH_END, later, timers.WHILE_LOCKED)
    batches = [batch for batch in batches if batch.pk not in later]

    tx.update(Batch, {batch.pk: {"ended_at": tx.now} for batch in batches if not batch.ended_at})
    suspended = [job for job in waiters.values() if job.state == State.SUSPENDED]
    awaited = {step.batch_id: step for step in waits.awaited(tx, suspended)}
    ended = []
    for batch in batches:
        step = awaited.get(batch.pk)
        if step:
            ended.append(_Wait(batch, waiters[step.job_id], step))
    return _decide(tx, ended) if ended else []


def _decide(tx: Vendor, ended: Sequence[_Wait]) -> list[Unstarted]:
    """Let each job go on from the step in which it waits, or make it dead if its batch has failed."""
    failed_counts, first_failed = _failures([wait.batch.pk for wait in ended])
    dead = []
    let_go = {}
    endings = []
    resumed = []
    for batch, job, step in ended:
        failed = failed_counts.get(batch.pk, 0)
        said = _in_words(batch, failed, first_failed.get(batch.pk))
        if failed and not batch.allow_failures:
            dead.append((job, State.DEAD, said))
        elif _cancelled_under(job, batch) and not batch.allow_failures:
            dead.append((job, State.DEAD, f"Batch {batch.pk} was cancelled, although all its jobs completed."))
        else:
            let_go[batch.pk] = {"failed_when_let_go": failed}
            raises = failed > 0 and step.kind == StepKind.RUN
            endings.append(waits.WaitEnd(step, said, raises=raises))
            resumed.append(job)
    tx.update(Batch, let_go)
    waits.end(tx, endings)
    promotion.resume(tx, resumed)
    return unstarted.end(tx, dead, Reason.BATCH_FAILED, "batch")


def _failures(batch_ids: list[int]) -> tuple[dict[int, int], dict[int, Job | None]]:
    """By batch, how many members have failed, and the failed member with the lowest id."""
    failed = db.rows(Member).filter(batch_id__in=batch_ids, standing=Standing.FAILED)
    counts = {}
    first_ids = {}
    for batch_id, count, first_id in failed.values_list("batch_id").annotate(Count("id"), Min("id")):
        counts[batch_id] = count
        first_ids[batch_id] = first_id
    jobs = db.rows(Job).only("task", "state", "reason").in_bulk(list(first_ids.values()))
    return counts, {batch_id: jobs.get(job_id) for batch_id, job_id in first_ids.items()}


def _cancelled_under(waiter: JobRow, batch: Batch) -> bool:
    """Whether the batch was cancelled during this wait. Whoever has requeued the job since wants it to go on."""
    if batch.action != BatchAction.CANCEL or batch.action_at is None:
        return False
    return to_micros(batch.action_at) >= waiter.changed_at


def _in_words(batch: Batch, failed: int, first: Job | None) -> str:
    if not (failed and first):
        return f"Batch {batch.pk} has completed."
    how = "was cancelled" if batch.action == BatchAction.CANCEL else "has ended"
    which = "its job" if batch.total == 1 else f"{failed:,} of its {batch.total:,} jobs"
    reason = f" ({first.reason})" if first.reason else ""
    member = f"Job {first.id}, {first.task}, is {first.state}{reason}."
    return f"Batch {batch.pk} {how}, and {which} did not complete. {member}"


def sweep() -> Iterator[bool]:
    """Find the batches that are over although no timer has said so. Yields whether there were any."""
    global _swept_to
    with db.read() as tx:
        sql = "SELECT id FROM queueops_batch WHERE ended_at IS NULL AND id > %s ORDER BY ended_at, id"
        batch_ids = [batch_id for (batch_id,) in tx.fetch(f"{sql} LIMIT {_SWEEP_WINDOW}", [_swept_to])]
        _swept_to = max(batch_ids) if len(batch_ids) == _SWEEP_WINDOW else 0
        over = members.without_pending(tx, batch_ids)
    if over:
        db.write(members.look_for_end)(over)
    yield bool(over)
