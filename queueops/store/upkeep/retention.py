"""Record each task's ``keep``. A registration goes with its worker, and others must not prune that task's jobs then."""

from queueops.conf import config
from queueops.models import Retention
from queueops.rules import retention
from queueops.rules.retention import Keeps
from queueops.store import db, declarations
from queueops.store.vendors.base import Vendor


def current() -> Keeps:
    return _as_declared(_recorded())


def record() -> Keeps:
    """Bring the record in line with what the live workers declare, and return it. Usually that writes nothing."""
    recorded = _recorded()  # First, so that it has no row of a worker that is too new to be among the live ones.
    keeps = _as_declared(recorded)
    if keeps != recorded:
        _write(recorded, keeps)
    return keeps


def _recorded() -> Keeps:
    return dict(db.rows(Retention).values_list("task", "seconds"))


def _as_declared(recorded: Keeps) -> Keeps:
    versions = {each.worker.declares_digest: each.tasks for each in declarations.of_live_workers()}
    return retention.updated(recorded, list(versions.values()), config().keep_completed)


@db.write
def _write(tx: Vendor, recorded: Keeps, keeps: Keeps) -> None:
    rows = db.rows(Retention)
    for task in sorted(recorded.keys() | keeps.keys()):
        if task not in keeps:
            rows.filter(task=task).delete()
        elif task not in recorded:
            rows.bulk_create([Retention(task=task, seconds=keeps[task])], ignore_conflicts=True)
        elif keeps[task] != recorded[task]:
            rows.filter(task=task).update(seconds=keeps[task])
