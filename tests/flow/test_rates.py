import pytest

import queueops
from queueops.models import Job, RateUse, Timer
from queueops.store.flow.gates import rates
from queueops.store.jobs import promotion
from queueops.testing import run_jobs
from tests.flow.tasks import HOUR, by_customer, claim_all, ids_of, pass_time, rated, rated_each
from tests.store.costs import work_done_by
from tests.store.puppet import Puppet, at_once, left_open
from tests.support.jobs import fresh, where
from tests.support.shop.tasks import echo


@queueops.task(rate="2/h", rate_name="the bank")
def charge():
    pass


@queueops.task(rate="2/h", rate_name="the bank")
def refund():
    pass


@queueops.task(rate="1/h", rate_by=by_customer, max_running=1)
def one_at_a_time(customer):
    pass


@queueops.task(rate="2/h", max_running=1, max_running_by=by_customer)
def one_for_each(customer):
    pass


def test_the_window_slides_and_held_jobs_keep_their_order_and_their_attempts(database):
    first, worker = rated.enqueue(), Puppet()
    assert ids_of(claim_all(worker)) == [first.id]
    pass_time(HOUR / 2)
    ids = queueops.enqueue_many(map(rated.prepare, range(6)))
    assert ids_of(claim_all(worker)) == ids[:2]
    assert worker.cycle(1).due_in == pytest.approx(HOUR / 2, abs=60)
    assert set(Job.objects.filter(id__in=ids[2:]).values_list("state", "attempts")) == {("blocked", 0)}
    pass_time(HOUR / 2)
    newcomer = rated.enqueue()
    assert (ids_of(claim_all(worker)), where(newcomer)) == (ids[2:3], "blocked")
    pass_time(HOUR / 2)
    assert ids_of(claim_all(worker)) == ids[3:5]


def test_a_rate_holds_across_workers_that_claim_at_once(database):
    queueops.enqueue_many(rated.using(queue_name=name).prepare() for name in "abcd" * 3)
    claimed = at_once(*(Puppet(name, queues=[name]).claim for name in "abcd"))
    assert sum(map(len, claimed)) == Job.objects.filter(state="running").count() == 3


def test_retries_count(database):
    job, worker = rated.enqueue(), Puppet()
    assert [worker.work("interrupted") for _ in range(3)] == ["ready"] * 3
    assert (claim_all(worker), where(job)) == ([], "blocked interrupted")
    pass_time(HOUR)
    assert ids_of(claim_all(worker)) == [job.id]


def test_a_queue_that_resumes_has_saved_nothing_up_and_did_not_sit_on_the_room(database):
    queueops.pause("paused")
    queueops.enqueue_many([rated.using(queue_name="paused").prepare()] * 10)
    other, worker = rated.enqueue(), Puppet()
    assert ids_of(claim_all(worker)) == [other.id]
    for _ in range(3):
        pass_time(HOUR)
        assert claim_all(worker) == []
    assert worker.cycle(1).due_in is None  # Nobody keeps looking at a backlog that cannot move.
    queueops.resume("paused")
    assert len(claim_all(worker)) == 3
    pass_time(HOUR)
    assert len(claim_all(worker)) == 3


def test_each_value_has_its_own_rate_and_a_name_is_shared(database):
    values = ["ann", "ann", "Ann", "ann ", "x" * 300 + "1" + "x" * 300, "x" * 300 + "2" + "x" * 300, "\0\ud800%s"]
    ids = queueops.enqueue_many(
        [*map(rated_each.prepare, values), charge.prepare(), refund.prepare(), charge.prepare()]
    )
    assert set(ids) - set(ids_of(claim_all(Puppet()))) == {ids[1], ids[-1]}


def test_a_cancelled_job_leaves_its_room_and_priority_goes_first(database):
    ids = queueops.enqueue_many(map(rated.prepare, range(5)))
    worker = Puppet(queues=["elsewhere"])
    claim_all(worker)
    urgent = rated.using(priority=5).enqueue()
    for job_id in ids[:3]:
        queueops.cancel(job_id)
    assert ids_of(claim_all(Puppet("bob"))) == [urgent.id, *ids[3:]]


@pytest.mark.databases("postgresql", "mariadb")
def test_a_job_whose_enqueue_commits_after_the_window_has_opened_needs_no_sweep(database):
    rated_each.enqueue("ann")
    worker = Puppet()
    worker.work()
    with left_open(lambda: rated_each.enqueue("ann")) as job:
        assert (job.state, claim_all(worker)) == ("blocked", [])
        RateUse.objects.all().delete()
    assert ids_of(claim_all(worker)) == [job.id]


def test_a_rate_larger_than_what_is_kept_ready_is_used_in_full(sqlite, monkeypatch):
    monkeypatch.setattr(rates, "_MOST_READY", 1)
    ids = queueops.enqueue_many(map(rated.prepare, range(5)))
    assert ids_of(claim_all(Puppet())) == ids[:3]


def test_one_value_that_has_used_its_rate_does_not_hide_another_behind_a_limit(database):
    ids, worker = [one_at_a_time.enqueue(customer).id for customer in ["ann"] * 30 + ["bob"]], Puppet()
    worker.work()
    assert ids_of(claim_all(worker)) == ids[-1:]


def test_one_value_at_its_limit_does_not_hide_another_behind_a_rate(database):
    ids = queueops.enqueue_many(map(one_for_each.prepare, ["ann"] * 300 + ["bob", "cy"]))
    assert ids_of(claim_all(Puppet())) == [ids[0], ids[-2]]
    assert fresh(Job(id=ids[1])).limit.size == fresh(Job(id=ids[-1])).limit.size == 1


def test_held_jobs_add_nothing_to_the_work_of_others(database):
    worker = Puppet()

    def cost():
        return work_done_by(lambda: [echo.enqueue(), worker.work(), list(promotion.sweep())])

    queueops.enqueue_many(map(rated_each.prepare, [*range(25)] * 8))
    claim_all(worker, 100)
    cost()
    few = cost()
    queueops.enqueue_many(map(rated_each.prepare, [*range(25)] * 80))
    claim_all(worker)
    cost()
    assert cost() < few + few // 2 + 200


def test_nothing_is_left_of_a_rate_that_is_out_of_use(database):
    queueops.enqueue_many(map(rated_each.prepare, "aab"))
    worker = Puppet()
    claim_all(worker)
    list(rates.prune())
    assert RateUse.objects.count() == 2
    for _ in range(2):
        pass_time(HOUR + 100)
        claim_all(worker)
    list(rates.prune())
    assert (RateUse.objects.count(), Timer.objects.count()) == (0, 0)


def test_a_test_sees_the_rate_hold_and_can_skip_the_wait(database):
    ids = queueops.enqueue_many(map(rated.prepare, range(8)))
    assert [job.id for job in run_jobs()] == ids[:3]
    assert [job.id for job in run_jobs(scheduled=True)] == ids[3:]
