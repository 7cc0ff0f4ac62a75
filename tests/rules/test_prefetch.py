"""Which offers a claim takes, and how much a worker asks for."""

from hypothesis import given
from hypothesis import strategies as st

from queueops.rules.failures.endings import Ending, Outcome
from queueops.rules.prefetch import Allowance, Offer, choose
from queueops.store.records import Claim, Report
from queueops.worker.pool.prefetcher import Prefetcher

RUN_TIMES = {"quick": 0.01}
QUICK, ONCE, SLOW = Offer("quick", 0, True), Offer("quick", 0, False), Offer("slow", 0, True)


@given(st.lists(st.sampled_from([QUICK, QUICK, ONCE, SLOW]), max_size=30), st.integers(0, 5), st.integers(0, 20))
def test_a_job_that_cannot_wait_always_gets_a_slot_and_no_limit_is_passed(offers, slots, jobs):
    choice = choose(offers, slots, Allowance(jobs, 0.105, RUN_TIMES))
    assert all(offers[position] == QUICK and position < choice.taken for position in choice.prefetched)
    assert choice.taken - len(choice.prefetched) == min(slots, len(offers))
    assert len(choice.prefetched) <= min(jobs, 10)


def test_the_claim_stops_at_a_job_that_needs_a_slot():
    assert choose([QUICK, QUICK, SLOW, QUICK], 1, Allowance(9, 1, RUN_TIMES)) == (2, {1}, True)
    assert choose([ONCE, QUICK, ONCE, QUICK], 1, Allowance(9, 1, RUN_TIMES)) == (2, {1}, True)


def test_a_quick_job_that_needs_a_slot_may_have_that_of_an_earlier_job_but_not_of_a_more_urgent_one():
    allowance = Allowance(9, 1, RUN_TIMES)
    assert choose([QUICK, ONCE, QUICK], 1, allowance) == (3, {0, 2}, False)
    assert choose([QUICK._replace(priority=1), ONCE], 1, allowance) == (1, set(), True)


def jobs_allowed_after(count, seconds, **state):
    claim = Claim(1, 1, "ann", "task", "default", "", "", None, 1, 0, None, 0, can_wait=True)
    prefetcher = Prefetcher()
    prefetcher.note_ended([Report(claim, Outcome(Ending.RETURNED), seconds)] * count)
    return prefetcher.allowance(**{"free_slots": 0, "quick_slots": 8, "waiting": 0, "waiting_seconds": 0} | state).jobs


def test_a_worker_asks_for_25_ms_of_work_and_for_none_of_a_slow_or_unmeasured_task():
    assert jobs_allowed_after(500, 0.0099) == 20
    assert jobs_allowed_after(500, 0.0099, waiting_seconds=0.1) == 10
    assert jobs_allowed_after(500, 0) == 200
    assert jobs_allowed_after(500, 0.03) == jobs_allowed_after(5, 0) == jobs_allowed_after(500, 0, quick_slots=0) == 0
