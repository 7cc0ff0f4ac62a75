"""What the examples in docs/migrating.md take for granted. Each call leaves a note on the board."""

import os
import signal
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from types import SimpleNamespace

from tests.support.board import board
from tests.support.shop.models import Entry

Order = Entry  # Its text says how the outside world treats it.
_tenant = ContextVar("tenant", default=None)


@contextmanager
def _activate(tenant):
    token = _tenant.set(tenant)
    try:
        yield
    finally:
        _tenant.reset(token)


def _noting(topic):
    return lambda *args: board.note(topic, args)


def _send(topic, order):
    board.note(topic, [order.text, _tenant.get()])
    if order.text == "unreachable":
        raise ConnectionError
    if order.text == "fatal":
        os.kill(os.getpid(), signal.SIGKILL)
    return SimpleNamespace(status_code=int(order.text) if order.text.isdigit() else 200)


tenants = SimpleNamespace(current=_tenant.get, activate=_activate)
mailer = SimpleNamespace(send=lambda order: _send("mailed", order))
partner = SimpleNamespace(send=lambda order: _send("exported", order))
provider = SimpleNamespace(charge=lambda order_id: _send("charged", Order.objects.get(id=order_id)))
orders = SimpleNamespace(set_status=_noting("status"))
index = SimpleNamespace(update=_noting("indexed"))
prices = SimpleNamespace(total=lambda basket, day: Decimal(basket.int) + Decimal(day.year) / 10_000)
