"""prune: do by hand what workers do all the time."""

from argparse import Namespace

from queueops.cli.arguments import Subcommands, duration
from queueops.cli.console import Console
from queueops.conf import config
from queueops.display.words import counted, span
from queueops.exceptions import InvalidJob
from queueops.store import audit, db
from queueops.store.upkeep import prune as store


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("prune", prune, "", "--older-than 12h --dry-run", actor=True)
    parser.add_argument("--older-than", type=duration, metavar="AGE", help="such as 12h (default: KEEP_COMPLETED)")
    parser.add_argument("--dry-run", action="store_true", help="count them, and delete nothing")


def prune(options: Namespace, console: Console) -> None:
    """Delete old completed and cancelled jobs.

    Their events and logs go with them, and their idempotency keys stay for KEEP_KEYS. Dead and quarantined jobs are
    never deleted.
    """
    age = config().keep_completed if options.older_than is None else options.older_than
    if age is None:
        raise InvalidJob("KEEP_COMPLETED is None, which keeps jobs for ever. Say which to delete with --older-than.")
    matched, deleted, which = store.count(age), 0, f"that finished more than {span(age)} ago"
    if options.dry_run:
        console.result({"matched": matched, "deleted": 0}, f"Would delete {counted(matched, 'job')} {which}.")
        return
    with console.bar("Pruning", matched) as bar:
        for more in store.prune(age):
            deleted += more
            bar.update(more)
            db.breathe()
    for _ in store.prune_summaries():
        db.breathe()
    if deleted:
        audit.record_now(options.actor, "prune", f"{counted(deleted, 'job')} {which}")
    console.result({"matched": matched, "deleted": deleted}, f"Deleted {counted(deleted, 'job')} {which}.")
