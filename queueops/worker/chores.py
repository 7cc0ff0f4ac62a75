"""The housekeeping that all workers share.

A chore is a generator. It yields after each short step, and yields true when that step may have made a job ready.
"""

from collections.abc import Callable, Iterator, Sequence

from queueops import identity, registry
from queueops.conf import config
from queueops.store import batch_ends, expiry, missing_keys, prune, recovery, rollups, waiting
from queueops.store.gates import rates
from queueops.store.unstarted import Unstarted
from queueops.worker import alerting, final_failures, key_functions, operations
from queueops.worker.key_functions import DeployedLimits
from queueops.worker.log import logger
from queueops.worker.maintenance import Chore
from queueops.worker.schedules import Scheduler


def all_chores(worker_id: Callable[[], str], queues: Sequence[str], limits: DeployedLimits) -> list[Chore]:
    with_keys = any(task.flow_keys.has_functions for task in registry.all_tasks())
    chores = [
        Chore("recovery", lambda: recover(worker_id()), 1),
        Chore("schedules", Scheduler(worker_id).round, Scheduler.EVERY),
        Chore("sweep", lambda: waiting.sweep(registry.find), 1),
        Chore("batches", batch_ends.sweep, 1),
        Chore("expiry", lambda: _noting(expiry.expire_due()), 1),
        Chore("keys", lambda: _work_out_keys(queues), 0.25 if with_keys else 10),
        Chore("urgent", waiting.promote_urgent, 0.5),
        Chore("rollups", rollups.add_tallies, 1, while_stopping=True),
        Chore("prune", _prune_jobs, min(max((config().keep_completed or 0) / 10, 1), 30)),
        Chore("rates", rates.prune, 30),
        Chore("summaries", prune.prune_summaries, 600),
        *operations.chores(),
        *alerting.chores(),
    ]
    if limits.tasks:
        chores.append(Chore("limits", limits.steps, 5))
    return chores


def recover(actor: str) -> Iterator[bool]:
    while recovered := recovery.recover(actor, identity.judge):
        for job in recovered:
            logger.warning("Job %s %s was recovered and is now %s. %s", job.job_id, job.task, job.state, job.why)
            final_failures.note_recovered(job)
        yield True
        if len(recovered) < recovery.AT_ONCE:
            return


def _work_out_keys(queues: Sequence[str]) -> Iterator[bool]:
    return _noting(missing_keys.work_out(registry.find, queues, key_functions.call_with_time_limit))


def _noting(steps: Iterator[list[Unstarted]]) -> Iterator[bool]:
    for ended in steps:
        final_failures.note_unstarted(ended)
        yield True


def _prune_jobs() -> Iterator[None]:
    if (keep := config().keep_completed) is not None:
        for _ in prune.prune(keep):
            yield None
