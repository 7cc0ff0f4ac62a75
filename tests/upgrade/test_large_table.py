import pytest

from queueops.models import Event, Job
from tests.upgrade.large import fill, migrate_under_a_worker
from tests.upgrade.rows import kinds

pytestmark = pytest.mark.ci


@pytest.mark.releases("0.1.0")  # From there, every migration runs.
def test_migrating_a_million_jobs_costs_a_running_worker_no_lease(database, old, new):
    fill(old, 1_000_000)
    assert (Job.objects.count(), Event.objects.count()) == (1_000_000, 2_600_000)
    migrated = migrate_under_a_worker(old, new)
    assert kinds(migrated.held) == ["enqueued", "claimed", "completed"]
    assert set(kinds(migrated.pulse)) == {"enqueued", "claimed", "snoozed", "completed"}
