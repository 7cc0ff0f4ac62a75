"""The worker's own log. A handler that blocks, as on a pipe that nobody reads, holds up only the thread in here."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from queueops.rules.failures.endings import Ending, Outcome
from queueops.rules.failures.final_failures import ABOUT_A_JOB
from queueops.rules.states import STOPPED, State
from queueops.store.records import Report, Settled

logger = logging.getLogger("queueops.worker")

# Django and psycopg log from whichever thread runs a statement.
_LOGGERS = (logger.name, "django.db.backends", "django.db.backends.base", "psycopg")
_MOST_WAITING = 10_000  # records; later ones are counted and dropped
_GATHER = 0.05  # seconds; being woken for each record would slow a busy worker down
_STUCK_AFTER = 2  # seconds without a record written
_FLUSH_WITHIN = 10  # seconds


class BackgroundLog:
    """A logging filter that takes each record aside, and passes it to its handlers from a thread of its own."""

    def __init__(self) -> None:
        self._waiting: deque[logging.LogRecord] = deque()
        self._dropped = 0
        self._written = 0
        self._open = True
        self._news = threading.Event()
        self._thread = threading.Thread(target=self._write, name="queueops-log", daemon=True)
        self._thread.start()
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(record)
            self._news.set()
        else:
            self._dropped += 1
        return False

    def close(self) -> bool:
        """Write what is left. False if a handler is stuck, in which case Python's own exit would wait for it too."""
        self._open = False
        self._news.set()
        deadline = time.monotonic() + _FLUSH_WITHIN
        written = -1
        while self._thread.is_alive():
            if written == self._written or time.monotonic() > deadline:
                return False
            written = self._written
            self._thread.join(_STUCK_AFTER)
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(self)
        return True

    def _write(self) -> None:
        while self._open or self._waiting:
            self._news.wait(None if self._open else 0)
            time.sleep(_GATHER)
            self._news.clear()
            while self._waiting:
                record = self._waiting.popleft()
                with suppress(Exception):  # a project's broken handler must not end all logging
                    logging.getLogger(record.name).callHandlers(record)
                self._written += 1
            if dropped := self._dropped:
                self._dropped -= dropped
                logger.warning("%s lines of this log were dropped, because it was not read fast enough.", dropped)


def _in_words(state: State, outcome: Outcome) -> str:
    if state is not State.SCHEDULED:
        return state
    if outcome.yielded_in:
        return "waiting for its next turn"
    if outcome.ending is Ending.SNOOZED:
        return "suspended" if outcome.step else "snoozed"
    return "waiting for a retry"


def log_endings(settled: Sequence[Settled]) -> None:
    completed = [report for report, state in settled if state is State.COMPLETED]
    if len(completed) > 3:  # a line each would cost more than the jobs did
        logger.info("Jobs %s completed.", " ".join([str(report.claim.job_id) for report in completed]))
    else:
        for report in completed:
            logger.info("Job %s %s completed in %.3f s.", report.claim.job_id, report.claim.task, report.seconds)
    withdrawn = [str(report.claim.job_id) for report, _ in settled if report.outcome.ending is Ending.WITHDRAWN]
    if withdrawn:
        logger.info("Prefetched jobs %s were given back unstarted.", " ".join(withdrawn))
    for report, state in settled:
        if state is State.COMPLETED or report.outcome.ending is Ending.WITHDRAWN:
            continue
        if state is None:
            claim = report.claim
            logger.warning("Job %s %s: its lease was lost; the outcome is kept as evidence.", claim.job_id, claim.task)
        else:
            _log_not_completed(report, state)


def _log_not_completed(report: Report, state: State) -> None:
    claim = report.claim
    outcome = report.outcome
    was_discarded = outcome.ending is Ending.DISCARDED and state is State.CANCELLED
    error = "" if was_discarded else outcome.error
    if state in STOPPED:
        level = logging.ERROR
    elif error:
        level = logging.WARNING
    else:
        level = logging.INFO
    traceback = f"\n{error.rstrip()}" if error else ""
    logger.log(
        level,
        "Job %s %s is %s after attempt %s. %s%s",
        claim.job_id,
        claim.task,
        _in_words(state, outcome),
        claim.attempt,
        outcome.note,
        traceback,
        extra={ABOUT_A_JOB: True},
    )
