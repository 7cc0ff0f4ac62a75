"""Chains, groups, chords and links follow a job's outcome, whoever decides that, and do so once."""

from uuid import uuid4

import pytest
from celery import chain, chord, group
from celery.exceptions import ChordError

import queueops
from queueops import testing
from queueops.models import Batch, Job
from queueops.store.upkeep import prune
from tests.celery.project import Declined, add, charge, echo, grows, noted, on_error, replaced, unheard
from tests.store.puppet import Puppet


def dead_job():
    return Job.objects.get(state="dead")


def test_a_chain_passes_each_result_on(database, app):
    result = chain(add.s(1, 1), add.s(2), add.s(3)).delay()

    assert [job.result for job in testing.run_jobs()] == [2, 4, 7]
    assert result.get() == 7


def test_a_chain_needs_no_result_backend(app, configure, board):
    configure(result_backend=None)
    chain(add.s(1, 1), noted.s()).delay()

    assert len(testing.run_jobs()) == 2
    assert board.notes("noted") == [2]


def test_a_group_is_a_batch(database, app):
    result = group(add.s(n, n) for n in range(3)).delay()
    testing.run_jobs()

    batch = Batch.objects.get()
    assert (batch.name, batch.total, batch.completed) == (f"Celery group {result.id}", 3, 3)
    assert batch.ended_at
    assert result.get() == batch.results() == [0, 2, 4]


def test_a_chord_gets_its_results_in_order_and_nothing_polls(database, app, board):
    result = chord([add.s(1, 1) | add.s(1), unheard.s(7), add.s(5, 5)], noted.s()).delay()

    ran = testing.run_jobs()

    assert result.get() == [3, 7, 10]
    assert board.notes("noted") == [[3, 7, 10]]
    assert [job.attempts for job in ran] == [1] * 6


def test_chords_nest_grow_and_are_replaced(database, app):
    inner = chord([add.s(1, 1), add.s(2, 2)], echo.s())
    result = chord([inner, replaced.s(0), grows.s(5)], echo.s()).delay()

    testing.run_jobs()

    assert result.get() == [[2, 4], 11, 5, 6]


def test_a_failed_chain_goes_on_once_its_job_is_requeued(database, app, board):
    last = chain(charge.s(5).on_error(on_error.s()), add.s(1), noted.s()).delay()
    testing.run_jobs()
    with pytest.raises(Declined):
        last.get()

    board.open("provider")
    queueops.requeue(dead_job().id)
    assert app.AsyncResult(last.id).state == "PENDING"
    testing.run_jobs()

    assert app.AsyncResult(last.id).get() == 6
    assert (board.notes("noted"), board.notes("errors")) == ([6], ["Declined"])


def test_a_failed_chord_runs_its_body_once_its_member_is_requeued(database, app, board):
    body = chord([add.s(1, 1), charge.s(5)], noted.s().on_error(on_error.s())).delay()
    testing.run_jobs()
    assert isinstance(app.AsyncResult(body.id).result, ChordError)

    board.open("provider")
    queueops.requeue(dead_job().id)
    assert app.AsyncResult(body.id).state == "PENDING"
    testing.run_jobs()

    assert app.AsyncResult(body.id).get() == [2, 5]
    assert (board.notes("noted"), board.notes("errors")) == ([[2, 5]], ["ChordError"])


def test_a_body_runs_once_although_a_requeue_overtakes_the_chords_failure(database, app, configure, board):
    configure(broker_url="queueops://?priorities=amqp")
    chord([charge.s(5).set(queue="first", priority=9), add.s(1, 1).set(queue="last")], noted.s()).delay()
    testing.run_jobs(queues=["first"])
    testing.run_jobs(queues=["last"], limit=1)  # The job that would tell of the failure now waits there.

    board.open("provider")
    queueops.requeue(dead_job().id)
    testing.run_jobs(queues=["first"], limit=1)
    testing.run_jobs(queues=["last"])
    testing.run_jobs()

    assert board.notes("noted") == [[5, 2]]
    assert [job.state for job in testing.enqueued("queueops.celery.close_chord")] == ["completed"] * 2


def test_a_chord_does_not_fail_for_a_member_that_has_been_requeued(app, board):
    chord([charge.s(5).set(queue="first"), add.s(1, 1)], noted.s().on_error(on_error.s())).delay()
    testing.run_jobs(queues=["first"])
    queueops.requeue(dead_job().id)

    testing.run_jobs(queues=["celery"])

    assert board.notes("errors") == []


def test_a_failed_chord_inside_a_chord_fails_that_too(app):
    result = chord([chord([charge.s(5), add.s(1, 1)], echo.s()), add.s(1, 1)], echo.s()).delay()
    testing.run_jobs()

    assert isinstance(app.AsyncResult(result.id).result, ChordError)


@pytest.mark.filterwarnings("ignore:task_allow_error_cb_on_chord_header")
def test_a_handler_that_both_chords_have_is_called_once(app, board):
    outer = chord([chord([charge.s(5), add.s(1, 1)], echo.s()), add.s(1, 1)], echo.s())
    outer.link_error(noted.si("failed"))
    outer.delay()

    testing.run_jobs()

    assert board.notes("noted") == ["failed"]


def test_cancelling_a_member_fails_its_chord(database, app, board):
    body = chord([add.s(1, 1) | add.s(1), echo.s(1)], noted.s().on_error(on_error.s())).delay()

    queueops.cancel(testing.assert_enqueued(add).id)
    testing.run_jobs()

    assert "TaskRevokedError" in str(app.AsyncResult(body.id).result)
    assert (board.notes("noted"), board.notes("errors")) == ([], ["ChordError"])


def test_a_hook_is_outdated_by_a_requeue(app, board):
    app.send_task("late", [1], link=noted.s(), link_error=on_error.s())
    [job] = testing.run_jobs(limit=1)

    def late(value):
        return value

    app.task(late, name="late", shared=False, lazy=False)
    try:
        queueops.get_task(app.tasks["late"])
        queueops.requeue(job.id)
        testing.run_jobs()
    finally:
        del app.tasks["late"]

    assert (board.notes("noted"), board.notes("errors")) == ([1], [])


def test_a_task_that_has_moved_to_queueops_still_takes_its_place_in_a_chain(app, board):
    @queueops.task(name="moved")
    def moved(value):
        return value * 2

    result = chain(add.s(1, 1), app.signature("moved"), noted.s()).delay()
    testing.run_jobs()

    assert (result.get(), board.notes("noted")) == (4, [4])


def test_a_task_that_has_moved_never_gets_arguments_that_only_celery_could_read(app):
    @queueops.task(name="moved_too")
    def moved(value):
        return value

    app.send_task("moved_too", [uuid4()])
    app.send_task("moved_too", ["x" * 2_000_000])
    testing.run_jobs()

    assert [(job.state, "not plain JSON" in job.error) for job in testing.enqueued(moved)] == [("dead", True)] * 2


def test_a_job_that_a_chord_waits_for_is_deleted_only_once_the_chord_has_heard(database, app, board):
    body = chord([add.s(1, 1), echo.s(1)], noted.s().on_error(on_error.s())).delay()
    member = testing.assert_enqueued(add)

    with pytest.raises(queueops.InvalidTransition, match=r"store.noted \(its chord's body\) would wait for ever"):
        member.delete()
    queueops.cancel(member.id)
    with pytest.raises(queueops.InvalidTransition, match="once a worker has passed its ending on"):
        member.delete()
    testing.run_jobs()
    member.delete()

    assert (app.AsyncResult(body.id).state, board.notes("errors")) == ("REVOKED", ["ChordError"])


def test_a_failed_chain_stays_failed_for_as_long_as_its_dead_letter_is_kept(database, app):
    last = chain(charge.s(5), add.s(1)).delay()
    testing.run_jobs()

    list(prune.prune(0))

    assert app.AsyncResult(last.id).state == "FAILURE"


def quarantine(job):
    worker = Puppet(queues=[job.queue])
    worker.settle(worker.claim_one(), "crashed")


def test_discarding_a_quarantined_job_calls_its_error_handlers(database, app, board):
    result = charge.apply_async([5], link_error=on_error.s())
    job = Job.objects.get()
    quarantine(job)
    testing.run_jobs()
    assert board.notes("errors") == []

    queueops.cancel(job.id)
    testing.run_jobs()

    assert (board.notes("errors"), board.notes("hooks")) == (["WorkerLostError"], [["failure", "WorkerLostError"]])
    assert result.state == "FAILURE"


def test_a_quarantined_jobs_page_says_what_follows_from_each_answer(app, admin_client):
    chain(charge.s(5), add.s(1)).delay()
    job = Job.objects.get()
    quarantine(job)

    page = admin_client.get(f"/queue/jobs/{job.id}/").content.decode()

    assert "Then store.add (next in its chain) gets None as its result." in page
    assert "Then store.add (next in its chain) never runs." in page
    assert "Key to look for" not in page


def test_a_chain_and_a_chord_keep_the_tenant_that_a_middleware_gave_their_first_jobs(app, settings):
    settings.QUEUEOPS = {"MIDDLEWARE": [f"{__name__}.OfAcme"]}
    result = chain(add.s(1, 1), chord([add.s(1), add.s(2)], echo.s())).delay()
    settings.QUEUEOPS = {}

    ran = testing.run_jobs()
    assert (result.get(), {job.tenant for job in ran}) == ([3, 4], {"acme"})


class OfAcme:
    def on_enqueue(self, task, meta):
        meta["tenant"] = "acme"
