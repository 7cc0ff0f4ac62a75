"""Carry claims from the store to the pool, and outcomes, marks and output back."""

import logging
import time
from collections.abc import Sequence

from django.db import Error

from queueops import registry
from queueops.conf import config
from queueops.rules.states import STOPPED, State
from queueops.store import claims, db, output, rollups, steps
from queueops.store.records import Permit, Settled, StepReply
from queueops.worker.held import Attempt
from queueops.worker.options import WorkerOptions
from queueops.worker.pool import Pool
from queueops.worker.second_connection import SecondConnection

logger = logging.getLogger("queueops.worker")

_MARK_TRIES = 8
_SPLIT_FROM = 32


class Clerk:
    """A database error passes through every method, after it has noted what must be tried again."""

    def __init__(self, options: WorkerOptions, pool: Pool) -> None:
        self._options = options
        self._pool = pool
        self._last_queue = ""
        self._doubts: dict[int, tuple[str, float]] = {}  # by token: cycles whose commit may have gone through
        self._doubted_at = 0.0
        self._mark_failures = 0
        self.tally = rollups.Tally()
        self.sideline = SecondConnection()

    def cycle(self, worker: str, ended: Sequence[Attempt], slots: int) -> claims.Cycle:
        """One transaction, or for a large batch two side by side: a server works on each with one core only."""
        split = slots and len(ended) >= _SPLIT_FROM and not db.vendor().ONE_WRITER
        settling = self.sideline.offer(lambda: self._transact(worker, ended, 0)) if split else None
        if not settling:
            return self._transact(worker, ended, slots)
        try:
            result = self._transact(worker, [], slots)
        finally:
            settling.result()
        result.more = True  # the claim has not seen the retries and free places that the other half made
        return result

    def _transact(self, worker: str, ended: Sequence[Attempt], slots: int) -> claims.Cycle:
        lease, token, asked_at = config().lease, db.random_id(), time.monotonic()
        claimant = claims.Claimant(worker, lease, self._options.queues, self._options.exclusive, registry.find)
        reports = [attempt.report() for attempt in ended]
        outputs = [attempt.output() for attempt in ended if attempt.output_changed]
        try:
            result = claims.cycle(claimant, token, slots, reports, outputs, self._last_queue)
        except Error as error:
            self._note_failure(ended, error)
            if slots and not db.vendor().is_busy(error):
                self._doubts[token], self._doubted_at = (worker, asked_at), time.monotonic()
            raise
        with self._pool.lock:
            self._pool.start(result.claims, asked_at + lease)
            self._forget(ended)
        if result.claims:
            self._last_queue = result.claims[-1].queue
        self.tally.add_settled(result.settled)
        _log(result.settled)
        return result

    def _note_failure(self, ended: Sequence[Attempt], error: Error) -> None:
        tx = db.vendor()
        if tx.ONE_WRITER and tx.is_busy(error):
            return  # that says nothing about any one job
        for attempt in ended:
            if attempt.alone:
                attempt.refusals += not tx.is_busy(error)
                attempt.retry_at = time.monotonic() + (1 if tx.is_busy(error) else min(0.1 * attempt.refusals, 2))
            attempt.alone = True
            if not attempt.renewable and time.monotonic() > attempt.lease_until + config().lease:
                logger.error("The outcome of job %s could not be stored: %s", attempt.claim.job_id, error)
                with self._pool.lock:
                    self._forget([attempt])

    def _forget(self, attempts: Sequence[Attempt]) -> None:
        for attempt in attempts:
            del self._pool.held[attempt.claim.id]
        self._pool.ended = [attempt for attempt in self._pool.ended if attempt.claim.id in self._pool.held]

    @property
    def in_doubt(self) -> bool:
        """Whether a cycle has only just failed, so that its claims may yet turn up."""
        return bool(self._doubts) and time.monotonic() < self._doubted_at + 1

    def resolve_doubts(self) -> None:
        """Start the jobs that a failed cycle claimed after all. Its commit can still land after a reconnect."""
        for token, (worker, asked_at) in list(self._doubts.items()):
            found = claims.claimed_with(worker, token)
            if found or time.monotonic() > asked_at + config().lease:
                del self._doubts[token]
                with self._pool.lock:
                    self._pool.start(found, asked_at + config().lease)

    def write_marks(self, count: int) -> None:
        """Write the first ``count`` marks in order, in one transaction."""
        marks = [self._pool.marks[n] for n in range(1 if self._mark_failures else count)]
        try:
            answers = steps.mark_all([(mark.attempt.claim, mark.what, *mark.details) for mark in marks])
        except Error as error:
            self._mark_failures += not db.vendor().is_busy(error)
            if self._mark_failures < _MARK_TRIES:
                raise
            logger.error("A step of job %s could not be marked: %s", marks[0].attempt.claim.job_id, error)
            answers = [StepReply(Permit.LOST)]
        self._mark_failures = 0
        with self._pool.lock:
            for answer in answers:
                self._pool.answer(self._pool.marks.popleft(), answer)

    def save_output(self) -> None:
        with self._pool.lock:
            changed = [
                attempt for attempt in self._pool.held.values() if attempt.output_changed and not attempt.outcome
            ]
            outputs = [attempt.output() for attempt in changed]
        if changed:
            output.save_now(outputs)
        with self._pool.lock:
            for attempt, saved in zip(changed, outputs, strict=True):
                attempt.output_changed = attempt.output() != saved

    def add_rollups(self) -> None:
        tally, self.tally = self.tally, rollups.Tally()
        try:
            rollups.add_now(tally)
        except Error as error:
            if db.vendor().is_busy(error):  # otherwise the commit may have gone through: better too few than twice
                self.tally = tally
            raise


def _log(settled: Sequence[Settled]) -> None:
    completed = [report for report, state in settled if state is State.COMPLETED]
    if len(completed) > 3:  # a line each would cost more than the jobs did
        logger.info("Jobs %s completed.", " ".join([str(report.claim.job_id) for report in completed]))
    else:
        for claim, _, seconds, _ in completed:
            logger.info("Job %s %s completed in %.3f s.", claim.job_id, claim.task, seconds)
    for (claim, outcome, *_), state in settled:
        if state is None:
            logger.warning("Job %s %s: its lease was lost; the outcome is kept as evidence.", claim.job_id, claim.task)
        elif state is not State.COMPLETED:
            level = logging.ERROR if state in STOPPED else logging.WARNING if outcome.error else logging.INFO
            text = "Job %s %s is %s after attempt %s. %s"
            logger.log(level, text, claim.job_id, claim.task, state, claim.attempt, outcome.note)
