"""Deploys that change a task's schedule."""

from uuid import uuid4

import pytest

from queueops.models import Audit, Job, Schedule, Worker
from queueops.rules.schedules import timing
from queueops.rules.schedules.cron import Cron
from queueops.rules.schedules.timing import Every
from queueops.store import db
from queueops.store.schedules import declared_schedules, schedule_rows, ticks
from queueops.store.schedules.ticks import Tick
from tests.store.puppet import Puppet, ago
from tests.support.shop.tasks import echo

YEARLY, HOURLY = Cron("@yearly", "UTC"), Every(3600)


class Release:
    """A live worker whose code gives `echo` that timing, or none."""

    def __init__(self, when):
        self.id, self.when = Puppet(uuid4().hex).id, when
        declares = {"echo": timing.as_options(when) if when else {}}
        Worker.objects.filter(id=self.id).update(declares=declares, declares_digest=self.id[:12])
        self.declare()

    def declare(self):
        assert declared_schedules.declare(
            {"echo": self.when} if self.when else {}, [] if self.when else ["echo"], self.id
        )

    def replaced_by(self, when):
        Worker.objects.filter(id=self.id).delete()
        return Release(when)


def rows():
    return list(schedule_rows.current())


def timings():
    return [row.timing for row in rows()]


@pytest.mark.parametrize(("before", "after"), [(YEARLY, HOURLY), (HOURLY, YEARLY)])
def test_a_deploy_between_cron_and_every_leaves_one_row_and_no_stale_tick(database, before, after):
    old, new = Release(before), Release(after)
    old.declare()
    assert timings() == [before]
    Schedule.objects.update(next_at=ago(60), last_job_id=5)
    stale = Tick(rows()[0], echo.prepare())
    Worker.objects.filter(id=old.id).delete()
    new.declare()
    assert (timings(), rows()[0].last_job_id) == ([after], 5)
    assert (ticks.fire([stale], "ann"), ticks.any_due()) == ([], False)
    assert Audit.objects.latest("id").note == f"From {before} to {after}."
    new.replaced_by(None)
    assert rows() == []


def test_a_pause_survives_deploys(database):
    release = Release(YEARLY)
    schedule_rows.pause("echo", stored=False, actor="ana")
    for when in (Cron("@daily", "UTC"), HOURLY, None, YEARLY):
        release = release.replaced_by(when)
        assert [(row.next_at, row.paused_by) for row in rows()] == [(None, "ana")] * bool(when)

    schedule_rows.resume("echo", stored=False)
    assert (rows()[0].next_at.year, Job.objects.count()) == (db.now().year + 1, 0)


def test_a_schedule_that_no_live_worker_has_declared_for_an_hour_is_retired(database):
    def without_the_task():
        assert declared_schedules.declare({}, [], renamed)

    def an_hour_later():
        Schedule.objects.filter(stored=False).exclude(undeclared_at=None).update(undeclared_at=ago(3601))
        without_the_task()

    old, renamed = Release(HOURLY), Puppet().id
    Worker.objects.filter(id=renamed).update(declares={}, declares_digest="renamed")
    without_the_task(), an_hour_later()
    assert len(rows()) == 1, "a live worker declares it"

    Worker.objects.filter(id=old.id).delete()
    without_the_task(), without_the_task()
    assert len(rows()) == 1, "the hour is not over"
    rolled_back = Release(HOURLY)
    assert rows()[0].undeclared_at is None

    Worker.objects.filter(id=rolled_back.id).delete()
    without_the_task(), an_hour_later()
    assert rows() == []
    assert "No live worker has declared it for an hour" in Audit.objects.get(action="schedule_retired").note
