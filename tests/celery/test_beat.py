from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from celery.schedules import crontab
from hypothesis import given
from hypothesis import strategies as st

import queueops
from queueops import testing
from queueops.celery.beat import cron_of
from queueops.models import Schedule
from queueops.rules.schedules import timing
from queueops.rules.schedules.cron import Cron
from tests.celery.project import add, where


def field(first, last):
    return st.just("*") | st.sets(st.integers(first, last), min_size=1, max_size=8)


@given(field(0, 59), field(0, 23), field(0, 6), field(1, 28), field(1, 12), st.integers(0, 2000))
def test_a_crontab_ticks_exactly_when_all_its_fields_match(minute, hour, weekday, day, month, days):
    theirs = crontab(minute, hour, day_of_week=weekday, day_of_month=day, month_of_year=month)
    start = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(days=days)
    date = start
    while not (
        date.day in theirs.day_of_month
        and date.month in theirs.month_of_year
        and date.isoweekday() % 7 in theirs.day_of_week
    ):
        date += timedelta(days=1)

    ours = timing.of(timing.checked({"cron": cron_of(theirs), "timezone": "UTC"}))

    assert ours.next_after(start - timedelta(seconds=1)) == date.replace(
        hour=min(theirs.hour), minute=min(theirs.minute)
    )


def test_both_days_are_read_in_the_schedules_zone_and_put_in_words():
    cron = Cron("30 0 13 * &5", "Asia/Tokyo")

    assert cron.next_after(datetime(2030, 1, 1, tzinfo=UTC)) == datetime(
        2030, 9, 13, 0, 30, tzinfo=ZoneInfo("Asia/Tokyo")
    )
    assert cron.in_words() == "At 00:30 on the 13th day of every month, if that is on Friday"


def test_a_tick_is_the_job_that_beat_would_have_sent(database, app, configure):
    entry = {
        "task": "store.where",
        "schedule": crontab(0, 9, day_of_week="mon", day_of_month="1-7"),
        "options": {"queue": "nightly"},
    }
    configure(beat_schedule={"report": entry}, timezone="Europe/Paris", only_here=True)

    job = testing.tick("beat:report")
    testing.run_jobs()

    assert (job.task, job.queue) == (where.name, "nightly")
    assert app.AsyncResult(job.aliases.get().name).get()[2] == {"celery_beat_task": True}
    assert Schedule.objects.get().timing == Cron("0 9 1-7 * &1", "Europe/Paris")


def test_add_periodic_task_makes_a_schedule(app, configure):
    configure(beat_schedule={}, only_here=True)
    app.add_periodic_task(timedelta(minutes=5), add.s(1, 2), name="sum")
    configure()

    assert testing.tick(queueops.get_task("beat:sum")).args == [1, 2]
    assert Schedule.objects.get().every == 300


def test_workers_leave_the_schedule_to_a_scheduler_of_the_projects_own(app, configure):
    configure(beat_schedule={"sum": {"task": "store.add", "schedule": 5}}, beat_scheduler="redbeat.RedBeatScheduler")

    with pytest.raises(AssertionError, match="has no schedule"):
        testing.tick(queueops.get_task("beat:sum"))
