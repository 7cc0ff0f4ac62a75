"""Tasks of the backport get its own classes and signals, also where Django has the framework built in."""

import django
import django_tasks
import pytest
from asgiref.sync import async_to_sync
from django_tasks import base, exceptions, signals

from queueops.backend.framework import DEFAULT
from queueops.testing import run_jobs
from tests.integrations import backport_library, library

TASKS = {"default": {"BACKEND": "queueops.backend.Backend", "OPTIONS": {"max_attempts": 1}}}


@pytest.fixture
def whose(settings):
    """Declared under our backend, which is what chooses a task's class."""
    settings.TASKS = TASKS
    return django_tasks.task(takes_context=True)(backport_library.whose.func)


def test_a_backport_task_has_the_backports_classes(sqlite, whose):
    results = [whose.enqueue(), whose.enqueue(fail=True)]
    run_jobs()
    passed, failed = (whose.get_result(result.id) for result in results)
    assert (type(whose), type(results[0]), type(passed)) == (base.Task, base.TaskResult, base.TaskResult)
    assert (passed.return_value, type(failed.errors[0])) == ("django_tasks.base", base.TaskError)
    assert failed.status is base.TaskResultStatus.FAILED


def test_a_backport_task_raises_the_backports_exceptions(sqlite, whose):
    with pytest.raises(exceptions.TaskResultDoesNotExist):
        async_to_sync(whose.aget_result)("0")
    with pytest.raises(exceptions.TaskResultDoesNotExist):
        django_tasks.default_task_backend.get_result("0")
    with pytest.raises(exceptions.InvalidTaskError, match="not valid for backend"):
        whose.using(queue_name="other")
    with pytest.raises(exceptions.InvalidTaskError, match="could not import"):
        django_tasks.task(backport_library.undeclared).enqueue()


@pytest.mark.skipif(django.VERSION < (6,), reason="only the backport is here")
def test_each_framework_hears_only_of_its_own_tasks(sqlite, whose):
    heard = {signals: [], DEFAULT.signals: []}
    owners = {
        getattr(module, f"task_{name}"): module for module in heard for name in ("enqueued", "started", "finished")
    }

    def hear(signal, task_result, **_):
        heard[owners[signal]].append(task_result.task.name)

    for signal in owners:
        signal.connect(hear)
    try:
        whose.enqueue()
        library.add.enqueue(1)
        run_jobs()
    finally:
        for signal in owners:
            signal.disconnect(hear)
    assert heard == {signals: ["whose"] * 3, DEFAULT.signals: ["add"] * 3}


@pytest.mark.slow
def test_a_real_worker_runs_the_tasks_of_both(sqlite, workers, whose):
    results = [whose.enqueue(), library.add.enqueue(1, 2)]
    workers.burst(settings={"TASKS": TASKS})
    assert [result.task.get_result(result.id).return_value for result in results] == ["django_tasks.base", 3]
