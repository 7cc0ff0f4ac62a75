"""A breaker among real workers."""

import pytest

import queueops
from queueops.models import Breaker, Job
from tests.crash.history import check_every_history
from tests.crash.provider import call
from tests.support.waiting import wait_until

TASKS = ["tests.crash.provider"]


@pytest.mark.slow
def test_a_breaker_outlives_the_worker_that_is_killed_in_its_probe(database, workers, board):
    ids = queueops.enqueue_many(call.prepare() for _ in range(100))
    first = workers.start("--concurrency", 2, tasks=TASKS)
    wait_until(lambda: Job.objects.filter(state="blocked").count() == len(ids))
    board.open("hanging")
    (probe,) = board.wait_for("hung")
    calls = len(board.notes("calls"))

    first.kill()
    board.open("up")
    workers.start(tasks=TASKS)

    wait_until(lambda: Job.objects.filter(state="completed").count() == len(ids))
    assert calls < 15
    assert board.notes("calls")[calls] != probe
    assert Breaker.objects.get().opened_at is None
    check_every_history()
