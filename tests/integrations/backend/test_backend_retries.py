"""The framework has no retries, so a task's author expects no second run after an error."""

import pytest

import queueops
from queueops.models import Job
from queueops.testing import run_jobs
from tests.integrations import library
from tests.store.puppet import Puppet, expire, recover
from tests.support.jobs import fresh, where


@library.task(takes_context=True)
def ask_for_a_retry(context):
    if context.attempt == 1:
        raise queueops.Retry


@pytest.fixture(autouse=True)
def configure(settings):
    def configure(**options):
        settings.TASKS = {"default": {"BACKEND": "queueops.backend.Backend", "QUEUES": [], "OPTIONS": options}}

    configure()
    return configure


def job_of(result):
    return Job.objects.get(id=result.id)


@pytest.mark.parametrize("options", [{}, {"timeout": 60, "discard_on": "KeyError"}], ids=["none", "others"])
def test_a_task_that_raises_is_dead_at_once(database, configure, settings, options):
    settings.QUEUEOPS = {"MAX_ATTEMPTS": 5}
    configure(**options)
    result = library.flaky.enqueue(failures=1)
    run_jobs(scheduled=True)
    result.refresh()
    assert (where(job_of(result)), result.status, result.attempts) == ("dead error", "FAILED", 1)


@pytest.mark.parametrize(
    "options", [{"max_attempts": 3}, {"retry_on": "ConnectionError"}, {"backoff_base": 1}, {"backoff_max": 9}], ids=str
)
def test_an_option_about_retries_asks_for_them(sqlite, configure, options):
    configure(**options)
    job = job_of(library.flaky.enqueue(failures=1))
    run_jobs(scheduled=True)
    assert (where(job), fresh(job).attempts) == ("completed", 2)


def test_a_task_can_ask_for_a_retry_itself(sqlite):
    job = job_of(ask_for_a_retry.enqueue())
    run_jobs(scheduled=True)
    assert (where(job), fresh(job).attempts) == ("completed", 2)


def test_a_timeout_is_final_too_but_a_crash_or_a_shutdown_is_not(database):
    job, worker = job_of(library.add.enqueue(1, 2)), Puppet()
    expire(worker.claim_one())
    recover()
    assert where(job) == "ready crashed"
    assert worker.work("shutdown") == "ready"
    assert worker.work("timeout") == "dead"


def test_a_job_that_was_enqueued_under_retries_is_not_retried_once_they_are_gone(database, configure):
    configure(max_attempts=10)
    job = job_of(library.flaky.enqueue(failures=1))
    configure()
    run_jobs(scheduled=True)
    assert (where(job), fresh(job).attempts) == ("dead error", 1)
