"""What `context.once` refuses, and what counts as done."""

import pytest
from django.db import transaction

import queueops
from queueops.context.inner import running
from queueops.models import Job
from queueops.testing import run_jobs
from tests.support.jobs import fresh, where
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow_on_servers


@queueops.task(takes_context=True, max_attempts=2)
def mail_in_a_transaction(context):
    with transaction.atomic():
        context.once("mail", lambda: echo.enqueue().id)
        if context.attempt == 1:
            raise RuntimeError("rolls the mail back")


def test_a_step_is_refused_inside_a_transaction_that_could_undo_its_work(database):
    job = mail_in_a_transaction.enqueue()
    run_jobs(scheduled=True)
    assert (where(job), job.steps.count(), Job.objects.count()) == ("dead error", 0, 1)
    assert "Step 'mail' cannot start inside a transaction" in fresh(job).error


@queueops.task(takes_context=True, timeout=0.05)
def return_late(context):
    # Unlike `context.aborted`, these do not count as seeing the abort.
    wait_until(lambda: running().abort_with and running().time_used() > 0.05)
    return "done"


def test_a_handler_that_returns_late_without_having_seen_the_abort_is_completed(database, workers):
    in_a_test = return_late.enqueue()
    run_jobs()
    in_a_worker = return_late.enqueue()
    workers.burst(tasks=[__name__])
    for job in map(fresh, [in_a_test, in_a_worker]):
        assert (job.state, job.attempts, job.result) == ("completed", 1, "done")
        assert "after its timeout of 0.05 s" in job.events.get(kind="completed").note
