"""End the batches whose members have all ended, and let the jobs that wait for them go on.

That takes the locks of the batch and of the job that waits. A requeued member takes the first and a job that is
suspending holds the second, so neither can be missed. Nothing here waits for a lock: it asks for another look.
"""

from collections.abc import Collection, Iterator, Sequence

from django.db.models import Count, Min

from queueops.fields import to_micros
from queueops.models import Batch, Job, Member
from queueops.rules.states import Reason, State
from queueops.rules.workflows import BatchAction, Standing, StepKind, standing_of
from queueops.store import batch_actions, db, members, unstarted, waiting, waits
from queueops.store.gates import rechecks
from queueops.store.records import JobRow
from queueops.store.step_rows import StepRow
from queueops.store.unstarted import Unstarted
from queueops.store.vendors.base import Vendor

_SWEEP_WINDOW = 1000  # open batches that one round reads
_swept_to = 0  # the id after which the next round reads


def look_at(tx: Vendor, batch_ids: Collection[int]) -> list[Unstarted]:
    """Returns the jobs that are dead because their batch has failed."""
    batches = list(db.rows(Batch).select_for_update(skip_locked=True).filter(id__in=batch_ids).order_by("id"))
    missed = set(batch_ids) - {batch.pk for batch in batches}  # locked by somebody else, or pruned
    later = set(db.rows(Batch).filter(id__in=missed).values_list("id", flat=True)) if missed else set()
    batch_actions.carry_on(tx, batches)
    over = members.without_pending(tx, [batch.pk for batch in batches if batch.action_after is None])
    batches = [batch for batch in batches if batch.pk in over]

    wanted = {batch.waiter_id for batch in batches if batch.waiter_id}
    waiters = tx.lock_jobs(wanted, wait=False)
    busy = tx.existing_jobs(wanted - waiters.keys())
    later |= {batch.pk for batch in batches if batch.waiter_id in busy}
    members.ask_for_look(tx, later, rechecks.WHILE_LOCKED)
    batches = [batch for batch in batches if batch.pk not in later]

    tx.update(Batch, {batch.pk: {"ended_at": tx.now} for batch in batches if not batch.ended_at})
    awaited = {step.batch_id: step for step in waits.awaited(tx, list(filter(waits.is_suspended, waiters.values())))}
    ready = [(batch, waiters[step.job_id], step) for batch in batches if (step := awaited.get(batch.pk))]
    return _decide(tx, ready) if ready else []


def _decide(tx: Vendor, ended: Sequence[tuple[Batch, JobRow, StepRow]]) -> list[Unstarted]:
    """Let each job go on from the step in which it waits, or make it dead if its batch has failed."""
    found = db.rows(Member).filter(batch_id__in=[batch.pk for batch, *_ in ended], standing=Standing.FAILED)
    failed = {row[0]: row[1:] for row in found.values_list("batch_id").annotate(Count("id"), Min("id"))}
    firsts = db.rows(Job).only("task", "state", "reason").in_bulk([first for _, first in failed.values()])
    dead, let_go, endings = [], {}, []
    for batch, job, step in ended:
        count, first = failed.get(batch.pk, (0, 0))
        said = _in_words(batch, count, firsts.get(first))
        if count and not batch.allow_failures:
            dead.append((job, State.DEAD, said))
        elif _cancelled_under(job, batch) and not batch.allow_failures:
            dead.append((job, State.DEAD, f"Batch {batch.pk} was cancelled, although all its jobs completed."))
        else:
            let_go[batch.pk] = {"failed_when_let_go": count}
            endings.append((job, waits.WaitEnd(step, said, raises=bool(count) and step.kind == StepKind.RUN)))
    tx.update(Batch, let_go)
    waits.end(tx, [ending for _, ending in endings])
    waiting.resume(tx, [job for job, _ in endings])
    return unstarted.end(tx, dead, Reason.BATCH_FAILED, "batch")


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
    member = f"Job {first.id}, {first.task}, is {first.state}{f' ({first.reason})' if first.reason else ''}."
    return f"Batch {batch.pk} {how}, and {which} did not complete. {member}"


def sweep() -> Iterator[bool]:
    """Find a batch whose last members ended side by side, in a process that died before it could look again.

    It also carries on a cancel, because a worker whose slots are full of the members makes no claim.
    """
    global _swept_to
    with db.read() as tx:
        sql = "SELECT id, action_after FROM queueops_batch WHERE ended_at IS NULL AND id > %s ORDER BY ended_at, id"
        found = dict(tx.fetch(f"{sql} LIMIT {_SWEEP_WINDOW}", [_swept_to]))
        _swept_to = max(found) if len(found) == _SWEEP_WINDOW else 0
        pending = members.last_pending(tx, found)
        over = found.keys() - pending.keys()
        over -= members.with_look_asked_for(tx, over)
        jobs = db.rows(Job).filter(id__in=pending.values()).values_list("batch_id", "state")
        # These have a member that still counts as pending, although its job has ended.
        behind = [batch_id for batch_id, state in jobs if batch_id and standing_of(state) is not Standing.PENDING]
    if over:
        db.write(members.ask_for_look)(over)
    yield bool(over)
    for batch_id in behind:
        while members.catch_up(batch_id):
            yield True
    yield from batch_actions.in_steps([batch_id for batch_id, after in found.items() if after is not None])
