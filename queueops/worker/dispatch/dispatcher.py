"""The loop that claims jobs for the executors and stores what comes of them. It does nothing else."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

from django.db import Error

from queueops import registry
from queueops.conf import config
from queueops.rules.failures.isolation import Room
from queueops.store import db
from queueops.store.attempts import claims
from queueops.store.attempts.cycle import Cycle, cycle
from queueops.store.records import Claim, ClaimId
from queueops.store.upkeep import origin
from queueops.worker import final_failures
from queueops.worker.chores.maintenance import Maintenance
from queueops.worker.connection import Connection
from queueops.worker.dispatch.outbox import Bundle, Outbox
from queueops.worker.dispatch.second_connection import SecondConnection
from queueops.worker.dispatch.wakeups import Wakeups
from queueops.worker.heartbeat import Heartbeat
from queueops.worker.leases import Leases
from queueops.worker.log import log_endings
from queueops.worker.options import WorkerError, WorkerOptions
from queueops.worker.pool.slots import Slots
from queueops.worker.stop import Stop

_MOST_CLAIMS = 1000  # in one cycle
_SPLIT_FROM = 32  # outcomes
_LINGER = 0.001  # seconds that a bundle gets to answer
_LINGER_AFTER_ANSWER = 0.0004  # and for as long as answers keep coming this fast
# Both are this many times longer for jobs with steps. They need many cycles each, so sharing one is worth more.
_PATIENCE_WITH_STEPS = 3
_SMALL_BUNDLE = 24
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
        self._second_connection = SecondConnection()
        self._doubts: dict[int, _Doubt] = {}  # by token
        self._doubts_due = 0.0
        # The attempts that the last cycle has given something to do, and whose answers may be about to come.
        self._started: list[ClaimId] = []
        self._replied_to: list[ClaimId] = []
        self._answers_are_quick = False  # the last bundle needed less than the linger
        self._last_queue = ""
        self._room = Room()  # as of the last claim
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
        self._gather_news()
        bundle = self._outbox.next_bundle()
        slots = 0 if bundle.alone else self._slots_to_fill()
        if bundle.entries or (slots and self._wakeups.work_expected()):
            chores_done_up_to = self._maintenance.done_up_to
            more = self._write_and_claim(bundle, slots)
            if self._options.burst and slots:
                self._end_burst_if_idle(more or bool(bundle.entries) or not self._room.executors, chores_done_up_to)
        else:
            self._wakeups.wait(connection.vendor, self._executors.sockets(), self._outbox.due_at(), slots > 0)

    def _slots_to_fill(self) -> int:
        # At the start, abandoned jobs and due schedules get a moment to take their place in the order.
        starting = time.monotonic() < self._claim_from and not self._maintenance.done_up_to
        if starting or self._stop.requested or not self._heartbeat.may_claim:
            return 0
        if self._was_restored(_CHECK_ORIGIN_EVERY):
            return 0
        slots, room = self._executors.vacancy()
        if room != self._room:  # jobs that were stepped over may fit now
            self._room = room
            self._wakeups.expect_work()
        return min(slots, _MOST_CLAIMS)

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

    def _gather_news(self) -> None:
        """Give a small bundle a moment to answer, so that one commit serves it. A large one overlaps with the next."""
        expected = {*self._started, *self._replied_to}
        patience = _PATIENCE_WITH_STEPS if len(self._replied_to) > len(self._started) else 1
        self._started, self._replied_to = [], []
        size, began = len(expected), time.monotonic()
        deadline = began + _LINGER * patience
        while True:
            awaited = len(expected)
            if news := self._executors.collect():
                self._outbox.add(news)
                expected -= {report.claim.id for report in news.reports}
                expected -= {waiting.mark.claim.id for waiting in news.marks}
            if size < 2 or (size > _SMALL_BUNDLE and self._outbox):
                return
            now = time.monotonic()
            if len(expected) < awaited:
                deadline = max(deadline, now + _LINGER_AFTER_ANSWER * patience)
            if not expected or now >= deadline:
                self._answers_are_quick = now < began + _LINGER
                return
            # Not a poll: being woken for each answer would slow the executor down.
            if self._answers_are_quick and now < began + _LINGER:
                os.sched_yield()  # even the shortest sleep takes longer than such handlers do
            else:
                time.sleep(0.0001)

    def _write_and_claim(self, bundle: Bundle, slots: int) -> bool:
        """One transaction, or for a large bundle two side by side: a server works on each with one core only.

        Returns whether there may be more to claim at once.
        """
        split = slots and len(bundle.reports) >= _SPLIT_FROM and not db.vendor().ONE_WRITER
        writing = self._second_connection.offer(lambda: self._cycle(bundle, db.random_id(), 0)) if split else None
        if not writing:
            return self._claim(bundle, slots)
        try:
            self._claim(Bundle(), slots)
        finally:
            self._store(bundle, writing.result)
        self._wakeups.expect_work()  # the claim has not seen the retries and free places that the other half made
        return True

    def _claim(self, bundle: Bundle, slots: int) -> bool:
        token, worker, asked_at = db.random_id(), self._heartbeat.worker_id, time.monotonic()

        def run() -> Cycle:
            result = self._cycle(bundle, token, slots, worker)
            self._start(result.claims, asked_at)  # first, so that the executors work while the rest is done
            return result

        self._wakeups.looking()
        try:
            result = self._store(bundle, run)
        except Error as error:
            if slots and not db.vendor().is_busy(error):
                self._doubts[token], self._doubts_due = _Doubt(worker, asked_at, time.monotonic()), 0
            raise
        self._wakeups.expect_work(0 if result.more or not slots else result.due_in)
        return result.more

    def _cycle(self, bundle: Bundle, token: int, slots: int, worker: str = "") -> Cycle:
        options = self._options
        claimant = claims.Claimant(worker, self._lease, options.queues, options.exclusive, registry.find, self._room)
        marks = [waiting.mark for waiting in bundle.marks]
        return cycle(claimant, token, slots, bundle.reports, bundle.outputs, marks, self._last_queue)

    def _store(self, bundle: Bundle, run: Callable[[], Cycle]) -> Cycle:
        try:
            result = run()
        except Error as error:
            self._executors.reply(self._outbox.failed(bundle, error, db.vendor()))
            raise
        if replies := self._outbox.stored(bundle, result):
            self._executors.reply(replies)
            self._replied_to += [waiting.mark.claim.id for waiting, _ in replies]
        if result.settled:
            log_endings(result.settled)
            final_failures.note_settled(result.settled)
        final_failures.note_unstarted(result.unstarted)
        return result

    def _start(self, claimed: list[Claim], asked_at: float) -> None:
        # After the claim, which may have waited for a restore's lock. `after-restore` quarantines what is left here.
        if claimed and not self._was_restored(_CHECK_ORIGIN_FOR_CLAIMS):
            ids = [claim.id for claim in claimed]
            self._leases.add(ids, asked_at + self._lease)
            self._executors.start(claimed)
            self._started += ids
            self._last_queue = claimed[-1].queue

    def _resolve_doubts(self) -> None:
        """Start the jobs that a failed cycle claimed after all. Its commit can still land after a reconnect."""
        if self._doubts and (now := time.monotonic()) >= self._doubts_due:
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
