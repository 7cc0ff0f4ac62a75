"""The housekeeping that a team's leader does."""

import math
from collections.abc import Callable, Iterator, Sequence

from queueops import identity, registry
from queueops.conf import config
from queueops.store import due
from queueops.store.attempts import recovery
from queueops.store.batches import batch_ends
from queueops.store.flow import missing_keys, pauses
from queueops.store.flow.gates import rates
from queueops.store.jobs import promotion
from queueops.store.jobs.unstarted import Unstarted
from queueops.store.operator import bulk_actions, job_pauses, queues, receipts
from queueops.store.upkeep import prune, rollups
from queueops.worker import final_failures
from queueops.worker.chores import alerting, key_functions
from queueops.worker.chores.key_functions import DeployedLimits
from queueops.worker.chores.maintenance import Chore, Lane
from queueops.worker.chores.schedules import Scheduler
from queueops.worker.leadership import Leadership
from queueops.worker.log import logger

_ROUNDS_PER_BOOKMARK = 120  # Then pruning starts from the oldest job again, which may no longer be needed


def all_chores(
    worker_id: Callable[[], str], served: Sequence[str], limits: DeployedLimits, leadership: Leadership
) -> list[Chore]:
    has_by_functions = any(task.flow_keys.has_functions for task in registry.all_tasks())
    return [
        Chore(Lane.PROMPT, lambda: recover(worker_id()), every=1, also_when=lambda: leadership.sees_dead_worker),
        Chore(Lane.PROMPT, lambda: _noting(due.fire_timers(registry.find)), every=0.5),
        Chore(Lane.PROMPT, promotion.promote_urgent, every=0.5),
        Chore(Lane.PROJECT, Scheduler(worker_id).round, every=Scheduler.EVERY),
        Chore(Lane.PROJECT, lambda: _work_out_keys(served), every=0.25 if has_by_functions else 10),
        Chore(Lane.PROJECT, limits.steps, every=5, also_when=limits.are_pending),
        Chore(Lane.SLOW, repair, every=1),
        Chore(Lane.SLOW, rollups.add_tallies, every=1, while_stopping=True),
        Chore(Lane.SLOW, _advance_bulk_actions, every=1),
        Chore(Lane.SLOW, tidy, every=5),
        Chore(Lane.SLOW, _Pruner().round, every=_prune_every()),
        Chore(Lane.SLOW, rates.prune, every=30),
        Chore(Lane.SLOW, prune.prune_summaries, every=600),
        *alerting.chores(),
    ]


def recover(actor: str) -> Iterator[bool]:
    while recovered := recovery.recover(actor, identity.judge):
        for job in recovered:
            logger.warning("Job %s %s was recovered and is now %s. %s", job.job_id, job.task, job.state, job.why)
            final_failures.note_recovered(job)
        yield True
        if len(recovered) < recovery.AT_ONCE:
            return


def repair() -> Iterator[bool]:
    """The one sweep, for blocked jobs and open batches that nothing else has moved on."""
    yield from promotion.sweep(registry.find)
    yield from pauses.sweep(registry.find)
    yield from batch_ends.sweep()


def _work_out_keys(served: Sequence[str]) -> Iterator[bool]:
    return _noting(missing_keys.work_out(registry.find, served, key_functions.call_with_time_limit))


def _noting(steps: Iterator[list[Unstarted]]) -> Iterator[bool]:
    """Run the steps as a chore, and log and report the jobs that each has ended."""
    for ended in steps:
        final_failures.note_unstarted(ended)
        yield True


def _advance_bulk_actions() -> Iterator[bool]:
    """Do a part of each bulk action in turn, so that a large action does not keep a small one waiting."""
    advanced = True
    while advanced:
        advanced = False
        for bulk_id in bulk_actions.running():
            done = bulk_actions.advance(bulk_id, wait=False)
            if done:
                advanced = True
                yield bool(done.changed)


def tidy() -> Iterator[None]:
    queues.record_ended_pauses()
    job_pauses.record_ended_pauses()
    while receipts.prune() == receipts.AT_ONCE:
        yield None


def _prune_every() -> float:
    """A tenth of the shortest time for which jobs are kept, but from 1 to 30 seconds."""
    times = [config().keep_completed, *(task.options.get("keep") for task in registry.all_tasks())]
    shortest = min((time for time in times if time is not None), default=math.inf)
    return min(max(shortest / 10, 1), 30)


class _Pruner:
    def __init__(self) -> None:
        self._bookmark = prune.Bookmark()
        self._rounds = 0

    def round(self) -> Iterator[None]:
        self._rounds += 1
        if self._rounds % _ROUNDS_PER_BOOKMARK == 0:
            self._bookmark = prune.Bookmark()
        for _ in prune.prune(config().keep_completed, self._bookmark):
            yield None
