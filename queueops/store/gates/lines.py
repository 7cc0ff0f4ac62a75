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
_HELD = "held"
_HEAD = "FROM queueops_place p WHERE line = %s ORDER BY position, id LIMIT 1"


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
        # Only a blocked head is locked. This may be a caller's long transaction, and another head may be running.
        held = {
            head: line for line, (head, state) in _heads_with_state(tx, set(left.values())).items() if state == _HELD
        }
        locked = tx.lock_jobs(held, wait=False)
        rechecks.add_now(tx, self.name, doubtful | {line for head, line in held.items() if head not in locked})
        return list(filter(_is_held, locked.values()))

    def recheck(self, tx: Vendor, subjects: Collection[str], deployed: Deployed) -> list[JobRow]:
        """It locks every head, to prove that nobody is finishing it. So whoever does will see the jobs behind it."""
        first = heads(tx, subjects)
        locked = tx.lock_jobs(first.values(), wait=False)
        busy = tx.existing_jobs(set(first.values()) - locked.keys())
        # Somebody has deleted these jobs, or has finished them with a release that knows no lines.
        gone = [i for i in first.values() if i not in busy and (i not in locked or locked[i].state in FINISHED)]
        tx.delete(Place, gone)
        waits = dict.fromkeys(gone, 0) | dict.fromkeys(busy, rechecks.WHILE_LOCKED)
        rechecks.add(tx, self.name, {line: tx.now + waits[head] for line, head in first.items() if head in waits})
        return list(filter(_is_held, locked.values()))

    def stranded(self, deployed: Deployed) -> Iterator[list[str]]:
        """Rechecks leave no line stranded, short of a change from outside. So a round looks at only a few."""
        with db.read() as tx:
            sql = f"SELECT line FROM queueops_place WHERE line > %s ORDER BY line LIMIT {_SWEEP_WINDOW}"
            lines = [line for (line,) in tx.fetch(sql, [self._swept_to])]
            self._swept_to = lines[-1] if len(lines) == _SWEEP_WINDOW else ""
            first = _heads_with_state(tx, set(lines))
        yield [line for line, (_, state) in first.items() if state in (_HELD, None, *FINISHED)]


def heads(tx: Vendor, lines: Collection[str]) -> dict[str, int]:
    """The id of the first job of each line that has any."""
    found = tx.fetch_each(f"SELECT id {_HEAD}", [(line,) for line in lines])
    return {line: rows[0][0] for line, rows in zip(lines, found, strict=True) if rows}


def tails(tx: Vendor, lines: Collection[str]) -> dict[str, int]:
    """The last position in each line that has any job."""
    sql = "SELECT position FROM queueops_place WHERE line = %s ORDER BY position DESC LIMIT 1"
    found = tx.fetch_each(sql, [(line,) for line in lines])
    return {line: rows[0][0] for line, rows in zip(lines, found, strict=True) if rows}


def _heads_with_state(tx: Vendor, lines: Collection[str]) -> dict[str, tuple[int, str | None]]:
    """The state is ``_HELD`` for a head that its line still holds, and None for one that does not exist."""
    state = f"CASE WHEN state = 'blocked' AND limit_key = '{LINE_HOLD}' THEN '{_HELD}' ELSE state END"
    sql = f"SELECT id, (SELECT {state} FROM {tx.jobs('')} WHERE j.id = p.id) {_HEAD}"
    found = tx.fetch_each(sql, [(line,) for line in lines])
    return {line: rows[0] for line, rows in zip(lines, found, strict=True) if rows}


def _is_held(job: JobRow) -> bool:
    return job.state == State.BLOCKED and job.limit_key == LINE_HOLD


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
