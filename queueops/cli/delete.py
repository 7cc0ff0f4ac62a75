"""delete: erase jobs."""

from argparse import Namespace

from django.core.management.base import CommandError
from django.db.models import ProtectedError, RestrictedError

from queueops.cli import arguments
from queueops.cli.arguments import Subcommands
from queueops.cli.console import Console, Exit
from queueops.display.words import counted
from queueops.exceptions import InvalidJob, InvalidTransition
from queueops.models import Job
from queueops.store import db
from queueops.store.jobs import erasure

_MOST_NAMED = 10


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("delete", delete, "42 43 --note 'erasure request'", "--tenant acme --dry-run", actor=True)
    parser.add_argument("ids", type=arguments.job_id_or_alias, nargs="*", metavar="ID")
    parser.add_argument("--tenant", type=arguments.tenant, help="every job of this tenant, besides any ids")
    parser.add_argument("--note", default="", help="why, for the audit log")
    parser.add_argument("--dry-run", action="store_true", help="say what it would delete, and change nothing")


def delete(options: Namespace, console: Console) -> None:
    """Delete jobs for good, with their events, steps, logs, keys and failure hooks.

    An unfinished job is cancelled first. Nothing is deleted if a job is running or quarantined, or is a member of a
    batch whose waiting job is not named too.
    """
    chosen = _chosen(options)
    try:
        ids = sorted(erasure.deletable(chosen))
    except (ProtectedError, RestrictedError) as refusal:
        raise InvalidTransition(f"{refusal.args[0]} Nothing was deleted.") from None
    if missing := sorted(set(options.ids).difference(ids)):
        said = f"There is no job {_some(missing)}. Nothing was deleted."
        raise CommandError(said, returncode=Exit.NOT_FOUND)
    what = counted(len(ids), "job")
    if hooks := sorted(set(ids).difference(chosen)):
        what += f", with the failure hooks among them ({_some(hooks)})"
    batches = erasure.children_left(ids)
    if options.dry_run:
        console.result({"matched": ids}, f"This would delete {what}. Nothing was changed.")
    else:
        erasure.delete(ids, actor=options.actor, note=options.note)
        console.result({"deleted": ids}, f"Deleted {what}.")
    if batches:
        console.warn(
            f"The members of batch {_some(batches)} are jobs of their own, and stay. "
            "A workflow's unfinished children are cancelled. To list them: queueops jobs --batch ID"
        )


def _chosen(options: Namespace) -> list[int]:
    if not (options.ids or options.tenant):
        raise InvalidJob("Name the jobs by id, or with --tenant.")
    if not options.tenant:
        return list(options.ids)
    ids = list(db.rows(Job).filter(tenant=options.tenant).values_list("id", flat=True))
    if not ids:
        raise CommandError(f"The tenant {options.tenant} has no job.", returncode=Exit.NOT_FOUND)
    return [*options.ids, *ids]


def _some(ids: list[int]) -> str:
    more = f" and {len(ids) - _MOST_NAMED:,} more" if len(ids) > _MOST_NAMED else ""
    return ", ".join(map(str, ids[:_MOST_NAMED])) + more
