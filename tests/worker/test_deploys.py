"""A clean shutdown is no fault of a job's."""

import pytest

from queueops.store.flow import expiry
from tests.crash.history import check_every_history
from tests.store.puppet import Puppet, make_due, mark
from tests.support.jobs import fresh, kinds, where
from tests.support.shop.tasks import echo
from tests.worker import deployed

TASKS = ["tests.worker.deployed"]


@pytest.mark.slow_on_servers
def test_any_number_of_deploys_use_no_attempt_and_run_no_hook(database, workers, board):
    job = deployed.export.enqueue()
    for deploy in (1, 2):
        worker = workers.start(tasks=TASKS, SHUTDOWN_GRACE=0)
        board.wait_for("started", deploy)
        assert worker.stop() == 0
        assert (where(job), fresh(job).attempts) == ("ready interrupted", 0)
    board.open("go")
    workers.burst(tasks=TASKS)
    assert (where(job), board.notes("started"), board.notes("hooks")) == ("completed", [1, 1, 1], [])
    assert kinds(job).count("given_back") == 2
    check_every_history()


def test_a_deploy_never_starts_twice_what_may_start_only_once(sqlite, workers, board):
    only_attempt, careful = deployed.export.using(max_attempts=1).enqueue(), deployed.charge.enqueue()
    worker = workers.start(tasks=TASKS, SHUTDOWN_GRACE=0)
    board.wait_for("started", 2)
    assert worker.stop() == 0
    assert (where(only_attempt), where(careful)) == ("dead interrupted", "quarantined uncertain")


def stopped_inside_a_checked_step(worker, ending="shutdown"):
    job, claim = echo.using(max_attempts=2).enqueue(), worker.claim_one()
    mark(claim, "start", "ship", has_check=True)
    worker.settle(claim, ending)
    return job


@pytest.mark.parametrize("ending", ["shutdown", "bystander"])
def test_a_step_that_can_be_checked_uses_no_attempt_either_and_is_not_forgotten(database, ending):
    worker = Puppet()
    job = stopped_inside_a_checked_step(worker, ending)
    assert (where(job), fresh(job).attempts) == ("scheduled uncertain", 0)

    make_due(job)
    worker.work("returned")  # without having reached the step
    assert where(job) == "quarantined uncertain"


def test_a_job_that_expires_before_its_check_is_quarantined_although_it_has_used_no_attempt(database):
    job = stopped_inside_a_checked_step(Puppet())
    expiry.expire_now(job.id)
    assert where(job) == "quarantined uncertain"
