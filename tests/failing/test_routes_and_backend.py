import logging

import pytest
from django.core.exceptions import ImproperlyConfigured

import queueops
from queueops.backend import Backend
from queueops.models import Job
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.failing import handlers, library
from tests.support.jobs import where
from tests.support.shop.models import Entry

OPTIONS = {
    "retry_on": ["ConnectionError", "builtins.TimeoutError"],
    "discard_on": "tests.support.shop.models.Entry.DoesNotExist",
    "on_failure": "tests.failing.library.report",
}


def backends(**options):
    return {"default": {"BACKEND": "queueops.backend.Backend", "QUEUES": ["default", "mail"], "OPTIONS": options}}


def job_of(result):
    return Job.objects.get(id=result.id)


def test_a_route_is_over_the_declaration_and_under_using(db, settings):
    settings.TASKS = backends()
    settings.QUEUEOPS = {"ROUTES": {"mark_*": "routed", "legacy.*": "old", "tests.failing.library.*": "library"}}
    task = handlers.mark_failed
    assert [each.enqueue(1).queue for each in (task, task.using(priority=1), task.using(queue_name="hooks"))] == [
        "routed",
        "routed",
        "hooks",
    ]
    assert (queueops.enqueue("legacy.sync").queue, cli("enqueue", "legacy.sync", "--json").json["queue"]) == (
        "old",
    ) * 2
    assert handlers.choosy.enqueue("other").queue == "default"
    divide = library.divide
    results = [each.enqueue(1) for each in (divide, divide.using(priority=1), divide.using(queue_name="mail"))]
    assert [(job_of(result).queue, result.task.queue_name) for result in results] == [
        (queue, queue) for queue in ("library", "library", "mail")
    ]


def enqueue_for_a_deleted_row_and_a_failure():
    entry = Entry.objects.create()
    indexing, dividing = library.index.enqueue(entry.pk), library.divide.enqueue(0)
    entry.delete()
    return indexing, dividing


def check_the_discard_and_the_hook(indexing, dividing):
    indexing.refresh()
    assert (where(job_of(indexing)), indexing.status) == ("cancelled discarded", "FAILED")
    assert [error.exception_class_path for error in indexing.errors] == ["tests.support.shop.models.Entry.DoesNotExist"]
    assert (where(job_of(dividing)), job_of(dividing).attempts) == ("dead error", 1)
    hook = Job.objects.get(hook_of__isnull=False)
    assert (hook.task, hook.priority, hook.result) == (OPTIONS["on_failure"], 7, int(dividing.id))


def test_a_setting_alone_discards_the_indexing_of_a_deleted_row(db, settings, caplog):
    settings.TASKS = backends(**OPTIONS)
    indexing, dividing = enqueue_for_a_deleted_row_and_a_failure()
    run_jobs()
    check_the_discard_and_the_hook(indexing, dividing)
    errors = [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]
    assert ["library.divide" in message for message in errors] == [True]


@pytest.mark.slow
def test_a_real_worker_follows_the_backends_options_and_the_routes(database, settings, workers):
    settings.TASKS, settings.QUEUEOPS = backends(**OPTIONS), {"ROUTES": {"tests.failing.*": "library"}}
    results = enqueue_for_a_deleted_row_and_a_failure()
    worker = workers.burst("--queues", "library", settings={"TASKS": settings.TASKS}, **settings.QUEUEOPS)
    check_the_discard_and_the_hook(*results)
    assert f"INFO Job {results[0].id} tests.failing.library.index is cancelled" in worker.output


@pytest.mark.parametrize("hook", ["tests.failing.handlers.mark_failed", "mark_failed"])
def test_the_backends_hook_may_be_a_task_of_ours(db, settings, hook):
    settings.TASKS = backends(on_failure=hook, retry_on=[], discard_on=["django.core.exceptions.ObjectDoesNotExist"])
    indexing, dividing = enqueue_for_a_deleted_row_and_a_failure()
    assert run_jobs()[-1].result == [int(dividing.id), {}]
    assert where(job_of(indexing)) == "cancelled discarded"


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"discard_on": "shop.Missing"}, "discard_on names 'shop.Missing', which cannot be imported"),
        ({"retry_on": ["json.loads"]}, "retry_on takes an exception class"),
        ({"retry_on": "print"}, "retry_on takes an exception class"),
        ({"on_failure": "tests.failing.library.missing"}, "on_failure names .* cannot be imported"),
        ({"on_failure": "json.loads"}, "on_failure takes a task"),
        ({"on_failure": "tests.failing.library.divide"}, r"divide\(job_id=...\), which does not fit"),
    ],
)
def test_a_bad_path_is_found_on_first_use_and_by_check_but_not_while_modules_load(settings, options, says):
    settings.TASKS = backends()
    backend = Backend("default", backends(**options)["default"])
    with pytest.raises(ImproperlyConfigured, match=rf"TASKS\['default'\]\['OPTIONS'\]: .*{says}"):
        backend.enqueue(library.divide, [1], {})
    assert [message.id for message in backend.check()] == ["queueops.E005"]
