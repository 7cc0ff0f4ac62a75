"""Deleting a job leaves nothing of it, and no other job waiting for it."""

import logging
from contextlib import suppress

import pytest
from django.apps import apps
from django.db import connection, models
from django.test.utils import isolate_apps
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import queueops
from queueops.models import Audit, Batch, Job, Key
from queueops.store.jobs import erasure
from queueops.store.upkeep import prune
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.dashboard.situations import PAGES, claimed, client_with, failed, field, lost_inside
from tests.store.puppet import Puppet, at_once, mark
from tests.support.databases import delete_all_rows
from tests.support.jobs import fresh, where
from tests.support.shop.tasks import echo
from tests.workflows.tasks import halve, halve_all, summarise, suspended

MARKER = "qzxjmarker"


@queueops.task
def hook(job_id):
    pass


def body(context, who, ending):
    logging.getLogger("shop").warning("for %s", who)
    context.progress(1, 2, who)
    context.once(f"mail {who}", lambda: who)
    context.gather(f"nobody for {who}", [])
    with suppress(OSError):
        context.checkpoint("kept", lambda: open(f"/nowhere/{who}"))  # noqa: SIM115
    context.checkpoint("after", list)
    if ending == "suspended":
        context.receive(f"answer of {who}")
    if ending in ("dead", "retrying"):
        raise (queueops.GiveUp if ending == "dead" else OSError)(f"No user {who}")
    return who


def by_who(who, ending):
    return who


TASKS = {
    "plain": queueops.task(body, takes_context=True, name="erased.plain"),
    "hooked": queueops.task(body, takes_context=True, name="erased.hooked", on_failure=hook),
    "line": queueops.task(body, takes_context=True, name="erased.line", ordered_by=by_who),
    "rate": queueops.task(body, takes_context=True, name="erased.rate", rate="100/h", rate_by=by_who),
    "limit": queueops.task(body, takes_context=True, name="erased.limit", max_running=1, max_running_by=by_who),
}
ENDINGS = ["waiting", "completed", "dead", "retrying", "suspended", "requeued in bulk", "sent a value", "in a batch"]


def plant(task, ending, operator):
    how = {"requeued in bulk": "dead", "sent a value": "suspended", "in a batch": "dead"}.get(ending, ending)
    task = task.using(meta={"email": MARKER}, expires=3600)
    if ending == "in a batch":
        batch = queueops.batch([task.prepare(MARKER, how)], name=f"for {MARKER}")
        job = batch.jobs.get()
    else:
        job = task.using(key=f"for {MARKER}").enqueue(MARKER, how)
    if ending != "waiting":
        run_jobs()
    if ending == "in a batch":
        batch.retry(actor="olga", note=f"{MARKER.upper()} rang")
    if ending == "requeued in bulk":
        page = operator.get("/queue/bulk/", {"action": "requeue", "scope": "matching", "q": MARKER})
        operator.post("/queue/bulk/", {"run": field(page, "run"), "note": f"for {MARKER}"})
    if ending == "sent a value":
        form = {"step": job.steps.last().id, "value": f'"{MARKER}"', "note": f"for {MARKER}", "form_id": "1"}
        operator.post(f"/queue/jobs/{job.id}/send/", form)
    return job


def tables_with_the_marker():
    tables = apps.get_app_config("queueops").get_models()
    return [model.__name__ for model in tables if MARKER in str(list(model.objects.values())).lower()]


@pytest.mark.slow_on_servers
@settings(max_examples=10, phases=[Phase.explicit, Phase.generate])
@given(task=st.sampled_from(sorted(TASKS)), ending=st.sampled_from(ENDINGS))
@example(task="hooked", ending="dead")
@example(task="rate", ending="completed")
@example(task="line", ending="waiting")
@example(task="limit", ending="sent a value")
@example(task="plain", ending="requeued in bulk")
@example(task="plain", ending="in a batch")
def test_what_was_planted_in_a_deleted_job_is_in_no_table(database, task, ending):
    delete_all_rows()
    operator = client_with("view_job", "operate_job")
    job = plant(TASKS[task], ending, operator)
    [other] = failed()
    assert tables_with_the_marker()
    job.delete()
    assert tables_with_the_marker() == []
    assert list(Job.objects.values_list("id", flat=True)) == [other] and not Key.objects.exists()
    assert {operator.get(f"/queue/{path}").status_code for path in PAGES} == {200}


@pytest.mark.slow_on_servers
def test_a_running_or_quarantined_job_is_refused_and_nothing_is_deleted(database):
    waiting = echo.enqueue(1)
    for job_id, said in ((lost_inside("charge").job_id, "it is quarantined"), (claimed()[1].job_id, "it is running")):
        with pytest.raises(queueops.InvalidTransition, match=f"Job {job_id}, echo, cannot be deleted: {said}"):
            Job.objects.filter(id__in=[waiting.id, job_id]).delete()
    assert (Job.objects.count(), where(waiting)) == (3, "ready")


def test_so_is_a_job_whose_open_step_is_still_to_be_checked(sqlite):
    worker, claim = claimed()
    mark(claim, "start", "charge", has_check=True)
    assert worker.settle(claim, "uncertain") == "scheduled"
    with pytest.raises(queueops.InvalidTransition, match="one of its steps may have happened"):
        Job.objects.all().delete()


@pytest.mark.slow_on_servers
def test_a_member_goes_only_with_the_job_that_waits_for_it(database, monkeypatch):
    monkeypatch.setattr(erasure, "AT_ONCE", 2)
    batch = queueops.batch(map(halve.prepare, [2, 4, 6]), then=summarise.prepare())
    with pytest.raises(queueops.InvalidTransition, match=f"for job {batch.then.id}. Delete that job along with it"):
        batch.jobs.delete()
    assert Job.objects.all().delete() == (4, {"queueops.Job": 4})
    assert not Batch.objects.exists()


@pytest.mark.slow_on_servers
def test_a_batch_without_a_waiting_job_ends_and_counts_a_deleted_member_as_failed(database):
    batch = queueops.batch(map(halve.prepare, [2, 4, 6]))
    batch.jobs.first().delete()
    run_jobs()
    batch.refresh_from_db()
    assert (batch.completed, batch.failed, batch.pending, bool(batch.ended_at)) == (2, 1, 0, True)


@pytest.mark.slow_on_servers
def test_the_children_of_a_deleted_workflow_never_start(database):
    workflow = suspended(halve_all, [2, 4])
    assert "are jobs of their own, and stay" in cli("delete", workflow.id).err
    assert (run_jobs(), list(Job.objects.values_list("state", flat=True))) == ([], ["cancelled"] * 2)
    assert Job.objects.all().delete()[0] == 2


@pytest.mark.slow_on_servers
def test_a_line_goes_on_when_its_dead_head_is_deleted(database):
    head, behind = (TASKS["line"].enqueue("ann", ending) for ending in ("dead", "completed"))
    run_jobs()
    head.delete()
    run_jobs()
    assert where(behind) == "completed"


@pytest.mark.slow_on_servers
def test_a_job_is_either_claimed_or_deleted(database):
    worker = Puppet()
    for _ in range(5):
        job = echo.enqueue(1)
        claims, deleted = at_once(worker.claim, job.delete)
        assert isinstance(deleted, queueops.InvalidTransition) if claims else deleted[0] == 1
        assert Job.objects.filter(id=job.id).exists() == bool(claims)


@isolate_apps("tests.support.shop")
def test_a_protecting_foreign_key_refuses_before_any_job_has_gone(sqlite, monkeypatch):
    class Invoice(models.Model):  # noqa: DJ008
        job = models.ForeignKey(Job, models.PROTECT)

        class Meta:
            app_label = "shop"

    monkeypatch.setattr(erasure, "AT_ONCE", 1)
    relations = (*Job._meta.get_fields(include_hidden=True), Invoice.job.field.remote_field)
    monkeypatch.setattr(Job._meta, "get_fields", lambda **_: relations)
    with connection.schema_editor() as editor:
        editor.create_model(Invoice)
    try:
        echo.enqueue(1)
        protected = Invoice.objects.create(job=echo.enqueue(2)).job
        with pytest.raises(models.ProtectedError):
            Job.objects.all().delete()
        assert "Invoice.job" in cli("delete", protected.id, code=4).err
        assert Job.objects.count() == 2
    finally:
        with connection.schema_editor() as editor:
            editor.delete_model(Invoice)


def test_the_key_of_a_pruned_job_can_be_deleted_too(sqlite):
    keyed = echo.using(key="k")
    first = keyed.enqueue(1)
    run_jobs()
    list(prune.prune(0))
    keyed.enqueue(1).delete()
    assert keyed.enqueue(1).id != first.id


def test_the_command_says_what_it_does_and_is_on_record(sqlite):
    job = echo.enqueue(1)
    assert cli("delete", job.id, "--dry-run").out == "This would delete 1 job. Nothing was changed.\n"
    assert "Nothing was deleted" in cli("delete", job.id, job.id + 1, code=3).err
    assert "it is running" in cli("delete", claimed()[1].job_id, code=4).err
    assert fresh(job)
    assert cli("delete", job.id, "--actor", "olga", "--note", "asked", "--json").json == {"deleted": [job.id]}
    assert Audit.objects.values_list("actor", "action", "target", "note").get() == (
        "olga",
        "delete",
        f"echo: #{job.id}",
        "asked",
    )
