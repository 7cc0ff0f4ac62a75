"""A tick that is fired late, as after a time with no worker."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import queueops
from queueops.models import Job, StoredSchedule
from queueops.rules.schedules import timing
from queueops.rules.schedules.cron import Cron
from queueops.store import db
from queueops.testing import run_jobs
from tests.schedules.rounds import one_round, overdue
from tests.support.jobs import where

MINUTE, HOUR, DAY = 60, 3600, 86400


@queueops.task(expires=10 * MINUTE)
def wake_up_call():
    pass


def fired_late(seconds, request=None, **when):
    queueops.schedule("late", request or wake_up_call.prepare(), **when)
    overdue(seconds)
    one_round()
    return Job.objects.get()


def test_expiry_counts_from_the_tick_and_not_from_when_a_worker_came(database):
    job = fired_late(6 * HOUR, every=DAY)
    run_jobs()
    assert (where(job), job.events.filter(kind="claimed").count()) == ("cancelled expired", 0)


@pytest.mark.parametrize("when", [{"every": 5 * MINUTE}, {"cron": "*/5 * * * *"}], ids=["every", "cron"])
def test_of_many_missed_ticks_the_last_one_counts(database, when):
    job = fired_late(6 * HOUR, **when)
    run_jobs()
    assert where(job) == "completed"


def test_a_delay_counts_from_the_tick_too(database):
    queueops.schedule("late", wake_up_call.using(run_after=HOUR).prepare(), every=DAY)
    overdue(30 * MINUTE)
    tick = StoredSchedule.objects.get().next_at
    one_round()
    job = Job.objects.get()
    assert (job.run_after - tick, job.expires_at - tick) == (timedelta(hours=1), timedelta(minutes=70))
    assert job.run_after > db.now()


@given(st.sampled_from(["*/20 * * * *", "30 2 * * *", "*/30 0 9 * * *", "@weekly"]), st.integers(0, 20 * DAY))
def test_the_last_missed_tick_is_found_however_many_there_were(expression, seconds):
    cron = Cron(expression, "Europe/Paris")
    due = cron.next_after(datetime(2030, 10, 20, tzinfo=UTC))
    now = due + timedelta(seconds=seconds)
    last = timing.last_tick(cron, due, now)
    assert cron.next_after(last - timedelta(seconds=1)) == last <= now < cron.next_after(last)
