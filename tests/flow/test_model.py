"""Random sequences under every gate at once, on the real store and on a model that shares no code.

The model does not say in which order jobs start. It says which may, and that none which may is left waiting.
"""

from dataclasses import dataclass, replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import queueops
from queueops.models import Breaker, Job, Place, Timer, UniqueValue
from queueops.rules import pauses
from queueops.store import due
from queueops.store.jobs import promotion
from tests.crash.history import check_every_history, coarse
from tests.flow.tasks import claim_all, ids_of, pass_time
from tests.store.puppet import Puppet, recover
from tests.support.databases import delete_all_rows

pytestmark = pytest.mark.slow_on_servers

TICK, WINDOW = 1500, 3  # seconds that pass at a time, and how many such ticks outlast an hour
RATE, ATTEMPTS, FAILURES_TO_OPEN = 3, 2, 2


def first(a, b, number):
    return a


def second(a, b, number):
    return f"b{b}"  # Values that are equal by chance are left to the sweep, which has a test below.


shared_rate = {"rate": f"{RATE}/h", "rate_name": "modelled"}
OPTIONS = {
    "ordered": {"ordered_by": first, "line_name": "modelled"},
    "fragile": {"ordered_by": first, "line_name": "modelled", "breaker": "modelled"},
    "guarded": {"breaker": "modelled"},
    "rated": shared_rate,
    "crossed": {"rate": f"{RATE}/h", "rate_by": first, "max_running": 1, "max_running_by": second},
    "everything": {"ordered_by": first, "unique_by": second, "max_running": 1, **shared_rate},
}
TASKS = {
    kind: queueops.task(name=f"model.{kind}", max_attempts=ATTEMPTS, **options)(lambda a, b, number: None)
    for kind, options in OPTIONS.items()
}
values, picks = st.integers(0, 1), st.integers(0, 7)
requests = st.tuples(st.sampled_from(list(TASKS)), values, values, st.sampled_from(["now", "now", "later", "expiring"]))


def tenant_of(kind, args):
    """Jobs of different tenants are never merged, so the unique task has none."""
    return None if kind == "everything" else [None, "acme", "globex"][args[2] % 3]


@dataclass
class ExpectedBreaker:
    failed: frozenset = frozenset()  # the ids of the jobs that have failed in a row
    is_open: bool = False
    probe: int | None = None
    probe_due: int = 0  # in ticks
    closings: int = 0

    def lets_one_start(self, now):
        return not self.is_open or (self.probe is None and self.probe_due <= now)

    def closed(self):
        return ExpectedBreaker(closings=self.closings + 1)

    def after(self, job, ending, now):
        if self.is_open:
            if job.id != self.probe:
                return self
            return self.closed() if ending == "returned" else replace(self, probe=None, probe_due=now + 1)
        if job.closings < self.closings or ending not in ("returned", "error"):
            return self
        failed = self.failed | {job.id} if ending == "error" else frozenset()
        return replace(self, failed=failed, is_open=len(failed) >= FAILURES_TO_OPEN, probe_due=now + 1)


@dataclass
class Expected:
    id: int
    kind: str
    args: list
    due: int  # in ticks, like the next
    expires: int | None
    state: str = "waiting"
    attempts: int = 0
    started: bool = False
    closings: int = 0  # of the breaker, before its last claim

    @property
    def tenant(self):
        return tenant_of(self.kind, self.args)

    @property
    def has_breaker(self):
        return "breaker" in OPTIONS[self.kind]

    @property
    def line(self):
        name = {"ordered": "shared", "fragile": "shared", "everything": "everything"}.get(self.kind)
        return name and (name, self.args[0])

    @property
    def rate(self):
        return {"crossed": self.args[0] + 1, "rated": "shared", "everything": "shared"}.get(self.kind)

    @property
    def limit(self):
        return {"crossed": self.args[1] + 1, "everything": "all"}.get(self.kind)


class Gates(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        delete_all_rows()
        self.worker = Puppet()
        self.jobs, self.holders, self.claims, self.starts = {}, {}, [], []
        self.now = self.enqueues = 0
        self.paused = set()  # kinds and tenants
        self.breaker = ExpectedBreaker()

    def having(self, *states):
        return [job for job in self.jobs.values() if job.state in states]

    def may_start(self, job):
        in_line = [each for each in self.having("waiting", "running", "dead") if job.line and each.line == job.line]
        head = min(in_line, key=lambda each: (not each.started, each.id), default=job)
        used = sum(rate == job.rate and at > self.now - WINDOW for rate, at in self.starts if rate)
        limited = any(job.limit and each.limit == job.limit for each in self.having("running"))
        is_due = job.state == "waiting" and job.due <= self.now
        is_held = self.paused & {job.kind, job.tenant} or (
            job.has_breaker and not self.breaker.lets_one_start(self.now)
        )
        return is_due and not is_held and head is job and used < RATE and not limited

    @initialize(batch=st.lists(requests, min_size=8, max_size=14))
    def begin(self, batch):
        self.enqueue(batch)

    @rule(batch=st.lists(requests, min_size=1, max_size=4))
    def enqueue(self, batch):
        options = {"now": {}, "later": {"run_after": TICK / 2}, "expiring": {"expires": TICK / 2}}
        calls = [(kind, [a, b, self.enqueues + n], when) for n, (kind, a, b, when) in enumerate(batch)]
        self.enqueues += len(calls)
        ids = queueops.enqueue_many(
            TASKS[kind].using(tenant=tenant_of(kind, args), **options[when]).prepare(*args)
            for kind, args, when in calls
        )
        for job_id, (kind, args, when) in zip(ids, calls, strict=True):
            holder = self.holder_for(kind, args, when)
            if job_id in self.jobs:
                assert holder and job_id == holder.id
                holder.args = args
                holder.expires = holder.expires if when == "expiring" else None
            else:
                # Whether two delays mean the same time depends on the clock, and a batch may err towards a new job.
                assert not holder or when == "later" or len(calls) > 1
                expires = self.now + 1 if when == "expiring" else None
                self.jobs[job_id] = Expected(job_id, kind, args, self.now + (when == "later"), expires)
                if kind == "everything":
                    self.holders[args[1], when == "later"] = self.jobs[job_id]

    def holder_for(self, kind, args, when):
        """The waiting job into which this enqueue may be merged."""
        holder = self.holders.get((args[1], when == "later")) if kind == "everything" else None
        if not holder or holder.state != "waiting" or holder.started:
            return None
        in_line = [job for job in self.having("waiting", "running", "dead") if job.line == (kind, args[0])]
        return holder if all(job.id <= holder.id for job in in_line) else None

    @rule(slots=st.sampled_from([1, 10]))
    def claim(self, slots):
        self.start_all(slots)
        for _ in self.jobs:  # The job that is offered as a probe may be held elsewhere. Another follows after a second.
            if self.breaker.is_open and any(job.has_breaker and self.may_start(job) for job in self.jobs.values()):
                pass_time(1)
                self.start_all(slots)
        assert [job for job in self.jobs.values() if self.may_start(job)] == []
        pass_time(0)

    def start_all(self, slots):
        for claim in claim_all(self.worker, slots):
            job = self.jobs[claim.job_id]
            assert self.may_start(job), job
            job.state, job.started, job.attempts = "running", True, job.attempts + 1
            self.starts.append((job.rate, self.now))
            self.claims.append(claim)
            job.closings = self.breaker.closings
            if job.has_breaker and self.breaker.is_open:
                self.breaker.probe = job.id

    @rule(lasts=st.booleans())
    def outage(self, lasts):
        """Some jobs with the breaker start, and all of those that are running fail."""
        self.enqueue([("guarded", 0, 0, "now")] * 3)
        self.claim(10)
        for claim in [claim for claim in self.claims if self.jobs[claim.job_id].has_breaker]:
            self.claims.remove(claim)
            self.worker.settle(claim, "error")
            self.end(self.jobs[claim.job_id], "error")
        self.expire()
        if lasts:
            self.wait()
            self.claim(1)

    @rule(pick=picks, ending=st.sampled_from(["returned", "returned", "error", "interrupted", "hopeless"]))
    def settle(self, pick, ending):
        if self.claims:
            claim = self.claims.pop(pick % len(self.claims))
            self.worker.settle(claim, ending)
            self.end(self.jobs[claim.job_id], ending)
        self.expire()
        self.claim(10)

    def end(self, job, ending):
        retried = ending != "hopeless" and job.attempts < ATTEMPTS
        job.state = "completed" if ending == "returned" else "waiting" if retried else "dead"
        job.due = self.now + (ending == "error")
        if job.has_breaker:
            self.breaker = self.breaker.after(job, ending, self.now)

    @rule()
    def crash(self):
        recover("dead")
        for claim in self.claims:
            self.end(self.jobs[claim.job_id], "crashed")
        self.worker, self.claims = Puppet(), []
        self.wait()  # A second crash in a row has a backoff.

    @rule()
    def wait(self):
        pass_time(TICK)
        self.now += 1
        self.expire()

    def expire(self):
        list(due.fire_timers())
        for job in self.having("waiting"):
            if job.expires and job.expires <= self.now:
                job.state = "dead" if job.started else "cancelled"

    @rule(pick=picks, requeue=st.booleans())
    def operate(self, pick, requeue):
        if jobs := self.having("dead") if requeue else self.having("waiting", "dead"):
            job = jobs[pick % len(jobs)]
            (queueops.requeue if requeue else queueops.cancel)(job.id)
            job.state = "waiting" if requeue else "cancelled"
            if requeue:
                job.attempts, job.due, job.expires = 0, self.now, None

    @rule(kind=st.sampled_from(list(TASKS)))
    def pause_or_resume(self, kind):
        (queueops.resume if kind in self.paused else queueops.pause)(task=TASKS[kind])
        if kind in self.paused and "breaker" in OPTIONS[kind] and self.breaker.is_open:
            self.breaker = self.breaker.closed()
        self.paused ^= {kind}

    @rule(tenant=st.sampled_from(["acme", "globex"]))
    def pause_or_resume_a_tenant(self, tenant):
        (queueops.resume if tenant in self.paused else queueops.pause)(tenant=tenant)
        self.paused ^= {tenant}

    @invariant()
    def rows_agree(self):
        stored = {job.id: (coarse(job.state), job.attempts, job.args) for job in Job.objects.all()}
        assert stored == {job.id: (job.state, job.attempts, job.args) for job in self.jobs.values()}
        assert Breaker.objects.exclude(opened_at=None).exists() == self.breaker.is_open

    def teardown(self):
        check_every_history()
        unfinished, queued = self.having("waiting", "running", "dead"), self.having("waiting")
        assert set(Place.objects.values_list("id", flat=True)) == {job.id for job in unfinished if job.line}
        expiring = Timer.objects.filter(kind="expiry").values_list("subject", flat=True)
        assert set(map(int, expiring)) == {job.id for job in queued if job.expires}
        holders = {job.id for job in self.holders.values() if job in queued and not job.started}
        assert set(UniqueValue.objects.values_list("job_id", flat=True)) == holders


def test_the_gates_behave_as_a_simple_model_does(database, pytestconfig, monkeypatch):
    monkeypatch.setattr(pauses, "FAILURES_TO_OPEN", FAILURES_TO_OPEN)
    examples = 300 if pytestconfig.option.long_chaos else 8
    run_state_machine_as_test(Gates, settings=settings(max_examples=examples, stateful_step_count=30))


def test_the_sweep_reaches_a_job_behind_one_whose_rate_and_limit_have_the_same_value_by_chance(db):
    crossed, worker = TASKS["crossed"], Puppet()
    for number in range(RATE - 1):
        crossed.enqueue("b1", 0, number)
        worker.work()
    holder, *_, behind = (crossed.enqueue(a, 1, 0) for a in ("b1", "b1", "b1", "other"))
    (claim,) = claim_all(worker)
    worker.settle(claim)
    list(promotion.sweep()), list(promotion.sweep())
    assert [claim.job_id, *ids_of(claim_all(worker))] == [holder.id, behind.id]
