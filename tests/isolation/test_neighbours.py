"""What a job that hangs, crashes or blocks the event loop does to the jobs beside it."""

from datetime import timedelta

import psutil
import pytest

import queueops
from queueops.models import Job
from queueops.store import db
from tests.crash.history import check_every_history
from tests.isolation import neighbours
from tests.support.jobs import fresh, kinds, reaches, where
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until
from tests.support.workers import stop_tree
from tests.worker import handlers


def claim_notes(job):
    return list(job.events.filter(kind="claimed").values_list("note", flat=True))


@pytest.mark.slow
def test_the_kill_of_a_hung_job_waits_for_neighbours_that_cannot_be_repeated_and_costs_others_nothing(
    database, workers, board
):
    only_attempt = handlers.wait.using(max_attempts=1).enqueue("only")
    irreplaceable = {"only": only_attempt, "careful": neighbours.wait_carefully.enqueue()}
    irreplaceable["step"] = neighbours.wait_in_a_step.enqueue()
    ordinary, culprit = handlers.wait.using(max_attempts=2).enqueue(), neighbours.hang_once.enqueue()
    worker = workers.start(SHUTDOWN_GRACE=0)
    wait_until(lambda: f"job {culprit.id} {culprit.task} will not stop" in worker.output)

    gates = list(irreplaceable)
    last = ["sqlite", "postgresql"].index(database.name) if database.name in ("sqlite", "postgresql") else 2
    for gate in [*gates[last + 1 :], *gates[: last + 1]]:  # On each database, another is the last to hold the kill up.
        for _ in range(3):
            reaches(echo.enqueue(), "completed")
        assert where(culprit) == "running"
        board.open(gate)
        assert reaches(irreplaceable[gate], "completed").attempts == 1

    elsewhere = board.wait_for("started", 5)[-1]
    assert reaches(culprit, "completed").result != elsewhere
    assert claim_notes(culprit) == ["", "It runs alone, because it has had to be killed."]
    board.open("go")
    assert reaches(ordinary, "completed").attempts == 1
    assert f"Killed along with job {culprit.id}" in ordinary.events.get(kind="given_back").note
    check_every_history()


@pytest.mark.slow
def test_a_crowd_of_suspects_is_tried_in_a_few_executors(sqlite, workers, board):
    crowd = [neighbours.stand_in_a_crowd.enqueue() for _ in range(12)]
    culprit = neighbours.crash_in_a_crowd.enqueue(len(crowd))
    workers.burst("--concurrency", 100, BACKOFF_BASE=0)
    assert ({where(job) for job in crowd}, where(culprit)) == ({"completed"}, "dead crashed")
    assert max(board.notes("executors")) <= 5


@pytest.mark.slow
@pytest.mark.parametrize("max_attempts", [2, 4])
def test_a_job_that_kills_whole_workers_takes_no_neighbour_to_the_dead_letters(sqlite, workers, max_attempts):
    innocent = neighbours.outlast_the_culprit.using(max_attempts=max_attempts).enqueue()
    culprit = neighbours.kill_the_worker.enqueue()
    while Job.objects.exclude(state__in=["dead", "completed"]).exists():
        workers.start("--burst", BACKOFF_BASE=0).wait()
    assert (where(innocent), where(culprit), fresh(culprit).attempts) == ("completed", "dead crashed", 4)


@pytest.mark.slow
def test_a_job_in_a_recycled_executor_still_takes_its_slot(sqlite, workers, board):
    first, second = (neighbours.hoard_and_wait.enqueue(100) for _ in range(2))
    worker = workers.start("--concurrency", 1, "--max-memory", 120, HEARTBEAT=0.2)
    wait_until(lambda: len(worker.registration().executors) == 2)
    for _ in range(15):  # Time enough for the replacement to be ready, and to claim.
        beat = worker.registration().heartbeat_at
        wait_until(lambda beat=beat: worker.registration().heartbeat_at > beat)
    assert (where(first), where(second)) == ("running", "ready")
    board.open("go")
    reaches(second, "completed")


def test_a_job_that_blocks_the_event_loop_is_named_and_its_neighbour_is_not_blamed(sqlite, workers, board):
    neighbour, blocker = neighbours.quick_but_for_the_block.enqueue(), neighbours.block_the_loop.enqueue("go")
    worker = workers.start()
    wait_until(lambda: f"Job {blocker.id} {blocker.task} is blocking the event loop" in worker.output)
    board.open("elsewhere")
    reaches(handlers.await_gate.enqueue("elsewhere"), "completed")
    alone = reaches(neighbours.block_the_loop.enqueue("elsewhere"), "completed")  # By now the timeout is long past.
    assert claim_notes(alone) == ["It runs alone, because a recent job of its task blocked the event loop."]

    board.open("go")
    assert reaches(neighbour, "completed").result == reaches(blocker, "completed").result != alone.result
    assert f": job {blocker.id} ({blocker.task}) blocked the event loop" in neighbour.events.last().note
    assert "blocked the event loop" in (note := blocker.events.last().note)
    assert "neighbours.py:" in note


@pytest.mark.slow
def test_a_task_that_has_blocked_the_loop_shares_executors_again_once_three_of_its_jobs_have_behaved(
    sqlite, workers, board
):
    board.note("started")
    blocker = neighbours.block_the_loop.enqueue("go")
    worker = workers.start()
    wait_until(lambda: "is blocking the event loop" in worker.output)
    board.open("go")
    reaches(blocker, "completed")
    jobs = [reaches(neighbours.block_the_loop.enqueue("go"), "completed") for _ in range(4)]
    assert [claim_notes(job) != [""] for job in jobs] == [True, True, True, False]


@pytest.mark.slow
def test_a_job_that_blocks_the_event_loop_for_ever_is_killed_all_the_same(sqlite, workers):
    neighbour = neighbours.quick_but_for_the_block.using(max_attempts=2).enqueue()
    only_attempt, blocker = neighbours.quick_but_for_the_block.enqueue(), neighbours.block_for_ever.enqueue()
    workers.start(SHUTDOWN_GRACE=0)
    assert reaches(blocker, "dead", reason="timeout").precaution == "blocked_loop"
    reaches(only_attempt, "dead", reason="interrupted")
    wait_until(lambda: kinds(neighbour)[:3] == ["enqueued", "claimed", "given_back"])


@pytest.mark.slow
def test_a_held_up_neighbour_is_not_blamed_if_the_kill_comes_before_it_is_given_more_time(sqlite, workers):
    neighbour, blocker = neighbours.leave_its_timeout_unanswered.enqueue(), neighbours.block_for_ever.enqueue()
    workers.start(SHUTDOWN_GRACE=0)
    assert (reaches(blocker, "dead").reason, reaches(neighbour, "dead").reason) == ("timeout", "interrupted")
    assert f"Killed along with job {blocker.id}" in neighbour.events.last().note
    assert fresh(neighbour).precaution == "bystander"


@pytest.mark.slow
@pytest.mark.parametrize("jam", [neighbours.hold_the_gil_for_ever, neighbours.block_for_ever], ids=["gil", "loop"])
def test_a_kill_does_not_wait_for_a_neighbour_that_the_culprit_has_brought_to_a_standstill(sqlite, workers, jam):
    neighbour, culprit = neighbours.wait_for_ever.enqueue(), jam.enqueue()
    workers.start(SHUTDOWN_GRACE=0, LEASE=4, HEARTBEAT=0.3)
    reaches(culprit, "dead", reason="timeout")
    assert f"Killed along with job {culprit.id}" in reaches(neighbour, "dead").events.last().note
    assert ("holds the GIL" in culprit.logs.get().text) == (jam is neighbours.hold_the_gil_for_ever)


@pytest.mark.slow
def test_it_does_wait_for_one_that_is_moving_and_says_so(sqlite, workers, board):
    neighbour, culprit = neighbours.wait_for_ever.enqueue(), neighbours.hang_once.enqueue()
    workers.start(SHUTDOWN_GRACE=0, LEASE=4, HEARTBEAT=0.3)
    assert f"which cannot start again: {neighbour.id}." in wait_until(culprit.logs.first).text
    wait_until(lambda: db.now() > fresh(culprit).started_at + timedelta(seconds=13))  # well past twice the lease
    assert (where(neighbour), kinds(culprit)) == ("running", ["enqueued", "claimed"])


@pytest.mark.slow
def test_a_task_that_a_finished_job_left_behind_costs_its_neighbour_no_timeout(sqlite, workers, board):
    culprit = neighbours.leave_a_blocker_behind.enqueue("go")
    workers.start()
    reaches(culprit, "completed")
    board.open("ended")
    neighbour = reaches(neighbours.quick_but_for_the_block.enqueue(), "running")
    wait_until(lambda: db.now() > neighbour.started_at + timedelta(seconds=3))
    board.open("go")
    assert f"a task left behind by job {culprit.id}" in reaches(neighbour, "completed").events.last().note


@pytest.mark.slow
def test_and_is_killed_if_it_blocks_the_loop_for_ever(sqlite, workers, board):
    culprit = neighbours.leave_a_blocker_behind.enqueue("never")
    workers.start(LEASE=4, HEARTBEAT=0.3)
    reaches(culprit, "completed")
    board.open("ended")
    neighbour = neighbours.quick_but_for_the_block.using(max_attempts=2).enqueue()
    assert f"job {culprit.id} had left behind" in wait_until(neighbour.events.filter(kind="given_back").first).note


@pytest.mark.slow
def test_many_short_blocks_of_the_loop_count_as_one_long_one(sqlite, workers, board):
    blocker, neighbour = neighbours.block_the_loop_in_short_stretches.enqueue(), neighbours.await_often.enqueue()
    worker = workers.start()
    assert f"job {blocker.id}" in reaches(neighbour, "completed").events.last().note
    wait_until(lambda: f"Job {blocker.id} {blocker.task} is blocking the event loop" in worker.output)


def test_a_job_that_tidies_up_the_event_loop_reaches_only_what_is_its_own(sqlite, workers, board):
    neighbour, tidy = neighbours.wait_for_ever.enqueue(), neighbours.cancel_all_tasks.enqueue()
    workers.start()
    refusals, own_was_cancelled = reaches(tidy, "completed").result
    assert own_was_cancelled and "Jobs share their event loop" in refusals[0]
    assert "asyncio.TaskGroup" in reaches(neighbours.await_all_tasks.enqueue(), "dead").error
    reaches(neighbours.use_a_thread.enqueue(), "completed")
    assert where(neighbour) == "running"


def test_a_job_can_give_up_on_a_task_that_another_has_started(sqlite, workers, board):
    neighbours.share_a_task.enqueue()
    workers.start()
    board.wait_for("started")
    assert "TimeoutError" in reaches(neighbours.give_up_on_the_shared_task.enqueue(), "dead").error


@pytest.mark.slow
def test_a_large_batch_reaches_its_handlers_in_time(sqlite, workers):
    queueops.enqueue_many(neighbours.measure.prepare("x" * 1_000_000) for _ in range(100))
    workers.burst("--concurrency", 100, BACKOFF_BASE=0)
    assert Job.objects.filter(state="completed").count() == 100


@pytest.mark.slow
def test_the_clock_starts_with_the_handler(sqlite, workers):
    workers.start(tasks=["tests.isolation.patient"])
    executor = psutil.Process(reaches(handlers.leak.enqueue(0), "completed").result)
    stop_tree(executor)
    job = reaches(neighbours.measure.enqueue("late"), "running")
    wait_until(lambda: db.now() > job.started_at + timedelta(seconds=job.timeout + 0.5))
    executor.resume()
    assert reaches(job, "completed").attempts == 1
