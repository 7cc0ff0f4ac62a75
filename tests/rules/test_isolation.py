import pytest

from queueops.rules.failures.endings import Ending, Facts, Outcome, decide
from queueops.rules.failures.isolation import Capacity, Precaution
from queueops.rules.options import Policy

RETRY, QUARANTINE = Policy("retry", 5, 60, None), Policy("quarantine", 5, 60, None)
CRASH, ERROR = Outcome(Ending.CRASHED), Outcome(Ending.ERROR)
WORKER_LOST = Outcome(Ending.CRASHED, precaution=Precaution.WORKER_DIED)
HUNG = Outcome(Ending.TIMEOUT, precaution=Precaution.HUNG)
BYSTANDER, SHUTDOWN = Outcome(Ending.BYSTANDER), Outcome(Ending.INTERRUPTED)


@pytest.mark.parametrize(
    ("outcomes", "max_attempts", "precaution"),
    [
        ([CRASH], 10, None),
        ([CRASH], 2, "crash_suspect"),
        ([CRASH, SHUTDOWN, CRASH], 10, "crash_suspect"),
        ([CRASH, CRASH, ERROR], 10, None),
        ([WORKER_LOST], 10, "worker_died"),
        ([WORKER_LOST], 2, "worker_suspect"),
        ([WORKER_LOST, CRASH], 10, "worker_suspect"),
        ([HUNG, ERROR, CRASH, CRASH, BYSTANDER], 10, "hung"),
        ([BYSTANDER, SHUTDOWN], 10, "bystander"),
    ],
)
def test_what_earlier_endings_ask_of_the_next_attempt(outcomes, max_attempts, precaution):
    job = Facts(0, max_attempts, 0, RETRY)
    for outcome in outcomes:
        decided = decide(outcome, job._replace(attempts=job.attempts + 1))
        job = job._replace(attempts=decided.attempts, crashes=decided.crashes, precaution=decided.precaution)
    assert job.precaution == precaution


@pytest.mark.parametrize(
    ("job", "state"),
    [
        (Facts(2, 2, 0, RETRY), "ready"),
        (Facts(1, 1, 0, RETRY), "dead"),
        (Facts(1, 5, 0, QUARANTINE), "quarantined"),
        (Facts(1, 5, 0, RETRY, step_open=True), "quarantined"),
        (Facts(1, 5, 0, RETRY, cancel_requested=True), "cancelled"),
    ],
)
def test_a_job_that_was_killed_for_anothers_sake_starts_again_only_if_it_may(job, state):
    assert decide(BYSTANDER, job).state == state


def test_a_job_that_never_started_may_start_whatever_its_policy():
    assert decide(Outcome(Ending.UNSTARTED), Facts(1, 1, 0, QUARANTINE))[:3] == ("ready", "interrupted", 0)


@pytest.mark.parametrize(
    ("running", "next_up", "fits"),
    [
        ("worker_died", "worker_died", True),
        ("worker_died", "worker_suspect", False),
        ("worker_suspect", "worker_died", False),
        ("worker_suspect", "worker_suspect", False),
        ("worker_suspect", "crash_suspect", True),
        ("worker_suspect", None, True),
    ],
)
def test_a_job_that_may_kill_workers_runs_beside_no_other_that_has_lost_one(running, next_up, fits):
    capacity = Capacity().after_starting(running, alone=False)
    assert bool(capacity.after_starting(next_up, alone=False)) == fits
