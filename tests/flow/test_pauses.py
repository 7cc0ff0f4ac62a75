"""Paused tasks and tenants."""

import threading
import uuid
from datetime import timedelta

import pytest
from django.db import connection, transaction

import queueops
from queueops.models import Audit, Job, JobPause, Timer
from queueops.queries.figures import runnable
from queueops.store import due
from queueops.store.flow import pauses
from queueops.store.operator import job_pauses
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.dashboard.situations import client_with, text
from tests.store.costs import statements_of
from tests.store.puppet import Puppet, ago
from tests.support.jobs import where
from tests.support.shop.tasks import echo


@queueops.task
def sync(customer=None):
    pass


@queueops.task(max_running=1, limit_name="one", rate="100/s", rate_name="hundred")
def push():
    pass


@queueops.task(max_running=1, limit_name="one", rate="100/s", rate_name="hundred")
def pull():
    pass


@queueops.task(ordered_by=lambda customer: customer)
def in_order(customer):
    pass


def ran():
    return [job.id for job in run_jobs()]


def of(tenant, task=sync):
    return task.using(meta={"tenant": tenant})


def test_a_paused_task_waits_in_every_queue_while_others_run(database):
    held = [sync.enqueue(), sync.using(queue_name="other").enqueue()]
    other = echo.enqueue()
    queueops.pause(task=sync, reason="a bug")
    held.append(sync.enqueue())

    assert ran() == [other.id]
    assert set(Job.objects.filter(task=sync.name).values_list("state", "attempts")) == {("blocked", 0)}

    assert queueops.resume(task=sync.name)
    assert sorted(ran()) == [job.id for job in held]
    assert not queueops.resume(task=sync.name)
    assert not Timer.objects.exists()


@pytest.mark.parametrize(
    ("stored", "given"), [("acme", "acme"), (7, "7"), ("7", 7), (str(uuid.UUID(int=1)), uuid.UUID(int=1))]
)
def test_a_tenant_is_compared_as_text(db, stored, given):
    held, others = of(stored).enqueue(), [of("apex").enqueue().id, sync.enqueue().id]
    queueops.pause(tenant=given)

    assert ran() == others
    queueops.resume(tenant=given)
    assert ran() == [held.id]


def test_names_that_differ_only_in_case_or_far_back_are_different_tenants(database):
    long = "x" * 250
    others = [of("Acme").enqueue().id, of(f"{long}b").enqueue().id]
    of("acme").enqueue(), of(f"{long}a").enqueue()
    queueops.pause(tenant="acme"), queueops.pause(tenant=f"{long}a")

    assert ran() == others


def test_a_job_under_two_pauses_waits_for_both(database):
    job = of("acme").enqueue()
    queueops.pause(task=sync), queueops.pause(tenant="acme")
    assert ran() == []

    queueops.resume(task=sync)
    assert ran() == []
    queueops.resume(tenant="acme")
    assert ran() == [job.id]


def test_a_timed_pause_ends_by_itself(database):
    job = sync.enqueue()
    queueops.pause(task=sync, until=timedelta(hours=1))
    assert ran() == []
    assert 3500 < Puppet().cycle(1).due_in <= 3600

    JobPause.objects.update(until=ago(1)), Timer.objects.update(at=ago(1))
    job_pauses.record_ended_pauses()

    assert ran() == [job.id]
    assert Audit.objects.last().action == "pause_ended"


def test_a_backlog_is_taken_off_the_claims_path_in_large_steps_and_comes_back_in_order(database):
    ids = queueops.enqueue_many(sync.prepare() for _ in range(1200))
    other = echo.enqueue()
    queueops.pause(task=sync)
    worker = Puppet()

    assert [worker.claim_ids(1) for _ in range(4)] == [[], [], [], [other.id]]

    queueops.resume(task=sync)
    assert [job_id for _ in range(3) for job_id in worker.claim_ids(500)] == ids


def test_held_jobs_cost_a_claim_no_statement(database):
    def cost():
        echo.enqueue()
        return statements_of(worker.claim_one)

    worker = Puppet()
    queueops.pause(task=sync)
    cost()
    before = cost()
    queueops.enqueue_many(sync.prepare() for _ in range(50))
    run_jobs()

    assert cost() == before


def test_a_paused_task_leaves_a_shared_limit_and_rate_to_the_others(database):
    for _ in range(3):
        push.enqueue()
    wanted = pull.enqueue()
    queueops.pause(task=push)

    assert ran() == [wanted.id]
    queueops.resume(task=push)
    assert len(ran()) == 3


def test_a_paused_head_keeps_its_place_in_its_line(database):
    ids = [of("acme", in_order).enqueue(1).id, in_order.enqueue(1).id]
    queueops.pause(tenant="acme")

    assert ran() == []
    Puppet()
    assert "whose tenant is paused" in text(client_with("view_job").get(f"/queue/jobs/{ids[1]}/"))
    queueops.resume(tenant="acme")
    assert ran() == ids


@pytest.mark.databases("postgresql", "mariadb")
def test_a_resume_does_not_miss_a_job_that_a_claim_is_blocking_just_then(database):
    def resume():
        queueops.resume(task=sync)
        list(due.fire_timers())
        connection.close()

    job = sync.enqueue()
    queueops.pause(task=sync)
    worker = Puppet()
    with transaction.atomic():
        assert worker.claim() == []
        meanwhile = threading.Thread(target=resume)
        meanwhile.start()
        meanwhile.join()

    assert worker.claim_ids() == [job.id]


def test_the_sweep_frees_jobs_whose_pause_was_deleted_from_outside(database):
    job = sync.enqueue()
    queueops.pause(task=sync)
    run_jobs()
    assert list(pauses.sweep(lambda task: None)) == []

    connection.cursor().execute("DELETE FROM queueops_jobpause")

    assert (list(pauses.sweep(lambda task: None)), where(job)) == ([True], "ready")


def test_an_autoscaler_sees_no_work_until_the_pause_is_over(database):
    sync.enqueue()
    queueops.pause(task=sync)
    run_jobs()
    assert runnable.by_queue(()) == {}

    queueops.resume(task=sync)
    assert runnable.by_queue(()) == {"default": 1}


def test_a_job_that_expires_meanwhile_says_why(db):
    job = sync.using(expires=60).enqueue()
    queueops.pause(task=sync)
    run_jobs()
    Job.objects.update(expires_at=ago(1), run_after=ago(2)), Timer.objects.update(at=ago(1))

    run_jobs()

    assert job.events.last().note == "It expired while its task was paused."


def test_a_tasks_name_is_refused_as_a_queue_unless_a_queue_has_it_too(db):
    with pytest.raises(queueops.InvalidJob, match=r"Call pause\(task='.*sync'\)"):
        queueops.pause(sync.name)
    assert f"pause --task {sync.name}" in cli("pause", sync.name, code=2).err

    echo.using(queue_name=sync.name).enqueue()
    assert queueops.pause(sync.name).queue == sync.name


@pytest.mark.parametrize("given", [{}, {"queue": "a", "task": "b"}, {"tenant": ""}, {"tenant": object()}, {"task": 7}])
def test_a_pause_of_nothing_in_particular_is_refused(db, given):
    with pytest.raises(queueops.InvalidJob):
        queueops.pause(**given)


def test_the_command_pauses_and_resumes_and_warns_of_a_misspelt_task(db):
    job = of("acme").enqueue()
    cli("pause", "--tenant", "acme", "--reason", "unpaid")
    assert "The tenant acme is paused." in cli("status").out
    assert "Waiting: the tenant acme is paused (unpaid)." in cli("show", job.id).out
    assert "misspelt" in cli("pause", "--task", "snyc").err

    assert cli("resume", "--tenant", "acme", "--json").json == {"tenant": "acme", "was_paused": True}


def test_the_dashboard_pauses_explains_and_resumes(db):
    operator = client_with("operate_job")
    job = of("<b>acme</b>").enqueue()
    which = {"scope": "tenant", "name": "<b>acme</b>"}
    operator.post("/queue/pauses/begin/", which | {"note": "unpaid"})
    run_jobs()

    for page in ("", "queues/", "held/", f"jobs/{job.id}/"):
        response = operator.get(f"/queue/{page}")
        assert "<b>acme</b>" in text(response)
        assert "<b>acme" not in response.text
        assert "unpaid" in response.text

    assert "paused anew" in text(operator.post("/queue/pauses/end/", which | {"seen": 1}, follow=True))
    operator.post("/queue/pauses/end/", which)
    Puppet()
    assert "about to be let through" in text(operator.get(f"/queue/jobs/{job.id}/"))
    assert ran() == [job.id]


def test_a_task_without_its_module_is_refused(db):
    with pytest.raises(queueops.InvalidJob, match=f"Did you mean .*{in_order.name}"):
        queueops.pause(task="test_pauses.in_order")
