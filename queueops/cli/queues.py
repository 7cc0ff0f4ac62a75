"""pause and resume."""

from argparse import ArgumentParser, Namespace

from django.core.management.base import CommandError

from queueops import pausing
from queueops.cli.arguments import Subcommands, job_id_or_alias, when
from queueops.cli.console import Console, Exit, clock
from queueops.display.queues import unknown_warning
from queueops.exceptions import InvalidJob
from queueops.models import Job
from queueops.rules.pauses import Scope, Target
from queueops.store import db
from queueops.store.operator import iteration_pauses, job_pauses, queues


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add(
        "pause",
        pause,
        "mail --reason 'the provider is down' --until 30m",
        "--task shop.tasks.sync",
        "--tenant acme",
        "--job 42",
        actor=True,
    )
    _add_choice(parser)
    parser.add_argument("--reason", "--note", default="", help="why, for the dashboard and the audit log")
    parser.add_argument("--until", type=when, metavar="WHEN", help="resume after a while (30m), or at a time")

    parser = subcommands.add("resume", resume, "mail", "--task shop.tasks.sync", actor=True)
    _add_choice(parser)
    parser.add_argument("--note", default="", help="why, for the audit log")


def _add_choice(parser: ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("queue", metavar="QUEUE", nargs="?")
    which.add_argument("--task", help="the jobs of this task, in every queue")
    which.add_argument("--tenant", help="the jobs of this tenant")
    which.add_argument("--job", type=job_id_or_alias, metavar="ID", help="one job that is inside context.iterate")


def pause(options: Namespace, console: Console) -> None:
    """Start no more jobs of a queue, a task or a tenant.

    Jobs that are running finish, and jobs can still be enqueued. A job inside context.iterate stops between chunks.
    """
    if options.job is not None:
        _refuse_a_missing_job(options.job)
        pausing.refuse_more_than_a_job(until=options.until)
        iteration_pauses.pause(options.job, actor=options.actor, note=options.reason)
        console.result({"job": options.job}, f"Job {options.job} starts no further chunk until you resume it.")
        return
    if target := pausing.target_of(options.queue, options.task, options.tenant):
        _pause_jobs(target, options, console)
        return
    if pausing.is_only_a_task(options.queue):
        raise InvalidJob(f"{options.queue} is a task, and no queue. Use: pause --task {options.queue}")
    # Pausing a misspelt name would leave the real queue running, and the operator believing otherwise.
    warning = unknown_warning(options.queue)
    row = queues.pause(options.queue, actor=options.actor, reason=options.reason, until=options.until)
    until = clock(row.until) if row.until else "you resume it"
    console.result({"queue": row.queue, "until": row.until}, f"Queue {row.queue} is paused until {until}.")
    if warning:
        console.warn(warning)


def _refuse_a_missing_job(job_id: int) -> None:
    if not db.rows(Job).filter(id=job_id).exists():
        raise CommandError(f"Job {job_id} does not exist.", returncode=Exit.NOT_FOUND)


def _pause_jobs(target: Target, options: Namespace, console: Console) -> None:
    pausing.refuse_a_short_name(target)
    row = job_pauses.pause(target, actor=options.actor, reason=options.reason, until=options.until)
    until = clock(row.until) if row.until else "you resume it"
    console.result({target.scope: target.name, "until": row.until}, f"The {target} is paused until {until}.")
    if doubt := pausing.doubt_about(target):
        console.warn(doubt)


def resume(options: Namespace, console: Console) -> None:
    """Let a paused queue, task, tenant or job run again. For a task, this also closes its breaker."""
    if options.job is not None:
        _refuse_a_missing_job(options.job)
        resumed = iteration_pauses.resume(options.job, actor=options.actor, note=options.note)
        text = f"Job {options.job} {'goes on from its cursor' if resumed else 'was not paused'}."
        console.result({"job": options.job, "was_paused": resumed}, text)
        return
    if target := pausing.target_of(options.queue, options.task, options.tenant):
        ended = job_pauses.resume_all(pausing.ended_by_resume(target), actor=options.actor, note=options.note)
        said = [f"The {each} is {'closed' if each.scope == Scope.BREAKER else 'running again'}." for each in ended]
        data = {target.scope: target.name, "was_paused": bool(ended)}
        console.result(data, *(said or [f"The {target} was not paused."]))
        return
    resumed = queues.resume(options.queue, actor=options.actor, note=options.note)
    text = f"Queue {options.queue} {'is running again' if resumed else 'was not paused'}."
    console.result({"queue": options.queue, "was_paused": resumed}, text)
