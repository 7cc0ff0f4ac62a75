"""prune: do by hand what workers do all the time."""

from argparse import Namespace

from queueops import registry
from queueops.cli.arguments import Subcommands, duration
from queueops.cli.console import Console
from queueops.conf import config
from queueops.display.words import counted, span
from queueops.exceptions import InvalidJob
from queueops.rules.retention import Keeps, also_by, tasks_by_time
from queueops.store import audit, db
from queueops.store.upkeep import prune as store
from queueops.store.upkeep import retention


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("prune", prune, "", "--older-than 12h --dry-run", actor=True)
    parser.add_argument("--older-than", type=duration, metavar="AGE", help="such as 12h (default: KEEP_COMPLETED)")
    parser.add_argument("--dry-run", action="store_true", help="count them, and delete nothing")


def prune(options: Namespace, console: Console) -> None:
    """Delete old completed and cancelled jobs.

    Their events and logs go with them, and their idempotency keys stay for KEEP_KEYS. Dead and quarantined jobs are
    never deleted. A task's own `keep` holds in place of the age.
    """
    age = config().keep_completed if options.older_than is None else options.older_than
    here = {task.name: task.declared_options() for task in registry.available_tasks()}
    keeps = also_by(retention.current(), here, age)
    if age is None and not tasks_by_time(keeps):
        raise InvalidJob("KEEP_COMPLETED is None, which keeps jobs for ever. Say which to delete with --older-than.")
    matched, deleted, which = store.count(age, keeps), 0, _which(age, keeps)
    if options.dry_run:
        console.result({"matched": matched, "deleted": 0}, f"Would delete {counted(matched, 'job')} {which}.")
        return
    with console.bar("Pruning", matched) as bar:
        for more in store.prune(age, keeps=keeps):
            deleted += more
            bar.update(more)
            db.breathe()
    for _ in store.prune_summaries():
        db.breathe()
    if deleted:
        audit.record_now(options.actor, "prune", f"{counted(deleted, 'job')} {which}")
    console.result({"matched": matched, "deleted": deleted}, f"Deleted {counted(deleted, 'job')} {which}.")


def _which(age: float | None, keeps: Keeps) -> str:
    if age is None:
        return "that had outlived their task's keep"
    old = f"that finished more than {span(age)} ago"
    return f"{old}, or as their own keep says for {counted(len(keeps), 'task')}" if keeps else old
