"""Handlers that are a danger to their neighbours, and some that only want to be left in peace."""

import asyncio
import atexit
import concurrent.futures
import gc
import logging
import multiprocessing
import os
import re
import shlex
import signal
import stat
import subprocess
import sys
import threading
import time

import psutil
from asgiref.sync import sync_to_async
from django.db import connection

from queueops import task
from queueops.executor.runner import Runner
from tests.support.board import board
from tests.support.shop.models import Entry

logger = logging.getLogger("shop")
POOL = concurrent.futures.ThreadPoolExecutor(8)
LEFT_BEHIND = []
UNTIL_GO = ["sh", "-c", 'until [ -e "$QUEUEOPS_TEST_BOARD/go.gate" ]; do sleep 0.05; done']


# Leaving work running


async def in_a_program():
    await (await asyncio.create_subprocess_exec(*UNTIL_GO)).wait()


async def in_a_shielded_task():
    async def wait():
        while not board.is_open("go"):
            await asyncio.sleep(0.03)

    await asyncio.shield(wait())


async def timing_out_in_a_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(asyncio.wait_for(in_a_program(), 0.2))


AWAITS = {
    "to_thread": lambda: asyncio.to_thread(board.wait_at, "go"),
    "own pool": lambda: asyncio.get_running_loop().run_in_executor(POOL, board.wait_at, "go"),
    "wrapped future": lambda: asyncio.wrap_future(POOL.submit(board.wait_at, "go")),
    "sync_to_async": lambda: sync_to_async(board.wait_at, thread_sensitive=False)("go"),
    "program": in_a_program,
    "shielded task": in_a_shielded_task,
    "own timeout": lambda: asyncio.wait_for(asyncio.to_thread(board.wait_at, "go"), 0.05),
    "own timeout in a group": timing_out_in_a_group,
}
STARTS = {
    "thread": lambda: threading.Thread(target=board.wait_at, args=["go"]).start(),
    "Popen": lambda: subprocess.Popen(UNTIL_GO),
    "Process": lambda: multiprocessing.get_context("fork").Process(target=board.wait_at, args=["go"]).start(),
    "shell's background": lambda: subprocess.run(f"{shlex.join(UNTIL_GO)} &", shell=True),
    "pool": lambda: POOL.submit(board.wait_at, "go"),
}


@task(timeout=0.5, max_attempts=1)
async def await_elsewhere(how):
    try:
        await AWAITS[how]()
    finally:
        board.note("handler ended", how)


@task(takes_context=True, timeout=0.5, max_attempts=1)
def start_and_poll(context, how):
    try:
        STARTS[how]()
        context.sleep(600)
    finally:
        board.note("handler ended", how)


# The shell stays, with a script as its child, which has a command of its own to wait for.
IN_A_SHELL = (
    """cd "$QUEUEOPS_TEST_BOARD"; sh -c 'sleep 120 & echo $$ >> commands.notes; wait; echo 1 >> paid.notes'; true"""
)


@task(max_attempts=1)
def kill_a_shell():
    with subprocess.Popen(IN_A_SHELL, shell=True) as shell:
        board.wait_for("commands", 3)
        shell.kill()
    raise subprocess.TimeoutExpired(IN_A_SHELL, 1)


@task(max_attempts=1)
async def kill_a_shell_asynchronously():
    shell = await asyncio.create_subprocess_shell(IN_A_SHELL)
    await asyncio.to_thread(board.wait_for, "commands", 3)
    shell.kill()
    raise TimeoutError


@task(takes_context=True)
def kill_a_shell_in_a_step(context):
    context.once("pay", kill_a_shell.call)


@task(max_attempts=1)
def give_up_on_a_shared_pool(gate):
    if gate:
        POOL.submit(board.wait_at, gate)
    board.wait_for("started")
    raise TimeoutError


@task(max_attempts=2)
def wait_in_a_shared_pool():
    def wait():
        board.note("started", os.getpid())
        board.wait_at("go")

    POOL.submit(wait).result()
    return os.getpid()


@task(max_attempts=1)
def list_patches():
    owners = [threading.Thread, subprocess.Popen, multiprocessing.process.BaseProcess, asyncio.subprocess.Process]
    owners += [concurrent.futures.ThreadPoolExecutor, concurrent.futures.ProcessPoolExecutor, asyncio, asyncio.tasks]
    functions = {f"{owner.__name__}.{name}": each for owner in owners for name, each in vars(owner).items()}
    codes = {name: getattr(each, "__code__", None) for name, each in functions.items()}
    return [name for name, code in codes.items() if code and f"{os.sep}queueops{os.sep}exec" in code.co_filename]


@task(max_attempts=1)
def start_a_helper_for_good(fail):
    threading.Thread(target=board.wait_at, args=["never"]).start()
    subprocess.Popen(["sleep", "120"])
    if fail:
        raise ValueError("nothing to do with the helper")


@task(takes_context=True, timeout=0.5)
async def charge_in_a_thread(context):
    board.note("started", os.getpid())
    await context.aonce("charge", lambda: asyncio.to_thread(board.wait_at, "never"))


@task
async def wait_in_threads(count):
    def wait():
        board.note("threads")
        board.wait_at("go")

    await asyncio.gather(*[asyncio.to_thread(wait) for _ in range(count)])


# Hanging, crashing and blocking


@task(takes_context=True, timeout=0.3, max_attempts=2)
def hang_once(context):
    if context.attempt == 1:
        board.wait_at("never")
    return os.getpid()


@task(takes_context=True)
def wait_in_a_step(context):
    board.note("started", os.getpid())
    context.once("charge", lambda: board.wait_at("step"))


@task(takes_context=True, on_crash="quarantine")
def wait_carefully(context):
    board.note("started", os.getpid())
    board.wait_at("careful", context.sleep)


@task(takes_context=True, max_attempts=4)
def kill_the_worker(context):
    """As a container's out-of-memory kill does. Its neighbour starts as soon as it does, if it may."""
    board.note("culprit")
    board.wait_for("started")
    os.kill(os.getsid(0), signal.SIGKILL)  # Each test worker leads a session.
    os._exit(1)


@task(takes_context=True)
def outlast_the_culprit(context):
    """Once the culprit has started, it runs long enough to be taken along."""
    board.note("started", os.getpid())
    context.sleep(600 if context.attempt == 1 else 1)


@task(takes_context=True, max_attempts=3)
def crash_in_a_crowd(context, crowd):
    board.wait_for("started", crowd * min(context.attempt, 2))
    os._exit(3)


@task(takes_context=True)
def stand_in_a_crowd(context):
    board.note("started", os.getpid())
    context.sleep(600 if context.attempt < 3 else 0)
    board.note("executors", len(psutil.Process(os.getppid()).children()))  # of the template


@task
def hoard_and_wait(megabytes):
    hoard = b"x" * megabytes * 2**20
    board.note("started", os.getpid())
    board.wait_at("go")
    return len(hoard)


@task
async def block_the_loop(gate):
    while not board.notes("started"):
        await asyncio.sleep(0.01)
    board.wait_at(gate)
    return os.getpid()


@task(timeout=1, max_attempts=1)
async def quick_but_for_the_block():
    board.note("started", os.getpid())
    while not board.is_open("go"):
        await asyncio.sleep(0.01)
    return os.getpid()


@task(timeout=5, max_attempts=1, takes_context=True)
async def leave_its_timeout_unanswered(context):
    """Draws out the moment between the worker's abort and the executor's answer that the job has time left."""
    abort = Runner._abort
    Runner._abort = lambda runner, whom, outcome: whom is context or abort(runner, whom, outcome)
    board.note("started", os.getpid())
    await asyncio.Event().wait()


@task(timeout=1, max_attempts=1)
async def block_for_ever():
    while not board.notes("started"):
        await asyncio.sleep(0.01)
    board.wait_at("never")


@task(timeout=1, max_attempts=1)
def hold_the_gil_for_ever():
    board.wait_for("started")
    re.match(r"(a+)+$", "a" * 100 + "!")


@task(max_attempts=1)
async def wait_for_ever():
    board.note("started", os.getpid())
    await asyncio.Event().wait()


@task
async def leave_a_blocker_behind(gate):
    async def block():
        while not (board.notes("started") and board.is_open("ended")):
            await asyncio.sleep(0.01)
        board.wait_at(gate)

    LEFT_BEHIND.append(asyncio.create_task(block()))


@task
async def block_the_loop_in_short_stretches():
    while not board.is_open("go"):
        time.sleep(0.2)
        await asyncio.sleep(0)


@task(timeout=2, max_attempts=1)
async def await_often():
    for _ in range(20):
        await asyncio.sleep(0)


@task(max_attempts=1)
async def cancel_all_tasks():
    while not board.notes("started"):
        await asyncio.sleep(0.01)
    own = asyncio.create_task(asyncio.sleep(600))
    await asyncio.get_running_loop().shutdown_default_executor()
    others = asyncio.all_tasks() - {asyncio.current_task()}
    refusals = []
    for other in others:
        try:
            other.cancel()
        except RuntimeError as error:
            refusals.append(str(error))
    await asyncio.wait([own])
    return [refusals, own.cancelled()]


@task(max_attempts=1)
async def share_a_task():
    LEFT_BEHIND.append(asyncio.create_task(asyncio.sleep(600)))
    board.note("started")
    await asyncio.Event().wait()


@task(max_attempts=1)
async def give_up_on_the_shared_task():
    await asyncio.wait_for(LEFT_BEHIND[0], 0.01)


@task(max_attempts=1)
async def await_all_tasks():
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})


@task(max_attempts=1)
async def use_a_thread():
    return await asyncio.to_thread(int)


@task(takes_context=True, timeout=2)
def measure(context, text):
    context.sleep(0.05)
    return len(text)


# Running alone


@task(isolate=True, max_attempts=1)
def isolated(gate=None):
    board.note("isolated", os.getpid())
    if gate:
        board.wait_at(gate)
    return os.getpid()


@task(isolate=True)
def slow_to_exit():
    atexit.register(time.sleep, 600)


@task(isolate=True)
def leave_a_thread_in_isolation():
    threading.Thread(target=board.wait_at, args=["never"]).start()


@task(max_attempts=1)
def become_another_program():
    os.execvp("sleep", ["sleep", "120"])


@task(isolate=True, max_attempts=1)
def crash_in_isolation():
    os._exit(3)


@task(max_attempts=1)
def set_an_alarm():
    before = signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)[0]
    signal.signal(signal.SIGALRM, lambda *_: os._exit(9))
    signal.alarm(600)
    return before == (signal.SIG_DFL, 0)


@task(timeout=0.2, max_attempts=1)
def hang_with_a_finally():
    try:
        time.sleep(600)
    finally:
        board.note("cleaned up")


# Forking


@task(max_attempts=1)
def fork_children_that_stay(count):
    for _ in range(count):
        multiprocessing.get_context("fork").Process(
            target=board.wait_at, args=["never", lambda _: time.sleep(9)]
        ).start()
    board.open("go")


@task(max_attempts=1)
def start_programs():
    while not board.is_open("go"):
        subprocess.Popen(["true"]).wait()


def log_in_a_child(number):
    for _ in range(20):
        logger.warning("child %s %s", number, "c" * 2000)
    return number


@task(max_attempts=1)
def use_a_process_pool(rounds):
    for _ in range(rounds):
        with multiprocessing.get_context("fork").Pool(3) as pool:
            assert pool.map(log_in_a_child, range(6)) == list(range(6))


@task(max_attempts=1)
def log_and_return_much():
    while not board.is_open("go"):
        logger.warning("neighbour %s", "n" * 200)
        time.sleep(0)
    return "r" * 300_000


@task(takes_context=True, max_attempts=1)
def fork_and_fall_through(context):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    context.progress(1, 2)
    try:
        context.once("in a child", int)
    except Exception as error:
        board.note("child", [str(error), [each for each in range(3, 50) if is_socket(each)] == []])
    sys.exit(7)


def is_socket(descriptor):
    try:
        return stat.S_ISSOCK(os.fstat(descriptor).st_mode)
    except OSError:
        return False


@task(max_attempts=1)
def write_to_every_socket():
    for descriptor in filter(is_socket, range(3, 50)):
        os.write(descriptor, b"not a message at all")
    time.sleep(600)


@task(max_attempts=1)
def query_around_a_fork():
    before = Entry.objects.count()
    board.note("started")
    board.wait_at("go")
    return Entry.objects.count() - before


@task(max_attempts=1)
def fork_and_query():
    def child():
        gc.collect()
        assert connection.connection is None
        Entry.objects.create(text="from the child")

    Entry.objects.count()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    return [process.exitcode, Entry.objects.count()]


# Connections


@task
def choose_a_tenant(query):
    connection.tenant = "acme"
    connection.execute_wrappers.append(lambda execute, *statement: execute(*statement))
    if query and connection.vendor == "postgresql":
        connection.cursor().execute("SET search_path = acme")


@task
def describe_the_connection():
    Entry.objects.count()
    connection.connection.cursor().execute("CREATE TEMPORARY TABLE IF NOT EXISTS uses (n int)")
    connection.cursor().execute("INSERT INTO uses VALUES (1)")
    with connection.cursor() as cursor:
        cursor.execute("SELECT COUNT(*) FROM uses")
        return [getattr(connection, "tenant", None), len(connection.execute_wrappers), cursor.fetchone()[0]]


@task(max_attempts=1)
def query_and_wait():
    Entry.objects.count()
    board.note("started")
    board.wait_at("go")
