"""show: one job, why it is where it is, and what can be done about it."""

import shlex
from argparse import Namespace
from collections.abc import Iterator

from django.core.management.base import CommandError

from queueops.cli import arguments
from queueops.cli.arguments import Subcommands
from queueops.cli.console import Console, Exit, commands, in_sections, table
from queueops.cli.job_json import job_in_full
from queueops.cli.jobs import state_and_reason
from queueops.display import flow, words
from queueops.display.jobs import history, iterations
from queueops.display.jobs.payloads import readable
from queueops.display.jobs.quarantine import explain, former_owner, pending_cancel
from queueops.display.jobs.shown import ShownEvent, ShownJob, ShownStep
from queueops.display.jobs.why import requeue_is_futile, sentence
from queueops.models import Batch, Job, Log, Step
from queueops.queries.batches.batch_summaries import Wait
from queueops.queries.jobs import events, quarantine, why
from queueops.queries.jobs.why import Why
from queueops.queries.snapshot import Snapshot
from queueops.rules.states import Kind, Reason, State
from queueops.rules.workflows import StepKind
from queueops.store import db
from queueops.store.operator import one_job
from queueops.store.steps import sending, step_answers


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("show", show, "42", "42 --json | jq .result")
    parser.add_argument("id", type=arguments.job_id_or_alias, metavar="ID")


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
    shown, snapshot = ShownJob(job), Snapshot()
    reasons = why.find(job, one_job.last_change(job.id), snapshot)
    sections = {
        f"Job {job.id}: {job.task} is {state_and_reason(job)}": table(_facts(shown, reasons)),
        "Steps": table(
            [step.name, step.kind or "once", _step(step), step.started_at, step.worker]
            for step in map(shown.step, steps)
        ),
        "Timeline": table(
            [event.at, _kind(event), event.actor, _said(event, past.merges.get(event.id))]
            for event in map(shown.event, past.events)
        ),
        "Error": shown.error.splitlines(),
        "Log": [f"{words.counted(len(log.splitlines()), 'line')}, which --json prints."] if log else [],
        "What next": list(map(shown.text, _next(job, reasons, snapshot))),
    }
    console.result(job_in_full(job, past, steps, log), in_sections(sections))


def _facts(job: ShownJob, reasons: Why) -> Iterator[tuple[str, object]]:
    yield "Why", sentence(reasons)
    yield "Queue", f"{job.queue}, priority {job.priority}"
    if job.tenant:
        yield "Tenant", job.tenant
    yield "Attempts", history.attempts_made(reasons.job, reasons.numbering.earlier)
    if job.batch_id:
        name = db.rows(Batch).filter(id=job.batch_id).values_list("name", flat=True).first()
        yield "Batch", f"{job.batch_id} ({name})" if name else str(job.batch_id)
    if job.key:
        yield "Key", job.key
    yield from job.aliases
    if job.followers:
        yield "Followed by", job.followers
    args, kwargs = job.call
    if args:
        yield "Args", readable(args)
    yield "Kwargs", readable(kwargs)
    if meta := job.meta():
        yield "Meta", meta
    if job.state == State.SCHEDULED:
        yield "Due", job.run_after
    if job.suspended and job.wakes_at:
        yield "Waits until", job.wakes_at
    yield from job.flow_facts.items()
    if job.expires_at:
        yield "Expiry", job.expires_at
    if reasons.iteration:
        yield "Done", job.text(iterations.in_one_line(reasons.iteration))
    if job.state == State.RUNNING:
        yield "Worker", job.worker
        yield "Lease ends", job.lease_expires_at
        if job.progress:
            yield "Progress", f"{job.progress['amount']} {job.progress['note']}"
    if job.progress_data:
        yield "Progress data", job.progress_data
    if job.state == State.COMPLETED:
        yield "Result", job.result() or "null"


def _step(step: ShownStep) -> str:
    state = step.state.replace("open", "OPEN")
    if step.batch_id:
        return f"{state}, batch {step.batch_id}"
    if not step.finished_at or step.failure or step.kind == StepKind.SUSPEND:
        return state
    if step.kind == StepKind.RECEIVE:
        return f"{state}: {step.whole_result or 'null'}"
    return f"returned {step.whole_result}" if step.whole_result else "finished, result lost"


def _kind(event: ShownEvent) -> str:
    return Reason.PREFETCHED if event.reason == Reason.PREFETCHED else event.kind


def _said(event: ShownEvent, merges: int | None) -> str:
    # Other details are tracebacks, of which the last is shown in full.
    said = event.detail()[:200] if event.kind in (Kind.LATE_OUTCOME, Kind.STEP_ANSWERED) else ""
    return ": ".join(part for part in (merges and flow.merged(merges), event.step, event.note, said) if part)


def _next(job: Job, reasons: Why, snapshot: Snapshot) -> Iterator[str]:
    for answered in step_answers.answered_by_hand(job.id) if job.state in one_job.CORRECTABLE else ():
        yield f"An operator answered {answered.name!r}. To change its result: queueops correct {job.id} --result JSON"
    for sent in sending.correctable(job.id, job.state, job.cause):
        yield f"If the value that it was sent is wrong: queueops send {job.id} {shlex.quote(sent.name)} JSON --correct"
    if reasons.wait:
        yield from commands(_commands_for_wait(job, reasons.wait))
    elif reasons.left_behind_by and job.state == State.DEAD:
        yield f"Its workflow has gone on without it. To discard it: queueops cancel {job.id}"
    elif job.state == State.DEAD and not requeue_is_futile(reasons):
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
        yield f"{pending_cancel(ShownJob(job), evidence)} Without --despite-cancel, no requeue below lets it run."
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
    elif step.kind == StepKind.ITERATE:
        yield f"resume --job {job.id}", "let it go on"
    else:
        yield f"run-now {job.id}", "end its sleep"
