"""The tenants with the largest backlog, the longest wait and the most failing jobs.

A ranking from a sample could miss the very tenant that matters. So this reads every job that is due or failing.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Count, Min, QuerySet

from queueops.models import Job
from queueops.queries.clock import seconds_between
from queueops.rules.states import FINISHED, State
from queueops.store import db


@dataclass
class Load:
    """What one tenant has in the queue."""

    tenant: str = ""
    backlog: int = 0  # ready, blocked, or due and still scheduled
    oldest_wait: float = 0  # as in oldest_wait.py
    failing: int = 0  # retrying, dead or quarantined


@dataclass(frozen=True)
class Rankings:
    backlog: list[Load]
    oldest_wait: list[Load]
    failing: list[Load]


def rank(now: datetime, size: int) -> Rankings:
    loads = _loads(now)
    return Rankings(
        backlog=_highest(loads, size, lambda load: load.backlog),
        oldest_wait=_highest(loads, size, lambda load: load.oldest_wait),
        failing=_highest(loads, size, lambda load: load.failing),
    )


def _loads(now: datetime) -> list[Load]:
    loads: defaultdict[str, Load] = defaultdict(Load)
    ready = _by_tenant(state=State.READY).annotate(Min("changed_at"))
    overdue = _by_tenant(state=State.SCHEDULED, run_after__lte=now).annotate(Min("run_after"))
    for tenant, count, since in [*ready, *overdue]:
        load = loads[tenant]
        load.backlog += count
        load.oldest_wait = max(load.oldest_wait, seconds_between(since, now))
    for tenant, count in _by_tenant(state=State.BLOCKED):
        loads[tenant].backlog += count
    unfinished = [state for state in State if state not in FINISHED]
    for tenant, count in _by_tenant(state__in=unfinished, cause__isnull=False):
        loads[tenant].failing = count
    for tenant, load in loads.items():
        load.tenant = tenant
    return [loads[tenant] for tenant in sorted(loads)]


def _by_tenant(**conditions: object) -> "QuerySet[Job, Any]":
    return db.rows(Job).filter(**conditions).exclude(tenant="").values_list("tenant").annotate(Count("id"))


def _highest(loads: Iterable[Load], size: int, figure: Callable[[Load], float]) -> list[Load]:
    return heapq.nlargest(size, filter(figure, loads), key=figure)
