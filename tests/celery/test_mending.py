"""Mending the arguments of a job that Celery has sent, and enqueuing a copy."""

import uuid

import pytest
from celery import chord

import queueops
from queueops import mending, testing
from queueops.models import Job
from queueops.store.jobs.enqueue import enqueue
from tests.celery.project import add, charge, echo, noted, where


def dead():
    testing.run_jobs()
    return Job.objects.get(state="dead")


def test_a_chain_goes_on_from_a_task_that_was_mended(app, database):
    result = (add.s(1, "2") | add.s(10)).delay()

    queueops.requeue(dead().id, args=[1, 2])
    testing.run_jobs()

    assert result.get(timeout=1) == 13


def test_a_call_that_celery_would_not_send_is_refused(app):
    add.delay(1, "2")

    with pytest.raises(queueops.InvalidJob, match=r"store\.add cannot be called like this"):
        queueops.requeue(dead().id, args=[1])


def test_a_value_that_celery_wraps_is_kept(app):
    wrapped = uuid.uuid4()
    result = add.delay("", y=[wrapped])

    queueops.requeue(dead().id, args=[[1]])
    testing.run_jobs()

    assert result.get(timeout=1) == [1, wrapped]


def test_pickled_arguments_are_refused_since_the_payload_is_only_their_outline(app, configure):
    configure(accept_content=["json", "pickle"])
    add.apply_async([1, "2"], serializer="pickle")

    with pytest.raises(queueops.InvalidJob, match="pickled"):
        queueops.requeue(dead().id, args=[1, 2])


def test_a_copy_has_the_projects_headers_and_an_id_of_its_own(app):
    result = where.apply_async(headers={"tenant": "acme"})

    copy = enqueue(mending.copy_of(Job.objects.get(), None, None))
    testing.run_jobs()

    copy_id = copy.aliases.get().name
    assert copy_id != result.id
    assert app.AsyncResult(copy_id).get(timeout=1)[2]["tenant"] == "acme"


def test_a_copy_of_a_chords_member_is_no_member(app, board):
    chord([echo.s(1), echo.s(2)], noted.s()).delay()

    copy = enqueue(mending.copy_of(Job.objects.first(), [3], None))
    testing.run_jobs()

    assert copy.batch_id is None
    assert board.notes("noted") == [[1, 2]]


def test_an_old_secret_is_gone_from_the_message_too(app):
    charge.delay(5, password="hunter2-old")

    queueops.requeue(dead().id, kwargs={"password": "hunter2-new"})

    assert "hunter2-old" not in str(list(Job.objects.values()))
