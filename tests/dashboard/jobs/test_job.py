"""One job's page and its buttons."""

import functools
import re

import pytest

import queueops
from queueops.dashboard.job_page import job as job_page
from queueops.models import Audit, Job, Worker
from queueops.store.operator import one_job
from queueops.store.upkeep import restore
from tests.cli.command import cli
from tests.dashboard.situations import claimed, ended, failed, failure, field, lost_inside, settle, text
from tests.store.puppet import Puppet, ago, expire, judging, recover, save_output
from tests.support.jobs import where


@queueops.task(name="per_customer", max_running=1, max_running_by=lambda customer: f"customer {customer}")
def per_customer(customer):
    pass


def page(client, job_id, **query):
    return client.get(f"/queue/jobs/{job_id}/", query)


def why(client, job_id):
    return re.search(r'<p class="why">(.*?)</p>', page(client, job_id).text)[1]


def test_a_waiting_job_says_what_it_waits_for(viewer):
    job = queueops.enqueue("echo", queue_name="mail")
    assert why(viewer, job.id) == "Waiting: no live worker serves mail."
    claimed(queue="other")
    assert why(viewer, job.id) == "Waiting for its turn in mail; 1 of 8 slots in use."
    Worker.objects.update(slots=1)
    assert why(viewer, job.id) == "Waiting for a free slot: the workers that serve mail have 1 of 1 in use."
    queueops.pause("mail", reason="provider is down")
    assert why(viewer, job.id) == "Waiting: queue mail is paused (provider is down)."


def test_a_blocked_job_names_its_limit(viewer):
    _, blocked = per_customer.enqueue(7), per_customer.enqueue(7)
    Puppet().claim()
    assert why(viewer, blocked.id) == "Held by the limit on customer 7: at most 1 may run at once."


def test_a_job_in_any_other_state_says_why(viewer):
    (retrying,) = failed(max_attempts=10)
    Job.objects.update(run_after=ago(-600))
    assert why(viewer, retrying) == "Attempt 2 of 10 is due in 10 min: the last attempt raised an error."
    assert why(viewer, queueops.enqueue("echo", run_after=7200).id) == "Scheduled to run in 2 h."
    assert why(viewer, failed()[0]).startswith("Dead: attempt 1 of 1 raised an error")
    assert "has no task of this name" in why(viewer, ended("unknown_task").id)
    assert why(viewer, ended("returned").id).endswith("on attempt 1 of 10.")
    assert re.match(r"Attempt 1 of 10 has run for \d+ s on on-billing\.", why(viewer, claimed()[1].job_id))
    queueops.cancel(retrying, actor="ann", note="duplicate")
    assert re.fullmatch(r"Cancelled by ann .*: duplicate", why(viewer, retrying))


def test_the_page_shows_the_whole_history(viewer):
    worker, first = claimed(max_attempts=2)
    save_output(first, "first log")
    expire(first)
    recover()
    worker.settle(first, result="too late")
    second = worker.claim_one()
    settle(worker, [failure(second, OSError("no route"))])
    queueops.requeue(first.job_id, actor="ann", note="route is back")
    third = worker.claim_one()
    save_output(third, "third log", {"done": 3, "total": 8, "note": "rows"})
    history = [
        "3 of 8 · rows",
        "Enqueued",
        "Attempt 1 started on on-billing",
        "Recovered, and now ready",
        "its lease expired",
        "Late outcome",
        "Attempt 2 started",
        "Dead",
        "Requeued by ann",
        "route is back",
        "Attempt 3 started",
        "Attempts Attempt 3 running",
        "third log",
        "Attempt 2 error on on-billing, for",
        "Traceback (most recent call last)",
        "Attempt 1 crashed",
        '"too late"',
        "first log",
    ]
    assert re.search(".*".join(map(re.escape, history)), text(page(viewer, first.job_id)))


@pytest.mark.slow_on_servers
def test_attempts_are_numbered_on_after_each_requeue(database, viewer, monkeypatch):
    worker, claim = claimed(max_attempts=3)
    worker.settle(claim, "hopeless")
    queueops.requeue(claim.job_id)
    restore.after_restore(judging("dead"))  # and so it is requeued twice without running in between
    queueops.requeue(claim.job_id)
    worker = Puppet()
    for ending in ("interrupted", "interrupted", "error"):
        worker.work(ending)
    assert why(viewer, claim.job_id).startswith("Dead: attempt 4 (3 of 3 since it was requeued) raised an error")
    queueops.requeue(claim.job_id)
    worker.work()
    said = text(page(viewer, claim.job_id))
    assert re.findall(r"Attempt (\d) started", said) == list("12345")
    assert re.findall(r"Attempt (\d)", said.partition("Attempts Attempt 5 completed")[2]) == list("4321")
    for shown in (said, cli("show", claim.job_id).out):
        assert "on attempt 5 (1 of 3 since it was requeued)." in shown
        assert "5 in all; 1 of 3 since it was requeued" in shown
    monkeypatch.setattr(job_page, "EVENTS", 2)
    assert "Earlier events Attempt 5 started" in text(page(viewer, claim.job_id))


def test_an_attempt_that_was_snoozed_starts_again(viewer):
    worker, claim = claimed()
    worker.settle(claim, "snoozed")
    worker.work()
    assert re.search("Attempt 1 started on .* Snoozed .* Attempt 1 started again", text(page(viewer, claim.job_id)))


@pytest.mark.parametrize(
    ("resolve", "state"),
    [
        (one_job.complete, "closed: job marked completed"),
        (one_job.cancel, "closed: job cancelled"),
        (functools.partial(one_job.requeue, happened=True), "finished"),
    ],
)
def test_a_step_is_open_only_until_its_job_is_resolved(viewer, resolve, state):
    job_id = lost_inside("charge").job_id
    assert "Result charge open" in text(page(viewer, job_id))
    resolve(job_id)
    assert f"Result charge {state}" in text(page(viewer, job_id))
    assert "OPEN" not in cli("show", job_id).out


@pytest.mark.parametrize(
    ("done", "total", "shown"),
    [(1 / 3, 1, "0.33 of 1"), (2000 / 3, 12000.0, "666.67 of 12,000"), (0.004, None, "0.004")],
)
def test_progress_is_rounded(viewer, done, total, shown):
    _, claim = claimed()
    save_output(claim, "", {"done": done, "total": total, "note": "rows"})
    assert f" {shown} · rows" in text(page(viewer, claim.job_id))
    assert f" {shown} rows" in cli("show", claim.job_id).out


def test_the_page_links_to_its_tasks_page(viewer):
    assert 'href="/queue/task/?name=a%26b"' in page(viewer, queueops.enqueue("a&b").id).text


def test_a_long_history_and_a_large_payload_are_cut_with_a_way_to_the_rest(viewer, monkeypatch):
    monkeypatch.setattr(job_page, "EVENTS", 2)
    job = ended("returned", kwargs={"value": "x" * 30_000 + "END"})
    latest = page(viewer, job.id)
    assert "END" not in latest.text
    assert "END" in page(viewer, job.id, whole=1).text
    assert "Timeline Earlier events Attempt 1 started" in text(latest)
    before = re.search(r'\?before=(\d+)"', latest.text)[1]
    assert "Timeline Latest events Enqueued" in text(page(viewer, job.id, before=before))


def test_only_legal_actions_are_offered(operator):
    def offered(job_id):
        return set(re.findall(r'action="/queue/jobs/\d+/([\w-]+)/"', page(operator, job_id).text))

    assert offered(lost_inside("charge").job_id) == {"resolve"}
    assert offered(failed()[0]) == {"requeue", "cancel"}
    assert offered(ended("returned").id) == set()
    assert offered(claimed()[1].job_id) == {"cancel"}
    assert offered(queueops.enqueue("echo", run_after=60).id) == {"run-now", "cancel"}


def test_a_plain_post_requeues_and_records_who_and_why(operator):
    (job_id,) = failed()
    response = operator.post(f"/queue/jobs/{job_id}/requeue/", {"note": "provider is back"}, follow=True)
    assert f"Requeued job {job_id}" in text(response)
    event = Job.objects.get(state="ready", attempts=0).events.last()
    assert (event.kind, event.actor, event.note) == ("requeued", "olga", "provider is back")
    assert f"Job {job_id} is ready;" in text(operator.post(f"/queue/jobs/{job_id}/requeue/", follow=True))
    assert Audit.objects.count() == 1


def test_run_now_and_cancel(operator):
    _, running = claimed()
    later = queueops.enqueue("echo", run_after=3600)
    operator.post(f"/queue/jobs/{later.id}/run-now/")
    assert where(later) == "ready"
    operator.post(f"/queue/jobs/{later.id}/cancel/")
    assert where(later) == "cancelled"
    assert "has been asked to stop" in text(operator.post(f"/queue/jobs/{running.job_id}/cancel/", follow=True))


def test_a_stale_requeue_button_cannot_release_a_job_that_has_since_been_quarantined(operator):
    (job_id,) = failed()
    stale = field(operator.get("/queue/dead/"), "seen")
    queueops.requeue(job_id)
    Puppet().work("bad_result")
    assert "has changed since" in text(operator.post(f"/queue/jobs/{job_id}/requeue/", {"seen": stale}, follow=True))
    assert where(Job(id=job_id)) == "quarantined bad_result"
