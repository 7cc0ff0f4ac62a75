"""A task that is quick until its argument says otherwise."""

import ctypes
import os
import signal

import queueops
from tests.support.board import board


@queueops.task(takes_context=True)
def work(context, how="quick"):
    if how != "quick":
        board.note(how, context.job_id)
    if how == "slow":
        board.wait_at("go", context.sleep)
    elif how == "hold the GIL":
        board.wait_for("slow")
        ctypes.PyDLL(None).sleep(600)
    elif how == "crash":
        os._exit(3)
    elif how == "kill the worker":
        os.killpg(os.getsid(0), signal.SIGKILL)  # Each test worker leads a session.
        os._exit(3)
