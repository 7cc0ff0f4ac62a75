"""A secret stays masked wherever Celery carries it."""

from celery import chord

from queueops import testing
from queueops.display.jobs.shown import ShownJob
from queueops.models import Job
from tests.celery.project import echo, talkative


def all_that_is_shown():
    shown = []
    for job in Job.objects.all():
        shown += [ShownJob(job).payload, ShownJob(job).result(), *(log.text for log in job.logs.all())]
    assert any("Running" in text for text in shown)
    return " ".join(shown)


def test_a_secret_that_is_too_long_for_a_preview_is_masked(app, configure):
    configure(accept_content=["json", "pickle"])
    talkative.apply_async(["hunter2" + "abcdefghij" * 30], serializer="pickle")

    testing.run_jobs()

    assert "hunter2" not in all_that_is_shown()


def test_the_secrets_of_the_tasks_that_follow_are_masked(app):
    (talkative.s() | echo.s("hunter2-chain")).delay()
    chord([talkative.s()], echo.s(password="hunter2-body") | echo.s("hunter2-after")).delay()

    testing.run_jobs()

    assert "hunter2" not in all_that_is_shown()


def test_a_chords_body_has_the_secrets_of_all_its_members(app):
    body = chord([talkative.s("hunter2-first"), talkative.s("hunter2-second")], echo.s()).delay()

    testing.run_jobs()

    assert body.get(0) == [{"said": "hunter2-first"}, {"said": "hunter2-second"}]
    assert "hunter2" not in all_that_is_shown()
