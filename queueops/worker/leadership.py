"""Which worker does the housekeeping.

Workers with the same tasks, queues and settings are a team, and could do each other's chores. The team's newest healthy
worker leads it, since that one has the latest code. Each worker works this out from the registrations, and takes no
lock: every chore is safe to run twice at once, so two leaders for a moment do no harm.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from datetime import datetime

from queueops.conf import config
from queueops.models import Worker
from queueops.queries.workers import JudgedWorker, Status, judged


def team_of(worker: Worker) -> str:
    settings = config()
    channels = sorted(channel.digest for channel in settings.alerts)
    shared = [worker.declares_digest, sorted(worker.queues), channels, settings.keep_completed, settings.keep_keys]
    return hashlib.sha256(json.dumps(shared).encode()).hexdigest()[:12]


class Leadership:
    """The heartbeat's thread calls ``update``. Any thread may read the attributes."""

    def __init__(self, *, always_leads: bool) -> None:
        self._always_leads = always_leads
        self.leads = True  # A worker that has just started is its team's newest.
        self.sees_dead_worker = False  # Only a worker on the same machine can prove that another has died.
        self.team_size = 1
        self.on_new_duty: Callable[[], None] = lambda: None

    def update(self, own: Worker, registered: Sequence[Worker], now: datetime) -> None:
        others = [judged(worker, now) for worker in registered if worker.id != own.id]
        teammates = [each.worker for each in others if each.worker.team == own.team and _can_lead(each)]
        team = [own, *teammates]
        leads = self._always_leads or max(team, key=_rank) is own
        sees_dead_worker = any(each.status is Status.DEAD for each in others)
        has_new_duty = (leads and not self.leads) or (sees_dead_worker and not self.sees_dead_worker)
        self.leads = leads
        self.sees_dead_worker = sees_dead_worker
        self.team_size = len(team)
        if has_new_duty:
            self.on_new_duty()


def _can_lead(other: JudgedWorker) -> bool:
    return other.status not in (Status.DEAD, Status.SILENT, Status.UNVERIFIED, Status.LATE)


def _rank(worker: Worker) -> tuple[bool, datetime, str]:
    """A sort key by which the leader is the greatest: not stopping, and then the newest."""
    return not worker.stopping, worker.started_at, worker.id
