"""Tasks with what 0.2.0 added: batches, workflows and flow control."""

from datetime import timedelta

import queueops
from tests.support.board import board
from tests.upgrade.project import VERSION


def effect(what):
    board.note("effects", [what, VERSION])
    return VERSION


@queueops.task(name="pick", max_attempts=1)
def pick(item):
    if item == "scarce" and not board.is_open("stock"):
        raise RuntimeError("out of stock")
    return effect(f"pick {item}")


@queueops.task(name="fulfil", takes_context=True)
def fulfil(context, order, items=(), approved_by=None, cool_off=0):
    """It waits for any item whose name says "late", then for an approval unless it has one, and then sleeps."""

    def request(item):
        return pick.using(queue_name="mail" if "late" in item else "default").prepare(item)

    quoted = context.checkpoint("quote", lambda: VERSION)
    charged = context.once("charge", lambda: effect(f"charge {order}"))
    picked = context.gather("pick", map(request, items)).results()
    approved_by = approved_by or context.receive("approval")
    context.suspend("cool-off", timedelta(days=cool_off))
    shipped = context.run("ship", pick.prepare(f"parcel {order}"))
    return [quoted, charged, picked, approved_by, shipped]


@queueops.task(name="summarise", takes_context=True)
def summarise(context):
    return context.batch.results()


@queueops.task(name="apologise")
def apologise(job_id):
    return effect("apology")


@queueops.task(name="notify", ordered_by=lambda customer, event: customer, max_attempts=1, on_failure=apologise)
def notify(customer, event):
    if event == "first" and not board.is_open("stock"):
        raise ConnectionError("the endpoint is down")
    return effect(f"notify {event}")


@queueops.task(name="metered", rate="1/d")
def metered(number):
    return effect(f"metered {number}")


@queueops.task(name="reindex", unique=True, expires=86400, queue_name="mail")
def reindex(page):
    return effect(f"reindex {page}")


@queueops.task(name="invoice")
def invoice(number):
    return effect(f"invoice {number}")


@queueops.task(name="seldom", every=300 * 86400)
def seldom():
    pass


def work_under_way():
    """A worker has to be running. Returns the ids by name."""
    queueops.pause("mail", actor="ana", reason="provider outage")
    open_batch = [pick.prepare("row"), pick.using(queue_name="mail").prepare("late row")]
    jobs = {
        "gathering": fulfil.enqueue(1, ["cup", "late pot"], "ana"),
        "receiving": fulfil.enqueue(2),
        "sleeping": fulfil.enqueue(3, approved_by="ana", cool_off=3),
        "dead of a child": fulfil.enqueue(4, ["scarce"], "ana"),
        "then": queueops.batch(open_batch, name="import 7", then=summarise.prepare()).then,
        "head": notify.enqueue(7, "first"),
        "in line": notify.enqueue(7, "second"),
        "within its rate": metered.enqueue(1),
        "over its rate": metered.enqueue(2),
        "unique": reindex.enqueue(5),
        "keyed": invoice.using(key="invoice:42", meta={"tenant": "acme"}).enqueue(42),
    }
    queueops.send(jobs["sleeping"].id, "not asked for", "kept")
    queueops.schedule("digest:7", invoice.prepare(7), cron="0 9 1 1 *", timezone="Asia/Tokyo")
    queueops.schedule("misleading", invoice.prepare(90), cron="*/90 * 1 1 *")
    return {name: job.id for name, job in jobs.items()}
