"""One executor as its worker sees it: the attempts in it, what it says, and when it must go."""

import time
from collections.abc import Mapping, Sequence

from queueops import protocol
from queueops.conf import config
from queueops.rules.failures.endings import Ending, Outcome
from queueops.rules.failures.final_failures import ABOUT_A_JOB
from queueops.rules.failures.isolation import Precaution
from queueops.store.records import ClaimId, Mark, Permit, Report, StepAction, StepReply
from queueops.worker.log import logger
from queueops.worker.pool.attempts import NEVER, Attempt, News, WaitingMark
from queueops.worker.pool.loners import Loners
from queueops.worker.pool.process import ExecutorProcess

ABORT_GRACE = 5.0  # seconds that an aborted handler gets to stop by itself
STOPPED = "stayed stopped by a signal such as SIGSTOP, so it was killed and replaced"
_INTERRUPT_AFTER = 3.0  # seconds of those, after which the abort is raised inside a handler on the main thread
_START_WITHIN = 600  # seconds; an import that hangs must not hold jobs for ever
_QUIT_WITHIN = 2
_STARTING = (StepAction.START, StepAction.RESTART)
_WHY_NOT_STARTED = {
    Permit.LOST: "Its lease was lost.",
    Permit.CANCELLED: "It was cancelled.",
    Permit.REFUSED: "It expired while its executor started.",
}


class Executor:
    """Only ``Executors`` calls it, under its lock."""

    def __init__(self, process: ExecutorProcess, slots: int, loners: Loners, *, solo: bool) -> None:
        self.process = process
        self.solo = solo  # for one job that runs alone, and then it exits
        self.ready = False
        self.start_error: str | None = None
        self.dismissed = False  # it has been asked to exit
        self.listed = False  # in the registration, so that other workers can tell when it is gone
        self.retired = False  # it gets no more jobs
        self.attempts: dict[ClaimId, Attempt] = {}
        self._unsent: list[Attempt] = []
        self._outlived: dict[ClaimId, Attempt] = {}  # ended, with a thread or task of theirs still inside a step
        self._has_asked_to_start = False
        self._may_start = not solo  # The start of a job that runs alone must be stored first.
        self._slots = slots
        self._loners = loners
        self._has_worked = False
        self._kill_at = time.monotonic() + _START_WITHIN
        self._killed = self._dead = self._was_stopped = False
        self._killed_for = ""  # whom the others are killed along with
        self._left_behind_by: int | None = None  # the job that has ended, and whose task blocks the event loop
        self._last_roll_call = 0.0
        self._unanswered_calls = 0

    def takes_jobs(self) -> bool:
        return self.ready and not self.process.is_stopped()

    def assign(self, attempt: Attempt) -> None:
        self.attempts[attempt.claim.id] = attempt
        self._unsent.append(attempt)

    def send_assigned(self) -> None:
        if self._unsent and self.ready and self.listed and self._may_start:
            now = time.monotonic()
            for attempt in self._unsent:
                attempt.started, attempt.times_out_at = now, now + (attempt.claim.timeout or NEVER)
            self.process.send(protocol.Run.of([attempt.claim for attempt in self._unsent]))
            self._unsent, self._has_worked = [], True

    def ask_to_start(self, news: News) -> None:
        if self.solo and self._unsent and self.ready and self.listed and not self._has_asked_to_start:
            self._has_asked_to_start = True
            mark = Mark(self._unsent[0].claim, StepAction.BEGIN, "")
            news.marks.append(WaitingMark(mark, self.process.pid, 0))

    def answer_start(self, reply: StepReply, news: News) -> None:
        if reply.permit is Permit.OK:
            self._may_start = True
            self.send_assigned()
        elif self._unsent:
            self.abort(self._unsent[0], Outcome(Ending.UNSTARTED, note=_WHY_NOT_STARTED[reply.permit]), news)

    def abort(self, attempt: Attempt, outcome: Outcome, news: News) -> None:
        if attempt in self._unsent:
            self._unsent.remove(attempt)
            news.never_started(self.attempts.pop(attempt.claim.id), outcome.note)
        else:
            self.process.send(protocol.Abort(attempt.claim.id, outcome))

    def reply(self, replies: Sequence[tuple[WaitingMark, StepReply]]) -> None:
        for waiting, reply in replies:
            mark = waiting.mark
            starts = mark.action in _STARTING
            closed = reply.permit not in (Permit.OK, Permit.LOST) if starts else reply.permit is Permit.OK
            if closed and (attempt := self.attempts.get(mark.claim.id)):
                attempt.open_steps.discard(mark.step)
        self.process.send(*(protocol.StepMarked(waiting.number, reply) for waiting, reply in replies))

    def receive(self, news: News) -> bool:
        """Take in what it has sent. Returns whether there was anything."""
        messages = self.process.receive()
        for message in messages:
            if isinstance(message, protocol.Ready):
                self.ready, self._kill_at = True, NEVER
            elif isinstance(message, protocol.CannotStart):
                self.start_error = message.why
            elif isinstance(message, protocol.LoopBlocked):
                self._loop_is_blocked(message.by)
            elif isinstance(message, protocol.Moving):
                self._unanswered_calls = 0
                for claim_id in self.attempts.keys() & message.claim_ids:
                    self.attempts[claim_id].missed_calls = 0
            elif attempt := self.attempts.get(message.claim_id):
                self._heard(attempt, message, news)
            elif isinstance(message, protocol.MarkStep):
                self._heard_late(message, news)
        return bool(messages)

    def _loop_is_blocked(self, claim_id: ClaimId | None) -> None:
        by = self.attempts.get(claim_id) if claim_id else None
        if claim_id and not by:
            self._left_behind_by = claim_id[0]
        who = f"Job {by.claim.job_id} {by.claim.task}" if by else "Something that a job has left behind"
        logger.warning("%s is blocking the event loop of executor %s.", who, self.process.pid)
        if by:
            by.blocked_loop = True
            self._loners.add(by.claim.task, Precaution.BLOCKED_LOOP)
        # Nobody knows for how long, so new jobs are better off elsewhere.
        self.retired |= self._slots > 1 or not by

    def _heard_late(self, message: protocol.MarkStep, news: News) -> None:
        """What has outlived its handler may start no step. How one ends that it was in is evidence."""
        attempt = self._outlived.get(message.claim_id)
        if not attempt or message.action not in (StepAction.FINISH, StepAction.UNDO):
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
                tracker_event = message.tracker_event if isinstance(message, protocol.Ended) else None
                in_step, outcome = bool(attempt.open_steps), message.outcome
                committed = attempt.atomic and outcome.ending is Ending.RETURNED
                news.reports.append(
                    Report(claim, outcome, message.seconds, in_step, outlived, tracker_event, committed)
                )
            case protocol.MoreTime():
                attempt.abort, attempt.aborted_at, attempt.interrupted = None, NEVER, False
                attempt.times_out_at = time.monotonic() + message.seconds
                # Its neighbour may never let go of the loop, and must then be killed all the same.
                attempt.held_up = message.held_up > 0
            case protocol.Lingering():
                attempt.outcome = message.outcome
            case protocol.MarkStep() if self._dead and message.action in _STARTING:
                pass  # its handler never had the reply, so the step did not begin
            case protocol.MarkStep() | protocol.Logged() | protocol.Progressed():
                news.heard(attempt, message, self.process.pid)
            case protocol.Atomic():
                attempt.atomic, attempt.blocks_writers = True, message.blocks_writers

    def retire_if_larger_than(self, megabytes: int | None) -> None:
        # One that has not run a job yet is left alone: its replacement would be just as large.
        if megabytes and self._has_worked and not self.retired and (used := self.process.memory() / 2**20) > megabytes:
            text = "Executor %s uses %.0f MB, over --max-memory %s, and is recycled."
            logger.info(text, self.process.pid, used, megabytes)
            self.retired = True

    def kill_if_stopped(self) -> bool:
        if self._killed or not self.process.stays_stopped():
            return False
        logger.error("Executor %s %s.", self.process.pid, STOPPED)
        self._was_stopped = True
        self.kill()
        return True

    def enforce_aborts(self, now: float, lease_ends: Mapping[ClaimId, float], news: News) -> None:
        """Retire it when a handler in it ignores its abort, and kill it once its other jobs are done or can go."""
        aborted = [attempt for attempt in self.attempts.values() if attempt.abort]
        stuck = [attempt for attempt in aborted if now > attempt.aborted_at + ABORT_GRACE]
        deadline = min((_must_end_by(each, lease_ends.get(each.claim.id, NEVER)) for each in aborted), default=NEVER)
        if self._slots == 1:
            self._interrupt(aborted, now, deadline)
        for attempt in stuck:
            if not attempt.stuck:
                self._retire_for(attempt, news)
        if self._left_behind_by or any(now > attempt.aborted_at + 1 for attempt in aborted):
            self._call_the_roll(now)
        if now >= min(deadline, self._kill_at) or (stuck and not self._waits_for_neighbours(stuck, now)):
            claim = next((attempt.claim for attempt in stuck or aborted), None)
            self.kill(f"job {claim.job_id} ({claim.task}), which would not stop" if claim else "")
        elif self._left_behind_by and self.attempts and all(each.stands_still for each in self.attempts.values()):
            self.kill(f"a task that job {self._left_behind_by} had left behind, which blocked the event loop")
        elif (self.retired or self.solo) and not self.attempts:
            self.quit()

    def _waits_for_neighbours(self, stuck: Sequence[Attempt], now: float) -> bool:
        """They all get the shutdown grace, and one that could not start again gets as long as it takes."""
        if len(stuck) == len(self.attempts):
            return False
        in_grace = all(now <= attempt.aborted_at + ABORT_GRACE + config().shutdown_grace for attempt in stuck)
        return in_grace or any(attempt.is_worth_waiting_for for attempt in self.attempts.values())

    def _call_the_roll(self, now: float) -> None:
        if now >= self._last_roll_call + 1:
            self._last_roll_call = now
            self._unanswered_calls += 1
            for attempt in self.attempts.values():
                attempt.missed_calls += 1
            self.process.send(protocol.RollCall())

    def _interrupt(self, aborted: Sequence[Attempt], now: float, deadline: float) -> None:
        for attempt in aborted:
            if not attempt.interrupted and now > min(attempt.aborted_at + _INTERRUPT_AFTER, deadline - 0.5):
                attempt.interrupted = True
                self.process.interrupt()

    def _retire_for(self, attempt: Attempt, news: News) -> None:
        claim = attempt.claim
        logger.warning("Executor %s is retired: job %s %s will not stop.", self.process.pid, claim.job_id, claim.task)
        attempt.stuck = self.retired = True
        if self._slots > 1 and self._unanswered_calls > 2:
            suspects = ", ".join(f"{each.claim.job_id} ({each.claim.task})" for each in [*self.attempts.values()][:10])
            news.logged(attempt, f"[Its executor is silent, as when one of its jobs holds the GIL: {suspects}.]\n")
        if spared := [str(each.claim.job_id) for each in self.attempts.values() if each.is_worth_waiting_for]:
            waits = f"Its kill waits for these jobs beside it, which cannot start again: {', '.join(spared[:10])}."
            news.logged(attempt, f"[The handler will not stop. {waits}]\n")
        if _has_hung(attempt) and not attempt.blocked_loop:
            self._loners.add(claim.task, Precaution.HUNG)

    def quit(self) -> None:
        """Ask an idle executor to exit, and give it a moment to."""
        if self._kill_at > (deadline := time.monotonic() + _QUIT_WITHIN):
            self.retired, self.dismissed, self._kill_at = True, True, deadline
            self.process.send(protocol.Quit())

    def kill(self, culprit: str = "") -> None:
        self.retired = self._killed = True
        self._killed_for = self._killed_for or culprit
        self.process.kill()

    def clear_up(self, death: str, news: News) -> list[Attempt]:
        """End the attempts that were in it when it died. Returns those that can still go to another executor."""
        self.process.kill()
        self._dead = True
        while self.receive(news):  # an outcome that was sent before the death counts
            pass
        self.process.close()
        if self.ready and not self._killed and (self.attempts or not self.retired):
            text, extra = "Executor %s %s, with %s job(s) in it.", {ABOUT_A_JOB: True} if self.attempts else None
            logger.error(text, self.process.pid, death, len(self.attempts), extra=extra)
        said = f"Its executor, pid {self.process.pid}, {STOPPED if self._was_stopped else death}."
        for attempt in self.attempts.values():
            if not self.ready:
                news.never_started(attempt, f"{said} {self.start_error or ''}".strip())
            elif attempt not in self._unsent:
                if self._was_owed_time(attempt):
                    attempt.abort = None
                news.cut_off(attempt, self._last_outcome(attempt, said))
        return self._unsent if self.ready else []

    def _last_outcome(self, attempt: Attempt, death: str) -> Outcome:
        outcome = attempt.outcome or attempt.abort
        if outcome and attempt.abort:
            outcome = outcome.noting("It had to be killed.")
        if attempt.blocked_loop and outcome:
            return outcome._replace(precaution=Precaution.BLOCKED_LOOP).noting("It blocked the event loop.")
        if outcome:
            return outcome._replace(precaution=Precaution.HUNG) if _has_hung(attempt) else outcome
        if self._killed_for:
            return Outcome(Ending.BYSTANDER, note=f"Killed along with {self._killed_for}.")
        return Outcome(Ending.INTERRUPTED if self._killed else Ending.CRASHED, note=death)

    def _was_owed_time(self, attempt: Attempt) -> bool:
        """Whether it seems to have timed out only because the executor died before it could answer ``MoreTime``."""
        # The executor has answered a roll call without it, so it stood behind a blocked event loop.
        stood_still = attempt.missed_calls > self._unanswered_calls
        return _has_hung(attempt) and stood_still and not (attempt.stuck or attempt.blocked_loop)


def _has_hung(attempt: Attempt) -> bool:
    """Being too slow for a shutdown or a lost lease says nothing against a job."""
    return attempt.abort is not None and attempt.abort.ending is Ending.TIMEOUT


def _must_end_by(aborted: Attempt, lease_end: float) -> float:
    """When an aborted handler is killed even at its neighbours' cost."""
    # One that was aborted only after its lease ran out has been frozen, and gets the usual time to give its evidence.
    deadline = lease_end - 0.1 if aborted.aborted_at < lease_end - 0.1 else NEVER
    return min(deadline, aborted.aborted_at + config().lease / 6) if aborted.blocks_writers else deadline
