"""Two operators send a form about one thing at the same moment. One acts, and the other is told."""

import pytest

import queueops
from queueops.fields import to_micros
from queueops.models import Audit, BulkAction, Event
from tests.dashboard.batching import batch_with
from tests.dashboard.situations import client_with, failed, field, lost_inside
from tests.dashboard.test_bulk import threads_end
from tests.store.puppet import Puppet, at_once
from tests.support.waiting import wait_until
from tests.workflows.tasks import approve, suspended

pytestmark = pytest.mark.slow_on_servers


@pytest.fixture
def operators(database):
    return [client_with("view_job", "operate_job", name=name) for name in ("olga", "ana")]


def seen_on(client, job_id):
    return field(client.get(f"/queue/jobs/{job_id}/"), "seen")


def requeue_or_discard(client):
    [job_id] = failed()
    return [(f"jobs/{job_id}/{action}/", {"seen": seen_on(client, job_id)}) for action in ("requeue", "cancel")]


def opposite_answers(client):
    job_id = lost_inside("charge").job_id
    form = {"seen": seen_on(client, job_id), "step": "charge", "note": "looked"}
    return [(f"jobs/{job_id}/resolve/", form | {"answer": answer}) for answer in ("happened", "not_happened")]


def two_values(client):
    job = suspended(approve)
    return [(f"jobs/{job.id}/send/", {"step": job.steps.get().id, "value": value}) for value in ("true", "false")]


def two_corrections(client):
    job = suspended(approve)
    queueops.send(job.id, "approval", "wrong")
    Puppet().work("hopeless")
    step = job.steps.get()
    form = {"step": step.id, "seen": to_micros(step.finished_at), "note": "a typo"}
    return [(f"jobs/{job.id}/correct-value/", form | {"value": value}) for value in ("true", "false")]


def retry_or_cancel_a_batch(client):
    batch = batch_with(dead=[KeyError("colour")] * 3)
    return [(f"batches/{batch.id}/{action}/", {"seen": 0}) for action in ("retry", "cancel")]


def two_pauses(client):
    return [("queues/pause/", {"queue": "mail", "note": note}) for note in ("deploy", "outage")]


def two_requests_to_stop(client):
    return [("workers/stop/", {"worker": Puppet().id})] * 2


def two_acknowledgements(client):
    lost_inside("charge")
    key = field(client.get("/queue/"), "problem")
    return [("problems/acknowledge/", {"problem": key, "minutes": minutes}) for minutes in (60, 240)]


@pytest.mark.parametrize(
    "situation",
    [
        requeue_or_discard,
        opposite_answers,
        two_values,
        two_corrections,
        retry_or_cancel_a_batch,
        two_pauses,
        two_requests_to_stop,
        two_acknowledgements,
    ],
)
def test_one_acts_and_the_other_is_refused(operators, situation):
    forms = situation(operators[0])

    def sending(client, path, values):
        return lambda: client.post(f"/queue/{path}", values | {"form_id": "1"}, follow=True)

    answers = at_once(*(sending(client, *form) for client, form in zip(operators, forms, strict=True)))
    refused = ["Queueops-Refused" in answer or answer.status_code == 409 for answer in answers]
    assert sorted(refused) == [False, True]
    on_record = Audit.objects.filter(actor__in=["olga", "ana"]).values_list("actor", flat=True)
    assert set(on_record) == {["olga", "ana"][refused.index(False)]}


def test_two_bulk_actions_on_the_same_jobs_change_each_once(operators):
    failed(12)
    query = {"action": "requeue", "scope": "matching", "state": "dead"}
    forms = [(client, {"run": field(client.get("/queue/bulk/", query), "run")}) for client in operators]
    at_once(*(lambda client=client, form=form: client.post("/queue/bulk/", form) for client, form in forms))
    wait_until(lambda: not any(action.under_way for action in BulkAction.objects.all()))
    threads_end()
    assert (
        sum(action.changed for action in BulkAction.objects.all())
        == Event.objects.filter(kind="requeued").count()
        == 12
    )
