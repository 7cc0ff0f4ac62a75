"""requeue, correct, complete, cancel and run-now: an operator's decisions about jobs."""

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.core.management.base import CommandError
from django.db.models import QuerySet

from queueops import mending
from queueops.cli import arguments
from queueops.cli.arguments import Subcommands
from queueops.cli.confirmations import add_confirmations, with_advice
from queueops.cli.console import Console, Exit
from queueops.cli.jobs import narrowed
from queueops.display.batches import also_changes
from queueops.display.words import counted
from queueops.exceptions import InvalidJob, InvalidTransition
from queueops.models import BulkStatus, Job
from queueops.queries.batches import workflows
from queueops.rules.states import Reason, State
from queueops.store import db
from queueops.store.batches import batch_actions
from queueops.store.batches.families import Count
from queueops.store.operator import bulk_actions, mends, one_job
from queueops.store.operator.many_jobs import BulkResult
from queueops.store.operator.orders import LEGAL_FROM, Action, and_others
from queueops.store.upkeep import restore

DONE = {Action.REQUEUE: "Requeued", Action.COMPLETE: "Completed", Action.CANCEL: "Cancelled"}

_FILTERS = ("task", "queue", "tenant", "reason")


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add(
        "requeue",
        requeue,
        "42 43 --note 'the provider is back'",
        "--dead --task shop.tasks.send_receipt",
        "--dead --reason unknown_task",
        """42 --kwargs '{"to": "ana@example.com"}'""",
        """42 --happened --result '"ch_1"' --note 'seen in the ledger'""",
        actor=True,
    )
    _selection(parser, "--dead", "--restored")
    mend = parser.add_argument_group("for one job that is dead, or has raised PermanentError")
    mend.add_argument(
        "--args", type=_arguments, dest="new_args", metavar="JSON", help="all its positional arguments anew"
    )
    mend.add_argument(
        "--kwargs", type=_arguments, dest="new_kwargs", metavar="JSON", help="all its keyword arguments anew"
    )
    step = parser.add_argument_group("for one job with an open step")
    answer = step.add_mutually_exclusive_group()
    answer.add_argument("--happened", action="store_const", const=True, help="resume after the step")
    answer.add_argument("--did-not-happen", action="store_const", const=False, dest="happened", help="run it again")
    step.add_argument("--result", type=_json, metavar="JSON", help="with --happened: what the step would have returned")
    step.add_argument("--step", metavar="NAME", help="which one, if several are open")
    add_confirmations(parser, "--force", "--despite-report", "--despite-cancel", "--despite-amends")

    parser = subcommands.add("correct", correct, """42 --result '"ch_1"' --note 'from the ledger'""", actor=True)
    parser.add_argument("ids", type=arguments.job_id_or_alias, nargs=1, metavar="ID")
    parser.add_argument("--note", default="", help="why, for the timeline and the audit log")
    answer = parser.add_mutually_exclusive_group(required=True)
    answer.add_argument("--result", type=_json, metavar="JSON", help="what the step would have returned")
    answer.add_argument("--did-not-happen", action="store_false", dest="happened", help="run the step again")
    parser.add_argument("--step", metavar="NAME", help="which one, if several were answered")
    add_confirmations(parser, "--force", "--despite-report")

    parser = subcommands.add("complete", complete, "42 --note 'refunded by hand'", actor=True)
    _selection(parser, "--restored")
    parser.add_argument("--result", type=_json, metavar="JSON", help="the result to store for one job")
    add_confirmations(parser, "--despite-report")

    _selection(subcommands.add("cancel", cancel, "42 --note 'duplicate order'", actor=True), "--dead", "--restored")
    _selection(subcommands.add("run-now", run_now, "42", actor=True))


def _selection(parser: ArgumentParser, *groups: str) -> None:
    parser.add_argument("ids", type=arguments.job_id_or_alias, nargs="*" if groups else "+", metavar="ID")
    parser.add_argument("--note", default="", help="why, for the timeline and the audit log")
    parser.set_defaults(group=None, dry_run=False, result=None, happened=None, **dict.fromkeys(_FILTERS))
    if groups:
        many = parser.add_argument_group("in place of ids")
        which = many.add_mutually_exclusive_group()
        meaning = {"--dead": "every dead letter", "--restored": "every job that only a restore put in quarantine"}
        for flag in groups:
            which.add_argument(flag, action="store_const", dest="group", const=flag, help=meaning[flag])
        many.add_argument("--task", type=arguments.name, help="only those of this task")
        many.add_argument("--queue", type=arguments.name, help="only those in this queue")
        many.add_argument("--tenant", type=arguments.tenant, help="only those of this tenant")
        many.add_argument("--reason", choices=[reason.value for reason in Reason], help="only those that stopped so")
        parser.add_argument("--dry-run", action="store_true", help="say what it would change, and change nothing")


def requeue(options: Namespace, console: Console) -> None:
    """Run dead or quarantined jobs again, from their first attempt.

    History is kept, and steps that finished are not repeated. If a step is open, find out whether it happened and
    say so. `show ID` has the evidence.
    """
    confirmed = {"despite_cancel": options.despite_cancel, "despite_amends": options.despite_amends}
    mend = _mend(options)
    _act(Action.REQUEUE, one_job.requeue, options, console, mend=mend, **_answer(options), **confirmed)
    if mend and not options.dry_run:
        console.warn(mend.changes or "Its arguments are as they were.")


def _mend(options: Namespace) -> mends.Mend | None:
    if options.new_args is None and options.new_kwargs is None:
        return None
    if len(options.ids) != 1:
        raise InvalidJob("--args and --kwargs are about one job: give exactly one id.")
    job = db.rows(Job).filter(id=options.ids[0]).first()
    if job is None:
        raise CommandError(f"Job {options.ids[0]} does not exist.", returncode=Exit.NOT_FOUND)
    return mending.mend_of(job, *mending.with_secrets_restored(job, options.new_args, options.new_kwargs))


def correct(options: Namespace, console: Console) -> None:
    """Change an earlier answer that a step happened, for the job's next attempt."""
    signed = {"actor": options.actor, "note": options.note}
    _on_each(lambda job_id: _corrected(one_job.correct_step(job_id, **signed, **_answer(options))), options, console)


def _answer(options: Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("happened", "result", "step", "force", "despite_report")}


def complete(options: Namespace, console: Console) -> None:
    """Mark quarantined jobs as completed, because their work is done."""
    given = {"result": options.result, "despite_report": options.despite_report}
    _act(Action.COMPLETE, one_job.complete, options, console, **given)


def cancel(options: Namespace, console: Console) -> None:
    """Discard waiting, dead or quarantined jobs, or stop running ones."""
    _act(Action.CANCEL, batch_actions.cancel_job, options, console)


def run_now(options: Namespace, console: Console) -> None:
    """Make scheduled jobs due now, such as a retry that is backing off."""
    _act(Action.RUN_NOW, one_job.run_now, options, console)


def _act(action: Action, act: Callable[..., Job], options: Namespace, console: Console, **more: Any) -> None:
    if bool(options.ids) == bool(options.group):
        raise InvalidJob("Name the jobs either by id or with an option such as --dead or --restored; see --help.")
    if options.ids and any(getattr(options, name) is not None for name in _FILTERS):
        raise InvalidJob("--task, --queue, --tenant and --reason do not go with ids.")
    if len(options.ids) != 1 and (options.happened is not None or options.result is not None):
        raise InvalidJob("--happened, --did-not-happen and --result are about one job: give exactly one id.")
    if options.group:
        _on_group(action, options, console)
    elif options.dry_run:
        fit = db.rows(Job).filter(id__in=options.ids, state__in=LEGAL_FROM[action])
        _dry_run(action, list(fit.order_by("id").values_list("id", flat=True)), console, more.get("despite_amends"))
    else:

        def act_on(job_id: int) -> str:
            others = workflows.relatives(action, [job_id]).changed
            job = act(job_id, actor=options.actor, note=options.note, **more)
            return f"{_now(job)}{and_others(action, others)}."

        _on_each(act_on, options, console)


def _dry_run(action: Action, ids: list[int], console: Console, despite_amends: bool | None = None) -> None:
    relatives = workflows.relatives(action, ids, despite_amends=bool(despite_amends))
    said = f"Found {counted(len(ids), 'job')}; nothing was changed. {also_changes(action, relatives)}".rstrip()
    console.result({"matched": ids} | _others_as_json(relatives.changed), said)


def _others_as_json(others: Count) -> dict[str, int]:
    return {"others": others.jobs} if others else {}


def _on_each(act: Callable[[int], str], options: Namespace, console: Console) -> None:
    """``act`` returns what to say about the job."""
    changed, skipped = {}, {}
    with console.bar("Working", len(options.ids)) as bar:
        for job_id in dict.fromkeys(options.ids):
            try:
                changed[job_id] = act(job_id)
            except InvalidTransition as error:
                skipped[job_id] = with_advice(error)
            bar.update()
            if (len(changed) + len(skipped)) % 50 == 0:
                db.breathe()
    console.result({"changed": list(changed), "skipped": skipped}, *changed.values())
    if skipped:
        exists = any(db.rows(Job).filter(id=job_id).exists() for job_id in skipped)
        raise CommandError("\n".join(skipped.values()), returncode=Exit.REFUSED if exists else Exit.NOT_FOUND)


def _corrected(job: Job) -> str:
    return f"Corrected. Job {job.id} is still {job.state}."


def _now(job: Job) -> str:
    if job.state == State.CANCELLED and job.cancel_requested:
        return f"Job {job.id} is now cancelled, as was asked earlier"
    if job.state == State.RUNNING:
        return f"Job {job.id} is running, and has been asked to stop"
    if job.state == State.QUARANTINED:
        return f"Job {job.id} is still quarantined: it has another open step to answer"
    return f"Job {job.id} is now {job.state}"


def _on_group(action: Action, options: Namespace, console: Console) -> None:
    restored = options.group == "--restored"
    rows: QuerySet[Job] = restore.held_only_by_restore() if restored else db.rows(Job).filter(state=State.DEAD)
    counted_at = db.now()
    ids = list(narrowed(rows, options, *_FILTERS).order_by("id").values_list("id", flat=True))
    if options.dry_run:
        _dry_run(action, ids, console)
        return
    described = [(name, value) for name in _FILTERS if (value := getattr(options, name))]
    plan = bulk_actions.Plan(
        action,
        options.actor,
        options.note,
        counted_at,
        len(ids),
        described=[("state", "restored" if restored else "dead"), *described],
        quarantined=restored,
        discards=action is Action.CANCEL,
    )
    done = _carry_out(plan, ids, console) if ids else BulkResult()
    skipped = {job_id: f"Job {job_id} {why}." for job_id, why in done.skipped.items()}
    said = f"{DONE[action]} {counted(len(done.changed), 'job')}{and_others(action, done.others)}."
    console.result({"changed": done.changed, "skipped": skipped} | _others_as_json(done.others), said)
    problems = [f"Skipped {len(skipped):,}:", *skipped.values()] if skipped else []
    if left := len(ids) - len(done.changed) - len(skipped):
        problems.append(f"It was stopped with {left:,} to go. Resume it from the dashboard's Audit page.")
    if problems:
        raise CommandError("\n".join(problems), returncode=Exit.REFUSED)


def _carry_out(plan: bulk_actions.Plan, ids: list[int], console: Console) -> BulkResult:
    record, total = bulk_actions.begin(plan, ids, BulkStatus.IN_COMMAND), BulkResult()
    try:
        with console.bar("Working", len(ids)) as bar:
            while done := bulk_actions.advance(record.pk, BulkStatus.IN_COMMAND):
                total.changed += done.changed
                total.skipped |= done.skipped
                total.others = total.others.plus(done.others)
                bar.update(len(done.changed) + len(done.skipped))
                db.breathe()
    except KeyboardInterrupt:
        with suppress(InvalidTransition):  # It has just ended anyway.
            record = bulk_actions.stop(record.pk, actor=plan.actor, note="the command was interrupted.")
            console.warn(f"{DONE[plan.action]} {counted(record.changed, 'job')}; {record.left:,} not touched.")
        raise
    return total


def _arguments(text: str) -> Any:
    """The text is not repeated in an error, since it may hold a secret."""
    try:
        given = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ArgumentTypeError(f"this is not JSON: {error}") from None
    if given is None:
        raise ArgumentTypeError("null is no arguments; for none, give [] or {}")
    return given


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ArgumentTypeError(f"""{text!r} is not JSON; a string needs its own quotes, as in '"ch_1"'""") from None
