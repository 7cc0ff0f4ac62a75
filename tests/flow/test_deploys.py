"""Jobs whose enqueuer had other options for their task, or none."""

import threading

import pytest

import queueops
from queueops import registry
from queueops.declare import Task
from queueops.models import Job, StoredSchedule
from queueops.store.flow import missing_keys
from queueops.store.jobs import promotion
from queueops.testing import run_jobs
from tests.flow.tasks import HOUR, by_customer, claim_all, ids_of, ordered, pass_time, rated, rated_each
from tests.store.puppet import Puppet, ago
from tests.support.board import board as shared
from tests.support.jobs import fresh, reaches, where
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until


@queueops.task(ordered_by=lambda order: order.pop("customer") / order["api_key"], expires=HOUR)
def fussy(order):
    pass


def hang(customer):
    shared.note("hanging", customer)
    threading.Event().wait()


@queueops.task(ordered_by=hang)
def hanging(customer):
    pass


def by_name(task):
    """The task as a process sees it that does not have its code."""
    return Task(None, {"name": task.name})


def formerly(task, **options):
    return Task(lambda *_: None, {"name": task.name, **options})


def enqueue_unchecked(task, *calls):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "refuse_if_replaced", lambda task: None)
        return queueops.enqueue_many(task.prepare(*call) for call in calls)


def test_jobs_enqueued_by_name_join_their_line_in_order_and_no_claim_calls_the_function(database):
    first = by_name(ordered).using(run_after=HOUR).enqueue("ann")
    ids, worker = queueops.enqueue_many(map(by_name(ordered).prepare, ["ann", "bob", "ann"])), Puppet()
    assert (claim_all(worker), Job.objects.exclude(flow_json=None).count()) == ([], 0)
    list(missing_keys.work_out(registry.find))
    assert ids_of(claim_all(worker)) == [ids[1]]
    assert [job.id for job in run_jobs(scheduled=True)] == [first.id, ids[0], ids[2]]


@pytest.mark.parametrize(("task", "started"), [(rated, 3), (rated_each, 2)], ids=["rate", "rate_by"])
def test_jobs_enqueued_by_name_keep_to_the_rate(database, task, started):
    queueops.enqueue_many(map(by_name(task).prepare, "aaabb"))
    assert len(run_jobs()) == started
    assert len(run_jobs(scheduled=True)) == 5 - started


def test_a_function_that_fails_on_a_worker_makes_the_job_dead_and_says_why(database):
    job = by_name(fussy).enqueue({"api_key": "hunter2hunter2"})
    assert (run_jobs(), where(job), fresh(job).attempts) == ([], "dead error", 0)
    assert fresh(job).error == f"ordered_by of {fussy.name} failed on these arguments: KeyError: 'customer'"
    Job.objects.update(payload='[[{"customer":1,"api_key":1}],{}]')
    queueops.requeue(job.id)
    assert [each.state for each in run_jobs()] == ["completed"]


def test_a_job_enqueued_by_name_gets_its_tasks_expiry(sqlite):
    job = by_name(fussy).enqueue({"customer": 1, "api_key": 1})
    pass_time(HOUR)
    assert (run_jobs(), where(job)) == ([], "cancelled expired")


def test_a_job_that_was_set_aside_goes_on_if_a_deploy_takes_the_function_away(sqlite):
    job, worker = by_name(ordered).enqueue("ann"), Puppet()
    claim_all(worker)
    Job.objects.update(task=echo.name)
    list(missing_keys.work_out(registry.find))
    assert ids_of(claim_all(worker)) == [job.id]


@pytest.mark.parametrize(
    ("task", "before", "started"),
    [
        (rated, {"rate": "1/d"}, 3),
        (rated, {"rate": "100/s"}, 3),
        (rated, {"rate": "1/d", "rate_name": "old"}, 3),
        (rated, {"rate": "1/d", "rate_by": by_customer}, 3),
        (echo, {"rate": "1/d"}, 6),
    ],
    ids=["raised", "lowered", "renamed", "joined", "removed"],
)
def test_held_jobs_follow_the_deployed_rate(database, task, before, started):
    old = formerly(task, **before)
    enqueue_unchecked(old, *[["ann"]] * 6)
    worker = Puppet(declared=lambda name: old)
    used = len(claim_all(worker)) if before.keys() == {"rate"} and before["rate"] == "1/d" else 0
    list(promotion.sweep(registry.find))
    assert used + len(claim_all(Puppet("new"))) == started


@pytest.mark.parametrize("before", [{}, {"rate": "2/h"}, {"max_running": 2}], ids=str)
def test_a_deploy_that_adds_ordered_by_puts_the_whole_backlog_in_order(database, before):
    old = formerly(ordered, **before)
    (running,) = enqueue_unchecked(old, ["ann"])
    worker = Puppet(declared=lambda name: old)
    claim = worker.claim_one()
    variants = [old.using(run_after=HOUR), old.using(queue_name="other"), old, old, old.using(priority=5)]
    ids = [job_id for variant in variants for job_id in enqueue_unchecked(variant, ["ann"])]
    assert (run_jobs(scheduled=True), worker.settle(claim)) == ([], "completed")
    assert [running, *(job.id for job in run_jobs(scheduled=True))] == [claim.job_id, *ids]


def test_a_deploy_reaches_held_jobs_however_many_values_they_have(sqlite):
    for task, before in ((rated_each, {}), (echo, {"rate_by": by_customer})):
        old = formerly(task, rate="1/h", **before)
        enqueue_unchecked(old, *[[n] for n in range(50)] * (2 if before else 1))
        claim_all(Puppet(task.name, declared=lambda name, old=old: old), 100)
        list(promotion.sweep(registry.find))
        assert not Job.objects.filter(state="blocked").exists()
        assert len(run_jobs()) == (50 if before else 49)


@pytest.mark.slow
def test_a_function_that_hangs_stops_no_heartbeat_and_no_other_job(workers, board):
    job, other = by_name(hanging).enqueue("ann"), by_name(ordered).enqueue("ann")
    worker = workers.start(LEASE=2, tasks=[__name__])
    board.wait_for("hanging")
    registered = worker.registration()
    reaches(echo.enqueue(), "completed")
    assert "did not return within 3 s" in reaches(job, "dead").error
    reaches(other, "completed")
    assert worker.registration().id == registered.id and worker.registration().heartbeat_at > registered.expires_at


@queueops.task(max_running=1, max_running_by=hang)
def hanging_limit(customer):
    pass


@queueops.task(max_running=1, max_running_by=lambda customer: customer.lower())
def limited(customer):
    pass


def test_jobs_enqueued_by_name_keep_to_their_limit_and_no_claim_calls_the_function(database):
    ids, worker = queueops.enqueue_many(map(by_name(limited).prepare, ["ann", "Ann", "bob", None])), Puppet()
    assert claim_all(worker) == []
    list(missing_keys.work_out(registry.find))
    assert ids_of(claim_all(worker)) == [ids[0], ids[2]]
    assert Job.objects.get(state="dead").error.startswith(f"max_running_by of {limited.name} failed on these arguments")


@pytest.mark.slow
def test_a_max_running_by_that_hangs_costs_only_its_own_jobs_and_ticks(workers, board, database):
    without_key = by_name(hanging_limit).enqueue("ann")
    (with_key,) = enqueue_unchecked(formerly(hanging_limit, max_running=1, max_running_by=by_customer), ["bob"])
    queueops.schedule("hanging", by_name(hanging_limit).prepare("cy"), every=3600)
    StoredSchedule.objects.update(next_at=ago(1))
    other = by_name(limited).enqueue("ann")
    workers.start(LEASE=2, tasks=[__name__])
    for job in (without_key, Job(id=with_key)):
        assert "did not return within 3 s" in reaches(job, "dead").error
    reaches(other, "completed")
    wait_until(StoredSchedule.objects.filter(error__contains="did not return within 3 s").exists)
