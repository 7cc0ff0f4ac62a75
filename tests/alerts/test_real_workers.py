"""From a real worker's death to a real request."""

import time

import pytest

import queueops
from queueops.models import Alert, Audit, Job, Watch, Worker
from queueops.store import db
from tests.alerts.webhook import SECRET
from tests.dashboard.situations import ended
from tests.store.puppet import ago
from tests.support.board import board as shared_board
from tests.support.jobs import reaches
from tests.support.shop.tasks import echo, hold
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@queueops.task(name="pay", takes_context=True)
def pay(context, card):
    def charge():
        shared_board.note("charging")
        shared_board.wait_at("never")

    return context.once("charge", charge)


def watched():
    return Watch.objects.values_list("problems", flat=True).first() or {}


def hurry(condition, field):
    """Bring the end of a wait forward, until the condition holds."""

    @db.write
    def back_date(tx):
        watch = Watch.objects.select_for_update().first()
        for each in watch.problems.values() if watch else ():
            each[field] = each[field] and each[field] - 60
        Watch.objects.update(problems=watch.problems if watch else {})

    wait_until(lambda: condition() or back_date(), interval=0.2)


def test_a_payment_killed_in_mid_charge_sends_one_alert_and_one_more_when_resolved(database, workers, board, webhooks):
    hook = webhooks()
    options = {"tasks": [__name__], "ALERTS": [hook.url], "DASHBOARD_URL": "https://shop.example/queue"}
    both = {each.registration().id: each for each in [workers.start(**options), workers.start(**options)]}
    job = pay.enqueue(card="4242-4242")
    board.wait_for("charging")
    killed_at = time.monotonic()
    both.pop(Job.objects.get(id=job.id).worker).kill()
    workers.start(**options)  # as its supervisor would, so that two are there to send

    opened = hook.wait_for(1)
    assert time.monotonic() - killed_at < 30
    assert (opened["title"], opened["type"]) == ("queueops: 1 job in quarantine, and 1 more", "failure")
    for said in ("a job of pay", "Since 20", "https://shop.example/queue/quarantine/", "1 worker died"):
        assert said in opened["message"]
    assert "4242-4242" not in opened["message"]

    queueops.requeue(job.id, happened=True, result="ch_1")
    reaches(job, "completed")
    hurry(lambda: any(each["cleared"] for each in watched().values()), "missing_since")
    cleared = hook.wait_for(2)
    assert (cleared["title"], cleared["type"]) == ("queueops: Cleared: 1 job in quarantine", "success")

    Audit.objects.update(at=ago(3600))
    hurry(lambda: all(each["cleared"] for each in watched().values()), "missing_since")
    wait_until(lambda: not Alert.objects.exists())
    assert hook.tried == [opened, cleared]
    assert not any(SECRET in each.output for each in workers.started)


def test_a_hanging_service_holds_up_no_job_channel_or_shutdown_and_its_message_outlives_the_worker(
    sqlite, workers, webhooks, tmp_path
):
    hanging, sound = webhooks(None), webhooks()
    ended("permanent")
    Worker.objects.all().delete()
    busy = hold.enqueue(str(tmp_path / "go"))
    first = workers.start("--concurrency", 1, ALERTS=[hanging.url, sound.url])
    reaches(busy, "running")
    hurry(lambda: hanging.tried, "first_seen")
    sound.wait_for(1, timeout=15)  # although the only slot is taken

    (tmp_path / "go").touch()
    reaches(echo.enqueue(), "completed")
    asked_at = time.monotonic()
    assert first.stop() == 0
    assert time.monotonic() - asked_at < 10
    wait_until(lambda: not first.descendants(), timeout=5)

    hanging.status = 200
    assert Alert.objects.update(try_at=ago(1))
    workers.start(ALERTS=[hanging.url, sound.url])
    assert hanging.wait_for(1) == sound.received[0]


def test_a_worker_refuses_to_start_with_a_url_that_apprise_cannot_use(sqlite, workers):
    worker = workers.start(ALERTS=[f"nosuchservice://{SECRET}"])
    assert worker.wait() == 1
    assert "channel 1 (nosuchservice)" in worker.output
    assert SECRET not in worker.output
