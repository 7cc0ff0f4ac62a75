"""Under CONN_MAX_AGE=0 a PostgreSQL session may serve the next job, which must be unable to tell."""

import contextlib
import os
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.db.backends.signals import connection_created
from django.dispatch import receiver
from psycopg.rows import dict_row
from psycopg.sql import SQL, Identifier
from psycopg.types.string import TextLoader

import queueops
from tests.support.jobs import fresh, reaches
from tests.support.proxy import PgBouncer
from tests.support.waiting import wait_until

pytestmark = pytest.mark.databases("postgresql")

WHAT_A_JOB_SEES = """
    SELECT current_user::text, current_setting('work_mem'), current_setting('TimeZone'), current_setting('search_path'),
        current_setting('shop.tenant', true), current_setting('application_name'), to_regclass('scratch')::text,
        current_schemas(true)::text, current_setting('client_connection_check_interval'),
        (SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 7), (SELECT COUNT(*) FROM pg_cursors),
        (SELECT COUNT(*) FROM pg_prepared_statements), (SELECT COUNT(*) FROM pg_listening_channels())"""
UNDONE_BY_A_RESET = [
    "SET work_mem = '77MB'; SET TIME ZONE 'Asia/Tokyo'; SET search_path = nowhere; SET application_name = 'other'",
    "SELECT pg_advisory_lock(7); LISTEN news",
    "driver",
    "PREPARE mine AS SELECT 1; DECLARE held CURSOR WITH HOLD FOR SELECT 1",
    "SET ROLE pg_monitor",
    "SET SESSION AUTHORIZATION pg_monitor",
    "BEGIN; SELECT pg_advisory_xact_lock(7); SELECT 1 / 0",
]
NOT_UNDONE = [
    "SET shop.tenant = '7'",
    "SET /* for the policy */ shop . tenant = '7'",
    "SELECT set_config('shop.tenant', '7', true)",
    "SELECT 1 AS id INTO TEMP scratch",
    "callproc",
    "composed",
    "executemany",
]
hoarded = []

if os.environ.get("NAME_EACH_CONNECTION"):

    @receiver(connection_created)
    def name_it(connection, **_):
        connection.cursor().execute("SET application_name = 'shop'")


def session():
    return connection.connection.info.backend_pid


@queueops.task
@transaction.atomic
def look():
    with connection.cursor() as cursor:
        cursor.execute(WHAT_A_JOB_SEES)
        seen = [*cursor.fetchone(), all(driver.closed for driver in hoarded)]
        cursor.execute("SELECT 1.5, '{}'::jsonb, 'epoch'::timestamptz, current_setting('transaction_isolation')")
        return [session(), [*seen, repr(cursor.fetchone())]]


@queueops.task
async def look_asynchronously():
    return await sync_to_async(look.func)()


@queueops.task
def meddle(sql):
    with contextlib.suppress(Exception):
        cursor = connection.cursor()
        if sql == "driver":
            hoarded.append(driver := connection.connection)
            driver.adapters.register_loader("numeric", TextLoader)
            driver.row_factory, driver.isolation_level = dict_row, 4
        elif sql == "callproc":
            cursor.callproc("set_config", ["shop.tenant", "7", False])
        elif sql == "composed":
            cursor.execute(SQL("SET {} = '7'").format(Identifier("shop", "tenant")))
        elif sql == "executemany":
            cursor.executemany("SELECT set_config('shop.tenant', %s, false)", [["7"]])
        else:
            cursor.execute(sql)
    return session()


@queueops.task
def draw(seed):
    with connection.cursor() as cursor:
        if seed:
            cursor.execute("SELECT setseed(0.5)")
        cursor.execute("SELECT random()")
        return [session(), cursor.fetchone()[0]]


def test_the_next_job_does_not_go_on_from_a_seed(database, workers):
    jobs = [draw.enqueue(seed) for seed in (True, False, True, False)]
    workers.burst("--concurrency", 1, tasks=[__name__], KEEP_CONNECTIONS=60)
    sessions, numbers = zip(*(fresh(job).result for job in jobs), strict=True)
    assert (len(set(sessions)), len(set(numbers))) == (1, 3)


def is_open(database, pid):
    return bool(database.server.execute(f"SELECT 1 FROM pg_stat_activity WHERE pid = {pid}"))


def test_the_next_job_sees_a_session_as_new_and_it_is_closed_once_work_stops(database, workers):
    first, asynchronous = look.enqueue(), look_asynchronously.enqueue()
    pairs = {sql: (meddle.enqueue(sql), look.enqueue()) for sql in UNDONE_BY_A_RESET + NOT_UNDONE}
    workers.start("--concurrency", 1, tasks=[__name__], env={"NAME_EACH_CONNECTION": "1"}, KEEP_CONNECTIONS=2)
    pid, as_new = reaches(first, "completed").result
    assert as_new[-1] == repr((Decimal("1.5"), "{}", datetime.fromtimestamp(0, UTC), "read committed"))
    assert "shop" in as_new and reaches(asynchronous, "completed").result == [pid, as_new]
    for sql, (meddler, follower) in pairs.items():
        pid, seen = reaches(follower, "completed").result
        assert (seen, pid == fresh(meddler).result) == (as_new, sql in UNDONE_BY_A_RESET), sql
    wait_until(lambda: not is_open(database, pid))


@pytest.mark.slow
def test_a_session_that_has_died_meanwhile_costs_no_attempt(database, workers):
    workers.start(tasks=[__name__], KEEP_CONNECTIONS=600)
    pid, _ = reaches(look.enqueue(), "completed").result
    assert database.server.execute(f"SELECT pg_terminate_backend({pid})") == [(True,)]
    wait_until(lambda: not is_open(database, pid))
    assert reaches(look.enqueue(), "completed").attempts == 1


@pytest.mark.slow
@pytest.mark.parametrize("why", ["the setting", "a pooler"])
def test_none_is_kept_behind_a_pooler_or_if_the_setting_says_so(database, workers, why):
    jobs = [look.enqueue() for _ in range(3)]
    with PgBouncer(database) as pooler:
        options = {"settings": pooler.settings} if why == "a pooler" else {"KEEP_CONNECTIONS": 0}
        workers.burst("--concurrency", 1, tasks=[__name__], **options)
    assert len({fresh(job).result[0] for job in jobs}) == 3
