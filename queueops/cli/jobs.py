"""jobs: list jobs, or search for them."""

from argparse import ArgumentTypeError, Namespace

from django.db.models import QuerySet

from queueops.cli import arguments
from queueops.cli.arguments import Subcommands
from queueops.cli.console import Console, table
from queueops.cli.job_json import SUMMARY, job_summary
from queueops.display import filters
from queueops.display.jobs.visibility import is_visible
from queueops.exceptions import InvalidJob
from queueops.models import Job, Member
from queueops.queries.jobs import long_search
from queueops.queries.jobs.search import Search
from queueops.rules.states import Reason, State
from queueops.store import db


def add_to(subcommands: Subcommands) -> None:
    examples = "--state quarantined", "--state dead --task shop.tasks.charge --json", "--search order_id=48213"
    parser = subcommands.add("jobs", jobs, *examples)
    parser.add_argument("--search", type=_sought, metavar="TEXT", help="in tasks, keys, payloads, meta and errors")
    parser.add_argument("--state", choices=filters.STATES)
    parser.add_argument("--reason", choices=[reason.value for reason in Reason])
    parser.add_argument("--task", type=arguments.name)
    parser.add_argument("--queue", type=arguments.name)
    parser.add_argument("--tenant", type=arguments.tenant)
    parser.add_argument("--batch", type=arguments.job_id, metavar="ID", help="only the members of this batch")
    parser.add_argument("--limit", type=arguments.whole(1, 10**9), default=30, metavar="N", help="(default: 30)")


def narrowed(rows: QuerySet[Job], options: Namespace, *names: str) -> QuerySet[Job]:
    """Filter by those of the named options that were given. Each is named as its column is."""
    return rows.filter(**{name: getattr(options, name) for name in names if getattr(options, name) is not None})


def jobs(options: Namespace, console: Console) -> None:
    """List jobs, newest first.

    --search finds what the dashboard's search finds, the latest change first. It reads jobs until it has --limit
    matches or has looked at them all.
    """
    rows = db.rows(Job).only(*SUMMARY)
    if options.batch is not None:
        if options.search:
            raise InvalidJob("--batch does not go with --search.")
        rows = rows.filter(id__in=db.rows(Member).filter(batch_id=options.batch).values("id"))
    if options.search:
        matches = rows.in_bulk(_matches(options, console)).values()
        found = sorted(matches, key=lambda job: (job.changed_at, job.id), reverse=True)
    else:
        rows = narrowed(rows, options, "state", "reason", "task", "queue", "tenant")
        found = list(rows.order_by("-id")[: options.limit + 1])
    listed = found[: options.limit]
    shown = table([["id", "task", "queue", "state", "attempts", "since"], *map(_row, listed)])
    console.result([job_summary(job) for job in listed], *(shown if listed else ["No job matches."]))
    if len(found) > len(listed):
        which = options.limit if options.search else f"the newest {options.limit}"
        console.warn(f"Only {which} are listed; raise --limit for more.")


def _row(job: Job) -> list[object]:
    return [job.id, job.task, job.queue, state_and_reason(job), f"{job.attempts}/{job.max_attempts}", job.changed_at]


def _sought(text: str) -> str:
    if not 0 < len(text.strip()) <= 255:
        raise ArgumentTypeError("give from 1 to 255 characters")
    return arguments.name(text.strip())


def _matches(options: Namespace, console: Console) -> list[int]:
    states = (State(options.state),) if options.state else tuple(State)
    queue, task, reason = options.queue or "", options.task or "", options.reason or ""
    search = Search(states, is_visible, options.search, queue, task, reason=reason, tenant=options.tenant or "")
    size = options.limit + 1
    if job_id := search.by_id():
        console.warn(f"There is also a job with this id: queueops show {job_id}")
    with console.bar("Searching") as bar:
        progress = long_search.advance(search, size)
        first_step = progress
        while not progress.finished and len(progress.ids) < size:
            bar.update(progress.looked - bar.n)
            progress = long_search.advance(search, size, progress, recheck=False)
    if progress is not first_step:
        console.warn("The search took several steps, so a job that changed meanwhile may be missing.")
    return progress.ids


def state_and_reason(job: Job) -> str:
    return f"{job.state} ({job.reason})" if job.reason else job.state
