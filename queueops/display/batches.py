"""Batches, and what suspended jobs wait for, in words."""

from datetime import datetime

from queueops.display import words
from queueops.display.jobs.shown import ShownJob
from queueops.models import Job
from queueops.queries.batches.batch_summaries import Summary, Wait
from queueops.queries.batches.members import Part
from queueops.queries.batches.workflows import Relatives
from queueops.queries.clock import seconds_between
from queueops.rules.states import Reason, State
from queueops.rules.workflows import THEN, BatchAction, StepKind
from queueops.store.batches.families import Count
from queueops.store.operator.orders import Action

_KEPT_OPEN_BY = {
    Part.QUARANTINED: "in quarantine, until a person has decided",
    Part.RUNNING: "running",
    Part.RETRYING: "waiting to be retried",
    Part.SUSPENDED: "suspended",
    Part.WAITING: "waiting to start",
}


def title(summary: Summary) -> str:
    """A workflow's batch has no name, and goes by its step."""
    batch, waiter = summary.batch, summary.waiter
    if batch.name or batch.step == THEN or not waiter:
        return words.printable(batch.name) or "Batch"
    return f"{waiter.task}: {ShownJob(waiter).text(batch.step)}"


def status(summary: Summary) -> str:
    """One of cancelling, retrying, open, quarantined, completed, cancelled, ended (with failures allowed) or failed."""
    batch = summary.batch
    if batch.action_after is not None:
        return "cancelling" if batch.action == BatchAction.CANCEL else "retrying"
    if summary.pending:
        return "quarantined" if summary.pending == summary.parts[Part.QUARANTINED] else "open"
    if not summary.failed:
        return "completed"
    if not summary.dead and (batch.action == BatchAction.CANCEL or not summary.completed):
        return "cancelled"
    return "ended" if summary.tolerates_failures or summary.left_behind_by else "failed"


def amount(summary: Summary, number: int) -> str:
    return f"{'about ' * summary.estimated}{number:,}"


def jobs(summary: Summary, number: int, noun: str = "job") -> str:
    return "about " * summary.estimated + words.counted(number, noun)


def progress(summary: Summary) -> str:
    done = f"{amount(summary, summary.completed)} of {summary.batch.total:,} completed"
    if summary.dead:
        done += f", {amount(summary, summary.dead)} failed"
    if cancelled := summary.parts[Part.CANCELLED]:
        done += f", {amount(summary, cancelled)} cancelled"
    return done


def by_part(summary: Summary) -> str:
    return ", ".join(f"{amount(summary, summary.parts[part])} {part}" for part in Part if summary.parts[part])


def time_left(summary: Summary) -> str:
    """Empty if there is no telling."""
    if summary.seconds_left is None:
        return ""
    others = summary.parts[Part.QUARANTINED] or summary.parts[Part.SUSPENDED]
    return f"{'at least' if others else 'about'} {words.span(max(summary.seconds_left, 1))} left"


def sentence(summary: Summary, now: datetime) -> str:
    """Why it is still open, or how it ended."""
    batch, parts = summary.batch, summary.parts
    doing = "cancelled" if batch.action == BatchAction.CANCEL else "retried"
    by = f" by {batch.action_actor}" * bool(batch.action_actor)
    if batch.action_after is not None:
        return f"It is being {doing}{by}. Workers go through its jobs, a few hundred at a time."
    acted = f" It was {doing}{by} {words.ago(batch.action_at, now)}." if batch.action_at else ""
    if summary.pending:
        kept = [
            f"{amount(summary, parts[part])} {'is' if parts[part] == 1 else 'are'} {where}"
            for part, where in _KEPT_OPEN_BY.items()
            if parts[part]
        ]
        return f"Still open: of its jobs, {'; '.join(kept)}.{acted}"
    if not batch.total:
        return "It has no jobs, and so ended at once."
    when = ""
    if batch.ended_at:
        took = words.duration(seconds_between(batch.created_at, batch.ended_at))
        when = f" {words.ago(batch.ended_at, now)}, after {took}"
    if not summary.failed:
        return f"Completed{when}.{acted}"
    if status(summary) == "cancelled" and acted:
        return f"Cancelled{by} {words.ago(batch.action_at or now, now)}: {progress(summary)}."
    which = "its job" if batch.total == 1 else f"{amount(summary, summary.failed)} of its {batch.total:,} jobs"
    return f"Ended{when}: {which} did not complete{', which it allows' * summary.tolerates_failures}.{acted}"


def waiter_stands(summary: Summary) -> str:
    """What follows the name of the job that waits."""
    batch, waiter = summary.batch, summary.waiter
    if not waiter:
        return ""
    if summary.raises and summary.dead and waiter.state == State.DEAD and not summary.left_behind_by:
        return "is dead of it"
    if batch.failed_when_let_go is not None:
        return "no longer waits for it"
    if waiter.finished_at:
        return f"is {waiter.state}"
    return "runs when it ends" if batch.step == THEN else "waits for it"


def left_behind(workflow_id: int | None) -> str:
    return (
        f"Its workflow, job {workflow_id}, has gone on without it and may have made amends, such as a refund. "
        "Running it again would do its work all the same, so you probably want to discard it."
    )


def also_changes(action: str, relatives: Relatives) -> str:
    """What an action on some jobs does to other jobs. Empty if nothing."""
    said = []
    if relatives.left_behind:
        refused = Count(len(relatives.left_behind)).in_words("job")
        said.append(f"This skips {refused} whose workflow has gone on without it, and may have made amends.")
    if relatives.doomed:
        first, *others = relatives.doomed
        which = f"Job {first} and {len(others):,} more" if others else f"Job {first}"
        said.append(f"{which} died of a job that has still failed, and will die again. Retry that job or its batch.")
    if relatives.changed and action == Action.CANCEL:
        children = relatives.changed.in_words("child job")
        said.append(f"This also cancels {children}. Any that is quarantined is cancelled only when it is resolved.")
    elif relatives.changed:
        said.append(f"This also requeues {relatives.changed.in_words('job')} that had died waiting.")
    if len(relatives.waiting) == 1:
        said.append(f"Job {relatives.waiting[0]} is waiting, and will take this as a failure.")
    elif relatives.waiting:
        said.append(f"{len(relatives.waiting):,} other jobs are waiting, and will take this as a failure.")
    return " ".join(said)


def retry_would(summary: Summary) -> str:
    """Empty if it would do nothing."""
    if not summary.dead:
        return ""
    below = children(summary, BatchAction.RETRY)
    said = f"This requeues {jobs(summary, summary.dead, 'dead job')}{below}, with all attempts anew."
    if summary.left_behind_by:
        return f"{said} {left_behind(summary.left_behind_by)}"
    if (waiter := summary.waiter) and summary.batch.failed_when_let_go is not None:
        said += f" Job {waiter.id} has been told that they failed, and runs again only if it died of that."
    elif waiter and waiter.reason == Reason.BATCH_FAILED and not summary.parts[Part.CANCELLED]:
        said += f" Job {waiter.id} then waits for the batch again."
    return said + " Cancelled jobs stay cancelled." * bool(summary.parts[Part.CANCELLED])


def cancel_would(summary: Summary) -> str:
    """Empty if it would do nothing."""
    if not summary.cancellable:
        return ""
    numbers = {"unfinished job": summary.cancellable - summary.dead, "dead job": summary.dead}
    which = " and ".join(jobs(summary, number, noun) for noun, number in numbers.items() if number)
    said = f"This cancels {which}{children(summary, BatchAction.CANCEL)}."
    said += " Running jobs are asked to stop." * bool(summary.parts[Part.RUNNING])
    said += " Quarantined jobs keep the batch open until they are resolved." * bool(summary.parts[Part.QUARANTINED])
    if (waiter := summary.waiter) and waiter.suspended and summary.batch.failed_when_let_go is None:
        fate = "is told that they failed" if summary.batch.allow_failures else "becomes a dead letter"
        said += f" Job {waiter.id}, which waits for the batch, then {fate}."
    return f"{said} This cannot be undone."


def children(summary: Summary, action: BatchAction) -> str:
    """The words for the jobs that an action changes along with the members, to follow those for the members."""
    cancels = action is BatchAction.CANCEL
    reach = summary.reach.get(action)
    if reach is None or not reach.exact:
        return ", and any jobs that those wait for" if cancels else ", and any dead jobs that those waited for"
    below = reach.jobs - (summary.cancellable if cancels else summary.dead)
    return f", and {words.counted(below, 'child job')} of theirs" if below > 0 else ""


def waits_for(wait: Wait, now: datetime) -> str:
    """One sentence on a suspended job. It names the step, so the caller masks it."""
    step, summary = wait
    if step.finished_at:
        return "Its wait is over, and it is about to resume."
    if step.batch_id:
        if summary and not summary.pending:
            return f"Suspended: batch {step.batch_id} has no job left to wait for, and a worker has yet to end it."
        inside = "" if step.kind == StepKind.THEN else f" in “{step.name}”"
        how_far = ", ".join(filter(None, [progress(summary), time_left(summary)])) if summary else "it is gone"
        if summary and (held := summary.parts[Part.QUARANTINED]):
            how_far += f", {amount(summary, held)} in quarantine"
        return f"Suspended{inside} until batch {step.batch_id} has ended: {how_far}."
    when = words.relative(step.until, now) if step.until else ""
    is_over = step.until and seconds_between(now, step.until) <= 0
    if step.kind == StepKind.SUSPEND:
        if is_over:
            return f"Its sleep “{step.name}” ended {when}, and it resumes when a worker is free."
        return f"Suspended: it sleeps in “{step.name}”, and wakes {when}."
    if is_over:
        return f"Its wait for “{step.name}” timed out {when}, and it resumes when a worker is free."
    timeout = f"it times out {when}" if step.until else "it has no timeout"
    return f"Suspended until a value is sent for “{step.name}”; {timeout}."


def died_of(job: Job, wait: Wait, now: datetime) -> str:
    """For a job that is dead of a wait. It names the step, so the caller masks it."""
    step, summary = wait
    ago = words.ago(job.changed_at, now)
    if not step.batch_id:
        return f"Dead {ago}: no value was sent for “{step.name}” in time. A requeue waits for it afresh."
    said = f"Dead {ago}, because batch {step.batch_id} failed"
    if not summary:
        return f"{said}."
    if summary.dead:
        return f"{said}: {progress(summary)}. Retrying the batch requeues its dead jobs, and this one with them."
    if summary.failed:
        return f"{said}: {progress(summary)}. Cancelled jobs cannot be retried, so a requeue would fail again."
    if summary.batch.action == BatchAction.CANCEL:
        return f"Dead {ago}: batch {step.batch_id} was cancelled, although all its jobs completed. A requeue goes on."
    return f"{said}. Its jobs have been requeued since, so requeue this one too."
