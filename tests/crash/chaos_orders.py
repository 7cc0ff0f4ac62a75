"""The workflows and batches that the chaos test's operators act on. The two releases name one step differently."""

import time

import queueops
from tests.crash.chaos_tasks import NEW
from tests.support.board import board

WAITS = ["parts", "label", "insurance", ""]  # The steps in which these jobs wait for others.


def effect(context, what, step=None, **options):
    """Do something to the outside world, which is the ledger. The entry says when the handler asked to do it."""
    asked_at = time.time()
    step = step or what

    def act():
        time.sleep(0.05)
        board.note("effects", {"job": context.job_id, "what": what, "step": step, "asked at": asked_at})
        time.sleep(0.05)

    context.once(step, act, **options)


@queueops.task(takes_context=True)
def part(context, fragile):
    """A fragile one dies, and works once an operator has brought it back."""
    if fragile and not board.is_open(f"mended {context.job_id}"):
        board.open(f"mended {context.job_id}")
        raise queueops.GiveUp("out of stock")
    effect(context, "pick")


@queueops.task(takes_context=True)
def parcel(context, fragile):
    effect(context, "pack")
    context.run("label", part.prepare(fragile))
    effect(context, "post")


@queueops.task(takes_context=True)
def order(context, fragile):
    """The new release has renamed its first step, and says so."""
    if NEW:
        effect(context, "charge", "take payment", replaces="charge")
    else:
        effect(context, "charge")
    context.gather("parts", [part.prepare(False), parcel.prepare(fragile)])
    effect(context, "receipt")


@queueops.task(takes_context=True)
def careless_order(context, fragile):
    """The new release has renamed its first step, and does not say so."""
    effect(context, "charge", "take payment" if NEW else "charge")
    context.run("label", part.prepare(fragile))
    effect(context, "receipt")


@queueops.task(takes_context=True)
def trip(context, fragile):
    try:
        context.run("insurance", part.prepare(fragile))
    except queueops.JobFailed:
        effect(context, "refund")


@queueops.task(takes_context=True)
def summary(context):
    effect(context, "summarise")


WORKFLOWS = [order, careless_order, trip]
EFFECTS = {  # What each has done once it is completed, apart from a trip's refund.
    part.name: ["pick"],
    parcel.name: ["pack", "post"],
    order.name: ["charge", "receipt"],
    careless_order.name: ["charge", "receipt"],
    trip.name: [],
    summary.name: ["summarise"],
}
TASK_NAMES = list(EFFECTS)
