from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import queueops
from queueops.models import Job, Place, Timer
from queueops.store.jobs import promotion
from queueops.testing import run_jobs
from tests.flow.tasks import HOUR, by_customer, claim_all, ids_of, ordered, pass_time
from tests.store.costs import statements_of, work_done_by
from tests.store.puppet import Puppet, at_once, left_open, recover, report
from tests.support.jobs import where

on_servers = pytest.mark.databases("postgresql", "mariadb")


@queueops.task(ordered_by=by_customer, max_running=1, rate="2/h")
def gated_thrice(customer):
    pass


@queueops.task(takes_context=True, ordered_by=by_customer, atomic=True)
def fails_once(context, customer, number):
    if number == 1 and context.attempt == 1:
        raise ConnectionError("503")


def test_nothing_passes_the_head_and_other_lines_go_on(database):
    head = ordered.using(run_after=HOUR).enqueue("ann")
    urgent = ordered.using(priority=100).enqueue("ann")
    elsewhere = ordered.using(queue_name="other").enqueue("ann")
    hurried = ordered.using(run_after=2 * HOUR).enqueue("ann")
    queueops.run_now(hurried.id)
    others, worker = queueops.enqueue_many(map(ordered.prepare, ["Ann", "ann "])), Puppet()
    assert ids_of(claim_all(worker)) == others
    pass_time(HOUR)
    for job in (head, urgent, elsewhere, hurried):
        (claim,) = claim_all(worker)
        assert (claim.job_id, worker.settle(claim)) == (job.id, "completed")
    assert sorted(Place.objects.values_list("id", flat=True)) == others


@pytest.mark.parametrize("ending", ["error", "snoozed", "hopeless", "permanent", "crash"])
def test_the_head_keeps_its_place_until_it_is_cancelled(database, ending):
    head, behind = ordered.using(queue_name="heads").enqueue("ann"), ordered.enqueue("ann")
    worker = Puppet()
    claim = worker.claim_one()
    recover("dead") if ending == "crash" else worker.settle(claim, ending)
    other = Puppet("bob", queues=["default"])
    assert (claim_all(other), any(promotion.sweep()), where(behind)) == ([], False, "blocked")
    queueops.cancel(head.id)
    assert other.claim_ids() == [behind.id]


def test_the_next_job_starts_in_the_cycle_that_ends_the_head_and_more_lines_cost_no_more_statements(database):
    worker = Puppet()

    def statements(lines):
        ids = queueops.enqueue_many(map(ordered.prepare, [*lines] * 2))
        reports, found = [report(claim) for claim in claim_all(worker, 50)], []
        count = statements_of(lambda: found.extend(worker.cycle(50, reports).claims))
        assert ids_of(found) == ids[len(lines) :]
        return count

    assert statements(range(2)) == statements(range(2, 30)) or database.name == "sqlite"


@on_servers
@pytest.mark.parametrize("started", [True, False])
def test_an_earlier_id_that_commits_late_goes_first_unless_the_head_has_started(database, started):
    worker = Puppet()
    with left_open(lambda: ordered.enqueue("ann")) as early:
        late = ordered.enqueue("ann")
        if started:
            worker.work("interrupted")
    first, second = (late, early) if started else (early, late)
    for job in (first, second):
        (claim,) = claim_all(worker)
        assert (claim.job_id, worker.settle(claim)) == (job.id, "completed")


@on_servers
def test_a_claim_that_is_still_open_keeps_an_earlier_id_from_starting_beside_it(database):
    ann, bob = Puppet(), Puppet("bob")
    early, late = ordered.enqueue("ann"), ordered.enqueue("bob")
    Job.objects.filter(id=late.id).update(flow_json=early.flow_json, priority=1)
    Place.objects.filter(id=late.id).update(line=early.flow.line)
    Place.objects.filter(id=early.id).delete()  # as if its enqueue had not committed yet

    with ThreadPoolExecutor(1) as other:
        with left_open(ann.claim_one) as claim:
            Place.objects.create(id=early.id, line=early.flow.line, position=early.id)
            meanwhile = other.submit(at_once, bob.claim_ids)
            wait([meanwhile], 0.2)  # Long enough to claim, if it did not have to wait for the first claim.
        assert (claim.job_id, meanwhile.result()) == (late.id, [[]])


@on_servers
def test_a_job_whose_enqueue_commits_after_the_head_has_finished_needs_no_sweep(database):
    ordered.enqueue("ann")
    worker = Puppet()
    claim = worker.claim_one()
    with left_open(lambda: ordered.enqueue("ann")) as job:
        worker.settle(claim)
    assert (where(job), ids_of(claim_all(worker))) == ("blocked", [job.id])


@on_servers
def test_a_job_that_is_enqueued_while_the_head_is_finishing_needs_no_sweep(database):
    ordered.enqueue("ann")
    worker = Puppet()
    claim = worker.claim_one()
    with left_open(lambda: worker.settle(claim)):
        job = ordered.enqueue("ann")
        assert claim_all(worker) == []
    pass_time(1)
    assert ids_of(claim_all(worker)) == [job.id]


@on_servers
def test_two_jobs_that_leave_at_once_do_not_strand_the_third(database):
    head, second, third = (ordered.using(run_after=delay).enqueue("ann") for delay in (0, HOUR, 0))
    worker = Puppet()
    claim_all(Puppet("bob", queues=["none"]))
    with left_open(lambda: queueops.cancel(second.id)):
        queueops.cancel(head.id)
    pass_time(1)
    assert ids_of(claim_all(worker)) == [third.id]


@on_servers
def test_a_cancel_that_is_still_open_does_not_hold_up_the_running_head(database):
    _, behind = ordered.enqueue("ann"), ordered.enqueue("ann")
    worker = Puppet()
    claim = worker.claim_one()
    with left_open(lambda: queueops.cancel(behind.id)):
        assert worker.cycle(reports=[report(claim)]).postponed == set()


def test_the_sweep_mends_a_line_whose_head_was_removed_from_outside(database):
    deleted, finished, behind = (ordered.enqueue("ann") for _ in range(3))
    Timer.objects.all().delete()
    Job.objects.filter(id=deleted.id).delete()
    Job.objects.filter(id=finished.id).update(state="cancelled")
    list(promotion.sweep())
    assert ids_of(claim_all(Puppet())) == [behind.id]


def test_a_stalled_line_uses_up_neither_a_limit_nor_a_rate(database):
    ids, worker = queueops.enqueue_many(map(gated_thrice.prepare, ["ann"] * 5 + ["bob"] * 2)), Puppet()
    assert worker.work("hopeless") == "dead"
    (claim,) = claim_all(worker)
    assert (claim.job_id, worker.settle(claim), claim_all(worker)) == (ids[5], "completed", [])
    pass_time(HOUR)
    assert ids_of(claim_all(worker)) == [ids[6]]


def test_a_long_line_adds_nothing_to_the_work_of_its_head(database):
    worker = Puppet()

    def cost():
        return work_done_by(lambda: [ordered.enqueue("ann"), worker.work()])

    cost()
    alone = cost()
    queueops.enqueue_many([ordered.prepare("ann")] * 2001)
    assert Timer.objects.count() == 1
    assert cost() < alone + 200


def test_a_test_sees_a_retry_keep_the_order(database):
    ids = queueops.enqueue_many(fails_once.prepare("ann", number) for number in range(4))
    assert [job.id for job in run_jobs()] == ids[:2]
    assert [job.id for job in run_jobs(scheduled=True)] == ids[1:]
