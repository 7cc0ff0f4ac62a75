"""Backfills, and the rows for them."""

import time
from collections import Counter

from asgiref.sync import sync_to_async
from django.db import connection
from django.db.models import Count, F

import queueops
from queueops.testing import run_jobs
from tests.support.board import board
from tests.support.jobs import fresh
from tests.support.shop.models import Account


def add_accounts(count):
    """The database doubles the rows itself, so that a million take seconds."""
    table = Account._meta.db_table
    Account.objects.create()
    while (have := Account.objects.count()) < count:
        with connection.cursor() as cursor:
            cursor.execute(f"INSERT INTO {table} (changes) SELECT 0 FROM {table} LIMIT {min(have, count - have)}")


def change(accounts):
    Account.objects.filter(pk__in=[account.pk for account in accounts]).update(changes=F("changes") + 1)


def changes():
    """How many rows have been changed how often."""
    return Counter(dict(Account.objects.values_list("changes").annotate(Count("pk")).order_by()))


def _changing(pause, stop_after):
    """After `stop_after` chunks of one attempt it waits, with its rows written, until the test opens a gate."""
    chunks = 0

    def change_and_wait(accounts):
        nonlocal chunks
        change(accounts)
        chunks += 1
        if chunks == stop_after and not board.is_open("go on"):
            board.note("inside")
            board.wait_at("go on")
        time.sleep(pause)

    return change_and_wait


@queueops.task(takes_context=True, max_attempts=2)
def backfill(context, chunk=10, atomic=True, pause=0, stop_after=None):
    return context.iterate("accounts", Account.objects.all(), _changing(pause, stop_after), chunk, atomic)


@queueops.task(takes_context=True, max_attempts=2)
async def backfill_asynchronously(context, chunk=10, atomic=True, pause=0, stop_after=None):
    fn = _changing(pause, stop_after)
    return await context.aiterate("accounts", Account.objects.all(), fn if atomic else sync_to_async(fn), chunk, atomic)


@queueops.task(takes_context=True)
def crawl(context):
    """It takes minutes, unless the test opens a gate."""
    return context.iterate("pages", range(1000), lambda _: board.is_open("go on") or time.sleep(0.2), chunk=1)


@queueops.task(takes_context=True, timeout=1.5)
def take_longer_than_the_timeout(context, seconds):
    return context.iterate("waits", seconds, lambda chunk: context.sleep(chunk[0]), chunk=1)


@queueops.task(takes_context=True, max_attempts=2, backoff_base=3600)
def fail_halfway(context):
    def refuse_the_third(numbers):
        if 40 in numbers and context.attempt == 1:
            raise ValueError("a bad row")

    return context.iterate("numbers", range(100), refuse_the_third, chunk=20)


def halfway():
    """A job that has done 40 of 100, and waits for a retry."""
    job = fail_halfway.enqueue()
    run_jobs()
    return fresh(job)
