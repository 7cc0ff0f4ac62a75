"""A release's processes on this checkout's schema, and beside its workers."""

from collections import Counter

import pytest

from queueops.models import Event, Job, Worker
from tests.support.waiting import wait_until
from tests.upgrade.rows import kinds, wait_for_states
from tests.upgrade.versions import succeeded

pytestmark = pytest.mark.ci

ROUNDS = 25  # Of the enqueuer, in each stage. PostgreSQL's driver has prepared its statements by then.


def test_a_releases_worker_and_enqueuer_run_through_migrate_and_then_beside_a_new_worker(database, old, new, board):
    def more_rounds():
        goal = len(board.notes("enqueued")) + ROUNDS
        wait_until(lambda: len(board.notes("enqueued")) >= goal or not enqueuer.running)
        assert enqueuer.running, enqueuer.output

    workers = [old.start_worker("--concurrency", 2)]
    enqueuer = old.start_script("enqueue_until", "enough")
    more_rounds()
    new.manage("migrate")
    more_rounds()
    workers.append(new.start_worker("--concurrency", 2))
    wait_until(lambda: all(new.name in {note[-1] for note in board.notes(topic)} for topic in ("runs", "steps")))
    beside = len(board.notes("runs"))
    wait_until(lambda: old.name in {version for _, version in board.notes("runs")[beside:]})
    more_rounds()
    board.open("enough")
    succeeded(enqueuer)
    wait_until(lambda: not Job.objects.exclude(state="completed").exists())

    rounds = board.notes("enqueued")
    assert Counter(job_id for job_id, _ in board.notes("runs")) == {
        job_id: 1 for echo, _, *syncs in rounds for job_id in (echo, *syncs)
    }
    assert Counter((job_id, step) for job_id, step, _ in board.notes("steps")) == {
        (pay, step): 1 for _, pay, *_ in rounds for step in ("charge", "mail")
    }
    assert [edge for _, edge in board.notes("syncs")] == ["start", "end"] * 2 * len(rounds)
    assert Job.objects.count() == Event.objects.filter(kind="claimed").count() == 4 * len(rounds)
    assert [worker.stop() for worker in workers] == [0, 0]
    assert [line for worker in workers for line in worker.output.splitlines() if " ERROR " in line] == []


def test_a_limit_that_one_version_holds_blocks_the_other_until_it_is_free(database, old, new, board):
    new.manage("migrate")
    old.start_worker("--queues", old.name)
    new.start_worker("--queues", new.name)
    for holder, other in [(old, new), (new, old)]:
        gate = f"held by {holder.name}"
        holder.script("enqueue", ["sync", {"customer": 1, "gate": gate}, {"queue_name": holder.name}])
        board.wait_for(gate)
        [second] = other.script("enqueue", ["sync", {"customer": 1}, {"queue_name": other.name}])
        wait_for_states({"second": second}, {"second": "blocked"})
        board.open(gate)
        wait_for_states({"second": second}, {"second": "completed"})
        assert Job.objects.get(id=second).result == other.name
    assert [edge for _, edge in board.notes("syncs")] == ["start", "end"] * 4


def test_each_version_recovers_the_jobs_of_the_others_killed_worker(database, old, new, board):
    new.manage("migrate")
    worker = old.start_worker()
    for victim, survivor in [(old, new), (new, old)]:
        gate = f"held by {victim.name}"
        jobs = {
            "between steps": ["pay", {"wait": "between", "gate": gate}, {}],
            "inside a step": ["pay", {"wait": "inside", "gate": gate}, {}],
            "holding a limit": ["sync", {"customer": 1, "gate": gate}, {}],
            "blocked": ["sync", {"customer": 1}, {}],
        }
        ids = dict(zip(jobs, victim.script("enqueue", *jobs.values()), strict=True))
        board.wait_for(gate, 3)
        wait_for_states(ids, {"blocked": "blocked"})
        successor = survivor.start_worker()
        worker.kill()
        board.open(gate)

        wait_for_states(ids, dict.fromkeys(jobs, "completed") | {"inside a step": "quarantined uncertain"})
        assert "recovered" in kinds(ids["between steps"])
        steps = [[step, version] for job_id, step, version in board.notes("steps") if job_id == ids["between steps"]]
        assert steps == [["charge", victim.name], ["mail", survivor.name]]
        assert Job.objects.get(id=ids["between steps"]).result == [{"step": step, "by": by} for step, by in steps]
        wait_until(lambda: Worker.objects.count() == 1)
        worker = successor
