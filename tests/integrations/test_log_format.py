"""The log that is kept with a job reads as the project's own does."""

import io
import logging
import re

import pytest
from django.utils.log import RequireDebugTrue

import queueops
from queueops.rules.secrets.masks import MASKED
from queueops.testing import run_jobs
from tests.worker import decorated

logger = logging.getLogger("formatted.orders")


@queueops.task(name="log_twice")
def log_twice(password):
    logger.info("Trying %s", password)
    logger.warning("Slow")


def add_request_id(record):
    record.request_id = "r-17"
    return True


@pytest.fixture
def stored_log(sqlite):
    parent, handler = logging.getLogger("formatted"), logging.StreamHandler(io.StringIO())

    def run(form, *filters, level=logging.NOTSET):
        handler.setFormatter(form and logging.Formatter(form))
        handler.setLevel(level)
        handler.filters = list(filters)
        job = log_twice.enqueue("hunter-two")
        run_jobs(raise_errors=True)
        return job.logs.get().text.splitlines()

    parent.addHandler(handler)
    yield run
    parent.removeHandler(handler)


def test_it_is_masked_and_has_no_colours(stored_log):
    assert stored_log("\x1b[1;32m%(levelname)s\x1b[0m %(message)s") == [f"INFO Trying {MASKED}", "WARNING Slow"]


def test_a_filter_adds_its_field_also_to_lines_below_its_handlers_level(stored_log):
    lines = stored_log("[%(request_id)s] %(message)s", add_request_id, level=logging.WARNING)
    assert lines == [f"[r-17] Trying {MASKED}", "[r-17] Slow"]


@pytest.mark.parametrize("form", [None, "%(message)s"])
def test_a_filter_redacts_each_line(stored_log, form):
    def redact(record):
        record.msg = record.msg.replace("Trying", "[gone]").replace("Slow", "[gone]")
        return True

    lines = stored_log(form, redact, level=logging.WARNING)
    assert ["[gone]" in line for line in lines] == [True, True]


def test_what_a_filter_drops_is_not_kept(stored_log):
    assert stored_log("%(message)s", lambda record: "Trying" not in record.getMessage()) == ["Slow"]


def test_a_filter_that_is_about_its_handler_drops_nothing(stored_log):
    assert len(stored_log("%(message)s", RequireDebugTrue())) == 2


def test_nor_does_one_that_sends_a_record_to_another_handler(stored_log, monkeypatch):
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(io.StringIO())])
    assert len(stored_log("%(message)s", lambda record: record.levelno >= logging.WARNING)) == 2


@queueops.task
def call_a_webhook():
    logging.getLogger("urllib3.connectionpool").info("POST /hooks/T0K3N")
    logging.getLogger("urllib3.connectionpool").warning("Retrying")
    logging.getLogger("shop").info("Called")


@pytest.mark.parametrize("runner", ["test", pytest.param("worker", marks=pytest.mark.slow)])
def test_without_a_logging_setting_only_the_projects_own_info_is_kept(sqlite, workers, runner):
    job = call_a_webhook.enqueue()
    run_jobs() if runner == "test" else workers.burst(tasks=[__name__], settings={"LOGGING": {}})
    assert [line.rpartition(": ")[2] for line in job.logs.get().text.splitlines()] == ["Retrying", "Called"]
    assert logging.getLogger("urllib3").level == logging.NOTSET


@pytest.mark.parametrize("form", [None, "%(missing)s"])
def test_without_a_format_that_works_no_line_is_lost(stored_log, form):
    assert re.fullmatch(r"[-\d]+ [:,\d]+ WARNING formatted.orders: Slow", stored_log(form, level=logging.ERROR)[1])


@pytest.mark.slow
def test_a_worker_takes_it_from_the_logging_setting(sqlite, workers):
    setting = {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"ours": {"format": "{levelname}|{name}|{message}", "style": "{"}},
        "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "ours"}},
        "root": {"handlers": ["console"]},
    }
    job = decorated.warn_and_raise.enqueue()
    workers.burst(tasks=[decorated.__name__], settings={"LOGGING": setting})
    assert "WARNING|shop|said once" in job.logs.get().text.splitlines()
