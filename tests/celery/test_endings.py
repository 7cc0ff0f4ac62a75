"""Retries, failures and results."""

import json

import pytest
from celery import chord, exceptions
from celery.backends.base import Backend
from django.db import transaction
from django.db.transaction import TransactionManagementError

import queueops
from queueops import testing
from queueops.models import Cause, Job, JobAlias, JobGroup, StoredMemo
from queueops.rules.foreign import ERASED
from queueops.store.upkeep import prune
from tests.celery import project
from tests.celery.project import (
    Declined,
    add,
    bounces,
    charge,
    count_down,
    echo,
    ends,
    flaky,
    unheard,
    waits_for_another,
)
from tests.endings.handlers import release


def test_a_retry_is_the_next_attempt_of_the_same_job_and_is_grouped_by_the_real_error(database, app, board):
    result = flaky.delay(2)

    testing.run_jobs(limit=1)
    assert (result.state, type(result.result)) == ("RETRY", ConnectionError)
    testing.run_jobs(scheduled=True)

    job = Job.objects.get()
    assert (job.state, job.attempts, result.get()) == ("completed", 3, "sent")
    assert board.notes("retries") == [0, 1, 2]
    assert list(Cause.objects.values_list("exception", "place")) == [("ConnectionError", "tests.celery.project.flaky")]
    assert board.notes("hooks") == [*[["retry", "ConnectionError"]] * 2, ["success", "sent", "SUCCESS"]]


def test_a_result_names_its_task_and_keeps_whatever_a_project_adds_to_it(app, monkeypatch):
    plain = add.delay(1, 1)
    testing.run_jobs()
    usual = Backend._get_result_meta
    monkeypatch.setattr(Backend, "_get_result_meta", lambda *args, **kwargs: usual(*args, **kwargs) | {"shop": 7})
    added_to = add.delay(1, 1)
    testing.run_jobs()

    assert (plain.state, plain.name) == ("SUCCESS", add.name)
    assert app.backend.get_task_meta(added_to.id)["shop"] == 7


def test_a_requeue_starts_the_retries_again(app, board):
    flaky.delay(9)
    [job] = testing.run_jobs(scheduled=True)
    assert (job.state, job.attempts) == ("dead", 3)

    queueops.requeue(job.id)
    testing.run_jobs(scheduled=True)

    assert board.notes("retries") == [0, 1, 2, 0, 1, 2]


@pytest.mark.parametrize("throw", [True, False])
def test_a_retry_can_bring_new_arguments_and_a_higher_limit(database, app, throw):
    result = (count_down.s(3, throw) | add.s(10)).delay()

    testing.run_jobs(scheduled=True)

    job = testing.assert_enqueued_once(count_down)
    assert (job.args, job.attempts) == ([0, throw], 4)
    assert f"This attempt had: 3, {json.dumps(throw)}" in job.events.filter(kind="failed").first().note
    testing.assert_enqueued_once(add)
    assert result.get() == 10


def test_a_retry_can_move_to_another_queue(app):
    count_down.delay(1, queue="slow")

    [job] = testing.run_jobs(limit=1)

    assert (job.state, job.queue) == ("scheduled", "slow")


def test_another_error_is_dead_at_once_and_its_result_follows_a_requeue(database, app, board):
    task_id = charge.delay(5).id
    [job] = testing.run_jobs()

    assert (job.state, job.attempts) == ("dead", 1)
    with pytest.raises(Declined) as raised:
        app.AsyncResult(task_id).get()
    assert raised.value.args == ("Refused for None", 5)
    assert "in charge" in app.AsyncResult(task_id).traceback

    queueops.requeue(job.id)
    assert app.AsyncResult(task_id).state == "PENDING"
    board.open("provider")
    testing.run_jobs()
    assert app.AsyncResult(task_id).get() == 5


def test_discarding_a_dead_job_leaves_its_exception(app):
    result = charge.delay(5)
    [job] = testing.run_jobs()

    queueops.cancel(job.id)

    assert testing.run_jobs() == []
    assert isinstance(result.result, Declined)


@pytest.mark.parametrize(
    ("how", "state", "celerys_state"),
    [
        ("expected", "cancelled", "FAILURE"),
        ("ignore", "cancelled", "WORKING"),
        ("reject", "dead", "FAILURE"),
        ("exit", "dead", "FAILURE"),
    ],
)
def test_each_way_to_end_has_its_state(app, how, state, celerys_state):
    result = ends.delay(how)

    job = testing.run_jobs()[0]

    assert (job.state, result.state) == (state, celerys_state)


def test_a_task_that_is_rejected_for_a_requeue_is_redelivered(app):
    result = bounces.delay()

    testing.run_jobs()

    assert result.get(0) == 0


def test_an_ignored_result_is_not_stored(app):
    task_id = unheard.delay("private").id

    [job] = testing.run_jobs()

    assert (job.state, job.result, app.AsyncResult(task_id).state) == ("completed", None, "PENDING")


def test_a_plain_success_needs_no_row_but_its_job_and_its_alias(app):
    add.delay(1, 1)
    testing.run_jobs()

    assert (Job.objects.count(), JobAlias.objects.count(), StoredMemo.objects.count()) == (1, 1, 0)


def test_a_forgotten_result_is_pending(app):
    result = add.delay(1, 1)
    testing.run_jobs()

    result.forget()

    assert result.state == "PENDING"


def test_revoke_cancels_a_waiting_job_and_one_that_has_yet_to_be_sent(database, app):
    waiting = add.delay(1, 1)
    last = (add.s(1, 1) | echo.s()).delay()

    waiting.revoke()
    last.revoke()
    assert (waiting.state, app.AsyncResult(last.id).state) == ("REVOKED", "REVOKED")
    testing.run_jobs()

    assert [job.state for job in testing.enqueued()] == ["cancelled", "completed", "cancelled"]


def test_get_inside_a_transaction_says_why_it_cannot_wait(app):
    with transaction.atomic(), pytest.raises(TransactionManagementError, match="inside a transaction"):
        add.delay(1, 1).get(timeout=30)


def test_get_times_out_with_celerys_error(app):
    with pytest.raises(exceptions.TimeoutError):
        add.delay(1, 1).get(timeout=0.01)


def test_a_task_may_not_wait_for_another_as_in_celery(app):
    result = waits_for_another.delay()
    testing.run_jobs()

    assert "Never call result.get() within a task" in str(result.result)


def test_remote_control_that_has_no_meaning_here_is_refused(app):
    with pytest.raises(NotImplementedError, match="has no 'conf'"):
        app.control.inspect().conf()
    with pytest.raises(NotImplementedError, match="purges nothing"):
        app.control.purge()


def test_pruning_keeps_what_a_dead_job_needs_and_deleting_it_leaves_nothing(database, app):
    body = chord([add.s(1, 1), charge.s(5)], echo.s()).delay()
    app.backend.store_result("of no job", 1, "SUCCESS")
    testing.run_jobs()

    list(prune.prune(0))
    assert set(StoredMemo.objects.values_list("name", flat=True)) == {body.id, body.parent.id, body.parent[1].id}

    Job.objects.all().delete()
    assert [model.objects.count() for model in (Job, JobAlias, JobGroup)] == [0, 0, 0]
    assert list(StoredMemo.objects.values_list("text", flat=True)) == [ERASED]


def test_retries_open_a_breaker_and_a_task_can_be_paused(app, board):
    results = [project.guarded.delay() for _ in range(8)]
    testing.run_jobs()
    assert len(board.notes("calls")) == 5

    board.open("provider")
    queueops.pause(task=project.guarded)
    assert testing.run_jobs(scheduled=True) == []

    queueops.resume(task=project.guarded)
    testing.run_jobs()
    assert {result.state for result in results} == {"SUCCESS"}


def test_a_task_that_is_revoked_between_retries_gets_our_cancel_hook(app, board):
    @app.task(name="store.reserve", bind=True, shared=False, queueops={"on_cancel": release})
    def reserve(self):
        raise self.retry(countdown=60)

    try:
        result = reserve.delay()
        (job,) = testing.run_jobs()
        result.revoke()
        testing.run_jobs()
    finally:
        app.tasks.unregister("store.reserve")
    assert (result.state, board.notes("released")) == ("REVOKED", [job.id])
