"""jobs and show: find a job, and see why it is where it is."""

from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterable, Iterator, Sequence

from django.core.management.base import CommandError
from django.db.models import QuerySet

from queueops.cli import arguments, waits
from queueops.cli.arguments import Subcommands
from queueops.cli.console import Console, Exit, in_sections, table
from queueops.display import filters, flow, history, json_shapes, words
from queueops.display.masking import detail, is_visible, mask_of, readable, result
from queueops.display.quarantine import explain, former_owner, pending_cancel
from queueops.display.why import sentence
from queueops.exceptions import InvalidJob
from queueops.models import Event, Job, Log, Member, Step
from queueops.queries import batches, events, lines, long_search, quarantine, why, workflows
from queueops.queries.search import Search
from queueops.queries.snapshot import Snapshot
from queueops.rules.masks import Mask
from queueops.rules.states import Kind, Reason, State
from queueops.rules.workflows import StepKind
from queueops.store import db, operate, step_answers


def add_to(subcommands: Subcommands) -> None:
    examples = "--state quarantined", "--state dead --task shop.tasks.charge --json", "--search order_id=48213"
    parser = subcommands.add("jobs", jobs, *examples)
    parser.add_argument("--search", type=_sought, metavar="TEXT", help="in tasks, keys, payloads, meta and errors")
    parser.add_argument("--state", choices=filters.STATES, help="scheduled includes suspended")
    parser.add_argument("--reason", choices=[reason.value for reason in Reason])
    parser.add_argument("--task", type=arguments.name)
    parser.add_argument("--queue", type=arguments.name)
    parser.add_argument("--batch", type=arguments.job_id, metavar="ID", help="only the members of this batch")
    parser.add_argument("--limit", type=arguments.whole(1, 10**9), default=30, metavar="N", help="(default: 30)")

    parser = subcommands.add("show", show, "42", "42 --json | jq .result")
    parser.add_argument("id", type=arguments.job_id, metavar="ID")


def narrowed(rows: QuerySet[Job], options: Namespace, *names: str) -> QuerySet[Job]:
    return rows.filter(**{name: getattr(options, name) for name in names if getattr(options, name) is not None})


def jobs(options: Namespace, console: Console) -> None:
    """List jobs, newest first.

    --search finds what the dashboard's search finds, the latest change first. It reads jobs until it has --limit
    matches or has looked at them all.
    """
    if options.state == Reason.SUSPENDED:
        if options.reason not in (None, Reason.SUSPENDED):
            raise InvalidJob(f"--state suspended does not go with --reason {options.reason}.")
        options.state, options.reason = State.SCHEDULED.value, Reason.SUSPENDED.value
    rows = db.rows(Job).only(*waits.SUMMARY)
    if options.batch is not None:
        if options.search:
            raise InvalidJob("--batch does not go with --search.")
        rows = rows.filter(id__in=db.rows(Member).filter(batch_id=options.batch).values("id"))
    if options.search:
        matches = rows.in_bulk(_matches(options, console)).values()
        found = sorted(matches, key=lambda job: (job.changed_at, job.id), reverse=True)
    else:
        found = list(narrowed(rows, options, "state", "reason", "task", "queue").order_by("-id")[: options.limit + 1])
    listed = found[: options.limit]
    shown = table(
        [
            ["id", "task", "queue", "state", "attempts", "since"],
            *([j.id, j.task, j.queue, _state(j), f"{j.attempts}/{j.max_attempts}", j.changed_at] for j in listed),
        ]
    )
    console.result([waits.job_summary(job) for job in listed], *(shown if listed else ["No job matches."]))
    if len(found) > len(listed):
        which = options.limit if options.search else f"the newest {options.limit}"
        console.warn(f"Only {which} are listed; raise --limit for more.")


def _sought(text: str) -> str:
    if not 0 < len(text.strip()) <= 255:
        raise ArgumentTypeError("give from 1 to 255 characters")
    return arguments.name(text.strip())


def _matches(options: Namespace, console: Console) -> list[int]:
    states = (State(options.state),) if options.state else tuple(State)
    queue, task, reason = options.queue or "", options.task or "", options.reason or ""
    search, size = Search(states, is_visible, options.search, queue, task, reason=reason), options.limit + 1
    if job_id := search.by_id():
        console.warn(f"There is also a job with this id: queueops show {job_id}")
    with console.bar("Searching") as bar:
        progress = long_search.advance(search, size)
        while not progress.finished and len(progress.ids) < size:
            bar.update(progress.looked - bar.n)
            progress = long_search.advance(search, size, progress, recheck=False)
    return progress.ids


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
    data = json_shapes.job_in_full(job, past, steps, log) | waits.job_summary(job)
    data["steps"] = [shape | waits.step_fields(step) for shape, step in zip(data["steps"], steps, strict=True)]
    mask, snapshot = mask_of(job), Snapshot()

    def masked_table(rows: Iterable[Sequence[object]]) -> list[str]:
        """Cell by cell, because a table rewrites line breaks."""
        return table([mask.text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)

    sections = {
        f"Job {job.id}: {job.task} is {_state(job)}": masked_table(_facts(job, mask, snapshot)),
        "Steps": masked_table(
            [step.name, step.kind or "once", _step(step, job, mask), step.started_at, step.worker] for step in steps
        ),
        "Timeline": masked_table(
            [event.at, event.kind, event.actor, _said(event, past.merges.get(event.id), mask)] for event in past.events
        ),
        "Error": mask.text(job.error).splitlines(),
        "What next": list(map(mask.text, _next(job, snapshot))),
    }
    console.result(data, in_sections(sections))


def _state(job: Job) -> str:
    if job.suspended:
        return "suspended"
    return f"{job.state} ({job.reason})" if job.reason else job.state


def _facts(job: Job, mask: Mask, snapshot: Snapshot) -> Iterator[tuple[str, object]]:
    reasons = why.find(job, operate.last_change(job.id), snapshot)
    yield "Why", sentence(reasons)
    yield "Queue", f"{job.queue}, priority {job.priority}"
    yield "Attempts", history.attempts_made(job, reasons.numbering.earlier)
    if job.batch_id:
        yield "Batch", waits.batch_of(job)
    if job.key:
        yield "Key", job.key
    args, kwargs = mask.payload
    if args:
        yield "Args", readable(args)
    yield "Kwargs", readable(kwargs)
    if mask.meta:
        yield "Meta", readable(mask.meta)
    if job.state == State.SCHEDULED and waits.has_deadline(job):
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


def _next(job: Job, snapshot: Snapshot) -> Iterator[str]:
    for answered in step_answers.answered_by_hand(job.id) if job.state in operate.CORRECTABLE else ():
        yield f"An operator answered {answered.name!r}. To change its result: queueops correct {job.id} --result JSON"
    if wait := batches.wait_of(job, snapshot.now):
        yield from table((f"queueops {command}", meaning) for command, meaning in waits.next_commands(job, wait))
    elif workflows.left_behind_by(job):
        yield f"Its workflow has gone on without it. To discard it: queueops cancel {job.id}"
    elif job.state == State.DEAD:
        yield f"Trying again is safe: queueops requeue {job.id}"
    if job.state == State.DEAD and lines.behind(job):
        yield f"Or skip it, so that its line goes on: queueops cancel {job.id}"
    if job.state != State.QUARANTINED:
        return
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
    yield from table((f"queueops {command}", meaning) for command, meaning in choices)
