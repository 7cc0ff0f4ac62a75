"""How many jobs workers could be running now, for an autoscaler. It counts on no worker to have done its chores."""

from collections import Counter
from collections.abc import Collection
from itertools import islice

from django.db.models import Count

from queueops.models import Job, Timer
from queueops.models.timers import TimerKind
from queueops.queries.figures import groups
from queueops.rules.flow import GateName
from queueops.rules.states import State
from queueops.store import db
from queueops.store.flow.gates import backlogs
from queueops.store.vendors.base import Vendor

_AT_ONCE = 1000


def by_queue(paused: Collection[str]) -> Counter[str]:
    """No count has a cap, so this reads one index entry for each job that it counts."""
    with db.read() as tx:
        due = _count(tx, State.READY) + _fallen_due(tx) + _overslept(tx)
        for queue in _waiting_for_any_worker(tx):
            due[queue] = max(due[queue], 1)
        running = _count(tx, State.RUNNING)
    return running + Counter({queue: count for queue, count in due.items() if queue not in paused})


def _count(tx: Vendor, state: State) -> Counter[str]:
    sql = f"SELECT queue, COUNT(*) FROM {tx.jobs(groups.INDEX)} WHERE state = '{state}' GROUP BY queue"
    return Counter(dict(tx.fetch(sql)))


def _fallen_due(tx: Vendor) -> Counter[str]:
    """The scheduled jobs that a worker would have made ready."""
    due = f"SELECT queue FROM {tx.jobs('scheduled')} WHERE state = 'scheduled' AND run_after <= %s ORDER BY run_after"
    # The LIMIT keeps the planner from reading every scheduled job in the order of the queues.
    return Counter(dict(tx.fetch(f"SELECT queue, COUNT(*) FROM ({due} LIMIT {2**62}) due GROUP BY queue", [tx.now])))


def _overslept(tx: Vendor) -> Counter[str]:
    """The suspended jobs whose deadline has passed."""
    subjects = db.rows(Timer).filter(kind=TimerKind.WAKE, at__lte=tx.now).values_list("subject", flat=True)
    job_ids = iter(set(map(int, subjects)))
    found: Counter[str] = Counter()
    while some := list(islice(job_ids, _AT_ONCE)):
        jobs = db.rows(Job).filter(id__in=some, state=State.SUSPENDED, wakes_at__lte=tx.now)
        found.update(dict(jobs.values_list("queue").annotate(Count("id"))))
    return found


def _waiting_for_any_worker(tx: Vendor) -> set[str]:
    """The queues whose blocked jobs may need a live worker to let them through. A second worker would be no help."""
    gates = (GateName.RATE, GateName.KEYS)  # At the others, a job waits for one that is counted, or for a person.
    if any(tx.count("gated", "state = 'blocked' AND gate = %s", [gate.value], 1) for gate in gates):
        return {group.queue for group in groups.find([State.BLOCKED])}
    # A pause that has ended, or a breaker whose probe is due, has a timer that is due.
    keys = db.rows(Timer).filter(kind=TimerKind.PAUSE, at__lte=tx.now).values_list("subject", flat=True)
    return {backlog.queue for backlog in backlogs.of(tx, GateName.PAUSE, set(keys))}
