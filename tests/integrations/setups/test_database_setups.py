"""The whole product under each way that projects set PostgreSQL up."""

import contextlib
import re
from datetime import timedelta

import pytest
from django.apps import apps
from django.db import connection, transaction
from django.db.models import F
from django.db.models.functions import Now, TruncDay

import queueops
from queueops.fields import SECOND
from queueops.models import Event, Job
from tests.dashboard.situations import PAGES
from tests.support.databases import connected_to
from tests.support.jobs import fresh, kinds, reaches
from tests.support.programs import require_module
from tests.support.servers import Standby
from tests.support.shop.models import Entry
from tests.support.shop.tasks import echo, fail
from tests.worker import handlers, step_handlers

pytestmark = [pytest.mark.slow, pytest.mark.databases("postgresql")]

ROUTERS = ["tests.integrations.replica_routing.ReadsFromReplica"]


@contextlib.contextmanager
def with_options(database, **options):
    """Use these OPTIONS here. Gives the settings with which a worker uses them too."""
    entry = {**database.settings, "OPTIONS": options}
    with connected_to(entry):
        try:
            yield {"DATABASES": {"default": entry}}
        finally:
            connection.close()
            connection.close_pool()


@pytest.fixture
def replica(database, admin_client, settings):
    """It knows the admin's login, and no job."""
    with Standby(database.server) as standby:
        entry = {**database.settings, "PORT": standby.port}
        with connected_to(entry, "replica"):
            settings.DATABASE_ROUTERS = ROUTERS
            yield {"DATABASES": {"default": database.settings, "replica": entry}, "DATABASE_ROUTERS": ROUTERS}


def use_everything(workers, board, client, project):
    with transaction.atomic():
        plain = echo.using(key="once").enqueue("hello")
    assert echo.using(key="once").enqueue("hello").id == plain.id
    many = queueops.enqueue_many(echo.prepare(number) for number in range(3))
    stepped, atomic = step_handlers.fail_after_a_step.enqueue(), step_handlers.write_then_fail_once.enqueue()
    retried, dead = handlers.succeed_at_third_attempt.enqueue(), fail.enqueue()
    uncertain = step_handlers.fail_inside_a_step.enqueue()

    worker = workers.start(tasks=[handlers.__name__, step_handlers.__name__], settings=project)
    assert reaches(plain, "completed").result == "hello"
    assert (reaches(stepped, "completed").result, board.notes("charges").count(stepped.id)) == (["ch_1"], 1)
    assert (reaches(atomic, "completed").attempts, Entry.objects.using("default").count()) == (2, 1)
    assert reaches(retried, "completed").attempts == 3
    reaches(dead, "dead")
    reaches(uncertain, "quarantined")

    jobs = [f"jobs/{job.id}/" for job in (stepped, dead, uncertain)]
    for path in [*PAGES, *jobs, "jobs/?q=hello&since=1h", "metrics"]:
        assert client.get(f"/queue/{path}").status_code == 200, path
    for path in ["job/", f"job/{dead.id}/change/", "event/", "worker/"]:
        assert client.get(f"/admin/queueops/{path}").status_code == 200, path
    queueops.requeue(uncertain.id, happened=True)
    reaches(uncertain, "completed")
    recent = Job.objects.filter(id__in=many, changed_at__gt=Now() - timedelta(hours=1), run_after__year__gte=2024)
    recent = recent.filter(run_after__gt=F("enqueued_at") - 3600 * SECOND)
    assert len(recent.values(day=TruncDay("enqueued_at"), wait=F("started_at") - F("run_after"))) == 3
    assert worker.stop() == 0
    assert "Database trouble" not in worker.output


def test_everything_works_with_server_side_binding(database, workers, board, admin_client):
    with with_options(database, server_side_binding=True) as project:
        use_everything(workers, board, admin_client, project)


def test_everything_works_with_djangos_connection_pool(database, workers, board, admin_client):
    require_module("psycopg_pool", extra="test")
    with with_options(database, pool=True) as project:
        use_everything(workers, board, admin_client, project)
        assert connection.pool.get_stats()["requests_num"]


def test_everything_works_while_reads_go_to_a_lagging_replica(database, replica, workers, board, admin_client):
    use_everything(workers, board, admin_client, replica)
    assert not Job.objects.using("replica").exists()


def test_our_models_are_never_read_from_a_replica(database, replica, admin_client):
    job = Job.objects.get(id=echo.enqueue("hello").id)
    queueops.cancel(job.id)
    job.refresh_from_db()
    assert (job.state, kinds(job)) == ("cancelled", ["enqueued", "cancelled"])
    assert Job.objects.only("id").get().payload == job.payload
    assert Event.objects.first().job == Event.objects.prefetch_related("job").first().job == job
    assert len(Job.objects.prefetch_related("events").get().events.all()) == 2
    assert list(Job.objects.raw("SELECT id FROM queueops_job")) == [fresh(job)]
    page = admin_client.get(f"/admin/queueops/job/{job.id}/change/").text
    assert len(re.findall(r"/admin/queueops/event/\d+/change/", page)) == 2
    for model in apps.get_app_config("queueops").get_models():
        assert model.objects.all().db == model._base_manager.all().db == "default", model
    assert Entry.objects.all().db == "replica"
