"""A database that restarts, goes away, stops answering or loses an answer."""

import contextlib
import signal
from collections import Counter

import psutil
import pytest
from django.db import connection

import queueops
from queueops.models import Event, Job
from tests.crash.history import check_every_history
from tests.store.puppet import recover
from tests.support.databases import refusing
from tests.support.jobs import kinds, reaches, where
from tests.support.proxy import Link, PgBouncer, Proxy
from tests.support.servers import is_alive, sqlite_locked
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until
from tests.worker import handlers, step_handlers

pytestmark = pytest.mark.slow_on_servers

on_servers = pytest.mark.databases("postgresql", "mariadb")
UNEVENTFUL = ["enqueued", "claimed", "completed"]
NOTING_FAILED_WRITES = """
import django.core.management; django.setup()
from queueops.worker.dispatch.outbox import Outbox
from tests.support.board import board

failed = Outbox.failed
Outbox.failed = lambda *args: (board.note("failed"), failed(*args))[1]
django.core.management.call_command("runworker")
"""


@pytest.fixture
def proxy(database):
    with Proxy(database) as proxy:
        yield proxy


@contextlib.contextmanager
def outage(database):
    connection.close()
    if database.name == "sqlite":
        with sqlite_locked(database.settings):
            yield
    else:
        database.server.kill()
        try:
            yield
        finally:
            database.server.start()


def test_a_job_that_ends_while_the_database_is_away_completes_once(database, workers, board):
    job, worker = handlers.two_at_a_time.enqueue(), workers.start()
    board.wait_for("limited")
    with outage(database):
        board.open("go")
        board.wait_for("limited", 2)
        wait_until(lambda: "Database trouble" in worker.output or "database is busy" in worker.output)
    assert kinds(reaches(job, "completed")) == UNEVENTFUL
    reaches(echo.enqueue(), "completed")


def test_a_worker_that_cannot_renew_kills_its_handlers_and_goes_on_later(database, workers, board):
    job = handlers.ignore_aborts.enqueue()
    workers.start(LEASE=3, HEARTBEAT=0.2)
    executor = psutil.Process(board.wait_for("started")[0])
    with outage(database):
        wait_until(lambda: not is_alive(executor))
    board.open("go")
    assert reaches(job, "completed").attempts == 2


def test_an_outcome_that_the_database_refuses_does_not_take_the_others_with_it(database, workers):
    jobs = [echo.enqueue(value) for value in ("fine", "poison", "fine")]
    with refusing("UPDATE", "queueops_job", when="""NEW.result_json = '"poison"'"""):
        workers.burst()
    assert [where(job) for job in jobs] == ["completed", "quarantined bad_result", "completed"]


@contextlib.contextmanager
def full_disk(database, worker):
    """Small writes in place, such as a heartbeat, may still succeed."""
    if database.name != "sqlite":
        with refusing("UPDATE", "queueops_job", when="NEW.result_json LIKE '%passed%'", disk_full=True):
            yield
        return
    process = psutil.Process(worker.pid)
    usual = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (4096, usual[1]))  # Enough for its log, but not for a journal.
    yield
    process.rlimit(psutil.RLIMIT_FSIZE, usual)


@pytest.mark.skipif(not psutil.LINUX, reason="It sets a limit on another process.")
def test_a_full_disk_is_an_outage_and_the_result_is_kept(database, workers, board):
    job, worker = handlers.wait.enqueue(), workers.python("-c", NOTING_FAILED_WRITES)
    board.wait_for("started")
    with full_disk(database, worker):
        board.open("go")
        board.wait_for("failed", 6)
        assert where(job) == "running"
    assert (reaches(job, "completed").result, kinds(job)) == ("passed go at attempt 1", UNEVENTFUL)


@on_servers
def test_an_outcome_that_alone_keeps_failing_does_not_keep_its_job_running(database, workers, board):
    job, worker = handlers.wait.enqueue(), workers.start(LEASE=2, HEARTBEAT=0.2)
    board.wait_for("started")
    with full_disk(database, worker):
        board.open("go")
        wait_until(lambda: {"recovered", "late_outcome"} <= set(kinds(job)))


@pytest.mark.slow
def test_a_mark_that_the_database_refuses_stops_its_job_and_no_other(database, workers, board):
    job, other = step_handlers.fail_after_a_step.using(max_attempts=1).enqueue(), echo.enqueue()
    with refusing("INSERT", "queueops_step"):
        workers.burst(tasks=[step_handlers.__name__])
    assert (where(job), board.notes("charges"), where(other)) == ("dead interrupted", [], "completed")


@on_servers
def test_a_lost_commit_or_answer_is_neither_applied_twice_nor_taken_for_a_lost_lease(database, workers, board, proxy):
    worker = workers.start(settings=proxy.settings, tasks=[step_handlers.__name__])
    worker.registration()
    for fault in (Link.lose_the_answer, Link.lose_the_request):
        for marker in (b"claimed", b"the result"):
            sprung = proxy.at_commit(after=marker, action=fault)
            proxy.cut_all()  # On a new connection a prepared statement is sent in full.
            assert kinds(reaches(echo.enqueue("the result"), "completed")) == UNEVENTFUL
            assert sprung.is_set()
        for marker in (b"step_started", b"step_finished", b"after the step"):
            sprung = proxy.at_commit(after=marker, action=fault)
            job = reaches(step_handlers.fail_after_a_step.enqueue(), "completed")
            assert kinds(job)[1:] == ["claimed", "step_started", "step_finished", "failed", "claimed", "completed"]
            assert (sprung.is_set(), board.notes("charges").count(job.id)) == (True, 1)
    assert "lease was lost" not in worker.output


@on_servers
def test_sigterm_during_the_commit_of_a_claim_leaves_the_job_run_or_handed_back(database, workers, proxy):
    job = echo.enqueue()
    proxy.at_commit(after=b"claimed", action=lambda link: (worker.signal(signal.SIGTERM), link.lose_the_answer()))
    worker = workers.start(settings=proxy.settings)
    assert worker.wait() == 0
    assert where(job) in ("completed", "ready interrupted") and "claimed" in kinds(job)


@on_servers
def test_a_half_open_connection_is_noticed_and_does_not_hold_up_a_shutdown(database, workers, board, proxy):
    worker = workers.start(settings=proxy.settings, LEASE=6, SHUTDOWN_GRACE=0)
    reaches(echo.enqueue(), "completed")
    proxy.go_silent()
    handlers.wait.enqueue()
    board.wait_for("started")

    proxy.go_silent(new_connections_too=True)
    assert worker.stop() == 0
    assert worker.descendants() == []


@on_servers
def test_the_locks_of_a_worker_frozen_in_a_transaction_time_out_and_recovery_goes_on(database, workers, proxy):
    job = echo.enqueue("the result")
    frozen = proxy.at_commit(after=b"the result", action=lambda link: (link.hang(), worker.freeze()))
    worker = workers.start(settings=proxy.settings, LEASE=3)
    wait_until(frozen.is_set)
    assert wait_until(lambda: recover("alive"), interval=0.2) == [job.id]
    worker.thaw()
    assert kinds(reaches(job, "completed", attempts=2)).count("completed") == 1


@pytest.mark.databases("postgresql")
def test_workers_run_through_pgbouncer_in_transaction_mode(database, workers, board):
    with PgBouncer(database) as pooler:
        options = {"settings": pooler.settings, "tasks": [step_handlers.__name__]}
        holder = workers.start("--exclusive=nightly", **options)
        reaches(echo.enqueue(), "completed")
        workers.start("--exclusive=nightly", "--standby", **options).registration()
        orphan = handlers.wait.enqueue()
        board.wait_for("started")
        holder.kill()
        board.open("go")

        tasks = [echo, handlers.two_at_a_time, step_handlers.fail_after_a_step, step_handlers.write_then_fail_once]
        queueops.enqueue_many(task.prepare() for task in tasks * 10)
        wait_until(lambda: not Job.objects.exclude(state="completed").exists())
        assert "recovered" in kinds(orphan) and len(board.notes("charges")) == 10
        assert not any("Database trouble" in worker.output for worker in workers.started)
        check_every_history()


@pytest.mark.databases("postgresql", "mariadb")
def test_prefetched_jobs_complete_once_though_the_connection_is_lost_in_mid_drain(database, workers):
    ids = queueops.enqueue_many(echo.prepare(0) for _ in range(5000))
    workers.start()
    wait_until(Event.objects.filter(reason="prefetched").exists)
    database.server.drop_connections()
    connection.close()
    wait_until(lambda: not Job.objects.exclude(state="completed").exists(), interval=0.1)
    events = Counter(Event.objects.values_list("kind", flat=True))
    assert events["completed"] == events["claimed"] - events["given_back"] == len(ids)
    check_every_history()
