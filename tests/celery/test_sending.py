"""A call of a Celery task is a job."""

import asyncio
import os
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from django.db import transaction
from kombu import Exchange, Queue
from kombu.common import Broadcast

import queueops
from queueops import testing
from queueops.display.jobs.shown import ShownJob
from queueops.models import Job
from queueops.store import db
from tests.celery.project import add, charge, echo, in_line, reindex, where

PICKLE = {"accept_content": ["json", "pickle"], "result_serializer": "pickle"}


def test_a_call_is_one_job_under_the_tasks_own_name(database, app):
    result = add.delay(2, y=3)

    job = testing.assert_enqueued_once(add, x=2, y=3)
    assert (job.task, job.queue, job.on_crash, job.timeout) == ("store.add", "celery", "quarantine", None)
    assert Job.objects.get(aliases__name=result.id) == job
    assert result.state == "PENDING"
    assert [each.result for each in testing.run_jobs()] == [5]
    assert (result.get(), result.state) == (5, "SUCCESS")


def test_a_task_that_is_sent_in_a_transaction_that_rolls_back_is_not_sent(database, app):
    with transaction.atomic():
        add.delay(1, 1)
        transaction.set_rollback(True)

    assert not Job.objects.exists()


def test_the_values_that_celerys_json_carries_arrive_as_they_were(database, app):
    value = [uuid4(), Decimal("1.10"), datetime(2030, 1, 1, tzinfo=UTC), b"\xff", "naïve\0", float("inf")]

    results = [echo.delay(value), echo.delay(value[:-1])]
    testing.run_jobs()

    assert [each.get() for each in results] == [value, value[:-1]]


def test_a_message_beyond_a_payloads_size_runs_and_one_beyond_the_limit_is_refused(database, app):
    large = "x" * 2_000_000
    result = echo.delay(large)
    with pytest.raises(queueops.InvalidJob, match="over the limit of 8 MiB"):
        echo.delay("x" * 9_000_000)

    [job] = testing.run_jobs()
    assert result.get() == large
    assert job.args == ["<2,000,000 characters>"]


def test_compressed_arguments_are_stored_plainly(app):
    add.apply_async((1, 2), compression="gzip")

    assert [(job.args, job.result) for job in testing.run_jobs()] == [([1, 2], 3)]


def test_a_secret_that_went_by_position_is_masked_in_the_arguments_and_the_error(app):
    charge.delay(5, "hunter2-secret")

    job = testing.run_jobs()[0]

    assert "hunter2" not in ShownJob(job).payload + job.error + "".join(log.text for log in job.logs.all())
    assert "Refused for" in job.error


def test_pickle_runs_where_it_is_accepted_and_pages_get_a_preview(app, configure):
    configure(**PICKLE)
    result = echo.apply_async([{1, 2}], {"password": "hunter2-secret"}, serializer="pickle")

    [job] = testing.run_jobs()

    assert result.get() == {1, 2}
    assert (job.args, job.result) == (["<set>"], "<set>")
    assert "hunter2" not in ShownJob(job).payload


class MakesADirectory:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_that_is_not_accepted_is_never_loaded_and_is_a_dead_letter_that_says_why(app, tmp_path):
    result = echo.apply_async([MakesADirectory(tmp_path / "loaded")], serializer="pickle")

    job = testing.run_jobs()[0]

    assert job.state == "dead"
    assert "Its message cannot be decoded: ContentDisallowed" in job.error
    assert result.state == "FAILURE"
    assert not (tmp_path / "loaded").exists()


@pytest.mark.parametrize("column", ["envelope", "payload"])
def test_a_damaged_message_is_a_dead_letter_that_says_why(app, column):
    result = add.delay(1, 2)
    db.vendor().execute(f"UPDATE queueops_job SET {column} = '[1'")

    job = testing.run_jobs()[0]

    assert (job.state, result.state) == ("dead", "FAILURE")
    assert "cannot be decoded" in job.error
    assert set(Job.objects.exclude(id=job.id).values_list("state", flat=True)) == {"completed"}


def test_routes_choose_the_queue(app, configure):
    orders = Exchange("orders", "topic")
    queues = [Queue("celery"), Queue("europe", orders, "order.eu.#"), Broadcast("all")]
    configure(task_routes={"store.add": {"queue": "sums"}}, task_queues=queues, only_here=True)

    add.delay(1, 1)
    echo.apply_async([1], exchange=orders, routing_key="order.eu.paris")
    queueops.enqueue("store.add", args=[1, 1])
    with pytest.raises(queueops.InvalidJob, match="No queue in task_queues is bound"):
        echo.apply_async([1], exchange=orders, routing_key="order.us")
    with pytest.raises(queueops.InvalidJob, match="is a broadcast"):
        echo.apply_async([1], queue="all")

    assert [job.queue for job in testing.enqueued()] == ["sums", "europe", "sums"]


def test_eta_and_expires_are_the_jobs(app):
    eta = datetime.now(UTC) + timedelta(hours=1)
    add.apply_async((1, 1), eta=eta, expires=eta + timedelta(hours=1))
    too_late = add.apply_async((1, 1), expires=datetime(2020, 1, 1, tzinfo=UTC))

    assert testing.run_jobs() == []

    job = testing.enqueued(add)[0]
    assert (job.state, job.run_after, job.expires_at) == ("scheduled", eta, eta + timedelta(hours=1))
    assert (too_late.state, str(too_late.result)) == ("REVOKED", "expired")


def test_a_priority_needs_its_order_to_be_named(app):
    with pytest.raises(queueops.InvalidJob, match=r"priorities=redis"):
        add.apply_async((1, 1), priority=3)


@pytest.mark.parametrize(("order", "expected"), [("redis", [0, 3, 9]), ("amqp", [9, 3, 0])])
def test_priorities_start_in_the_order_that_the_project_meant(app, configure, order, expected):
    configure(broker_url=f"queueops://?priorities={order}")
    for priority in (3, 9, 0):
        echo.apply_async([priority], priority=priority)

    assert [job.result for job in testing.run_jobs()] == expected


def test_a_messages_own_time_limit_outlasts_the_claim(app):
    add.apply_async((1, 1), time_limit=77)

    assert [job.timeout for job in testing.run_jobs()] == [77]


def test_custom_headers_reach_the_task(app):
    result = where.apply_async(headers={"tenant": "acme"})
    testing.run_jobs()

    assert result.get()[2] == {"tenant": "acme"}


def test_a_task_that_was_never_registered_is_dead_as_one_of_ours_is(app):
    result = app.send_task("nobody.has.this", [1])

    job = testing.run_jobs()[0]

    assert (job.state, job.reason) == ("dead", "unknown_task")
    assert type(result.result).__name__ == "NotRegistered"


def test_async_code_can_send_and_read_as_it_could_with_redis(app):
    async def view():
        result = add.delay(1, 1)
        return result.state

    assert asyncio.run(view()) == "PENDING"
    testing.assert_enqueued_once(add)


def test_our_options_apply_to_a_celery_task(database, app):
    for customer, succeeds in [(1, False), (1, True), (2, True)]:
        in_line.delay(customer, succeeds)

    testing.run_jobs()

    assert [job.state for job in testing.enqueued(in_line)] == ["dead", "blocked", "completed"]


def test_merged_calls_share_their_result_but_one_with_followers_is_never_merged(database, app):
    results = [reindex.delay(1), reindex.delay(1), (reindex.s(1) | add.s(1)).delay()]

    assert len(testing.enqueued(reindex)) == 2
    assert testing.enqueued(reindex)[0].flow.rate.size == 2  # a second
    testing.run_jobs(scheduled=True)
    assert [each.get() for each in results] == [1, 1, 2]


def test_a_celery_task_can_be_enqueued_our_way(app):
    job = queueops.get_task(add).using(key="once").enqueue(1, 2)
    testing.run_jobs()

    assert job.get_result() == 3


def test_eager_mode_makes_no_job(app, configure):
    configure(task_always_eager=True)

    assert add.delay(1, 2).get() == 3
    assert not Job.objects.exists()
