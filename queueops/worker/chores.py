"""The housekeeping that every worker shares. Each chore does one short batch, so heartbeats go on between them."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from queueops import identity, registry
from queueops.conf import config
from queueops.exceptions import InvalidJob
from queueops.store import limits, prune, recovery, schedules

logger = logging.getLogger("queueops.worker")


@dataclass
class Chore:
    """``work`` returns True when it has more to do."""

    work: Callable[[], bool | None]
    every: float
    due: float = 0
    unfinished: bool = False

    def run_if_due(self, now: float) -> bool:
        if now < self.due:
            return False
        self.due = now + self.every  # first, so that a chore that keeps failing cannot crowd out the rest
        started = time.monotonic()
        self.unfinished = bool(self.work())
        if self.unfinished:
            self.due = 2 * time.monotonic() - started  # as long a pause as it took: other writers need their turn
        return True


def recover(actor: str) -> bool:
    recovered = recovery.recover(actor, identity.judge)
    for job in recovered:
        logger.warning("Job %s %s was recovered and is now %s. %s", job.job_id, job.task, job.state, job.why)
    return len(recovered) == recovery.BATCH


def declare_schedules() -> None:
    tasks = registry.all_tasks()
    crons = {task.name: cron for task in tasks if (cron := task.cron)}
    schedules.declare(crons, without=[task.name for task in tasks if task.name not in crons])


def fire_schedules(actor: str) -> bool:
    due = [(row, task) for row in schedules.due() if (task := registry.find(row.task)) and task.cron]
    fired = 0
    for row, task in due[:50]:
        try:
            fired += bool(schedules.fire(row, task.prepare(), actor))
        except InvalidJob as error:
            logger.error("The schedule of %s cannot enqueue its job: %s", row.task, error)
    return fired > 0 and len(due) > 50


def prune_jobs() -> bool:
    keep = config().keep_completed
    return keep is not None and prune.prune(keep) == prune.BATCH


class LimitSweep:
    def __init__(self) -> None:
        self._after = ""

    def __call__(self) -> None:
        self._after = limits.sweep(self._after)
