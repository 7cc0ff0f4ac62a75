import asyncio
import inspect
import json
import runpy
import sys
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

import queueops
from queueops import mending
from queueops.backend import Backend
from queueops.backend.framework import DEFAULT
from queueops.backend.running import Adapted
from queueops.models import Job
from queueops.store.jobs.enqueue import enqueue
from queueops.testing import assert_enqueued_once, run_jobs
from tests.integrations import library
from tests.support.shop.tasks import echo

InvalidTask, TaskResultDoesNotExist = DEFAULT.invalid_task, DEFAULT.no_such_result
signals, task_backends = DEFAULT.signals, DEFAULT.backends
OURS = {"BACKEND": "queueops.backend.Backend", "QUEUES": ["default", "mail"]}


@pytest.fixture(autouse=True)
def configure(settings):
    def configure(**options):
        settings.TASKS = {"default": {**OURS, "OPTIONS": options}}

    configure()
    return configure


@pytest.fixture
def heard():
    """Each signal as its name, the result, and the exception that was being handled."""
    heard = []
    names = {getattr(signals, f"task_{name}"): name for name in ("enqueued", "started", "finished")}

    def hear(signal, sender, task_result, **_):
        if sender is Backend:
            heard.append((names[signal], task_result, sys.exc_info()[1]))

    for signal in names:
        signal.connect(hear)
    yield heard
    for signal in names:
        signal.disconnect(hear)


def refreshed(result):
    result.refresh()
    return result


@pytest.mark.databases("sqlite", "postgresql")
def test_a_real_worker_runs_a_third_partys_tasks_and_survives_their_crash(database, workers, configure):
    configure(backoff_base=0)
    results = [library.add.enqueue(1, b=2), library.later.enqueue("async"), library.flaky.enqueue(1)]
    crashing = library.die_once.using(priority=-1).enqueue()
    workers.burst("--concurrency", 1, settings={"TASKS": {"default": {**OURS, "OPTIONS": {"backoff_base": 0}}}})
    assert [refreshed(result).return_value for result in results] == [3, ["async", 1], [results[2].id, "RUNNING", 1]]
    assert (refreshed(crashing).return_value, crashing.attempts) == ("survived", 2)
    assert [error.exception_class for error in crashing.errors] == [queueops.Aborted]
    assert results[0].worker_ids == [Job.objects.get(id=results[0].id).worker]


def test_a_result_follows_its_job_through_a_retry(sqlite, configure):
    configure(max_attempts=2)
    result = library.flaky.enqueue(1)
    assert (result.status, result.attempts, result.started_at, result.args) == ("READY", 0, None, [1])
    run_jobs()
    assert (refreshed(result).status, result.attempts, result.finished_at) == ("READY", 1, None)
    assert result.errors[0].exception_class is ConnectionError
    assert result.errors[0].traceback.endswith("\nConnectionError: attempt 1\n")
    run_jobs(scheduled=True)
    assert (refreshed(result).status, result.attempts, len(result.errors)) == ("SUCCESSFUL", 2, 1)
    assert result.enqueued_at <= result.started_at < result.last_attempted_at <= result.finished_at


def test_queue_priority_and_delay_reach_the_job_and_come_back_in_the_result(sqlite):
    when = timezone.now() + timedelta(hours=1)
    result = library.add.using(queue_name="mail", priority=-7, run_after=when).enqueue(1, 2)
    job = assert_enqueued_once(library.add, a=1, b=2)
    assert (str(job.id), job.queue, job.priority, job.run_after, job.state) == (
        result.id,
        "mail",
        -7,
        when,
        "scheduled",
    )
    assert library.add.get_result(result.id) == result
    assert run_jobs() == []


def test_the_async_methods_work(sqlite):
    result = async_to_sync(library.later.aenqueue)("text")
    run_jobs()
    async_to_sync(result.arefresh)()
    assert result.return_value == async_to_sync(library.later.aget_result)(result.id).return_value == ["text", 1]


def test_an_enqueue_rolls_back_with_its_transaction(sqlite):
    with transaction.atomic():
        result = library.add.enqueue(1)
        transaction.set_rollback(True)
    with pytest.raises(TaskResultDoesNotExist):
        result.refresh()


@pytest.mark.parametrize(
    ("how", "path"),
    [
        ("chained", "json.decoder.JSONDecodeError"),
        ("group", "builtins.ExceptionGroup"),
        ("nested", "tests.integrations.library.Outer.Refused"),
        ("exit", "builtins.SystemExit"),
    ],
)
def test_an_error_names_the_exception_that_was_raised(sqlite, configure, how, path):
    configure(max_attempts=1)
    result = library.explode.enqueue(how)
    run_jobs()
    assert (refreshed(result).status, [error.exception_class_path for error in result.errors]) == ("FAILED", [path])


def test_a_cancelled_job_has_failed_and_says_who_cancelled_it(sqlite):
    result = library.add.enqueue(1)
    queueops.cancel(int(result.id), actor="ops", note="Duplicate.")
    assert (refreshed(result).status, result.errors[0].traceback) == ("FAILED", "Cancelled by ops. Duplicate.")


def test_a_requeued_job_keeps_its_errors_and_attempts(sqlite, configure):
    configure(max_attempts=1)
    result = library.flaky.enqueue(1)
    run_jobs()
    queueops.requeue(int(result.id))
    assert (refreshed(result).status, result.finished_at) == ("READY", None)
    run_jobs()
    assert (refreshed(result).status, result.attempts, len(result.errors)) == ("SUCCESSFUL", 2, 1)


def test_arguments_and_results_follow_the_frameworks_rules_for_json(sqlite):
    results = [library.give.enqueue("bytes"), library.give.enqueue("numbers"), library.repeat.enqueue(context=(b"a",))]
    run_jobs()
    assert [refreshed(result).return_value for result in results] == ["text", {"1": [2, 3]}, ["a"]]
    with pytest.raises(TypeError, match="Unsupported type"):
        library.add.enqueue(timezone.now())
    assert Job.objects.count() == 3


def test_work_whose_result_cannot_be_stored_is_not_repeated(sqlite):
    result = library.give.enqueue("set")
    (job,) = run_jobs(scheduled=True)
    assert (job.state, job.reason, job.attempts) == ("quarantined", "bad_result", 1)
    assert (refreshed(result).status, result.errors[0].exception_class) == ("FAILED", queueops.InvalidJob)


def test_signals_surround_each_attempt_and_a_failures_is_sent_while_it_is_handled(sqlite, configure, heard):
    configure(max_attempts=2)
    library.flaky.enqueue(2)
    run_jobs(scheduled=True)
    assert [
        (name, result.status, result.attempts, len(result.errors), str(error)) for name, result, error in heard
    ] == [
        ("enqueued", "READY", 0, 0, "None"),
        ("started", "RUNNING", 1, 0, "None"),
        ("finished", "READY", 1, 1, "attempt 1"),
        ("started", "RUNNING", 2, 1, "None"),
        ("finished", "FAILED", 2, 2, "attempt 2"),
    ]


def test_the_finished_signal_of_an_async_task_carries_its_return_value(sqlite, heard):
    library.later.enqueue("text")
    run_jobs()
    name, result, _ = heard[-1]
    assert (name, result.return_value, result.args) == ("finished", ["text", 1], ["text"])


def test_with_nobody_listening_an_attempt_is_logged_without_reading_its_result(sqlite, caplog):
    def queries_to_run(task):
        task.enqueue(1)
        with CaptureQueriesContext(connection) as captured:
            run_jobs()
        return len(captured)

    queries_to_run(echo)  # The first job of all has no rollup to read.
    assert queries_to_run(library.add) == queries_to_run(echo) + 1  # which saves its log
    assert "path=tests.integrations.library.add state=SUCCESSFUL" in caplog.text


def test_the_backends_options_apply_to_its_jobs(sqlite, configure):
    configure(max_attempts=3, timeout=timedelta(minutes=1), on_crash="quarantine", max_running=2)
    job = Job.objects.get(id=library.add.enqueue(1).id)
    assert (job.max_attempts, job.timeout, job.on_crash, job.limit.size) == (3, 60, "quarantine", 2)


@pytest.mark.parametrize(
    ("options", "said"), [({"retries": 3}, "unknown key 'retries'"), ({"timeout": -1}, "timeout must be")]
)
def test_bad_options_fail_the_system_checks_and_the_enqueue(sqlite, configure, options, said):
    configure(**options)
    (problem,) = [message for message in checks.run_checks() if message.id == "queueops.E005"]
    assert said in problem.msg
    with pytest.raises(ImproperlyConfigured, match=said):
        library.add.enqueue(1)


def test_a_task_is_found_inside_a_class_or_under_another_name(sqlite):
    library.Outer.nested.enqueue()
    library.renamed.enqueue()
    assert [job.result for job in run_jobs()] == ["nested", "plain"]


def test_a_task_that_a_worker_could_not_find_is_refused_at_enqueue(sqlite):
    with pytest.raises(InvalidTask, match=r"could not import tests\.integrations\.library\.undeclared"):
        library.task(library.undeclared).enqueue()


@pytest.mark.parametrize(
    "name", ["tests.integrations.library.undeclared", "no.such.module", "bare", ".a..b", "json.loads"]
)
def test_a_row_that_names_no_declared_task_ends_dead_and_runs_nothing(sqlite, name):
    result = library.add.enqueue(json.dumps(1))
    Job.objects.update(task=name)
    assert [(job.state, job.reason) for job in run_jobs()] == [("dead", "unknown_task")]
    with pytest.raises(TaskResultDoesNotExist, match="its task"):
        result.refresh()


def test_a_module_that_fails_to_import_leaves_its_traceback_on_the_job(sqlite, tmp_path, monkeypatch):
    (tmp_path / "broken_library.py").write_text("import a_missing_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    library.add.enqueue(1)
    Job.objects.update(task="broken_library.add")
    assert "No module named 'a_missing_dependency'" in run_jobs()[0].error


def test_jobs_still_run_after_their_alias_and_queue_have_left_the_settings(sqlite, settings):
    settings.TASKS = {"default": OURS, "old": OURS}
    result = library.later.using(backend="old", queue_name="mail").enqueue("text")
    settings.TASKS = {"default": {"BACKEND": OURS["BACKEND"]}}
    assert run_jobs()[0].result == library.later.get_result(result.id).return_value == ["text", 1]


@pytest.mark.parametrize("result_id", ["0", "", "abc", "-1", "9" * 19, "9" * 5000, "\0", None])
def test_an_unknown_result_id_does_not_exist(sqlite, result_id):
    with pytest.raises(TaskResultDoesNotExist):
        task_backends["default"].get_result(result_id)


def test_a_task_that_shares_its_name_with_another_function_is_refused_at_enqueue(sqlite):
    library.first.enqueue()
    for other in (library.second, library.task(library.logged(library.plain))):
        with pytest.raises(InvalidTask, match="would run the other one"):
            other.enqueue()
    assert [job.result for job in run_jobs()] == [1]


def test_a_task_from_before_a_reload_still_enqueues(sqlite, monkeypatch):
    before = library.add
    again = runpy.run_path(library.__file__, run_name=library.__name__)
    monkeypatch.setattr(library, "add", again["add"])
    before.enqueue(1, 2)
    assert run_jobs()[0].result == 3


def test_what_is_vast_as_json_is_refused_before_the_framework_copies_it(sqlite):
    cycle = []
    cycle.append(cycle)
    for value in (range(10**12), [b"x" * 10**6] * 10**5, cycle):
        with pytest.raises(queueops.InvalidJob):
            library.add.enqueue(a=value)
    library.vast.enqueue()
    assert run_jobs()[0].reason == "bad_result"


def test_an_awaitable_or_a_generator_from_a_sync_wrapper_reaches_the_executor():
    def returned(task):
        return Adapted(task, {"name": "any"}, "default", Backend).func(None)

    assert asyncio.run(returned(library.disguised)) == {"1": "text"}
    assert inspect.isgenerator(returned(library.lazy))


def test_a_failed_task_can_be_mended_and_copied(db):
    result = library.add.enqueue(1, b="2")
    run_jobs()

    job = queueops.requeue(result.id, kwargs={"b": 2})
    copy = enqueue(mending.copy_of(job, [5], None))
    run_jobs()

    assert [library.add.get_result(str(each.id)).return_value for each in (job, copy)] == [3, 7]


def test_a_task_can_have_a_breaker_and_be_paused(db, configure):
    configure(breaker=True, max_attempts=3)
    for _ in range(7):
        library.flaky.enqueue(1)
    added = library.add.enqueue(1)
    queueops.pause(task=library.add)

    assert len(run_jobs()) == 5
    assert Job.objects.filter(gate="pause").count() == 3
    queueops.resume(task=library.add)
    assert [str(job.id) for job in run_jobs()] == [added.id]
