"""Statements and transactions that a handler leaves unfinished."""

import asyncio
import os
import signal

import pytest
from asgiref.sync import sync_to_async
from django.db import connection, transaction

import queueops
from queueops.testing import run_jobs
from tests.support.board import board as shared_board
from tests.support.jobs import fresh, reaches, where
from tests.support.proxy import PgBouncer
from tests.support.shop.models import Entry
from tests.support.waiting import wait_until


@queueops.task
def forget_to_commit():
    transaction.set_autocommit(False)
    Entry.objects.create(text="never committed")


@queueops.task
async def forget_to_commit_in_a_thread():
    await sync_to_async(forget_to_commit.func)()


@queueops.task(atomic=True, max_attempts=1)
def stay_in_a_block(*, then_raise):
    Entry.objects.create(text="outside")
    transaction.atomic().__enter__()
    Entry.objects.create(text="inside")
    if then_raise:
        raise ValueError("bad row")


@queueops.task(atomic=True, max_attempts=1)
def switch(sql):
    connection.cursor().execute(sql)


@queueops.task(max_attempts=1)
def stream_a_little():
    rows = connection.cursor().stream("SELECT generate_series(1, 100000)")
    next(rows)
    raise ValueError("bad row")


@queueops.task
def rename(text):
    Entry.objects.update(text=text)


@queueops.task
def read_the_check_interval():
    with connection.cursor() as cursor:
        cursor.execute("SHOW client_connection_check_interval")
        return cursor.fetchone()[0]


@pytest.mark.slow_on_servers
def test_the_timeline_says_that_a_transaction_left_open_was_rolled_back(database, workers):
    jobs = [forget_to_commit.enqueue(), forget_to_commit_in_a_thread.enqueue()]
    workers.burst("--concurrency", 1, tasks=[__name__])
    for job in jobs:
        assert "left a transaction open on 'default'" in job.events.get(kind="completed").note
    assert not Entry.objects.exists()


def test_an_atomic_job_that_stays_in_a_block_fails_and_writes_nothing(database):
    returning, raising = (stay_in_a_block.enqueue(then_raise=each) for each in (False, True))
    run_jobs()
    assert where(returning) == where(raising) == "dead error"
    assert "never left it" in fresh(returning).error and "bad row" in fresh(raising).error
    assert not connection.in_atomic_block and not Entry.objects.exists()


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("sql", ["SET LOCAL search_path = nowhere", "SET LOCAL ROLE pg_monitor"])
def test_an_atomic_job_that_hides_the_queues_tables_is_told_what_to_mend(database, sql):
    job = switch.enqueue(sql)
    run_jobs()
    assert where(job) == "dead error" and "must set it back before it returns" in fresh(job).error


@pytest.mark.databases("postgresql")
def test_a_half_read_stream_does_not_hide_the_handlers_error(database, workers):
    job = stream_a_little.enqueue()
    workers.start(tasks=[__name__])
    assert "bad row" in reaches(job, "dead", reason="error").error


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("max_age", [0, pytest.param(600, marks=pytest.mark.slow)])
def test_a_killed_jobs_statement_ends_with_it(database, workers, max_age):
    def waiting():
        sql = f"SELECT 1 FROM pg_stat_activity WHERE datname = '{database.settings['NAME']}' AND "
        return database.server.execute(f"{sql} wait_event_type = 'Lock' AND query LIKE '%too late%'")

    Entry.objects.create(text="as it was")
    settings = {"DATABASES": {"default": database.settings | {"CONN_MAX_AGE": max_age}}}
    # The first job leaves the session that the second one uses.
    read_the_check_interval.enqueue()
    rename.enqueue("too late")
    with transaction.atomic():
        Entry.objects.select_for_update().get()
        worker = workers.start("--concurrency", 1, tasks=[__name__], settings=settings)
        wait_until(waiting)
        worker.kill()
        wait_until(lambda: not waiting())
    assert Entry.objects.get().text == "as it was"


@pytest.mark.slow
@pytest.mark.databases("postgresql")
@pytest.mark.parametrize(("where_to", "interval"), [("a pooler", "0"), ("a pool", "100ms"), ("its own choice", "5s")])
def test_the_check_is_set_only_where_the_session_is_ours_and_the_project_has_none(
    database, workers, where_to, interval
):
    jobs = [read_the_check_interval.enqueue() for _ in range(2)]
    options = {"pool": True} if where_to == "a pool" else {"options": "-c client_connection_check_interval=5s"}
    direct = {"DATABASES": {"default": database.settings | {"OPTIONS": options}}}
    with PgBouncer(database) as pooler:
        settings = pooler.settings if where_to == "a pooler" else direct
        workers.burst("--concurrency", 1, tasks=[__name__], settings=settings)
    assert [fresh(job).result for job in jobs] == [interval] * 2


@queueops.task
def read_the_session_and_its_check_interval():
    return [connection.cursor().connection.info.backend_pid, read_the_check_interval.func()]


ON_MACOS = "CREATE FUNCTION other.version() RETURNS text LANGUAGE sql AS $$SELECT 'PostgreSQL 17 on apple-darwin'$$"
ON_WINDOWS = """
    CREATE FUNCTION other.set_config(text, text, boolean) RETURNS text LANGUAGE plpgsql AS $$BEGIN
        IF $1 = 'client_connection_check_interval' THEN RAISE invalid_parameter_value; END IF;
        RETURN pg_catalog.set_config($1, $2, $3);
    END$$"""


@pytest.mark.slow
@pytest.mark.databases("postgresql")
@pytest.mark.parametrize(("imitation", "interval"), [(ON_MACOS, "100ms"), (ON_WINDOWS, "0")], ids=["macos", "windows"])
def test_the_check_is_tried_on_every_system_and_a_refusal_does_no_harm(database, workers, imitation, interval):
    jobs = [read_the_session_and_its_check_interval.enqueue() for _ in range(2)]
    shadowed = database.settings | {"OPTIONS": {"options": "-c search_path=public,other,pg_catalog"}}
    connection.cursor().execute(f"CREATE SCHEMA other; {imitation}")
    try:
        settings = {"DATABASES": {"default": shadowed}}
        workers.burst("--concurrency", 1, tasks=[__name__], settings=settings, KEEP_CONNECTIONS=30)
    finally:
        connection.cursor().execute("DROP SCHEMA other CASCADE")
    session = fresh(jobs[0]).result[0]
    assert [fresh(job).result for job in jobs] == [[session, interval]] * 2


@queueops.task(takes_context=True)
def write_the_attempt(context):
    """The first attempt's statement is busy, and so never looks whether its client is still there."""
    work = "BENCHMARK(10000000000, SHA2(id, 256))" if context.attempt == 1 else "0"
    connection.cursor().execute(f"UPDATE {Entry._meta.db_table} SET text = '{context.attempt}' WHERE {work} = 0")


@pytest.mark.slow
@pytest.mark.databases("mariadb")
@pytest.mark.parametrize("victim", ["executor", "worker"])
def test_a_killed_jobs_session_is_ended_before_its_retry(database, workers, victim):
    def busy():
        return database.server.execute("SELECT 1 FROM information_schema.processlist WHERE info LIKE 'UPDATE%BENCH%'")

    Entry.objects.create(text="as it was")
    job = write_the_attempt.enqueue()
    worker = workers.start(tasks=[__name__])
    wait_until(busy)
    if victim == "worker":
        worker.kill()
        workers.start(tasks=[__name__])
    else:
        os.kill(worker.registration().executors[0][0], signal.SIGKILL)
    assert reaches(job, "completed").attempts == 2
    assert not busy() and Entry.objects.get().text == "2"


@queueops.task(max_attempts=1, timeout=0.5)
async def time_out():
    await asyncio.Event().wait()


@queueops.task(max_attempts=1)
def hold_a_transaction():
    with transaction.atomic():
        Entry.objects.create(text="before")
        shared_board.wait_at("timed out")
        Entry.objects.create(text="after")


@pytest.mark.slow
@pytest.mark.databases("mariadb")
def test_the_session_of_a_job_that_was_claimed_with_a_timed_out_one_is_left_alone(database, workers, board):
    neighbour, timing_out = hold_a_transaction.enqueue(), time_out.enqueue()
    workers.start(tasks=[__name__])
    reaches(timing_out, "dead")
    assert neighbour.events.get(kind="claimed").token == timing_out.events.get(kind="claimed").token
    board.open("timed out")
    wait_until(lambda: where(neighbour) != "running")
    assert where(neighbour) == "completed"
