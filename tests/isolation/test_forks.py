"""Handlers that fork, or meddle with their executor's socket."""

import pytest

from tests.isolation import neighbours
from tests.support.jobs import fresh, reaches, where
from tests.support.shop.tasks import echo


@pytest.mark.slow
def test_children_that_log_get_on_with_neighbours_that_do(sqlite, workers, board):
    loud = [neighbours.log_and_return_much.enqueue() for _ in range(3)]
    forking = neighbours.use_a_process_pool.enqueue(15)
    workers.start(env={"PYTHONUNBUFFERED": ""})
    reaches(forking, "completed")
    board.open("go")
    assert [len(reaches(job, "completed").result) for job in loud] == [300_000] * 3


def test_a_forked_child_does_not_hold_up_a_neighbour_that_is_starting_a_program(sqlite, workers):
    jobs = [*(neighbours.start_programs.enqueue() for _ in range(3)), neighbours.fork_children_that_stay.enqueue(15)]
    workers.start()
    for job in jobs:
        reaches(job, "completed")


def test_a_forked_child_has_no_socket_takes_no_step_and_reports_no_outcome(sqlite, workers, board):
    job = neighbours.fork_and_fall_through.enqueue()
    workers.burst()
    ((refusal, no_socket),) = board.notes("child")
    assert (fresh(job).result, "forked process" in refusal, no_socket) == (7, True, True)


@pytest.mark.databases("postgresql", "mariadb")
def test_a_forked_child_leaves_every_connection_of_the_executors_alone(database, workers, board):
    neighbour = neighbours.query_around_a_fork.enqueue()
    workers.start()
    board.wait_for("started")
    assert reaches(neighbours.fork_and_query.enqueue(), "completed").result == [0, 1]
    board.open("go")
    assert reaches(neighbour, "completed").result == 1


def test_a_torn_message_costs_one_executor(sqlite, workers):
    job = neighbours.write_to_every_socket.enqueue()
    workers.start()
    assert "wrote to its socket" in reaches(job, "dead", reason="crashed").error
    assert where(reaches(echo.enqueue(), "completed")) == "completed"
