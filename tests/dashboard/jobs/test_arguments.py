"""The forms that mend a job's arguments, and that enqueue a copy."""

import html
import re

import pytest

import queueops
from queueops.models import Job
from queueops.testing import run_jobs
from tests.dashboard.situations import client_with, field, text


@queueops.task(retry_on=())
def notify(to, password, url=""):
    assert "@" in to


class Tenant:
    def on_enqueue(self, task, meta):
        meta["tenant"] = "the operator's"


def ran(to, **options):
    job = notify.using(**options).enqueue(to, "hunter2", url="https://example.com/hunter2")
    run_jobs()
    return job


def as_shown(client, address):
    page = client.get(address)
    assert "hunter2" not in page.text
    areas = re.findall(r'<textarea name="(\w+)".*?>(.*?)</textarea>', page.text, flags=re.S)
    return {name: html.unescape(value) for name, value in areas} | {
        name: field(page, name) for name in ("seen", "shown")
    }


def edited(client, address, old, new):
    return {name: value.replace(old, new) for name, value in as_shown(client, address).items()}


def test_a_dead_job_is_mended_with_its_secrets_unseen(operator):
    job = ran("ana")
    address = f"/queue/jobs/{job.id}/mend/"
    assert address in operator.get(f"/queue/jobs/{job.id}/").text

    page = operator.post(address, edited(operator, address, "ana", "ana@example.com"), follow=True)

    assert "Its arguments were mended: to changed." in text(page)
    job.refresh_from_db()
    assert (job.state, job.args) == ("ready", ["ana@example.com", "hunter2"])
    assert job.kwargs == {"url": "https://example.com/hunter2"}


@pytest.mark.parametrize("route", ["mend", "copy"])
def test_a_secret_is_not_uncovered_by_replacing_the_argument_that_told_it(operator, route):
    job = ran("ana")
    address = f"/queue/jobs/{job.id}/{route}/"

    page = operator.post(address, as_shown(operator, address) | {"args": '["ana", "another"]'}, follow=True)

    assert Job.objects.last().kwargs == {"url": "https://example.com/hunter2"}
    assert "hunter2" not in page.text


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ({"args": "[ana]"}, "This is not JSON"),
        ({"args": ""}, "missing a required"),
        ({"kwargs": "7"}, "must be a dict"),
    ],
)
def test_a_mistake_is_named_and_what_was_typed_is_kept(operator, typed, said):
    address = f"/queue/jobs/{ran('ana').id}/mend/"

    page = operator.post(address, as_shown(operator, address) | typed | {"note": "my reason"})

    assert said in text(page)
    assert field(page, "note") == "my reason"
    assert Job.objects.get().state == "dead"


def test_a_copy_is_for_whom_the_job_was_and_has_no_key(operator, settings):
    meta = {"tenant": "acme", "traceparent": "00-1"}
    job = ran("ana@example.com", key="first", queue_name="mail", priority=5, meta=meta)
    settings.QUEUEOPS = {**getattr(settings, "QUEUEOPS", {}), "MIDDLEWARE": [f"{__name__}.Tenant"]}
    address = f"/queue/jobs/{job.id}/copy/"
    assert address in operator.get(f"/queue/jobs/{job.id}/").text

    operator.post(address, edited(operator, address, "ana", "bob"))

    copy = Job.objects.exclude(id=job.id).get()
    assert (copy.queue, copy.priority, copy.key, copy.meta) == ("mail", 5, None, {"tenant": "acme"})
    assert copy.args == ["bob@example.com", "hunter2"]
    assert copy.events.get().note == f"A copy of job {job.id}."


def test_a_completed_job_is_offered_a_copy_in_place_of_a_mend(operator):
    page = operator.get(f"/queue/jobs/{ran('ana@example.com').id}/mend/")

    assert "The job is completed." in text(page)


@pytest.mark.parametrize(
    ("route", "permissions"),
    [("mend", ["operate_job"]), ("mend", ["view_job", "add_job"]), ("copy", ["operate_job"]), ("copy", ["add_job"])],
)
def test_each_form_needs_both_of_its_permissions(db, route, permissions):
    address = f"/queue/jobs/{ran('ana').id}/{route}/"
    client = client_with(*permissions)

    assert client.get(address).status_code == client.post(address, {"args": '["a@b", ""]'}).status_code == 403


def test_a_stale_form_does_not_copy_a_new_secret_with_old_arguments(operator):
    job = ran("ana")
    address = f"/queue/jobs/{job.id}/copy/"
    stale = as_shown(operator, address)
    queueops.requeue(
        job.id, args=["bob@example.com", "for bob only"], kwargs={"url": "https://example.com/for bob only"}
    )

    assert "have changed since" in text(operator.post(address, stale))
    assert Job.objects.count() == 1
