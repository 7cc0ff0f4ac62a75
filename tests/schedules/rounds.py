"""A worker's rounds of ticking, made in the test's own thread."""

from queueops.models import StoredSchedule
from queueops.worker.chores.schedules import Scheduler
from tests.store.puppet import ago


def overdue(seconds=1, **only):
    assert StoredSchedule.objects.filter(**only).update(next_at=ago(seconds))


def one_round():
    scheduler = Scheduler(lambda: "")
    scheduler._timings = {}  # Other test modules declare schedules of their own.
    scheduler._without = set()
    return list(scheduler.round())
