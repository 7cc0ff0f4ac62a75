import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from queueops.rules.failures.endings import Ending, Facts, Outcome, backoff, decide
from queueops.rules.options import Policy

RETRY = Policy("retry", 5, 60, None)
CAREFUL = RETRY._replace(on_crash="quarantine")


def facts(attempts=1, crashes=0, policy=RETRY, **flags):
    return Facts(attempts, 3, crashes, policy, **flags)


def where(ending, job):
    decision = decide(Outcome(Ending(ending)), job)
    return f"{decision.state} {decision.reason or ''}".strip()


@pytest.mark.parametrize(
    ("ending", "usually", "on_the_last_attempt", "when_careful", "after_a_cancel"),
    [
        ("returned", "completed", "completed", "completed", "completed"),
        ("error", "scheduled error", "dead error", "scheduled error", "cancelled"),
        ("timeout", "scheduled timeout", "dead timeout", "quarantined uncertain", "cancelled"),
        ("crashed", "ready crashed", "dead crashed", "quarantined uncertain", "cancelled"),
        ("interrupted", "ready interrupted", "dead interrupted", "quarantined uncertain", "cancelled"),
        ("shutdown", "ready interrupted", "ready interrupted", "quarantined uncertain", "cancelled"),
        ("no_connection", *["scheduled interrupted"] * 3, "cancelled"),
        ("snoozed", "scheduled", "scheduled", "scheduled", "cancelled"),
        ("unknown_task", *["dead unknown_task"] * 3, "cancelled"),
        ("permanent", *["quarantined permanent"] * 3, "cancelled"),
        ("uncertain", *["quarantined uncertain"] * 4),
        ("bad_result", *["quarantined bad_result"] * 4),
    ],
)
def test_each_ending_leads_to_its_state(ending, usually, on_the_last_attempt, when_careful, after_a_cancel):
    assert where(ending, facts()) == usually
    assert where(ending, facts(attempts=3)) == on_the_last_attempt
    assert where(ending, facts(policy=CAREFUL)) == when_careful
    assert where(ending, facts(cancel_requested=True)) == after_a_cancel


def test_an_open_step_outweighs_everything_else():
    for ending, attempts, cancel in itertools.product(Ending, (1, 3), (False, True)):
        assert where(ending, facts(attempts, step_open=True, cancel_requested=cancel)) == "quarantined uncertain"


def test_a_second_crash_in_a_row_is_delayed_and_any_ending_of_its_own_breaks_the_row():
    assert where("crashed", facts(crashes=1)) == "scheduled crashed"
    assert decide(Outcome(Ending.INTERRUPTED), facts(crashes=1)).crashes == 1
    assert decide(Outcome(Ending.ERROR), facts(crashes=1)).crashes == 0


def test_only_a_snooze_or_an_ending_that_is_not_the_jobs_doing_gives_the_attempt_back():
    given_back = [ending for ending in Ending if decide(Outcome(ending), facts(attempts=2)).attempts != 2]
    snoozed = decide(Outcome(Ending.SNOOZED, snooze=90), facts(attempts=2))
    assert (given_back, snoozed.attempts, snoozed.delay) == (
        [
            Ending.SNOOZED,
            Ending.SHUTDOWN,
            Ending.BYSTANDER,
            Ending.UNSTARTED,
            Ending.WITHDRAWN,
            Ending.MAYBE_UNSTARTED,
            Ending.NO_CONNECTION,
        ],
        1,
        90,
    )


def test_retry_delays_double_up_to_the_cap():
    assert [backoff(attempt, RETRY, 0) for attempt in range(1, 7)] == [5, 10, 20, 40, 60, 60]
    assert len({decide(Outcome(Ending.ERROR), facts()).delay for _ in range(5)}) > 1


@given(st.integers(1, 2**31), st.floats(0, 1e9), st.floats(0, 1e9), st.floats(0, 1))
def test_jitter_never_takes_a_delay_over_the_cap_or_below_zero(attempt, base, cap, jitter):
    assert 0 <= backoff(attempt, Policy("retry", base, cap, None), jitter) <= cap
