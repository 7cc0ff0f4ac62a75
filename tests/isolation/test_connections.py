"""Each job gets Django's connections as new."""

import pytest
from django.db import connection

import queueops
from tests.isolation import neighbours
from tests.support.jobs import fresh, reaches


@pytest.mark.slow_on_servers
def test_what_a_job_sets_on_its_connection_is_gone_for_the_next(database, workers):
    jobs = []
    for query in (False, True):
        neighbours.choose_a_tenant.enqueue(query)
        jobs += [neighbours.describe_the_connection.enqueue() for _ in range(2)]
    workers.burst("--concurrency", 1, settings={"DATABASES": {"default": database.settings | {"CONN_MAX_AGE": 600}}})
    wrappers = 1 if database.name == "sqlite" else 0  # queueops's own
    assert [fresh(job).result for job in jobs] == [[None, wrappers, 1]] * 4


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("pool", [True, {"min_size": 1, "max_size": 2}])
def test_a_small_pool_does_not_hold_up_an_executors_slots(database, workers, board, pool):
    jobs = [neighbours.query_and_wait.enqueue() for _ in range(8)]
    pooled = database.settings | {"OPTIONS": {**database.settings.get("OPTIONS", {}), "pool": pool}}
    workers.start(settings={"DATABASES": {"default": pooled}})
    board.wait_for("started", 8)
    board.open("go")
    for job in jobs:
        reaches(job, "completed")


SESSION_STATE = {
    "sqlite": ("PRAGMA case_sensitive_like = ON", "SELECT 'a' LIKE 'A'"),
    "postgresql": ("SET app.tenant = 'acme'", "SELECT current_setting('app.tenant', true)"),
    "mysql": ("SET @tenant = 'acme'", "SELECT @tenant"),
}


@queueops.task
def read_the_session_and_then_change_it():
    change, read = SESSION_STATE[connection.vendor]
    with connection.cursor() as cursor:
        cursor.execute(read)
        [(found,)] = cursor.fetchall()
        cursor.execute(change)
    return found


def sessions_seen(workers, database_settings):
    jobs = [read_the_session_and_then_change_it.enqueue() for _ in range(3)]
    workers.burst("--concurrency", 1, tasks=[__name__], settings={"DATABASES": {"default": database_settings}})
    return [reaches(job, "completed").result for job in jobs]


@pytest.mark.slow_on_servers
def test_what_a_job_sets_in_a_persistent_session_is_gone_for_the_next(database, workers):
    first, *later = sessions_seen(workers, database.settings | {"CONN_MAX_AGE": 600})
    assert later == [first, first]


@pytest.mark.slow
@pytest.mark.databases("postgresql")
def test_what_a_job_sets_in_a_pooled_session_is_gone_for_the_next(database, workers):
    pool = {"min_size": 1, "max_size": 1}
    assert sessions_seen(workers, database.settings | {"OPTIONS": {"pool": pool}}) == [None] * 3


@pytest.mark.slow
@pytest.mark.databases("postgresql")
def test_a_pool_that_connects_in_a_way_of_its_own_is_used_and_no_session_serves_twice(database, workers, board):
    jobs = [read_the_session_and_then_change_it.enqueue() for _ in range(3)]
    env = {"DJANGO_SETTINGS_MODULE": "tests.isolation.custom_pool_settings"}
    workers.burst("--concurrency", 1, tasks=[__name__], env=env)
    assert [reaches(job, "completed").result for job in jobs] == [None] * 3
    assert len(board.notes("connected in an executor")) >= 3
