"""Tasks that fail in every way, and middleware that watches them. Workers import this, so it needs no pytest."""

import asyncio
import contextvars
import functools
import os
import time
from contextlib import contextmanager, suppress

from asgiref.sync import sync_to_async
from django.db import connection, transaction

import queueops
from queueops import Discard, GiveUp, PermanentError, Retry, UncertainOutcome, task
from tests.support.board import board
from tests.support.shop.models import Entry
from tests.support.shop.tasks import echo

ERRORS = {
    "listed": lambda: ConnectionResetError("reset"),
    "other": lambda: ValueError("boom"),
    "expected": lambda: Entry.DoesNotExist("gone"),
    "discard": lambda: Discard("sold out"),
    "give up": lambda: GiveUp("blocked URL"),
    "retry": lambda: Retry(after=7200),
    "permanent": lambda: PermanentError("card stolen"),
    "uncertain": lambda: UncertainOutcome("no answer"),
}


@task(name="mark_failed", queue_name="hooks", priority=5, max_attempts=3, timeout=77, takes_context=True)
def mark_failed(context, job_id):
    return [job_id, context.meta]


CHOOSY = {"retry_on": ConnectionError, "discard_on": Entry.DoesNotExist, "on_failure": mark_failed, "max_attempts": 2}


@task(name="choosy", **CHOOSY)
def choosy(error):
    raise ERRORS[error]()


@task(name="achoosy", **CHOOSY)
async def achoosy(error):
    raise ERRORS[error]()


@task(name="choosy_in_a_step", takes_context=True, **CHOOSY)
def choosy_in_a_step(context, error):
    context.once("call", lambda: choosy.call(error), retry_on=ValueError)


@task(name="failing_hook", on_failure=mark_failed, retry_on=())
def failing_hook(job_id):
    raise ValueError(job_id)


@task(name="with_a_failing_hook", on_failure=failing_hook, retry_on=())
def with_a_failing_hook():
    raise ValueError


@task(name="deaf", timeout=0.2, retry_on=(), on_failure=mark_failed, isolate=True)
def deaf():
    while True:
        with suppress(BaseException):
            time.sleep(60)


@task(name="exit_once", retry_on=(), takes_context=True, isolate=True)
def exit_once(context):
    if context.attempt == 1:
        os._exit(1)


@task(name="last_attempt", max_attempts=1, on_failure=mark_failed)
def last_attempt():
    board.note("started")
    board.wait_at("never")


# Middleware

tenant = contextvars.ContextVar("tenant", default=None)


class Tenant:
    def on_enqueue(self, task, meta):
        if tenant.get() == "banned":
            raise PermissionError("<b>unpaid</b>")
        meta.setdefault("tenant", tenant.get())

    @contextmanager
    def around(self, task, context):
        token = tenant.set(context.meta.get("tenant"))
        try:
            yield
        finally:
            tenant.reset(token)  # raises in another contextvars.Context


class Watch:
    """Notes what it sees, and then does what the job's meta tells it to."""

    @contextmanager
    def around(self, task, context):
        note, does = functools.partial(board.note, f"seen-{context.job_id}"), context.meta.get("does")
        note(["enter", tenant.get()])
        if does == "fail before":
            raise RuntimeError(does)
        try:
            yield
        except BaseException as error:
            note([type(error).__name__, context.state_after(error), context.is_final_failure(error)])
            if does == "translate":
                raise Discard from error
            if does != "swallow":
                raise
        else:
            note(["leave", context.state_after(None)])
        if does == "fail after":
            raise RuntimeError(does)


class Outside(Watch):
    @contextmanager
    def around(self, task, context):
        try:
            yield
        except BaseException as error:
            board.note(f"outside-{context.job_id}", type(error).__name__)
            raise


MIDDLEWARE = [f"{__name__}.{name}" for name in ("Outside", "Tenant", "Watch")]


def act(error):
    if error:
        raise ERRORS[error]()
    return tenant.get()


def plain_decorator(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


@task(name="wrapped", max_attempts=1)
def wrapped(error=None):
    return act(error)


@task(name="awrapped", max_attempts=1)
async def awrapped(error=None):
    await asyncio.sleep(0.01)
    return act(error)


@task(name="decorated_wrapped", max_attempts=1)
@plain_decorator
async def decorated_wrapped(error=None):
    await asyncio.sleep(0.01)
    return act(error)


@task(name="atomic_wrapped", max_attempts=1, atomic=True)
def atomic_wrapped(error=None):
    return act(error)


EVERY_KIND = (wrapped, awrapped, decorated_wrapped, atomic_wrapped)


@task(name="enqueue_on_commit", atomic=True)
def enqueue_on_commit():
    transaction.on_commit(lambda: echo.enqueue("child"))


@task(name="sleep_wrapped", takes_context=True, timeout=0.05, max_attempts=1)
def sleep_wrapped(context: queueops.Context):
    context.sleep(60)


class Schema:
    """Keeps its state on the database connection, as django-tenants does."""

    def on_enqueue(self, task, meta):
        meta.setdefault("schema", getattr(connection, "schema", "public"))

    @contextmanager
    def around(self, task, context):
        connection.schema = context.meta["schema"]
        try:
            yield
        finally:
            connection.schema = "public"


@task(name="aschema")
async def aschema():
    await asyncio.sleep(0.05)  # so that the jobs overlap
    return await sync_to_async(lambda: getattr(connection, "schema", "public"))()


decorated_schema = task(name="decorated_schema")(plain_decorator(aschema.func))


@task(name="schema_of_a_child", takes_context=True)
async def schema_of_a_child(context):
    return await context.arun("child", aschema.prepare())
