"""What a newcomer gets wrong first is answered at once, with what to do."""

import asyncio
import contextlib
import copy
import functools
import inspect
import pydoc

import pytest
from django.db import DatabaseError, connection

import queueops
from queueops import health, testing
from queueops.models import Batch, Job
from queueops.rules.declarations import Options
from queueops.testing import run_jobs
from tests.support.board import board
from tests.support.jobs import fresh, where
from tests.support.waiting import wait_until


class CardDeclined(Exception):
    pass


def supplying_a_client(func):
    @functools.wraps(func)
    def wrapper(*args, **kwargs):
        return func(*args, client="client", **kwargs)

    return wrapper


@queueops.task(takes_context=True)
def ship(context, order_id, express=False):
    return sorted(name for name in dir(context) if not name.startswith("_"))


@queueops.task
@supplying_a_client
def decorated(order_id, client):
    return client


def decline():
    raise CardDeclined


@queueops.task(takes_context=True)
def charge(context, how):
    if how == "twice":
        context.once("charge", lambda: 1)
        context.once("charge", lambda: 1, discard_on=Exception)
    try:
        context.once("charge", decline, discard_on=CardDeclined)
    except CardDeclined:
        if how != "wallet":
            raise
        return context.once("wallet", lambda: "paid")


@queueops.task(takes_context=True)
async def acharge(context):
    await context.aonce("charge", decline, discard_on=CardDeclined)


@queueops.task(takes_context=True, discard_on=CardDeclined)
def charge_without_saying(context):
    context.once("charge", decline)


@queueops.task(takes_context=True)
def forget_the_lambda(context, catch):
    with contextlib.suppress(*[Exception] * catch):
        context.once("charge", board.note("charged"))


@queueops.task(takes_context=True)
async def aforget_the_lambda(context):
    await context.aonce("charge", asyncio.sleep(0))


@queueops.task
def forget_the_context(context, order_id):
    pass


@queueops.task(takes_context=True)
def export(context):
    context.gather("parts", map(decorated.using(queue_name="parts").prepare, range(3)))


@queueops.task(takes_context=True, atomic=True)
def count(context):
    for done in range(1, 4):
        context.progress(done, 3, "rows")


@pytest.mark.parametrize(("method", "advice"), [("delay", ".enqueue("), ("apply_async", ".using("), ("s", ".prepare(")])
def test_a_method_of_celerys_says_what_to_write(method, advice):
    with pytest.raises(AttributeError) as raised:
        getattr(ship, method)
    assert advice in str(raised.value)
    assert not hasattr(ship, "anything") and copy.copy(ship).name == ship.name


@pytest.mark.parametrize(
    ("args", "kwargs", "said"),
    [
        ((), {}, "missing a required argument: 'order_id'"),
        ((), {"order": 1}, "unexpected keyword argument 'order'"),
        ((1, 2, 3), {}, "too many positional"),
        ((1,), {"order_id": 1}, "multiple values"),
    ],
)
def test_arguments_that_do_not_fit_are_refused_at_the_enqueue(sqlite, args, kwargs, said):
    ship.prepare(1)  # A call that fits is remembered, and must let no other through.
    for enqueue in (ship.enqueue, lambda *args, **kwargs: queueops.enqueue(ship.name, kwargs, args=args)):
        with pytest.raises(queueops.InvalidJob, match=rf"ship\(order_id, express\) cannot be called .*{said}"):
            enqueue(*args, **kwargs)
    assert not Job.objects.exists()


def test_a_decorator_may_supply_some_arguments(sqlite):
    decorated.enqueue(1)
    assert [job.result for job in run_jobs()] == ["client"]


@pytest.mark.parametrize("key", [None, "a"])
def test_an_enqueue_before_migrate_says_to_migrate(database, key):
    def rename(old, new):
        with connection.cursor() as cursor:
            cursor.execute(f"ALTER TABLE {old} RENAME TO {new}")

    rename("queueops_job", "not_migrated")
    try:
        with pytest.raises(DatabaseError, match=r"(?s)queueops_job.*Run `manage\.py migrate`") as raised:
            ship.using(key=key).enqueue(1)
    finally:
        rename("not_migrated", "queueops_job")
    assert str(raised.value).count("migrate`") == 1


@pytest.mark.slow
def test_under_debug_a_worker_without_the_task_says_to_restart_it(sqlite, workers, settings, admin_client):
    settings.DEBUG = True
    job = ship.enqueue(1)
    worker = workers.start(settings={"DEBUG": True})
    wait_until(lambda: "If the task is new, restart the worker" in worker.output)
    assert "add --reload" in worker.output
    page = admin_client.get(f"/queue/jobs/{job.id}/").text
    assert "restart the worker, or run it with --reload" in page and "during a deploy" not in page


@pytest.mark.parametrize("catch", [False, True])
def test_a_call_that_lacks_its_lambda_is_not_repeated(database, board, catch):
    job, never_ran = forget_the_lambda.enqueue(catch), aforget_the_lambda.enqueue()
    run_jobs(scheduled=True)
    assert (where(job), len(board.notes("charged"))) == ("quarantined uncertain", 1)
    assert "has probably happened" in fresh(job).error
    assert (where(never_ran), fresh(never_ran).attempts) == ("dead error", 1)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: ship.enqueue(1, run_after=60), ".using(run_after=...)"),
        (lambda: forget_the_context.enqueue(1), "takes_context=True"),
        (lambda: ship.enqueue(Job.objects.all()), "values_list"),
        (lambda: queueops.task(max_retries=3)(decline), "did you mean max_attempts?"),
        (lambda: queueops.cancel(ship.enqueue(1)), "as in job.id"),
        (lambda: queueops.send("a key", "approval"), "as in job.id"),
    ],
)
def test_a_likely_mistake_is_named(sqlite, mistake, advice):
    with pytest.raises((queueops.InvalidJob, queueops.InvalidTransition, TypeError)) as raised:
        mistake()
    assert advice in str(raised.value)


def test_a_traceback_begins_in_the_handler(sqlite):
    job = charge_without_saying.enqueue()
    run_jobs()
    assert fresh(job).error.splitlines()[1].endswith("in charge_without_saying")


def test_a_workflows_children_can_be_counted_while_it_waits(sqlite):
    job = export.enqueue()
    assert job.batch_of("parts") is None
    run_jobs(queues=["default"])
    run_jobs(limit=2)
    assert (job.batch_of("parts").completed, job.batch_of("parts").total) == (2, 3)


def test_a_declined_card_is_tried_once_and_alerts_nobody(database):
    jobs = [charge.enqueue("declined"), acharge.enqueue()]
    run_jobs(scheduled=True)
    assert [(where(job), fresh(job).attempts) for job in jobs] == [("cancelled discarded", 1)] * 2


def test_a_handler_can_catch_what_a_step_discards_on_and_our_own_refusals_are_never_discarded(sqlite):
    caught, misused = charge.enqueue("wallet"), charge.enqueue("twice")
    run_jobs()
    assert (fresh(caught).result, where(misused)) == ("paid", "scheduled error")


def test_a_tasks_discard_on_does_not_settle_a_step_and_the_error_says_what_would(sqlite):
    job = charge_without_saying.enqueue()
    run_jobs()
    assert where(job) == "quarantined uncertain"
    assert "write once(..., discard_on=CardDeclined)" in fresh(job).error


@pytest.mark.slow_on_servers
def test_an_atomic_job_keeps_its_last_progress(database, workers):
    inline = count.enqueue()
    run_jobs()
    real = count.enqueue()
    workers.burst(tasks=[__name__])
    assert fresh(inline).progress == fresh(real).progress == {"done": 3, "total": 3, "note": "rows"}


def test_a_context_offers_only_what_is_documented(sqlite):
    ship.enqueue(1)
    (job,) = run_jobs(raise_errors=True)
    assert job.result == [name for name in dir(queueops.Context) if not name.startswith("_")]
    assert not {"lingered", "misuse", "claim", "mask"} & set(job.result)
    assert all(getattr(queueops.Context, name).__doc__ for name in job.result)


def test_help_names_every_option_and_every_public_name_has_a_docstring():
    said = pydoc.render_doc(queueops.task)
    assert [option for option in Options.__annotations__ if f"{option} (" not in said] == []
    public = [getattr(module, name) for module in (queueops, testing) for name in module.__all__]
    public += [Job, Batch, health.check, health.Thresholds, queueops.Task.using, queueops.Task.enqueue]
    assert [each for each in public if not inspect.getdoc(each)] == []
    assert set(queueops.__all__) < set(dir(queueops)) and queueops.__version__[0].isdigit()
