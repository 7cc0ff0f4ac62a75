"""show: one job, why it is where it is, and what can be done about it."""

import shlex
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence

from django.core.management.base import CommandError

from queueops.cli import arguments
from queueops.cli.arguments import Subcommands
from queueops.cli.console import Console, Exit, commands, in_sections, table
from queueops.cli.job_json import has_deadline, job_in_full
from queueops.cli.jobs import state_and_reason
from queueops.display import flow, history, words
from queueops.display.masking import detail, mask_of, readable, result
from queueops.display.quarantine import explain, former_owner, pending_cancel
from queueops.display.why import sentence
from queueops.models import Batch, Event, Job, Log, Step
from queueops.queries import events, quarantine, why
from queueops.queries.batches import Wait
from queueops.queries.snapshot import Snapshot
from queueops.queries.why import Why
from queueops.rules.masks import Mask
from queueops.rules.states import Kind, Reason, State
from queueops.rules.workflows import StepKind
from queueops.store import db, operate, step_answers


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("show", show, "42", "42 --json | jq .result")
    parser.add_argument("id", type=arguments.job_id, metavar="ID")


def show(options: Namespace, console: Console) -> None:
    """Show one job: its payload, steps, timeline and error, and what you can do next.

    Secret fields are masked, as on the dashboard. --json prints the payload as it is stored, and the logs.
    In both, a run of merged enqueues is shown as its last event, with their number.
    """
    job = db.rows(Job).filter(id=options.id).first()
    if job is None:
        raise CommandError(f"Job {options.id} does not exist; it may have been pruned.", returncode=Exit.NOT_FOUND)
    past, steps = events.read(job.id), list(db.rows(Step).filter(job=job))
    log = "".join(db.rows(Log).filter(job=job).values_list("text", flat=True))
    mask, snapshot = mask_of(job), Snapshot()
    reasons = why.find(job, operate.last_change(job.id), snapshot)

    def masked_table(rows: Iterable[Sequence[object]]) -> list[str]:
        """Cell by cell, because a table rewrites line breaks."""
        return table([mask.text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)

    sections = {
        f"Job {job.id}: {job.task} is {state_and_reason(job)}": masked_table(_facts(job, reasons, mask)),
        "Steps": masked_table(
            [step.name, step.kind or "once", _step(step, job, mask), step.started_at, step.worker] for step in steps
        ),
        "Timeline": masked_table(
            [event.at, event.kind, event.actor, _said(event, past.merges.get(event.id), mask)] for event in past.events
        ),
        "Error": mask.text(job.error).splitlines(),
        "Log": [f"{words.counted(len(log.splitlines()), 'line')}, which --json prints."] if log else [],
        "What next": list(map(mask.text, _next(job, reasons, snapshot))),
    }
    console.result(job_in_full(job, past, steps, log), in_sections(sections))


def _facts(job: Job, reasons: Why, mask: Mask) -> Iterator[tuple[str, object]]:
    yield "Why", sentence(reasons)
    yield "Queue", f"{job.queue}, priority {job.priority}"
    yield "Attempts", history.attempts_made(job, reasons.numbering.earlier)
    if job.batch_id:
        name = db.rows(Batch).filter(id=job.batch_id).values_list("name", flat=True).first()
        yield "Batch", f"{job.batch_id} ({name})" if name else str(job.batch_id)
    if job.key:
        yield "Key", job.key
    args, kwargs = mask.payload
    if args:
        yield "Args", readable(args)
    yield "Kwargs", readable(kwargs)
    if mask.meta:
        yield "Meta", readable(mask.meta)
    if job.state == State.SCHEDULED and has_deadline(job):
        yield "Waits until" if job.suspended else "Due", job.run_after
    yield from flow.facts(job).items()
    if job.expires_at:
        yield "Expiry", job.expires_at
    if job.state == State.RUNNING:
        yield "Worker", job.worker
        yield "Lease ends", job.lease_expires_at
        if job.progress:
            yield "Progress", f"{words.share_done(job.progress['done'], job.progress['total'])} {job.progress['note']}"
    if job.state == State.COMPLETED:
        yield "Result", result(job, mask) or "null"


def _step(step: Step, job: Job, mask: Mask) -> str:
    state = history.step_state(step, job).replace("open", "OPEN")
    if step.batch_id:
        return f"{state}, batch {step.batch_id}"
    if not step.finished_at or step.failure or step.kind == StepKind.SUSPEND:
        return state
    if step.kind == StepKind.RECEIVE:
        return f"{state}: {detail(step.result_json or 'null', mask)}"
    return f"returned {detail(step.result_json, mask)}" if step.result_json else "finished, result lost"


def _said(event: Event, merges: int | None, mask: Mask) -> str:
    # Other details are tracebacks, of which the last is shown in full.
    said = detail(event.detail, mask)[:200] if event.kind in (Kind.LATE_OUTCOME, Kind.STEP_ANSWERED) else ""
    return ": ".join(part for part in (merges and flow.merged(merges), event.step, event.note, said) if part)


def _next(job: Job, reasons: Why, snapshot: Snapshot) -> Iterator[str]:
    for answered in step_answers.answered_by_hand(job.id) if job.state in operate.CORRECTABLE else ():
        yield f"An operator answered {answered.name!r}. To change its result: queueops correct {job.id} --result JSON"
    if reasons.wait:
        yield from commands(_commands_for_wait(job, reasons.wait))
    elif reasons.left_behind_by and job.state == State.DEAD:
        yield f"Its workflow has gone on without it. To discard it: queueops cancel {job.id}"
    elif job.state == State.DEAD:
        yield f"Trying again is safe: queueops requeue {job.id}"
    if job.state == State.DEAD and reasons.behind:
        yield f"Or skip it, so that its line goes on: queueops cancel {job.id}"
    if job.state == State.QUARANTINED:
        yield from _out_of_quarantine(job, snapshot)


def _out_of_quarantine(job: Job, snapshot: Snapshot) -> Iterator[str]:
    evidence = quarantine.evidence(job, snapshot)
    step = evidence.step
    yield explain(job, evidence)
    if evidence.owner_may_be_active:
        yield f"Worker {evidence.worker_id} may still be doing the work. {former_owner(evidence, snapshot.now)}"
    if evidence.cancel:
        yield f"{pending_cancel(evidence)} Without --despite-cancel, no requeue below lets it run."
    yield "Look first, then choose one and add a --note:"
    choices = [(f"requeue {job.id}", "run it again; finished steps are not repeated")]
    if step:
        choices = [(f"requeue {job.id} --happened [--result JSON]", f"{step.name!r} happened: resume after it")]
        if not step.finished_at:
            choices.append((f"requeue {job.id} --did-not-happen", f"run {step.name!r} again"))
    choices += [(f"complete {job.id}", "all of its work is done"), (f"cancel {job.id}", "discard it")]
    if not step and (evidence.happened or job.reason == Reason.BAD_RESULT):  # The work is done, so completing leads.
        choices.append((choices.pop(0)[0], "do the work a second time"))
    yield from commands(choices)


def _commands_for_wait(job: Job, wait: Wait) -> Iterator[tuple[str, str]]:
    step, summary = wait
    if step.batch_id:
        yield f"batch {step.batch_id}", "see the batch"
        if summary and summary.dead:
            yield f"retry-batch {step.batch_id}", "requeue its dead jobs" + ", and this one" * (not job.suspended)
    elif not job.suspended:
        yield f"requeue {job.id}", "wait for the value again"
    elif step.kind == StepKind.RECEIVE:
        yield f"send {job.id} {shlex.quote(step.name)} JSON", "give it the value"
    else:
        yield f"run-now {job.id}", "end its sleep"
