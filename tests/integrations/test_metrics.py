import asyncio

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from prometheus_client import CollectorRegistry, make_asgi_app

import queueops
from queueops import metrics
from queueops.models import Job, Timer
from queueops.queries.figures import counts
from queueops.store.upkeep import prune
from queueops.testing import run_jobs
from tests.store.puppet import Puppet, ago
from tests.support.databases import connected_to
from tests.support.scraping import TOKEN, URL, scrape
from tests.support.shop.tasks import echo, fail


@pytest.fixture(autouse=True)
def token(settings):
    settings.QUEUEOPS = {"METRICS_TOKEN": "s3cret"}


def test_a_scrape_reports_depth_age_outcomes_durations_and_workers(database, client):
    echo.enqueue(), echo.enqueue(), fail.enqueue()
    run_jobs()
    waiting = echo.using(queue_name="mail").enqueue()
    Job.objects.filter(id=waiting.id).update(changed_at=ago(600))
    queueops.pause("mail")
    Puppet()
    found = scrape(client)
    expected = {
        ("jobs", "mail", "ready"): 1,
        ("jobs", "default", "ready"): 0,
        ("jobs", "default", "dead"): 1,
        ("oldest_ready_age_seconds", "default"): 0,
        ("queue_paused", "mail"): 1,
        ("queue_workers", "mail"): 1,
        ("workers", "live"): 1,
        ("worker_slots",): 8,
        ("attempts_total", "completed", "default", "echo"): 2,
        ("attempts_total", "dead", "default", "fail"): 1,
        ("run_seconds_count", "default", "echo"): 2,
        ("run_seconds_bucket", "3600.0", "default", "echo"): 2,
        ("wait_seconds_bucket", "+Inf", "default"): 3,
    }
    assert {key: found[key] for key in expected} == expected
    assert found["oldest_ready_age_seconds", "mail"] >= 600
    assert found["run_seconds_sum", "default", "echo"] > 0


def test_counters_outlive_pruned_jobs(sqlite, client):
    echo.enqueue()
    run_jobs()
    assert sum(prune.prune(0)) == 1
    assert scrape(client)["attempts_total", "completed", "default", "echo"] == 1


def test_a_depth_stops_at_its_cap(sqlite):
    queueops.enqueue_many(echo.prepare() for _ in range(5))
    assert counts.by_queue(["ready"], cap=3) == {("ready", "default"): 3}


def test_a_name_cannot_break_out_of_its_label(sqlite, client):
    name = 'a"} 1\nforged{x="\\é'
    queueops.enqueue(name, queue_name=name)
    run_jobs()
    assert scrape(client)["attempts_total", "dead", name, name] == 1


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Bearer s3cre", "Basic s3cret", "s3cret", "Bearer é"])
def test_a_scraper_without_the_token_gets_401_and_no_redirect(sqlite, client, header):
    response = client.get(URL, headers={"Authorization": header})
    assert (response.status_code, response["WWW-Authenticate"]) == (401, 'Bearer realm="queueops"')


@pytest.mark.parametrize("unset", [None, "", " "])
def test_an_empty_token_opens_nothing(sqlite, client, settings, unset):
    settings.QUEUEOPS = {"METRICS_TOKEN": unset}
    assert client.get(URL, headers={"Authorization": "Bearer "}).status_code == 401


def test_a_user_needs_the_permission_to_view_jobs(client, log_in):
    log_in()
    assert client.get(URL).status_code == 403
    log_in("view_job")
    assert client.get(URL).status_code == 200
    assert client.post(URL).status_code == 405


def test_the_token_works_under_a_site_wide_login_and_takes_no_transaction(sqlite, client, settings, monkeypatch):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    in_transaction = set()

    def watch(execute, *arguments):
        in_transaction.add(connection.in_atomic_block)
        return execute(*arguments)

    with connection.execute_wrapper(watch):
        assert scrape(client)["workers", "live"] == 0
    assert in_transaction == {False}


def test_a_database_that_does_not_answer_is_a_503(sqlite, client, tmp_path):
    with connected_to({**sqlite.settings, "NAME": str(tmp_path / "missing" / "db")}):
        assert client.get(URL, headers=TOKEN).status_code == 503


def test_the_collector_fits_a_projects_own_registry(sqlite):
    registry = CollectorRegistry(auto_describe=True)
    with CaptureQueriesContext(connection) as captured:
        registry.register(metrics.Collector())
    echo.enqueue()
    assert (len(captured), registry.get_sample_value("queueops_jobs", {"queue": "default", "state": "ready"})) == (0, 1)


def test_the_collector_works_under_an_asgi_app(database):
    registry, sent = CollectorRegistry(), []
    registry.register(metrics.Collector())
    echo.enqueue()

    async def receive():
        return {"type": "http.request"}

    async def send(message):
        sent.append(message.get("body", b""))

    asyncio.run(make_asgi_app(registry)({"type": "http", "headers": []}, receive, send))
    assert b'queueops_jobs{queue="default",state="ready"} 1.0' in b"".join(sent)


def runnable(client):
    return {key[1]: value for key, value in scrape(client).items() if key[0] == "runnable_jobs"}


def test_runnable_jobs_are_the_due_and_the_running_ones_with_no_worker_alive(database, client):
    echo.using(queue_name="idle").enqueue()
    run_jobs()
    for queue in ("default", "paused"):
        echo.using(queue_name=queue).enqueue()
    Puppet().cycle(2)
    for queue in ("default", "paused"):
        echo.using(queue_name=queue).enqueue()
    queueops.pause("paused")
    overdue, _future = (echo.using(run_after=3600).enqueue() for _ in range(2))
    Job.objects.filter(id=overdue.id).update(run_after=ago(1))

    assert runnable(client) == {"default": 3, "idle": 0, "paused": 1}


def test_runnable_jobs_have_no_cap(database, client):
    queueops.enqueue_many([echo.prepare()] * (counts.CAP + 5))

    assert runnable(client) == {"default": counts.CAP + 5}


@queueops.task(takes_context=True, queue_name="sleepers")
def sleeper(context):
    context.suspend("nap", 3600)


@queueops.task(rate="1/h", queue_name="rated")
def rated():
    pass


def test_jobs_that_only_a_worker_can_wake_or_let_through_ask_for_one(database, client):
    awake, _asleep = sleeper.enqueue(), sleeper.enqueue()
    queueops.enqueue_many([rated.prepare()] * 5)
    run_jobs()
    assert runnable(client) == {"rated": 1, "sleepers": 0}

    Job.objects.filter(id=awake.id).update(wakes_at=ago(1))
    Timer.objects.filter(kind="wake", subject=str(awake.id)).update(at=ago(1))

    assert runnable(client) == {"rated": 1, "sleepers": 1}
