"""`isolate=True`, and handlers on the main thread."""

import pytest

from queueops import InvalidJob, task
from queueops.models import Job
from tests.integrations import library
from tests.isolation import neighbours
from tests.support.jobs import kinds, reaches, where
from tests.support.shop.tasks import echo
from tests.worker import handlers


@pytest.mark.slow_on_servers
def test_an_isolated_job_neither_harms_nor_suffers(database, workers, board):
    neighbour, safe = handlers.wait.using(max_attempts=1).enqueue(), neighbours.isolated.enqueue("later")
    workers.start()
    board.wait_for("started")
    reaches(neighbours.crash_in_isolation.enqueue(), "dead", reason="crashed")
    board.open("go")
    reaches(neighbour, "completed")

    board.wait_for("isolated")
    reaches(handlers.die.using(max_attempts=1).enqueue("exit"), "dead", reason="crashed")
    board.open("later")
    reaches(safe, "completed")
    assert safe.events.get(kind="claimed").note == "It runs alone, because it is declared with isolate=True."


@pytest.mark.slow
def test_isolated_jobs_that_wait_for_an_executor_stay_ready_and_let_others_pass(database, workers, board, admin_client):
    jobs = [neighbours.isolated.enqueue("go") for _ in range(6)]
    worker = workers.start("--concurrency", 6)
    board.wait_for("isolated", 4)
    reaches(echo.enqueue(), "completed")
    assert [kinds(job) for job in jobs[4:]] == [["enqueued"]] * 2
    assert "Waiting for an executor of its own" in admin_client.get(f"/queue/jobs/{jobs[5].id}/").text
    assert len(worker.registration().executors) == 5

    board.open("go")
    assert len({reaches(job, "completed").result for job in jobs}) == 6


@pytest.mark.slow
def test_a_burst_does_not_end_while_isolated_jobs_wait_for_executors(sqlite, workers):
    for _ in range(6):
        neighbours.slow_to_exit.enqueue()
    workers.burst()
    assert set(Job.objects.values_list("state", flat=True)) == {"completed"}


@pytest.mark.slow
def test_a_django_tasks_backend_can_isolate_its_jobs(sqlite, workers, settings):
    tasks = settings.TASKS = {"default": {"BACKEND": "queueops.backend.Backend", "OPTIONS": {"isolate": True}}}
    job = Job.objects.get(id=library.add.enqueue(1).id)
    workers.burst(settings={"TASKS": tasks})
    assert (where(job), "isolate=True" in job.events.get(kind="claimed").note) == ("completed", True)


def test_with_one_slot_a_handler_may_set_signal_handlers_and_the_next_finds_none(sqlite, workers):
    jobs = [neighbours.set_an_alarm.enqueue() for _ in range(2)]
    workers.burst("--concurrency", 1)
    assert [reaches(job, "completed").result for job in jobs] == [True, True]


@pytest.mark.slow
def test_with_one_slot_the_abort_is_raised_inside_a_handler_before_it_is_killed(sqlite, workers, board):
    job, after = neighbours.hang_with_a_finally.enqueue(), echo.enqueue()
    workers.burst("--concurrency", 1)
    assert (where(job), board.notes("cleaned up"), where(after)) == ("dead timeout", [None], "completed")
    assert "time.sleep(600)" in job.events.last().detail


def test_isolate_takes_only_true_or_false():
    with pytest.raises(InvalidJob, match="isolate must be True or False, not 'no'"):
        task(isolate="no")(print)
