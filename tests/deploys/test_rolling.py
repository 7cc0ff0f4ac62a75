"""Workers and enqueuers of two releases of a project, side by side."""

import pytest
from django.db.models import F

import queueops
from queueops.models import Audit, Event, Job, Rollup, Schedule
from tests.cli.command import cli
from tests.crash.history import check_every_history
from tests.deploys import releases
from tests.store.puppet import ago
from tests.support.jobs import fresh, kinds, reaches, where, without_code
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until
from tests.support.workers import QUICK

pytestmark = pytest.mark.slow_on_servers


def schedules():
    return {row.task.rpartition(".")[2]: row.cron for row in Schedule.objects.filter(task__contains="releases")}


def changes():
    entries = Audit.objects.filter(action__startswith="schedule_", target__contains="releases").order_by("id")
    return [f"{entry.action} {entry.target.rpartition('.')[2]}" for entry in entries]


def ticks(task):
    Schedule.objects.filter(task=task.name).update(next_at=ago(1))
    return wait_until(Job.objects.filter(task=task.name, state="completed").exists)


@pytest.mark.slow
def test_a_schedule_ticks_while_any_live_worker_declares_it_and_each_change_is_on_record(database, start):
    new = start("new")
    wait_until(lambda: len(schedules()) == 2)
    old = start("old")
    assert ticks(releases.report) and ticks(releases.digest)
    assert schedules() == {"report": "@yearly", "digest": "@monthly"}

    assert new.stop() == 0  # A rollback.
    wait_until(lambda: schedules() == {"digest": "@weekly"})
    start("new")
    wait_until(lambda: schedules() == {"digest": "@weekly", "report": "@yearly"})
    assert old.stop() == 0
    wait_until(lambda: schedules()["digest"] == "@monthly")
    assert changes() == [
        "schedule_added digest", "schedule_added report",
        "schedule_changed digest", "schedule_removed report",
        "schedule_added report", "schedule_changed digest",
    ]  # fmt: skip


def test_a_job_waits_for_a_worker_that_has_its_task_and_uses_no_attempt(database, start, admin_client):
    job, by_name = releases.added.enqueue(), queueops.enqueue("nobody.has.this", max_attempts=3)
    start("old")
    reaches(by_name, "dead", reason="unknown_task")
    assert kinds(by_name) == ["enqueued", "claimed", "dead"]
    wait_until(lambda: "as happens during a deploy" in admin_client.get(f"/queue/jobs/{job.id}/").text)

    start("new")
    assert (reaches(job, "completed").result, fresh(job).attempts) == ("ran", 1)
    wait_until(Rollup.objects.filter(task=job.task, completed=1).exists)
    assert not Rollup.objects.filter(task=job.task, retried__gt=0).exists()
    check_every_history()


def test_after_the_grace_the_job_is_dead_and_a_requeue_gives_it_the_grace_again(database, start):
    job, other = (
        releases.added.enqueue(),
        queueops.enqueue(without_code("echo"), {"no": "such", "argument": 1}, max_attempts=1),
    )
    start("old")
    wait_until(lambda: "given_back" in kinds(job))
    Event.objects.filter(job=job).update(at=F("at") - 601_000_000)
    reaches(job, "dead", reason="unknown_task")
    reaches(other, "dead", reason="error")

    assert "Requeued 1 job" in cli("requeue", "--dead", "--reason", "unknown_task").out
    wait_until(lambda: kinds(job)[kinds(job).index("requeued") :][:3] == ["requeued", "claimed", "given_back"])
    assert where(other) == "dead error"


@pytest.mark.slow
def test_a_job_is_not_given_up_while_a_busy_worker_has_its_task(sqlite, start, board):
    releases.ship.enqueue("ann", 1)
    start("new", "--concurrency", 1)
    board.wait_for("shipping")
    job = queueops.get_task("unknown here").enqueue()
    Job.objects.filter(id=job.id).update(task=releases.added.name)
    start("old", UNKNOWN_TASK_GRACE=0.01)
    wait_until(lambda: kinds(job).count("given_back") >= 2)
    board.open("go")
    reaches(job, "completed")


def test_the_deployed_limit_holds_for_jobs_that_were_keyed_by_the_old_code(
    database, start, board, monkeypatch, settings
):
    settings.QUEUEOPS = QUICK  # As the worker has it, so that only the keys are outdated.
    monkeypatch.setattr(releases, "NEW", False)
    jobs = [releases.ship.enqueue("ann", order) for order in range(6)]
    start("new")
    board.wait_for("shipping")
    reaches(echo.enqueue(), "completed")
    assert sorted(where(job) for job in jobs) == ["blocked"] * 5 + ["running"]
    board.open("go")
    for job in jobs:
        reaches(job, "completed")


@pytest.mark.slow
def test_the_workers_page_says_how_the_workers_differ(sqlite, start, admin_client):
    start("old")
    assert "the same code" not in admin_client.get("/queue/workers/").text
    version = start("new").registration().version
    page = admin_client.get("/queue/workers/").text
    assert "The workers do not all run the same code" in page
    assert "This worker lacks tests.deploys.releases.added." in page
    assert "digest (cron: “@weekly” here, “@monthly” there)" in page
    assert (page.count(f"queueops {version}"), "another version" in page) == (2, False)
