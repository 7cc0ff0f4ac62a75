"""The checks, the dashboard and the command line."""

import io

import pytest
from celery import Celery
from django.core import checks
from django.core.management import call_command

from queueops import testing
from queueops.celery import checks as celery_checks
from queueops.models import Job
from tests.celery.project import add, charge


def findings():
    return [f"{each.id} {each.msg}" for each in checks.run_checks(tags=["queueops"])]


def test_the_two_settings_alone_give_no_warning(app):
    assert findings() == []


def test_check_names_each_setting_that_has_no_effect(app, configure):
    configure(worker_prefetch_multiplier=1, result_expires=60, broker_pool_limit=1, task_time_limit=5)

    named = [line.split()[4] for line in findings()]

    assert named == ["broker_pool_limit", "result_expires", "worker_prefetch_multiplier"]


def test_check_asks_which_order_priorities_have(app, configure):
    configure(task_routes={"store.add": {"priority": 3}})
    assert findings() == ["queueops.E205 task_routes gives a priority."]

    configure(broker_url="queueops://?priorities=redis")
    assert findings() == []


def test_check_names_a_schedule_that_workers_cannot_keep(app, configure):
    configure(beat_schedule={"often": {"task": "store.add", "schedule": 0.1}})

    assert findings() == [
        "queueops.W106 beat:often: every must be at least 1 second, not datetime.timedelta(microseconds=100000)."
    ]


def test_check_names_each_task_option_that_has_no_effect():
    with Celery(set_as_current=False, fixups=[]) as other:
        other.task(findings, name="odd", shared=False, Request="shop.Request", reject_on_worker_lost=True)

        said = [each.msg.split(" has no effect")[0] for each in celery_checks.messages(other)]

    assert said == ["The option Request of odd", "The option reject_on_worker_lost of odd"]


def test_check_says_when_the_app_is_not_imported(settings, sqlite):
    settings.CELERY_BROKER_URL = "queueops://"

    assert [line.split()[0] for line in findings()] == ["queueops.W201"]


@pytest.mark.parametrize("address", ["/queue/jobs/", "/admin/queueops/job/"])
def test_a_search_finds_a_job_by_its_celery_id(app, admin_client, address):
    result = add.delay(1, 1)
    charge.delay(5)

    page = admin_client.get(address, {"q": result.id}).content.decode()

    assert f"/{testing.assert_enqueued(add).id}/" in page
    assert f"/{testing.assert_enqueued(charge).id}/" not in page


def test_a_jobs_page_shows_its_celery_id_and_its_tasks_page_its_rules(app, admin_client):
    result = add.delay(1, 1)

    job_page = admin_client.get(f"/queue/jobs/{Job.objects.get().id}/").content.decode()
    task_page = admin_client.get("/queue/task/", {"name": "store.add"}).content.decode()

    assert f'<dt>Celery id</dt><dd class="mono">{result.id}</dd>' in job_page
    assert "unless the task asks Celery for a retry" in task_page


def test_the_command_line_takes_a_celery_id(app):
    result = charge.delay(5)
    testing.run_jobs()
    printed = io.StringIO()

    call_command("queueops", "show", result.id, stdout=printed)
    call_command("queueops", "requeue", result.id, stdout=io.StringIO())

    assert "charge is dead" in printed.getvalue()
    assert Job.objects.get().state == "ready"


def test_a_project_that_has_no_celery_app_does_not_import_celery(workers):
    workers.tasks.clear()
    program = "import sys; from django.core import checks; checks.run_checks(); print('celery' in sys.modules)"

    process = workers.manage("shell", "--no-imports", "-c", program)

    assert (process.wait(), process.output.strip()) == (0, "False")
