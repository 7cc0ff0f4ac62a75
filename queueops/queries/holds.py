"""What holds jobs back: each line, rate and limit that has blocked jobs. Every read is bounded."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from queueops.fields import from_micros
from queueops.models import Job
from queueops.models.schedules import NEVER
from queueops.queries import blocked, lines
from queueops.queries.blocked import Blocked
from queueops.queries.counts import Size
from queueops.queries.lines import Head
from queueops.queries.snapshot import Snapshot
from queueops.rules.flow import LINE_HOLD
from queueops.rules.states import State
from queueops.store import db
from queueops.store.gates import backlogs

_MOST_PROBED = 200  # keys, and as many lines
CAP = lines.CAP


class _Name(NamedTuple):
    key: str
    line: str = ""


class _Oldest(NamedTuple):
    since: int
    job_id: int


@dataclass(frozen=True)
class Hold:
    key: str  # the `limit_key` of its jobs
    oldest: Job  # the one that has been held for longest
    since: datetime
    size: Size  # For a line, all the jobs behind its head, whether they are due or not.
    head: Head | None  # of a line


@dataclass(frozen=True)
class Holds:
    listed: list[Hold]  # the longest wait first
    found: int
    complete: bool  # If not, there may be others, and they may have waited longer than some of these.


def read(snapshot: Snapshot, most: int) -> Holds:
    found: dict[_Name, _Oldest] = {}
    with db.read():
        oldest = blocked.oldest()
        _add_holds_of(found, oldest)
        complete = len(oldest) < blocked.MOST_OLDEST
        if not complete:  # A few holds may have all of the oldest jobs, so the others are sought by name.
            has_all_keys, has_all_lines = _probe_keys(found), _probe_lines(found)
            complete = has_all_keys and has_all_lines
        names = sorted(found, key=found.__getitem__)[:most]
        in_line = [name.line for name in names if name.line]
        heads = {line: ids[0] for line, ids in lines.first_ids(in_line, 1).items()}
        line_sizes = lines.behind_heads(in_line)
        key_sizes = blocked.sizes([name.key for name in names if not name.line], CAP)
        jobs = blocked.jobs([*heads.values(), *(found[name].job_id for name in names)])
    listed = []
    for name in names:
        job, head = jobs.get(found[name].job_id), jobs.get(heads.get(name.line, 0))
        size = line_sizes[name.line] if name.line else key_sizes[name.key]
        if job and size.number and (head or not name.line):  # Otherwise it has emptied this moment.
            since = from_micros(found[name].since)
            listed.append(Hold(name.key, job, since, size, lines.head_of(head, snapshot) if head else None))
    return Holds(listed, len(found) - len(names) + len(listed), complete)


def _add_holds_of(found: dict[_Name, _Oldest], jobs: list[Blocked]) -> None:
    for job in jobs:
        found.setdefault(_Name(job.key, job.line or ""), _Oldest(job.since, job.id))


def _probe_keys(found: dict[_Name, _Oldest]) -> bool:
    """Add rates and limits, each with its next job. Returns whether that was all of them."""
    with db.read() as tx:
        keys = list(islice(tx.distinct("limited", State.BLOCKED, "limit_key"), _MOST_PROBED))
        new = [(key,) for key in keys if key != LINE_HOLD and _Name(key) not in found]
        sql = f"SELECT {blocked.COLUMNS} {backlogs.under_key(tx)} {blocked.KEY_ORDER} LIMIT 1"
        _add_holds_of(found, [Blocked(*row) for rows in tx.fetch_each(sql, new) for row in rows])
    return len(keys) < _MOST_PROBED


def _probe_lines(found: dict[_Name, _Oldest]) -> bool:
    """Add lines, those that need a person among them. Returns whether that was all of them."""
    if not blocked.sizes([LINE_HOLD], 1)[LINE_HOLD].number:
        return True
    names = lines.names(_MOST_PROBED)
    complete = len(names) < _MOST_PROBED
    if not complete:
        names += lines.with_idle_job(NEVER, NEVER)[0]
    for name, front in lines.fronts({name for name in names if _Name(LINE_HOLD, name) not in found}).items():
        if held := [_Oldest(each.changed_at, each.id) for each in front[1:] if each.state == State.BLOCKED]:
            found[_Name(LINE_HOLD, name)] = min(held)
        elif len(front) == lines.FRONT:
            complete = False
    return complete
