"""A worker whose every move the test makes, straight on the store. It costs no process."""

import contextlib
import json
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from django.db import connections, transaction

from queueops import registry
from queueops.models import Job, Timer, Worker
from queueops.rules.failures.endings import Ending, Outcome
from queueops.rules.failures.liveness import Finding, Verdict
from queueops.store import db, workers
from queueops.store.attempts import claims, recovery
from queueops.store.attempts.cycle import cycle
from queueops.store.records import Mark, Output, Report, StepAction
from tests.support.waiting import wait_until


class Puppet:
    def __init__(self, name="ann", *, lease=300, **claimant):
        self.id = name
        self.claimant = claims.Claimant(name, lease, **{"declared": registry.find} | claimant)
        workers.register(Worker(id=name, host="elsewhere", pid=1, slots=8, heartbeat_every=lease), lease)

    def cycle(self, slots=0, reports=(), **more):
        return cycle(self.claimant, db.random_id(), slots, reports, **more)

    def claim(self, slots=10):
        return self.cycle(slots).claims

    def claim_ids(self, slots=10):
        return [claim.job_id for claim in self.claim(slots)]

    def claim_one(self):
        found = self.cycle(1)
        jobs = Job.objects.values_list("id", "state", "gate")  # Only a failure reads them.
        assert found.claims, f"{found}, beside {jobs} and {db.vendor().survey(self.id)}"
        (claim,) = found.claims
        return claim

    def settle(self, claim, ending="returned", result=None):
        """The job's new state, or None if the outcome was refused."""
        # Like a worker, it offers the outcome again if the job is locked just now.
        (settled,) = wait_until(lambda: self.cycle(reports=[report(claim, ending, result)]).settled)
        return settled.state

    def work(self, ending="returned", result=None):
        return self.settle(self.claim_one(), ending, result)

    def renew(self, claim, lease=300):
        return bool(workers.heartbeat(self.id, lease, [claim.id]))


def report(claim, ending="returned", result=None):
    if ending == "returned":
        outcome = Outcome(Ending.RETURNED, json.dumps(result))
    else:
        outcome = Outcome(Ending(ending), note=f"ended as {ending}")
    return Report(claim, outcome, maybe_in_step=Job(id=claim.job_id).steps.exists())


Reply = namedtuple("Reply", "permit result")


def mark(claim, action, step, text=None, **more):
    marks = [Mark(claim, StepAction(action), step, text, **more)]
    (reply,) = wait_until(lambda: cycle(claims.Claimant(claim.worker, 0), 0, 0, marks=marks).replies)
    return Reply(reply.permit, reply.result)


def save_output(claim, log, progress=None):
    cycle(claims.Claimant(claim.worker, 0), 0, 0, outputs=[Output(claim, log, progress)])


def judging(verdict):
    return lambda worker, now: Finding(Verdict(verdict), f"the test says {verdict}")


def recover(verdict="unknown"):
    return [recovered.job_id for recovered in recovery.recover("rescuer", judging(verdict))]


def ago(seconds):
    return db.vendor().now - round(seconds * 1_000_000)


def expire(claim):
    assert db.rows(Job).filter(id=claim.job_id, token=claim.token).update(lease_expires_at=ago(1))


def make_due(job):
    """Back-date a scheduled job, or the deadline of a suspended one."""
    row = db.rows(Job).filter(id=job.id)
    if row.filter(state="suspended", wakes_at__isnull=False).update(wakes_at=ago(1)):
        assert db.rows(Timer).filter(kind="wake", subject=job.id).update(at=ago(1))
    else:
        assert row.filter(state="scheduled").update(run_after=ago(1))


@contextlib.contextmanager
def left_open(action):
    """Do something in another connection's transaction, which commits only when the block ends."""
    with ThreadPoolExecutor(1) as other:
        scope = transaction.atomic()
        other.submit(scope.__enter__).result()
        try:
            yield other.submit(action).result()
        finally:
            other.submit(scope.__exit__, None, None, None).result()
            other.submit(connections.close_all).result()


def at_once(*calls):
    """Run each call in its own thread and connection, from a common start. Returns what each returned or raised."""
    barrier = Barrier(len(calls))

    def run(call):
        try:
            connections["default"].ensure_connection()
            barrier.wait()
            return call()
        except Exception as error:
            return error
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))
