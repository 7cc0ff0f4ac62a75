"""One executor as its worker sees it: the attempts in it, what it says, and when it must go."""

import time
from collections.abc import Mapping, Sequence

from queueops import protocol
from queueops.conf import config
from queueops.rules.endings import Ending, Outcome
from queueops.store.records import ClaimId, Mark, Output, Permit, Report, StepAction, StepReply
from queueops.worker.attempts import NEVER, Attempt, News, WaitingMark
from queueops.worker.log import logger
from queueops.worker.process import ExecutorProcess

ABORT_GRACE = 5.0  # seconds that an aborted handler gets to stop by itself
_START_WITHIN = 600  # seconds; an import that hangs must not hold jobs for ever
_QUIT_WITHIN = 2


class Executor:
    """Only ``Executors`` calls it, under its lock."""

    def __init__(self, process: ExecutorProcess, *, solo: bool) -> None:
        self.process = process
        self.solo = solo  # for one job that is suspected of killing its process
        self.ready = False
        self.listed = False  # in the registration, so that other workers can tell when it is gone
        self.retired = False  # it gets no more jobs
        self.attempts: dict[ClaimId, Attempt] = {}
        self._unsent: list[Attempt] = []
        self._outlived: dict[ClaimId, Attempt] = {}  # ended, with a thread or task of theirs still inside a step
        self._has_worked = False
        self._kill_at = time.monotonic() + _START_WITHIN
        self._killed = False

    def assign(self, attempt: Attempt) -> None:
        self.attempts[attempt.claim.id] = attempt
        self._unsent.append(attempt)

    def send_assigned(self) -> None:
        if self._unsent and self.ready and self.listed:
            now = time.monotonic()
            for attempt in self._unsent:
                attempt.started = now
            self.process.send(protocol.Run.of([attempt.claim for attempt in self._unsent]))
            self._unsent, self._has_worked = [], True

    def abort(self, attempt: Attempt, outcome: Outcome, news: News) -> None:
        if attempt in self._unsent:
            self._unsent.remove(attempt)
            news.cut_off(self.attempts.pop(attempt.claim.id), outcome)
        else:
            self.process.send(protocol.Abort(attempt.claim.id, outcome))

    def reply(self, replies: Sequence[tuple[WaitingMark, StepReply]]) -> None:
        for waiting, reply in replies:
            mark = waiting.mark
            closed = reply.permit is (Permit.DONE_BEFORE if mark.action is StepAction.START else Permit.OK)
            if closed and (attempt := self.attempts.get(mark.claim.id)):
                attempt.open_steps.discard(mark.step)
        self.process.send(*(protocol.StepMarked(waiting.number, reply) for waiting, reply in replies))

    def receive(self, news: News) -> bool:
        """Take in what it has sent. Returns whether there was anything."""
        messages = self.process.receive()
        for message in messages:
            if isinstance(message, protocol.Ready):
                self.ready, self._kill_at = True, NEVER
            elif attempt := self.attempts.get(message.claim_id):
                self._heard(attempt, message, news)
            elif isinstance(message, protocol.MarkStep):
                self._heard_late(message, news)
        return bool(messages)

    def _heard_late(self, message: protocol.MarkStep, news: News) -> None:
        """What has outlived its handler may start no step. How one ends that it was in is evidence."""
        attempt = self._outlived.get(message.claim_id)
        if not attempt or message.action is StepAction.START:
            self.process.send(protocol.StepMarked(message.number, StepReply(Permit.LOST)))
            return
        self._heard(attempt, message, news)
        attempt.open_steps.discard(message.step)
        if not attempt.open_steps:
            del self._outlived[message.claim_id]

    def _heard(self, attempt: Attempt, message: protocol.AboutAttempt, news: News) -> None:
        claim = attempt.claim
        match message:
            case protocol.Returned() | protocol.Ended():
                del self.attempts[message.claim_id]
                if outlived := isinstance(message, protocol.Ended) and message.outlived:
                    self._outlived[message.claim_id] = attempt
                news.reports.append(Report(claim, message.outcome, message.seconds, bool(attempt.open_steps), outlived))
            case protocol.MarkStep():
                attempt.open_steps.add(message.step)
                mark = Mark(claim, message.action, message.step, message.text)
                news.marks.append(WaitingMark(mark, self.process.pid, message.number))
            case protocol.Logged():
                attempt.log += message.line
                news.outputs[claim.id] = Output(claim, attempt.log, attempt.progress)
            case protocol.Progressed():
                attempt.progress = message.progress
                news.outputs[claim.id] = Output(claim, attempt.log, attempt.progress)
            case protocol.Atomic():
                attempt.atomic, attempt.blocks_writers = True, message.blocks_writers

    def retire_if_larger_than(self, megabytes: int | None) -> None:
        # One that has not run a job yet is left alone: its replacement would be just as large.
        if megabytes and self._has_worked and not self.retired and (used := self.process.memory() / 2**20) > megabytes:
            text = "Executor %s uses %.0f MB, over --max-memory %s, and is recycled."
            logger.info(text, self.process.pid, used, megabytes)
            self.retired = True

    def enforce_aborts(self, now: float, lease_ends: Mapping[ClaimId, float]) -> None:
        """Retire it when a handler in it ignores its abort, and kill it once its other jobs are done or cannot wait."""
        aborted = [attempt for attempt in self.attempts.values() if attempt.abort]
        stuck = sum(now > attempt.aborted_at + ABORT_GRACE for attempt in aborted)
        if stuck and self._kill_at == NEVER:
            logger.warning("Executor %s is retired: a handler in it will not stop.", self.process.pid)
            self.retired, self._kill_at = True, now + config().shutdown_grace
        urgent = any(_cannot_wait(attempt, lease_ends.get(attempt.claim.id, NEVER), now) for attempt in aborted)
        if urgent or now >= self._kill_at or 0 < stuck == len(self.attempts):
            self.kill()
        elif (self.retired or self.solo) and not self.attempts:
            self.quit()

    def quit(self) -> None:
        """Ask an idle executor to exit, and give it a moment to."""
        if self._kill_at > (deadline := time.monotonic() + _QUIT_WITHIN):
            self.retired, self._kill_at = True, deadline
            self.process.send(protocol.Quit())

    def kill(self) -> None:
        self.retired = self._killed = True
        self.process.kill()

    def clear_up(self, death: str, news: News) -> list[Attempt]:
        """End the attempts that were in it when it died. Returns those that can still go to another executor."""
        self.process.kill()
        while self.receive(news):  # an outcome that was sent before the death counts
            pass
        self.process.close()
        if self.ready and not self._killed and (self.attempts or not self.retired):
            logger.error("Executor %s %s, with %s job(s) in it.", self.process.pid, death, len(self.attempts))
        said = f"Its executor, pid {self.process.pid}, {death}."
        for attempt in self.attempts.values():
            if not self.ready:
                news.cut_off(attempt, Outcome(Ending.INTERRUPTED, note=f"The handler never started. {said}"))
            elif attempt in self._unsent:
                continue
            elif attempt.abort:
                news.cut_off(attempt, attempt.abort._replace(note=f"{attempt.abort.note} It had to be killed."))
            elif self._killed:
                news.cut_off(attempt, Outcome(Ending.INTERRUPTED, note="Killed along with a job that would not stop."))
            else:
                news.cut_off(attempt, Outcome(Ending.CRASHED, note=said))
        return self._unsent if self.ready else []


def _cannot_wait(aborted: Attempt, lease_end: float, now: float) -> bool:
    """Whether an aborted handler must end now, even at its neighbours' cost."""
    # One that was aborted only after its lease ran out has been frozen, and gets the usual time to give its evidence.
    out_of_lease = aborted.aborted_at < lease_end - 0.1 < now
    return out_of_lease or (aborted.blocks_writers and now > aborted.aborted_at + config().lease / 6)
