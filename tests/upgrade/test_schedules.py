import pytest

import queueops
from queueops.fields import to_micros
from queueops.models import Job, Schedule, StoredSchedule
from queueops.models.schedules import NEVER
from queueops.store import schedules
from tests.store.puppet import ago
from tests.support.waiting import wait_until

pytestmark = pytest.mark.ci


@pytest.mark.releases("0.1.0")
def test_a_releases_worker_obeys_a_pause_and_leaves_stored_schedules_alone(database, old, new):
    old.manage("runworker", "--burst")
    new.manage("migrate")
    queueops.schedule("stored", queueops.get_task("yearly").prepare(), cron="@daily")
    for table in (Schedule, StoredSchedule):
        assert table.objects.update(next_at=ago(1))
    schedules.pause("yearly", stored=False)
    old.manage("runworker", "--burst")
    assert (Job.objects.count(), to_micros(Schedule.objects.get().next_at)) == (0, NEVER)

    schedules.resume("yearly", stored=False)
    Schedule.objects.update(next_at=ago(1))
    old.start_worker()
    wait_until(Job.objects.filter(state="completed").exists)
    assert (Job.objects.count(), StoredSchedule.objects.get().last_at) == (1, None)
