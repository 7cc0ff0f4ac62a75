"""The guides' short examples, each run as it is printed."""

import re
import shlex
import sys
from datetime import timedelta
from types import SimpleNamespace
from unittest import mock

import pytest
import time_machine
from django.contrib.auth.models import User
from django.utils import timezone

import queueops
from queueops.models import Job
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.manual.pages import example, run_example
from tests.store.puppet import Puppet
from tests.support.jobs import fresh, where
from tests.support.shop.tasks import echo, fail

pytestmark = pytest.mark.usefixtures("db", "own_registry")


def install(monkeypatch, name, names):
    """Let an example's names be imported from ``shop.NAME``."""
    module = SimpleNamespace(**names, __spec__=None)
    monkeypatch.setitem(sys.modules, "shop", SimpleNamespace(**{name: module}))
    monkeypatch.setitem(sys.modules, f"shop.{name}", module)


def test_a_key_outlives_its_job_until_keep_keys_has_passed(settings):
    settings.QUEUEOPS = run_example("tasks.md", "KEEP_KEYS")["QUEUEOPS"]
    echo.using(key="receipt:42").enqueue()
    run_jobs()
    for days, is_taken in ((89, True), (91, False)):
        with time_machine.travel(timezone.now() + timedelta(days=days)):
            cli("prune")
            assert echo.using(key="receipt:42").enqueue().pruned is is_taken


def test_progress_carries_its_data():
    job = run_example("tasks.md", "def resize_photos", resize=mock.Mock())["resize_photos"].enqueue([16, 17])
    run_jobs(raise_errors=True)
    assert fresh(job).progress == {"done": 2, "total": 2, "note": "photos", "data": {"last": 17}}


def test_a_worker_serves_queues_by_name_and_by_glob(workers):
    jobs = [echo.using(queue_name=name).enqueue() for name in ("mail", "reports-eu", "default")]
    command = shlex.split(example("tasks.md", "--queues"))[2:]
    assert workers.manage(*command, "--burst").wait() == 0
    assert list(map(where, jobs)) == ["completed", "completed", "ready"]


def test_a_mended_job_runs_with_its_new_arguments():
    @queueops.task(name="invite", retry_on=())
    def invite(to):
        return to.split("@")[1]

    job = invite.enqueue(to="ana")
    run_jobs()
    run_example("failures.md", "a typo", job=job)
    run_jobs(raise_errors=True)
    assert job.get_result(0) == "example.com"


def test_a_deploy_renames_one_step_and_adds_another():
    charge, check = mock.Mock(return_value="ch_1"), mock.Mock(return_value=True)
    deployed = False

    @queueops.task(takes_context=True)
    def pay(context):
        if deployed:
            run_example("workflows.md", "replaces=", context=context, charge=charge, check=check)
        else:
            context.once("charge", charge)
        context.suspend("cool-off", 60)

    job = pay.enqueue()
    run_jobs(raise_errors=True)
    deployed = True
    run_jobs(scheduled=True, raise_errors=True)
    assert (where(job), charge.call_count, check.call_count) == ("completed", 1, 1)


def test_an_async_task_goes_through_its_items_in_chunks():
    search = mock.AsyncMock()
    job = run_example("workflows.md", "context.aiterate", search=search)["reindex"].enqueue(list(range(60)))
    run_jobs(raise_errors=True)
    assert (job.get_result(0), [len(call.args[0]) for call in search.update.await_args_list]) == (60, [50, 10])


def test_incidental_meta_does_not_make_another_request(settings, monkeypatch):
    install(monkeypatch, "middleware", run_example("middleware.md", "incidental"))
    settings.QUEUEOPS = {"MIDDLEWARE": ["shop.middleware.Browser"]}
    first, second = (echo.using(key="k", meta={"user_agent": agent}).enqueue() for agent in ("Firefox", "Safari"))
    assert first == second


def test_a_deleted_job_frees_its_key():
    job = echo.using(key="welcome:42").enqueue()
    run_example("secrets.md", ".delete(")
    assert not Job.objects.exists()
    assert not echo.using(key=job.key).enqueue().pruned


@pytest.mark.parametrize(("role", "look", "act"), [("engineer", 200, 302), ("support", 200, 403), ("sales", 403, 403)])
def test_a_role_decides_who_may_use_the_dashboard(settings, monkeypatch, client, role, look, act):
    install(monkeypatch, "access", run_example("dashboard.md", "def may_use_the_queue"))
    monkeypatch.setattr(User, "role", role, raising=False)
    settings.QUEUEOPS = run_example("dashboard.md", '"ACCESS"')["QUEUEOPS"]
    job = fail.enqueue()
    run_jobs()
    client.force_login(User.objects.create(username="ann"))
    assert client.get("/queue/").status_code == look
    assert client.post(f"/queue/jobs/{job.id}/requeue/").status_code == act


def test_two_tasks_share_a_limit():
    names = run_example("flow-control.md", "limit_name")
    for task in ("push_prices", "pull_stock") * 3:
        names[task].enqueue()
    Puppet().cycle(6)
    assert Job.objects.filter(state="running").count() == 4


def test_an_account_is_closed_only_after_its_earlier_entries():
    names = run_example("flow-control.md", "line_name")
    entry = names["post_entry"].using(run_after=60).enqueue(1, 20)
    closing, of_another = (names["close_account"].enqueue(account) for account in (1, 2))
    assert run_jobs() == [of_another]
    assert run_jobs(scheduled=True) == [entry, closing]


def test_a_tenant_passes_the_backlog_of_another():
    queueops.enqueue_many([echo.using(tenant="megacorp").prepare()] * 10)
    shop, order = SimpleNamespace(id=42), SimpleNamespace(id=7)
    job = run_example("tenants.md", "tenant=shop.id", send_receipt=echo, shop=shop, order=order)["job"]
    assert job.tenant == "42"
    assert job in run_jobs(limit=2)


def test_a_tenants_jobs_are_listed_requeued_paused_and_deleted():
    ours, theirs = (fail.using(tenant=tenant).enqueue() for tenant in ("acme", "initech"))
    run_jobs()
    assert list(eval(example("tenants.md", "Job.objects"))) == [ours]
    listing, requeue, pause, delete = (shlex.split(line)[1:] for line in example("tenants.md", "--tenant").splitlines())
    assert [job["id"] for job in cli(*listing, "--json").json] == [ours.id]
    cli(*requeue)
    cli(*pause)
    assert (run_jobs(), fresh(ours).state, fresh(theirs).state) == ([], "blocked", "dead")
    cli(*delete)
    assert list(Job.objects.all()) == [theirs]


def test_a_queue_and_a_task_stay_paused_and_a_tenant_is_resumed():
    echo.using(queue_name="mail").enqueue()
    queueops.task(name="shop.tasks.sync_stock")(lambda: None).enqueue()
    resumed = echo.using(tenant="acme").enqueue()
    run_example("incidents.md", "queueops.pause")
    assert run_jobs() == [resumed]


def test_a_breaker_opens_after_five_failures_and_closes_after_a_probe():
    carrier = mock.Mock(side_effect=ConnectionError, return_value=None)
    names = {"__name__": "manual", "queueops": queueops, "carrier": carrier}
    exec(example("incidents.md", "breaker=").replace("...", "carrier()"), names)
    queueops.enqueue_many(map(names["call_carrier"].prepare, range(8)))
    run_jobs()
    assert carrier.call_count == 5
    carrier.side_effect = None
    run_jobs(scheduled=True)
    assert Job.objects.filter(state="completed").count() == 8


def test_the_autoscalers_gauge_counts_due_jobs_with_no_worker_alive(admin_client):
    (gauge,) = re.findall(r"queueops_\w+", example("deployment.md", "ScaledObject"))
    for delay in (0, 0, 3600):
        echo.using(run_after=delay).enqueue()
    assert f'{gauge}{{queue="default"}} 2.0' in admin_client.get("/queue/metrics").text
