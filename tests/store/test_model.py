"""Random sequences of everything that can happen to jobs, on the real store and on a model that shares no code."""

from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import queueops
from queueops.models import Job
from tests.crash.history import check_every_history, coarse
from tests.store.puppet import Puppet, ago, expire, mark, recover
from tests.support.databases import delete_all_rows
from tests.support.shop.tasks import echo

pytestmark = pytest.mark.slow_on_servers

ENDINGS = ["returned", "error", "snoozed", "permanent", "interrupted", "timeout"]
picks = st.integers(0, 5)


@dataclass
class Expected:
    max_attempts: int
    state: str = "waiting"
    attempts: int = 0
    token: int | None = None
    expired: bool = False
    cancel_requested: bool = False
    step: str | None = None  # "open" or "done"
    result: int | None = None

    def honours(self, claim):
        return self.token == claim.token and not self.expired

    def end(self, ending):
        self.token, self.expired = None, False
        if self.step == "open":
            self.state = "quarantined"
        elif ending == "returned":
            self.state = "completed"
        elif self.cancel_requested:
            self.state = "cancelled"
        elif ending == "snoozed":
            self.state, self.attempts = "waiting", self.attempts - 1
        elif ending == "permanent":
            self.state = "quarantined"
        else:
            self.state = "dead" if self.attempts == self.max_attempts else "waiting"


class Queue(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        delete_all_rows()
        self.worker = Puppet()
        self.jobs = {}
        self.claims = []  # Every claim not yet reported, stale ones too.

    def having(self, *states):
        return [job_id for job_id, job in self.jobs.items() if job.state in states]

    def pick_claim(self, pick):
        claim = self.claims[pick % len(self.claims)]
        return claim, self.jobs[claim.job_id]

    @initialize()
    def begin(self):
        self.enqueue(3)
        self.claim()

    @precondition(lambda self: len(self.having("waiting", "running")) < 2)
    @rule(max_attempts=st.integers(1, 3))
    def enqueue(self, max_attempts):
        self.jobs[echo.using(max_attempts=max_attempts).enqueue().id] = Expected(max_attempts)

    @precondition(lambda self: self.having("waiting"))
    @rule()
    def claim(self):
        Job.objects.filter(state="scheduled").update(run_after=ago(1))
        claims = self.worker.claim()
        assert sorted(claim.job_id for claim in claims) == self.having("waiting")
        for claim in sorted(claims):
            job = self.jobs[claim.job_id]
            job.state, job.token, job.attempts = "running", claim.token, job.attempts + 1
            self.claims.append(claim)

    @precondition(lambda self: self.claims)
    @rule(pick=picks, ending=st.sampled_from(ENDINGS))
    def settle(self, pick, ending):
        claim, job = self.pick_claim(pick)
        self.claims.remove(claim)
        assert bool(self.worker.settle(claim, ending, claim.token)) == job.honours(claim)
        if job.honours(claim):
            job.end(ending)
            job.result = claim.token if job.state == "completed" else None

    @precondition(lambda self: self.claims)
    @rule(pick=picks)
    def renew(self, pick):
        claim, job = self.pick_claim(pick)
        assert self.worker.renew(claim) == job.honours(claim)

    @precondition(lambda self: self.claims)
    @rule(pick=picks, finish=st.booleans())
    def run_step(self, pick, finish):
        claim, job = self.pick_claim(pick)
        usual = {"done": "done_before", "open": "ok", None: "cancelled" if job.cancel_requested else "ok"}[job.step]
        reply = mark(claim, "start", "charge").permit
        assert reply == (usual if job.honours(claim) else "lost")
        if finish:
            mark(claim, "finish", "charge", "1")
        if reply == "ok":
            job.step = "done" if finish else "open"

    @precondition(lambda self: self.claims)
    @rule(pick=picks, noticed=st.sampled_from([True, False]), late=st.sampled_from([*ENDINGS[:2], None]))
    def lose_lease(self, pick, noticed, late):
        """The moves that matter most follow at once, because chance alone seldom lines them up."""
        claim, job = self.pick_claim(pick)
        if job.token == claim.token:
            expire(claim)
            job.expired = True
        if noticed:
            self.recover("unknown")
            self.claim()
        if late:
            self.settle(self.claims.index(claim), late)

    @rule(verdict=st.sampled_from(["unknown", "dead"]))
    def recover(self, verdict):
        lost = [job_id for job_id in self.having("running") if verdict == "dead" or self.jobs[job_id].expired]
        assert sorted(recover(verdict)) == lost
        for job_id in lost:
            self.jobs[job_id].end("crashed")
        self.worker = Puppet()

    @rule(pick=picks, action=st.sampled_from(["requeue", "complete", "cancel"]), happened=st.booleans())
    def operate(self, pick, action, happened):
        job_id = list(self.jobs)[-1 - pick % len(self.jobs)]
        job, act = self.jobs[job_id], getattr(queueops, action)
        legal = {"requeue": "dead quarantined", "complete": "quarantined", "cancel": "waiting running dead quarantined"}
        if job.state not in legal[action].split():
            with pytest.raises(queueops.InvalidTransition):
                act(job_id)
        elif action == "requeue":
            act(job_id, **({"happened": happened, "force": True} if job.step == "open" else {}))
            job.step = "done" if job.step == "done" or (job.step and happened) else None
            job.state, job.attempts, job.cancel_requested = "waiting", 0, False
        elif act(job_id).state == job.state == "running":
            job.cancel_requested = True
        else:
            job.state = {"complete": "completed", "cancel": "cancelled"}[action]

    @invariant()
    def rows_agree(self):
        stored = {job.id: (coarse(job.state), job.attempts, job.token, job.result) for job in Job.objects.all()}
        assert stored == {job_id: (job.state, job.attempts, job.token, job.result) for job_id, job in self.jobs.items()}

    def teardown(self):
        check_every_history()


def test_the_store_behaves_as_a_simple_model_does(database):
    run_state_machine_as_test(Queue, settings=settings(max_examples=10, stateful_step_count=30))
