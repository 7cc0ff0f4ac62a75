"""A worker is killed at every point of a workflow, and a new one finishes it with nobody's help."""

import contextlib
import os
import signal
from collections import Counter
from datetime import timedelta

import pytest
from asgiref.sync import sync_to_async

import queueops
from queueops.models import Batch, Job
from queueops.store.batches import new_batches
from tests.crash.history import check_every_history, check_every_wait
from tests.support.board import board as shared_board
from tests.support.jobs import reaches
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

WAITS = ["pick", "label", "approval", "cool-off"]
# Where a handler stops until the restart. At the other points, nothing of the workflow is running.
IN_A_HANDLER = [
    *(f"{when} {step}" for step in ("items", *WAITS, "ship") for when in ("before", "after")),
    *(f"suspending in {step}" for step in WAITS),
    *("listing items", "preparing picks", "picking", "making the label", "entering ship", "leaving ship", "checking"),
]
POINTS = [*IN_A_HANDLER, "waiting for approval", "cooling off"]


class Order:
    """Until the restart, it stops for good at its point. The carrier keeps its ledger on the board."""

    def __init__(self, context, stop_at):
        self.job_id, self.stop_at = context.job_id, stop_at

    def reach(self, point):
        if point == self.stop_at:
            shared_board.note("stopped", self.job_id)
            shared_board.wait_at("restarted")

    @contextlib.contextmanager
    def step(self, name):
        self.reach(f"before {name}")
        try:
            yield name
        except queueops.Suspended:  # The wait is stored, and the worker does not know of it yet.
            self.reach(f"suspending in {name}")
            raise
        self.reach(f"after {name}")

    def items(self):
        self.reach("listing items")
        return ["hat", "scarf"]

    def picks(self, items):
        for item in items:
            yield pick.prepare(item, self.stop_at if item == "scarf" else "")
            self.reach("preparing picks")

    def ship(self, *contents):
        self.reach("entering ship")
        shared_board.note("shipped", [self.job_id, contents])
        self.reach("leaving ship")
        if self.stop_at == "checking":
            raise TimeoutError("the carrier did not answer")
        return "parcel"

    def find_shipment(self):
        self.reach("checking")
        if self.job_id not in dict(shared_board.notes("shipped")):
            raise queueops.NotHappened
        return "parcel"


@queueops.task(takes_context=True)
def pick(context, item, stop_at):
    Order(context, stop_at).reach("picking")
    return f"picked {item}"


@queueops.task(takes_context=True)
def make_label(context, stop_at):
    Order(context, stop_at).reach("making the label")
    return "label"


@queueops.task(takes_context=True)
def fulfil(context, stop_at):
    order = Order(context, stop_at)
    with order.step("items") as name:
        items = context.checkpoint(name, order.items)
    with order.step("pick") as name:
        picks = context.gather(name, order.picks(items))
    with order.step("label") as name:
        label = context.run(name, make_label.prepare(stop_at))
    with order.step("approval") as name:
        approval = context.receive(name, timeout=timedelta(days=2))
    with order.step("ship") as name:
        parcel = context.once(name, lambda: order.ship(label, picks.results(), approval), check=order.find_shipment)
    with order.step("cool-off") as name:
        context.suspend(name, timedelta(days=3))
    return parcel


@queueops.task(takes_context=True)
async def fulfil_asynchronously(context, stop_at):
    """It stops only where a thread is at work, so as not to block the event loop."""
    order = Order(context, stop_at)
    items = await context.acheckpoint("items", sync_to_async(order.items))
    picks = await (await context.agather("pick", order.picks(items))).aresults()
    label = await context.arun("label", make_label.prepare(stop_at))
    approval = await context.areceive("approval", timeout=timedelta(days=2))
    ship, find = sync_to_async(order.ship), sync_to_async(order.find_shipment)
    parcel = await context.aonce("ship", lambda: ship(label, picks, approval), check=find)
    await context.asuspend("cool-off", timedelta(days=3))
    return parcel


def move_on(jobs, but=()):
    """Approve the orders that wait for it, and end their sleeps."""
    for job in Job.objects.filter(id__in=[job.id for job in jobs], state="suspended"):
        if job.awaits == "approval" and "waiting for approval" not in set(but) & set(job.args):
            queueops.send(job.id, "approval", "by finance")
        elif job.awaits == "cool-off" and "cooling off" not in set(but) & set(job.args):
            queueops.run_now(job.id)


def check_fulfilled(jobs, board):
    wait_until(lambda: move_on(jobs) or not Job.objects.exclude(state__in=["completed", "dead", "quarantined"]))
    assert [reaches(job, "completed").result for job in jobs] == ["parcel"] * len(jobs)
    children = Job.objects.exclude(id__in=[job.id for job in jobs]).values_list("task", "state")
    assert Counter(children) == {(pick.name, "completed"): 2 * len(jobs), (make_label.name, "completed"): len(jobs)}
    contents = ["label", ["picked hat", "picked scarf"], "by finance"]
    assert sorted(board.notes("shipped")) == [[job.id, contents] for job in jobs]
    check_every_history()
    check_every_wait()


def test_a_kill_at_any_point_of_a_workflow_makes_each_child_once_and_ships_once(database, workers, board):
    in_threads = ["preparing picks", "entering ship", "leaving ship", "checking"]
    jobs = [*map(fulfil.enqueue, POINTS), *map(fulfil_asynchronously.enqueue, in_threads)]
    doomed = workers.start("--concurrency", len(jobs) + 4, tasks=[__name__])
    at_rest = Job.objects.filter(state="suspended", awaits__in=["approval", "cool-off"])

    def all_at_their_points():
        move_on(jobs, but=POINTS)
        return len(set(board.notes("stopped"))) == len(jobs) - 2 and at_rest.count() == 2

    wait_until(all_at_their_points)
    doomed.kill()
    board.open("restarted")
    workers.start(tasks=[__name__])
    check_fulfilled(jobs, board)


if os.environ.get("KILL_BEFORE_A_BATCH_COMMITS"):

    def die_once(*args, add_step=new_batches._add_step):
        add_step(*args)
        if not shared_board.is_open("killed"):
            shared_board.open("killed")
            os.kill(os.getpid(), signal.SIGKILL)

    new_batches._add_step = die_once


def test_a_kill_while_the_children_are_being_stored_leaves_none_of_them(database, workers, board):
    job = fulfil.enqueue("")
    workers.start(tasks=[__name__], env={"KILL_BEFORE_A_BATCH_COMMITS": "1"})
    check_fulfilled([job], board)
    assert (job.events.filter(reason="crashed").count(), Batch.objects.count()) == (1, 2)
