"""Real workers under random faults and deploys, with operators at work.

`pytest tests/crash/test_chaos.py --long-chaos -s` makes it long.
"""

import contextlib
import itertools
import random
import signal
import threading
import time
from collections import Counter

import psutil
import pytest
from django.db import OperationalError, connection
from django.db.models import Q

import queueops
from queueops.models import Audit, Batch, Breaker, Event, Job, Place, Step, Timer, UniqueValue
from queueops.store import due
from tests.crash.chaos_operators import UNFINISHED, Operators, check_operators, enqueue_orders, their_jobs, tidy_up
from tests.crash.chaos_orders import TASK_NAMES, WAITS
from tests.crash.chaos_tasks import (
    BAD_NEIGHBOURS,
    DOOMED,
    LEASE,
    RATE,
    TASKS,
    TENANTS,
    added,
    also_in_line,
    approve,
    atomic,
    edited,
    flaky,
    fragile,
    in_line,
    new_tick,
    quick,
    tick,
    two_steps,
    workflow,
)
from tests.crash.history import check_every_history, check_every_wait
from tests.support.shop.models import Entry
from tests.support.waiting import wait_until

SLOTS = 8
MOST_EXECUTORS = 5
IN_LINES = [in_line, also_in_line]
SCHEDULED = [tick.name, new_tick.name]
OPTIONS = {"tasks": ["tests.crash.chaos_tasks", "tests.crash.chaos_orders"], "LEASE": LEASE, "SHUTDOWN_GRACE": 0.1}


def patiently(action):
    """A worker frozen inside a transaction locks the test out of SQLite too."""

    def attempt():
        with contextlib.suppress(OperationalError):
            return action()

    return wait_until(attempt, timeout=180, interval=0.1)


class Chaos:
    def __init__(self, workers, database, board, size, seed):
        self.outage = board.directory / "outage"
        self.workers, self.server = workers, database.server
        self.random = random.Random(seed)
        self.releases = itertools.cycle(["old", "new"])
        self.bad_neighbours = itertools.cycle(BAD_NEIGHBOURS)
        self.fleet = [self.start_worker(place) for place in range(size)]
        self.thaws = {}
        self.freezes = []  # From when, and until when, a frozen handler may have overlapped with its replacement.
        self.surprises = itertools.cycle(["slow", "crash", None, "slow", "kill the worker", None, None])
        self.poisonous = set()
        self.enqueued = set()
        self.edits = {}  # The last of each page.
        self.faults = [self.kill_worker, self.kill_runworker_alone, self.kill_executor, self.terminate, self.freeze]
        if database.name != "sqlite":
            self.faults += [self.drop_connections, self.crash_server]

    def start_worker(self, place):
        """The first has the new release, so that the new tasks have a worker. The others roll back and forth."""
        release = next(self.releases) if place else "new"
        return self.workers.start("--concurrency", SLOTS, "--max-memory", 150, env={"RELEASE": release}, **OPTIONS)

    def run(self, jobs, faults):
        plan = []
        while len(plan) < faults:  # Whole rounds, so that even a short run has every kind.
            plan += self.random.sample(self.faults, len(self.faults))
        for number, fault in enumerate(plan[:faults]):
            self.use_the_provider(is_down=number % 10 < 3)
            self.enqueue(jobs // faults)
            patiently(lambda: enqueue_orders(self.random))
            self.edit()
            fault(patiently(self.busy_worker))
            for _ in range(3):
                self.edit()
            patiently(lambda: self.backlog("ready") < SLOTS)
        self.outage.unlink(missing_ok=True)
        for thaw in self.thaws.values():
            thaw.join()
        patiently(lambda: not self.backlog("scheduled", "ready", "blocked", "running"))
        last = patiently(lambda: Job.objects.latest("id")).id
        ticked = Job.objects.filter(id__gt=last, state="completed").values_list("task", flat=True)
        patiently(lambda: set(ticked.all()) == set(SCHEDULED))

    def backlog(self, *states):
        self.supervise()
        jobs = Job.objects.filter(state__in=states).exclude(task__in=SCHEDULED)
        return jobs.exclude(state="suspended", awaits__in=["inner", *WAITS]).count()  # A child may be quarantined.

    def use_the_provider(self, is_down):
        if is_down:
            self.outage.touch()
        else:
            self.outage.unlink(missing_ok=True)
        self.enqueued.update(patiently(lambda: queueops.enqueue_many([fragile.prepare()] * 6)))

    def one_of(self, tasks):
        return self.random.choice(tasks).using(tenant=self.random.choice(TENANTS))

    def enqueue(self, count):
        batch = [self.one_of(TASKS).prepare(self.random.uniform(0, 0.3)) for _ in range(count - 16)]
        batch += [
            self.one_of(IN_LINES).prepare(self.random.randrange(3), self.random.uniform(0, 0.3)) for _ in range(8)
        ]
        batch += [added.prepare(0.1), workflow.prepare(2), next(self.bad_neighbours).prepare()]
        self.random.shuffle(batch)
        self.enqueued.update(patiently(lambda: queueops.enqueue_many(batch)))
        self.enqueue_quick_ones(next(self.surprises))

    def enqueue_quick_ones(self, surprise):
        """They pass the slower jobs, so that they are under way when the next fault comes."""
        urgent = quick.using(priority=1)
        odd_ones = [urgent.prepare(surprise)] * SLOTS
        is_poison = surprise in ("crash", "kill the worker")
        if is_poison:
            odd_ones = [urgent.using(max_attempts=2).prepare(surprise)]
        batch = [*[urgent.prepare()] * 150, *odd_ones, *[self.one_of([urgent]).prepare() for _ in range(100)]]
        ids = patiently(lambda: queueops.enqueue_many(batch))
        self.enqueued.update(ids)
        if is_poison:
            self.poisonous.add(ids[150])

    def edit(self):
        page = self.random.randrange(2)
        self.edits[page] = self.edits.get(page, 0) + 1
        self.enqueued.add(patiently(lambda: edited.enqueue(page, self.edits[page])).id)

    def busy_worker(self):
        """A worker that holds a job, or any awake one if there is no work left to hold."""
        self.supervise()
        awake = [each for each in self.fleet if not (each in self.thaws and self.thaws[each].is_alive())]
        owners = " ".join(Job.objects.filter(state="running").values_list("worker", flat=True))
        busy = [worker for worker in awake if f":{worker.pid}:" in owners]
        choices = busy if self.backlog("ready") or busy else awake
        return choices and random.choice(choices)

    def supervise(self):
        """A worker may end only if a job has killed it, or a fault kept it from its database as it was starting."""
        for worker in self.fleet:
            if not worker.running:
                was_poisoned = worker.popen.returncode == -signal.SIGKILL
                assert was_poisoned or worker.output.startswith("CommandError: The database cannot be"), worker.output
                self.replace(worker)
            with contextlib.suppress(psutil.NoSuchProcess):
                # Each has a watchdog, and there is a template.
                children = psutil.Process(worker.pid).children()
                assert len(children) <= 2 * MOST_EXECUTORS + 1

    def replace(self, worker):
        if worker in self.fleet:  # A job may have killed it just before the fault did.
            place = self.fleet.index(worker)
            self.fleet[place] = self.start_worker(place)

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
        began = time.time()
        with contextlib.suppress(psutil.NoSuchProcess):  # A job has just killed it.
            worker.freeze_anywhere()

        def thaw():
            worker.thaw()
            self.freezes.append((began, time.time() + LEASE))

        self.thaws[worker] = threading.Timer(LEASE * self.random.uniform(1.4, 2), thaw)
        self.thaws[worker].start()

    def was_frozen(self, at):
        return any(since < at < until for since, until in self.freezes)

    def drop_connections(self, worker):
        connection.close()
        self.server.drop_connections()

    def crash_server(self, worker):
        connection.close()
        self.server.kill()
        self.server.start()


def finish_orders(workers, board):
    """A job with a renamed step can end only under the release that knows the name, so each release has a turn."""
    for release in ("old", "new"):
        worker = workers.start("--concurrency", 50, env={"RELEASE": release}, **OPTIONS | {"LEASE": 30})
        before = None
        while before != (before := list(their_jobs().order_by("id").values_list("id", "state"))):
            tidy_up(board)
            wait_until(lambda: not moving(their_jobs()), timeout=180)
        worker.stop()


def moving(jobs):
    """Whether any of these jobs has yet to run, or is about to be woken or cancelled."""
    for job in jobs.filter(state__in=[*UNFINISHED, "suspended"]):
        if not job.suspended:
            return True
        batch = Batch.objects.filter(waiter_id=job.id, step=job.awaits).first()
        if batch and not batch.pending:
            return True
    return Batch.objects.exclude(action_after=None).exists() or jobs.filter(state="running").exists()


def answer_open_steps(board):
    """Do as an operator would: look in the ledger, and say whether the step happened."""
    ledger = board.notes("steps")
    quarantined = list(Job.objects.filter(state="quarantined").exclude(task__in=TASK_NAMES))
    for job in quarantined:
        assert job.task in (two_steps.name, workflow.name) and job.reason == "uncertain"
        step = Step.objects.filter(job=job, finished_at=None).first()
        answer = {"happened": [job.id, step.name] in ledger, "force": True} if step else {}
        queueops.requeue(job.id, actor="test", note="checked the ledger", **answer)
    return len(quarantined)


def check_flow_control(chaos, board):
    in_lines = [task.name for task in IN_LINES]
    claims = Event.objects.filter(kind="claimed", job__task__in=[*in_lines, edited.name])
    times = sorted(claims.values_list("at", flat=True))
    spans = [(last - first).total_seconds() for first, last in zip(times, times[RATE:], strict=False)]
    assert min(spans) >= 1, "a window exceeded its rate"

    lines = {job.id: job.args[0] for job in Job.objects.filter(task__in=in_lines)}
    events = Event.objects.filter(job__task__in=in_lines, kind__in=["claimed", "completed"])
    by_events = [(lines[job_id], job_id) for job_id in events.values_list("job", flat=True)]
    # A handler that was frozen before its first line can still write it after its successor has run.
    by_ledger = [(line, job_id) for line, job_id, at in board.notes("lines") if not chaos.was_frozen(at)]
    for seen in (by_events, by_ledger):
        assert sorted(seen, key=lambda entry: entry[0]) == sorted(seen), "a line is out of order"

    assert set(chaos.edits.items()) <= set(map(tuple, board.notes("edits"))), "the last edit of a page never ran"
    for job in Job.objects.filter(task=edited.name):
        kinds = list(job.events.values_list("kind", flat=True))
        assert "merged" not in kinds[kinds.index("claimed") :], "an enqueue was merged into a job that had started"
    assert not (Place.objects.exists() or UniqueValue.objects.exists())

    # A timer that another transaction had locked is left behind, and must do nothing when it is due.
    assert Timer.objects.filter(kind="expiry").update(at=0) < len(chaos.freezes) + 2
    assert [job for ended in due.fire_timers() for job in ended] == []
    assert not Timer.objects.filter(kind="expiry").exists()


def check_breaker():
    """It has opened and closed in turn, and no two of its probes were under way at once."""
    changes = list(Audit.objects.filter(actor="breaker").order_by("id").values_list("action", flat=True))
    assert changes == ["pause", "resume"] * (len(changes) // 2) != []
    assert not Breaker.objects.exclude(opened_at=None).exists()
    probe = None
    for event in Event.objects.filter(job__task=fragile.name).exclude(state="").order_by("at", "id"):
        if event.kind == "claimed" and event.note.startswith("It probes"):
            assert probe is None, f"job {event.job_id} probed beside job {probe}"
            probe = event.job_id
        elif event.job_id == probe:
            probe = None


def check_prefetching(healthy):
    """A prefetched job is blamed for a crash only if it had a slot, as it would have had without prefetching."""
    claims = Event.objects.filter(kind="claimed")
    prefetched = set(claims.filter(reason="prefetched").values_list("job", "token"))
    assert prefetched, "nothing was prefetched"
    workers = dict(claims.values_list("token", "actor"))
    crashes = Event.objects.filter(kind="recovered").values_list("at", "job", "token")
    at_one_blow = Counter((at, workers[token]) for at, job_id, token in crashes if (job_id, token) in prefetched)
    assert max(at_one_blow.values(), default=0) <= SLOTS, "a crash was counted for jobs that had no slot"
    assert not healthy.filter(task=quick.name).exclude(state="completed").exists()

    given_back = Event.objects.filter(kind="given_back", note__startswith="It was prefetched")
    assert set(given_back.values_list("job", "token")) <= prefetched
    crashed = Event.objects.filter(kind="recovered").values("job")
    alone = claims.filter(job__in=healthy.filter(task=quick.name)).exclude(note="").exclude(job__in=crashed)
    assert not alone.exists(), "a job ran alone that had been in no crash"
    with_a_worker = given_back.filter(note__contains="may not have started").count()
    return f"{len(prefetched)} prefetched, {given_back.count()} of them given back, {with_a_worker} from a lost worker"


@pytest.mark.slow
def test_no_job_is_lost_or_completed_twice_under_random_faults(database, workers, board, pytestconfig):
    jobs, faults, size = (10_000, 200, 3) if pytestconfig.option.long_chaos else (210, 7, 2)
    began = time.monotonic()
    chaos = Chaos(workers, database, board, size, pytestconfig.option.chaos_seed)
    with Operators(pytestconfig.option.chaos_seed) as operators:
        chaos.run(jobs, faults)
    workers.close()
    check_every_history()
    answered = answer_open_steps(board)
    workers.start("--concurrency", 50, **OPTIONS | {"LEASE": 30})
    unattended = Job.objects.exclude(task__in=SCHEDULED + TASK_NAMES)
    wait_until(lambda: not unattended.exclude(state__in=["completed", "dead"]), timeout=180)
    workers.started[-1].stop()
    finish_orders(workers, board)

    check_every_history()
    check_every_wait()
    attended = check_operators(board, operators)
    outermost = Job.objects.filter(task=workflow.name, batch_id=None).count()
    children = unattended.exclude(batch_id=None).count()
    assert children == 6 * outermost > 0, "a child was made twice, or not at all"
    doomed = Job.objects.filter(Q(task__in=[task.name for task in DOOMED]) | Q(id__in=chaos.poisonous))
    healthy = unattended.exclude(id__in=doomed)
    completed = list(healthy.filter(state="completed"))
    exhausted = healthy.filter(state="dead", attempts=10).count()
    assert len(completed) + exhausted + doomed.filter(state="dead").count() == len(chaos.enqueued) + children > jobs
    may_fail = [task.name for task in (flaky, fragile, *IN_LINES)]
    blamed = Event.objects.filter(job__in=healthy.exclude(task__in=may_fail), reason__in=["error", "timeout"])
    own_queries = [atomic.name, workflow.name, approve.name]
    blamed = blamed.exclude(job__task__in=own_queries, exception__startswith="django.db.")  # They met a fault.
    if database.name == "sqlite":
        # There its timeout is a third of the short lease, which any freeze or stall outlasts.
        blamed = blamed.exclude(job__task=atomic.name, reason="timeout")
    assert list(blamed.values_list("job__task", "note")) == []
    assert [job for job in completed if job.result != job.attempts] == [], "a stale result was stored"
    assert {job.id for job in completed} <= {job_id for job_id, _ in board.notes("runs")}

    steps = Counter(map(tuple, board.notes("steps")))
    assert set(steps.values()) == {1}, "a step happened twice"
    assert all(
        (job.id, name) in steps for job in completed if job.task == two_steps.name for name in ("charge", "mail")
    )
    assert all((job.id, "ship") in steps for job in completed if job.task == workflow.name)
    written = sorted(map(int, Entry.objects.values_list("text", flat=True)))
    assert written == sorted(job.id for job in completed if job.task == atomic.name)

    over = [at for at in board.notes("over the limit") if not chaos.was_frozen(at)]
    assert over == [], "a limit was exceeded outside a freeze"
    check_flow_control(chaos, board)
    check_breaker()
    prefetching = check_prefetching(healthy)
    assert list(Audit.objects.filter(target=tick.name).values_list("action", flat=True)) == ["schedule_added"]

    events = Counter(Event.objects.values_list("kind", flat=True))
    assert events["recovered"], "the faults hit nothing"
    print(
        f"\n{database.name}: {faults} faults in {time.monotonic() - began:.0f} s; {len(completed)} completed, "
        f"{exhausted} out of attempts, {events['recovered']} recoveries, {events['late_outcome']} late outcomes, "
        f"{events['given_back']} attempts given back, {answered} quarantined and answered\n"
        f"{prefetching}\n{attended}"
    )
