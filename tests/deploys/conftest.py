import pytest


@pytest.fixture
def start(workers, board):
    """Start a worker of the "old" or the "new" release, and wait until it has registered."""

    def start(release, *flags, **options):
        worker = workers.start(*flags, tasks=["tests.deploys.releases"], env={"RELEASE": release}, **options)
        worker.registration()
        return worker

    return start
