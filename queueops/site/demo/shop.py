"""The demo's tasks. They are ordinary tasks, and they really fail: only the world around them is pretended."""

import asyncio
import logging
import os
import random
import signal
import time

import queueops
from queueops import Context
from queueops.site.demo import workflows  # noqa: F401 - Workers find its tasks through this module.
from queueops.site.demo.world import first_time

logger = logging.getLogger("shop")

COUPONS = {"WELCOME": 10, "SPRING": 15}
WEBHOOK_ATTEMPTS = 3


@queueops.task(name="shop.charge_card", queue_name="payments", takes_context=True)
def charge_card(context: Context, order_id: int, cents: int, card_token: str) -> str:
    def charge() -> str:
        logger.info("Charging %.2f EUR for order %d", cents / 100, order_id)
        time.sleep(random.uniform(0.1, 0.4))
        if card_token == "tok_power_cut" and first_time(f"charge-{context.key}"):
            os.kill(os.getpid(), signal.SIGKILL)
        return f"ch_{order_id}"

    context.once("reserve stock", lambda: f"reservation-{order_id}")
    return str(context.once("charge", charge))


@queueops.task(name="shop.refund", queue_name="payments")
def refund(order_id: int, cents: int, paid_cents: int) -> str:
    if cents > paid_cents:
        raise queueops.PermanentError(f"Order {order_id} paid {paid_cents} cents, so {cents} cannot be refunded")
    return f"re_{order_id}"


@queueops.task(name="shop.send_receipt", queue_name="mail")
async def send_receipt(order_id: int, to: str) -> str:
    await asyncio.sleep(random.uniform(0.05, 0.6))
    return f"receipt-{order_id} sent to {to}"


@queueops.task(name="shop.send_newsletter", queue_name="newsletter", priority=-10)
def send_newsletter(to: str) -> str:
    return f"sent to {to}"


@queueops.task(name="shop.print_label", queue_name="orders", max_attempts=1, takes_context=True)
def print_label(context: Context, order_id: int, printer: str) -> str:
    """The dead letter that succeeds when requeued: by then, someone has switched the printer back on."""
    if printer == "back-office" and first_time(f"label-{context.key}"):
        raise ConnectionRefusedError(f"The {printer} printer did not answer for order {order_id}")
    context.sleep(2)
    return f"label-{order_id}.pdf"


@queueops.task(name="shop.apply_coupon", queue_name="orders", max_attempts=2, backoff_base=1)
def apply_coupon(order_id: int, code: str) -> int:
    """A bug, which no requeue will mend: nobody expected a code that does not exist."""
    return COUPONS[code]


@queueops.task(name="shop.make_thumbnail", queue_name="images", max_attempts=1, timeout=2, takes_context=True)
def make_thumbnail(context: Context, image: str, megapixels: int) -> str:
    context.sleep(megapixels / 20)
    return f"thumbnails/{image}"


@queueops.task(name="shop.sync_stock", queue_name="suppliers", max_attempts=6, backoff_base=20, takes_context=True)
def sync_stock(context: Context, sku: str) -> int:
    if context.attempt < 3:
        raise TimeoutError(f"The warehouse did not answer for {sku} within 5000 ms")
    return random.randrange(200)


@queueops.task(
    name="shop.reorder",
    queue_name="suppliers",
    max_running=1,
    max_running_by=lambda supplier, sku: supplier,
    takes_context=True,
)
def reorder(context: Context, supplier: str, sku: str) -> str:
    context.sleep(6)
    return f"{sku} ordered from {supplier}"


def post_to_partner(partner: str, event: str, order_id: int, key: str) -> int:
    """The partners' flaky servers. One is down until somebody requeues; the others turn some first tries away."""
    time.sleep(random.uniform(0.05, 0.2))
    if partner == "initech" and event == "placed":
        return 503 if any(first_time(f"webhook-{key}-{number}") for number in range(WEBHOOK_ATTEMPTS)) else 200
    return 503 if event == "paid" and order_id % 3 == 0 and first_time(f"webhook-{key}") else 200


@queueops.task(
    name="shop.send_webhook",
    queue_name="webhooks",
    ordered_by=lambda partner, **_: partner,
    rate="2/s",
    rate_name="partners",
    max_attempts=WEBHOOK_ATTEMPTS,
    backoff_base=1,
    takes_context=True,
)
def send_webhook(context: Context, partner: str, event: str, order_id: int) -> str:
    """Each partner hears of its orders in order, however often a delivery fails."""
    if (status := post_to_partner(partner, event, order_id, context.key)) != 200:
        raise ConnectionError(f"The server of {partner} answered {status}")
    return f"{partner} knows that order {order_id} was {event}"


@queueops.task(name="shop.render_invoice", queue_name="invoices", takes_context=True)
def render_invoice(context: Context, order_id: int) -> str:
    """One tenant asks for hundreds at once. The others still get theirs promptly, because tenants take turns."""
    context.sleep(1)
    return f"invoice-{order_id}.pdf"


@queueops.task(name="shop.book_courier", queue_name="suppliers", breaker="courier", backoff_base=1)
def book_courier(order_id: int, down_until: float) -> str:
    """While the courier is down, its breaker holds these jobs back and lets one probe now and then."""
    if time.time() < down_until:
        raise ConnectionError("The courier answered 503")
    return f"pickup-{order_id}"


@queueops.task(name="shop.rebuild_search_index", queue_name="reports", debounce=10, debounce_max=45)
def rebuild_search_index() -> str:
    """Every order asks for this, and it runs once for many of them."""
    return "rebuilt"


@queueops.task(name="shop.sales_report", queue_name="reports", takes_context=True)
def sales_report(context: Context, days: int) -> dict[str, int]:
    orders = 0
    for day in range(1, days + 1):
        context.sleep(1)
        orders += random.randrange(20, 60)
        context.progress(day, days, f"{orders} orders so far")
        if day % 10 == 1:
            logger.info("Sales report: day %d of %d, %d orders so far", day, days, orders)
    return {"orders": orders}


@queueops.task(name="shop.backfill_totals", queue_name="reports", takes_context=True)
def backfill_totals(context: Context, orders: int) -> int:
    """It takes some minutes, and can be paused on its page."""
    return context.iterate("orders", range(orders), lambda chunk: time.sleep(random.uniform(0.2, 0.4)), chunk=1000)


@queueops.task(name="shop.expire_carts", queue_name="orders", every=60)
def expire_carts() -> int:
    return random.randrange(5)


@queueops.task(name="shop.close_the_books", queue_name="reports", cron="0 3 * * *", timezone="Europe/Paris")
def close_the_books() -> str:
    return "balanced"
