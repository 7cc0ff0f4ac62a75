"""Bring a backup back into service. Any job that it holds as unfinished may have run since, so none runs unasked."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from django.db import DatabaseError, connections
from django.db.backends.sqlite3.base import DatabaseWrapper
from django.db.migrations.executor import MigrationExecutor
from django.db.models import Count, Exists, OuterRef, QuerySet, Subquery

from queueops.models import Batch, Event, Job, Worker
from queueops.rules.states import FINISHED, Kind, Reason, State
from queueops.rules.text import storable
from queueops.rules.workflows import BatchAction
from queueops.store import audit, db, transitions, workers
from queueops.store.operator import bulk_actions
from queueops.store.records import Change, JobRow, NewEvent
from queueops.store.schedules import ticks
from queueops.store.upkeep import alerts, origin
from queueops.store.upkeep.backup import DRAFT_SUFFIX, MARK, BackupError, Progress, checksum, damage, new_file
from queueops.store.vendors.base import Vendor
from queueops.store.workers import Judge

_AT_ONCE = 1000
# Quarantined jobs first, so that none is taken twice; then blocked ones, before the others make room for them.
_ORDER = (State.QUARANTINED, State.BLOCKED, State.READY, State.RUNNING, State.SCHEDULED, State.SUSPENDED, State.DEAD)


@dataclass(frozen=True)
class Quarantined:
    """The jobs of one task that were in one state."""

    task: str
    was: str
    count: int


@dataclass(frozen=True)
class Restored:
    taken_at: str
    quarantined: list[Quarantined]


def restore(
    source: Path, destination: Path, *, actor: str = "", progress: Progress = lambda done, total: None
) -> Restored:
    """Build a new SQLite file from a backup. The live database is not opened, and the source is only copied."""
    if connections[db.alias()].vendor != "sqlite":
        raise BackupError(
            "This command restores SQLite only. Use your database's own tools, then run `queueops after-restore`."
        )
    with new_file(destination) as draft:
        _copy(source, draft, progress)
        taken_at = _verify(source, draft, progress)
        try:
            with _as_queue_database(draft):
                _migrate()
                quarantined = _quarantine(actor, f"the backup of {taken_at}")
                origin.mark()
        except DatabaseError as error:
            raise BackupError(f"Could not restore {source} to {destination}: {error}.") from error
    return Restored(taken_at, quarantined)


def after_restore(judge: Judge, *, actor: str = "") -> list[Quarantined]:
    """Do to the live database, restored by other means, what ``restore`` does to its new file."""
    quarantined = _quarantine_unless_in_use(judge, actor)
    origin.mark()
    return quarantined


def unfinished() -> list[Quarantined]:
    jobs = db.rows(Job).exclude(state__in=FINISHED).values_list("task", "state").order_by()
    groups = sorted(jobs.annotate(Count("id")))
    return [Quarantined(task=task, was=state, count=count) for task, state, count in groups]


def held_only_by_restore() -> QuerySet[Job]:
    """The restored jobs, less those that were in quarantine already: each of them still needs a look of its own."""
    before = db.rows(Event).filter(job=OuterRef("job"), id__lt=OuterRef("id")).exclude(state="").order_by("-id")
    restores = db.rows(Event).filter(job=OuterRef("id"), kind=Kind.RESTORED)
    from_quarantine = restores.alias(was=Subquery(before.values("state")[:1])).filter(was=State.QUARANTINED)
    return db.rows(Job).filter(~Exists(from_quarantine), state=State.QUARANTINED, reason=Reason.RESTORED)


def require_no_worker(judge: Judge) -> None:
    alive = workers.possibly_alive(db.rows(Worker), judge)
    if alive:
        raise BackupError(
            f"{alive[0]} Stop every worker first. One on another machine counts as stopped once its heartbeat has "
            "expired."
        )


@db.write
def _quarantine_unless_in_use(tx: Vendor, judge: Judge, actor: str) -> list[Quarantined]:
    require_no_worker(judge)
    return _quarantine(actor, "a backup")


@db.write
def _quarantine(tx: Vendor, actor: str, backup: str) -> list[Quarantined]:
    bulk_actions.abandon_all(actor, f"The database was restored from {backup}. The action may have gone further since.")
    # A batch's retry is abandoned for the same reason. Its cancel goes on, since that can start nothing.
    db.rows(Batch).filter(action=BatchAction.RETRY).exclude(action_after=None).update(action_after=None)
    found = unfinished()
    changed = 0
    for state in _ORDER:
        changed += _quarantine_jobs(tx, state, actor, backup)
    db.rows(Worker).delete()
    ticks.resume_from_now()
    alerts.forget_all()
    audit.record(tx, actor, "restore", f"{changed} unfinished jobs quarantined", f"Restored from {backup}.")
    return found


def _quarantine_jobs(tx: Vendor, state: State, actor: str, backup: str) -> int:
    """Quarantine every job that is in this state, and return how many there were."""
    ids = list(db.rows(Job).filter(state=state).order_by("id").values_list("id", flat=True))
    changed = 0
    for start in range(0, len(ids), _AT_ONCE):
        jobs = tx.lock_jobs(ids[start : start + _AT_ONCE], wait=True).values()
        changes = [_restored(job, tx.now, storable(actor, 255), backup) for job in jobs if job.state == state]
        transitions.apply(tx, changes)
        changed += len(changes)
    return changed


def _restored(job: JobRow, now: int, actor: str, backup: str) -> Change:
    was = f"{job.state} ({job.reason})" if job.reason else job.state
    note = f"It was {was} in {backup}, and may have run since."
    values = {"state": State.QUARANTINED, "reason": Reason.RESTORED, "changed_at": now}
    cleared = {"token": None, "lease_expires_at": None, "cause": None}
    event = NewEvent(
        job.id, now, Kind.RESTORED, state=State.QUARANTINED, reason=Reason.RESTORED, actor=actor, note=note
    )
    return Change(job, values | cleared, event)


def _copy(source: Path, draft: Path, progress: Progress) -> None:
    if source.name.endswith(DRAFT_SUFFIX):
        raise BackupError(f"{source} is what an interrupted backup or restore left behind. Delete it.")
    try:
        original = source.open("rb")
    except OSError as error:
        raise BackupError(f"Cannot read {source}: {error.strerror}.") from error
    with original, draft.open("wb") as copy:
        while chunk := original.read(1 << 20):
            copy.write(chunk)
            progress(copy.tell(), os.fstat(original.fileno()).st_size)


def _verify(source: Path, draft: Path, progress: Progress) -> str:
    """Check that the draft is an undamaged backup, and return when the backup was taken."""
    try:
        with closing(sqlite3.connect(draft)) as copy:
            if not copy.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [MARK]).fetchall():
                raise BackupError(
                    f"{source} is not a backup made by `queueops backup`. If it is a copy of a queueops database "
                    "made by other means, put it in place and run `queueops after-restore`."
                )
            [(taken_at, expected)] = copy.execute(f"SELECT taken_at, checksum FROM {MARK}")
            [(size,)] = copy.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
            problem = "it is cut short" if draft.stat().st_size < size else damage(copy)
            if not problem and checksum(copy, progress) != expected:
                problem = "its contents have changed since it was made"
    except (sqlite3.Error, ValueError) as error:
        problem = str(error)
    if problem:
        raise BackupError(f"{source} is damaged, or is not a backup: {problem}. Nothing was restored.")
    return str(taken_at)


def _migrate() -> None:
    """Migrate the backup, which may be older than the tables that the rest of the restore writes."""
    executor = MigrationExecutor(connections[db.alias()])
    executor.migrate(executor.loader.graph.leaf_nodes("queueops"))


@contextmanager
def _as_queue_database(path: Path) -> Iterator[None]:
    """Make the store, in this thread only, work on another file."""
    alias = db.alias()
    live = connections[alias]
    connections[alias] = DatabaseWrapper({**live.settings_dict, "NAME": str(path), "OPTIONS": {}}, alias)
    try:
        yield
    finally:
        connections[alias].close()
        connections[alias] = live
