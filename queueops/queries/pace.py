"""How flow control slows the draining of a task's backlog, judged by the job that it has held for longest."""

from collections.abc import Iterable
from typing import NamedTuple

from queueops.queries import blocked, groups, lines
from queueops.queries.blocked import Blocked
from queueops.queries.counts import GroupCount
from queueops.queries.groups import QueueTask
from queueops.rules.flow import decode
from queueops.rules.states import STOPPED, State
from queueops.store import db

_CAP = 1_000  # jobs that are counted under one value of rate_by


class Pace(NamedTuple):
    held: int  # blocked jobs
    stuck: bool  # Some of them are behind a head that needs a person.
    least_seconds: float  # that a rate takes to let them through


def read(counted: Iterable[GroupCount]) -> dict[QueueTask, Pace]:
    """For each group of blocked jobs that has a line or a rate."""
    sizes = {each.group.names: each.count for each in counted if each.group.state is State.BLOCKED}
    if not sizes:
        return {}
    with db.read() as tx:
        where = "state = 'blocked' AND queue = %s AND task = %s ORDER BY changed_at, id LIMIT 1"
        found = tx.fetch_each(f"SELECT {blocked.COLUMNS} FROM {tx.jobs(groups.INDEX)} WHERE {where}", list(sizes))
        oldest = {names: Blocked(*rows[0]) for names, rows in zip(sizes, found, strict=True) if rows}
        fronts = lines.fronts({job.line for job in oldest.values() if job.line}, 1)
        paces = {}
        for names, job in oldest.items():
            if not job.flow_json or not ((flow := decode(job.flow_json)).line or flow.rate):
                continue
            front, least = fronts.get(job.line or ""), 0
            if rate := flow.rate:
                sharing = sizes[names] if rate.value is None else blocked.sizes([rate.hold], _CAP)[rate.hold].number
                least = max(sharing - 1, 0) // rate.size * rate.seconds
            paces[names] = Pace(sizes[names], bool(front and front[0].state in STOPPED), least)
    return paces
