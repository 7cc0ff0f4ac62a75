import pytest

import queueops
from queueops.models import Job
from queueops.store import waiting
from tests.store.puppet import Puppet, ago, at_once, recover
from tests.support.jobs import where
from tests.support.shop.tasks import echo


@queueops.task(max_running=2)
def export():
    pass


@queueops.task(max_running=1, max_running_by=lambda customer: customer)
def sync(customer):
    pass


def test_a_limit_holds_across_workers_that_claim_at_once(database):
    queueops.enqueue_many(export.using(queue_name=name).prepare() for name in "abcd" * 3)
    claimed = at_once(*(Puppet(name, queues=[name]).claim for name in "abcd"))
    assert sum(map(len, claimed)) == Job.objects.filter(state="running").count() == 2


def test_each_key_has_its_own_limit_and_other_jobs_pass_by(database):
    customers = ["ann", "ann", "Ann", "x" * 300 + "1" + "x" * 300, "x" * 300 + "2" + "x" * 300]
    first, held, *others = (sync.enqueue(customer) for customer in customers)
    others.append(echo.enqueue())
    assert Puppet().claim_ids() == [job.id for job in (first, *others)]
    assert where(held) == "blocked"


@pytest.mark.parametrize("ending", ["returned", "error", "permanent", "crash"])
def test_a_job_frees_its_place_however_it_ends(database, ending):
    sync.using(max_attempts=1).enqueue("ann")
    held, worker = sync.enqueue("ann"), Puppet()
    claim = worker.claim_one()
    if ending == "crash":
        recover("dead")
    else:
        worker.settle(claim, ending)
    assert Puppet("bob").claim_ids() == [held.id]


def test_a_job_blocked_just_as_the_last_holder_finishes_still_runs(database):
    worker = Puppet()
    for _ in range(5):
        sync.enqueue("ann")
        claim = worker.claim_one()
        state, job = at_once(lambda claim=claim: worker.settle(claim), lambda: sync.enqueue("ann"))
        list(waiting.sweep())
        assert (state, worker.work(), where(job)) == ("completed",) * 3


def test_cancelling_the_next_in_line_does_not_strand_the_rest(database):
    first, second = sync.enqueue("ann"), sync.enqueue("ann")
    queueops.cancel(first.id)
    list(waiting.sweep())
    assert Puppet().claim_ids() == [second.id]


def test_a_paused_queue_does_not_sit_on_the_free_place(database):
    sync.using(queue_name="paused").enqueue("ann")
    queueops.pause("paused")
    ids, worker = queueops.enqueue_many([sync.prepare("ann")] * 2), Puppet()
    assert [worker.work() for _ in ids] == ["completed", "completed"]


def test_jobs_that_fall_due_together_go_through_their_limit_by_priority(database):
    low, high = (sync.using(run_after=600, priority=priority).enqueue("ann") for priority in (0, 9))
    Job.objects.update(run_after=ago(1))
    assert (Puppet().claim_ids(), where(low)) == ([high.id], "blocked")


def test_arguments_that_the_key_function_cannot_take_are_refused(sqlite):
    with pytest.raises(queueops.InvalidJob, match="max_running_by"):
        sync.enqueue(client="ann")
