"""Which worker does the housekeeping.

Workers with the same tasks, queues and settings are a team, and could do each other's chores. The team's newest healthy
worker leads it, since that one has the latest code. Each worker works this out from the registrations, and takes no
lock: every chore is safe to run twice at once, so two leaders for a moment do no harm.

A leader that cannot do a chore leaves its team for a while. It then leads only itself, and the rest get a new leader.
"""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from queueops.conf import config
from queueops.models import Worker
from queueops.queries.workers import JudgedWorker, Status, judged

_ALONE_FOR = 60  # seconds after a chore has failed
_STUCK_AFTER = 5  # seconds in one step of a chore


def team_of(worker: Worker) -> str:
    settings = config()
    channels = sorted(channel.digest for channel in settings.alerts)
    shared = [worker.declares_digest, sorted(worker.queues), channels, settings.keep_completed, settings.keep_keys]
    return _digest(json.dumps(shared))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


class Leadership:
    """The heartbeat's thread calls ``update``. Any thread may use the rest."""

    def __init__(self, *, always_leads: bool) -> None:
        self._always_leads = always_leads
        self.leads = True  # A worker that has just started is its team's newest.
        self.sees_dead_worker = False  # Only a worker on the same machine can prove that another has died.
        self.team_size = 1
        self.on_new_duty: Callable[[], None] = lambda: None
        self._alone_until = 0.0
        self._steps_began: dict[int, float] = {}  # by thread

    def step_aside(self) -> None:
        """This worker could not do a chore, which another may be able to do."""
        self._alone_until = time.monotonic() + _ALONE_FOR

    @contextmanager
    def doing_a_step(self) -> Iterator[None]:
        self._steps_began[threading.get_ident()] = time.monotonic()
        try:
            yield
        finally:
            del self._steps_began[threading.get_ident()]

    def current_team(self, registration: Worker) -> str:
        """The team to put on record: the one that it registered with, or else one of its own."""
        now = time.monotonic()
        is_stuck = any(now - began > _STUCK_AFTER for began in self._steps_began.copy().values())
        if is_stuck or now < self._alone_until:
            return _digest(registration.id)
        return str(registration.team)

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
