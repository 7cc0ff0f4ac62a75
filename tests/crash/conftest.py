import pytest


@pytest.fixture
def workers(workers, board):
    workers.tasks.append("tests.worker.handlers")
    return workers
