"""A form acts once, its answer reaches its own tab, and what was typed is not lost."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections
from django.test import Client

import queueops
from queueops.fields import to_micros
from queueops.models import Audit, Job, Pause, Receipt, Schedule, Step
from queueops.rules.schedules.cron import Cron
from queueops.store.operator import queues, receipts
from queueops.store.schedules import declared_schedules
from queueops.worker.chores import duties
from tests.dashboard.situations import claimed, client_with, failed, field, lost_inside, text
from tests.store.puppet import Puppet, ago, report


def post(client, path, **data):
    return text(client.post(f"/queue/{path}", data, follow=True))


def tidy():
    list(duties.tidy())


def test_copies_of_a_form_that_arrive_together_act_once_and_get_the_same_answer(database, operator):
    def send(_):
        client = Client()
        client.cookies.update(operator.cookies)
        try:
            return client.post("/queue/enqueue/", {"task": "echo", "form_id": "f"}).url.partition("?")[0]
        finally:
            connections.close_all()

    with ThreadPoolExecutor(3) as pool:
        answers = set(pool.map(send, range(3)))
    assert answers == {f"/queue/jobs/{Job.objects.get().id}/"}


def test_a_repeat_gets_the_first_answer_even_when_it_could_act_again(operator):
    form = {"queue": "mail", "form_id": "f", "note": "deploy"}
    post(operator, "queues/pause/", **form)
    queueops.resume("mail")
    answer = post(operator, "queues/pause/", **form)
    assert "Paused mail" in answer
    assert "acted only once" in answer
    assert not queues.paused()
    post(operator, "queues/pause/", **form | {"note": "another deploy"})
    assert queues.paused()


def test_a_form_that_was_refused_can_be_sent_again(operator):
    assert "was not paused" in post(operator, "queues/resume/", queue="mail", form_id="f")
    queueops.pause("mail")
    assert "Resumed mail" in post(operator, "queues/resume/", queue="mail", form_id="f")


def test_an_action_is_undone_if_its_receipt_cannot_be_stored(database):
    with pytest.raises(TypeError):
        receipts.once("key", lambda: queueops.enqueue("echo"))
    assert (Job.objects.count(), Receipt.objects.count()) == (0, 0)


def test_old_receipts_are_pruned(db):
    for key in ("old", "new"):
        receipts.once(key, dict)
    Receipt.objects.filter(key="old").update(at=ago(receipts.KEEP + 1))
    tidy()
    assert [receipt.key for receipt in Receipt.objects.all()] == ["new"]


def test_two_tabs_each_get_their_own_answer(operator):
    sent = {name: operator.post("/queue/queues/pause/", {"queue": name, "form_id": name}) for name in ("mail", "sms")}
    assert "Jobs that are running" not in text(operator.get("/queue/"))
    for name, response in sent.items():
        assert f"Paused {name} until" in text(operator.get(response.url))


@pytest.mark.parametrize(("trouble", "says"), [("login", "logged out"), ("token", "out of date"), ("", "not paused")])
def test_without_the_script_a_form_that_is_not_carried_out_hands_back_what_was_typed(db, trouble, says):
    client = client_with("view_job", "operate_job", enforce_csrf_checks=True)
    token = field(client.get("/queue/audit/"), "csrfmiddlewaretoken")
    if trouble == "login":
        client.logout()
    form = {"queue": "mail", "form_id": "f", "note": "<b>mended", "csrfmiddlewaretoken": "" if trouble else token}
    response = client.post("/queue/queues/resume/", form)
    assert response.status_code == (403 if trouble else 409)
    assert says in response.text
    assert "&lt;b&gt;mended</textarea>" in response.text


def test_a_stale_page_does_not_end_a_later_pause(operator):
    queueops.pause("mail")
    Pause.objects.update(at=ago(60))
    seen = field(operator.get("/queue/queues/"), "seen")
    queueops.pause("mail", actor="ana", reason="wrong draft")
    assert "paused anew by ana (wrong draft)" in post(operator, "queues/resume/", queue="mail", seen=seen)
    assert queues.paused()


def test_a_stale_page_does_not_replace_a_colleagues_correction(operator):
    job_id = lost_inside("charge").job_id
    queueops.requeue(job_id, happened=True, result="ch_1")
    Step.objects.update(finished_at=ago(60))
    form = operator.get(f"/queue/jobs/{job_id}/").text.partition("/correct/")[2]
    seen = form.partition('name="seen" value="')[2].partition('"')[0]
    answer = {"answer": "happened", "note": "ledger", "seen": seen}
    assert "Corrected." in post(operator, f"jobs/{job_id}/correct/", **answer, result='"ch_2"')
    assert "was changed by olga" in post(operator, f"jobs/{job_id}/correct/", **answer, result='"ch_3"')
    assert Step.objects.get().result_json == '"ch_2"'


def test_running_a_schedule_by_hand_is_its_last_run_and_a_stale_page_adds_no_second(database, operator):
    declared_schedules.declare({"echo": Cron("0 3 * * *", "UTC")})
    post(operator, "schedules/run/", task="echo", seen=0, note="catching up")
    assert "has run since" in post(operator, "schedules/run/", task="echo", seen=0)
    assert Schedule.objects.get().last_job_id == Job.objects.get().id
    assert Audit.objects.filter(action="run_schedule", actor="olga", note="catching up").count() == 1


def test_the_end_of_a_timed_pause_is_on_record_once(database):
    queueops.pause("mail", actor="ana", reason="deploy", until=60)
    tidy()
    assert queues.paused()
    Pause.objects.update(until=(ended := ago(5)))
    tidy()
    tidy()
    entry = Audit.objects.get(action="pause_ended")
    assert (entry.actor, entry.target, to_micros(entry.at)) == ("ana", "mail", ended)
    assert entry.note.endswith("deploy")


def test_stopping_a_worker_is_on_record_once(database, operator):
    worker = Puppet()
    post(operator, "workers/stop/", worker=worker.id, note="deploy")
    assert "already been asked to stop by olga (deploy)" in post(operator, "workers/stop/", worker=worker.id)
    assert Audit.objects.count() == 1


def test_a_job_that_was_cancelled_while_it_ran_says_by_whom_and_why(viewer):
    worker, claim = claimed()
    queueops.cancel(claim.job_id, actor="ana", note="the customer rang")
    queueops.cancel(claim.job_id, actor="bob")
    worker.cycle(reports=[report(claim, "cancelled")])
    assert "Cancelled by ana" in text(viewer.get(f"/queue/jobs/{claim.job_id}/"))
    assert list(Audit.objects.values_list("actor", "note")) == [("ana", "the customer rang")]


def test_discarding_a_dead_letter_is_called_that(operator):
    (job_id,) = failed()
    assert f"Discarded job {job_id}" in post(operator, f"jobs/{job_id}/cancel/")


def test_a_declared_queue_can_be_paused_before_its_first_job(operator):
    assert "Pause default" in text(operator.get("/queue/queues/"))


def test_a_mistyped_queue_gets_a_warning(operator):
    assert "Did you mean default?" in post(operator, "enqueue/", task="echo", queue="defualt")
    assert "names the queue" not in post(operator, "enqueue/", task="echo", queue="default")
