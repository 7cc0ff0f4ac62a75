"""Each job gets Django's connections as new."""

import pytest

from tests.isolation import neighbours
from tests.support.jobs import fresh, reaches


@pytest.mark.slow_on_servers
def test_what_a_job_sets_on_its_connection_is_gone_for_the_next_and_an_untouched_one_is_kept(database, workers):
    jobs = []
    for query in (False, True):
        neighbours.choose_a_tenant.enqueue(query)
        jobs += [neighbours.describe_the_connection.enqueue() for _ in range(2)]
    workers.burst("--concurrency", 1, settings={"DATABASES": {"default": database.settings | {"CONN_MAX_AGE": 600}}})
    assert [fresh(job).result for job in jobs] == [[None, 0, 1], [None, 0, 2]] * 2


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("pool", [True, {"min_size": 1, "max_size": 2}])
def test_an_executors_pool_fits_its_slots(database, workers, board, pool):
    jobs = [neighbours.query_and_wait.enqueue() for _ in range(8)]
    pooled = database.settings | {"OPTIONS": {**database.settings.get("OPTIONS", {}), "pool": pool}}
    workers.start(settings={"DATABASES": {"default": pooled}})
    board.wait_for("started", 8)
    board.open("go")
    for job in jobs:
        reaches(job, "completed")
