import os
import signal

import queueops
from tests.support.board import board


class Declined(Exception):
    pass


@queueops.task(takes_context=True, max_attempts=1)
def end(context, how, password=""):
    match how:
        case "error":
            raise Declined(f"No funds: {password}\nTry another card.")
        case "in a step":
            context.once("charge", lambda: 1 / 0)
        case "retry":
            raise queueops.Retry(after=1) from KeyError("sku")
        case "discard":
            raise queueops.Discard("Not needed.")
        case "crash":
            os.kill(os.getpid(), signal.SIGKILL)


@queueops.task(max_attempts=1, atomic=True)
def fail_atomically():
    raise queueops.GiveUp("Save the file as UTF-8.")


@queueops.task(takes_context=True, max_attempts=1, timeout=0.05)
def overrun(context):
    context.sleep(60)


@queueops.task(max_attempts=1)
def fail_as_told():
    if message := board.notes("raise")[-1]:
        raise ValueError(message)


@queueops.task(takes_context=True)
def catch_and_wait(context):
    try:
        context.run("child", fail_as_told.prepare())
    except queueops.JobFailed as failure:
        board.note("caught", [failure.exception_type, failure.message])
    for name in ("first", "second", "third"):
        context.receive(name)


@queueops.task
def release(job_id):
    board.note("released", job_id)


@queueops.task
def report(job_id):
    pass


@queueops.task(takes_context=True, on_cancel=release, max_attempts=2)
def take(context, then="wait"):
    match then:
        case "wait":
            context.receive("payment")
        case "hold":
            board.note("holding")
            context.sleep(600)


@queueops.task(on_cancel=release, on_failure=report, max_attempts=1)
def with_both_hooks():
    pass


@queueops.task(takes_context=True, on_cancel=release)
def take_with_a_child(context):
    context.run("child", take.prepare())


def go_through_every_kind_of_attempt(context):
    board.note("due", context.due_at.isoformat())
    match len(board.notes("due")):
        case 1:
            raise queueops.Retry(after=0.01)
        case 2:
            raise queueops.Snooze(0.01)
        case 3:
            raise queueops.GiveUp("To be requeued.")


@queueops.task(takes_context=True)
def note_due(context):
    go_through_every_kind_of_attempt(context)
    context.suspend("nap", 0.05)


@queueops.task(takes_context=True)
async def anote_due(context):
    go_through_every_kind_of_attempt(context)
    await context.asuspend("nap", 0.05)


@queueops.task(takes_context=True)
def tell_due(context):
    return context.due_at.isoformat()
