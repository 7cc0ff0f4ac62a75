"""What attempts have said and the database does not have yet: outcomes, step marks, logs and progress."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from django.db import Error

from queueops.conf import config
from queueops.rules.failures.endings import Ending, Outcome
from queueops.store.attempts.cycle import Cycle
from queueops.store.records import Claim, ClaimId, Output, Permit, Report, StepReply
from queueops.store.vendors.base import Vendor
from queueops.worker.leases import Leases
from queueops.worker.log import logger
from queueops.worker.pool.attempts import NEVER, News, WaitingMark

_OUTPUT_EVERY = 0.5  # seconds, while an attempt runs
_MOST_ATTEMPTS = 1000  # in one transaction
_MOST_CHARACTERS = 2_000_000  # in one transaction, which must fit a server's largest packet
_LARGE = 250_000  # characters; a server may answer so large a statement by hanging up

# Each time that the database refuses what one attempt has to say, less of it is offered.
_WITHOUT_OUTPUT_AFTER = 2
_BARE_OUTCOME_AFTER = 3
_GIVE_UP_AFTER = 8  # a mark gets the reply that the lease is lost; an outcome's lease is left to run out
_FORGET_AFTER = 40


@dataclass(slots=True, eq=False)
class _Unsaved:
    claim: Claim
    output: Output | None = None
    marks: tuple[WaitingMark, ...] = ()
    report: Report | None = None
    alone: bool = False  # it was in a transaction that failed, and may have been the cause
    refusals: int = 0
    tries: int = 0
    retry_at: float = 0
    failing_since: float = NEVER

    def try_later(self, first: float, longest: float) -> None:
        self.retry_at = time.monotonic() + min(first * 2 ** min(self.tries, 20), longest)
        self.tries += 1


@dataclass
class Writes:
    """What one transaction is to write."""

    entries: list[_Unsaved] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    marks: list[WaitingMark] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    characters: int = 0
    alone: bool = False

    def add(self, entry: _Unsaved) -> None:
        self.entries.append(entry)
        if entry.output and entry.refusals < _WITHOUT_OUTPUT_AFTER:
            self.outputs.append(entry.output)
            self.characters += len(entry.output.log)
        for waiting in entry.marks:
            self.marks.append(waiting)
            self.characters += len(waiting.mark.text or "")
        report = entry.report
        if report and not (entry.alone and entry.marks):
            if entry.refusals >= _BARE_OUTCOME_AFTER:
                report = _bare(report)
            self.reports.append(report)
            self.characters += len(report.outcome.result or "") + 2 * len(report.outcome.error)
            if report.outcome.sequel:
                self.characters += report.outcome.sequel.size()


class Outbox:
    """Only the dispatcher's thread uses it. Nothing leaves it until it is stored, however long an outage lasts."""

    def __init__(self, leases: Leases) -> None:
        self._leases = leases
        self._entries: dict[ClaimId, _Unsaved] = {}
        self._output_due = 0.0

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, news: News) -> None:
        for output in news.outputs.values():
            self._entry(output.claim).output = output
        for waiting in news.marks:
            self._entry(waiting.mark.claim).marks += (waiting,)
        for report in news.reports:
            self._entry(report.claim).report = report

    def has_marks(self) -> bool:
        """Whether a handler waits for the next cycle."""
        return any(entry.marks for entry in self._entries.values())

    def due_at(self) -> float:
        return min((moment for _, moment in self._timetable()), default=NEVER)

    def next_writes(self) -> Writes:
        now = time.monotonic()
        writes = Writes()
        due = [entry for entry, moment in self._timetable() if moment <= now]
        suspects = [entry for entry in due if entry.alone]
        if suspects:
            due = suspects[:1]
            writes.alone = True
        for entry in due:
            if len(writes.entries) >= _MOST_ATTEMPTS or writes.characters >= _MOST_CHARACTERS:
                return writes
            writes.add(entry)
        if now >= self._output_due and not writes.alone:
            self._output_due = now + _OUTPUT_EVERY
        return writes

    def stored(self, writes: Writes, cycle: Cycle) -> list[tuple[WaitingMark, StepReply]]:
        """Take out what the cycle has written. Returns the replies that handlers wait for."""
        for entry in writes.entries:
            if entry.claim.job_id in cycle.postponed:
                entry.try_later(0.002, 1)
                continue
            del self._entries[entry.claim.id]
            if entry.report and entry.alone and entry.marks:
                self._entry(entry.claim).report = entry.report
        self._leases.drop([settled.report.claim.id for settled in cycle.settled])
        written = [waiting for waiting in writes.marks if waiting.mark.claim.job_id not in cycle.postponed]
        return list(zip(written, cycle.replies, strict=True))

    def failed(self, writes: Writes, error: Error, vendor: Vendor) -> list[tuple[WaitingMark, StepReply]]:
        """Find the attempt that is to blame, if any is, by trying each alone. Returns the replies to marks given up."""
        if vendor.is_busy(error) and vendor.ONE_WRITER:
            return []
        if not writes.alone:
            for entry in writes.entries:
                entry.alone = True
            return []
        (entry,) = writes.entries
        now = time.monotonic()
        entry.failing_since = min(entry.failing_since, now)
        if (entry.marks or entry.report) and now - entry.failing_since > config().lease:
            # Heartbeats can get through when this does not, and must not keep the job running for ever.
            self._leases.let_run_out(entry.claim.id)
        entry.try_later(0.1, 2 if entry.refusals else 1)
        if vendor.is_refusal(error) or (writes.characters > _LARGE and vendor.is_hang_up(error)):
            entry.refusals += 1
        if entry.refusals >= _GIVE_UP_AFTER and entry.marks:
            logger.error("A step of job %s could not be marked: %s", entry.claim.job_id, error)
            given_up = entry.marks
            entry.marks = ()
            entry.refusals = 0
            entry.tries = 0
            return [(waiting, StepReply(Permit.LOST)) for waiting in given_up]
        if entry.refusals >= _GIVE_UP_AFTER and entry.report:
            self._leases.drop([entry.claim.id])
        if entry.refusals >= _FORGET_AFTER:
            logger.error("The outcome of job %s could not be stored: %s", entry.claim.job_id, error)
            del self._entries[entry.claim.id]
        return []

    def _entry(self, claim: Claim) -> _Unsaved:
        entry = self._entries.get(claim.id)
        if entry is None:
            entry = self._entries[claim.id] = _Unsaved(claim)
        return entry

    def _timetable(self) -> Iterator[tuple[_Unsaved, float]]:
        for entry in self._entries.values():
            urgent = entry.report or entry.marks or entry.tries or entry.alone
            yield entry, entry.retry_at if urgent else self._output_due


def _bare(report: Report) -> Report:
    outcome = report.outcome
    if outcome.result == "null":  # the handler returned None, so there is no result to leave out
        return report._replace(outcome=outcome._replace(sequel=None))
    ending = Ending.BAD_RESULT if outcome.ending is Ending.RETURNED else outcome.ending
    note = f"The database refused to store the details of this outcome ({outcome.ending})."
    return report._replace(outcome=Outcome(ending, note=note, snooze=outcome.snooze, step=outcome.step))
