"""queueops's own want of a connection is no fault of a job's."""

import sqlite3

import pytest
from django.db import OperationalError, connection

import queueops
from queueops import signals
from queueops.models import Job
from queueops.store.operator import many_jobs
from queueops.testing import run_jobs
from queueops.worker.pool.throttle import Throttle
from tests.crash import starved
from tests.crash.history import check_every_history
from tests.support.jobs import fresh, kinds, reaches, where
from tests.support.proxy import Proxy
from tests.support.shop.models import Entry
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until

TASKS = {"default": {"BACKEND": "queueops.backend.Backend", "QUEUES": []}}


@pytest.mark.slow
@pytest.mark.databases("postgresql", "mariadb")
def test_a_server_with_no_connection_left_costs_no_attempt(database, workers, board, settings, admin_client):
    settings.TASKS = TASKS
    with Proxy(database) as proxy:
        worker = workers.start(tasks=["tests.crash.starved"], settings=proxy.settings | {"TASKS": TASKS})
        reaches(echo.enqueue(), "completed")
        proxy.full = True
        jobs = [starved.book.enqueue(), starved.trip.enqueue(), starved.trips.enqueue()]
        jobs.append(Job.objects.get(id=starved.notify.enqueue().id))
        queueops.batch([echo.prepare()], then=starved.summary.prepare())
        jobs.append(Job.objects.get(task=starved.summary.name))
        for job in jobs:
            wait_until(lambda job=job: {"given_back", "dead"} & set(kinds(job)))
            assert "dead" not in kinds(job)
        wait_until(lambda: "claims fewer jobs" in worker.output)
        wait_until(lambda: "using no attempt" in admin_client.get(f"/queue/jobs/{jobs[0].id}/").text)
        reaches(echo.enqueue(), "completed")  # It needs no connection, and gets its turn.

        proxy.full = False
        done = [reaches(job, "completed") for job in jobs]
    assert [(job.result, job.attempts) for job in done] == [(None, 1), ("booked", 1), (1, 1), (1, 1), (1, 1)]
    assert (Entry.objects.count(), board.notes("refunds"), len(board.notes("summaries"))) == (1, [], 1)
    check_every_history()


def test_an_atomic_job_that_cannot_get_the_write_lock_keeps_its_attempt(sqlite):
    other = sqlite3.connect(sqlite.settings["NAME"])

    def lock(**_):
        connection.cursor().execute("PRAGMA busy_timeout = 0")
        other.execute("BEGIN IMMEDIATE")

    def unlock(**_):
        other.close()

    job = starved.book.enqueue()
    signals.attempt_started.connect(lock)
    signals.attempt_finished.connect(unlock)
    try:
        run_jobs()
    finally:
        signals.attempt_started.disconnect(lock)
        signals.attempt_finished.disconnect(unlock)
        connection.close()
    assert (where(job), fresh(job).attempts, Entry.objects.count()) == ("scheduled interrupted", 0, 0)


@queueops.task(takes_context=True, max_attempts=1)
def gather_from_another_database(context):
    def requests():
        yield echo.prepare()
        raise OperationalError("The warehouse's database is away.")

    context.gather("all", requests())


def test_a_database_error_of_the_handlers_own_is_still_a_failure(database):
    job = gather_from_another_database.enqueue()
    run_jobs()
    assert where(job) == "dead error"


def test_a_worker_pauses_then_claims_only_what_it_has_connections_for_and_recovers():
    throttle = Throttle(slots=8)
    assert throttle.most_jobs(now=0) == 8
    throttle.no_connection(running=3, now=10)
    assert [throttle.most_jobs(now) for now in (10, 11, 13, 16, 99)] == [0, 3, 6, 8, 8]


def test_a_worker_that_never_gets_a_connection_tries_ever_less_often():
    throttle, tries = Throttle(slots=8), 0
    for now in range(6000):
        if throttle.most_jobs(now / 100):
            tries += 1
            throttle.no_connection(running=0, now=now / 100)
    assert 10 < tries < 20


@pytest.mark.databases("postgresql", "mariadb")
def test_a_bulk_action_that_cannot_connect_raises_the_databases_error(database, monkeypatch):
    job = echo.enqueue()
    with Proxy(database) as proxy:
        proxy.full = True
        connection.close()
        monkeypatch.setitem(connection.settings_dict, "PORT", proxy.settings["DATABASES"]["default"]["PORT"])
        with pytest.raises(OperationalError):
            many_jobs.bulk("cancel", [job.id], actor="ann")
