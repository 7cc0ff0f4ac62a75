import pytest
from hypothesis import given
from hypothesis import strategies as st

from queueops.rules.failures.liveness import (
    Finding,
    Sighting,
    Verdict,
    judge_process,
    judge_worker,
    may_take_exclusive,
    parse_elapsed,
)


@pytest.mark.parametrize(
    ("seen", "stale", "verdict", "evidence"),
    [
        (Sighting(exists=False), False, "dead", "no longer exists"),
        (Sighting(exists=True, zombie=True, started="100"), False, "dead", "zombie"),
        (Sighting(exists=True, started="999"), False, "dead", "another start time"),
        (Sighting(exists=True, started="100", age=1), True, "alive", "start time"),
        (Sighting(exists=True, age=1), False, "alive", "heartbeat is fresh"),
        (Sighting(exists=True, age=1), True, "dead", "younger than the registration"),
        (Sighting(exists=True, age=3590), True, "alive", "as old as its registration"),
        (Sighting(exists=True), True, "unverified", "nor its age"),
    ],
)
def test_a_process_is_dead_only_on_evidence(seen, stale, verdict, evidence):
    finding = judge_process("pid 7 on web-1", "100", seen, registered_for=3600, stale=stale)
    assert finding.verdict == verdict
    assert finding.evidence.startswith("pid 7 on web-1") and evidence in finding.evidence


def test_a_worker_is_dead_only_once_its_executors_are():
    dead, alive = Finding(Verdict.DEAD, "gone"), Finding(Verdict.ALIVE, "there")
    assert judge_worker(dead, [dead, alive]).verdict == Verdict.UNVERIFIED
    assert judge_worker(dead, [dead, dead]).verdict == Verdict.DEAD
    assert judge_worker(alive, [dead]).verdict == Verdict.ALIVE


def test_an_exclusive_lease_is_never_taken_from_a_process_that_may_be_alive():
    assert {verdict for verdict in Verdict if may_take_exclusive(verdict, stale=False)} == {"dead", "gone"}
    assert {verdict for verdict in Verdict if may_take_exclusive(verdict, stale=True)} == {"dead", "gone", "unknown"}


@given(st.integers(0, 10**8))
def test_both_of_the_elapsed_times_that_ps_prints_are_understood(total):
    days, hours, minutes, seconds = total // 86400, total // 3600 % 24, total // 60 % 60, total % 60
    prefix = f"{days}-{hours:02}:" if days else f"{hours:02}:" if hours else ""
    assert parse_elapsed(f"  {prefix}{minutes:02}:{seconds:02}\n") == parse_elapsed(f" {total}\n") == total


@pytest.mark.parametrize("text", ["", "ELAPSED", "-5", "1-02", "1:2:3:4", "ps: unknown keyword"])
def test_other_output_from_ps_gives_no_age(text):
    assert parse_elapsed(text) is None
