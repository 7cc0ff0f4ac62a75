"""A batch, its counts, and the job that waits for it."""

import pytest
from django.db import transaction

import queueops
from queueops.models import Audit, Batch, Job, Member, Timer
from queueops.store import due
from queueops.store.batches import batch_actions, batch_ends
from queueops.store.jobs import spool
from queueops.store.operator import one_job
from queueops.store.upkeep import prune, restore
from queueops.testing import run_jobs
from tests.crash.history import check_every_wait
from tests.flow.tasks import claim_all, ids_of, ordered, pass_time, unique
from tests.store.costs import statements_of
from tests.store.puppet import Puppet, ago, at_once, expire, judging, left_open, recover, report
from tests.support.jobs import fresh, kinds, where
from tests.support.shop.tasks import echo
from tests.workflows.tasks import approve, batch_of, counts, halve, halve_all, mend, nap, nest, summarise, suspended

pytestmark = pytest.mark.slow_on_servers


def halves(*numbers, **options):
    return queueops.batch(map(halve.prepare, numbers), **{"then": summarise.prepare()} | options)


def test_then_runs_once_every_member_has_ended_and_reads_their_results_in_order(database):
    batch = halves(8, 2, 4, name="import 7")
    assert (batch.name, batch.total, counts(batch)) == ("import 7", 3, (0, 0, 3))
    assert where(batch.then) == "suspended"
    worker = Puppet()
    first, second, third = claim_all(worker)
    worker.settle(third, result=2), worker.settle(first, result=4)
    assert (claim_all(worker), counts(batch), batch.results()) == ([], (2, 0, 1), [4, None, 2])
    worker.settle(second, result=1)
    (then,) = run_jobs()
    assert then.result == {"results": [4, 1, 2], "counts": [3, 0, 0]}
    assert kinds(then) == ["enqueued", "suspended", "wait_ended", "claimed", "completed"]
    assert Batch.objects.get().ended_at


def test_an_empty_batch_ends_at_once(database):
    then, gathering = halves().then, halve_all.enqueue([])
    run_jobs()
    assert (fresh(then).result["results"], fresh(gathering).result) == ([], [])
    assert kinds(gathering).count("claimed") == 1


def test_a_batch_is_stored_whole_or_not_at_all_with_the_callers_transaction(database, monkeypatch):
    monkeypatch.setattr(spool, "_CHUNK_JOBS", 2)

    def rows():
        yield from map(halve.prepare, range(5))
        raise OSError("the file is cut short")

    with pytest.raises(OSError, match="cut short"):
        queueops.batch(rows(), then=summarise.prepare())
    with transaction.atomic():
        assert halves(*range(5)).jobs.count() == 5
        transaction.set_rollback(True)
    assert not any(model.objects.exists() for model in (Job, Batch, Member))


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: queueops.batch([halve.prepare(2), halve]), "Item 1 is of type Task"),
        (lambda: queueops.batch([halve.using(key="k").prepare(2)]), "Item 0.*has a key"),
        (lambda: queueops.batch([unique.prepare(1)]), "is unique"),
        (lambda: queueops.batch(halve.prepare(2)), "not a single one"),
        (lambda: queueops.batch(None), "not a NoneType"),
        (lambda: halves(2, then=summarise), "then is of type Task"),
        (lambda: halves(2, then=summarise.using(run_after=60).prepare()), "no run_after"),
        (lambda: halves(2, name="x" * 256), "batch's name"),
    ],
)
def test_a_bad_batch_is_refused_with_its_cause(sqlite, make, said):
    with pytest.raises(queueops.InvalidJob, match=said):
        make()
    assert not (Job.objects.exists() or Batch.objects.exists())


@queueops.task
def apologise(job_id):
    pass


@queueops.task(on_failure=apologise)
def announce():
    pass


def test_a_failed_member_makes_then_dead_and_a_requeue_waits_for_requeued_members(database):
    batch = halves(2, 3, then=announce.prepare())
    run_jobs()
    then, failed = batch.then, batch.jobs.get(state="dead")
    assert (where(then), counts(batch)) == ("dead batch_failed", (1, 1, 0))
    assert "1 of its 2 jobs did not complete" in then.error
    assert Job.objects.get(task=apologise.name).hook_of == then.id

    queueops.requeue(then.id)
    run_jobs()
    assert where(then) == "dead batch_failed"

    mend(failed), queueops.requeue(failed.id)
    assert (where(then), counts(batch)) == ("suspended", (1, 0, 1))
    assert [(job.id, job.state) for job in run_jobs()] == [(failed.id, "completed"), (then.id, "completed")]


def test_counts_follow_a_members_state_and_not_its_runs(database):
    batch, worker = queueops.batch([echo.prepare()], then=echo.prepare()), Puppet()
    expire(lost := worker.claim_one())
    recover(), pass_time(3600)
    again = worker.claim_one()
    assert (worker.settle(lost), counts(batch)) == (None, (0, 0, 1))
    assert (worker.settle(again, "permanent"), counts(batch)) == ("quarantined", (0, 0, 1))
    assert (claim_all(worker), where(batch.then)) == ([], "suspended")
    queueops.complete(again.job_id)
    assert (counts(batch), ids_of(claim_all(worker))) == ((1, 0, 0), [batch.then.id])


def test_what_then_reads_is_fixed_once_it_has_been_let_go(database):
    batch = halves(2, 3, allow_failures=True, then=summarise.using(queue_name="later").prepare())
    run_jobs(queues=["default"])
    mend(failed := batch.jobs.get(state="dead")), queueops.requeue(failed.id)
    run_jobs(queues=["default"])
    assert (batch.results(), counts(batch)) == ([1, 4], (2, 0, 0))
    (then,) = run_jobs()
    assert then.result == {"results": [1, None], "counts": [1, 1, 0]}


def pass_time_for_timers(seconds):
    """Those that have committed. It waits for no row of an open transaction."""
    for timer in list(Timer.objects.all()):
        Timer.objects.filter(id=timer.id).update(at=ago(seconds))


@pytest.mark.databases("postgresql", "mariadb")
def test_the_last_members_end_side_by_side_and_then_runs_once(database):
    batch, ann, bob = halves(2, 4), Puppet("ann"), Puppet("bob")
    hers, his = ann.claim_one(), bob.claim_one()
    with left_open(lambda: ann.settle(hers)):
        bob.settle(his)  # It does not wait for her, and each sees the other's member as pending.
        pass_time_for_timers(1)
        assert claim_all(bob) == []
    pass_time_for_timers(1)
    assert ids_of(claim_all(ann) + claim_all(bob)) == [batch.then.id]


@pytest.mark.databases("postgresql", "mariadb")
def test_the_sweep_ends_a_batch_whose_timers_are_lost(database):
    batch, ann, bob = halves(2, 4), Puppet("ann"), Puppet("bob")
    hers, his = ann.claim_one(), bob.claim_one()
    with left_open(lambda: ann.settle(hers)):
        bob.settle(his)
    Timer.objects.all().delete()
    assert claim_all(bob) == []
    assert list(batch_ends.sweep()) == [True]
    assert (ids_of(claim_all(bob)), list(batch_ends.sweep())) == ([batch.then.id], [False])


def test_workers_that_race_to_end_many_batches_let_each_then_go_once(database):
    batches = [halves(2, 4, 6) for _ in range(8)]
    crew = [Puppet(name) for name in "abc"]

    def drain(worker):
        while claims := worker.claim(1):
            worker.settle(claims[0])

    assert at_once(*(lambda worker=worker: drain(worker) for worker in crew)) == [None] * 3
    pass_time(5), run_jobs()
    assert {tuple(kinds(batch.then)) for batch in batches} == {
        ("enqueued", "suspended", "wait_ended", "claimed", "completed")
    }


def test_members_that_end_together_cost_no_more_statements_than_one(database):
    def cost(size):
        batch, worker = halves(*range(size + 1)), Puppet(f"for {size}")
        reports = list(map(report, worker.claim(size + 1)))
        found = statements_of(lambda: worker.cycle(reports=reports[:-1]))
        assert counts(batch) == (size, 0, 1)
        return found

    assert cost(40) <= cost(2)


# Cancelling and retrying


def test_cancel_reaches_every_unfinished_member_but_the_quarantined(database, monkeypatch):
    monkeypatch.setattr(batch_actions, "MEMBERS_AT_ONCE", 2)
    batch, worker = halves(*range(7)), Puppet()
    worker.work(), worker.work("permanent"), worker.work("error")
    running = worker.claim_one()
    batch.cancel(actor="ann", note="wrong file")
    states = ["completed", "quarantined", "cancelled", "running", *["cancelled"] * 3]
    assert [job.state for job in batch.jobs] == states
    assert batch.jobs.last().events.last().note == f"With batch {batch.id}. wrong file"
    assert list(Audit.objects.values_list("action", "actor")) == [("cancel_batch", "ann")]

    assert worker.settle(running, "error") == "cancelled"
    assert (claim_all(worker), where(batch.then)) == ([], "suspended")
    with pytest.raises(queueops.InvalidTransition, match="was to be cancelled"):
        queueops.requeue(batch.jobs[1].id)
    queueops.cancel(batch.jobs[1].id)
    assert (claim_all(worker), where(batch.then)) == ([], "dead batch_failed")


def test_cancelling_a_workflow_cancels_its_children_and_theirs(database):
    outer = nest.enqueue(3)
    run_jobs(limit=4)
    queueops.cancel(outer.id, actor="ann")
    assert [job.state for job in Job.objects.all()] == ["cancelled"] * 5
    assert Job.objects.latest("id").events.last().actor == "ann"
    assert (run_jobs(), Batch.objects.filter(ended_at=None).count(), Timer.objects.count()) == ([], 0, 0)


def test_the_leader_carries_on_a_cancel_whose_caller_has_died(database, monkeypatch):
    monkeypatch.setattr(batch_actions, "MEMBERS_AT_ONCE", 2)
    batch = queueops.batch(halve.using(run_after=3600).prepare(number) for number in range(5))
    batch_actions.begin(batch.id, batch_actions.BatchAction.CANCEL)
    list(due.fire_timers())
    assert (claim_all(Puppet()), counts(batch), Timer.objects.count()) == ([], (0, 5, 0), 0)


def test_a_worker_with_no_free_slot_carries_on_a_cancel(database):
    job = suspended(halve_all, [2, 4])
    claim = Puppet().claim_one()
    one_job.cancel(job.id)
    list(due.fire_timers())
    assert (Job.objects.get(id=claim.job_id).cancel_requested, counts(batch_of(job))) == (True, (0, 1, 1))


def test_no_member_starts_while_its_batch_is_being_cancelled(database, monkeypatch):
    monkeypatch.setattr(batch_actions, "MEMBERS_AT_ONCE", 2)
    batch = queueops.batch(halve.prepare(number) for number in range(9))
    batch_actions.begin(batch.id, batch_actions.BatchAction.CANCEL)
    assert (claim_all(Puppet()), counts(batch)) == ([], (0, 9, 0))


def test_retry_requeues_the_dead_all_the_way_down_and_the_jobs_that_waited(database):
    batch = queueops.batch([halve.prepare(2), nest.prepare(1, 3), halve_all.prepare([5, 2])], then=summarise.prepare())
    run_jobs()
    assert (where(batch.then), counts(batch)) == ("dead batch_failed", (1, 2, 0))
    for job in Job.objects.filter(task=halve.name, state="dead"):
        mend(job)
    batch.retry(actor="ann")
    run_jobs(raise_errors=True)
    assert batch.then.result == {"results": [1, 4, [4, 1]], "counts": [3, 0, 0]}
    assert Job.objects.filter(task=halve.name).count() == 4


def test_retrying_an_inner_batch_revives_the_jobs_above_that_have_no_other_failure(database):
    batch = queueops.batch([nest.prepare(1, 3), halve.prepare(5)], then=summarise.prepare())
    run_jobs()
    mend(innermost := Job.objects.latest("id"))
    Batch.objects.get(id=innermost.batch_id).retry(), run_jobs()
    assert (batch.results(), kinds(batch.then).count("dead"), where(batch.then)) == ([4, None], 1, "dead batch_failed")


def test_then_stands_behind_the_members_of_its_own_line(sqlite):
    batch = queueops.batch([ordered.prepare("ann", 1), ordered.prepare("ann", 2)], then=ordered.prepare("ann", 3))
    assert [job.result for job in run_jobs()] == [1, 2, 3]
    assert batch.then.state == "completed"


# Restoring and pruning


def test_after_a_restore_each_requeued_workflow_goes_on_from_where_it_was(database):
    waiting = [suspended(nap, 3600), suspended(approve), suspended(halve_all, [2, 4]), halves(6).then]
    run_jobs(limit=1)
    restore.after_restore(judging("dead"))
    assert run_jobs() == [] and [where(job) for job in waiting] == ["quarantined restored"] * 4
    for job in waiting:
        queueops.requeue(job.id)
    run_jobs()
    assert [where(job) for job in waiting] == ["suspended"] * 4
    check_every_wait()
    for job in Job.objects.filter(state="quarantined"):
        queueops.requeue(job.id)
    queueops.send(waiting[1].id, "approval", "yes"), run_jobs(scheduled=True)
    assert [fresh(job).result for job in waiting] == [1, "yes", [1, 2], {"results": [3], "counts": [1, 0, 0]}]
    assert Job.objects.count() == 7


def test_nothing_is_pruned_that_an_unfinished_job_waits_for_or_may_read(database):
    job = suspended(halve_all, [2, 4])
    run_jobs(limit=1)
    assert (prune.count(0), sum(prune.prune(0))) == (0, 0)
    run_jobs(limit=1)
    assert (prune.count(0), sum(prune.prune(0))) == (0, 0)
    assert [each.result for each in run_jobs()] == [[1, 2]]
    assert (batch_of(job).total, prune.count(0), sum(prune.prune(0))) == (2, 3, 3)
    assert not any(model.objects.exists() for model in (Job, Batch, Member))


def test_a_partly_pruned_batch_keeps_its_counts_and_says_that_its_results_are_gone(database):
    batch = halves(2, 3, 4, then=None)
    queueops.cancel(batch.jobs.last().id)
    run_jobs()
    assert (sum(prune.prune(0)), counts(batch)) == (2, (1, 2, 0))
    with pytest.raises(Job.DoesNotExist, match="pruned"):
        batch.results()
    mend(batch.jobs.get()), batch.retry(), run_jobs()
    assert counts(batch) == (2, 1, 0)
