"""Real workers under random faults. `pytest tests/crash/test_chaos.py --long-chaos -s` makes it long."""

import contextlib
import random
import signal
import threading
import time
from collections import Counter

import psutil
import pytest
from django.db import OperationalError, connection

import queueops
from queueops.models import Event, Job, Step
from tests.crash.chaos_tasks import LEASE, TASKS, atomic, two_steps
from tests.crash.history import check_every_history
from tests.support.shop.models import Entry
from tests.support.waiting import wait_until

SLOTS = 8
OPTIONS = {"tasks": ["tests.crash.chaos_tasks"], "LEASE": LEASE, "SHUTDOWN_GRACE": 0.1}


def patiently(action):
    """A worker frozen inside a transaction locks the test out of SQLite too."""

    def attempt():
        with contextlib.suppress(OperationalError):
            return action()

    return wait_until(attempt, timeout=180, interval=0.1)


class Chaos:
    def __init__(self, workers, database, size, seed):
        self.workers, self.server = workers, database.server
        self.random = random.Random(seed)
        self.fleet = [self.start_worker() for _ in range(size)]
        self.thaws = {}
        self.faults = [self.kill_worker, self.kill_runworker_alone, self.kill_executor, self.terminate, self.freeze]
        if database.name != "sqlite":
            self.faults += [self.drop_connections, self.crash_server]

    def start_worker(self):
        return self.workers.start("--concurrency", SLOTS, **OPTIONS)

    def run(self, jobs, faults):
        plan = []
        while len(plan) < faults:  # Whole rounds, so that even a short run has every kind.
            plan += self.random.sample(self.faults, len(self.faults))
        for fault in plan[:faults]:
            self.enqueue(jobs // faults)
            fault(patiently(self.busy_worker))
            patiently(lambda: self.backlog("ready") < SLOTS)
        for thaw in self.thaws.values():
            thaw.join()
        patiently(lambda: not self.backlog("scheduled", "ready", "running"))

    def backlog(self, *states):
        self.supervise()
        return Job.objects.filter(state__in=states).count()

    def enqueue(self, count):
        batch = [self.random.choice(TASKS).prepare(self.random.uniform(0, 0.3)) for _ in range(count)]
        patiently(lambda: queueops.enqueue_many(batch))

    def busy_worker(self):
        """A worker that holds a job, or any awake one if there is no work left to hold."""
        awake = [each for each in self.fleet if not (each in self.thaws and self.thaws[each].is_alive())]
        owners = " ".join(Job.objects.filter(state="running").values_list("worker", flat=True))
        busy = [worker for worker in awake if f":{worker.pid}:" in owners]
        choices = busy if self.backlog("ready") or busy else awake
        return choices and random.choice(choices)

    def supervise(self):
        """A worker may exit by itself only if a fault kept it from its database as it was starting."""
        for worker in self.fleet:
            if not worker.running:
                assert worker.output.startswith("CommandError: The database cannot be reached"), worker.output
                self.replace(worker)

    def replace(self, worker):
        self.fleet[self.fleet.index(worker)] = self.start_worker()

    def kill_worker(self, worker):
        worker.kill()
        self.replace(worker)

    def kill_runworker_alone(self, worker):
        worker.signal(signal.SIGKILL)
        self.replace(worker)

    def kill_executor(self, worker):
        for process in worker.descendants():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def terminate(self, worker):
        worker.signal(signal.SIGTERM)
        self.replace(worker)

    def freeze(self, worker):
        worker.freeze()
        self.thaws[worker] = threading.Timer(LEASE * self.random.uniform(1.4, 2), worker.thaw)
        self.thaws[worker].start()

    def drop_connections(self, worker):
        connection.close()
        self.server.drop_connections()

    def crash_server(self, worker):
        connection.close()
        self.server.kill()
        self.server.start()


def answer_open_steps(board):
    """Do as an operator would: look in the ledger, and say whether the step happened."""
    ledger = board.notes("steps")
    quarantined = list(Job.objects.filter(state="quarantined"))
    for job in quarantined:
        assert (job.task, job.reason) == (two_steps.name, "uncertain")
        step = Step.objects.filter(job=job, finished_at=None).first()
        answer = {"happened": [job.id, step.name] in ledger, "force": True} if step else {}
        queueops.requeue(job.id, actor="test", note="checked the ledger", **answer)
    return len(quarantined)


@pytest.mark.slow
def test_no_job_is_lost_or_completed_twice_under_random_faults(database, workers, board, pytestconfig):
    jobs, faults, size = (10_000, 200, 3) if pytestconfig.option.long_chaos else (210, 7, 2)
    began = time.monotonic()
    chaos = Chaos(workers, database, size, pytestconfig.option.chaos_seed)
    chaos.run(jobs, faults)
    workers.close()
    check_every_history()
    answered = answer_open_steps(board)
    workers.burst("--concurrency", 50, **OPTIONS | {"LEASE": 30})

    check_every_history()
    completed = list(Job.objects.filter(state="completed"))
    exhausted = Job.objects.filter(state="dead", attempts=10).count()
    assert len(completed) + exhausted == jobs
    assert [job for job in completed if job.result != job.attempts] == [], "a stale result was stored"
    assert {job.id for job in completed} <= {job_id for job_id, _ in board.notes("runs")}

    steps = Counter(map(tuple, board.notes("steps")))
    assert set(steps.values()) == {1}, "a step happened twice"
    assert all(
        (job.id, name) in steps for job in completed if job.task == two_steps.name for name in ("charge", "mail")
    )
    written = sorted(map(int, Entry.objects.values_list("text", flat=True)))
    assert written == sorted(job.id for job in completed if job.task == atomic.name)

    events = Counter(Event.objects.values_list("kind", flat=True))
    assert events["recovered"], "the faults hit nothing"
    print(
        f"\n{database.name}: {faults} faults in {time.monotonic() - began:.0f} s; {len(completed)} completed, "
        f"{exhausted} out of attempts, {events['recovered']} recoveries, {events['late_outcome']} late outcomes, "
        f"{answered} quarantined and answered"
    )
