from datetime import timedelta

import pytest
from django.core.management import call_command

import queueops
from queueops.models import Audit, Job, Worker
from queueops.store import workers
from queueops.store.attempts import recovery
from tests.store.puppet import Puppet, ago, at_once, expire, judging, make_due, recover
from tests.support.databases import connected_to
from tests.support.jobs import fresh, kinds, where
from tests.support.shop.tasks import echo


@queueops.task(on_crash="quarantine")
def careful():
    pass


def test_a_dead_workers_job_is_recovered_at_once_with_the_evidence(database):
    job = echo.enqueue()
    Puppet().claim_one()
    assert (recover("dead"), where(job)) == ([job.id], "ready crashed")
    assert "the test says dead" in job.events.get(kind="recovered", actor__contains="rescuer").note
    assert not Worker.objects.exists()
    assert Audit.objects.get(action="worker_lost").target == "ann"


@pytest.mark.parametrize("verdict", ["unknown", "alive", "unverified"])
def test_without_proof_of_death_a_job_waits_for_its_lease_to_expire(database, verdict):
    job = echo.enqueue()
    claim = Puppet().claim_one()
    Worker.objects.update(expires_at=ago(1))
    assert recover(verdict) == []
    expire(claim)
    assert recover(verdict) == [job.id]
    assert "lease expired" in fresh(job).error


def test_a_claim_whose_registration_is_gone_is_recovered_at_once(database):
    job, worker = echo.enqueue(), Puppet()
    claim = worker.claim_one()
    workers.deregister(worker.id)
    assert not worker.renew(claim)
    assert recover("alive") == [job.id]
    assert "registration is gone" in fresh(job).error


def test_a_job_abandoned_on_its_last_attempt_is_dead_and_not_delivered_again(database):
    job, worker = echo.using(max_attempts=1).enqueue(), Puppet()
    expire(worker.claim_one())
    recover()
    assert (where(job), worker.claim()) == ("dead crashed", [])


def test_a_crash_quarantines_a_job_that_asked_for_that(database):
    job = careful.enqueue()
    Puppet().claim_one()
    recover("dead")
    assert where(job) == "quarantined uncertain"


def test_a_cancel_request_survives_a_crash(database):
    job = echo.enqueue()
    Puppet().claim_one()
    assert queueops.cancel(job.id).state == "running"
    recover("dead")
    assert where(job) == "cancelled"


def recover_but_meanwhile(verdict, meanwhile):
    """Let something happen after recovery has read the jobs, and before it locks them."""
    pending = [meanwhile]

    def judge(worker, now):
        while pending:
            pending.pop()()
        return judging(verdict)(worker, now)

    return recovery.recover("slow rescuer", judge)


def test_recovery_leaves_a_job_that_has_passed_to_a_new_owner_since_it_looked(database):
    job = echo.enqueue()
    Puppet("ann").claim_one()
    assert recover_but_meanwhile("dead", lambda: (recover("dead"), Puppet("bob").claim_one())) == []
    assert (where(job), fresh(job).worker, kinds(job).count("recovered")) == ("running", "bob", 1)


def test_recovery_leaves_a_job_that_the_same_worker_has_claimed_again_since_it_looked(database):
    job, worker = echo.enqueue(), Puppet()
    expire(worker.claim_one())
    assert recover_but_meanwhile("alive", lambda: (recover("alive"), worker.claim_one())) == []
    assert (where(job), fresh(job).attempts, kinds(job).count("recovered")) == ("running", 2, 1)


def test_several_rescuers_recover_each_job_once_and_in_batches(database, monkeypatch):
    monkeypatch.setattr(recovery, "AT_ONCE", 4)
    queueops.enqueue_many([echo.prepare()] * 10)
    Puppet().claim()
    Job.objects.update(lease_expires_at=ago(1))
    batches = [*at_once(recover, recover, recover), recover(), recover()]
    assert max(map(len, batches)) == 4
    assert [kinds(job).count("recovered") for job in Job.objects.all()] == [1] * 10


def test_retry_delays_double_up_to_the_cap_and_then_the_job_is_dead(database, settings):
    settings.QUEUEOPS = {"BACKOFF_BASE": 100, "BACKOFF_MAX": 300, "MAX_ATTEMPTS": 5}
    job, worker = echo.enqueue(), Puppet()
    for full in (100, 200, 300, 300):
        assert worker.work("error") == "scheduled"
        assert timedelta(seconds=full * 0.8) <= fresh(job).run_after - fresh(job).changed_at <= timedelta(seconds=full)
        make_due(job)
    worker.work("error")
    assert (where(job), fresh(job).attempts, worker.claim()) == ("dead error", 5, [])


def take(worker, verdict="unknown", name="nightly"):
    return workers.take_exclusive(worker.id, name, judging(verdict))


@pytest.mark.parametrize(
    ("verdict", "while_fresh", "once_stale"),
    [("dead", True, True), ("unknown", False, True), ("alive", False, False), ("unverified", False, False)],
)
def test_an_exclusive_lease_changes_hands_only_as_the_evidence_allows(database, verdict, while_fresh, once_stale):
    holder, rival = Puppet("ann"), Puppet("bob")
    assert take(holder) is None
    assert (take(rival, verdict) is None) == while_fresh
    Worker.objects.filter(id="ann").update(expires_at=ago(1))
    refusal = take(rival, verdict)
    assert refusal is None if once_stale else "held by worker ann" in refusal
    assert Worker.objects.get(exclusive="nightly").id == ("bob" if once_stale else "ann")


def test_of_several_workers_asking_at_once_one_gets_the_exclusive_lease(database):
    refusals = at_once(*(lambda worker=worker: take(worker) for worker in map(Puppet, "abcd")))
    assert [refusal is None or "held by" in refusal for refusal in refusals] == [True] * 4
    assert refusals.count(None) == 1
    assert take(Puppet("e"), name="Nightly") is None


def test_a_holder_that_lost_its_exclusive_lease_claims_nothing(database):
    queueops.enqueue_many([echo.prepare()] * 2)
    holder, rival = Puppet("ann", exclusive="nightly"), Puppet("bob", exclusive="nightly")
    take(holder)
    assert (len(rival.claim()), len(holder.claim(1))) == (0, 1)
    take(rival, "dead")
    assert (len(holder.claim()), len(rival.claim())) == (0, 1)


def test_a_holder_whose_heartbeat_has_expired_claims_nothing_until_it_beats_again(database):
    job, holder = echo.enqueue(), Puppet(exclusive="nightly")
    take(holder)
    Worker.objects.update(expires_at=ago(1))
    assert holder.claim() == []
    workers.heartbeat(holder.id, 300)
    assert holder.claim_ids() == [job.id]


def test_two_databases_on_one_server_each_have_their_own_exclusive_lease(database):
    assert take(Puppet("ann")) is None
    with connected_to(database.server.create_database("neighbour")):
        call_command("migrate", "queueops", verbosity=0)
        assert take(Puppet("bob")) is None
    assert "held by worker ann" in take(Puppet("bob"))
