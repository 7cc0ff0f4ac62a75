"""A claim works out a job's limit key with the worker's own code."""

from django.db import connection

from queueops import task
from tests.store.puppet import Puppet

ASKS_THE_DATABASE = False


def key_of(customer):
    if ASKS_THE_DATABASE:
        connection.cursor().execute("SELECT * FROM no_such_table")
    return customer


@task(max_running=1, max_running_by=key_of)
def bill(customer):
    pass


def test_a_function_whose_query_fails_breaks_no_claim_and_the_jobs_keep_their_keys(database, monkeypatch):
    jobs = [bill.enqueue(customer) for customer in ("ann", "ben", "ben")]
    monkeypatch.setitem(globals(), "ASKS_THE_DATABASE", True)
    assert Puppet().claim_ids() == [job.id for job in jobs[:2]]
