import pytest

import queueops
from queueops.display.jobs.quarantine import EXPLANATIONS
from queueops.models import Job, Step
from tests.dashboard.situations import cancelled_inside, careful, claimed, ended, field, lost_inside, text
from tests.store.puppet import Puppet, expire, mark, recover
from tests.support.jobs import where


def form_of(client, job_id):
    page = client.get(f"/queue/jobs/{job_id}/")
    return {"seen": field(page, "seen"), "step": field(page, "step"), "note": "looked at the ledger"}


def resolve(client, job_id, answer, **more):
    data = form_of(client, job_id) | {"answer": answer} | more
    return text(client.post(f"/queue/jobs/{job_id}/resolve/", data, follow=True))


def test_every_reason_has_its_own_explanation(viewer):
    jobs = [ended(ending) for ending in ("uncertain", "permanent", "bad_result", "uncertain")]
    Job.objects.filter(id=jobs[-1].id).update(reason="restored")
    for job, explanation in zip(jobs, EXPLANATIONS.values(), strict=True):
        assert explanation.text in text(viewer.get(f"/queue/jobs/{job.id}/"))
    only = text(viewer.get("/queue/quarantine/?reason=permanent"))
    assert [f"#{job.id} " in only for job in jobs] == [False, True, False, False]


def test_the_evidence_names_the_step_the_worker_the_key_and_a_late_outcome(viewer):
    claim = lost_inside("charge", verdict="unknown")
    page = text(viewer.get(f"/queue/jobs/{claim.job_id}/"))
    assert "Step “charge” started and was never recorded as finished" in page
    assert "Worker on-billing. It is live" in page
    assert f"Key to look for {claim.key} Late outcome None has arrived" in page
    mark(claim, "finish", "charge", '"ch_9"')
    assert "step 'charge' finished: it happened \"ch_9\"" in text(viewer.get(f"/queue/jobs/{claim.job_id}/"))


def test_it_happened_resumes_after_the_step_with_the_given_result(operator):
    claim = lost_inside("charge")
    assert "It resumes after the step" in resolve(operator, claim.job_id, "happened", result='{"id": "ch_1"}')
    assert mark(Puppet().claim_one(), "start", "charge") == ("done_before", '{"id":"ch_1"}')


def test_it_did_not_happen_runs_the_step_again(operator):
    claim = lost_inside("charge")
    assert 'name="force"' not in operator.get(f"/queue/jobs/{claim.job_id}/").text
    assert "The step runs again" in resolve(operator, claim.job_id, "not_happened", result="left over")
    assert mark(Puppet().claim_one(), "start", "charge").permit == "ok"


def test_it_did_not_happen_needs_a_confirmation_while_the_owner_may_be_inside(operator):
    job = Job(id=lost_inside("charge", verdict="unknown").job_id)
    assert "may still be inside step 'charge'" in resolve(operator, job.id, "not_happened")
    assert where(job) == "quarantined uncertain"
    resolve(operator, job.id, "not_happened", force="on")
    assert where(job) == "ready"


@pytest.mark.parametrize(("answer", "state"), [("complete", "completed"), ("discard", "cancelled")])
def test_a_job_can_be_closed_with_the_note_on_record(operator, answer, state):
    resolve(operator, lost_inside("charge").job_id, answer)
    event = Job.objects.get(state=state).events.last()
    assert (event.actor, event.note) == ("olga", "looked at the ledger")


@pytest.mark.parametrize(
    ("answer", "more", "says"),
    [
        ("happened", {"note": " "}, "Say what you found out"),
        ("happened", {"result": "ch_1"}, "Text needs quotes"),
        ("happened", {"result": "NaN"}, "nan"),
        ("happened", {"seen": ""}, "required"),
        ("requeue", {}, "has the open step 'charge'"),
        ("maybe", {}, "valid choice"),
    ],
)
def test_an_incomplete_answer_changes_nothing(operator, answer, more, says):
    job = Job(id=lost_inside("charge").job_id)
    assert says.lower() in resolve(operator, job.id, answer, **more).lower()
    assert (where(job), Step.objects.get().finished_at) == ("quarantined uncertain", None)


def test_a_plain_requeue_is_refused_while_a_step_is_open(operator):
    job = Job(id=lost_inside("charge").job_id)
    assert "has the open step" in text(operator.post(f"/queue/jobs/{job.id}/requeue/", {"note": "x"}, follow=True))
    assert where(job) == "quarantined uncertain"


def test_a_form_from_a_stale_tab_cannot_answer_a_later_quarantine(operator):
    job = Job(id=lost_inside("charge").job_id)
    stale = form_of(operator, job.id)
    resolve(operator, job.id, "not_happened")
    again = Puppet().claim_one()
    mark(again, "start", "charge")
    expire(again)
    recover("dead")
    for answer in ("happened", "not_happened", "complete", "discard"):
        assert "has changed since this form was shown" in resolve(operator, job.id, answer, **stale)
    assert where(job) == "quarantined uncertain"


def test_several_open_steps_are_answered_one_by_one(operator):
    job = Job(id=lost_inside("charge", "mail").job_id)
    assert "has another open step" in resolve(operator, job.id, "happened")
    assert form_of(operator, job.id)["step"] == "mail"
    resolve(operator, job.id, "not_happened")
    assert (where(job), Step.objects.get().name) == ("ready", "charge")


def test_a_step_whose_result_was_lost_can_be_given_one(operator):
    worker, claim = claimed()
    mark(claim, "start", "charge")
    mark(claim, "finish", "charge", None)
    worker.settle(claim, "bad_result")
    resolve(operator, claim.job_id, "happened", result="7")
    assert mark(worker.claim_one(), "start", "charge") == ("done_before", "7")


def test_a_job_without_steps_needs_the_same_confirmation(operator):
    job = Job(id=lost_inside(verdict="unknown", task=careful.name).job_id)
    assert "may still be running this job" in text(operator.get(f"/queue/jobs/{job.id}/"))
    assert "tick the box" in resolve(operator, job.id, "requeue")
    assert where(job) == "quarantined uncertain"
    resolve(operator, job.id, "requeue", force="on")
    assert where(job) == "ready"


def test_a_task_that_is_not_safe_to_repeat_is_warned_of_the_code_outside_its_steps(viewer):
    jobs = [lost_inside("mail", task=task).job_id for task in (careful.name, "echo")]
    warned = ["outside its steps is done twice" in text(viewer.get(f"/queue/jobs/{job_id}/")) for job_id in jobs]
    assert warned == [True, False]


def test_the_page_leads_with_a_late_outcome_and_offers_its_result(operator):
    claim = lost_inside("charge", verdict="unknown")
    mark(claim, "finish", "charge", '"ch_9"')
    page, listing = (text(operator.get(f"/queue/{path}")) for path in (f"jobs/{claim.job_id}/", "quarantine/"))
    assert "What may have happened Step “charge” happened: its worker reported" in page
    assert 'the handler gets what the worker reported: "ch_9"' in page
    assert "Step “charge” happened, its worker reported too late" in listing
    assert "may or may not" not in page.partition("Timeline")[0]
    assert "If you know better" in resolve(operator, claim.job_id, "not_happened", force="on")
    resolve(operator, claim.job_id, "happened")
    assert mark(Puppet().claim_one(), "start", "charge") == ("done_before", '"ch_9"')


@pytest.mark.parametrize(("more", "state"), [({}, "cancelled"), ({"despite_cancel": "on"}, "ready")])
def test_a_cancel_is_shown_and_stands_unless_it_is_overridden(operator, more, state):
    job = Job(id=cancelled_inside("charge"))
    assert "ana cancelled this job earlier (“the customer rang”)" in text(operator.get(f"/queue/jobs/{job.id}/"))
    resolve(operator, job.id, "happened", **more)
    assert where(job) == state


def test_a_blank_result_is_explained_and_can_be_corrected(operator):
    job_id = lost_inside("charge", max_attempts=1).job_id
    assert "If you leave it blank, the handler gets None" in text(operator.get(f"/queue/jobs/{job_id}/"))
    resolve(operator, job_id, "happened")
    Puppet().work("error")
    assert "An operator said that charge happened" in text(operator.get(f"/queue/jobs/{job_id}/"))
    correction = {"answer": "happened", "step": "charge", "result": '"ch_1"', "note": "from the ledger"}
    answer = text(operator.post(f"/queue/jobs/{job_id}/correct/", correction, follow=True))
    assert "is still dead; its next attempt gets the new result" in answer
    assert Step.objects.get().result_json == '"ch_1"'


def test_a_correction_offers_the_result_that_came_late(operator):
    claim = lost_inside("charge", verdict="unknown")
    resolve(operator, claim.job_id, "happened")
    mark(claim, "finish", "charge", '"ch_9"')
    assert 'take what the worker reported: "ch_9"' in text(operator.get(f"/queue/jobs/{claim.job_id}/"))
    operator.post(f"/queue/jobs/{claim.job_id}/correct/", {"answer": "happened", "note": "as reported"})
    assert Step.objects.get().result_json == '"ch_9"'


def test_marking_completed_against_a_late_outcome_has_a_box_of_its_own(operator):
    claim = lost_inside("charge", verdict="unknown")
    mark(claim, "undo", "charge")
    assert "so it is not done. If you know better, tick the box" in resolve(operator, claim.job_id, "complete")
    assert 'name="despite_undone"' in operator.get(f"/queue/jobs/{claim.job_id}/").text
    assert "Marked job" in resolve(operator, claim.job_id, "complete", despite_undone="on")


def test_a_stale_answer_is_told_who_came_first(operator):
    job_id = lost_inside("charge").job_id
    stale = form_of(operator, job_id) | {"answer": "not_happened"}
    queueops.requeue(job_id, happened=True, actor="ana")
    assert "it was requeued by ana" in text(operator.post(f"/queue/jobs/{job_id}/resolve/", stale, follow=True))
