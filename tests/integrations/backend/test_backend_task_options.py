"""Each task of django.tasks can have our options, and can be scheduled."""

import importlib
import pickle

import django
import pytest

import queueops
from queueops import registry
from queueops.backend import declarations
from queueops.models import Job
from queueops.testing import run_jobs, tick
from tests.integrations import library
from tests.support.jobs import fresh, where
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(django.VERSION[:2] == (6, 0), reason="Django 6.0's @task passes no options on")

MODULE = "tests.integrations.with_options"
TASKS = {
    "default": {"BACKEND": "queueops.backend.Backend", "OPTIONS": {"max_attempts": 7, "timeout": 60}},
    "other": {"BACKEND": "queueops.backend.Backend", "OPTIONS": {"timeout": 5, "on_failure": f"{MODULE}.note_failure"}},
}


@pytest.fixture
def tasks(settings, monkeypatch):
    settings.TASKS = TASKS
    monkeypatch.setattr(registry, "_makers", {})
    monkeypatch.setattr(declarations, "_declared", {})
    return importlib.reload(importlib.import_module(MODULE))


def job_of(result):
    return Job.objects.get(id=result.id)


def plain():
    pass


def with_an_argument(order_id):
    pass


def test_a_tasks_own_options_go_over_the_backends(database, tasks):
    failing, expected = (job_of(tasks.fail.using(priority=9).enqueue(how)) for how in ("error", "expected"))
    run_jobs(scheduled=True)
    assert (where(failing), fresh(failing).attempts, failing.timeout, failing.priority) == ("dead error", 3, 60, 9)
    assert where(expected) == "cancelled discarded"
    assert Job.objects.get(hook_of=failing.id).result == failing.id


def test_lines_and_debouncing_work(database, tasks):
    events = [job_of(tasks.send.enqueue(7, event)) for event in "ab"]
    saves = [tasks.reindex.enqueue(1, title) for title in ("draft", "final")]
    assert [job.state for job in events] == ["ready", "blocked"]
    assert saves[0].id == saves[1].id
    assert [job.result for job in run_jobs(scheduled=True)] == [[1, "a"], [1, "b"], "final"]


def test_it_stays_a_plain_task_of_the_framework(tasks):
    assert type(tasks.fail) is type(tasks.note_failure) is type(library.add)
    if django.VERSION >= (6, 1):
        assert pickle.loads(pickle.dumps(tasks.send)) == tasks.send


def test_a_job_that_was_enqueued_on_another_backend_keeps_that_ones_options(sqlite, tasks):
    job = job_of(tasks.fail.using(backend="other").enqueue("error"))
    run_jobs(limit=1)
    assert (fresh(job).timeout, fresh(job).max_attempts) == (5, 3)


def test_a_deploy_reaches_jobs_that_are_already_waiting(sqlite, tasks, settings):
    job = job_of(tasks.note_failure.enqueue(1))
    settings.TASKS = {"default": {"BACKEND": "queueops.backend.Backend", "OPTIONS": {"timeout": 9}}}
    run_jobs()
    assert (job.timeout, fresh(job).timeout) == (60, 9)


def test_it_can_be_scheduled_keyed_and_batched(database, tasks, board):
    ticked = tick(tasks.poll)
    ours = queueops.get_task(tasks.note_failure)
    queueops.schedule("seven", ours.prepare(7), cron="@daily")
    stored = tick("seven")
    keyed = [queueops.enqueue(tasks.note_failure, {"job_id": 1}, key="a").id for _ in range(2)]
    batch = queueops.batch(map(ours.prepare, [2, 3]))
    run_jobs(raise_errors=True)
    assert board.notes("polled") == [str(ticked.id)]
    assert tasks.note_failure.get_result(str(stored.id)).return_value == 7
    assert keyed[0] == keyed[1]
    assert batch.results() == [2, 3]


def test_a_task_of_ours_can_have_it_as_its_hook_and_it_can_do_without_its_backends(sqlite, tasks):
    ours = queueops.Task(plain, {"name": "unknown to the worker", "on_failure": tasks.note_failure}).enqueue()
    tasks.fail_without_a_hook.enqueue()
    run_jobs()
    assert Job.objects.get(hook_of__isnull=False).result == ours.id


def test_more_attempts_are_refused_where_they_would_bring_no_retry(sqlite, tasks):
    with pytest.raises(queueops.InvalidJob, match="does not retry errors"):
        queueops.get_task(tasks.fail_without_a_hook).using(max_attempts=3)
    assert queueops.get_task(tasks.fail).using(max_attempts=4).enqueue("error").max_attempts == 4


@pytest.mark.slow
def test_a_worker_imports_the_task_of_a_stored_schedule(sqlite, tasks, workers):
    queueops.schedule("often", queueops.get_task(library.add).prepare(1, 2), every=1)
    workers.start(settings={"TASKS": {"default": TASKS["default"]}})
    wait_until(Job.objects.filter(state="completed", result_json="3").exists)


def test_a_job_from_an_enqueuer_without_the_code_runs(sqlite, tasks):
    job = queueops.Task(None, {"name": tasks.send.module_path}).enqueue(7, "a")
    run_jobs(raise_errors=True)
    assert fresh(job).result == [1, "a"]


@pytest.mark.parametrize(
    ("function", "options", "said"),
    [
        (plain, {"max_attemps": 5}, "no option 'max_attemps'"),
        (plain, {"max_attempts": 0}, "max_attempts"),
        (plain, {"typed": True}, "use @queueops.task"),
        (plain, {"name": "other"}, "use @queueops.task"),
        (plain, {"cron": "*/90 * * * *"}, "every=5400"),
        (with_an_argument, {"every": 60}, "called without arguments"),
    ],
)
def test_a_bad_option_is_refused_where_it_is_declared(tasks, function, options, said):
    with pytest.raises((TypeError, queueops.InvalidJob), match=said):
        library.task(**options)(function)


def test_one_function_cannot_have_two_sets_of_options(tasks):
    with pytest.raises(queueops.InvalidJob, match="declared twice"):
        library.task(max_attempts=9)(tasks.fail.func)


def test_a_path_that_does_not_import_is_reported_by_the_checks(tasks, monkeypatch):
    monkeypatch.setitem(declarations.own_options(tasks.fail.module_path), "discard_on", "shop.Missing")
    (warning,) = django.core.checks.run_checks(tags=["queueops"])
    assert (warning.id, "'shop.Missing'" in warning.msg) == ("queueops.W106", True)


def test_the_dashboard_shows_its_options(sqlite, tasks, admin_client):
    page = admin_client.get("/queue/task/", {"name": tasks.fail.module_path}).text
    assert "KeyError" in page and tasks.note_failure.module_path in page
    job = job_of(tasks.fail.using(backend="other").enqueue("error"))
    assert "other, of django.tasks" in admin_client.get(f"/queue/jobs/{job.id}/").text


@pytest.mark.slow_on_servers
def test_a_real_worker_fires_its_schedule_and_isolates_it(database, tasks, workers, board):
    jobs = [job_of(tasks.alone.enqueue()) for _ in range(2)]
    workers.start(tasks=[MODULE], settings={"TASKS": TASKS})
    board.wait_for("polled")
    assert len({job.get_result(60) for job in jobs}) == 2
