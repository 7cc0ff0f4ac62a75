import pytest

import queueops
from queueops.models import Audit, Job
from queueops.store import db
from queueops.store.operator import many_jobs, one_job
from queueops.store.upkeep import prune
from tests.store.puppet import Puppet, at_once, expire, mark, recover
from tests.support.jobs import fresh, kinds, where
from tests.support.shop.tasks import echo, fail


@queueops.task(max_running=1)
def one_by_one():
    pass


def one_job_in_each_state():
    worker, jobs = Puppet(), {}
    for state, ending in {"completed": "returned", "dead": "error", "quarantined": "permanent"}.items():
        jobs[state] = fail.enqueue()
        worker.work(ending)
    jobs["running"], jobs["blocked"] = one_by_one.enqueue(), one_by_one.enqueue()
    worker.claim_one()
    jobs["cancelled"] = queueops.cancel(echo.enqueue().id)
    jobs["scheduled"], jobs["ready"] = echo.using(run_after=600).enqueue(), echo.enqueue()
    assert [fresh(job).state for job in jobs.values()] == list(jobs)
    return jobs


@pytest.mark.parametrize(
    ("action", "moves"),
    [
        ("requeue", {"dead": "ready", "quarantined": "ready"}),
        ("complete", {"quarantined": "completed"}),
        ("run_now", {"scheduled": "ready"}),
        (
            "cancel",
            dict.fromkeys(["scheduled", "ready", "blocked", "dead", "quarantined"], "cancelled")
            | {"running": "running"},
        ),
    ],
)
def test_an_action_works_only_on_the_states_it_is_meant_for(database, action, moves):
    act = getattr(queueops, action)
    for state, job in one_job_in_each_state().items():
        if state in moves:
            assert act(job.id, actor="ops", note="why").state == moves[state]
            assert job.events.values_list("actor", "note").last() == ("ops", "why")
            assert Audit.objects.filter(job_id=job.id, action__in=[action, "discard"], actor="ops", note="why").exists()
        else:
            with pytest.raises(queueops.InvalidTransition, match=f"is {state}"):
                act(job.id, actor="ops", note="why")
            assert fresh(job).state == state
    with pytest.raises(queueops.InvalidTransition, match="does not exist"):
        act(0)


def test_a_requeue_resets_the_attempts_keeps_the_history_and_brings_a_new_token(database):
    job, worker = fail.enqueue(), Puppet()
    first = worker.claim_one()
    worker.settle(first, "error")
    assert queueops.requeue(job.id).attempts == 0
    second = worker.claim_one()
    assert (second.attempt, second.key) == (1, first.key) and second.token != first.token
    assert kinds(job) == ["enqueued", "claimed", "dead", "requeued", "claimed"]


def test_two_requeues_at_once_act_once(database):
    job = fail.enqueue()
    Puppet().work("error")
    answers = at_once(*[lambda: queueops.requeue(job.id)] * 2)
    assert {type(answer) for answer in answers} == {Job, queueops.InvalidTransition}
    assert kinds(job).count("requeued") == 1


def test_a_cancel_racing_the_end_of_a_job_leaves_one_clear_outcome(database):
    worker = Puppet()
    for ending, state in [("returned", "completed"), ("error", "cancelled")] * 3:
        job, claim = echo.enqueue(), worker.claim_one()
        settled, _ = at_once(lambda c=claim, e=ending: worker.settle(c, e), lambda j=job: queueops.cancel(j.id))
        assert settled in (state, "scheduled")
        assert (where(job), kinds(job).count(state)) == (state, 1)


def test_an_uncertain_job_stays_in_quarantine_until_someone_requeues_it_on_purpose(database):
    job = echo.enqueue()
    Puppet().work("uncertain")
    recover("dead")
    sum(prune.prune(0))
    assert many_jobs.bulk("requeue", [job.id], actor="ops").changed == []
    assert (Puppet("restarted").claim(), where(job)) == ([], "quarantined uncertain")
    assert queueops.requeue(job.id, actor="ops", note="checked").state == "ready"


def test_a_bulk_action_goes_on_past_the_jobs_it_must_skip_and_says_why(database):
    worker = Puppet()
    good, unreadable, changed, in_a_step = (fail.enqueue() for _ in range(4))
    for _ in range(3):
        worker.work("error")
    claim = worker.claim_one()
    mark(claim, "start", "charge")
    expire(claim)
    recover()
    Job.objects.filter(id=unreadable.id).update(payload="{")
    queueops.cancel(changed.id)
    counted_at, late = db.now(), fail.enqueue()
    worker.work("error")

    ids = [0, *(job.id for job in (good, unreadable, changed, in_a_step, late))]
    done = many_jobs.bulk("requeue", ids, actor="ops", before=counted_at, quarantined=True)
    assert done.changed == [good.id, unreadable.id]
    reasons = {0: "no longer", changed.id: "cancelled", in_a_step.id: "open step", late.id: "after it was counted"}
    assert done.skipped.keys() == reasons.keys()
    assert all(reason in done.skipped[job_id] for job_id, reason in reasons.items())


def test_an_answer_to_one_quarantine_cannot_land_on_a_later_one(database):
    job, worker = echo.enqueue(), Puppet()
    worker.work("uncertain")
    seen = one_job.last_change(job.id)
    one_job.requeue(job.id, seen=seen)
    worker.work("uncertain")
    for act in (one_job.requeue, one_job.complete, one_job.cancel):
        with pytest.raises(queueops.InvalidTransition, match="has changed"):
            act(job.id, seen=seen)
