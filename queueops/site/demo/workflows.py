"""The demo's batch and its workflow: an import with a summary, and an order that waits for approval."""

import random
from datetime import timedelta

import queueops
from queueops import Context
from queueops.site.demo.world import first_time, has_happened


def import_catalogue(rows: int) -> None:
    requests = map(import_row.prepare, range(1, rows + 1))
    queueops.batch(requests, name="catalogue import", then=summarise_import.prepare(), allow_failures=True)


@queueops.task(name="shop.import_row", queue_name="imports", rate="4/s", max_attempts=1, takes_context=True)
def import_row(context: Context, row: int) -> str:
    """A few rows fail, and succeed when they are retried."""
    if row % 60 == 10 and first_time(f"row-{context.key}"):
        raise ConnectionResetError(f"The supplier's server hung up while sending the photo for row {row}")
    context.sleep(0.3)
    return f"SKU-{1000 + row}"


@queueops.task(name="shop.summarise_import", queue_name="imports", takes_context=True)
def summarise_import(context: Context) -> str:
    assert context.batch
    return f"{context.batch.completed} rows imported, {context.batch.failed} failed"


@queueops.task(name="shop.fulfil_order", queue_name="orders", backoff_base=1, takes_context=True)
def fulfil_order(context: Context, order_id: int) -> str:
    """After each wait it runs again from the top, and each named call returns what it did before."""
    items = context.checkpoint("items", lambda: random.sample(["teapot", "kettle", "mug", "tray", "whisk"], 3))
    picks = context.gather("pick", map(pick_item.prepare, items))
    parcel = context.run("pack", pack_parcel.prepare(order_id, picks.results()))
    if context.receive("approval", timeout=timedelta(days=2)) is False:
        return f"{parcel} was declined"
    tracking = context.once("ship", lambda: ship(context.key), check=lambda: find_shipment(context.key))
    context.suspend("delivery", timedelta(seconds=30))
    return f"{parcel} was delivered as {tracking}"


@queueops.task(name="shop.pick_item", queue_name="orders", takes_context=True)
def pick_item(context: Context, item: str) -> str:
    context.sleep(random.uniform(1, 3))
    return item


@queueops.task(name="shop.pack_parcel", queue_name="orders", takes_context=True)
def pack_parcel(context: Context, order_id: int, items: list[str]) -> str:
    context.sleep(len(items) / 2)
    return f"parcel-{order_id}"


def ship(key: str) -> str:
    """The carrier takes the parcel, but its answer is lost. Without a check, a person would have to find out."""
    first_time(f"shipment-{key}")
    raise TimeoutError("The carrier did not answer within 5000 ms")


def find_shipment(key: str) -> str:
    if not has_happened(f"shipment-{key}"):
        raise queueops.NotHappened
    return f"TRACK-{random.randrange(100_000, 999_999)}"
