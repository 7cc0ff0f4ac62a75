"""What the pages say of a situation is what has happened, and their main button is one that works."""

import re
from datetime import timedelta

import pytest

import queueops
from queueops.display import words
from queueops.models import Audit, BulkAction, Job, Pause, Rollup, Worker
from queueops.queries.jobs import search
from queueops.store import audit, db
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.dashboard.batching import batch_with
from tests.dashboard.situations import (
    POLL,
    claimed,
    client_with,
    enqueue_many,
    failed,
    failure,
    field,
    listed,
    lost_inside,
    settle,
    text,
)
from tests.store.puppet import Puppet, ago, mark, report
from tests.support.jobs import fresh, where, without_code
from tests.support.shop.tasks import echo
from tests.workflows.tasks import batch_of, halve_one, mend, suspended


@queueops.task(unique=True, unique_by=lambda value: "one")
def rebuild(value):
    pass


@queueops.task(takes_context=True, max_attempts=1)
def pay_out(context):
    context.suspend("a moment", 0)
    return context.receive("approval")["by"]


def post(client, path, **data):
    return text(client.post(f"/queue/{path}", data, follow=True))


@pytest.mark.parametrize("sought", ["tenant=42", '"tenant": 42', "TENANT = 42", 'tenant="42"'])
def test_name_equals_value_finds_just_that_name_and_that_value(database, operator, sought):
    exact = [
        queueops.enqueue(without_code("echo"), kwargs).id
        for kwargs in ({"tenant": 42}, {"to": {"tenant": "42"}, "n": 1})
    ]
    exact.append(queueops.enqueue("echo", meta={"tenant": "42"}).id)
    for kwargs in ({"tenant": 420}, {"tenant": 42.5}, {"tenant": "42 b"}, {"tenant": "42-eu"}, {"parent_tenant": 42}):
        queueops.enqueue(without_code("echo"), kwargs)
    empty = [queueops.enqueue(without_code("echo"), {"tenant": value}).id for value in ([42, 43], ["42"], "")][-1]
    assert listed(operator.get("/queue/jobs/", {"q": 'tenant=""'})) == [empty]
    assert sorted(listed(operator.get("/queue/jobs/", {"q": sought}))) == exact
    assert "Cancel 3 jobs?" in text(
        operator.get("/queue/bulk/", {"action": "cancel", "scope": "matching", "q": sought})
    )


def test_a_finished_search_that_is_opened_again_finds_what_has_arrived(viewer, monkeypatch):
    monkeypatch.setattr(search, "WINDOW", 1)
    enqueue_many(20)
    Job.objects.update(changed_at=ago(3600))
    link = "?q=needle&state=ready"
    while "finished=1" not in link:
        page = viewer.get(f"/queue/jobs/{link}", headers=POLL)
        link = re.search(r'data-resume="([^"]*)"', page.text)[1].replace("&amp;", "&")
    job = echo.enqueue("needle")
    assert listed(viewer.get(f"/queue/jobs/{link}")) == [job.id]


def test_running_a_schedule_by_hand_says_when_it_has_merged_or_must_wait(operator):
    waiting = rebuild.enqueue("old")
    queueops.schedule("merges", rebuild.prepare("new"), every=3600)
    queueops.schedule("waits", echo.using(run_after=3600).prepare(1), every=3600)
    said = post(operator, "schedules/run/", name="merges")
    assert f"Merged into job {waiting.id}, which was already waiting and now has these arguments" in said
    assert "It is not due at once, but in 1 h" in post(operator, "schedules/run/", name="waits")


def test_a_workflow_that_is_dead_of_its_child_offers_what_works_and_its_batch_agrees(operator):
    workflow = suspended(halve_one, 3)
    run_jobs()
    batch = batch_of(workflow)
    said = text(operator.get(f"/queue/batches/{batch.id}/"))
    assert "is dead of it" in said and "unless it catches that" in said
    assert "which it allows" not in said and "all the same" not in said
    page = operator.get(f"/queue/jobs/{workflow.id}/").text
    assert re.findall(r'<summary class="button[^"]*primary">([^<]*)', page) == ["Retry the failed…"]
    for ids, warns in (([workflow.id], True), ([workflow.id, batch.jobs.get().id], False)):
        count = operator.get("/queue/bulk/", {"action": "requeue", "scope": "selected", "id": ids})
        assert ("will die again" in text(count)) == warns
    mend(batch.jobs.get())
    post(operator, f"batches/{batch.id}/retry/")
    run_jobs()
    assert fresh(workflow).result == 4


@pytest.mark.parametrize("precautions", [("worker_suspect", "worker_died"), ("worker_died", "worker_suspect")])
def test_a_job_that_is_kept_from_another_names_it_on_its_page_and_on_held(viewer, precautions):
    _, running = claimed(queue="billing")
    waiting = echo.using(queue_name="billing").enqueue(1)
    for job_id, precaution in zip((running.job_id, waiting.id), precautions, strict=True):
        Job.objects.filter(id=job_id).update(precaution=precaution)
    for path in (f"jobs/{waiting.id}/", "held/"):
        assert f"Waiting for job {running.job_id} to end" in text(viewer.get(f"/queue/{path}"))
    Puppet("another")
    assert "Nothing is held back" in text(viewer.get("/queue/held/"))


def test_a_value_that_a_workflow_has_failed_on_is_corrected(database, operator):
    job = pay_out.enqueue()
    run_jobs(scheduled=True)
    queueops.send(job.id, "approval", "finance")
    assert "can be corrected" in cli("send", job.id, "approval", "1", "--correct", code=4).err
    run_jobs()
    page = operator.get(f"/queue/jobs/{job.id}/").text
    step, seen = re.search(r'name="step" value="(\d+)"><input type="hidden" name="seen" value="(\d+)"', page).groups()
    form = {"step": step, "seen": seen, "note": "the wrong shape"}
    assert "Requeue it to go on" in post(operator, f"jobs/{job.id}/correct-value/", value='{"by": "finance"}', **form)
    assert "since this form was shown" in post(operator, f"jobs/{job.id}/correct-value/", value="1", **form)
    queueops.requeue(job.id)
    run_jobs()
    assert fresh(job).result == "finance"
    titles = re.findall(r"<b>(Attempt [^<]*)</b>\s*<span class=.badge", operator.get(f"/queue/jobs/{job.id}/").text)
    assert len(titles) == len(set(titles)) > 2


def test_the_verdict_on_a_trial_does_not_change(operator):
    failed(6)
    page = operator.get("/queue/bulk/", {"action": "requeue", "scope": "matching", "state": "dead"})
    post(operator, "bulk/", run=field(page, "run"), trial="1")
    worker, record = Puppet(), f"/queue/bulk/{BulkAction.objects.get().pk}/"
    claims = worker.claim()
    settle(worker, [failure(claim, KeyError("colour")) for claim in claims])
    for claim in claims:
        queueops.requeue(claim.job_id)
        worker.work()
    assert "All 5 failed again" in text(operator.get(record))


def test_a_cancelled_batch_calls_its_members_cancelled_and_keeps_its_causes(viewer):
    batch = batch_with(completed=1, dead=[KeyError("colour")], waiting=2)
    assert " left" in text(viewer.get(f"/queue/batches/{batch.id}/"))
    Worker.objects.all().delete()
    assert " left" not in text(viewer.get(f"/queue/batches/{batch.id}/"))
    batch.cancel(actor="olga")
    said = text(viewer.get(f"/queue/batches/{batch.id}/"))
    assert "1 of 4 completed, 3 cancelled" in said and "1 KeyError in echo 'colour'" in said


def test_a_high_failure_rate_goes_with_the_mend_and_a_death_says_when_it_goes(viewer):
    failed(30)
    Rollup.objects.filter(span=Rollup.MINUTE).update(start=ago(180) // 60_000_000 * 60_000_000)
    audit.record_now("recovery", "worker_lost", "w", "it is gone", at=db.now() - timedelta(minutes=5))
    page = text(viewer.get("/queue/"))
    assert "High failure rate" in page and "Another worker has started. This notice goes in 10 min." in page
    enqueue_many(20)
    worker = Puppet()
    settle(worker, [report(claim) for claim in worker.claim(20)])
    assert "High failure rate" not in text(viewer.get("/queue/"))


def test_a_pause_needs_a_reason_and_the_audit_has_its_end(operator):
    assert "Give a reason" in post(operator, "queues/pause/", queue="mail", note="  ")
    post(operator, "queues/pause/", queue="mail", note="deploy", minutes=5)
    assert Audit.objects.get().target == f"mail, until {Pause.objects.get().until:%Y-%m-%d %H:%M:%S} UTC"


def test_the_list_names_its_zone_and_a_task_keeps_the_period(viewer, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    failed()
    assert "last change of state, in Asia/Tokyo time" in text(viewer.get("/queue/jobs/"))
    assert "task/?period=7d&amp;name=echo" in viewer.get("/queue/", {"period": "7d"}).text


def test_whoever_may_only_enqueue_is_told_that_it_worked(db):
    assert "Enqueued job" in post(client_with("add_job"), "enqueue/", task="echo", kwargs='{"value": 1}')


def test_a_discard_is_called_that_everywhere(operator):
    [job_id] = failed()
    said = post(operator, f"jobs/{job_id}/cancel/")
    assert "Discarded job" in said and "Discarded by olga just now" in said and "Cancelled" not in said
    assert Audit.objects.get().action == "discard"


def test_what_has_happened_is_never_in_the_future(viewer):
    job = queueops.cancel(echo.enqueue(1).id)
    Job.objects.update(changed_at=ago(-2))
    assert not re.search(r"\bin \d s\b", text(viewer.get("/queue/jobs/")) + text(viewer.get(f"/queue/jobs/{job.id}/")))
    assert words.ago(job.changed_at, job.changed_at + timedelta(seconds=5)) == "5 s ago"


@pytest.mark.parametrize("reported_first", [True, False])
def test_an_answered_result_that_differs_from_the_workers_is_flagged(viewer, reported_first):
    claim = lost_inside("charge", verdict="unknown")
    steps = [lambda: queueops.requeue(claim.job_id, happened=True, result="ch_1")]
    steps.insert(not reported_first, lambda: mark(claim, "finish", "charge", '"ch_2"'))
    for step in steps:
        step()
    assert "another result than" in text(viewer.get(f"/queue/jobs/{claim.job_id}/"))
    assert where(Job(id=claim.job_id)) == "ready"


def test_the_admin_counts_in_english_has_one_date_format_and_no_empty_history(db, admin_client):
    assert "0 batches." in text(admin_client.get("/admin/queueops/batch/"))
    _, claim = claimed()
    for path in (f"job/{claim.job_id}/change/", "worker/", f"worker/{claim.worker}/change/"):
        page = text(admin_client.get(f"/admin/queueops/{path}"))
        assert not re.search(r"[ap]\.m\.|noon|midnight|History", page), path
