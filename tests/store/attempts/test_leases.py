from pathlib import Path

import pytest
from django.db import connection

from queueops.models import Job
from queueops.store.records import Output
from tests.store.puppet import Puppet, ago, at_once, expire, mark, recover, report
from tests.support.jobs import fresh, kinds, where
from tests.support.shop.tasks import echo


def lease(job):
    job = fresh(job)
    return job.state, job.worker, job.token, job.attempts


def test_a_live_lease_keeps_others_out_and_its_owner_completes_the_job(database):
    job, owner, other = echo.enqueue(), Puppet(), Puppet("bob")
    claim = owner.claim_one()
    assert (other.claim(), recover()) == ([], [])
    assert owner.settle(claim, result=7) == "completed"
    assert (fresh(job).result, kinds(job)) == (7, ["enqueued", "claimed", "completed"])


def test_renewal_changes_only_the_expiry_and_never_moves_it_earlier(database):
    job, owner = echo.enqueue(), Puppet()
    claim = owner.claim_one()
    before, first_expiry = lease(job), fresh(job).lease_expires_at
    assert owner.renew(claim, lease=100)
    assert fresh(job).lease_expires_at == first_expiry
    assert owner.renew(claim, lease=900)
    assert fresh(job).lease_expires_at > first_expiry
    assert (lease(job), kinds(job)) == (before, ["enqueued", "claimed"])


def test_an_expired_lease_cannot_be_renewed(database):
    job, owner = echo.enqueue(), Puppet()
    claim = owner.claim_one()
    expire(claim)
    assert not owner.renew(claim)
    assert recover() == [job.id]
    Puppet("bob").claim_one()
    expiry = fresh(job).lease_expires_at
    assert not owner.renew(claim, lease=900)
    assert fresh(job).lease_expires_at == expiry


@pytest.mark.parametrize("ending", ["returned", "error"])
def test_an_expired_owner_cannot_end_the_job_even_before_recovery(database, ending):
    job, owner = echo.enqueue(), Puppet()
    claim = owner.claim_one()
    expire(claim)
    assert owner.settle(claim, ending) is None
    assert (where(job), kinds(job)[-1]) == ("running", "late_outcome")


@pytest.mark.parametrize("ending", ["returned", "error"])
@pytest.mark.parametrize("successor", ["ann", "bob"], ids=["same worker", "other worker"])
def test_a_former_owner_can_write_nothing_while_the_new_owner_runs(database, ending, successor):
    job, former, new = echo.enqueue(), Puppet("ann"), Puppet(successor)
    stale = former.claim_one()
    expire(stale)
    recover()
    live = new.claim_one()

    assert not former.renew(stale)
    assert mark(stale, "start", "charge").permit == "lost"
    former.cycle(outputs=[Output(stale, "", {"done": 1, "total": 2, "note": ""})])
    assert former.settle(stale, ending, "stale") is None
    assert lease(job) == ("running", successor, live.token, 2)
    assert (fresh(job).progress, fresh(job).result, job.steps.count()) == (None, None, 0)

    late = job.events.get(kind="late_outcome")
    assert (late.token, late.attempt) == (stale.token, 1)
    assert "stale" in late.detail if ending == "returned" else "ended as error" in late.note
    assert new.settle(live, result="live") == "completed"
    assert fresh(job).result == "live"


def test_in_a_batch_a_lost_job_is_reported_and_the_others_settle(database):
    jobs, owner = [echo.enqueue() for _ in range(4)], Puppet()
    claims = owner.claim()
    expire(claims[1])
    reports = [*map(report, claims[:3]), report(claims[3], "permanent")]
    states = {settled.report.claim.job_id: settled.state for settled in owner.cycle(reports=reports).settled}
    assert [states[job.id] for job in jobs] == ["completed", None, "completed", "quarantined"]
    assert [fresh(job).state for job in jobs] == ["completed", "running", "completed", "quarantined"]


@pytest.mark.parametrize(("ending", "state"), [("returned", "completed"), ("error", "scheduled")])
def test_settling_again_after_a_lost_answer_changes_nothing_and_is_no_lost_lease(database, ending, state):
    job, owner = echo.enqueue(), Puppet()
    claim = owner.claim_one()
    assert [owner.settle(claim, ending), owner.settle(claim, ending)] == [state, state]
    assert len(kinds(job)) == 3


CLAIM_THEN_HANG_IN_A_TRANSACTION = """
import django, time; django.setup()
from django.db import connection, transaction
from tests.store.puppet import Puppet
from tests.support.board import board
from tests.support.shop.tasks import echo

ids = [echo.enqueue().id for _ in range(2)]
token = Puppet().claim_one().token
if connection.vendor == "sqlite":  # So that what follows spills into the file, and only the journal can undo it.
    connection.cursor().execute("PRAGMA cache_size = 1")
with transaction.atomic():
    Puppet("bob").work(result="never committed" * 20_000)
    board.note("claimed", [*ids, token])
    time.sleep(600)
"""


def test_jobs_and_abandoned_leases_outlast_a_crash_of_the_database(database, workers, board):
    """SQLite's server is the process that has the file open."""
    connection.close()
    writer = workers.python("-c", CLAIM_THEN_HANG_IN_A_TRANSACTION)
    [(abandoned, waiting, token)] = board.wait_for("claimed")
    writer.kill()
    if database.name == "sqlite":
        assert b"never committed" in Path(database.settings["NAME"]).read_bytes()
    else:
        database.server.kill()
        database.server.start()
    abandoned, waiting = Job(id=abandoned), Job(id=waiting)
    assert (lease(abandoned), where(waiting), kinds(waiting)) == (("running", "ann", token, 1), "ready", ["enqueued"])
    Job.objects.filter(id=abandoned.id).update(lease_expires_at=ago(1))
    assert recover() == [abandoned.id]


def test_recovery_racing_a_job_that_is_just_finishing_leaves_one_outcome(database):
    for turn in range(6):
        job, owner = echo.using(queue_name=str(turn)).enqueue(), Puppet(queues=[str(turn)])
        claim = owner.claim_one()
        settled, recovered = at_once(lambda o=owner, c=claim: o.settle(c), lambda: recover("dead"))
        assert (settled, recovered, where(job), kinds(job)[2:]) in (
            ("completed", [], "completed", ["completed"]),
            (None, [job.id], "ready crashed", ["recovered", "late_outcome"]),
        )


@pytest.mark.parametrize("order", [1, -1], ids=["stale first", "live first"])
def test_a_stale_and_a_live_outcome_of_one_job_in_one_batch_are_told_apart(database, order):
    job, worker = echo.enqueue(), Puppet()
    stale = worker.claim_one()
    expire(stale)
    recover()
    worker.cycle(reports=[report(stale, result="stale"), report(worker.claim_one(), result="live")][::order])
    assert (fresh(job).result, sorted(kinds(job)[-2:])) == ("live", ["completed", "late_outcome"])
