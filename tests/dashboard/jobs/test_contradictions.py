"""A late outcome that arrives after a person has answered."""

import pytest

import queueops
from queueops.models import Audit
from tests.dashboard.situations import careful, claimed, lost_inside, text
from tests.store.puppet import Puppet, expire, mark, recover
from tests.support.jobs import where

pytestmark = pytest.mark.usefixtures("database")

OPPOSITES = pytest.mark.parametrize(("said", "reported"), [(False, "finish"), (True, "undo")])


def answered(happened):
    claim = lost_inside("charge", verdict="unknown")
    return claim, queueops.requeue(claim.job_id, happened=happened, force=True)


def requeued_whole():
    worker, claim = claimed(careful.name)
    expire(claim)
    recover()
    return worker, claim, queueops.requeue(claim.job_id, force=True)


def on_record():
    return list(Audit.objects.filter(action="answer_contradicted").values_list("job_id", flat=True))


@OPPOSITES
def test_a_job_that_still_waits_goes_back_to_quarantine_with_the_answer_undone(said, reported, viewer):
    claim, job = answered(said)
    mark(claim, reported, "charge", '"ch_9"')
    assert (where(job), Puppet().claim(), on_record()) == ("quarantined uncertain", [], [])
    assert "reported the opposite of the answer" in text(viewer.get(f"/queue/jobs/{job.id}/"))
    with pytest.raises(queueops.InvalidTransition, match="has reported that step"):
        queueops.requeue(job.id, happened=said, force=True)
    queueops.requeue(job.id, happened=not said)
    mark(claim, reported, "charge", '"ch_9"')  # written again, as after a commit whose answer was lost
    assert mark(Puppet("next").claim_one(), "start", "charge") == (("ok", None) if said else ("done_before", '"ch_9"'))


@pytest.mark.parametrize(("said", "reported"), [(True, "finish"), (False, "undo")])
def test_a_report_that_agrees_changes_nothing(said, reported):
    claim, job = answered(said)
    mark(claim, reported, "charge", '"ch_9"')
    assert (where(job), on_record()) == ("ready", [])


@OPPOSITES
def test_a_job_that_has_gone_on_is_a_problem_and_its_page_says_so(said, reported, viewer):
    claim, job = answered(said)
    worker = Puppet("next")
    again = worker.claim_one()
    mark(claim, reported, "charge", '"ch_9"')
    assert (worker.settle(again) and where(job), on_record()) == ("completed", [job.id])
    warning = "so it may never be done." if said else "so it may be done twice."
    assert f"{warning} Completed" in text(viewer.get(f"/queue/jobs/{job.id}/"))
    overview = viewer.get("/queue/")
    assert f"Job {job.id} of {job.task} went on after a wrong answer" in text(overview)
    assert f'href="/queue/jobs/{job.id}/"' in overview.text


def test_a_step_that_has_been_repeated_keeps_its_second_result():
    claim, job = answered(False)
    worker = Puppet("next")
    again = worker.claim_one()
    mark(again, "start", "charge")
    mark(again, "finish", "charge", '"ch_2"')
    worker.settle(again, "error")
    mark(claim, "finish", "charge", '"ch_1"')
    assert (where(job), job.steps.get().result_json, on_record()) == ("scheduled error", '"ch_2"', [job.id])


def test_a_job_that_was_marked_completed_without_its_step_is_a_problem():
    claim = lost_inside("charge", verdict="unknown")
    queueops.complete(claim.job_id)
    mark(claim, "undo", "charge")
    assert on_record() == [claim.job_id]


def test_a_whole_job_that_was_finished_late_does_not_run_again():
    worker, claim, job = requeued_whole()
    worker.settle(claim, result="ch_9")
    assert (where(job), on_record()) == ("quarantined uncertain", [])
    assert queueops.complete(job.id).result == "ch_9"


def test_a_whole_job_that_has_started_again_is_a_problem():
    worker, claim, job = requeued_whole()
    Puppet("next").claim_one()
    worker.settle(claim, result="ch_9")
    assert (where(job), on_record()) == ("running", [job.id])
