import json
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from django.core.management import call_command

import queueops
from queueops.masking import mask_for
from queueops.models import Job
from queueops.testing import assert_enqueued_once, assert_not_enqueued, run_jobs
from tests.cli.command import cli
from tests.typed import orders
from tests.typed.orders import Account, Line, Receipt, Size

ID = UUID(int=7)
NOON = datetime(2030, 1, 31, 12, tzinfo=UTC)


@pytest.mark.slow_on_servers
@pytest.mark.parametrize("run_by", [pytest.param("worker", marks=pytest.mark.slow), "run_jobs"])
def test_typed_jobs_get_their_values_and_store_their_results(database, workers, run_by):
    billed = orders.bill.enqueue(ID, [Line(Decimal("0.1")), Line(Decimal("0.2"))], at=NOON, size=Size.LARGE)
    doubled, miscounted = orders.double.enqueue(Decimal("1.10")), orders.miscount.enqueue()
    refused = orders.log_in.enqueue(Account(userName="ada", phrase="open sesame"), pin="12345678")
    outdated = orders.double.enqueue(1)
    Job.objects.filter(id=outdated.id).update(payload='[["plenty"],{}]')
    call_command(
        "queueops", "enqueue", orders.bill.name, json.dumps({"order": ID.hex, "lines": [], "at": "2030-01-31"})
    )

    workers.burst(tasks=[orders.__name__]) if run_by == "worker" else run_jobs()

    billed, doubled, miscounted, refused, outdated, typed_in = Job.objects.order_by("id")
    assert billed.result == {"order": str(ID), "total": "0.3", "size": 2}
    assert orders.bill.converter.load_result(billed.result) == Receipt(ID, Decimal("0.3"), Size.LARGE)
    assert (doubled.result, typed_in.result["total"]) == ("2.20", "0")
    assert (miscounted.state, miscounted.reason) == ("quarantined", "bad_result")
    assert "result: Input should be a valid integer" in miscounted.error
    assert "PermissionError: •••••• and •••••• were refused" in refused.error
    assert (outdated.state, outdated.attempts) == ("dead", 1)
    assert "amount: Input should be a valid decimal" in outdated.error


def test_what_is_annotated_as_a_secret_is_masked_whatever_its_name():
    payload = orders.log_in.prepare(account={"userName": "ada", "phrase": "abc"}, pin="123").payload
    shown = {"account": {"user_name": "ada", "phrase": "••••••"}, "pin": "••••••"}
    assert mask_for(orders.log_in.name, payload).payload == [[], shown]


def test_a_value_and_its_text_are_the_same_request_under_a_key(sqlite):
    once = orders.bill.using(key="bill:7")
    first = once.enqueue(ID, [Line(Decimal(1))], at=NOON)
    assert once.enqueue(ID.hex, [{"price": 1}], at="2030-01-31 12:00+00:00").id == first.id


def test_a_secret_result_is_shown_nowhere(sqlite, admin_client):
    orders.new_pin.enqueue(), orders.new_account.enqueue()
    pin, account = run_jobs(raise_errors=True)
    assert pin.get_result().get_secret_value() == account.result["phrase"] == "pin-4711"
    for job in (pin, account):
        pages = [
            admin_client.get(path).text for path in (f"/queue/jobs/{job.id}/", f"/admin/queueops/job/{job.id}/change/")
        ]
        assert all("••••••" in shown and "pin-4711" not in shown for shown in [*pages, cli("show", job.id).out])


def test_arguments_that_no_longer_fit_are_not_blamed_on_the_handler(sqlite):
    job = orders.miscount.enqueue()
    Job.objects.update(payload="[[7],{}]")
    run_jobs()
    assert "so it was not called. Mend the task" in cli("show", job.id).out


def test_assertions_take_a_typed_tasks_arguments_in_either_form(sqlite):
    def ship(order: UUID): ...

    task = queueops.Task(ship, {"name": "ship_typed", "typed": True})
    task.enqueue(ID)
    assert assert_enqueued_once(task, order=ID) == assert_enqueued_once(task, str(ID))
    assert_not_enqueued(task, UUID(int=8))
