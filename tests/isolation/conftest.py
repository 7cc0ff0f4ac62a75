import pytest


@pytest.fixture
def workers(workers, board):
    workers.tasks += ["tests.worker.handlers", "tests.isolation.neighbours"]
    return workers
