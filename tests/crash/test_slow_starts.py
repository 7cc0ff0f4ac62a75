"""A job that runs alone is claimed before its executor has imported the project."""

import pytest

from queueops.models import Job
from queueops.rules.failures.isolation import ISOLATED, Capacity
from queueops.store.attempts import claims
from tests.crash import slow_import
from tests.crash.history import check_every_history
from tests.store.puppet import Puppet, ago, expire, mark, recover
from tests.support.jobs import fresh, kinds, reaches, where
from tests.support.shop.tasks import echo

CAPACITY = Capacity(tasks_alone={slow_import.charge.name: ISOLATED})


def claimed_and_importing(workers, board, task):
    worker = workers.start("--no-fork", tasks=["tests.crash.slow_import"])
    reaches(echo.enqueue(), "completed")
    board.open("hold imports")
    job = task.enqueue()
    board.wait_for("importing")
    return worker, job


@pytest.mark.slow
def test_a_worker_that_dies_while_an_executor_imports_costs_its_job_nothing(database, workers, board, admin_client):
    worker, job = claimed_and_importing(workers, board, slow_import.charge)
    assert "waits for its executor to start" in admin_client.get(f"/queue/jobs/{job.id}/").text
    worker.kill()
    recover("dead")
    assert (where(job), fresh(job).attempts, fresh(job).crashes) == ("ready interrupted", 0, 0)

    board.open("imported")
    worker = workers.start("--no-fork", tasks=["tests.crash.slow_import"])
    board.wait_for("charges")
    worker.kill()
    recover("dead")
    assert (where(job), len(board.notes("charges"))) == ("quarantined uncertain", 1)
    check_every_history()


@pytest.mark.slow_on_servers
def test_a_job_that_expires_while_its_executor_imports_never_starts(database, workers, board):
    worker, job = claimed_and_importing(workers, board, slow_import.charge.using(expires=600))
    Job.objects.filter(id=job.id).update(expires_at=ago(1))
    board.open("charged")
    board.open("imported")
    reaches(job, "cancelled", reason="expired")
    assert (worker.stop(), board.notes("charges")) == (0, [])
    assert kinds(job) == ["enqueued", "claimed", "given_back", "cancelled"]
    check_every_history()


def test_a_job_that_was_taken_back_as_unstarted_can_no_longer_be_started(database):
    job, claim = slow_import.charge.enqueue(), Puppet(capacity=CAPACITY).claim_one()
    expire(claim)
    recover()
    assert (where(job), mark(claim, "begin", "").permit) == ("ready interrupted", "lost")


def test_a_start_can_be_confirmed_twice_and_then_counts(database):
    job, claim = slow_import.charge.enqueue(), Puppet(capacity=CAPACITY).claim_one()
    assert [mark(claim, "begin", "").permit for _ in range(2)] == ["ok", "ok"]
    expire(claim)
    recover()
    assert where(job) == "quarantined uncertain"


def test_a_claim_that_is_found_again_after_a_lost_answer_still_has_its_start_confirmed(database):
    slow_import.charge.enqueue()
    claim = Puppet(capacity=CAPACITY).claim_one()
    (found,) = claims.claimed_with(claim.worker, claim.token)
    assert found.alone
