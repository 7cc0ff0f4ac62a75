"""The upgrade to this checkout needs the workers stopped, and an earlier release can do no harm after it."""

import pytest

from queueops.models import Job, Worker
from tests.store.puppet import ago
from tests.support.waiting import wait_until
from tests.upgrade.history import kill
from tests.upgrade.rows import kinds, layout, snapshot, wait_for_states

pytestmark = pytest.mark.ci


def test_migrate_refuses_while_a_releases_worker_runs_and_goes_on_once_that_is_killed(database, old, new, board):
    worker = old.start_worker()
    ids = {"held": old.script("enqueue", ["sync", {"customer": 1, "gate": "held"}, {}])[0]}
    board.wait_for("held")
    before = layout()

    refused = new.python("-m", "django", "migrate")
    assert (refused.wait(), layout()) == (1, before)
    assert "Stop every worker" in refused.output and f":{worker.pid}:" in refused.output
    assert "Traceback" not in refused.output

    worker.freeze()
    Worker.objects.update(expires_at=ago(60))
    refused = new.python("-m", "django", "migrate")
    assert refused.wait() == 1 and "still exists" in refused.output

    kill(worker)
    new.manage("migrate")
    board.open("held")
    new.start_worker()
    wait_for_states(ids, {"held": "completed"})
    assert kinds(ids["held"]) == ["enqueued", "claimed", "recovered", "claimed", "completed"]


def test_a_releases_processes_fail_on_the_new_schema_and_change_nothing(database, old, new):
    new.manage("migrate")
    new.manage("runworker", "--burst")
    new.script("enqueue", ["echo", {}, {}], ["sync", {"customer": 1}, {}])
    before = snapshot(layout())

    for request in (["echo", {}, {}], ["sync", {"customer": 1}, {"key": "k"}]):
        enqueuer = old.start_script("enqueue", request)
        assert enqueuer.wait() == 1 and "django.db.utils." in enqueuer.output
    cancel = old.python("-m", "django", "queueops", "cancel", Job.objects.earliest("id").id)
    assert cancel.wait() != 0
    worker = old.python("-m", "django", "runworker")
    wait_until(lambda: worker.output.count("Database trouble") >= 4 or not worker.running)
    worker.kill()

    assert snapshot(layout()) == before
