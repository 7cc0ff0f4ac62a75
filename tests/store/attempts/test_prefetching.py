"""Prefetched jobs in the store, and on the pages that count running jobs."""

import itertools
from types import SimpleNamespace

import pytest

import queueops
from queueops.models import Job
from queueops.queries.batches import members
from queueops.queries.figures import counts
from queueops.rules.failures.isolation import Capacity
from queueops.rules.prefetch import Allowance
from queueops.store.attempts import bookmarks, claims
from tests.crash.history import check_every_history
from tests.store.puppet import Puppet, ago, mark, recover, report
from tests.support.jobs import fresh, where
from tests.support.shop.tasks import echo


@queueops.task(on_crash="quarantine")
def careful():
    pass


@queueops.task(max_running=5)
def limited():
    pass


@queueops.task(rate="100/s")
def rated():
    pass


@queueops.task(ordered_by=lambda: 1)
def in_line():
    pass


def prefetching(**options):
    names = [task.name for task in (echo, careful, limited, rated, in_line)]
    return Puppet(allowance=Allowance(100, 1, dict.fromkeys(names, 0.001)), **options)


@pytest.mark.parametrize(
    "task", [careful, limited, rated, in_line, echo.using(max_attempts=1), echo.using(expires=600)], ids=range(6)
)
def test_a_job_that_could_lose_by_it_is_neither_prefetched_nor_passed(database, task):
    before, job, _ = echo.enqueue(), task.enqueue(), echo.enqueue()
    worker = prefetching()
    assert worker.claim_ids(0) == [before.id]
    assert worker.cycle(0).needs_a_slot
    assert [claim.prefetched for claim in worker.claim(1) if claim.job_id == job.id] == [False]


def test_a_cycle_that_moves_a_line_on_prefetches_nothing(database):
    _, second = in_line.enqueue(), in_line.enqueue()
    head = Puppet("bob").claim_one()
    echo.enqueue()
    assert [claim.job_id for claim in prefetching().cycle(1, [report(head)]).claims] == [second.id]


def test_a_job_with_large_arguments_is_not_prefetched(sqlite):
    echo.enqueue("x" * 20_000)
    assert prefetching().claim(0) == []


def test_a_workers_death_costs_a_prefetched_job_nothing_and_it_is_not_prefetched_again(database):
    with_a_slot, waiting, in_a_step, past_a_step = (echo.using(max_attempts=2).enqueue() for _ in range(4))
    found = prefetching().claim(1)
    assert [claim.prefetched for claim in claims.claimed_with("ann", found[0].token)].count(True) == 3
    mark(found[2], "start", "charge")
    mark(found[3], "start", "charge")
    mark(found[3], "finish", "charge", "1")
    recover("dead")
    job = fresh(waiting)
    assert (where(job), job.attempts, job.crashes, job.precaution) == ("ready interrupted", 0, 0, "worker_died")
    assert "may not have started" in job.events.last().note
    assert [where(each) for each in (with_a_slot, in_a_step, past_a_step)] == [
        "ready crashed",
        "quarantined uncertain",
        "ready crashed",
    ]
    for other in (with_a_slot, past_a_step):
        queueops.cancel(other.id)
    assert prefetching(name="bob").claim(0) == []
    assert Puppet("cy", capacity=Capacity(present=frozenset(["worker_suspect"]))).claim() == []
    assert [claim.alone for claim in Puppet("di", capacity=Capacity()).claim()] == [False]
    check_every_history()


def test_no_count_shows_more_running_jobs_than_there_are_slots(database, admin_client):
    batch = queueops.batch([echo.prepare()] * 30)
    assert len(prefetching().claim(3)) == 30
    assert (counts.by_state()["running"], counts.by_state()["ready"]) == (8, 22)
    by_queue = {("running", "default"): 8, ("ready", "default"): 22}
    assert counts.by_queue(["ready", "running"]) == counts.exact_by_queue() == by_queue
    assert {each.group.state: each.count for each in counts.by_group(["ready", "running"])} == {
        "running": 8,
        "ready": 22,
    }
    assert +members.breakdowns([batch])[batch.id].parts == {"running": 8, "waiting": 22}
    workers = admin_client.get("/queue/workers/").text
    assert "<b>8 of 8</b>" in workers and "Prefetched<b>22</b>" in workers
    assert admin_client.get("/queue/leases/").text.count('id="job-') == 8
    Job.objects.update(changed_at=ago(-600))  # so that the claim is still fresh, however slow the test
    assert "starts when a slot is free" in admin_client.get(f"/queue/jobs/{Job.objects.latest('id').id}/").text


def test_a_django_task_that_was_prefetched_has_no_error(sqlite, settings):
    from tests.integrations import library

    settings.TASKS = {"default": {"BACKEND": "queueops.backend.Backend"}}
    result = library.add.enqueue(1)
    worker = Puppet(allowance=Allowance(1, 1, {Job.objects.get().task: 0}))
    (claim,) = worker.claim(0)
    worker.settle(claim)
    result.refresh()
    assert (result.errors, result.attempts) == ([], 1)


def test_a_slow_front_is_passed_over_for_half_a_second_but_not_a_higher_priority(database, monkeypatch):
    clock = SimpleNamespace(ticks=itertools.count(step=0.03))  # Each look at the front seems to take 30 ms.
    monkeypatch.setattr(bookmarks, "time", SimpleNamespace(monotonic=lambda: next(clock.ticks)))
    ids = queueops.enqueue_many([echo.prepare()] * 8)
    worker = Puppet(bookmarks=bookmarks.Bookmarks())
    assert worker.claim_ids(1) + worker.claim_ids(1) == ids[:2]
    late, urgent = echo.enqueue(), echo.using(priority=1).enqueue()
    Job.objects.filter(id=late.id).update(run_after=ago(60))
    assert worker.claim_ids(2) == [urgent.id, ids[2]]
    clock.ticks = itertools.count(1, 0.03)
    assert worker.claim_ids(1) == [late.id]


def test_the_front_gets_a_look_as_soon_as_nothing_follows_the_bookmark(database, monkeypatch):
    ticks = itertools.count(step=0.03)
    monkeypatch.setattr(bookmarks, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    ids = queueops.enqueue_many([echo.prepare()] * 2)
    worker = Puppet(bookmarks=bookmarks.Bookmarks())
    assert worker.claim_ids(1) + worker.claim_ids(1) == ids
    late = echo.enqueue()
    Job.objects.filter(id=late.id).update(run_after=ago(60))
    assert worker.claim_ids(1) == [late.id]


def test_a_silent_workers_prefetched_jobs_are_not_said_to_run_and_their_expired_leases_are_listed(sqlite, admin_client):
    last = queueops.enqueue_many([echo.prepare()] * 12)[-1]
    prefetching().claim(0)
    Job.objects.update(changed_at=ago(100), lease_expires_at=ago(70))
    assert "has not said whether it has started" in admin_client.get(f"/queue/jobs/{last}/").text
    assert admin_client.get("/queue/leases/").text.count('id="job-') == 12
