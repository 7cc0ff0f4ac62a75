"""What a worker does about the handlers of one executor that do not stop when they are aborted."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from queueops import protocol
from queueops.conf import config
from queueops.rules.failures.endings import Ending
from queueops.rules.failures.isolation import Precaution
from queueops.store.records import ClaimId
from queueops.worker.log import logger
from queueops.worker.pool.attempts import NEVER, Attempt, News
from queueops.worker.pool.isolated_tasks import IsolatedTasks
from queueops.worker.pool.process import ExecutorProcess

ABORT_GRACE = 5.0  # seconds that an aborted handler gets to stop by itself
_INTERRUPT_AFTER = 3.0  # seconds of those, after which the abort is raised inside a handler on the main thread


class Kill(NamedTuple):
    culprit: str  # whom the other jobs are killed along with, if anyone


class Aborts:
    """An attempt that it marks as ``stuck`` means that the executor must get no more jobs."""

    def __init__(
        self, process: ExecutorProcess, attempts: Mapping[ClaimId, Attempt], slots: int, isolated_tasks: IsolatedTasks
    ) -> None:
        self.left_behind_by: int | None = None  # the job that has ended, and whose task blocks the event loop
        self._process = process
        self._attempts = attempts
        self._slots = slots
        self._isolated_tasks = isolated_tasks
        self._last_roll_call = 0.0
        self._unanswered_calls = 0

    def note_moving(self, claim_ids: Collection[ClaimId]) -> None:
        """Take in the answer to a roll call."""
        self._unanswered_calls = 0
        for claim_id in self._attempts.keys() & claim_ids:
            self._attempts[claim_id].missed_calls = 0

    def enforce(self, now: float, lease_ends: Mapping[ClaimId, float], news: News) -> Kill | None:
        """Returns whether the executor must be killed now."""
        attempts = self._attempts.values()
        aborted = [attempt for attempt in attempts if attempt.abort]
        overdue = [attempt for attempt in aborted if now > attempt.aborted_at + ABORT_GRACE]
        stuck = [attempt for attempt in overdue if attempt.in_doubt_since == NEVER]
        in_doubt = [attempt for attempt in attempts if now > attempt.in_doubt_since + ABORT_GRACE]
        deadline = min((_must_end_by(each, lease_ends.get(each.claim.id, NEVER)) for each in aborted), default=NEVER)

        if self._slots == 1:
            self._interrupt(aborted, now, deadline)
        for attempt in stuck:
            if not attempt.stuck:
                self._retire_for(attempt, news)
        for attempt in in_doubt:
            if not attempt.stuck:
                self._retire_in_doubt(attempt, news)
        if self.left_behind_by or any(now > attempt.aborted_at + 1 for attempt in aborted):
            self._call_the_roll(now)

        if now >= deadline or (stuck and not self._waits_for_neighbours(stuck, now)):
            claim = (stuck or aborted)[0].claim
            return Kill(f"job {claim.job_id} ({claim.task}), which would not stop")
        if in_doubt and len(in_doubt) == len(attempts):  # No job is left that the work could belong to instead.
            return Kill("")
        if self.left_behind_by and attempts and all(attempt.stands_still for attempt in attempts):
            return Kill(f"a task that job {self.left_behind_by} had left behind, which blocked the event loop")
        return None

    def was_owed_time(self, attempt: Attempt) -> bool:
        """Whether the attempt seems to have timed out only because the executor died before answering ``MoreTime``."""
        # The executor has answered a roll call without it, so it stood behind a blocked event loop.
        stood_still = attempt.missed_calls > self._unanswered_calls
        return has_hung(attempt) and stood_still and not (attempt.stuck or attempt.blocked_loop)

    def _waits_for_neighbours(self, stuck: Sequence[Attempt], now: float) -> bool:
        """Whether the kill should wait for the jobs beside the stuck ones.

        Those all get the shutdown grace, and one that could not start again gets as long as it takes.
        """
        if len(stuck) == len(self._attempts):
            return False
        in_grace = all(now <= attempt.aborted_at + ABORT_GRACE + config().shutdown_grace for attempt in stuck)
        return in_grace or any(attempt.is_worth_waiting_for for attempt in self._attempts.values())

    def _call_the_roll(self, now: float) -> None:
        """Ask the executor, at most once a second, which of its attempts are still moving."""
        if now >= self._last_roll_call + 1:
            self._last_roll_call = now
            self._unanswered_calls += 1
            for attempt in self._attempts.values():
                attempt.missed_calls += 1
            self._process.send(protocol.RollCall())

    def _interrupt(self, aborted: Sequence[Attempt], now: float, deadline: float) -> None:
        for attempt in aborted:
            if not attempt.interrupted and now > min(attempt.aborted_at + _INTERRUPT_AFTER, deadline - 0.5):
                attempt.interrupted = True
                self._process.interrupt()

    def _retire_for(self, attempt: Attempt, news: News) -> None:
        claim = attempt.claim
        logger.warning("Executor %s is retired: job %s %s will not stop.", self._process.pid, claim.job_id, claim.task)
        attempt.stuck = True
        if self._slots > 1 and self._unanswered_calls > 2:
            first_ten = list(self._attempts.values())[:10]
            suspects = ", ".join(f"{each.claim.job_id} ({each.claim.task})" for each in first_ten)
            news.logged(attempt, f"[Its executor is silent, as when one of its jobs holds the GIL: {suspects}.]\n")
        spared = [str(each.claim.job_id) for each in self._attempts.values() if each.is_worth_waiting_for]
        if spared:
            waits = f"Its kill waits for these jobs beside it, which cannot start again: {', '.join(spared[:10])}."
            news.logged(attempt, f"[The handler will not stop. {waits}]\n")
        if has_hung(attempt) and not attempt.blocked_loop:
            self._isolated_tasks.add(claim.task, Precaution.HUNG)

    def _retire_in_doubt(self, attempt: Attempt, news: News) -> None:
        claim = attempt.claim
        text = "Executor %s is retired: job %s %s may have left work running."
        logger.warning(text, self._process.pid, claim.job_id, claim.task)
        attempt.stuck = True
        news.logged(
            attempt,
            "[The handler has ended, but work goes on in a pool that may be its own. "
            "The attempt ends with that work, or with the last job in its executor.]\n",
        )


def has_hung(attempt: Attempt) -> bool:
    """Whether the attempt timed out. Being too slow for a shutdown or a lost lease says nothing against a job."""
    return attempt.abort is not None and attempt.abort.ending is Ending.TIMEOUT


def _must_end_by(aborted: Attempt, lease_end: float) -> float:
    """When an aborted handler is killed even at its neighbours' cost."""
    deadline = lease_end - 0.1
    if aborted.aborted_at >= deadline:
        # A handler aborted only after its lease ran out has been frozen, and gets the usual time to give its evidence.
        deadline = NEVER
    if aborted.blocks_writers:
        return min(deadline, aborted.aborted_at + config().lease / 6)
    return deadline
