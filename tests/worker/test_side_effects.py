import contextlib
from collections import Counter

import pytest

import queueops
from queueops.models import Job
from tests.store.puppet import ago
from tests.support.jobs import fresh, kinds, reaches, where
from tests.support.shop.models import Entry
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until
from tests.worker import handlers, step_handlers

pytestmark = pytest.mark.slow_on_servers

STEPS = [step_handlers.__name__]


def test_a_step_runs_at_most_once_however_its_handler_behaves(database, workers, board):
    expected = {  # Where the job ends, how often it charged, and what its error says.
        "fail_after_a_step": ("completed", 1, ""),
        "fail_harmlessly_inside_a_step": ("completed", 1, ""),
        "fail_inside_a_step": ("quarantined uncertain", 1, "no answer"),
        "hide_a_failure_inside_a_step": ("quarantined uncertain", 1, "no answer"),
        "overrun_inside_a_step": ("quarantined uncertain", 1, "timeout"),
        "return_while_a_thread_is_inside_a_step": ("quarantined uncertain", 1, "'charge' started and did not finish"),
        "return_a_set_from_a_step": ("quarantined bad_result", 1, "happened"),
        "use_a_name_twice": ("dead error", 1, "used twice"),
        "step_in_an_atomic_task": ("dead error", 0, "atomic=True"),
        "roll_back_around_a_step": ("dead error", 0, "inside a transaction"),
    }
    jobs = {name: getattr(step_handlers, name).enqueue() for name in expected}
    workers.start("--concurrency", len(jobs), tasks=STEPS)

    for name, (end, charges, error) in expected.items():
        job = reaches(jobs[name], end.split()[0])
        assert (name, where(job), board.notes("charges").count(job.id)) == (name, end, charges)
        assert error in job.error
    assert fresh(jobs["fail_after_a_step"]).result == ["ch_1"]

    queueops.requeue(jobs["fail_inside_a_step"].id, happened=False)
    queueops.requeue(jobs["hide_a_failure_inside_a_step"].id, happened=True)
    queueops.requeue(jobs["return_a_set_from_a_step"].id)
    reaches(jobs["fail_inside_a_step"], "quarantined")
    done = [reaches(jobs[name], "completed") for name in ("hide_a_failure_inside_a_step", "return_a_set_from_a_step")]
    charges = Counter(board.notes("charges"))
    assert [charges[job.id] for job in (jobs["fail_inside_a_step"], *done)] == [2, 1, 1]


def test_an_attempt_waits_for_a_task_that_its_handler_has_left_inside_a_step(database, workers, board):
    job = step_handlers.leave_a_task_inside_a_step.using(max_attempts=1).enqueue()
    workers.start(tasks=STEPS)
    board.wait_for("raised")
    reaches(echo.enqueue(), "completed")
    assert where(job) == "running"
    board.open("go")
    reaches(job, "dead", reason="error")
    assert (job.steps.get().result_json, board.notes("charges")) == ('"ch_late"', [job.id])


def test_a_thread_that_outlives_its_handler_counts_as_inside_its_step_until_it_reports(database, workers, board):
    job = step_handlers.leave_a_thread_inside_a_step.enqueue()
    workers.start(tasks=STEPS)
    reaches(job, "quarantined", reason="uncertain")
    with pytest.raises(queueops.OwnerMayBeActive):
        queueops.requeue(job.id, happened=False)
    board.open("go")
    assert wait_until(job.events.filter(kind="late_outcome", step="charge").first).detail == '"ch_late"'
    assert (job.steps.get().owner_left, board.notes("charges")) == (True, [job.id])


def test_a_forced_answer_that_the_thread_then_contradicts_charges_once(database, workers, board):
    job = step_handlers.leave_a_thread_inside_a_step.enqueue()
    workers.start(tasks=STEPS)
    reaches(job, "quarantined", reason="uncertain")
    queueops.pause("default")
    queueops.requeue(job.id, happened=False, force=True)
    board.open("go")
    wait_until(job.events.filter(kind="late_outcome", step="charge").first)
    assert where(job) == "quarantined uncertain"
    queueops.requeue(job.id, happened=True)
    queueops.resume("default")
    reaches(job, "completed")
    assert (job.steps.get().result_json, board.notes("charges")) == ('"ch_late"', [job.id])


def test_a_worker_that_lost_its_lease_starts_no_step_and_its_late_result_is_evidence(database, workers, board):
    before, inside = (
        step_handlers.wait_before_a_step.using(max_attempts=1).enqueue(),
        step_handlers.wait_inside_a_step.enqueue(),
    )
    workers.start(tasks=STEPS)
    board.wait_for("started")
    board.wait_for("charges")
    Job.objects.update(lease_expires_at=ago(1))
    board.open("go")

    reaches(before, "dead")
    reaches(inside, "quarantined", reason="uncertain")
    wait_until(lambda: "late_outcome" in kinds(before))
    assert wait_until(inside.events.filter(kind="late_outcome", step="charge").first).detail == '"ch_late"'
    assert board.notes("charges") == [inside.id]


def test_a_frozen_workers_job_is_not_run_again_behind_its_back(database, workers, board):
    job = step_handlers.wait_carefully.enqueue()
    frozen = workers.start(tasks=STEPS)
    board.wait_for("started")
    frozen.freeze()
    Job.objects.update(lease_expires_at=ago(1))
    workers.start(tasks=STEPS)
    reaches(job, "quarantined", reason="uncertain")
    with pytest.raises(queueops.OwnerMayBeActive):
        queueops.requeue(job.id)
    frozen.kill()

    def accepted():
        with contextlib.suppress(queueops.OwnerMayBeActive):
            return queueops.requeue(job.id)

    board.open("go")
    reaches(wait_until(accepted), "completed")


def test_an_atomic_jobs_writes_commit_with_its_completion_or_not_at_all(database, workers, board):
    worker = workers.start(tasks=STEPS)
    reaches(step_handlers.write_then_fail_once.enqueue(), "completed")
    assert Entry.objects.get().text == "attempt 2"
    completed = reaches(step_handlers.fail_after_the_commit.enqueue(), "completed", attempts=1)
    assert "no answer" in wait_until(completed.logs.first).text

    job = step_handlers.write_then_wait.enqueue()
    board.wait_for("written")
    if database.name == "sqlite":  # The job holds the only write lock, so nothing but a crash can come between.
        worker.kill()
        workers.start(tasks=STEPS)
    else:
        Job.objects.filter(id=job.id).update(lease_expires_at=ago(1))
    board.open("go")
    assert kinds(reaches(job, "completed", attempts=2)).count("completed") == 1
    assert [entry.text for entry in Entry.objects.all()] == ["attempt 2"] * 2


@pytest.mark.slow
def test_atomic_jobs_on_sqlite_do_not_starve_the_heartbeat(sqlite, workers, board, settings):
    settings.QUEUEOPS = {"LEASE": 4, "HEARTBEAT": 0.3}
    bystander = handlers.wait.enqueue()
    last = Job(id=queueops.enqueue_many([step_handlers.write_slowly.prepare()] * 18)[-1])
    workers.start(tasks=STEPS, **settings.QUEUEOPS)
    reaches(last, "completed")
    board.open("go")
    assert reaches(bystander, "completed").attempts == 1


def test_an_atomic_jobs_wait_for_the_write_lock_does_not_count_against_its_timeout(sqlite, workers):
    jobs = [step_handlers.hold_the_write_lock.enqueue(), step_handlers.write_next.enqueue()]
    workers.burst(tasks=STEPS)
    assert [where(job) for job in jobs] == ["completed"] * 2


def test_an_atomic_job_whose_process_dies_just_after_the_commit_is_completed_and_not_repeated(database, workers):
    job = step_handlers.die_just_after_the_commit.enqueue()
    output = workers.burst(tasks=STEPS).output
    assert (kinds(job), Entry.objects.count()) == (["enqueued", "claimed", "completed"], 1)
    assert "exited with code 3" in output
