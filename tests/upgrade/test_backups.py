"""A backup that was taken under a release, restored under this checkout as the runbook says."""

import pytest

import queueops
from tests.upgrade.backups import back_up, restore
from tests.upgrade.history import STATES, assert_resumed, write_history
from tests.upgrade.rows import as_released, kinds, layout, snapshot, state, wait_for_states

pytestmark = pytest.mark.ci

FINISHED = {name: where for name, where in STATES.items() if where in ("completed", "cancelled")}
UNFINISHED = STATES.keys() - FINISHED.keys()
SET_BY_RESTORE = dict.fromkeys(["state", "reason", "changed_at", "token", "lease_expires_at", "cause"])


def test_a_releases_backup_restores_whole_and_its_jobs_finish_once_requeued(
    database, old, new, board, switch_database, tmp_path
):
    ids = write_history(old)
    released = layout()
    before = snapshot(released)
    back_up(old, tmp_path / "backup")

    switch_database()
    restore(new, tmp_path / "backup")
    assert {name: state(ids[name]) for name in UNFINISHED} == dict.fromkeys(UNFINISHED, "quarantined restored")
    assert {kinds(ids[name])[-1] for name in UNFINISHED} == {"restored"}
    after = as_released(released)
    assert not after["queueops_worker"]
    assert kept(after, before, ids) == kept(before, before, ids)

    board.open("held")
    board.open("stock")
    new.start_worker("--queues", "default,mail")
    queueops.resume("mail")
    queueops.requeue(ids["inside a step"], happened=True, result="sent", force=True)
    new.manage("queueops", "requeue", "--restored")
    others = {"refused": "quarantined restored", "framework dead": "dead error", "unknown to its enqueuer": "ready"}
    wait_for_states(ids, dict.fromkeys(UNFINISHED, "completed") | FINISHED | others)
    assert_resumed(ids, old, new)
    assert new.script("enqueue", ["echo", {}, {}])[0] > max(ids.values())


def test_a_job_that_was_in_quarantine_before_a_release_restored_it_is_still_left_out_of_a_bulk_requeue(
    database, old, new
):
    refused, waiting = old.script("enqueue", ["refuse", {}, {}], ["echo", {}, {"queue_name": "unserved"}])
    old.manage("runworker", "--burst", "--queues", "default")
    old.manage("queueops", "after-restore", "--yes")
    new.manage("migrate")
    new.manage("queueops", "requeue", "--restored")
    assert (state(refused), state(waiting)) == ("quarantined restored", "ready")


def kept(tables, backup, ids):
    """The part of a snapshot that a restore must not change."""
    tables = {table: dict(rows) for table, rows in tables.items() if table != "queueops_worker"}
    for table in ("queueops_event", "queueops_audit"):  # The restore adds its own.
        tables[table] = {key: row for key, row in tables[table].items() if key in backup[table]}
    for task, row in tables.get("queueops_intervalschedule", {}).items():  # It counts from the restore.
        tables["queueops_intervalschedule"][task] = row | {"next_at": None}
    for name in UNFINISHED:
        tables["queueops_job"][ids[name]] = tables["queueops_job"][ids[name]] | SET_BY_RESTORE
    return tables
