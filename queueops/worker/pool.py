"""The executors: start them, hand them jobs, and hear what they say. None of it waits on the database."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from queueops.executor import boot
from queueops.rules.endings import SUSPECT_AFTER, Ending, Outcome
from queueops.store.records import Claim, ClaimId, Permit, StepReply
from queueops.worker.held import NEVER, Attempt, Host, Mark
from queueops.worker.options import WorkerOptions
from queueops.worker.process import ExecutorProcess

logger = logging.getLogger("queueops.worker")

_START_WITHIN = 600  # seconds; an import that hangs must not hold jobs for ever


class Pool:
    """Two threads use it, each holding ``lock``: the coordinator's loop, and the main thread that keeps deadlines."""

    def __init__(self, options: WorkerOptions) -> None:
        self.lock = threading.RLock()
        self.hosts: list[Host] = []
        self.held: dict[ClaimId, Attempt] = {}
        self.ended: list[Attempt] = []
        self.marks: deque[Mark] = deque()
        self.stopping = False
        self.failed_starts = 0
        self._options = options
        self._project = boot.describe_project()
        self._spawn_after = 0.0
        self._homeless: list[Attempt] = []

    # What the coordinator asks

    def free_slots(self) -> int:
        accepting = [host for host in self._regular() if host.ready and host.listed]
        elsewhere = len(self._homeless) + sum(len(host.running) for host in self.hosts if host.solo)
        return max(sum(self._options.concurrency - len(host.running) for host in accepting) - elsewhere, 0)

    def running(self) -> int:
        return len(self.held) - len(self.ended)

    def start(self, claims: Sequence[Claim], lease_until: float) -> None:
        for claim in claims:
            attempt = self.held[claim.id] = Attempt(claim, lease_until)
            self._homeless.append(attempt)
        self.dispatch()

    def answer(self, mark: Mark, answer: StepReply) -> None:
        mark.host.child.send("answer", mark.number, answer)

    def abort(self, attempt: Attempt, outcome: Outcome) -> None:
        if attempt.abort or attempt.outcome:
            return
        attempt.abort, attempt.aborted_at = outcome, time.monotonic()
        logger.info("Job %s %s: %s", attempt.claim.job_id, attempt.claim.task, outcome.note)
        if attempt in self._homeless:
            self._homeless.remove(attempt)
            self._end(attempt, outcome)
        for host in self.hosts:
            if attempt in host.unsent:
                host.unsent.remove(attempt)
                self._end(host.running.pop(attempt.claim.id), outcome)
            elif attempt.claim.id in host.running:
                host.child.send("abort", attempt.claim.id, outcome)

    def abort_all(self, outcome: Outcome) -> None:
        for attempt in list(self.held.values()):
            self.abort(attempt, outcome)

    def kill_all(self) -> None:
        for host in self.hosts:
            host.kill()

    def close(self) -> None:
        for host in self.hosts:
            if host.ready and not host.running:
                host.quit()
            else:
                host.kill()
        deadline = time.monotonic() + 2
        while self.hosts:
            while self.hosts[0].child.death() is None and time.monotonic() < deadline:
                time.sleep(0.005)
            self.hosts.pop(0).child.close()

    # Handing out jobs

    def dispatch(self) -> None:
        regular, homeless = self._regular(), []
        for attempt in self._homeless:
            if attempt.claim.crashes < SUSPECT_AFTER and regular:
                host = regular[0] if len(regular) == 1 else min(regular, key=lambda h: (not h.ready, len(h.running)))
            elif sum(not host.ready for host in self.hosts) >= 2 or not (spawned := self._spawn(solo=True)):
                homeless.append(attempt)
                continue
            else:
                host = spawned
            host.running[attempt.claim.id] = attempt
            host.unsent.append(attempt)
        self._homeless = homeless
        for host in self.hosts:
            if host.unsent and host.ready and host.listed:
                now = time.monotonic()
                for attempt in host.unsent:
                    attempt.started = now
                host.child.send("run", [tuple(attempt.claim) for attempt in host.unsent])
                host.unsent, host.has_worked = [], True

    def _regular(self) -> list[Host]:
        return [host for host in self.hosts if not (host.solo or host.retired)]

    def _spawn(self, *, solo: bool) -> Host | None:
        if time.monotonic() < self._spawn_after:
            return None
        try:
            self.hosts.append(Host(ExecutorProcess(self._project), solo, kill_at=time.monotonic() + _START_WITHIN))
        except OSError as error:
            self._failed_to_start(str(error))
            return None
        return self.hosts[-1]

    def _failed_to_start(self, why: str) -> None:
        self.failed_starts += 1
        delay = min(0.25 * 2 ** min(self.failed_starts, 10), 30)
        self._spawn_after = time.monotonic() + delay
        logger.error("An executor could not start: %s. Trying again in %g s.", why, delay)

    # Listening

    def receive(self) -> bool:
        """Take in what the executors have sent. Returns whether anything happened."""
        news = False
        for host in list(self.hosts):
            if host.child.outbox:
                host.child.flush()
            if self._read(host):
                news = True
                self._check_memory(host)
            if host.child.hung_up:
                host.child.kill()
                news |= self._bury_if_dead(host)
        return news

    def _read(self, host: Host) -> bool:
        messages = host.child.receive()
        for word, *arguments in messages:
            if word == "ready":
                host.ready, host.kill_at, self.failed_starts = True, NEVER, 0
                self.dispatch()
            elif attempt := host.running.get(arguments[0]):
                self._heard(host, attempt, word, *arguments[1:])
            elif word == "mark":  # from a thread that outlived its handler
                host.child.send("answer", arguments[1], StepReply(Permit.LOST))
        return bool(messages)

    def _heard(self, host: Host, attempt: Attempt, word: str, *said: Any) -> None:
        if word == "ended":
            del host.running[attempt.claim.id]
            outcome, attempt.seconds = said
            attempt.outcome = Outcome(Ending.RETURNED, outcome) if isinstance(outcome, str) else outcome
            self.ended.append(attempt)
        elif word == "mark":
            attempt.used_steps = True
            self.marks.append(Mark(host, attempt, *said))
        elif word == "atomic":
            attempt.atomic, attempt.blocks_writers = True, said[0]
        elif word == "log":
            attempt.log += said[0]
            attempt.output_changed = True
        else:
            attempt.progress, attempt.output_changed = said[0], True

    def _end(self, attempt: Attempt, outcome: Outcome) -> None:
        attempt.outcome, attempt.seconds = outcome, max(time.monotonic() - attempt.started, 0)
        self.ended.append(attempt)

    def _bury_if_dead(self, host: Host) -> bool:
        if (death := host.child.death()) is None:
            return False
        host.child.kill()
        while self._read(host):  # an outcome that was sent before the death counts
            pass
        self.hosts.remove(host)
        host.child.close()
        said = f"Its executor, pid {host.child.pid}, {death}."
        if not host.ready:
            self._failed_to_start(f"it {death}")
        elif not host.killed and (host.running or not host.retired):
            logger.error("Executor %s %s, with %s job(s) in it.", host.child.pid, death, len(host.running))
        for attempt in host.running.values():
            if not host.ready:
                self._end(attempt, Outcome(Ending.INTERRUPTED, note=f"The handler never started. {said}"))
            elif attempt in host.unsent:
                self._homeless.append(attempt)
            elif attempt.abort:
                self._end(attempt, attempt.abort._replace(note=f"{attempt.abort.note} It had to be killed."))
            elif host.killed:
                self._end(attempt, Outcome(Ending.INTERRUPTED, note="Killed along with a job that would not stop."))
            else:
                self._end(attempt, Outcome(Ending.CRASHED, note=said))
        return True

    def tend(self) -> bool:
        """Bury dead executors and start missing ones. Returns whether the coordinator has something to look at."""
        news = self.receive()
        for host in list(self.hosts):
            news |= self._bury_if_dead(host)
        for host in self.hosts:
            self._check_memory(host)
        while not self.stopping and len(self._regular()) < self._options.processes and self._spawn(solo=False):
            pass
        self.dispatch()
        return news or not all(host.listed for host in self.hosts)

    def _check_memory(self, host: Host) -> None:
        # One that has not run a job yet is left alone: its replacement would be just as large.
        limit = self._options.max_memory
        if limit and host.has_worked and not host.retired and (used := host.child.memory() / 2**20) > limit:
            logger.info("Executor %s uses %.0f MB, over --max-memory %s, and is recycled.", host.child.pid, used, limit)
            host.retired = True
