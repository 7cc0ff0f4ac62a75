"""The chaos test's workload. What really ran is noted on the board, outside the database."""

import asyncio
import contextlib
import fcntl
import logging
import multiprocessing
import os
import signal
import time

import queueops
from tests.support.board import board
from tests.support.shop.models import Entry

LEASE = 2
LIMIT = 2
RATE = 8
TENANTS = [None, *(f"tenant {number}" for number in range(12))]
SHARED_RATE = {"rate": f"{RATE}/s", "rate_name": "chaos", "backoff_base": 0.2}
SHARED_LINES = {"ordered_by": lambda line, seconds: line, "line_name": "chaos"}
NEW = os.environ.get("RELEASE", "new") == "new"  # Which of two releases of these tasks this process has.


def begin(context, seconds):
    """Note the run, and say how long it takes. Some second attempts linger, for a stale owner to find running."""
    board.note("runs", [context.job_id, context.attempt])
    return LEASE if context.attempt == 2 and context.job_id % 4 == 0 else seconds


@queueops.task(takes_context=True)
def plain(context, seconds):
    time.sleep(begin(context, seconds))
    return context.attempt


@queueops.task(takes_context=True)
async def asynchronous(context, seconds):
    await asyncio.sleep(begin(context, seconds))
    return context.attempt


@queueops.task(takes_context=True)
def flaky(context, seconds):
    begin(context, seconds)
    if context.attempt < 3:
        raise ConnectionError("try again")
    return context.attempt


@queueops.task(takes_context=True)
def two_steps(context, seconds):
    def side_effect(name):
        time.sleep(seconds / 4)
        board.note("steps", [context.job_id, name])
        time.sleep(seconds / 4)

    begin(context, seconds)
    for name in ("charge", "mail"):
        context.once(name, lambda name=name: side_effect(name))
    return context.attempt


@queueops.task(takes_context=True, atomic=True)
def atomic(context, seconds):
    begin(context, seconds)
    Entry.objects.create(text=str(context.job_id))
    time.sleep(seconds / 20)
    return context.attempt


@queueops.task(takes_context=True, max_running=LIMIT)
def limited(context, seconds):
    """Each place is a lock on a file, which the death of its process frees too."""
    begin(context, seconds)
    for place in range(LIMIT):
        with (board.directory / f"place-{place}").open("w") as file, contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                context.sleep(seconds / 2)
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do, if a neighbour has forked meanwhile.
            return context.attempt
    board.note("over the limit", time.time())
    return context.attempt


@queueops.task(takes_context=True, max_running=LIMIT, **SHARED_LINES, **SHARED_RATE)
def in_line(context, line, seconds):
    begin(context, seconds)
    board.note("lines", [line, context.job_id, time.time()])
    if context.attempt == 1 and context.job_id % 3 == 0:
        raise ConnectionError("try again")
    context.sleep(seconds / 10)
    return context.attempt


@queueops.task(takes_context=True, **SHARED_LINES, **SHARED_RATE)
def also_in_line(context, line, seconds):
    return in_line.func(context, line, seconds)


@queueops.task(takes_context=True, breaker=True, backoff_base=0.2)
def fragile(context):
    """Its provider is down for as long as a file says so."""
    begin(context, 0)
    if (board.directory / "outage").exists():
        raise ConnectionError("the provider is down")
    return context.attempt


@queueops.task(takes_context=True, unique_by=lambda page, edit: page, debounce=0.05, expires=3600, **SHARED_RATE)
def edited(context, page, edit):
    board.note("edits", [page, edit])
    time.sleep(begin(context, 0.05))
    return context.attempt


@queueops.task(takes_context=True)
def workflow(context, depth):
    """Each depth adds a child workflow, and two jobs more. The innermost is sent a value by a child of its own."""

    def ship():
        board.note("steps", [context.job_id, "ship"])
        time.sleep(0.05)
        return True

    def look_in_the_ledger():
        if [context.job_id, "ship"] not in board.notes("steps"):
            raise queueops.NotHappened
        return True

    begin(context, 0)
    if depth:
        context.gather("inner", [workflow.prepare(depth - 1), plain.prepare(0.1)], allow_failures=True)
    else:
        context.gather("parts", [flaky.prepare(0), approve.prepare(context.job_id)], allow_failures=True)
        context.receive("approval")
    context.suspend("nap", 0.1)
    context.once("ship", ship, check=look_in_the_ledger)
    return context.attempt


@queueops.task(takes_context=True)
def approve(context, job_id):
    begin(context, 0)
    queueops.send(job_id, "approval", True)
    return context.attempt


@queueops.task(takes_context=True)
def quick(context, surprise=None):
    """It is prefetched, and now and then turns out to be slow or poisonous."""
    board.note("runs", [context.job_id, context.attempt])
    if surprise == "slow":
        time.sleep(0.3)
    elif surprise == "crash":
        os._exit(3)
    elif surprise == "kill the worker":
        os.kill(os.getsid(0), signal.SIGKILL)  # Each test worker leads a session.
        os._exit(3)
    return context.attempt


@queueops.task(cron="* * * * * *")
def tick():
    pass


@queueops.task(**({"cron": "* * * * * *"} if NEW else {}))
def new_tick():
    pass


TASKS = [plain, plain, asynchronous, asynchronous, flaky, two_steps, atomic, limited]

if NEW:

    @queueops.task(takes_context=True)
    def added(context, seconds):
        time.sleep(begin(context, seconds))
        return context.attempt


# Bad neighbours


@queueops.task(timeout=0.3, max_attempts=1)
def hanging():
    time.sleep(600)


@queueops.task(max_attempts=3)
def crashing():
    time.sleep(0.1)
    os._exit(3)


def log_in_a_child(number):
    logging.getLogger("shop").warning("child %s", number)


@queueops.task(takes_context=True)
def forking(context):
    begin(context, 0)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(log_in_a_child, range(10))
    return context.attempt


@queueops.task(takes_context=True)
async def loop_blocking(context):
    begin(context, 0)
    time.sleep(1.2)
    return context.attempt


MEGABYTE = 2**20
hoard = []


@queueops.task(takes_context=True)
def memory_hungry(context):
    for _ in range(150):  # In one piece, it would hold the GIL as well.
        hoard.append(b"x" * MEGABYTE)
    time.sleep(begin(context, 0.3))
    return context.attempt


DOOMED = [hanging, crashing]
BAD_NEIGHBOURS = [*DOOMED, forking, loop_blocking, memory_hungry]
