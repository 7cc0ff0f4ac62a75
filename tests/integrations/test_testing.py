import logging
from datetime import timedelta
from unittest.mock import ANY

import pytest
from django.db import transaction
from django.utils import timezone

import queueops
from queueops.models import Job, Worker
from queueops.testing import assert_enqueued, assert_enqueued_once, assert_not_enqueued, enqueued, run_jobs, runner
from tests.integrations import tasks
from tests.support.jobs import fresh, kinds, where
from tests.support.shop.models import Entry
from tests.support.shop.tasks import echo, fail, record


@pytest.fixture
def in_transaction(db):
    """As in a TestCase."""
    block = transaction.atomic()
    block._from_testcase = True
    with block:
        yield
        transaction.set_rollback(True)


def texts():
    return list(Entry.objects.order_by("id").values_list("text", flat=True))


def test_due_jobs_run_in_order_through_the_store(database, in_transaction):
    low, high = record.enqueue("low"), record.using(priority=5, run_after=timezone.now()).enqueue("high")
    later = record.using(run_after=60).enqueue("later")
    ran = run_jobs()
    assert [(job.id, job.state) for job in ran] == [(high.id, "completed"), (low.id, "completed")]
    assert texts() == ["high", "low"]
    assert kinds(low) == ["enqueued", "claimed", "completed"]
    assert where(later) == "scheduled"
    assert not Worker.objects.exists()


def test_progress_and_logs_are_kept_and_logging_is_put_back(in_transaction):
    root = logging.getLogger()
    before = (root.level, list(root.handlers))
    tasks.invoice.enqueue(7)
    (job,) = run_jobs()
    assert job.progress == {"done": 1, "total": 2, "note": "halfway"}
    assert "INFO shop: Invoicing order 7" in job.logs.get().text
    assert (root.level, root.handlers) == before


def test_an_async_handler_shares_the_tests_transaction(database, in_transaction):
    Entry.objects.create(text="uncommitted")
    tasks.ainvoice.enqueue("async")
    (job,) = run_jobs(raise_errors=True)
    assert job.result == ["async", 2]
    assert job.steps.get().result_json == '"async"'
    assert "Invoicing async" in job.logs.get().text


def test_a_retry_waits_unless_scheduled_jobs_are_asked_for_and_skips_finished_steps(database, in_transaction):
    job = tasks.shaky.enqueue(failures=2)
    run_jobs()
    assert (where(job), run_jobs()) == ("scheduled error", [])
    assert run_jobs(scheduled=True, limit=1)[0].attempts == 2
    (job,) = run_jobs(scheduled=True)
    assert (job.state, job.attempts, job.result, texts()) == ("completed", 3, "charged", ["charged"])


def test_an_exception_inside_a_step_quarantines_the_job(in_transaction):
    job = tasks.torn.enqueue()
    run_jobs(scheduled=True)
    assert where(job) == "quarantined uncertain"
    queueops.requeue(job.id, happened=True)
    assert run_jobs()[0].state == "completed"


def test_a_step_in_the_handlers_transaction_is_refused_as_in_a_worker(database, in_transaction):
    tasks.step_in_transaction.enqueue()
    (job,) = run_jobs()
    assert "cannot start inside a transaction" in job.error and not job.steps.exists()


@pytest.mark.parametrize("raw", [False, True])
def test_a_database_error_in_a_handler_leaves_the_tests_transaction_usable(database, in_transaction, raw):
    tasks.duplicate.enqueue(raw)
    record.enqueue("next")
    broken, _ = run_jobs()
    assert (broken.state, broken.steps.count()) == ("dead", 1)
    assert "IntegrityError" in broken.error
    assert texts()[-1] == "next"


@pytest.mark.parametrize("wrapped", [True, False])
def test_an_atomic_handlers_writes_stand_or_fall_with_the_job(database, request, wrapped):
    if wrapped:
        request.getfixturevalue("in_transaction")
    tasks.transfer.enqueue("kept")
    tasks.transfer.enqueue("undone", fail=True)
    assert [job.state for job in run_jobs()] == ["completed", "dead"]
    assert texts() == ["kept"]


def test_a_handlers_on_commit_callbacks_run_once_and_their_jobs_too(in_transaction, django_capture_on_commit_callbacks):
    tasks.chain.enqueue("follow-up")
    with django_capture_on_commit_callbacks(execute=True):
        assert [job.task for job in run_jobs(raise_errors=True)] == ["chain", "record"]
    assert_enqueued_once(record, "follow-up")


@pytest.mark.parametrize("task", [tasks.slow, tasks.aslow], ids=str)
def test_a_timeout_aborts_the_handler(in_transaction, task):
    job = task.enqueue()
    run_jobs()
    assert where(job) == "dead timeout"


def test_only_the_named_queues_run_and_never_a_paused_one(in_transaction):
    jobs = {name: echo.using(queue_name=name, run_after=60).enqueue() for name in ("mail", "billing", "paused")}
    queueops.pause("paused")
    assert run_jobs(queues="mail", scheduled=True) == [jobs["mail"]]
    assert run_jobs(scheduled=True) == [jobs["billing"]]


def test_jobs_held_by_a_limit_all_run_even_after_the_first_was_cancelled(in_transaction):
    first, *_ = [tasks.single_file.enqueue(number) for number in range(3)]
    queueops.cancel(first.id)
    assert [job.result for job in run_jobs()] == [1, 2]


@pytest.mark.parametrize(("task", "error"), [(fail, RuntimeError), (tasks.ashaky, ConnectionError)], ids=str)
def test_raise_errors_raises_the_handlers_own_exception_after_recording_it(in_transaction, task, error):
    job = task.enqueue()
    with pytest.raises(error):
        run_jobs(raise_errors=True)
    assert where(job) == "dead error"


def test_raise_errors_reports_a_failure_that_has_no_exception(in_transaction):
    queueops.enqueue("nobody.knows")
    with pytest.raises(AssertionError, match=r"No task named 'nobody\.knows'"):
        run_jobs(raise_errors=True)


def test_ctrl_c_reaches_the_test_runner(in_transaction):
    tasks.interrupt.enqueue()
    with pytest.raises(KeyboardInterrupt):
        run_jobs()
    assert not Job.objects.filter(state="running").exists()


def test_a_job_that_never_ends_fails_the_test_instead_of_hanging_it(in_transaction, monkeypatch):
    monkeypatch.setattr(runner, "RUNAWAY", 3)
    tasks.restless.enqueue()
    with pytest.raises(AssertionError, match="still work after 3 attempts, the last at restless"):
        run_jobs(scheduled=True)


def test_arguments_match_by_position_keyword_default_or_not_at_all(sqlite):
    job = tasks.invoice.using(run_after=timedelta(hours=1)).enqueue(7, lines=[(1, 2)])
    other = tasks.invoice.enqueue(order_id=8, currency="USD")
    assert assert_enqueued_once(tasks.invoice, order_id=7, currency="EUR", lines=((1, ANY),)) == fresh(job)
    assert assert_enqueued("invoice", 8, "USD") == other
    assert enqueued(tasks.invoice) == enqueued() == [job, other]
    assert_not_enqueued(tasks.invoice, 9)
    assert_not_enqueued(echo)


def test_a_failed_assertion_shows_what_was_enqueued_instead(in_transaction):
    transaction.on_commit(lambda: echo.enqueue())
    with pytest.raises(AssertionError, match=r"no jobs at all.*captureOnCommitCallbacks"):
        assert_enqueued(echo)
    job = tasks.invoice.enqueue(order_id=7)
    tasks.invoice.enqueue(7)
    listed = rf"\n  #{job.id} invoice\(order_id=7\) in default, ready"
    with pytest.raises(AssertionError, match=rf"invoice\(8\) was not enqueued. Jobs of that task:{listed}"):
        assert_enqueued(tasks.invoice, 8)
    with pytest.raises(AssertionError, match=f"Jobs of other tasks:{listed}"):
        assert_enqueued(echo)
    with pytest.raises(AssertionError, match=f"enqueued 2 times:{listed}"):
        assert_enqueued_once(tasks.invoice, 7)
    with pytest.raises(AssertionError, match=f"Expected no job, but found:{listed}"):
        assert_not_enqueued()


def test_a_misspelt_argument_cannot_make_a_negative_assertion_pass(sqlite):
    with pytest.raises(TypeError, match="ordr_id"):
        assert_not_enqueued(tasks.invoice, ordr_id=7)


def test_it_works_under_manage_py_test_on_an_in_memory_database(workers):
    memory = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
    process = workers.manage("test", "tests.integrations.users_suite", settings={"DATABASES": memory})
    assert process.wait() == 0, process.output
    assert "Ran 3 tests" in process.output
