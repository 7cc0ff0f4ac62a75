"""The loop that claims jobs for the executors and stores what comes of them. It does nothing else."""

import time
from typing import NamedTuple

from django.db import Error

from queueops import registry
from queueops.conf import config
from queueops.rules.failures.isolation import Capacity
from queueops.store import db
from queueops.store.attempts import claims
from queueops.store.attempts.bookmarks import Bookmarks
from queueops.store.attempts.cycle import Cycle, cycle
from queueops.store.attempts.turns import Turns
from queueops.store.records import Claim, ClaimId
from queueops.store.upkeep import origin
from queueops.worker import final_failures
from queueops.worker.chores.maintenance import Maintenance
from queueops.worker.connection import Connection
from queueops.worker.dispatch.outbox import Outbox, Writes
from queueops.worker.dispatch.wakeups import Wakeups
from queueops.worker.heartbeat import Heartbeat
from queueops.worker.leases import Leases
from queueops.worker.log import log_endings
from queueops.worker.options import WorkerError, WorkerOptions
from queueops.worker.pool.attempts import News
from queueops.worker.pool.slots import Slots, Vacancy
from queueops.worker.stop import Stop

_MOST_CLAIMS = 1000  # in one cycle
_LINGER = 0.001  # seconds that attempts get to answer
_LINGER_AFTER_ANSWER = 0.0004  # and for as long as answers keep coming this fast
# Both are this many times longer for jobs with steps. They need many cycles each, so sharing one is worth more.
_PATIENCE_WITH_STEPS = 3
_FEW_ATTEMPTS = 24
_NAP = 0.0001  # seconds; being woken for each answer would slow the executor down
_NAP_WITH_STOCK = 0.001
_LONGEST_PUT_OFF = 0.01  # seconds; an urgent job may be waiting for the next claim
_RESOLVE_EVERY = 0.5  # seconds
_CHECK_ORIGIN_EVERY = 1.0  # seconds
_CHECK_ORIGIN_FOR_CLAIMS = 0.05  # seconds; loading a dump takes longer, or causes an error first
_WAIT_FOR_CHORES = 1.0  # seconds, before the first claim


class _Doubt(NamedTuple):
    """A cycle that failed, but whose commit may have gone through, or may yet."""

    worker: str
    asked_at: float
    failed_at: float


class Dispatcher:
    def __init__(
        self,
        options: WorkerOptions,
        stop: Stop,
        executors: Slots,
        leases: Leases,
        wakeups: Wakeups,
        heartbeat: Heartbeat,
        maintenance: Maintenance,
    ) -> None:
        self._options = options
        self._lease = options.lease or config().lease
        self._stop = stop
        self._executors = executors
        self._leases = leases
        self._wakeups = wakeups
        self._heartbeat = heartbeat
        self._maintenance = maintenance
        self._outbox = Outbox(leases)
        self._bookmarks = Bookmarks()
        self._turns = Turns()
        self._doubts: dict[int, _Doubt] = {}  # by token
        self._doubts_due = 0.0
        # The attempts that the last cycle has given something to do, and whose answers may be about to come.
        self._started: list[ClaimId] = []
        self._replied_to: list[ClaimId] = []
        self._started_end_by = 0.0
        self._cycle_seconds = 0.0  # that the last one took
        self._last_queue = ""
        self._capacity = Capacity()  # as of the last claim
        self._claim_from = time.monotonic() + _WAIT_FOR_CHORES
        self._idle_since: float | None = None
        self._origin_checked_at = 0.0
        self._is_a_copy = False

    def run(self, connection: Connection) -> None:
        """Returns once the worker is stopping and holds nothing any more."""
        while not self._stop.requested or self._is_busy():
            self._heartbeat.note_dispatcher_alive()
            try:
                with connection.working():
                    self._turn(connection)
            except Error:
                self._origin_checked_at = 0
                self._wakeups.expect_work()
                time.sleep(connection.retry_in)

    def _is_busy(self) -> bool:
        recent_doubt = any(time.monotonic() < doubt.failed_at + 1 for doubt in self._doubts.values())
        return bool(self._leases or self._outbox or recent_doubt)

    def _turn(self, connection: Connection) -> None:
        self._resolve_doubts()
        self._gather_answers()
        self._gather_while_stocked()
        writes = self._outbox.next_writes()
        vacancy = Vacancy() if writes.alone else self._vacancy()
        if writes.entries or (vacancy and self._wakeups.work_expected()):
            chores_done_up_to = self._maintenance.done_up_to
            more = self._cycle(writes, vacancy).more
            if self._options.burst and vacancy.slots:
                self._end_burst_if_idle(more or bool(writes.entries) or not self._capacity.executors, chores_done_up_to)
        else:
            until = min(self._outbox.due_at(), self._executors.stock().next_deadline)
            self._wakeups.wait(connection.vendor, self._executors.sockets(), until, wants_work=bool(vacancy))

    def _vacancy(self) -> Vacancy:
        # At the start, abandoned jobs and due schedules get a moment to take their place in the order.
        starting = time.monotonic() < self._claim_from and not self._maintenance.done_up_to
        if starting or self._stop.requested or not self._heartbeat.may_claim:
            return Vacancy()
        if self._was_restored(_CHECK_ORIGIN_EVERY):
            return Vacancy()
        vacancy = self._executors.vacancy()
        if vacancy.capacity != self._capacity:  # jobs that were stepped over may fit now
            self._capacity = vacancy.capacity
            self._wakeups.expect_work()
        return vacancy._replace(slots=min(vacancy.slots, _MOST_CLAIMS))

    def _was_restored(self, unless_checked_within: float) -> bool:
        """Whether a dump has been loaded under this running worker. If so, the worker stops."""
        if not (db.vendor().ONE_WRITER or self._is_a_copy):
            began = time.monotonic()
            if began > self._origin_checked_at + unless_checked_within:
                self._is_a_copy = origin.is_a_copy()
                self._origin_checked_at = began
        if self._is_a_copy:
            self._stop.request(WorkerError(origin.ADVICE))
        return self._is_a_copy

    def _collect(self) -> News:
        """Put the executors' news in the outbox."""
        news = self._executors.collect()
        if news:
            self._outbox.add(news)
        return news

    def _gather_answers(self) -> None:
        """Give the few attempts that the last cycle has set going a moment to answer, so that one commit serves all."""
        expected = {*self._started, *self._replied_to}
        has_steps = len(self._replied_to) > len(self._started)
        patience = _PATIENCE_WITH_STEPS if has_steps else 1
        self._started = []
        self._replied_to = []
        if not 1 < len(expected) <= _FEW_ATTEMPTS:
            self._collect()
            return
        deadline = max(time.monotonic() + _LINGER * patience, self._started_end_by)
        latest = time.monotonic() + _LONGEST_PUT_OFF
        while True:
            news = self._collect()
            if has_steps:  # A job that takes the slot of one with steps is likely to reach a step at once.
                expected.update(news.started)
            answered = {report.claim.id for report in news.reports} | {each.mark.claim.id for each in news.marks}
            now = time.monotonic()
            if answered & expected:
                deadline = max(deadline, now + _LINGER_AFTER_ANSWER * patience)
            expected -= answered
            if not expected or now >= min(deadline, latest):
                return
            time.sleep(_NAP)

    def _gather_while_stocked(self) -> None:
        """Put off the next cycle while prefetched jobs would outlast it. Fewer and larger cycles cost less."""
        deadline = time.monotonic() + _LONGEST_PUT_OFF
        while time.monotonic() < deadline and not self._outbox.has_marks():
            stock = self._executors.stock()
            if stock.lasts_for <= (0 if stock.is_closed else 2 * self._cycle_seconds):
                return
            time.sleep(_NAP_WITH_STOCK)
            self._collect()

    def _cycle(self, writes: Writes, vacancy: Vacancy) -> Cycle:
        """Store the writes and fill the vacancy, in one transaction."""
        token = db.random_id()
        claimant = self._claimant(vacancy)
        marks = [waiting.mark for waiting in writes.marks]
        asked_at = time.monotonic()
        self._wakeups.looking()
        try:
            result = cycle(claimant, token, vacancy.slots, writes.reports, writes.outputs, marks, self._last_queue)
            self._cycle_seconds = time.monotonic() - asked_at
            self._start(result.claims, asked_at)  # first, so that the executors work while the rest is done
        except Error as error:
            self._executors.reply(self._outbox.failed(writes, error, db.vendor()))
            if vacancy and not db.vendor().is_busy(error):
                self._doubts[token] = _Doubt(claimant.worker, asked_at, time.monotonic())
                self._doubts_due = 0
            raise
        self._note_stored(writes, result)
        if vacancy:
            self._executors.note_claim(result)
        self._wakeups.expect_work(0 if result.more or not vacancy else result.due_in)
        return result

    def _claimant(self, vacancy: Vacancy) -> claims.Claimant:
        return claims.Claimant(
            worker=self._heartbeat.worker_id,
            lease=self._lease,
            queues=self._options.queues,
            exclusive=self._options.exclusive,
            declared=registry.find,
            capacity=vacancy.capacity,
            allowance=vacancy.allowance,
            bookmarks=self._bookmarks,
            turns=self._turns,
        )

    def _note_stored(self, writes: Writes, result: Cycle) -> None:
        if replies := self._outbox.stored(writes, result):
            self._executors.reply(replies)
            self._replied_to += [waiting.mark.claim.id for waiting, _ in replies]
        if result.settled:
            log_endings(result.settled)
            final_failures.note_settled(result.settled)
        final_failures.note_unstarted(result.unstarted)

    def _start(self, claimed: list[Claim], asked_at: float) -> None:
        # After the claim, which may have waited for a restore's lock. `after-restore` quarantines what is left here.
        if not claimed or self._was_restored(_CHECK_ORIGIN_FOR_CLAIMS):
            return
        ids = [claim.id for claim in claimed]
        self._leases.add(ids, asked_at + self._lease)
        self._executors.start(claimed)
        if any(claim.alone for claim in claimed):
            self._heartbeat.beat_soon()  # Their new executors must be in the registration before they start.
        self._last_queue = claimed[-1].queue
        if any(claim.prefetched for claim in claimed):  # The executors have work for while the next cycle runs.
            return
        self._started += ids
        usual = self._executors.usual_seconds(claimed)
        if usual <= self._cycle_seconds:  # Waiting for them all costs less than a cycle for the first few would.
            self._started_end_by = time.monotonic() + _LINGER + 2 * usual

    def _resolve_doubts(self) -> None:
        """Start the jobs that a failed cycle claimed after all. Its commit can still land after a reconnect."""
        now = time.monotonic()
        if not self._doubts or now < self._doubts_due:
            return
        self._doubts_due = now + _RESOLVE_EVERY
        for token, doubt in list(self._doubts.items()):
            found = claims.claimed_with(doubt.worker, token)
            self._start(found, doubt.asked_at)
            if found or now > doubt.asked_at + self._lease:
                del self._doubts[token]

    def _end_burst_if_idle(self, active: bool, chores_done_up_to: float) -> None:
        """A burst is over when nothing is left to claim even after one more round of the chores."""
        if active or self._is_busy():
            self._idle_since = None
            if not self._leases:
                self._wakeups.expect_work()
        elif self._idle_since is None:
            self._idle_since = time.monotonic()
            self._maintenance.hurry()
        elif chores_done_up_to >= self._idle_since:
            self._stop.request()
