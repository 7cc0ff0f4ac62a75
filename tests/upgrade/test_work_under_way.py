"""Workflows, batches, lines, rates, keys and stored schedules that a release began, carried on by this checkout."""

from collections import Counter

import pytest

import queueops
from queueops.models import Batch, Job, Schedule, StoredSchedule
from tests.store.puppet import ago
from tests.support.releases import RELEASES
from tests.support.waiting import wait_until
from tests.upgrade.backups import back_up, restore
from tests.upgrade.history import assert_pages_open, kill
from tests.upgrade.rows import as_released, layout, snapshot, state, wait_for_states

pytestmark = [pytest.mark.ci, pytest.mark.releases(*list(RELEASES)[1:])]

STATES = {
    "gathering": "scheduled suspended",
    "receiving": "scheduled suspended",
    "sleeping": "scheduled suspended",
    "dead of a child": "dead batch_failed",
    "then": "scheduled suspended",
    "head": "dead error",
    "in line": "blocked",
    "within its rate": "completed",
    "over its rate": "blocked",
    "unique": "ready",
    "keyed": "completed",
}
FILLED = [
    "batch",
    "member",
    "place",
    "rateuse",
    "uniquevalue",
    "deadline",
    "storedschedule",
    "schedulepause",
    "intervalschedule",
    "recheck",
    "key",
    "step",
]
QUEUES = ["--queues", "default,mail"]


def begin_work(old):
    worker = old.start_worker(*QUEUES)
    ids = old.script("work_under_way")
    wait_for_states(ids, STATES)
    old.script("pause_schedules")
    wait_until(lambda: not Job.objects.filter(queue="default", state__in=["ready", "running"]).exists())
    kill(worker)
    return ids


def test_the_work_that_a_release_began_goes_on_after_migrate(database, old, new, board):
    ids = begin_work(old)
    released = layout()
    before = snapshot(released)
    assert [table for table in FILLED if not before[f"queueops_{table}"]] == []

    new.manage("migrate")
    assert as_released(released) == before
    assert_pages_open([*ids.values()], Batch.objects.values_list("id", flat=True))
    assert new.script("enqueue", ["reindex", {}, {"args": [5]}]) == [ids["unique"]]
    new.start_worker(*QUEUES)
    board.open("stock")
    queueops.requeue(ids["head"])
    queueops.requeue(Job.objects.get(task="pick", state="dead").id)
    finish_work(ids, old, new, board)


def test_the_work_in_a_releases_backup_goes_on_once_it_is_requeued(
    database, old, new, board, switch_database, tmp_path
):
    ids = begin_work(old)
    back_up(old, tmp_path / "backup")
    switch_database()
    restore(new, tmp_path / "backup")
    assert {state(job_id) for job_id in ids.values()} == {"completed", "quarantined restored"}

    board.open("stock")
    new.manage("queueops", "requeue", "--restored")
    new.start_worker(*QUEUES)
    wait_for_states(ids, {"sleeping": "suspended"})
    finish_work(ids, old, new, board)


def finish_work(ids, old, new, board):
    queueops.resume("mail")
    queueops.send(ids["receiving"], "approval", "finance")
    queueops.run_now(ids["sleeping"])
    wait_for_states(ids, dict.fromkeys(STATES, "completed") | {"over its rate": "blocked"})

    results = {name: Job.objects.get(id=job_id).result for name, job_id in ids.items()}
    assert results["gathering"] == [old.name, old.name, [old.name, new.name], "ana", new.name]
    assert results["receiving"] == [old.name, old.name, [], "finance", new.name]
    assert results["sleeping"] == [old.name, old.name, [], "ana", new.name]
    assert results["dead of a child"] == [old.name, old.name, [new.name], "ana", new.name]
    assert results["then"] == [old.name, new.name]

    keyed = {"key": "invoice:42", "meta": {"tenant": "acme"}}
    by_position, by_keyword = ["invoice", {}, keyed | {"args": [42]}], ["invoice", {"number": 42}, keyed]
    assert new.script("enqueue", by_position, by_keyword) == [ids["keyed"]] * 2
    for_another_tenant = new.start_script("enqueue", ["invoice", {"number": 42}, keyed | {"meta": {"tenant": "zeta"}}])
    assert for_another_tenant.wait() == 1 and "IdempotencyConflict" in for_another_tenant.output

    paused = {
        (row.name, row.pause_reason, row.next_at, row.removed) for row in Schedule.objects.filter(paused_by="ana")
    }
    assert paused == {("on hold", "audit", None, False), ("yearly", "audit", None, False)}
    assert StoredSchedule.objects.filter(paused_at=None).update(next_at=ago(1)) == 2
    wait_until(lambda: Job.objects.filter(task="invoice", state="completed").count() == 3)

    effects = [what for what, _ in board.notes("effects")]
    assert set(Counter(effects).values()) == {1}
    assert effects.index("notify first") < effects.index("notify second")
    assert {"apology", "reindex 5", "invoice 7", "invoice 90"} <= set(effects)
