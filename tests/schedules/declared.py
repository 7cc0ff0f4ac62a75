"""Imported by one worker only. Its tasks have schedules."""

import queueops
from tests.support.board import board


@queueops.task(name="pulse", every=1)
def pulse():
    pass


@queueops.task(name="slow_import", every=1, overlap="skip")
def slow_import():
    board.note("imports")
    board.wait_at("finish")
