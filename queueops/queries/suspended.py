"""How many of the scheduled jobs are suspended. No index has the reason, so it is read from a bounded number."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from django.db.models import Count

from queueops.models import Job
from queueops.models.schedules import NEVER
from queueops.queries import groups
from queueops.queries.counts import GroupCount, Size
from queueops.queries.groups import QueueTask
from queueops.rules.states import Reason, State
from queueops.store import db

_COUNT = f"COUNT(CASE WHEN reason = '{Reason.SUSPENDED}' THEN 1 END)"


class Split(NamedTuple):
    suspended: Size
    others: Size  # delayed or retrying


def split(cap: int) -> Split:
    """Those without a deadline are counted apart, so that however many they are, they hide no delayed job."""
    with db.read() as tx:
        scheduled = f"FROM {tx.jobs('scheduled')} WHERE state = 'scheduled' AND run_after"
        first = f"ORDER BY run_after LIMIT {cap:d}"
        endless = f"SELECT COUNT(*) FROM (SELECT 1 {scheduled} >= {NEVER} {first}) endless"
        sql = f"SELECT ({endless}), COUNT(*), {_COUNT} FROM (SELECT reason {scheduled} < {NEVER} {first}) timed"
        [(without_deadline, timed, with_deadline)] = tx.fetch(sql)
    suspended = Size(without_deadline + with_deadline, max(without_deadline, timed) >= cap)
    return Split(suspended, Size(timed - with_deadline, timed >= cap))


def among(counted: Sequence[GroupCount]) -> dict[QueueTask, int]:
    """Of the scheduled jobs that one call of ``counts.by_group`` has counted."""
    sizes = {each.group.names: each.count for each in counted if each.group.state is State.SCHEDULED}
    found = _count_each("queue = %s AND task = %s ORDER BY changed_at", list(sizes), max(sizes.values(), default=0))
    return {names: min(number, sizes[names]) for names, number in zip(sizes, found, strict=True)}


def by_queue(queues: Collection[str], cap: int) -> dict[str, int]:
    """Among the first ``cap`` scheduled jobs of each."""
    found = _count_each("queue = %s ORDER BY task, changed_at", [(queue,) for queue in queues], cap)
    return dict(zip(queues, found, strict=True))


def exact_by_queue() -> dict[str, int]:
    """It takes longer as the scheduled jobs grow."""
    found = db.rows(Job).filter(state=State.SCHEDULED, reason=Reason.SUSPENDED)
    return dict(found.values_list("queue").annotate(Count("id")))


def _count_each(where: str, each: Sequence[Sequence[str]], cap: int) -> list[int]:
    if not each:
        return []
    with db.read() as tx:
        first = f"SELECT reason FROM {tx.jobs(groups.INDEX)} WHERE state = 'scheduled' AND {where} LIMIT {cap:d}"
        return [int(number) for [(number,)] in tx.fetch_each(f"SELECT {_COUNT} FROM ({first}) counted", each)]
