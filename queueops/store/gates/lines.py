"""``ordered_by``: only the head of a line may run. Every unfinished job of a line has a ``Place`` in it."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from queueops.models import Place
from queueops.models.schedules import NEVER
from queueops.rules.flow import LINE_HOLD
from queueops.rules.states import FINISHED, STOPPED, State
from queueops.store import db
from queueops.store.gates import rechecks
from queueops.store.gates.base import Deployed, DueJob
from queueops.store.records import Change, JobRow
from queueops.store.vendors.base import Vendor, columns_of

_SWEEP_WINDOW = 200  # places that one round of the sweep reads


class Lines:
    name = "line"

    def __init__(self) -> None:
        self._swept_to = ""

    def subject(self, job: DueJob) -> str | None:
        return flow.line if (flow := job.flow) else None

    def hold(self, subject: str) -> str:
        return LINE_HOLD

    def would_hold(self, tx: Vendor, jobs: Sequence[DueJob]) -> list[bool]:
        lines = [line for job in jobs if (line := self.subject(job))]
        first, held = heads(tx, set(lines)), []
        for position, (job, line) in enumerate(zip(jobs, lines, strict=True)):
            itself = job.id if isinstance(job, JobRow) else -position  # A request has no id yet.
            held.append(first.setdefault(line, itself) != itself)
        return held

    def refuse(self, tx: Vendor, candidates: Sequence[JobRow]) -> list[bool]:
        return self.would_hold(tx, candidates)

    def release(self, tx: Vendor, changes: Sequence[Change]) -> list[JobRow]:
        left, joined, started, idle = {}, [], [], {}
        doubtful = set()
        for change in changes:
            job, state = change.job, change.values.get("state")
            line = self.subject(job)
            new_line = self.subject(change.after) if "flow_json" in change.values else line
            if line and (state in FINISHED or new_line != line):
                left[job.id] = line
                if job.state != State.RUNNING:  # The job behind it may be leaving at this very moment.
                    doubtful.add(line)
            if new_line and new_line != line:
                joined.append((job.id, new_line, _idle_until(change.after)))
            elif line and state == State.RUNNING:
                started.append(job.id)
            elif line and state == State.BLOCKED and change.values.get("limit_key") == LINE_HOLD:
                doubtful.add(line)
            if line and job.id not in left and _changes_idleness(change, tx.now):
                idle[job.id] = {"idle_until": _idle_until(change.after)}
        tx.delete(Place, [*left, *(job_id for job_id, *_ in joined)])
        join(tx, joined)
        tx.update(Place, {job_id: {"position": Place.STARTED} for job_id in started})
        tx.update(Place, idle)
        rechecks.add_now(tx, self.name, doubtful)
        return self._lock_heads(tx, set(left.values()))

    def recheck(self, tx: Vendor, subjects: Collection[str], deployed: Deployed) -> list[JobRow]:
        return self._lock_heads(tx, subjects)

    def _lock_heads(self, tx: Vendor, lines: Collection[str]) -> list[JobRow]:
        """Returns those that their line still holds.

        The lock also proves that nobody is finishing one of the others. So whoever does will see the jobs behind it.
        """
        first = heads(tx, lines)
        locked = tx.lock_jobs(first.values(), wait=False)
        busy = tx.existing_jobs(set(first.values()) - locked.keys())
        # Somebody has deleted these jobs, or has finished them with a release that knows no lines.
        gone = [i for i in first.values() if i not in busy and (i not in locked or locked[i].state in FINISHED)]
        tx.delete(Place, gone)
        waits = dict.fromkeys(gone, 0) | dict.fromkeys(busy, rechecks.WHILE_LOCKED)
        rechecks.add(tx, self.name, {line: tx.now + waits[head] for line, head in first.items() if head in waits})
        return [job for job in locked.values() if job.state == State.BLOCKED and job.limit_key == LINE_HOLD]

    def stranded(self, deployed: Deployed) -> Iterator[list[str]]:
        """Rechecks leave no line stranded, short of a change from outside. So a round looks at only a few."""
        with db.read() as tx:
            sql = f"SELECT line FROM queueops_place WHERE line > %s ORDER BY line LIMIT {_SWEEP_WINDOW}"
            lines = [line for (line,) in tx.fetch(sql, [self._swept_to])]
            self._swept_to = lines[-1] if len(lines) == _SWEEP_WINDOW else ""
            first = heads(tx, set(lines))
            sql = f"SELECT id, state, limit_key FROM {tx.jobs('')} WHERE id {tx.IN_IDS}"
            rows = tx.fetch(sql, [tx.ids(first.values())]) if first else ()
        well = {i for i, state, key in rows if state not in FINISHED and (state, key) != (State.BLOCKED, LINE_HOLD)}
        yield [line for line, head in first.items() if head not in well]


def heads(tx: Vendor, lines: Collection[str]) -> dict[str, int]:
    """The id of the first job of each line that has any."""
    sql = "SELECT id FROM queueops_place WHERE line = %s ORDER BY position, id LIMIT 1"
    found = tx.fetch_each(sql, [(line,) for line in lines])
    return {line: rows[0][0] for line, rows in zip(lines, found, strict=True) if rows}


def join(tx: Vendor, jobs: Iterable[tuple[int, str, int | None]]) -> None:
    """Each is a job's id, its line, and until when it is idle."""
    rows = [{"id": job_id, "line": line, "position": job_id, "idle_until": idle} for job_id, line, idle in jobs]
    if rows:
        tx.add(Place, columns_of(rows))


def _changes_idleness(change: Change, now: int) -> bool:
    was_idle = change.job.state in STOPPED or (change.job.state == State.SCHEDULED and change.job.run_after > now)
    return was_idle or change.values.get("state") in (State.SCHEDULED, *STOPPED)


def _idle_until(job: JobRow) -> int | None:
    return NEVER if job.state in STOPPED else job.run_after if job.state == State.SCHEDULED else None
