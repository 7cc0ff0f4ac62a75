"""Jobs that expired before their first start. They are cancelled, and so no list of failures has them."""

from collections import Counter
from datetime import datetime

from queueops.fields import SECOND, from_micros, to_micros
from queueops.queries.problem_kinds import ExpiredJobs
from queueops.rules.states import Reason
from queueops.store import db

MOST_CANCELLED = 2_000  # that are looked at, since no index has the reason
_HOUR = 3600 * SECOND


def in_last_hour(now: datetime) -> ExpiredJobs | None:
    with db.read() as tx:
        cancelled = f"FROM {tx.jobs('recent')} WHERE state = 'cancelled' AND changed_at > %s"
        sql = f"SELECT task, changed_at, reason, worker {cancelled} ORDER BY changed_at DESC LIMIT {MOST_CANCELLED}"
        rows = tx.fetch(sql, [to_micros(now) - _HOUR])
    # One that has had a worker was a dead letter first, and a person has discarded it.
    if not (found := [(task, at) for task, at, reason, worker in rows if reason == Reason.EXPIRED and not worker]):
        return None
    tasks = [task for task, _ in Counter(task for task, _ in found).most_common()]
    return ExpiredJobs(len(found), len(rows) >= MOST_CANCELLED, tasks, since=from_micros(found[-1][1]))
