"""Handlers for the tests of the integrations."""

import asyncio
import logging

from django.db import IntegrityError, connection, transaction

import queueops
from tests.support.shop.models import Entry
from tests.support.shop.tasks import record

logger = logging.getLogger("shop")


@queueops.task(name="invoice", takes_context=True)
def invoice(context, order_id, currency="EUR", lines=()):
    logger.info("Invoicing order %s", order_id)
    context.progress(1, 2, "halfway")
    return order_id


@queueops.task(name="ainvoice", takes_context=True)
async def ainvoice(context, text):
    logger.info("Invoicing %s", text)
    entry = await context.aonce("write", lambda: write(text))
    return [entry, await Entry.objects.acount()]


async def write(text):
    return (await Entry.objects.acreate(text=text)).text


@queueops.task(name="shaky", takes_context=True, backoff_base=600)
def shaky(context, failures):
    receipt = context.once("charge", lambda: Entry.objects.create(text="charged").text)
    if context.attempt <= failures:
        raise ConnectionError("the mail server is away")
    return receipt


@queueops.task(name="ashaky", max_attempts=1)
async def ashaky():
    raise ConnectionError("the mail server is away")


@queueops.task(name="torn", takes_context=True)
def torn(context):
    context.once("charge", lambda: 1 / 0)


@queueops.task(name="step_in_transaction", takes_context=True, max_attempts=1)
def step_in_transaction(context):
    with transaction.atomic():
        context.once("charge", lambda: "ch_1")
        raise RuntimeError("roll back")


@queueops.task(name="duplicate", takes_context=True, max_attempts=1)
def duplicate(context, raw):
    context.once("charge", lambda: "ch_1")
    entry = Entry.objects.create(text="first")
    if raw:
        with connection.cursor() as cursor:
            cursor.execute("INSERT INTO shop_entry (id, text) VALUES (%s, 'second')", [entry.id])
    Entry.objects.create(id=entry.id, text="second")
    raise AssertionError(f"expected {IntegrityError}")


@queueops.task(name="transfer", atomic=True, max_attempts=1)
def transfer(text, fail=False):
    Entry.objects.create(text=text)
    if fail:
        raise RuntimeError("no funds")


@queueops.task(name="chain")
def chain(text):
    with transaction.atomic(durable=True):
        transaction.on_commit(lambda: record.enqueue(text))


@queueops.task(name="restless")
def restless():
    raise queueops.Snooze(60)


@queueops.task(name="slow", takes_context=True, timeout=0.05, max_attempts=1)
def slow(context):
    context.sleep(60)


@queueops.task(name="aslow", timeout=0.05, max_attempts=1)
async def aslow():
    await asyncio.sleep(60)


@queueops.task(name="single_file", max_running=1)
def single_file(number):
    return number


@queueops.task(name="interrupt")
def interrupt():
    raise KeyboardInterrupt


@queueops.task(name="sign_up", max_attempts=1)
def sign_up(email, password):
    raise ValueError(f"{password} is too weak for {email}")
