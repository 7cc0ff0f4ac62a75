"""A database that a release wrote, opened by this checkout."""

import pytest
from django.urls import reverse

import queueops
from queueops.models import Job, Schedule
from tests.support.waiting import wait_until
from tests.upgrade.history import AWKWARD, STATES, assert_pages_open, assert_resumed, write_history
from tests.upgrade.rows import as_released, layout, snapshot, wait_for_states

pytestmark = pytest.mark.ci

# test_work_under_way.py fills the tables that came after the first release.
FILLED = ["job", "event", "key", "step", "log", "cause", "rollup", "worker", "pause", "schedule", "audit"]


def test_what_a_release_wrote_is_whole_after_migrate_and_its_waiting_jobs_finish(database, old, new, board):
    ids = write_history(old)
    released = layout()
    before = snapshot(released)
    assert [table for table in FILLED if not before[f"queueops_{table}"]] == []

    new.manage("migrate")
    assert as_released(released) == before
    assert_pages_say(ids)
    assert all(queueops.get_job(job.public_id) == job for job in Job.objects.all())
    keyed = {"args": [AWKWARD], "key": "order:Zoë ", "priority": 7}
    assert new.script("enqueue", ["echo", {}, keyed]) == [ids["completed"]]

    board.open("held")
    board.open("stock")
    new.start_worker("--queues", "default,mail")
    recovered = dict.fromkeys(["between steps", "holding a limit", "blocked"], "completed")
    wait_for_states(ids, STATES | recovered | {"inside a step": "quarantined uncertain"})

    queueops.resume("mail")
    queueops.run_now(ids["future"])
    queueops.run_now(ids["retrying"])
    queueops.requeue(ids["dead"])
    queueops.requeue(ids["inside a step"], happened=True, result="sent")
    left_alone = ["refused", "cancelled", "framework dead", "unknown to its enqueuer"]
    wait_for_states(ids, {name: STATES[name] if name in left_alone else "completed" for name in STATES})
    assert_resumed(ids, old, new)
    framework = [ids[f"framework {name}"] for name in ("completed", "paused", "dead")]
    assert new.script("framework_results", *framework) == [0.25, 0.75, ["builtins.ZeroDivisionError"]]

    Schedule.objects.update(next_at=Job.objects.get(id=ids["completed"]).enqueued_at)
    wait_until(lambda: Job.objects.filter(task="yearly", state="completed").exists())


def assert_pages_say(ids):
    texts = assert_pages_open(ids.values())
    for text, page in {
        "out of stock": reverse("queueops:dead"),
        "provider outage": reverse("queueops:queues"),
        "duplicate order": reverse("queueops:audit"),
        "Europe/Paris": reverse("queueops:schedules"),
        "Echoing": reverse("queueops:job", args=[ids["completed"]]),
    }.items():
        assert text in texts[page]
