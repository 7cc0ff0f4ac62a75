"""A worker's executors: start them, hand them jobs, and keep the jobs' deadlines. None of it waits on the database."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import psutil

from queueops import protocol
from queueops.conf import config
from queueops.rules.failures.endings import LEASE_LOST, Ending, Outcome, timed_out
from queueops.rules.failures.isolation import IN_A_WORKERS_DEATH, Capacity, spare_executors
from queueops.rules.prefetch import START_WITHIN, Allowance
from queueops.store.attempts.cycle import Cycle
from queueops.store.records import Claim, ClaimId, StepAction, StepReply
from queueops.worker import project
from queueops.worker.log import logger
from queueops.worker.options import WorkerError, WorkerOptions
from queueops.worker.pool.aborts import ABORT_GRACE
from queueops.worker.pool.attempts import NEVER, Attempt, News, WaitingMark
from queueops.worker.pool.executor_handle import STOPPED, Executor
from queueops.worker.pool.isolated_tasks import IsolatedTasks
from queueops.worker.pool.prefetcher import Prefetcher
from queueops.worker.pool.process import ExecutorProcess
from queueops.worker.pool.slots import Roster, Stock, Vacancy
from queueops.worker.pool.template import Template
from queueops.worker.pool.throttle import Throttle
from queueops.worker.stop import Stop

_CANNOT_RENEW = Outcome(Ending.INTERRUPTED, note="Stopped because its lease could not be renewed in time.")
_OTHER_VERSION = (
    "queueops has been upgraded or changed on disk since this worker started, and a worker cannot use an executor "
    "of another version. Start the worker again."
)


class Executors:
    """The one owner of the executors and of the attempts in them. Any thread may call its public methods."""

    def __init__(self, options: WorkerOptions, stop: Stop, template: Template) -> None:
        self._options = options
        self._stop = stop
        self._project = project.describe(options)
        self._template = template
        self._prefetcher = Prefetcher()
        self._spare = spare_executors(options.processes)
        self._isolated_tasks = IsolatedTasks(shares_executors=options.concurrency > 1)
        self._throttle = Throttle(options.processes * options.concurrency)
        self._backends_alone = project.backends_that_isolate()
        self._lock = threading.Lock()
        self._all: list[Executor] = []
        self._unassigned: list[Attempt] = []
        self._news = News()
        self._last_pause = 0
        self._failed_starts = 0
        self._start_error: str | None = None
        self._spawn_after = 0.0
        self._replaced: list[str] = []
        self._registered = self._roster()

    # For the dispatcher

    def vacancy(self) -> Vacancy:
        with self._lock:
            attempts = self._with_slots()
            accepting = [executor for executor in self._regular() if executor.takes_jobs() and executor.listed]
            free = sum(max(self._options.concurrency - each.load(), 0) for each in accepting) - len(self._unassigned)
            # A job in a retired executor still has its slot.
            allowed = self._throttle.most_jobs(time.monotonic()) - len(attempts)
            # An outcome that the dispatcher has not collected would miss this cycle, and so keeps its slot.
            slots = max(min(free, allowed) - len(self._news.reports), 0)
            may_spawn = time.monotonic() >= self._spawn_after
            spare = self._spare - self._spare_in_use() if may_spawn else 0
            present = frozenset(IN_A_WORKERS_DEATH).intersection([attempt.claim.precaution for attempt in attempts])
            capacity = Capacity(max(spare, 0), present, self._isolated_tasks.why, self._backends_alone)
            # Prefetched jobs would also take the slots that only seem free, since jobs in other executors have them.
            all_in_regular = len(attempts) == sum(len(each.attempts) for each in accepting)
            return Vacancy(slots, capacity, self._allowance(accepting, slots) if all_in_regular else Allowance())

    def usual_seconds(self, claims: Iterable[Claim]) -> float:
        """How long the slowest of these jobs usually takes. ``NEVER`` unless they are all quick."""
        with self._lock:
            return max(self._prefetcher.quick.get(task, NEVER) for task in {claim.task for claim in claims})

    def stock(self) -> Stock:
        with self._lock:
            seconds = min((executor.prefetched.seconds() for executor in self._regular()), default=0)
            deadline = min((executor.prefetched.next_deadline() for executor in self._all), default=NEVER)
            return Stock(seconds / self._options.concurrency, self._prefetcher.needs_a_slot, deadline)

    def note_claim(self, cycle: Cycle) -> None:
        with self._lock:
            prefetched = [claim for claim in cycle.claims if claim.prefetched]
            self._prefetcher.note_claim(len(prefetched), more=cycle.more, needs_a_slot=cycle.needs_a_slot)
            if cycle.paused:
                self._withdraw(lambda claim: claim.queue in cycle.paused, "Its queue was paused.")
            if cycle.last_pause and cycle.last_pause > self._last_pause:
                self._last_pause = cycle.last_pause
                self._withdraw(lambda claim: True, "A task or a tenant was paused, which its next claim looks at.")

    def start(self, claims: Iterable[Claim]) -> None:
        with self._lock:
            self._unassigned += map(Attempt, claims)
            self._assign()

    def collect(self) -> News:
        with self._lock:
            self._receive()
            if self._stop.requested:
                self._withdraw(lambda claim: True, "Its worker is shutting down.")
            news = self._news
            self._news = News()
            self._prefetcher.note_ended(news.reports)
            for report in news.reports:
                if report.claim.alone:
                    self._isolated_tasks.ran_alone(report)
                if report.outcome.ending is Ending.WITHDRAWN:
                    self._prefetcher.start_over()
                elif report.outcome.ending is Ending.NO_CONNECTION:
                    self._throttle.no_connection(len(self._with_slots()), time.monotonic())
            return news

    def reply(self, replies: Sequence[tuple[WaitingMark, StepReply]]) -> None:
        with self._lock:
            for executor in self._all:
                pid = executor.process.pid
                to_handlers = []
                for waiting, reply in replies:
                    if waiting.executor != pid:
                        continue
                    if waiting.mark.action is StepAction.BEGIN:
                        executor.answer_start(reply, self._news)
                    else:
                        to_handlers.append((waiting, reply))
                executor.reply(to_handlers)

    def sockets(self) -> dict[int, int]:
        """The events to poll for, by descriptor."""
        with self._lock:
            return dict(executor.process.poll_events() for executor in self._all)

    # For the heartbeat

    def roster(self) -> Roster:
        with self._lock:
            return self._roster()

    def note_registered(self, roster: Roster) -> bool:
        """Note that the roster's executors are registered now, and may be given jobs. Returns whether any is new."""
        with self._lock:
            self._registered = roster._replace(replaced=())
            del self._replaced[: len(roster.replaced)]
            new = [executor for executor in self._all if executor.process in roster.processes and not executor.listed]
            for executor in new:
                executor.listed = True
                executor.send_assigned()
            return bool(new)

    def abort(self, outcomes: Mapping[ClaimId, Outcome]) -> None:
        with self._lock:
            for attempt in self._attempts():
                outcome = outcomes.get(attempt.claim.id)
                if outcome is LEASE_LOST and attempt.atomic:
                    continue  # An atomic job's lease also ends when it commits.
                if outcome:
                    self._abort(attempt, outcome)

    def abort_all(self, outcome: Outcome) -> None:
        with self._lock:
            for attempt in self._attempts():
                self._abort(attempt, outcome)

    # For the main thread

    def running(self) -> int:
        with self._lock:
            return len(self._attempts())

    def in_debugger(self) -> bool:
        """Always false: an executor has no terminal to debug in."""
        return False

    def registration_is_outdated(self) -> bool:
        with self._lock:
            return self._roster() != self._registered

    def supervise(self, lease_ends: Mapping[ClaimId, float]) -> bool:
        """Keep the deadlines and replace dead executors. Returns whether the dispatcher has something to look at."""
        with self._lock:
            heard = self._receive()  # first, so that a job which has ended is not taken for late
            for executor in list(self._all):
                executor.retire_if_too_large()
                if executor.kill_if_stopped():
                    self._replaced.append(f"Its executor, pid {executor.process.pid}, {STOPPED}.")
                if self._remove_if_dead(executor):
                    heard = True
            self._fill_pool()
            self._assign()
            self._enforce_deadlines(lease_ends)
            return heard or bool(self._news)

    def kill_all(self) -> None:
        with self._lock:
            for executor in self._all:
                executor.kill()

    def close(self) -> None:
        with self._lock:
            closing = self._all
            self._all = []
            self._spawn_after = NEVER
        for executor in closing:
            if executor.ready and not executor.load():
                executor.quit()
            else:
                executor.kill()
        deadline = time.monotonic() + 2
        for executor in closing:
            while executor.process.death() is None and time.monotonic() < deadline:
                time.sleep(0.005)
            executor.process.close()

    # The rest runs under the lock.

    def _regular(self) -> list[Executor]:
        return [executor for executor in self._all if not (executor.solo or executor.retired)]

    def _roster(self) -> Roster:
        broken = self._start_error is not None and not any(executor.ready for executor in self._regular())
        return Roster(
            processes=[executor.process for executor in self._all],
            start_error=self._start_error,
            broken=broken,
            why_not_forked=self._template.why_not,
            others=(self._template.process,) if self._template.process else (),
            replaced=tuple(self._replaced),
        )

    def _with_slots(self) -> list[Attempt]:
        return self._unassigned + [attempt for executor in self._all for attempt in executor.attempts.values()]

    def _attempts(self) -> list[Attempt]:
        prefetched = [attempt for executor in self._all for attempt in executor.prefetched.by_id.values()]
        return prefetched + self._with_slots()

    def _allowance(self, accepting: Sequence[Executor], free_slots: int) -> Allowance:
        # A worker with one slot starts its jobs strictly in order, which giving some back could upset.
        if self._options.processes * self._options.concurrency == 1 or self._throttle.is_on:
            return Allowance()
        if self._options.max_jobs:  # An executor would start prefetched jobs beyond its number.
            return Allowance()
        return self._prefetcher.allowance(
            free_slots=free_slots,
            quick_slots=sum(executor.quick_slots(self._prefetcher.quick) for executor in accepting),
            waiting=sum(len(executor.prefetched) for executor in accepting),
            waiting_seconds=sum(executor.prefetched.seconds() for executor in accepting),
        )

    def _withdraw(self, is_meant: Callable[[Claim], bool], why: str) -> None:
        for executor in self._all:
            executor.withdraw(is_meant, why)

    def _spare_in_use(self) -> int:
        return len(self._all) - len(self._regular())

    def _fill_pool(self) -> None:
        while len(self._regular()) < self._options.processes and not self._stop.requested:
            if not self._spawn():
                return

    def _assign(self) -> None:
        """Send each unassigned job to an executor.

        A job for which no executor can be had is given back, so that another worker can take it.
        """
        waiting = self._unassigned
        self._unassigned = []
        regular = [executor for executor in self._regular() if executor.takes_jobs() and executor.listed]
        quick = self._prefetcher.quick
        with_quick_slots = [executor for executor in regular if executor.quick_slots(quick)]
        # Those that were claimed for a free slot go first, so that they get one.
        for attempt in sorted(waiting, key=lambda attempt: attempt.claim.prefetched):
            if attempt.claim.prefetched:
                attempt.expected_seconds = quick.get(attempt.claim.task, 0)
                chosen = _least_busy(with_quick_slots or regular)
            elif attempt.claim.alone:
                chosen = self._spawn_solo()
            else:
                chosen = _least_busy(regular)
            if chosen:
                chosen.assign(attempt)
            else:
                self._news.never_started(attempt, "Its worker had no executor for it.")
        for executor in self._all:
            executor.send_assigned()

    def _spawn_solo(self) -> Executor | None:
        """A new executor for a job that runs alone, if one can be spared."""
        if self._spare_in_use() >= self._spare:
            return None
        return self._spawn(solo=True)

    def _receive(self) -> bool:
        """Take in what the executors have sent. Returns whether any has said something or died."""
        heard = False
        for executor in list(self._all):
            was_ready = executor.ready
            if executor.receive(self._news):
                heard = True
                executor.retire_if_too_large()
            if executor.ready and not was_ready:
                self._failed_starts = 0
                self._start_error = None
                executor.send_assigned()
            executor.ask_to_start(self._news)
            if executor.process.hung_up and self._remove_if_dead(executor):
                heard = True
        return heard

    def _enforce_deadlines(self, lease_ends: Mapping[ClaimId, float]) -> None:
        now = time.monotonic()
        settings = config()
        warning = min(ABORT_GRACE, (settings.lease - settings.heartbeat) / 4)
        for attempt in self._attempts():
            if now > attempt.times_out_at:
                self._abort(attempt, timed_out(attempt.claim.timeout or 0))
            elif now > lease_ends.get(attempt.claim.id, NEVER) - warning:
                self._abort(attempt, _CANNOT_RENEW)
            if attempt.claim.prefetched and not attempt.is_under_way and now > attempt.started + START_WITHIN:
                attempt.is_under_way = True
                self._news.save_output(attempt)
        for executor in self._all:
            executor.enforce_aborts(now, lease_ends, self._news)

    def _abort(self, attempt: Attempt, outcome: Outcome) -> None:
        if attempt.abort:
            return
        attempt.abort = outcome
        attempt.aborted_at = time.monotonic()
        if outcome.ending is not Ending.TIMEOUT:  # which the executor may yet put off
            logger.info("Job %s %s: %s", attempt.claim.job_id, attempt.claim.task, outcome.note)
        key = attempt.claim.id
        executor = next((each for each in self._all if key in each.attempts or key in each.prefetched.by_id), None)
        if executor:
            executor.abort(attempt, outcome, self._news)
        else:
            self._unassigned.remove(attempt)
            self._news.never_started(attempt, outcome.note)

    def _spawn(self, *, solo: bool = False) -> Executor | None:
        if time.monotonic() < self._spawn_after or len(self._all) >= self._options.processes + self._spare:
            return None
        slots = 1 if solo else self._options.concurrency
        try:
            process = ExecutorProcess(self._project, self._template, slots)
            self._all.append(Executor(process, slots, self._isolated_tasks, solo=solo, options=self._options))
        except (OSError, psutil.Error) as error:
            self._failed_to_start(str(error))
            return None
        return self._all[-1]

    def _remove_if_dead(self, executor: Executor) -> bool:
        death = executor.process.death()
        if death is None:
            return False
        self._all.remove(executor)
        self._unassigned += executor.clear_up(death, self._news)
        if not (executor.ready or executor.dismissed):
            why = f"it {death}"
            if executor.start_error:
                why += f" after {executor.start_error}"
            self._failed_to_start(why, other_version=executor.process.is_another_version)
        return True

    def _failed_to_start(self, why: str, *, other_version: bool = False) -> None:
        # Another version may fail before it gets as far as saying so.
        is_afresh = self._template.why_not is not None
        if other_version or (is_afresh and protocol.source_version() != protocol.VERSION):
            logger.error(_OTHER_VERSION)
            self._stop.request(WorkerError(_OTHER_VERSION))
            self._spawn_after = NEVER
            return
        self._failed_starts += 1
        self._start_error = why.rstrip(".")
        delay = min(0.25 * 2 ** min(self._failed_starts, 10), 30)
        self._spawn_after = max(self._spawn_after, time.monotonic() + delay)
        logger.error("An executor could not start: %s. Trying again in %g s.", self._start_error, delay)
        if self._options.burst and self._failed_starts >= 3:
            self._stop.request(WorkerError("Executors keep failing to start; their errors are above."))


def _least_busy(executors: Sequence[Executor]) -> Executor | None:
    if len(executors) == 1:  # the usual case, and this runs for every job
        return executors[0]
    return min(executors, key=Executor.load, default=None)
