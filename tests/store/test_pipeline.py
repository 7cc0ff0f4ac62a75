"""On PostgreSQL: the cycle on a worker's own connection, and the notification of an enqueue."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from django.db import DatabaseError, connection, transaction
from django.test import TestCase

import queueops
from queueops.models import Event, Job
from queueops.store import db, transitions
from queueops.store.records import Change
from queueops.store.vendors import pipeline
from queueops.worker.connection import Connection
from tests.store.puppet import Puppet, mark, report
from tests.support.jobs import kinds, where
from tests.support.shop.tasks import echo

pytestmark = pytest.mark.databases("postgresql")


@pytest.fixture
def as_a_worker(database):
    def connect():
        own = Connection()
        own.bind()
        own.connect()
        return own

    with ThreadPoolExecutor(1) as thread, closing(thread.submit(connect).result()):
        yield lambda action: thread.submit(action).result()


@pytest.fixture
def round_trips(monkeypatch):
    sent, send = [], pipeline.Pipeline._send
    monkeypatch.setattr(pipeline.Pipeline, "_send", lambda *args, **kwargs: sent.append(1) or send(*args, **kwargs))
    return sent


def test_a_cycle_takes_four_round_trips_and_one_that_only_marks_steps_takes_two(as_a_worker, round_trips):
    queueops.enqueue_many([echo.prepare()] * 20)
    worker = Puppet()
    first, *others = worker.claim(10)
    assert len(as_a_worker(lambda: worker.cycle(10, list(map(report, others)))).claims) == 10
    assert len(round_trips) == 4
    assert as_a_worker(lambda: mark(first, "start", "charge")).permit == "ok"
    assert len(round_trips) == 6


def test_a_guard_that_fails_undoes_the_whole_transaction_though_the_commit_was_sent_with_it(as_a_worker):
    job, other = echo.enqueue(), echo.enqueue()

    @db.write
    def change(tx):
        with tx.pipelined():
            rows = tx.lock_jobs([job.id, other.id], wait=False)
            transitions.apply(tx, [Change(rows[other.id], {"priority": 5})])
            transitions.apply(tx, [Change(rows[job.id]._replace(state="blocked"), {"priority": 5})])

    with pytest.raises(DatabaseError, match="matched 0 rows instead of 1"):
        as_a_worker(change)
    assert set(Job.objects.values_list("priority", flat=True)) == {0}
    assert len(as_a_worker(Puppet().claim)) == 2


def test_an_event_that_cannot_be_written_undoes_the_cycle(as_a_worker):
    job, worker = echo.enqueue(), Puppet()
    connection.cursor().execute("ALTER TABLE queueops_event ADD CONSTRAINT no_claims CHECK (kind != 'claimed')")
    try:
        with pytest.raises(DatabaseError, match="no_claims"):
            as_a_worker(worker.claim)
    finally:
        connection.cursor().execute("ALTER TABLE queueops_event DROP CONSTRAINT no_claims")
    assert (where(job), kinds(job)) == ("ready", ["enqueued"])


def test_the_orm_and_a_foreseen_read_see_what_was_written_before_them(as_a_worker):
    job = echo.enqueue()

    @db.write
    def change(tx):
        def read():
            return tx.fetch("SELECT priority FROM queueops_job WHERE id = %s", [job.id])

        with tx.pipelined():
            tx.foresee(read)
            row = tx.lock_jobs([job.id], wait=False)[job.id]
            transitions.apply(tx, [Change(row, {"priority": 5})])
            by_sql = read()
            transitions.apply(tx, [Change(row, {"priority": 6})])
            return by_sql, Job.objects.get().priority

    assert as_a_worker(change) == ([(5,)], 6)


def test_text_stays_text_and_prepared_statements_do_not_pile_up(as_a_worker, monkeypatch):
    monkeypatch.setattr(pipeline, "_MOST_PREPARED", 2)
    text, worker = "'); DELETE FROM queueops_job; -- %s $1 \\", Puppet()
    job = echo.enqueue()
    (claim,) = as_a_worker(worker.claim)
    as_a_worker(lambda: mark(claim, "start", text))
    assert Event.objects.get(kind="step_started").step == text and where(job) == "running"
    as_a_worker(worker.cycle)
    assert as_a_worker(lambda: db.vendor().fetch("SELECT COUNT(*) FROM pg_prepared_statements")) == [(1,)]


@pytest.fixture
def listener(database):
    with psycopg.connect(**connection.get_connection_params(), autocommit=True) as other:
        other.execute("LISTEN queueops")
        yield other


def test_an_enqueue_in_a_transaction_notifies_after_the_commit_and_not_in_it(listener):
    heard_at_commit = []

    def listen():
        connection.cursor().execute("NOTIFY queueops, 'committed'")
        heard_at_commit.extend(each.payload for each in listener.notifies(timeout=60, stop_after=1))

    with transaction.atomic():
        transaction.on_commit(listen)
        echo.enqueue()
    assert heard_at_commit == ["committed"]
    assert [each.payload for each in listener.notifies(timeout=60, stop_after=1)] == [""]


def test_a_test_case_sees_no_callback_of_ours(database):
    atomics = TestCase._enter_atomics()
    try:
        with TestCase.captureOnCommitCallbacks() as callbacks:
            echo.enqueue()
    finally:
        TestCase._rollback_atomics(atomics)
    assert callbacks == []
