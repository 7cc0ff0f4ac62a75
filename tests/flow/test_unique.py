from datetime import timedelta

import pytest
from django.db import transaction

import queueops
from queueops.models import Job, UniqueValue
from queueops.store import db, due
from queueops.store.flow import unique_values
from queueops.store.upkeep import restore
from queueops.testing import run_jobs, tick
from tests.flow.tasks import HOUR, by_customer, claim_all, debounced, ids_of, pass_time, unique
from tests.store.puppet import Puppet, at_once, judging, left_open, recover
from tests.support.jobs import fresh, kinds, where
from tests.support.shop.tasks import echo

on_servers = pytest.mark.databases("postgresql", "mariadb")


@queueops.task(unique=True)
def same_arguments(**_):
    pass


@queueops.task(unique_by=lambda page, customer: page, ordered_by=lambda page, customer: customer)
def publish(page, customer):
    pass


@queueops.task(unique_by=by_customer, max_running=1)
def one_at_a_time(customer):
    pass


@queueops.task(unique_by=by_customer, expires=2 * HOUR, debounce=HOUR)
def fleeting(customer):
    pass


def test_an_enqueue_returns_the_waiting_job_with_the_newer_arguments(database):
    first = unique.using(meta={"request_id": 1}).enqueue("ann", "old")
    second = queueops.enqueue(unique, args=["ann", "new"], meta={"request_id": 2}, actor="bo", note="edited")
    assert (second.id, second.args, second.meta) == (first.id, ["ann", "new"], {"request_id": 2})
    assert list(first.events.values_list("kind", "actor", "note"))[1:] == [("merged", "bo", "edited")]
    assert unique.enqueue("Ann").id != first.id
    assert [job.result for job in run_jobs()] == ["new", ""]
    assert not UniqueValue.objects.exists()


def test_the_same_arguments_are_the_same_in_any_order_of_keys(sqlite):
    calls = [{"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 1.0, "b": 2}]
    first, again, other = (same_arguments.enqueue(**kwargs).id for kwargs in calls)
    assert first == again != other


def test_a_batch_merges_within_itself_and_with_what_waits(database):
    waiting = unique.enqueue("ann")
    requests = [unique.prepare("bob", "1"), echo.using(key="k").prepare(), unique.prepare("ann", "2")]
    ids = queueops.enqueue_many([*requests, unique.prepare("bob", "3"), unique.prepare("bob", "4")])
    assert ids == [ids[0], ids[0] + 1, waiting.id, ids[0], ids[0]]
    assert kinds(Job(id=ids[0])) == ["enqueued", "merged", "merged"]
    assert [job.result for job in run_jobs() if job.task == unique.name] == ["2", "4"]


@pytest.mark.parametrize("event", ["claim", "crash", "cancel", "expiry", "restore", "deletion"])
def test_the_value_is_then_free_for_good(database, event):
    first = unique.using(expires=HOUR).enqueue("ann", "old")
    if event in ("claim", "crash"):
        Puppet().claim_one()
    if event == "crash":
        recover("dead")
    elif event == "cancel":
        queueops.cancel(first.id)
    elif event == "expiry":
        pass_time(HOUR)  # No chore has noticed yet.
    elif event == "restore":
        restore.after_restore(judging("dead"))
        queueops.requeue(first.id)
    elif event == "deletion":
        Job.objects.all().delete()
    second = unique.enqueue("ann", "new")
    list(due.fire_timers())
    assert unique.enqueue("ann").id == second.id != first.id
    assert event == "deletion" or fresh(first).args == ["ann", "old"]


def test_a_merge_rolls_back_with_its_transaction(database):
    job = unique.enqueue("ann", "old")
    with transaction.atomic():
        unique.enqueue("ann", "new")
        unique.enqueue("bob")
        transaction.set_rollback(True)
    assert ([job.args for job in Job.objects.all()], UniqueValue.objects.get().job_id) == ([["ann", "old"]], job.id)


def test_enqueues_that_race_make_one_job(database):
    jobs = at_once(*[lambda: unique.enqueue("ann")] * 4)
    assert {job.id for job in jobs} == {Job.objects.get().id}


@on_servers
@pytest.mark.parametrize("moment", ["after the merge", "before it has locked the job"])
def test_a_job_does_not_start_before_a_merge_into_it_commits(database, moment):
    job, other, worker = unique.enqueue("ann", "old"), echo.enqueue(), Puppet()

    def enqueue():
        if moment == "after the merge":
            return unique.enqueue("ann", "new")
        return unique_values.lock(db.vendor(), [job.flow.unique])

    with left_open(enqueue):
        assert ids_of(claim_all(worker)) == [other.id]
    (claim,) = claim_all(worker)
    assert (claim.job_id, "new" in claim.payload) == (job.id, moment == "after the merge")


@on_servers
def test_an_open_enqueue_holds_up_neither_the_running_job_of_its_value_nor_other_values(database):
    unique.enqueue("ann")
    worker = Puppet()
    claim = worker.claim_one()
    with left_open(lambda: unique.enqueue("ann")) as second:
        assert (worker.renew(claim), worker.settle(claim)) == (True, "completed")
        assert unique.enqueue("bob").id == unique.enqueue("bob").id == worker.claim_one().job_id
    assert worker.claim_ids() == [second.id]


@on_servers
@pytest.mark.parametrize("task", [unique, debounced, one_at_a_time], ids=["ready", "scheduled", "blocked"])
def test_enqueues_that_never_let_go_of_a_value_do_not_keep_its_job_from_starting(database, task):
    worker = Puppet()
    one_at_a_time.enqueue("bob")
    running = worker.claim_one()
    job = task.enqueue("ann")
    pass_time(3 * HOUR)
    started = []
    for turn in range(5):  # The worker only ever looks while one of them is open.
        with left_open(lambda: task.enqueue("ann")) as latest:
            if not turn:
                worker.settle(running)
            started += ids_of(claim_all(worker))
    assert started[0] == job.id != latest.id


def test_each_enqueue_moves_a_debounced_start_but_not_past_its_most(database):
    def starts_in(job):
        return round((job.run_after - db.now()) / timedelta(hours=1), 1)

    first, worker, found = debounced.enqueue("ann"), Puppet(), []
    for _ in range(3):
        pass_time(0.9 * HOUR)
        assert claim_all(worker) == []
        found.append(starts_in(debounced.enqueue("ann")))
    assert (starts_in(first), found) == (1, [1, 1, 0.3])
    pass_time(0.4 * HOUR)
    debounced.enqueue("ann", "last")
    assert [(job.id, job.result) for job in run_jobs()] == [(first.id, "last")]


def test_a_debounced_job_that_is_ready_waits_again_and_its_expiry_moves_along(database):
    job = fleeting.enqueue("ann")
    pass_time(2.5 * HOUR)
    claim_all(Puppet(queues=["none"]))
    assert (where(job), fleeting.enqueue("ann").state) == ("ready", "scheduled")
    pass_time(2.5 * HOUR)
    assert [(each.id, each.state) for each in run_jobs()] == [(job.id, "completed")]


def test_newer_arguments_move_the_job_to_their_line(database):
    running, worker = publish.enqueue(1, "ann"), Puppet()
    claim = worker.claim_one()
    moved, behind = publish.enqueue(2, "bob"), publish.enqueue(3, "bob")
    publish.enqueue(2, "ann")
    assert ids_of(claim_all(worker)) == [behind.id]
    worker.settle(claim)
    assert (where(running), ids_of(claim_all(worker))) == ("completed", [moved.id])


def test_a_tick_that_is_merged_leaves_the_earlier_notes_alone(sqlite):
    job = queueops.enqueue(unique, args=["ann"], note="by hand")
    queueops.schedule("often", unique.prepare("ann"), every=60)
    tick("often")
    by_hand, ticked = job.events.values_list("note", flat=True)[:2]
    assert (by_hand, ticked[:21]) == ("by hand", "By the schedule often")
