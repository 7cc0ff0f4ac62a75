import pytest

import queueops
from tests.store.puppet import Puppet, expire, make_due, mark, recover
from tests.support.jobs import kinds, where
from tests.support.shop.tasks import echo


@pytest.fixture
def worker(db):
    return Puppet()


@pytest.fixture
def job(db):
    return echo.enqueue()


@pytest.fixture
def charging(job, worker):
    """A claim that is inside the step "charge"."""
    claim = worker.claim_one()
    assert mark(claim, "start", "charge").permit == "ok"
    return claim


def lose(claim):
    expire(claim)
    recover()


def test_a_crash_between_steps_resumes_with_the_stored_result(database, job, worker, charging):
    mark(charging, "finish", "charge", '"ch_1"')
    lose(charging)
    resumed = worker.claim_one()
    assert mark(resumed, "start", "charge") == ("done_before", '"ch_1"')
    assert [mark(resumed, "start", name).permit for name in ("Charge", "charge ")] == ["ok", "ok"]


def test_each_mark_can_be_written_again_after_a_lost_answer(database, job, charging):
    assert mark(charging, "start", "charge").permit == "ok"
    assert [mark(charging, "finish", "charge", "1").permit for _ in range(2)] == ["ok", "ok"]
    assert kinds(job)[2:] == ["step_started", "step_finished"]


def test_a_step_that_did_not_happen_runs_again(database, job, worker, charging):
    mark(charging, "undo", "charge", "connection refused")
    assert worker.settle(charging, "error") == "scheduled"
    make_due(job)
    assert mark(worker.claim_one(), "start", "charge").permit == "ok"


def test_a_cancelled_job_starts_no_new_step(database, job, charging):
    queueops.cancel(job.id)
    assert mark(charging, "finish", "charge", "1").permit == "ok"
    assert mark(charging, "start", "mail").permit == "cancelled"


def test_a_result_that_comes_too_late_is_kept_as_evidence_and_leaves_the_step_open(database, job, charging):
    lose(charging)
    assert mark(charging, "finish", "charge", '"ch_1"').permit == "lost"
    assert job.events.values_list("step", "detail").get(kind="late_outcome") == ("charge", '"ch_1"')
    assert (where(job), job.steps.get().finished_at) == ("quarantined uncertain", None)


def test_a_requeue_with_a_step_open_must_say_whether_it_happened(database, job, worker, charging):
    lose(charging)
    with pytest.raises(queueops.InvalidTransition, match=r"'charge'.*happened="):
        queueops.requeue(job.id, actor="ops")
    queueops.requeue(job.id, actor="ops", happened=True, result="ch_1")
    assert mark(worker.claim_one(), "start", "charge") == ("done_before", '"ch_1"')


def test_it_did_not_happen_needs_force_while_the_owner_may_be_inside_the_step(database, job, worker, charging):
    lose(charging)
    with pytest.raises(queueops.OwnerMayBeActive):
        queueops.requeue(job.id, happened=False)
    queueops.requeue(job.id, happened=False, force=True)
    again = worker.claim_one()
    assert mark(again, "start", "charge").permit == "ok"
    mark(charging, "finish", "charge", '"from the former owner"')
    assert job.steps.values_list("token", "finished_at", "owner_left").get() == (again.token, None, False)


@pytest.mark.parametrize("news", ["it reports back", "it is found dead"])
def test_no_force_is_needed_once_the_owner_is_known_to_have_left(database, job, worker, charging, news):
    lose(charging)
    if news == "it reports back":
        worker.settle(charging, "interrupted")
    else:
        recover("dead")
    assert queueops.requeue(job.id, happened=False).state == "ready"


def test_each_of_several_open_steps_needs_its_own_answer(database, job, worker, charging):
    mark(charging, "start", "mail")
    assert worker.settle(charging, "returned") == "quarantined"
    with pytest.raises(queueops.InvalidTransition, match="several open steps"):
        queueops.requeue(job.id, happened=True)
    assert queueops.requeue(job.id, step="charge", happened=True).state == "quarantined"
    assert queueops.requeue(job.id, step="mail", happened=False).state == "ready"
