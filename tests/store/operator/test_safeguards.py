"""What an operator must confirm before quarantined work runs again, and how an answer is corrected."""

import pytest

import queueops
from queueops.models import Event, Job, Step
from queueops.store.operator import many_jobs, orders
from tests.dashboard.situations import cancelled_inside, careful, claimed, lost_inside
from tests.store.puppet import Puppet, expire, mark, recover
from tests.support.jobs import fresh, where

pytestmark = pytest.mark.usefixtures("database")


def refusal(act, job_id, **answer):
    before = Event.objects.count()
    with pytest.raises(queueops.InvalidTransition) as refused:
        act(job_id, **answer)
    assert Event.objects.count() == before
    return refused.value.code


def cut_off(verdict="unknown"):
    worker, claim = claimed(careful.name)
    expire(claim)
    recover(verdict)
    return worker, claim


def resumed_with(step="charge"):
    return mark(Puppet("next").claim_one(), "start", step)


def test_a_job_whose_worker_may_still_run_it_is_requeued_only_with_a_confirmation():
    _, claim = cut_off()
    with pytest.raises(queueops.OwnerMayBeActive):
        queueops.requeue(claim.job_id)
    assert queueops.requeue(claim.job_id, force=True).state == "ready"
    Puppet().work("uncertain")  # This time the handler has ended, and the old doubt is not held against it.
    assert queueops.requeue(claim.job_id).state == "ready"


def test_no_confirmation_is_needed_once_the_worker_is_known_to_be_dead():
    _, claim = cut_off("dead")
    assert queueops.requeue(claim.job_id).state == "ready"


def test_nor_when_it_is_found_dead_later():
    _, claim = cut_off()
    recover("dead")
    assert queueops.requeue(claim.job_id).state == "ready"


def test_nor_when_it_has_reported_that_the_handler_failed():
    worker, claim = cut_off()
    worker.settle(claim, "error")
    assert queueops.requeue(claim.job_id).state == "ready"


def test_a_job_that_its_worker_finished_late_is_not_run_again_by_force_alone():
    worker, claim = cut_off()
    worker.settle(claim, result="ch_9")
    assert refusal(queueops.requeue, claim.job_id, force=True) == "reported_otherwise"
    assert queueops.requeue(claim.job_id, despite_report=True).state == "ready"
    Puppet().work("uncertain")  # The report was about the earlier attempt.
    assert queueops.complete(claim.job_id).result is None


def test_completing_a_job_takes_the_result_that_came_late():
    worker, claim = cut_off()
    worker.settle(claim, result={"id": "ch_9"})
    assert queueops.complete(claim.job_id).result == {"id": "ch_9"}


@pytest.mark.parametrize(("reported", "happened"), [("finish", False), ("undo", True)])
def test_an_answer_against_a_late_outcome_needs_its_own_confirmation(reported, happened):
    claim = lost_inside("charge", verdict="unknown")
    mark(claim, reported, "charge", '"ch_9"')
    assert refusal(queueops.requeue, claim.job_id, happened=happened, force=True) == "reported_otherwise"
    assert queueops.requeue(claim.job_id, happened=happened, despite_report=True).state == "ready"


def test_a_late_result_reaches_the_handler_whole():
    claim, result = lost_inside("charge", verdict="unknown"), f'"{"x" * 100_000}"'
    mark(claim, "finish", "charge", result)
    queueops.requeue(claim.job_id, happened=True)
    assert resumed_with() == ("done_before", result)


def test_a_late_outcome_is_about_its_own_step_whatever_the_case():
    claim = lost_inside("Charge", "charge", verdict="unknown")
    mark(claim, "finish", "Charge", '"ch_9"')
    assert refusal(queueops.requeue, claim.job_id, happened=False, step="charge") == "owner_may_be_active"


@pytest.mark.parametrize("happened", [True, False])
def test_a_cancel_inside_a_step_outlasts_the_answer(happened):
    job = queueops.requeue(cancelled_inside("charge"), happened=happened, actor="bo", note="saw it")
    assert [event.kind for event in job.events.all()][-2:] == ["step_answered", "cancelled"]
    assert (job.state, job.steps.count(), Puppet().claim()) == ("cancelled", happened, [])


def test_a_cancel_can_be_overridden_knowingly():
    job = queueops.requeue(cancelled_inside("charge"), happened=True, despite_cancel=True)
    assert (job.state, job.cancel_requested) == ("ready", False)


def test_a_bulk_requeue_skips_what_needs_a_confirmation():
    safe, maybe_active = cut_off("dead")[1], cut_off()[1]
    worker, finished = cut_off()
    worker.settle(finished)
    worker, cancelled = claimed()
    queueops.cancel(cancelled.job_id)
    worker.settle(cancelled, "uncertain")
    assert refusal(queueops.requeue, cancelled.job_id) == "cancel_requested"

    done = many_jobs.bulk(
        orders.Action.REQUEUE, list(Job.objects.values_list("id", flat=True)), actor="ana", quarantined=True
    )
    assert done.changed == [safe.job_id]
    assert [done.skipped[claim.job_id].partition(":")[0] for claim in (maybe_active, finished, cancelled)] == [
        "may still be running on its former worker",
        "was reported as finished by its worker",
        "was to be cancelled",
    ]


def dead_for_want_of_a_result(verdict="dead"):
    job = queueops.requeue(lost_inside("charge", verdict=verdict, max_attempts=1).job_id, happened=True)
    Puppet().work("error")
    assert where(job) == "dead error"
    return job


def test_a_result_that_an_operator_gave_can_be_corrected():
    job = dead_for_want_of_a_result()
    assert queueops.correct_step(job.id, result="ch_1", actor="ana").state == "dead"
    assert (job.events.last().actor, job.events.last().detail) == ("ana", "its result was corrected")
    refusal(queueops.correct_step, job.id, note="A blank result erases nothing.")
    queueops.requeue(job.id)
    assert resumed_with() == ("done_before", '"ch_1"')


def test_a_requeue_can_carry_the_correction():
    queueops.requeue(dead_for_want_of_a_result().id, happened=True, result="ch_1")
    assert resumed_with() == ("done_before", '"ch_1"')


def test_a_step_that_did_not_happen_after_all_has_the_same_safeguards():
    job = dead_for_want_of_a_result("unknown")
    assert refusal(queueops.correct_step, job.id, happened=False) == "owner_may_be_active"
    queueops.correct_step(job.id, happened=False, force=True)
    queueops.requeue(job.id)
    assert resumed_with().permit == "ok"


def test_what_a_handler_recorded_is_never_corrected():
    job = queueops.requeue(lost_inside("charge", max_attempts=1).job_id, happened=False)
    worker = Puppet()
    claim = worker.claim_one()
    mark(claim, "start", "charge")
    mark(claim, "finish", "charge", '"ch_1"')
    worker.settle(claim, "error")
    refusal(queueops.correct_step, job.id, result="ch_2")
    refusal(queueops.requeue, job.id, happened=True, result="ch_2")
    assert Step.objects.get().result_json == '"ch_1"'


def test_an_answer_is_not_corrected_under_a_running_handler():
    job = queueops.requeue(lost_inside("charge").job_id, happened=True)
    Puppet().claim_one()
    refusal(queueops.correct_step, job.id, happened=False)
    assert (fresh(job).state, job.steps.count()) == ("running", 1)


def test_a_job_whose_step_did_not_happen_is_completed_only_with_a_confirmation():
    claim, other = lost_inside("mail", "charge", verdict="unknown"), lost_inside("charge", verdict="unknown")
    mark(claim, "undo", "charge")
    assert refusal(queueops.complete, claim.job_id) == "reported_otherwise"
    done = many_jobs.bulk(orders.Action.COMPLETE, [claim.job_id, other.job_id], actor="ana", quarantined=True)
    assert (done.changed, list(done.skipped)) == ([other.job_id], [claim.job_id])
    assert queueops.complete(claim.job_id, despite_report=True).state == "completed"
