"""In a test, due times follow freezegun and time-machine."""

from datetime import UTC, datetime, timedelta

import freezegun
import pytest
import time_machine
from django.core import mail
from django.utils import timezone

import queueops
from queueops.store import db
from queueops.testing import run_jobs
from tests.support.jobs import fresh, where
from tests.support.shop.tasks import echo

PAST, FUTURE = datetime(2020, 1, 1, tzinfo=UTC), datetime(2090, 1, 1, tzinfo=UTC)


@queueops.task(takes_context=True, backoff_base=100, expires=3600)
def remind(context):
    context.suspend("a day", timedelta(days=1))
    if context.attempt == 1:
        raise ConnectionError


@pytest.fixture(params=["freezegun", "time-machine"])
def at(request):
    if request.param == "freezegun":
        return freezegun.freeze_time
    return lambda moment: time_machine.travel(moment, tick=False)


@pytest.mark.parametrize("start", [PAST, FUTURE], ids=["past", "future"])
def test_a_job_runs_when_the_tests_clock_reaches_its_time(database, at, start):
    month = timedelta(days=30)
    with at(start):
        jobs = [echo.using(run_after=when).enqueue(1) for when in (month, timezone.now() + month)]
        now = echo.enqueue(1)
        assert (run_jobs(), now.enqueued_at, jobs[0].run_after) == ([now], start, start + month)
    with at(start + month - timedelta(microseconds=500)):
        assert run_jobs() == []
    with at(start + month):
        assert run_jobs() == jobs


def test_sleeps_retries_and_expiry_follow_it_too(database, at):
    with at(PAST):
        job = remind.enqueue()
        run_jobs()
        late = remind.enqueue()
    with at(PAST + timedelta(days=1)):
        run_jobs()
        assert (where(job), where(late)) == ("scheduled error", "cancelled expired")
    with at(PAST + timedelta(days=1, seconds=100)):
        run_jobs()
    assert fresh(job).finished_at == PAST + timedelta(days=1, seconds=100)


def test_outside_of_tests_only_the_databases_clock_counts(sqlite, at, monkeypatch):
    monkeypatch.delattr(mail, "outbox")
    with at(PAST):
        assert db.now() > PAST + timedelta(days=365)
