"""Isolated tasks, in a module whose import the test can hold up in executors."""

import sys

import queueops
from tests.support.board import board

if "pytest" not in sys.modules and board.is_open("hold imports") and "runworker" not in sys.argv:
    board.note("importing")
    board.wait_at("imported")


@queueops.task(isolate=True, on_crash="quarantine", max_attempts=1)
def charge():
    board.note("charges")
    board.wait_at("charged")
