"""The housekeeping that all workers share.

A chore is a generator. It yields after each short step, and yields true when that step may have made a job ready.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from queueops import identity, registry
from queueops.conf import config
from queueops.exceptions import InvalidJob
from queueops.rules.cron import Cron
from queueops.store import prune, recovery, rollups, schedules, waiting
from queueops.worker import alerting, final_failures, operations
from queueops.worker.log import logger
from queueops.worker.maintenance import Chore


def all_chores(worker_id: Callable[[], str]) -> list[Chore]:
    tasks = registry.all_tasks()
    crons = {task.name: cron for task in tasks if (cron := task.cron)}
    without = [task.name for task in tasks if task.name not in crons]
    return [
        Chore("recovery", lambda: recover(worker_id()), 1),
        Chore("schedules", lambda: _tick(crons, without, worker_id()), 1),
        Chore("sweep", waiting.sweep, 1),
        Chore("urgent", waiting.promote_urgent, 0.5),
        Chore("rollups", rollups.add_tallies, 1, while_stopping=True),
        Chore("prune", _prune_jobs, min(max((config().keep_completed or 0) / 10, 1), 30)),
        Chore("summaries", prune.prune_summaries, 600),
        *operations.chores(),
        *alerting.chores(),
    ]


def recover(actor: str) -> Iterator[bool]:
    while recovered := recovery.recover(actor, identity.judge):
        for job in recovered:
            logger.warning("Job %s %s was recovered and is now %s. %s", job.job_id, job.task, job.state, job.why)
            final_failures.note_recovered(job)
        yield True
        if len(recovered) < recovery.BATCH:
            return


def _tick(crons: Mapping[str, Cron], without: Sequence[str], worker_id: str) -> Iterator[bool]:
    # Every round, because what is right changes as other workers come and go.
    if not schedules.declare(crons, without, worker_id):
        return
    for row in schedules.due():
        if row.task in crons and (task := registry.find(row.task)):
            try:
                yield bool(schedules.fire(row, task.prepare(), worker_id))
            except InvalidJob as error:
                logger.error("The schedule of %s cannot enqueue its job: %s", row.task, error)


def _prune_jobs() -> Iterator[None]:
    keep = config().keep_completed
    while keep is not None and prune.prune(keep) == prune.BATCH:
        yield None
