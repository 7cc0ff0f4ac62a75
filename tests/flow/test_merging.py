"""What a merge must leave as each enqueue asked for it: its time, its priority, its queue and its place in line."""

from datetime import timedelta

import pytest
from django.utils import timezone

import queueops
from queueops.models import Job, UniqueValue
from queueops.rules import flow
from queueops.rules.arguments import payloads
from queueops.testing import run_jobs
from tests.flow.tasks import HOUR, by_customer, debounced, pass_time, unique

DAY = 24 * HOUR


@queueops.task(unique=True, ordered_by=by_customer)
def set_status(customer, status):
    return status


def one_by_one(requests):
    return [queueops.enqueue_many([request])[0] for request in requests]


either_way = pytest.mark.parametrize("store", [one_by_one, queueops.enqueue_many])


@either_way
@pytest.mark.parametrize("order", [("later", "now"), ("now", "later")], ids="-".join)
def test_a_unique_job_for_tomorrow_and_one_for_now_both_run_at_their_times(database, store, order):
    tasks = {"now": unique, "later": unique.using(run_after=timezone.now() + timedelta(days=1))}
    ids = store([tasks[name].prepare("ann", name) for name in order * 2])
    assert ids[:2] == ids[2:]
    assert [job.result for job in run_jobs()] == ["now"]
    pass_time(DAY)
    assert [job.result for job in run_jobs()] == ["later"]
    assert not UniqueValue.objects.exists()


def test_the_same_delay_is_merged_only_while_it_means_the_same_time(database):
    later = unique.using(run_after=DAY)
    first, again = queueops.enqueue_many([later.prepare("ann")] * 2)
    pass_time(HOUR)
    assert first == again != later.enqueue("ann").id


def test_a_debounced_job_is_not_held_back_by_one_for_tomorrow(database):
    debounced.using(run_after=DAY).enqueue("ann", "later")
    debounced.enqueue("ann", "soon")
    pass_time(HOUR)
    assert [job.result for job in run_jobs()] == ["soon"]


@either_way
def test_a_merged_job_has_the_highest_priority_that_was_asked_for(database, store):
    store([unique.using(priority=priority).prepare("ann") for priority in (0, 9, -5)])
    assert Job.objects.get().priority == 9


@pytest.mark.parametrize("option", [{"queue_name": "urgent"}, {"max_attempts": 1}], ids=str)
def test_an_enqueue_for_another_queue_or_attempt_limit_makes_a_job_of_its_own(database, option):
    ids = [task.enqueue("ann").id for task in [unique, unique.using(**option)] * 2]
    assert ids[:2] == ids[2:] and ids[0] != ids[1]


@either_way
def test_a_job_is_merged_only_into_the_tail_of_its_line(database, store):
    store([set_status.prepare("ann", status) for status in ("active", "suspended", "active", "active")])
    assert [job.result for job in run_jobs()] == ["active", "suspended", "active"]


def test_a_waiting_job_of_an_earlier_release_takes_only_the_merges_that_fit_it(database):
    job = set_status.using(meta={"tenant": "acme"}).enqueue("ann", "active")
    digest = flow.digest(f"{job.task}\0{payloads.digest(job.payload)}")
    Job.objects.update(flow_json=flow.encode(job.flow._replace(unique=digest)))
    UniqueValue.objects.update(digest=digest)
    assert set_status.using(meta={"tenant": "acme"}).enqueue("ann", "active").id == job.id
    assert set_status.using(meta={"tenant": "bolt"}).enqueue("ann", "active").id != job.id
