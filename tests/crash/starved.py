"""Jobs that may start only once, and for which queueops itself needs a connection."""

import queueops
from tests.integrations.library import task as django_task
from tests.support.board import board
from tests.support.shop.models import Entry
from tests.support.shop.tasks import echo


@queueops.task(atomic=True, max_attempts=1, on_crash="quarantine")
def book():
    Entry.objects.create()


@queueops.task(takes_context=True, max_attempts=1)
def trip(context):
    try:
        return context.run("hotel", echo.prepare("booked"))
    except Exception:
        board.note("refunds")
        raise


@queueops.task(takes_context=True, max_attempts=1)
async def trips(context):
    return (await context.agather("hotels", [echo.prepare()])).total


@queueops.task(takes_context=True, max_attempts=1)
def summary(context):
    board.note("summaries")
    return context.batch.total


@django_task(takes_context=True)
def notify(context):
    return context.attempt
