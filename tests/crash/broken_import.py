"""A tasks module that fails in executors until the test mends it."""

import sys

from tests.support.board import board

if "runworker" not in sys.argv and not board.is_open("mended"):
    raise ImportError("a half-finished deploy")
