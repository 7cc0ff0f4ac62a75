"""Whoever keeps PostgreSQL from clearing the queue's old rows is named, and nobody else."""

from contextlib import ExitStack

import pytest
from django.db import connection

from queueops import problems
from queueops.models import Job
from queueops.queries import old_transactions
from queueops.queries.snapshot import Snapshot
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.dashboard.situations import text
from tests.store.costs import statements_of
from tests.store.puppet import ago
from tests.support.servers import Standby
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until

on_postgresql = pytest.mark.databases("postgresql")
SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 'hunter2'"
WRITE = "BEGIN; SELECT txid_current(), 'hunter2'"


@pytest.fixture
def session(database):
    """Opens another session, and runs these statements in it."""

    def open_one(statements, **options):
        parameters = connection.get_connection_params() | {"application_name": "reports"} | options
        other = database.server.driver().connect(**parameters, autocommit=True)
        stack.callback(other.close)
        other.execute(statements)
        return other

    with ExitStack() as stack:
        yield open_one


@pytest.fixture
def at_once(monkeypatch):
    """A session's start cannot be back-dated."""
    monkeypatch.setattr(old_transactions, "LASTED", 0)


@pytest.fixture
def modest_role(database):
    with connection.cursor() as cursor:
        cursor.execute("CREATE ROLE modest IN ROLE pg_read_all_data, pg_write_all_data; SET ROLE modest")
        yield
        cursor.execute("RESET ROLE; DROP ROLE modest")


def end_a_job(seconds_ago=0):
    job = echo.enqueue(1)
    run_jobs()
    Job.objects.filter(id=job.id).update(changed_at=ago(seconds_ago))


def told():
    snapshot = Snapshot()
    found = [each.describe(snapshot.now) for each in problems.find(snapshot) if each.kind == "blocked_vacuum"]
    return [f"{each.title}. {each.in_full}" for each in found]


@on_postgresql
@pytest.mark.parametrize("statements", [SNAPSHOT, WRITE])
def test_an_open_transaction_is_named_from_when_jobs_pass_it_until_it_ends(
    database, session, at_once, viewer, statements
):
    end_a_job()
    other = session(statements)
    assert told() == []
    end_a_job()
    pid = other.info.backend_pid
    for said in (text(viewer.get("/queue/")), cli("status").out):
        said = " ".join(said.split())
        assert f"Database session {pid} has held vacuum back for" in said
        assert "User postgres, application reports, idle in transaction." in said
        assert f"pg_terminate_backend({pid})" in said
        assert "hunter2" not in said
    assert problems.urgent(Snapshot()) == []
    other.execute("ROLLBACK")
    assert told() == []


@on_postgresql
def test_a_transaction_of_under_a_minute_is_not_named(database, session):
    session(SNAPSHOT)
    end_a_job(seconds_ago=120)
    assert told() == []


@on_postgresql
def test_sessions_that_hold_nothing_of_this_database_are_not_named(database, session, at_once):
    session("BEGIN; SELECT 1")
    session(SNAPSHOT, dbname="postgres")
    end_a_job()
    assert told() == []


@on_postgresql
def test_a_role_that_sees_no_details_dates_the_session_by_the_jobs_and_blames_no_bystander(
    database, session, modest_role
):
    writer = session(WRITE)
    end_a_job()
    assert told() == []
    end_a_job(seconds_ago=1000)
    session(SNAPSHOT)
    (said,) = told()
    assert f"session {writer.info.backend_pid} has held vacuum back for at least 15 min" in said
    assert "User postgres, application reports. A role with pg_read_all_stats" in said


@on_postgresql
def test_a_prepared_transaction_is_named(database, session, at_once):
    other = session(f"{WRITE}; PREPARE TRANSACTION 'order''s'")
    try:
        end_a_job()
        (said,) = told()
        assert said.endswith("ROLLBACK PREPARED 'order''s';")
    finally:
        other.execute("ROLLBACK PREPARED 'order''s'")


@on_postgresql
@pytest.mark.slow
@pytest.mark.parametrize("has_slot", [False, True])
def test_a_standby_that_holds_rows_back_is_named(database, has_slot):
    primary = database.server
    with Standby(primary) as standby:
        if has_slot:
            primary.execute("SELECT pg_create_physical_replication_slot('far', true)")
            standby.execute("ALTER SYSTEM SET primary_slot_name = 'far'")
        standby.execute("ALTER SYSTEM SET hot_standby_feedback = on")
        standby.execute("ALTER SYSTEM SET wal_receiver_status_interval = 1")
        standby.execute("SELECT pg_reload_conf()")
        if has_slot:  # A standby takes up a slot only while it replays.
            standby.execute("SELECT pg_wal_replay_resume()")
            wait_until(lambda: primary.execute("SELECT xmin IS NULL FROM pg_replication_slots") == [(False,)])
            standby.execute("SELECT pg_wal_replay_pause()")
            wait_until(lambda: standby.execute("SELECT pg_get_wal_replay_pause_state()") == [("paused",)])
        end_a_job(seconds_ago=120)
        named = "Replication slot far" if has_slot else "The standby of session"
        wait_until(lambda: any(said.startswith(named) for said in told()))
    if has_slot:
        wait_until(lambda: primary.execute("SELECT active FROM pg_replication_slots") == [(False,)])
        left_behind = told()
        primary.execute("SELECT pg_drop_replication_slot('far')")
        assert "pg_drop_replication_slot('far')" in left_behind[0]


def test_other_databases_are_asked_nothing(sqlite):
    now = Snapshot().now
    assert statements_of(lambda: old_transactions.holders(now)) == 0
