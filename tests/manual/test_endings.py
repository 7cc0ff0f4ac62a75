"""The manual's examples of `JobFailed`, `on_cancel`, `keep` and `context.due_at`."""

from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
import time_machine
from django.utils import timezone

import queueops
from queueops.models import Job
from queueops.testing import run_jobs, tick
from tests.cli.command import cli
from tests.endings import handlers
from tests.manual.pages import run_example

pytestmark = pytest.mark.usefixtures("db", "own_registry")


def test_a_caller_prints_what_the_job_raised(capsys):
    handlers.fail_atomically.enqueue()
    (job,) = run_jobs()
    run_example("tasks.md", "failure.message", render_preview=mock.Mock(**{"enqueue.return_value": job}))
    assert capsys.readouterr().out == "dead queueops.exceptions.GiveUp Save the file as UTF-8.\n"


def test_a_seat_is_released_after_a_cancel_and_after_a_timeout():
    seats = mock.Mock(**{"hold.return_value": None})
    sell_seat = run_example("failures.md", "on_cancel=", seats=seats)["sell_seat"]
    cancelled, unpaid = sell_seat.enqueue(1), sell_seat.enqueue(2)
    run_jobs()
    queueops.cancel(cancelled.id)
    run_jobs(scheduled=True)
    queueops.cancel(unpaid.id)
    run_jobs()
    assert seats.release.call_args_list == [mock.call(1), mock.call(2)]


def test_a_ping_is_pruned_soon_and_an_invoice_never():
    names = run_example("tasks.md", "keep=")
    names["ping"].enqueue()
    invoice = names["issue_invoice"].enqueue(7)
    run_jobs()
    for later in (timedelta(minutes=6), timedelta(days=999)):
        Job.objects.update(changed_at=timezone.now() - later)
        cli("prune")
        assert list(Job.objects.all()) == [invoice]


def test_a_job_that_starts_days_late_closes_the_day_before_its_tick():
    close_the_day = run_example("schedules.md", "due_at")["close_the_day"]
    with time_machine.travel(datetime(2031, 3, 10, tzinfo=UTC), tick=False):
        job = tick(close_the_day)
    with time_machine.travel(datetime(2031, 3, 13, tzinfo=UTC)):
        run_jobs(raise_errors=True)
    assert job.get_result(0) == "Closed 2031-03-09"
