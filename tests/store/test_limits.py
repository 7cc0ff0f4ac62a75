import pytest

import queueops
from queueops.models import Job
from queueops.rules.flow import Flow, encode
from queueops.rules.options import Limit
from queueops.store.jobs import promotion
from tests.store.costs import statements_of, work_done_by
from tests.store.puppet import Puppet, ago, at_once, left_open, recover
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
        list(promotion.sweep())
        assert (state, worker.work(), where(job)) == ("completed",) * 3


@pytest.mark.databases("postgresql", "mariadb")
def test_a_job_whose_enqueue_commits_after_the_last_holder_has_finished_is_found_by_the_sweep(database):
    sync.enqueue("ann")
    worker = Puppet()
    claim = worker.claim_one()
    with left_open(lambda: sync.enqueue("ann")) as job:
        assert worker.settle(claim) == "completed"
    assert (where(job), any(promotion.sweep()), where(job)) == ("blocked", True, "ready")


def test_one_round_of_the_sweep_covers_every_key_and_queue_in_few_statements(database):
    waiting_for_a_pause = sync.using(queue_name="paused")
    queueops.enqueue_many(waiting_for_a_pause.prepare(f"key {n:04}") for n in range(1200) for _ in range(2))
    queueops.enqueue_many([waiting_for_a_pause.prepare("key 0600")] * 300)
    stranded = [sync.using(queue_name="zebra").enqueue(name).id for name in ("a", "key 0600", "key 1199", "z")]
    Job.objects.filter(id__in=stranded).update(state="blocked")

    round_trips = statements_of(lambda: list(promotion.sweep()))
    assert round_trips < 100 or database.name == "sqlite"  # where a statement is only a function call
    assert Puppet(queues=["zebra"]).claim_ids() == stranded
    assert Job.objects.filter(state="ready").count() == 1200


@pytest.mark.parametrize("ballast", ["ready with other keys", "blocked", "ready with no limit"])
def test_other_waiting_jobs_add_nothing_to_the_work_of_a_limited_one(database, ballast):
    worker = Puppet(queues=["default"])

    def cost():
        return work_done_by(lambda: [sync.enqueue("ann"), sync.enqueue("ann"), worker.work(), worker.work()])

    cost()  # The first to pass also makes the rows that later ones only lock.
    alone = cost()
    requests = {
        "ready with other keys": map(sync.prepare, range(2000)),
        "blocked": [sync.prepare("ann"), sync.prepare("bob")] * 1000,
        "ready with no limit": [echo.prepare()] * 2000,
    }
    queueops.enqueue_many(requests[ballast])
    assert cost() < alone + 200


def test_a_free_place_goes_to_each_queue_that_has_a_job_blocked(database):
    sync.enqueue("ann")
    worker = Puppet(queues=["default"])
    claim = worker.claim_one()
    jobs = [sync.using(queue_name=queue).enqueue("ann") for queue in "aabbcc"]
    worker.settle(claim)
    assert [where(job) for job in jobs] == ["ready", "blocked"] * 3


@pytest.mark.databases("postgresql", "mariadb")
def test_a_blocked_job_that_is_locked_does_not_hold_up_the_one_behind_it(database):
    _, locked, behind = (sync.enqueue("ann") for _ in range(3))
    worker = Puppet()
    with left_open(lambda: queueops.cancel(locked.id)):
        worker.work()
        assert worker.claim_ids() == [behind.id]


@pytest.mark.parametrize(("deployed", "running"), [(export, 2), (echo, 5)], ids=["raised", "removed"])
def test_blocked_jobs_follow_a_limit_that_a_deploy_has_changed(database, deployed, running):
    queueops.enqueue_many([sync.prepare("ann")] * 5)
    Job.objects.update(task=deployed.name, gate_key=export.name, flow_json=encode(Flow(limit=Limit(export.name, 1))))
    worker = Puppet()
    while worker.cycle(10).more:
        pass
    assert Job.objects.filter(state="running").count() == running


def test_cancelling_the_next_in_line_does_not_strand_the_rest(database):
    first, second = sync.enqueue("ann"), sync.enqueue("ann")
    queueops.cancel(first.id)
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
    options = {"name": "loose", "max_running": 1, "max_running_by": lambda customer: customer}
    with pytest.raises(queueops.InvalidJob, match="max_running_by"):
        queueops.Task(lambda **anything: None, options).enqueue(client="ann")


def test_a_limit_leaves_the_jobs_of_another_gate_alone(database):
    held, *others = queueops.enqueue_many([echo.prepare()] * 3)
    Job.objects.update(gate="keys", gate_key="echo")
    Job.objects.filter(id=held).update(state="blocked")
    assert not any(promotion.sweep())
    assert Puppet().claim_ids() == others
