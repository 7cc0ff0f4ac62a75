"""Going on after a wait costs the same statements, however many steps are over."""

import pytest

import queueops
from queueops.context import pages
from queueops.testing import run_jobs
from tests.store.costs import statements_of
from tests.support.jobs import fresh
from tests.workflows import long_ones
from tests.workflows.long_ones import KINDS, LARGE, awaiting, plain, side_by_side

pytestmark = pytest.mark.slow_on_servers
both = pytest.mark.parametrize("task", [plain, awaiting], ids=["sync", "async"])


def about_to_go_on(task, rounds):
    job = task.enqueue(rounds)
    for number in range(rounds):
        queueops.send(job.id, f"receive {number}", [number, LARGE * (number % 2)])
    run_jobs(scheduled=True)
    assert fresh(job).awaits == "go"
    queueops.send(job.id, "go", True)
    return job


def results_of(rounds):
    return [number for number in range(rounds) for _ in KINDS]


@both
def test_a_resume_in_a_test_takes_the_same_statements_after_few_steps_and_after_many(database, task):
    costs = []
    for rounds in (2, 6):
        job = about_to_go_on(task, rounds)
        costs.append(statements_of(run_jobs))
        assert fresh(job).result == results_of(rounds)
    assert costs[1] <= costs[0]


@both
def test_so_does_one_in_a_worker(database, workers, board, task):
    costs = []
    for rounds in (2, 6):
        job = about_to_go_on(task, rounds)
        workers.burst(tasks=[long_ones.__name__, "tests.workflows.counted"])
        costs.append(len(board.notes("asked")) - sum(costs))
        assert fresh(job).result == results_of(rounds)
    assert 0 < costs[1] <= costs[0]


def test_children_that_are_still_running_side_by_side_cost_nothing_each(database, workers, board):
    costs = []
    for count in (3, 9):
        job = side_by_side.enqueue(count)
        run_jobs(queues=["default"])
        first = fresh(job).awaits
        run_jobs(queues=[first.replace("run ", "q")])
        workers.burst("--queues", "default", tasks=[long_ones.__name__, "tests.workflows.counted"])
        costs.append(len(board.notes("asked")) - sum(costs))
        assert fresh(job).suspended
        assert fresh(job).awaits != first
        queueops.cancel(job.id)
    assert 0 < costs[1] <= costs[0]


@both
@pytest.mark.parametrize("page", [1, 5000])
def test_results_that_fill_several_pages_each_reach_their_step(sqlite, monkeypatch, task, page):
    monkeypatch.setattr(pages, "PAGE", page)
    job = about_to_go_on(task, 4)
    run_jobs()
    assert fresh(job).result == results_of(4)
