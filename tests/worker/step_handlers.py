"""Handlers with side effects: `context.once` and `atomic=True`."""

import asyncio
import contextlib
import itertools
import os
import threading
import time

from django.db import transaction
from django.dispatch import receiver

from queueops import signals, task
from tests.support.board import board
from tests.support.shop.models import Entry


def charge(context, *, then=None):
    def side_effect():
        board.note("charges", context.job_id)
        return then() if then else ("ch_1",)

    return side_effect


def hang_up():
    raise ConnectionResetError("no answer")


@task(takes_context=True)
def fail_after_a_step(context):
    receipt = context.once("charge", charge(context))
    if context.attempt == 1:
        raise RuntimeError("after the step")
    return receipt


@task(takes_context=True)
def fail_inside_a_step(context):
    context.once("charge", charge(context, then=hang_up))


@task(takes_context=True)
def hide_a_failure_inside_a_step(context):
    with contextlib.suppress(Exception):
        context.once("charge", charge(context, then=hang_up))
    return "all is well"


@task(takes_context=True, timeout=3)
def overrun_inside_a_step(context):
    context.once("charge", charge(context, then=lambda: context.sleep(600)))


@task(takes_context=True)
def fail_harmlessly_inside_a_step(context):
    return context.once("charge", hang_up if context.attempt == 1 else charge(context), retry_on=ConnectionError)


@task(takes_context=True)
def return_while_a_thread_is_inside_a_step(context):
    inside = threading.Event()
    stay_inside = charge(context, then=lambda: inside.set() or time.sleep(600))
    threading.Thread(target=context.once, args=["charge", stay_inside], daemon=True).start()
    inside.wait()
    context.once("mail", int)


@task(takes_context=True)
def return_a_set_from_a_step(context):
    context.once("charge", charge(context, then=set))


@task(takes_context=True, max_attempts=1)
def use_a_name_twice(context):
    for _ in range(2):
        context.once("charge", charge(context))


@task(takes_context=True, max_attempts=2)
def roll_back_around_a_step(context):
    with transaction.atomic():
        context.once("charge", charge(context))
        Entry.objects.create(text="rolled back")
        if context.attempt == 1:
            raise RuntimeError("after the step")


@task(takes_context=True, atomic=True, max_attempts=1)
def step_in_an_atomic_task(context):
    context.once("charge", charge(context))


@task(takes_context=True)
def wait_before_a_step(context):
    board.note("started")
    board.wait_at("go")
    context.once("charge", charge(context))


@task(on_crash="quarantine")
def wait_carefully():
    board.note("started")
    board.wait_at("go")


@task(takes_context=True)
def wait_inside_a_step(context):
    context.once("charge", charge(context, then=lambda: board.wait_at("go") or "ch_late"))


@task(max_attempts=1)
def hold_the_write_lock():
    with transaction.atomic():
        Entry.objects.create(text="first")
        board.note("locked")
        time.sleep(3)


@task(atomic=True, timeout=2, max_attempts=1)
def write_next():
    Entry.objects.create(text="next")


@receiver(signals.attempt_started, sender=write_next)
def let_the_neighbour_go_first(**_):
    board.wait_for("locked")


@task(takes_context=True, atomic=True)
def write_then_fail_once(context):
    Entry.objects.create(text=f"attempt {context.attempt}")
    if context.attempt == 1:
        raise RuntimeError("after the write")


@task(takes_context=True, atomic=True)
def write_then_wait(context):
    Entry.objects.create(text=f"attempt {context.attempt}")
    board.note("written")
    board.wait_at("go")


@task(atomic=True)
def write_slowly():
    Entry.objects.create(text="slow")
    time.sleep(0.25)


@task(atomic=True)
def fail_after_the_commit():
    transaction.on_commit(hang_up)


@task(atomic=True)
def die_just_after_the_commit():
    Entry.objects.create(text="once")
    transaction.on_commit(lambda: os._exit(3))


@task(takes_context=True)
def take_steps_until_told(context):
    """Keeps its row locked for most of the time, as every mark does for a moment."""
    board.note("started")
    for number in itertools.count():
        if board.is_open("go"):
            return
        context.once(f"step {number}", int)


@task(takes_context=True)
def leave_a_thread_inside_a_step(context):
    def slow():
        board.note("charges", context.job_id)
        board.wait_at("go")
        return "ch_late"

    threading.Thread(target=context.once, args=["charge", slow]).start()
    board.wait_for("charges")


@task(takes_context=True)
async def leave_a_task_inside_a_step(context):
    """`gather` passes the first error on, and lets its other task run."""

    async def slow():
        board.note("charges", context.job_id)
        await asyncio.to_thread(board.wait_at, "go")
        return "ch_late"

    async def fail():
        await asyncio.to_thread(board.wait_for, "charges")
        raise RuntimeError("beside the step")

    try:
        await asyncio.gather(context.aonce("charge", slow), fail())
    finally:
        board.note("raised")


@task(takes_context=True, timeout=2, max_attempts=1)
def step_while_locked(context, when):
    def wait():
        board.note("waiting", os.getpid())
        board.wait_at("locked")

    if when == "start":
        wait()
    context.once("charge", charge(context, then=wait if when == "finish" else None))
