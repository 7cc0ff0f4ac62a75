"""What an operator can do, from Python.

Each call joins the caller's transaction. ``actor`` and ``note`` go on the job's timeline and into the audit.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from queueops import mending, pausing
from queueops.exceptions import InvalidJob
from queueops.models import Job, JobPause, Pause
from queueops.rules import options
from queueops.rules.declarations import Duration
from queueops.rules.tenants import Tenant
from queueops.store import db
from queueops.store.batches import batch_actions
from queueops.store.operator import iteration_pauses, job_pauses, mends, one_job, queues


def cancel(job_id: int, *, actor: str = "", note: str = "") -> Job:
    """Cancel a job for good, with the children that it waits for. Returns the job.

    A running job is only asked to stop, and is still running when this returns.

    Raises:
        InvalidTransition: The job is completed or cancelled, or does not exist.
    """
    return batch_actions.cancel_job(job_id, actor=actor, note=note)


def run_now(job_id: int, *, actor: str = "", note: str = "") -> Job:
    """Make a scheduled job due now, and return it. In a workflow, this ends a `suspend` or times out a `receive`.

    Raises:
        InvalidTransition: The job is neither scheduled nor suspended, or waits for other jobs.
    """
    return one_job.run_now(job_id, actor=actor, note=note)


def requeue(
    job_id: int,
    *,
    actor: str = "",
    note: str = "",
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    happened: bool | None = None,
    result: Any = None,
    step: str | None = None,
    force: bool = False,
    despite_report: bool = False,
    despite_cancel: bool = False,
    despite_amends: bool = False,
) -> Job:
    """Run a dead or quarantined job again, with all its attempts, and return it. Finished steps are not repeated.

    Args:
        job_id: The job.
        actor: Who does it.
        note: Why.
        args: In place of all its positional arguments, if it is dead or has raised `PermanentError`.
        kwargs: Likewise, in place of all its keyword arguments.
        happened: For a job with an open step, whether that step had its effect. `False` runs it again.
        result: What the step returns, if it happened.
        step: Which step, if several are open. The last answer requeues the job.
        force: Although its former worker may still be doing the work.
        despite_report: Although that worker has reported the opposite.
        despite_cancel: Although it, its batch or its workflow was cancelled.
        despite_amends: Although its workflow has gone on from its failure.

    Raises:
        InvalidTransition: The job is in another state, or it needs one of the answers or confirmations above.
        InvalidJob: The new arguments do not fit its task.
    """
    is_mended = args is not None or kwargs is not None
    return one_job.requeue(
        job_id,
        actor=actor,
        note=note,
        mend=mending.mend_of(mends.read(job_id), args, kwargs) if is_mended else None,
        happened=happened,
        result=result,
        step=step,
        force=force,
        despite_report=despite_report,
        despite_cancel=despite_cancel,
        despite_amends=despite_amends,
    )


def complete(job_id: int, *, actor: str = "", note: str = "", result: Any = None, despite_report: bool = False) -> Job:
    """Mark a quarantined job as completed, and return it. Nothing more of it runs.

    Without a `result`, it gets the one that its worker reported too late, if there is one.

    Raises:
        InvalidTransition: The job is not quarantined. Or its worker has reported that the work was not done, and
            `despite_report` is not set.
    """
    return one_job.complete(job_id, actor=actor, note=note, result=result, despite_report=despite_report)


def correct_step(
    job_id: int,
    *,
    actor: str = "",
    note: str = "",
    happened: bool = True,
    result: Any = None,
    step: str | None = None,
    force: bool = False,
    despite_report: bool = False,
) -> Job:
    """Change an earlier answer that a step happened, and return the job, which stays in its state.

    Give another `result`, or `happened=False` to have the step run again. The other arguments are those of `requeue`.

    Raises:
        InvalidTransition: The job is running or finished, or no person has answered for the step.
    """
    return one_job.correct_step(
        job_id,
        actor=actor,
        note=note,
        happened=happened,
        result=result,
        step=step,
        force=force,
        despite_report=despite_report,
    )


def pause(
    queue: str | None = None,
    *,
    task: object = None,
    tenant: Tenant | None = None,
    job: int | None = None,
    actor: str = "",
    reason: str = "",
    until: datetime | Duration | None = None,
) -> Pause | JobPause | Job:
    """Start no further job of a queue, a task or a tenant. Running ones finish, and enqueues go on.

    Args:
        queue: A queue's name.
        task: Or else a task, or its name.
        tenant: Or else a tenant. It is compared as text.
        job: Or else the id of one job that is inside `context.iterate`. It is suspended before its next chunk.
        actor: Who does it.
        reason: Why.
        until: An aware time, or how long from now. Without it, the pause lasts until `resume`.

    Raises:
        InvalidJob: `until` is not in the future, `queue` is the name of a task and of no queue, or `task` lacks
            its module.
        InvalidTransition: `job` is not inside `context.iterate`.
    """
    if job is not None:
        pausing.refuse_more_than_a_job(queue=queue, task=task, tenant=tenant, until=until)
        iteration_pauses.pause(job, actor=actor, note=reason)
        return db.rows(Job).get(id=job)
    if target := pausing.target_of(queue, task, tenant):
        pausing.refuse_a_short_name(target)
        return job_pauses.pause(target, actor=actor, reason=reason, until=until)
    if pausing.is_only_a_task(queue):
        raise InvalidJob(f"{queue!r} is a task, and no queue. Call pause(task={queue!r}).")
    return queues.pause(options.queue_name(queue), actor=actor, reason=reason, until=until)


def resume(
    queue: str | None = None,
    *,
    task: object = None,
    tenant: Tenant | None = None,
    job: int | None = None,
    actor: str = "",
    note: str = "",
) -> bool:
    """End a pause, and return whether there was one. For a task, this also closes its breaker."""
    if job is not None:
        pausing.refuse_more_than_a_job(queue=queue, task=task, tenant=tenant)
        return iteration_pauses.resume(job, actor=actor, note=note)
    if target := pausing.target_of(queue, task, tenant):
        return bool(job_pauses.resume_all(pausing.ended_by_resume(target), actor=actor, note=note))
    return queues.resume(options.queue_name(queue), actor=actor, note=note)
