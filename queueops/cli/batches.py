"""batches, batch, retry-batch and cancel-batch: see how batches are doing, and act on one as a whole."""

from argparse import Namespace
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.core.management.base import CommandError

from queueops.cli import arguments
from queueops.cli.arguments import Subcommands
from queueops.cli.confirmations import add_confirmations, with_advice
from queueops.cli.console import Console, Exit, commands, in_sections, table
from queueops.display import batches as display
from queueops.display.jobs.failures import cause_message
from queueops.exceptions import InvalidTransition
from queueops.models import Batch
from queueops.queries.batches import batch_summaries as queries
from queueops.queries.batches.batch_summaries import Summary, Which
from queueops.queries.batches.members import Part
from queueops.rules.states import State
from queueops.store import db

PAGE = 200


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("batches", batches, "--open", "--failed --json")
    parser.set_defaults(which=Which.ALL)
    which = parser.add_mutually_exclusive_group()
    for choice, meaning in ((Which.OPEN, "that have not ended"), (Which.FAILED, "with a dead or cancelled job")):
        which.add_argument(
            f"--{choice}", action="store_const", dest="which", const=choice, help=f"only those {meaning}"
        )
    parser.add_argument("--singles", action="store_true", help="also a workflow's batches of one job")
    parser.add_argument("--limit", type=arguments.whole(1, 10**9), default=30, metavar="N", help="(default: 30)")

    parser = subcommands.add("batch", batch, "7", "7 --json | jq .pending")
    parser.add_argument("id", type=arguments.job_id, metavar="ID")

    retry = subcommands.add("retry-batch", retry_batch, "7 --note 'the supplier is back'", actor=True)
    add_confirmations(retry, "--despite-amends")
    for parser in (retry, subcommands.add("cancel-batch", cancel_batch, "7 --note 'the wrong file'", actor=True)):
        parser.add_argument("id", type=arguments.job_id, metavar="ID")
        parser.add_argument("--note", default="", help="why, for the timelines and the audit log")
        parser.add_argument("--dry-run", action="store_true", help="say what it would change, and change nothing")


def batches(options: Namespace, console: Console) -> None:
    """List batches, newest first."""
    found: list[Batch] = []
    before = None
    while len(found) <= options.limit:
        more, before = queries.page(min(options.limit + 1, PAGE), before, options.which, singles=options.singles)
        found += more
        if before is None:
            break
    listed, now = found[: options.limit], db.now()
    summaries = [
        summary
        for start in range(0, len(listed), PAGE)
        for summary in queries.summaries(listed[start : start + PAGE], now, most_causes=0)
    ]
    rows = ([s.batch.pk, display.title(s), display.status(s), _progress(s), s.batch.created_at] for s in summaries)
    shown = table([["id", "name", "status", "progress", "created"], *rows])
    console.result(list(map(_as_json, summaries)), *(shown if listed else ["No batch matches."]))
    if len(found) > len(listed):
        console.warn(f"Only the newest {options.limit} are listed; raise --limit for more.")


def batch(options: Namespace, console: Console) -> None:
    """Show one batch: its progress, its failures by cause, and the job that waits for it.

    `jobs --batch ID` lists its jobs.
    """
    now = db.now()
    summary = _summary(options.id, now)
    causes = [
        {"count": group.count, "task": group.sample.task, "message": cause_message(group), "job": group.sample.id}
        for group in summary.causes
    ]
    sections = {
        f"Batch {options.id}: {display.title(summary)} ({display.status(summary)})": table(_facts(summary, now)),
        "Dead jobs by cause": table(
            [display.amount(summary, group.count), group.sample.task, cause_message(group), f"job {group.sample.id}"]
            for group in summary.causes
        ),
        "What next": commands(_next(summary)),
    }
    console.result(_as_json(summary) | {"causes": causes}, in_sections(sections))


def retry_batch(options: Namespace, console: Console) -> None:
    """Requeue a batch's dead jobs, and the job that is dead because of them.

    Cancelled and quarantined jobs stay as they are.
    """
    summary = _summary(options.id, db.now())
    # An estimate may have missed a few.
    if not (summary.dead or summary.estimated or (_waiter_died_of(summary) and not summary.failed)):
        raise InvalidTransition(f"Batch {options.id} has no dead job to retry: {_jobs(summary)}.")
    if options.dry_run:
        _dry_run(summary, display.retry_would(summary), console)
        return
    try:
        summary.batch.retry(actor=options.actor, note=options.note, despite_amends=options.despite_amends)
    except InvalidTransition as refusal:
        raise InvalidTransition(with_advice(refusal)) from None
    _report("Retried", summary, console)


def cancel_batch(options: Namespace, console: Console) -> None:
    """Cancel a batch's unfinished and dead jobs, and the jobs that they wait for.

    Running jobs are asked to stop. Quarantined ones stay as they are, and keep the batch open.
    """
    summary = _summary(options.id, db.now())
    if not (summary.cancellable or summary.estimated):
        raise InvalidTransition(f"Batch {options.id} has no job that can be cancelled with it: {_jobs(summary)}.")
    if options.dry_run:
        _dry_run(summary, display.cancel_would(summary), console)
        return
    summary.batch.cancel(actor=options.actor, note=options.note)
    _report("Cancelled", summary, console)


def _summary(batch_id: int, now: datetime) -> Summary:
    if summary := queries.summary(batch_id, now):
        return summary
    raise CommandError(f"Batch {batch_id} does not exist; it may have been pruned.", returncode=Exit.NOT_FOUND)


def _dry_run(summary: Summary, would: str, console: Console) -> None:
    console.result(_as_json(summary) | {"would": would}, f"{would} Nothing was changed.".strip())


def _report(done: str, before: Summary, console: Console) -> None:
    after = _summary(before.batch.pk, db.now())
    lines = [f"{done} batch {after.batch.pk}.", *table([("Before", _jobs(before)), ("Now", _jobs(after))])]
    if after.batch.action_after is not None:
        lines.append("Some of its jobs were busy, so workers will do the rest.")
    if done == "Cancelled" and after.pending:
        lines.append("Running jobs have been asked to stop. One that returns first counts as completed.")
    console.result(_as_json(after) | {"counts_before": _counts(before)}, *lines)


def _waiter_died_of(summary: Summary) -> bool:
    waiter = summary.waiter
    if not waiter or waiter.state != State.DEAD:
        return False
    wait = queries.wait_of(waiter, db.now())
    return bool(wait and wait.step.batch_id == summary.batch.pk)


def _jobs(summary: Summary) -> str:
    return display.by_part(summary) or "it is empty"


def _progress(summary: Summary) -> str:
    return ", ".join(filter(None, [display.progress(summary), display.time_left(summary)]))


def _facts(summary: Summary, now: datetime) -> Iterator[tuple[str, object]]:
    yield "Why", display.sentence(summary, now)
    yield "Progress", _progress(summary)
    yield "Jobs", _jobs(summary)
    yield "Created", summary.batch.created_at
    if waiter := summary.waiter:
        yield "Then", f"job {waiter.id}, {waiter.task}, {display.waiter_stands(summary)}"


def _next(summary: Summary) -> Iterator[tuple[str, str]]:
    batch_id = summary.batch.pk
    for part in (Part.QUARANTINED, Part.DEAD):
        if summary.parts[part]:
            yield f"jobs --batch {batch_id} --state {part}", f"list its {part} jobs"
    if summary.dead and not summary.left_behind_by:
        yield f"retry-batch {batch_id}", "requeue its dead jobs"
    if summary.cancellable:
        yield f"cancel-batch {batch_id}", "discard its unfinished and dead jobs"


def _counts(summary: Summary) -> dict[str, int]:
    return {part.value: summary.parts[part] for part in Part}


def _as_json(summary: Summary) -> dict[str, Any]:
    """Programs read this, so a field is never renamed or removed."""
    own = ("id", "name", "total", "allow_failures", "created_at", "ended_at")
    figures = ("completed", "failed", "pending", "estimated", "seconds_left")
    return {
        **{name: getattr(summary.batch, name) for name in own},
        "status": display.status(summary),
        **{name: getattr(summary, name) for name in figures},
        "counts": _counts(summary),
        "waiter": summary.batch.waiter_id,
        "step": summary.batch.step,
    }
