from datetime import timedelta

import pytest

import queueops
from queueops.models import Job, Timer
from queueops.store import db, due
from queueops.testing import run_jobs
from tests.flow.tasks import HOUR, claim_all, ids_of, ordered, pass_time, rated_each
from tests.store.puppet import Puppet
from tests.support.jobs import fresh, where
from tests.support.shop.tasks import echo


@queueops.task(expires=HOUR)
def tell(job_id):
    pass


@queueops.task(expires=HOUR, on_failure=tell, max_running=1)
def send_code():
    pass


def expire_due():
    return [job.job_id for ended in due.fire_timers() for job in ended]


def test_a_claim_never_starts_an_expired_job_and_its_hook_runs(database):
    job, worker = send_code.enqueue(), Puppet()
    pass_time(HOUR)
    (claim,) = claim_all(worker)
    assert (where(job), fresh(job).attempts, claim.task) == ("cancelled expired", 0, tell.name)
    assert Job.objects.get(id=claim.job_id).expires_at > db.now()


def test_a_job_expires_wherever_it_waits_and_says_why(database):
    queueops.pause("mail")
    rated_each.enqueue("ann"), ordered.enqueue("ann"), send_code.enqueue()
    claim_all(Puppet())
    soon = {"expires": db.now() + timedelta(minutes=1)}
    jobs = {
        "queue mail was paused": echo.using(queue_name="mail", **soon).enqueue(),
        "it waited for a worker in queue default": echo.using(**soon).enqueue(),
        "it was not yet due": echo.using(run_after=HOUR, **soon).enqueue(),
        "its rate held it": rated_each.using(**soon).enqueue("ann"),
        "an earlier job held its line": ordered.using(**soon).enqueue("ann"),
        "max_running held it": send_code.using(**soon).enqueue(),
    }
    assert expire_due() == []
    pass_time(60)
    assert len(expire_due()) == len(jobs)
    for why, job in jobs.items():
        event = job.events.get(kind="cancelled")
        assert (where(job), event.reason, event.note) == ("cancelled expired", "expired", f"It expired while {why}.")


def test_a_job_that_is_let_through_too_late_still_names_its_gate_and_one_that_no_worker_promoted_does_not(database):
    rated_each.enqueue("ann")
    worker = Puppet()
    worker.work()
    held, delayed = (rated_each.using(run_after=n, expires=60).enqueue(name) for n, name in ((0, "ann"), (9, "bob")))
    pass_time(HOUR)
    assert claim_all(worker) == []
    notes = [job.events.get(kind="cancelled").note.removeprefix("It expired while ") for job in (held, delayed)]
    assert notes == ["its rate held it.", "it waited for a worker in queue default."]


def test_a_delay_counts_from_falling_due(database):
    job = echo.using(run_after=HOUR, expires=timedelta(hours=1)).enqueue()
    assert job.expires_at == fresh(job).expires_at
    pass_time(1.9 * HOUR)
    assert expire_due() == []
    pass_time(0.1 * HOUR)
    assert expire_due() == [job.id]


def test_a_running_job_is_left_alone_but_its_retry_is_dead_and_a_requeue_clears_the_time(database):
    job, worker = echo.using(expires=HOUR).enqueue(), Puppet()
    claim = worker.claim_one()
    pass_time(HOUR)
    assert (expire_due(), worker.settle(claim, "error")) == ([], "scheduled")
    assert (expire_due(), where(job), bool(fresh(job).cause)) == ([job.id], "dead expired", True)
    assert (queueops.requeue(job.id).expires_at, expire_due()) == (None, [])
    assert (worker.work(), Timer.objects.filter(kind="expiry").count()) == ("completed", 0)


def test_an_expired_head_lets_the_next_go_only_if_it_never_ran(database):
    heads = [ordered.using(expires=HOUR).enqueue(customer) for customer in ("ran", "never")]
    behind, worker = queueops.enqueue_many(map(ordered.prepare, ["ran", "never"])), Puppet()
    worker.work("interrupted")
    pass_time(HOUR)
    assert ids_of(claim_all(worker)) == behind[1:]
    assert list(map(where, heads)) == ["dead expired", "cancelled expired"]


def test_a_test_that_skips_ahead_sees_the_expiry_that_would_come_first(sqlite):
    late = echo.using(run_after=2 * HOUR, expires=db.now() + timedelta(hours=1)).enqueue()
    in_time = echo.using(run_after=2 * HOUR, expires=1).enqueue()
    assert (run_jobs(scheduled=True), where(late)) == ([in_time], "cancelled expired")
    with pytest.raises(queueops.JobFailed, match="expired"):
        late.get_result(0)
