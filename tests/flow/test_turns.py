"""Tenants take turns."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import queueops
from queueops.models import Job
from queueops.store.attempts import bookmarks, turns
from queueops.store.jobs import lanes, promotion
from queueops.testing import run_jobs
from tests.flow.tasks import claim_all
from tests.store.costs import work_done_by
from tests.store.puppet import Puppet, ago, make_due
from tests.support.databases import delete_all_rows
from tests.support.jobs import where
from tests.support.shop.tasks import echo


def enqueue(tenant, count=1, **options):
    return queueops.enqueue_many([echo.using(tenant=tenant, **options).prepare()] * count)


def tenants_of(job_ids):
    jobs = Job.objects.in_bulk(job_ids)
    return [jobs[job_id].tenant for job_id in job_ids]


def test_a_newcomer_starts_within_two_freed_slots_however_long_the_backlog(database):
    worker = Puppet()
    enqueue("noisy", 100)
    worker.claim(8)
    for newcomer in ("a quiet one", "zebra", None):
        [job_id] = enqueue(newcomer)
        assert job_id in worker.claim_ids(1) + worker.claim_ids(1)


def test_a_tenant_alone_gets_every_slot_in_the_order_of_its_jobs(database):
    ids = enqueue("acme", 20)
    assert Puppet().claim_ids(8) == ids[:8]


def test_a_higher_priority_goes_before_any_turn(database):
    low, usual, urgent = enqueue("a", 2, priority=-1), enqueue("b", 2), enqueue("c", 3, priority=5)
    assert Puppet().claim_ids(6) == [*urgent, *usual, low[0]]


def test_run_jobs_takes_turns_as_a_worker_does(db):
    enqueue("a", 3), enqueue(None, 1), enqueue("b", 2)
    assert [job.tenant for job in run_jobs()] == ["a", "", "b", "a", "b", "a"]


@pytest.mark.slow_on_servers
def test_no_tenant_has_a_second_turn_before_each_of_the_others_has_had_one(database, monkeypatch):
    monkeypatch.setattr(turns, "_FEW_TENANTS", 3)
    monkeypatch.setattr(lanes, "_WINDOW", 4)
    names = st.sampled_from([None, "a", "A", "a ", "ab", "é", "10", "9", "💥", "%s"])

    @settings(max_examples=25)
    @given(st.dictionaries(names, st.integers(1, 7), min_size=1), st.lists(st.integers(1, 12), min_size=1, max_size=4))
    def check(backlogs, sizes):
        delete_all_rows()
        ids = {tenant or "": enqueue(tenant, count) for tenant, count in backlogs.items()}
        worker, left, started = Puppet(), sum(backlogs.values()), []
        for size in sizes * left:
            if claimed := worker.claim_ids(size) if left else []:
                assert len(claimed) == min(size, left)
                left -= len(claimed)
                started += claimed
        assert left == 0
        had = Counter()
        for job_id, tenant in zip(started, tenants_of(started), strict=True):
            assert job_id == ids[tenant][had[tenant]]
            assert had[tenant] == min(had[each] for each in ids if had[each] < len(ids[each]))
            had[tenant] += 1

    check()


@pytest.mark.parametrize("ballast", ["one tenant's jobs", "tenants"])
def test_the_work_of_a_claim_does_not_grow_with_a_backlog_or_with_the_tenants(database, monkeypatch, ballast):
    monkeypatch.setattr(lanes, "_WINDOW", 20)
    worker = Puppet()

    def add(numbers):
        tenants = (f"tenant {number if ballast == 'tenants' else 0:04}" for number in numbers)
        queueops.enqueue_many(echo.using(tenant=tenant).prepare() for tenant in tenants)

    def cost():
        enqueue("quiet", 5)
        worker.claim(2)
        return work_done_by(lambda: worker.claim(2))

    add(range(50))
    with_few = cost()
    add(range(50, 2000))
    assert cost() < with_few + 100


def test_a_paused_tenant_does_not_keep_the_turn_while_its_backlog_is_set_aside(database):
    held, [other] = enqueue("unpaid", 1200), enqueue("acme")
    queueops.pause(tenant="unpaid")
    worker = Puppet()
    assert worker.claim_ids(1) + worker.claim_ids(1) == [other]
    assert claim_all(worker) == []
    assert Job.objects.filter(state="blocked").count() == len(held)


def test_a_flood_of_jobs_that_fall_due_does_not_keep_another_tenants_retry_waiting(database, monkeypatch):
    monkeypatch.setattr(promotion, "AT_ONCE", 10)
    enqueue("flood", 100, run_after=600)
    Job.objects.update(run_after=ago(60))
    retry, later = (echo.using(tenant="quiet", run_after=600).enqueue() for _ in range(2))
    make_due(retry)
    list(promotion.promote_urgent())
    assert (where(retry), where(later)) == ("ready", "scheduled")


def test_behind_a_bookmark_tenants_still_take_turns_and_no_job_is_passed_for_good(database, monkeypatch):
    monkeypatch.setattr(bookmarks, "_USUAL", -60)  # Every look at the front seems slow.
    monkeypatch.setattr(bookmarks, "_LONGEST_REST", 60)
    worker = Puppet(bookmarks=bookmarks.Bookmarks())
    enqueue("a", 6), enqueue("b", 6)
    worker.claim(2), worker.claim(2)
    [behind_the_bookmark] = enqueue("a", run_after=600)
    Job.objects.filter(id=behind_the_bookmark).update(state="ready", run_after=ago(60))
    enqueue("ab")

    claimed = worker.claim_ids(3)
    assert (tenants_of(claimed), behind_the_bookmark in claimed) == (["ab", "a", "b"], False)
    assert behind_the_bookmark in worker.claim_ids(10)
