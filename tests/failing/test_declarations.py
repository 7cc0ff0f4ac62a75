import json

from django.core import checks

from queueops.worker import project
from tests.dashboard.situations import client_with, text
from tests.failing.handlers import choosy


def test_workers_record_the_options_and_the_tasks_page_words_them(db):
    recorded = json.loads(json.dumps(project.declarations()[0]))[choosy.name]
    assert (recorded["retry_on"], recorded["on_failure"]) == (["ConnectionError"], "mark_failed")
    page = text(client_with("view_job").get("/queue/task/", {"name": choosy.name}))
    assert "ConnectionError is retried" in page
    assert "mark_failed is enqueued" in page


def test_check_names_middleware_that_does_not_import(settings):
    settings.QUEUEOPS = {"MIDDLEWARE": ["shop.Missing"]}
    (error,) = [message for message in checks.run_checks(tags=["queueops"]) if message.id == "queueops.E001"]
    assert "'shop.Missing', which cannot be imported" in error.msg
