"""Handlers that note on the board what they did, and under which version."""

import logging
from importlib import import_module
from importlib.util import find_spec

from django.contrib.auth.models import Group

import queueops
from tests.support.board import board
from tests.upgrade.project import VERSION

framework = import_module("django.tasks" if find_spec("django.tasks") else "django_tasks")
logger = logging.getLogger(__name__)


@queueops.task(name="echo", takes_context=True)
def echo(context, value=None):
    board.note("runs", [context.job_id, VERSION])
    context.progress(1, 2, "halfway")
    logger.warning("Echoing %r", value)
    return value


@queueops.task(name="add_group", atomic=True)
def add_group(name):
    return Group.objects.create(name=name).name


@queueops.task(name="restock", backoff_base=3600, backoff_max=3600)
def restock():
    if not board.is_open("stock"):
        raise RuntimeError("out of stock")


@queueops.task(name="refuse")
def refuse():
    raise queueops.PermanentError("card stolen")


@queueops.task(name="pay", takes_context=True)
def pay(context, wait=None, gate=None):
    """Two steps. It waits at the gate "inside" the second, or "between" them."""

    def pass_by(place):
        if wait == place:
            board.note(gate, context.job_id)
            board.wait_at(gate)

    def step(name):
        board.note("steps", [context.job_id, name, VERSION])
        if name == "mail":
            pass_by("inside")
        return {"step": name, "by": VERSION}

    charge = context.once("charge", lambda: step("charge"))
    pass_by("between")
    return [charge, context.once("mail", lambda: step("mail"))]


@queueops.task(name="sync", takes_context=True, max_running=1, max_running_by=lambda customer, **_: customer)
def sync(context, customer, gate=None):
    board.note("syncs", [customer, "start"])
    board.note("runs", [context.job_id, VERSION])
    if gate:
        board.note(gate, context.job_id)
        board.wait_at(gate)
    board.note("syncs", [customer, "end"])
    return VERSION


@queueops.task(name="pulse")
def pulse(gate):
    """Keeps its worker claiming and settling until the gate opens."""
    if not board.is_open(gate):
        raise queueops.Snooze(0.02)


@queueops.task(name="yearly", cron="0 3 1 1 *", timezone="Europe/Paris")
def yearly():
    return VERSION


@framework.task
def divide(dividend, divisor):
    return dividend / divisor


if VERSION != "0.1.0":
    import_module("tests.upgrade.project.workflows")
