from django.db import transaction

from queueops.models import Audit, Job, Schedule
from queueops.rules.schedules.cron import Cron
from queueops.store import db
from queueops.store.schedules import declared_schedules, ticks
from queueops.store.schedules.ticks import Tick
from queueops.store.upkeep import prune
from tests.store.puppet import Puppet, ago, at_once
from tests.support.shop.tasks import echo

YEARLY = Cron("@yearly", "UTC")
YEAR = 366 * 86400


def fire_what_is_due():
    return ticks.fire([Tick(schedule, echo.prepare()) for schedule in ticks.due()], "ann")


def test_a_new_or_changed_schedule_does_not_fire_for_the_past(database):
    declared_schedules.declare({"echo": Cron("@monthly", "UTC")})
    assert fire_what_is_due() == []
    Schedule.objects.update(next_at=ago(60))
    declared_schedules.declare({"echo": YEARLY})
    assert fire_what_is_due() == []


def test_after_downtime_the_missed_ticks_make_one_job_and_pruning_does_not_refire_it(database):
    declared_schedules.declare({"echo": YEARLY})
    Schedule.objects.update(next_at=ago(3 * YEAR))
    declared_schedules.declare({"echo": YEARLY})  # As a worker does when it starts again.
    assert len(fire_what_is_due()) == 1
    Puppet().work()
    assert (sum(prune.prune(0)), fire_what_is_due()) == (1, [])
    assert Schedule.objects.get().next_at > db.now()


def test_workers_that_tick_at_once_make_one_job(database):
    assert at_once(*[lambda: declared_schedules.declare({"echo": YEARLY})] * 3) == [True] * 3
    assert Audit.objects.filter(action="schedule_added").count() == 1
    Schedule.objects.update(next_at=ago(1))
    (schedule,) = ticks.due()
    fired = at_once(*[lambda: ticks.fire([Tick(schedule, echo.prepare())], "ann")] * 4)
    assert (sorted(map(len, fired)), Job.objects.count()) == ([0, 0, 0, 1], 1)


def test_the_cursor_moves_only_together_with_its_job(database):
    declared_schedules.declare({"echo": YEARLY})
    Schedule.objects.update(next_at=ago(1))
    with transaction.atomic():
        fire_what_is_due()
        transaction.set_rollback(True)
    assert (len(fire_what_is_due()), Job.objects.count()) == (1, 1)


def test_a_worker_drops_only_schedules_that_it_knows_to_be_removed(database):
    declared_schedules.declare({"echo": YEARLY, "another.service": YEARLY})
    declared_schedules.declare({}, without=["echo"])
    assert Schedule.objects.get().task == "another.service"
