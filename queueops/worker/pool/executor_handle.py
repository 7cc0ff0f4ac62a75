"""One executor as its worker sees it: the attempts in it, what it says, and when it must go."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from queueops import protocol
from queueops.rules.failures.endings import Ending, Outcome
from queueops.rules.failures.final_failures import ABOUT_A_JOB
from queueops.rules.failures.isolation import Precaution
from queueops.rules.prefetch import START_WITHIN, WORK_AHEAD
from queueops.store.records import Claim, ClaimId, Mark, Permit, Report, StepAction, StepReply
from queueops.worker.log import logger
from queueops.worker.options import WorkerOptions
from queueops.worker.pool.aborts import Aborts, has_hung
from queueops.worker.pool.attempts import NEVER, Attempt, News, WaitingMark
from queueops.worker.pool.isolated_tasks import IsolatedTasks
from queueops.worker.pool.memory_limit import MemoryLimit
from queueops.worker.pool.prefetched import PrefetchedJobs
from queueops.worker.pool.process import ExecutorProcess

STOPPED = "stayed stopped by a signal such as SIGSTOP, so it was killed and replaced"
_READY_WITHIN = 600  # seconds; an import that hangs must not hold jobs for ever
_QUIT_WITHIN = 2
_STARTING = (StepAction.START, StepAction.RESTART)
_WHY_NOT_STARTED = {
    Permit.LOST: "Its lease was lost.",
    Permit.CANCELLED: "It was cancelled.",
    Permit.REFUSED: "It expired while its executor started.",
}


class Executor:
    """One executor process and the attempts in it. Only ``Executors`` calls the methods, under its lock."""

    def __init__(
        self, process: ExecutorProcess, slots: int, isolated_tasks: IsolatedTasks, *, solo: bool, options: WorkerOptions
    ) -> None:
        self.process = process
        self.solo = solo  # for one job that runs alone, and then it exits
        self.ready = False
        self.start_error: str | None = None
        self.dismissed = False  # it has been asked to exit
        self.listed = False  # in the registration, so that other workers can tell when it is gone
        self.retired = False  # it gets no more jobs
        self.attempts: dict[ClaimId, Attempt] = {}  # that have a slot
        self.prefetched = PrefetchedJobs()
        self._aborts = Aborts(process, self.attempts, slots, isolated_tasks)
        self._memory_limit = MemoryLimit(process, options.max_memory)
        self._jobs_left = options.max_jobs or math.inf
        self._unsent: list[Attempt] = []
        self._outlived: dict[ClaimId, Attempt] = {}  # ended, with a thread or task of theirs still inside a step
        self._has_asked_to_start = False
        self._may_start = not solo  # The start of a job that runs alone must be stored first.
        self._slots = slots
        self._isolated_tasks = isolated_tasks
        self._has_worked = False
        self._kill_at = time.monotonic() + _READY_WITHIN
        self._killed = False
        self._dead = False
        self._was_stopped = False
        self._killed_for = ""  # whom the others are killed along with

    def takes_jobs(self) -> bool:
        return self.ready and not self.process.is_stopped()

    def load(self) -> int:
        return len(self.attempts) + len(self.prefetched)

    def quick_slots(self, quick_tasks: Collection[str]) -> int:
        """How many slots are free, or can be expected to be in a moment."""
        overdue = time.monotonic() - 2 * WORK_AHEAD
        slow = [each for each in self.attempts.values() if each.claim.task not in quick_tasks or each.started < overdue]
        return max(self._slots - len(slow), 0)

    def assign(self, attempt: Attempt) -> None:
        if attempt.claim.prefetched:
            self.prefetched.add(attempt)
        else:
            self.attempts[attempt.claim.id] = attempt
        self._unsent.append(attempt)

    def send_assigned(self) -> None:
        if self._unsent and self.ready and self.listed and self._may_start:
            now = time.monotonic()
            start_by = now + START_WITHIN
            for attempt in self._unsent:
                if attempt.claim.prefetched:
                    attempt.start_by = start_by
                else:
                    attempt.note_start(now)
            self.process.send(protocol.Run.of([attempt.claim for attempt in self._unsent], start_by))
            self._unsent = []
            self._has_worked = True

    def ask_to_start(self, news: News) -> None:
        """Have the dispatcher store the start of a job that runs alone. ``answer_start`` gets the reply."""
        if self.solo and self._unsent and self.ready and self.listed and not self._has_asked_to_start:
            self._has_asked_to_start = True
            mark = Mark(self._unsent[0].claim, StepAction.BEGIN, "")
            news.marks.append(WaitingMark(mark, executor=self.process.pid, number=0))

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
            return
        if attempt.claim.id in self.prefetched.by_id:
            self._withdraw([attempt], outcome.note)  # The abort counts if it has started meanwhile.
        self.process.send(protocol.Abort(attempt.claim.id, outcome))

    def withdraw(self, is_meant: Callable[[Claim], bool], why: str) -> None:
        """Ask for prefetched jobs back."""
        self._withdraw([attempt for attempt in self.prefetched.by_id.values() if is_meant(attempt.claim)], why)

    def _withdraw(self, attempts: Sequence[Attempt], why: str) -> None:
        if claim_ids := self.prefetched.note_withdrawal(attempts, why):
            self.process.send(protocol.Withdraw(claim_ids))

    def reply(self, replies: Sequence[tuple[WaitingMark, StepReply]]) -> None:
        for waiting, reply in replies:
            mark = waiting.mark
            attempt = self.attempts.get(mark.claim.id)
            if attempt and _closes_step(mark, reply):
                attempt.open_steps.discard(mark.step)
        self.process.send(*(protocol.StepMarked(waiting.number, reply) for waiting, reply in replies))

    def receive(self, news: News) -> bool:
        """Take in what the executor has sent. Returns whether there was anything."""
        messages = self.process.receive()
        for message in messages:
            if isinstance(message, protocol.Returned | protocol.Ended):
                self._ended(message, news)
            elif isinstance(message, protocol.Starting):
                for claim_id in message.claim_ids:
                    self._got_a_slot(claim_id, news)
            elif isinstance(message, protocol.Withdrawn):
                self.prefetched.give_back(message.claim_ids, news)
            elif isinstance(message, protocol.Ready):
                self.ready = True
                self._kill_at = NEVER
                self._memory_limit.note_ready()
            elif isinstance(message, protocol.CannotStart):
                self.start_error = message.why
            elif isinstance(message, protocol.LoopBlocked):
                self._loop_is_blocked(message.by)
            elif isinstance(message, protocol.Moving):
                self._aborts.note_moving(message.claim_ids)
            elif attempt := self.attempts.get(message.claim_id):
                self._heard(attempt, message, news)
            elif isinstance(message, protocol.MarkStep):
                self._heard_late(message, news)
        self.prefetched.give_back_late(self.process.heard_up_to, news)
        return bool(messages)

    def _got_a_slot(self, claim_id: ClaimId, news: News) -> None:
        if attempt := self.prefetched.take(claim_id):
            news.started.append(claim_id)
            attempt.note_start(time.monotonic())
            self.attempts[claim_id] = attempt

    def _loop_is_blocked(self, claim_id: ClaimId | None) -> None:
        by = self.attempts.get(claim_id) if claim_id else None
        if claim_id and not by:
            job_id, _token = claim_id
            self._aborts.left_behind_by = job_id
        who = f"Job {by.claim.job_id} {by.claim.task}" if by else "Something that a job has left behind"
        logger.warning("%s is blocking the event loop of executor %s.", who, self.process.pid)
        if by:
            by.blocked_loop = True
            self._isolated_tasks.add(by.claim.task, Precaution.BLOCKED_LOOP)
        # Nobody knows for how long, so new jobs are better off elsewhere.
        if self._slots > 1 or not by:
            self.retired = True

    def _heard_late(self, message: protocol.MarkStep, news: News) -> None:
        """Take in a step's mark from a thread or task that has outlived its handler.

        Such code may start no step. But how a step ends that it was already in is evidence.
        """
        attempt = self._outlived.get(message.claim_id)
        if not attempt or message.action not in (StepAction.FINISH, StepAction.UNDO):
            self.process.send(protocol.StepMarked(message.number, StepReply(Permit.LOST)))
            return
        self._heard(attempt, message, news)
        attempt.open_steps.discard(message.step)
        if not attempt.open_steps:
            del self._outlived[message.claim_id]

    def _heard(self, attempt: Attempt, message: protocol.AboutAttempt, news: News) -> None:
        match message:
            case protocol.MoreTime():
                attempt.abort = None
                attempt.aborted_at = NEVER
                attempt.interrupted = False
                attempt.times_out_at = time.monotonic() + message.seconds
                # The attempt's neighbour may never let go of the loop, and must then be killed all the same.
                attempt.held_up = message.held_up > 0
            case protocol.Lingering():
                attempt.outcome = message.outcome
                attempt.in_doubt_since = NEVER if message.is_certain else time.monotonic()
                if message.wants_kill:
                    self.kill()
            case protocol.MarkStep() if self._dead and message.action in _STARTING:
                pass  # its handler never had the reply, so the step did not begin
            case protocol.MarkStep() | protocol.Logged() | protocol.Progressed():
                news.heard(attempt, message, self.process.pid)
            case protocol.Atomic():
                attempt.atomic = True
                attempt.blocks_writers = message.blocks_writers

    def _ended(self, message: protocol.Returned | protocol.Ended, news: News) -> None:
        if message.successor:
            self._got_a_slot(message.successor, news)
        attempt = self.attempts.pop(message.claim_id, None)
        if attempt is None:  # It was prefetched, got its slot too late, and has been given back.
            return
        outlived = False
        tracker_event = None
        if isinstance(message, protocol.Ended):
            outlived = message.outlived
            tracker_event = message.tracker_event
        if outlived:
            self._outlived[message.claim_id] = attempt
        in_step = bool(attempt.open_steps)
        outcome = message.outcome
        committed = attempt.atomic and outcome.ending is Ending.RETURNED
        report = Report(attempt.claim, outcome, message.seconds, in_step, outlived, tracker_event, committed)
        news.reports.append(report)
        self._jobs_left -= 1
        if self.solo:
            self.quit()
        elif self._jobs_left <= 0:
            self.retired = True

    def retire_if_too_large(self) -> None:
        if self._has_worked and not self.retired and self._memory_limit.is_exceeded():
            self.retired = True

    def kill_if_stopped(self) -> bool:
        if self._killed or not self.process.stays_stopped():
            return False
        logger.error("Executor %s %s.", self.process.pid, STOPPED)
        self._was_stopped = True
        self.kill()
        return True

    def enforce_aborts(self, now: float, lease_ends: Mapping[ClaimId, float], news: News) -> None:
        """Retire the executor when a handler ignores its abort, and end it once its other jobs are done or can go."""
        kill = self._aborts.enforce(now, lease_ends, news)
        if any(attempt.stuck for attempt in self.attempts.values()):
            self.retired = True
        if kill:
            self.kill(kill.culprit)
        elif now >= self._kill_at:
            self.kill()
        elif (self.retired or self.solo) and not self.load():
            self.quit()

    def quit(self) -> None:
        """Ask an idle executor to exit, and give it a moment to."""
        deadline = time.monotonic() + _QUIT_WITHIN
        if self._kill_at > deadline:
            self.retired = True
            self.dismissed = True
            self._kill_at = deadline
            self.process.send(protocol.Quit())

    def kill(self, culprit: str = "") -> None:
        self.retired = True
        self._killed = True
        self._killed_for = self._killed_for or culprit
        self.process.kill()

    def clear_up(self, death: str, news: News) -> list[Attempt]:
        """End the attempts that were in the executor when it died. Returns those that can still go to another one."""
        self.process.kill()
        self._dead = True
        while self.receive(news):  # an outcome that was sent before the death counts
            pass
        self.process.close()
        if self.ready and not self._killed and (self.attempts or not self.retired):
            extra = {ABOUT_A_JOB: True} if self.attempts else None
            text = "Executor %s %s, with %s job(s) in it."
            logger.error(text, self.process.pid, death, len(self.attempts), extra=extra)
        said = f"Its executor, pid {self.process.pid}, {STOPPED if self._was_stopped else death}."
        self.prefetched.give_back(self.prefetched.by_id, news, said)
        for attempt in self.attempts.values():
            if not self.ready:
                news.never_started(attempt, f"{said} {self.start_error or ''}".strip())
            elif attempt not in self._unsent:
                if self._aborts.was_owed_time(attempt):
                    attempt.abort = None
                news.cut_off(attempt, self._last_outcome(attempt, said))
        return self._unsent if self.ready else []

    def _last_outcome(self, attempt: Attempt, death: str) -> Outcome:
        """The outcome of an attempt that was running when the executor died."""
        outcome = attempt.outcome or attempt.abort
        if outcome and attempt.abort:
            outcome = outcome.noting("It had to be killed.")
        if attempt.blocked_loop and outcome:
            return outcome._replace(precaution=Precaution.BLOCKED_LOOP).noting("It blocked the event loop.")
        if outcome:
            return outcome._replace(precaution=Precaution.HUNG) if has_hung(attempt) else outcome
        if self._killed_for:
            return Outcome(Ending.BYSTANDER, note=f"Killed along with {self._killed_for}.")
        return Outcome(Ending.INTERRUPTED if self._killed else Ending.CRASHED, note=death)


def _closes_step(mark: Mark, reply: StepReply) -> bool:
    """Whether the reply shows that the step is not open: its start was refused, or its end has been stored."""
    if mark.action in _STARTING:
        return reply.permit not in (Permit.OK, Permit.LOST)
    return reply.permit is Permit.OK
