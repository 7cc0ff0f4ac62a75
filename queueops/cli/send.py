"""send: give a job the value that its workflow waits for."""

from argparse import Namespace
from typing import Any

from django.core.management.base import CommandError

from queueops.cli import arguments, payloads
from queueops.cli.arguments import Subcommands
from queueops.cli.console import Console, Exit
from queueops.cli.job_json import job_summary
from queueops.display.jobs.shown import ShownJob
from queueops.exceptions import InvalidJob, InvalidTransition
from queueops.models import Job, Step
from queueops.rules.workflows import StepKind
from queueops.store import db
from queueops.store.steps import sending


def add_to(subcommands: Subcommands) -> None:
    examples = """42 approval '{"by": "finance"}' --note 'agreed by phone'""", "42 quote --file quote.json"
    parser = subcommands.add("send", send, *examples, actor=True)
    parser.add_argument("id", type=arguments.job_id, metavar="ID")
    parser.add_argument("name", type=arguments.name, metavar="NAME", help="the name that the job gives to receive()")
    # With nargs="?", Python 3.11 would not find it after an option.
    parser.add_argument("value", metavar="[JSON]", help="any JSON value").required = False
    parser.add_argument("--file", help="a file that holds the value; - reads standard input")
    parser.add_argument("--encoding", type=arguments.encoding, help="the file's, if it is not UTF-8, UTF-16 or UTF-32")
    parser.add_argument("--correct", action="store_true", help="replace a value that the job has failed on")
    parser.add_argument("--note", default="", help="why, for the job's timeline")


def send(options: Namespace, console: Console) -> None:
    """Send a job the value that its context.receive(NAME) returns.

    The value may come before the job asks for it. Sending the same value again changes nothing. Another value is
    refused, and so is one that comes after the timeout.
    """
    value, name = _value(options), options.name
    if (waiting := db.rows(Job).filter(id=options.id).first()) and ShownJob(waiting).awaits == name:
        name = waiting.awaits  # It was copied from where a secret in it is masked.
    step = db.rows(Step).filter(job_id=options.id, name=name).first()
    try:
        job = (sending.correct if options.correct else sending.send_by_hand)(
            options.id, name, value, actor=options.actor, note=options.note
        )
    except InvalidTransition as error:
        if db.rows(Job).filter(id=options.id).exists():
            raise
        raise CommandError(str(error), returncode=Exit.NOT_FOUND) from error
    repeated = bool(step and step.result_json is not None) and not options.correct
    name = ShownJob(job).text(name)
    if options.correct:
        said = f"Corrected {name!r}. Job {job.id} is still {job.state}."
    elif repeated:
        said = f"Job {job.id} already has this value for {name!r}; nothing was changed."
    elif step:
        said = f"Sent {name!r} to job {job.id}, which is now {job.state}."
    else:
        said = f"Sent {name!r} to job {job.id}, which has not asked for it yet. It is kept until it does."
    console.result(job_summary(job) | {"repeated": repeated, "early": step is None}, said)
    # A misspelt name would leave the job waiting, and the operator believing otherwise.
    if job.suspended and db.rows(Step).filter(job_id=job.id, name=job.awaits, kind=StepKind.RECEIVE).exists():
        console.warn(f"Job {job.id} is still waiting for a value named {ShownJob(job).awaits!r}.")


def _value(options: Namespace) -> Any:
    if options.file is not None and options.value is not None:
        raise InvalidJob("Give the value either as JSON or with --file, not both.")
    if options.file is None and options.value is None:  # What has been sent cannot be taken back.
        raise InvalidJob("Give the value as JSON or with --file. If the job needs none, send null.")
    if options.file is None and options.encoding:
        raise InvalidJob("--encoding goes with --file.")
    if options.file is not None:
        return _from_file(options.file, options.encoding)
    try:
        return payloads.parse_value(options.value)
    except payloads.BadPayload as error:
        hint = """A string needs its own quotes, as in '"yes"'; a file goes after --file."""
        raise InvalidJob(f"Cannot read the value: {error.problem}. {hint}") from error


def _from_file(path: str, encoding: str | None) -> Any:
    try:
        with payloads.opened(path) as stream:
            return payloads.read_value(stream, encoding)
    except payloads.BadPayload as error:
        raise InvalidJob(f"{payloads.source_name(path)}, {error}. Nothing was sent.") from error
