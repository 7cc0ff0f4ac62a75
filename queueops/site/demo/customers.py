"""What enqueues the demo's jobs, through the same public functions as any application."""

import itertools
import random
import time
from datetime import timedelta

import queueops
from queueops.site.demo import shop, workflows


class Customers:
    def __init__(self) -> None:
        self.seconds = itertools.count()
        self.orders = itertools.count(random.randrange(10_000, 90_000))

    def visit(self) -> None:
        """Called once a second."""
        second = next(self.seconds)
        if second == 0:
            self.have_a_bad_morning()
            self.choose_reports()
            shop.backfill_totals.enqueue(orders=1_000_000)
            workflows.fulfil_order.enqueue(order_id=next(self.orders))  # This one waits for you to approve it.
        if random.random() < 0.4:
            self.place_order()
        if second % 30 == 0:
            shop.sync_stock.enqueue(sku=_sku())
            for _ in range(4):
                shop.reorder.enqueue(supplier="acme", sku=_sku())
        if second % 60 == 0:
            shop.sales_report.enqueue(days=75)
        if second % 120 == 0:
            order = workflows.fulfil_order.enqueue(order_id=next(self.orders))
            queueops.send(order.id, "approval", {"by": "finance"}, actor="demo", note="A regular customer")
        if second % 300 == 0:
            workflows.import_catalogue(rows=300)
            self.be_noisy()
            self.meet_an_outage()
        if second % 180 == 179:
            shop.print_label.enqueue(order_id=next(self.orders), printer="back-office")

    def place_order(self, card_token: str = "tok_visa") -> None:
        order_id = next(self.orders)
        shop.charge_card.enqueue(order_id=order_id, cents=random.randrange(900, 20_000), card_token=card_token)
        shop.send_receipt.using(key=f"receipt:{order_id}").enqueue(order_id=order_id, to=_address())
        shop.print_label.enqueue(order_id=order_id, printer="warehouse")
        partner = random.choice(["acme", "globex", "hooli"])
        self.tell(partner, order_id)
        shop.render_invoice.using(tenant=partner).enqueue(order_id=order_id)
        shop.rebuild_search_index.enqueue()

    def tell(self, partner: str, order_id: int) -> None:
        for event in ("placed", "paid", "shipped"):
            shop.send_webhook.enqueue(partner=partner, event=event, order_id=order_id)

    def be_noisy(self) -> None:
        invoice = shop.render_invoice.using(tenant="megacorp")
        queueops.enqueue_many(invoice.prepare(order_id=next(self.orders)) for _ in range(400))

    def meet_an_outage(self) -> None:
        down_until = time.time() + 120
        for partner in ("acme", "globex", "hooli") * 4:
            shop.book_courier.using(tenant=partner).enqueue(order_id=next(self.orders), down_until=down_until)

    def choose_reports(self) -> None:
        """Each branch of the shop has its own schedule."""
        weekly, live = shop.sales_report.prepare(days=7), shop.sales_report.prepare(days=30)
        queueops.schedule("report:tokyo", weekly, cron="0 9 * * MON", timezone="Asia/Tokyo", actor="demo")
        queueops.schedule("report:front-desk", live, every=20, overlap="skip", actor="demo")  # It takes 30 s.

    def have_a_bad_morning(self) -> None:
        """One of each kind of trouble, at once, so that nobody has to wait for it."""
        shop.refund.enqueue(order_id=next(self.orders), cents=12_000, paid_cents=4_500)
        self.place_order(card_token="tok_power_cut")
        shop.make_thumbnail.enqueue(image="shop-front-panorama.tiff", megapixels=900)
        shop.make_thumbnail.enqueue(image="teapot.jpg", megapixels=6)
        for code in ("WELCOME", "SUMMER", "SUMMER", "SPRING"):
            shop.apply_coupon.enqueue(order_id=next(self.orders), code=code)
        self.tell("initech", next(self.orders))
        for _ in range(7):
            shop.print_label.enqueue(order_id=next(self.orders), printer="back-office")

        queueops.pause("newsletter", actor="demo", reason="The discount in the draft is wrong")
        for _ in range(5):
            shop.send_newsletter.enqueue(to=_address())
        tomorrow = shop.send_newsletter.using(run_after=timedelta(days=1))
        tomorrow.enqueue(to=_address())
        queueops.cancel(tomorrow.enqueue(to=_address()).id, actor="demo", note="The customer unsubscribed")


def _sku() -> str:
    return f"SKU-{random.randrange(1000, 9999)}"


def _address() -> str:
    return f"customer{random.randrange(100, 999)}@example.com"
