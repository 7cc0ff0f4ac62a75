"""enqueue: one job from the command line, or many from a file."""

import difflib
import re
from argparse import ArgumentTypeError, Namespace
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, BinaryIO

from tqdm import tqdm

from queueops import api, registry
from queueops.cli import payloads
from queueops.cli.arguments import Subcommands, encoding, when
from queueops.cli.console import Console
from queueops.cli.job_json import job_summary
from queueops.declare import Task
from queueops.display.flow import key_of_pruned, merged_into
from queueops.display.words import counted
from queueops.exceptions import InvalidJob
from queueops.models import Job
from queueops.queries.jobs.events import has_merges
from queueops.rules.options import queue_name_warning
from queueops.rules.requests import Request
from queueops.store import audit, db
from queueops.store.jobs import enqueue as store
from queueops.store.vendors.base import Vendor

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add(
        "enqueue",
        enqueue,
        """shop.tasks.charge '{"order_id": 42}' --key charge:42""",
        "shop.tasks.charge --file orders.jsonl --key 'charge:{order_id}'",
        "shop.tasks.charge --file - --run-after 2h < orders.json",
        actor=True,
    )
    parser.add_argument("task", metavar="TASK", help="the task's name, by default module.function")
    # With nargs="?", Python 3.11 would not find it after an option.
    parser.add_argument("kwargs", metavar="[JSON]", help="its keyword arguments, as a JSON object").required = False
    parser.add_argument("--file", help="JSON Lines or a JSON array, one object per job; - reads standard input")
    parser.add_argument("--encoding", type=encoding, help="the file's, if it is not UTF-8, UTF-16 or UTF-32")
    parser.add_argument("--key", help="an idempotency key; with --file, a pattern in which {name} is that argument")
    parser.add_argument("--queue", help="in place of the task's queue")
    parser.add_argument("--priority", type=int, metavar="N", help="from -100 to 100; higher goes first")
    parser.add_argument("--run-after", type=when, metavar="WHEN", help="a delay (15m) or a time (2030-01-31T09:00Z)")
    parser.add_argument("--max-attempts", type=int, metavar="N", help="in place of the task's limit")
    parser.add_argument("--tenant", help="whose job it is")
    parser.add_argument("--meta", type=_meta, metavar="JSON", help="a JSON object for middleware and context.meta")
    parser.add_argument("--note", default="", help="why, for the job's timeline")


def enqueue(options: Namespace, console: Console) -> None:
    """Add a job, or one for each object in a file.

    A file is all or nothing: it is checked in full before the first job is stored, and a mistake is reported with
    its line. With --key, running the same command again adds no second job.
    """
    if options.kwargs == "-" and options.file is None:
        options.kwargs, options.file = None, "-"
    if options.kwargs is not None and options.file is not None:
        raise InvalidJob("Give the arguments either as JSON or with --file, not both.")
    task = api.get_task(options.task).using(
        queue_name=options.queue,
        priority=options.priority,
        run_after=options.run_after,
        max_attempts=options.max_attempts,
        tenant=options.tenant,
        meta=options.meta,
    )
    if options.file is None:
        _one(task, options, console)
    else:
        _many(task, options, console)
    if warning := queue_name_warning(task.queue_name):
        console.warn(warning)
    if task.func is None:
        close = difflib.get_close_matches(task.name, [known.name for known in registry.available_tasks()], n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        console.warn(f"No task named {task.name} is known here; its jobs end dead unless a worker has it.{hint}")
        if modules := [failure.module for failure in registry.import_failures()]:
            console.warn(f"It may be in a module that does not import here: {', '.join(modules)}.")


def _one(task: Task[..., Any], options: Namespace, console: Console) -> None:
    try:
        kwargs = {} if options.kwargs is None else payloads.parse(options.kwargs)
    except payloads.BadPayload as error:
        hint = f"Put JSON in single quotes, as in '{payloads.EXAMPLE}'; a file goes after --file."
        raise InvalidJob(f"Cannot read the arguments: {error.problem}. {hint}") from error
    job, merged = _store(task.using(key=options.key).request((), kwargs), options.actor, options.note)
    said = merged_into(job) if merged else f"Job {job.id} is {job.state}: {job.task} on queue {job.queue}."
    if job.pruned:
        said = key_of_pruned(job)
    console.result(job_summary(job) | {"merged": merged, "pruned": job.pruned}, said)


@db.write
def _store(tx: Vendor, request: Request, actor: str, note: str) -> tuple[Job, bool]:
    """The job, and whether it was waiting already. Changing such a job's arguments goes on the record."""
    job = store.enqueue(request, actor=actor, note=note)
    if merged := request.key is None and has_merges(job.id):
        audit.record(tx, actor, "enqueue", job.task, f"Merged into the waiting job. {note}".strip(), job.id)
    return job, merged


def _many(task: Task[..., Any], options: Namespace, console: Console) -> None:
    if options.key is not None and not PLACEHOLDER.search(options.key):
        raise InvalidJob("With --file, each job needs its own key: name an argument, as in --key 'order:{order_id}'.")
    with console.bar("Storing") as storing, closing(_from_file(task, options, console, storing)) as requests:
        ids = api.enqueue_many(requests, actor=options.actor, note=options.note, on_stored=storing.update)
    if not ids:
        console.warn("The input is empty. If it is an export, check that the export worked.")
    kept = " Where a key already had a job, that job was kept." if options.key else ""
    count = len(set(ids))
    said = f"Enqueued {counted(count, 'job')} of {task.name}.{kept}"
    if ids and task.options.get("unique"):
        stored = f"Stored {counted(len(ids), 'enqueue')} of {task.name} in {counted(count, 'job')}."
        said = f"{stored} Where a value already had a waiting job, the enqueue was merged into it."
    console.result({"count": count, "ids": ids}, said)


def _from_file(task: Task[..., Any], options: Namespace, console: Console, storing: "tqdm[Any]") -> Generator[Request]:
    """Once the whole file has been checked, the bar for ``storing`` is given its total."""
    try:
        with payloads.opened(options.file) as stream, console.bar("Checking", position=0) as checking:
            for request in _requests(task, stream, options):
                checking.update()
                yield request
            storing.total = checking.n
            storing.unpause()
    except payloads.BadPayload as error:
        source, stop = payloads.source_name(options.file), "" if error.problem.endswith("?") else "."
        raise InvalidJob(f"{source}, {str(error).rstrip('.')}{stop} No job was enqueued.") from error


def _requests(task: Task[..., Any], stream: BinaryIO, options: Namespace) -> Iterator[Request]:
    for line, kwargs in payloads.read(stream, options.encoding):
        try:
            keyed = task.using(key=_fill(options.key, kwargs)) if options.key else task
            yield keyed.request((), kwargs)
        except InvalidJob as error:
            raise payloads.BadPayload(line, str(error)) from error


def _fill(pattern: str, kwargs: dict[str, Any]) -> str:
    def value(match: re.Match[str]) -> str:
        if type(found := kwargs.get(match[1])) not in (str, int):
            raise InvalidJob(f"--key needs {match[1]!r} to be a string or a whole number, but it is {found!r}.")
        return str(found)

    return PLACEHOLDER.sub(value, pattern)


def _meta(text: str) -> dict[str, Any]:
    try:
        return payloads.parse(text)
    except payloads.BadPayload as error:
        raise ArgumentTypeError(error.problem) from None
