"""Pass the final failures that this worker has stored to the error trackers, from a thread of their own.

Only one worker's commit can make a job dead or quarantined, so each failure is passed on once, whatever caused it.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue

from queueops.registry import middleware
from queueops.rules.failures.endings import Ending, Outcome
from queueops.rules.failures.final_failures import ErrorTracker, FinalFailure
from queueops.rules.states import STOPPED
from queueops.store.attempts.recovery import Recovered
from queueops.store.jobs.unstarted import Unstarted
from queueops.store.records import Settled
from queueops.worker.log import logger

_MOST_WAITING = 10_000
_FLUSH_WITHIN = 5  # seconds

_waiting: SimpleQueue[FinalFailure | None] | None = None  # while there is a tracker


@contextmanager
def reporting() -> Iterator[None]:
    global _waiting
    trackers = [each for each in middleware.installed().instances if isinstance(each, ErrorTracker)]
    if not trackers:
        yield
        return
    waiting = _waiting = SimpleQueue()
    thread = threading.Thread(target=_report, args=[waiting, trackers], name="queueops-failures", daemon=True)
    thread.start()
    try:
        yield
    finally:
        _waiting = None
        waiting.put(None)
        thread.join(_FLUSH_WITHIN)
        if left := waiting.qsize():
            logger.warning("The error tracker is too slow: %s failure(s) were not reported to it.", left)


def note_settled(settled: Iterable[Settled]) -> None:
    if _waiting is None:
        return
    for report, state in settled:
        if state and state in STOPPED:
            claim = report.claim
            failure = FinalFailure(
                job_id=claim.job_id,
                task=claim.task,
                state=state,
                outcome=report.outcome,
                queue=claim.queue,
                attempt=claim.attempt,
                tracker_event=report.tracker_event,
                meta=claim.meta,
            )
            _note(failure)


def note_recovered(job: Recovered) -> None:
    if job.state in STOPPED:
        _note(FinalFailure(job.job_id, job.task, job.state, Outcome(Ending.CRASHED, note=job.why)))


def note_unstarted(jobs: Iterable[Unstarted]) -> None:
    """Log each job that has ended without starting, and pass on those that are final failures."""
    for job in jobs:
        dead = job.state in STOPPED
        log = logger.error if dead else logger.info
        log("Job %s %s is now %s. %s", job.job_id, job.task, job.state, job.why)
        if dead:
            _note(FinalFailure(job.job_id, job.task, job.state, Outcome(Ending.HOPELESS, note=job.why), job.queue))


def _note(failure: FinalFailure) -> None:
    waiting = _waiting  # read once, because another thread may set it to None
    if waiting is None:
        return
    if waiting.qsize() < _MOST_WAITING:
        waiting.put(failure)
    else:
        logger.warning("The error tracker is too slow: job %s is not reported to it.", failure.job_id)


def _report(waiting: SimpleQueue[FinalFailure | None], trackers: Sequence[ErrorTracker]) -> None:
    while failure := waiting.get():
        for tracker in trackers:
            try:
                tracker.report_final_failure(failure)
            except Exception:
                logger.exception("The failure of job %s could not be reported.", failure.job_id)
